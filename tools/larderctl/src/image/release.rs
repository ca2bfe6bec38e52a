// SPDX-License-Identifier: GPL-2.0

//! Putting an image in place, whole or not at all.
//!
//! The file of an earlier release is never touched. If it were replaced, NFS would fail the reads
//! of other machines, and even a rename would give it a new change time and cost its cached data.
//! So each release has a numbered name, and the name that the user gave is a link to the newest.

use super::acl;
use super::audience::Audience;
use crate::output::printable;
use anyhow::{bail, ensure, Context, Result};
use nix::sys::statfs::statfs;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{fchown, symlink, MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use tempfile::{Builder, NamedTempFile};

const PARTIAL: &str = ".larder-partial-";

pub fn directory_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|it| !it.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

pub fn is_on_smb(path: &Path) -> Result<bool> {
    use linux_raw_sys::general::{CIFS_SUPER_MAGIC, SMB2_SUPER_MAGIC};
    let filesystem = statfs(path).map_err(io::Error::from);
    let magic = filesystem
        .with_context(|| printable(path))?
        .filesystem_type();
    Ok([CIFS_SUPER_MAGIC, SMB2_SUPER_MAGIC].contains(&(magic.0 as u32)))
}

pub struct Destination {
    /// Canonical.
    pub directory: PathBuf,
    name: OsString,
    /// Most SMB servers have no links, and other clients might not follow them.
    has_links: bool,
}

pub struct Published {
    pub file: PathBuf,
    pub older: Vec<PathBuf>,
}

impl Destination {
    pub fn new(image: &Path) -> Result<Self> {
        let name = image.file_name().filter(|_| !image.is_dir());
        let name = name.filter(|_| !image.as_os_str().as_bytes().ends_with(b"/"));
        let name = name.with_context(|| format!("{} names no file", printable(image)))?;
        let directory = directory_of(image);
        let this = Self {
            directory: (directory.canonicalize()).with_context(|| printable(directory))?,
            name: name.to_owned(),
            has_links: !is_on_smb(directory)?,
        };
        this.check_replaceable().map(|()| this)
    }

    pub fn path(&self) -> PathBuf {
        self.directory.join(&self.name)
    }

    fn check_replaceable(&self) -> Result<()> {
        let path = self.path();
        match path.read_link() {
            Ok(target) if self.has_links && self.number_of(target.as_os_str()).is_some() => Ok(()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) if path.symlink_metadata().is_err() => Err(error).context(printable(&path)),
            _ => bail!(
                "{} exists, and replacing it would harm any machine that has it mounted; give \
                 this release another name",
                printable(&path)
            ),
        }
    }

    fn number_of(&self, name: &OsStr) -> Option<u32> {
        let suffix = name.as_bytes().strip_prefix(self.name.as_bytes())?;
        let number = std::str::from_utf8(suffix.strip_prefix(b".")?).ok()?;
        (number.parse().ok()).filter(|parsed: &u32| parsed.to_string() == number)
    }

    fn numbered(&self, number: u64) -> OsString {
        OsString::from_iter([&*self.name, OsStr::new(&format!(".{number}"))])
    }

    /// Only its owner can open the draft, where the share keeps modes.
    pub fn draft(&self) -> Result<Draft> {
        let failure = || format!("cannot make a file in {}", printable(&self.directory));
        let file = Builder::new().prefix(PARTIAL).tempfile_in(&self.directory);
        let file = match file {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!(
                "{}: permission denied; pack as a user who can write there, which on NFS is \
                 seldom root",
                failure()
            ),
            file => file.with_context(failure)?,
        };
        // An inherited ACL would come into force with the final mode. Mostly there is none.
        _ = xattr::FileExt::remove_xattr(file.as_file(), acl::POSIX);
        let janitor = Janitor::watch(file.path())?;
        Ok(Draft { file, janitor })
    }

    pub fn publish(&self, draft: Draft) -> Result<Published> {
        let Draft { file, janitor } = draft;
        file.as_file().sync_all()?;
        // SMB cannot rename a file that is open.
        let file = file.into_temp_path();
        self.check_replaceable()?;
        let mut older = Vec::new();
        let mut name = self.name.clone();
        if self.has_links {
            for entry in self.directory.read_dir()? {
                older.extend(self.number_of(&entry?.file_name()).map(u64::from));
            }
            older.sort_unstable();
            name = self.numbered(older.last().map_or(1, |newest| newest + 1));
        }
        let path = self.directory.join(&name);
        (file.persist_noclobber(&path)).map_err(|it| it.error)?;
        drop(janitor);
        if self.has_links {
            self.link_to(&name)
                .inspect_err(|_| _ = fs::remove_file(&path))?;
        }
        // Some network filesystems refuse this, and have no need of it.
        _ = File::open(&self.directory).and_then(|it| it.sync_all());
        let older = older
            .into_iter()
            .map(|it| self.directory.join(self.numbered(it)));
        Ok(Published {
            file: path,
            older: older.collect(),
        })
    }

    fn link_to(&self, name: &OsStr) -> io::Result<()> {
        let mut builder = Builder::new();
        let link = (builder.prefix(PARTIAL)).make_in(&self.directory, |it| symlink(name, it))?;
        link.persist(self.path()).map_err(|it| it.error)
    }
}

/// An image that is being written. It is removed unless it is published.
pub struct Draft {
    file: NamedTempFile,
    janitor: Janitor,
}

impl Draft {
    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Fails if the share shows the file to more users than it was asked to.
    pub fn check_closed_beyond(&self, audience: Audience) -> Result<()> {
        ensure!(
            self.file().metadata()?.mode() & 0o044 & !audience.file_mode() == 0,
            "the image's share does not keep modes, so others could read it"
        );
        Ok(())
    }

    /// Returns who can now read it, as only a group's members can give it to that group.
    pub fn open_to(&self, mut audience: Audience) -> Result<Audience> {
        if matches!(audience, Audience::Group(gid) if fchown(self.file(), None, Some(gid)).is_err())
        {
            audience = Audience::Owner;
        }
        (self.file()).set_permissions(Permissions::from_mode(audience.file_mode()))?;
        self.check_closed_beyond(audience).map(|()| audience)
    }
}

/// A process that removes a file if this one ends first. Unlike a signal handler, it also works
/// after SIGKILL, and can wait for a server to come back.
struct Janitor(Child);

impl Janitor {
    fn watch(path: &Path) -> Result<Self> {
        const SCRIPT: &str = r#"trap '' HUP INT TERM; read -r _; exec rm -f -- "$1""#;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT, "larderctl"]).arg(path);
        command
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped());
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        child.map(Self).context("cannot run /bin/sh")
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
