// SPDX-License-Identifier: GPL-2.0

//! The directory of a stopped cache.

use crate::encryption::{Key, Site, Unlocked};
use crate::output::printable;
use crate::store::format::{self, FileName};
use anyhow::{bail, ensure, Context, Result};
use clap::{Args, ValueHint};
use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use std::fs::File;
use std::io;
use std::path::PathBuf;

const REAL_DIRECTORY: OFlags = (OFlags::DIRECTORY.union(OFlags::NOFOLLOW)).union(OFlags::CLOEXEC);

#[derive(Args)]
pub struct Place {
    /// The cache's directory, as given to start
    #[arg(value_hint = ValueHint::DirPath)]
    pub dir: PathBuf,
    /// The key, if the cache is encrypted
    #[arg(long, value_name = "KEYFILE", value_hint = ValueHint::FilePath)]
    pub encrypt: Option<PathBuf>,
}

/// The cache's directory, locked so that the module cannot start in it.
pub struct Directory {
    pub path: PathBuf,
    pub handle: File,
    /// After the handle, as a key cannot be removed while a file uses it.
    _key: Option<Unlocked>,
}

impl Directory {
    pub fn lock(place: &Place, lock: FlockOperation) -> Result<Self> {
        let dir = &place.dir;
        let inner = dir.join(format::DIRECTORY);
        let has_superblock = || {
            FileName::SUPERBLOCKS
                .iter()
                .any(|name| dir.join(name.to_string()).exists())
        };
        let given_inner = !inner.exists() && has_superblock();
        let path = if given_inner { dir.to_owned() } else { inner };
        let site = Site::open(dir).ok().filter(Site::lacks_key);
        ensure!(
            site.is_none() || place.encrypt.is_some(),
            "the cache is encrypted; name its key with --encrypt. If the key is lost, nobody \
             can read the cache, and {} can be removed",
            printable(&path)
        );
        let unlock = |(site, key): (Site, &PathBuf)| site.unlock(&Key::read(key)?);
        let key = site.zip(place.encrypt.as_ref()).map(unlock).transpose()?;

        let handle = match rustix::fs::open(&path, REAL_DIRECTORY, Mode::empty()) {
            Err(Errno::NOENT) => bail!("there is no Larder cache here"),
            Err(Errno::ACCESS) => bail!("permission denied: only root can read the cache"),
            Err(Errno::NOTDIR) => bail!("{} is not a directory", printable(&path)),
            result => File::from(result?),
        };
        match rustix::fs::flock(&handle, lock) {
            Err(Errno::WOULDBLOCK) => bail!("the cache is running; run `larderctl stop` first"),
            result => result.context("cannot lock the cache")?,
        }
        Ok(Self {
            path,
            handle,
            _key: key,
        })
    }

    /// `None` if there is no directory of that name. A symlink is not followed.
    pub fn subdirectory(&self, name: &str) -> io::Result<Option<Self>> {
        match rustix::fs::openat(&self.handle, name, REAL_DIRECTORY, Mode::empty()) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            handle => Ok(Some(Self {
                path: self.path.join(name),
                handle: handle?.into(),
                _key: None,
            })),
        }
    }

    pub fn open(&self, name: FileName) -> io::Result<File> {
        self.open_with(&name.to_string(), OFlags::RDONLY)
    }

    pub fn open_with(&self, name: &str, access: OFlags) -> io::Result<File> {
        let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::openat(
            &self.handle,
            name,
            flags,
            Mode::empty(),
        )?);
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        Ok(file)
    }

    /// The entries that have the name of one of the cache's files.
    pub fn names(&self) -> io::Result<Vec<FileName>> {
        let mut names = Vec::new();
        for entry in self.path.read_dir()? {
            names.extend(FileName::parse(entry?.file_name().as_encoded_bytes()));
        }
        Ok(names)
    }

    pub fn segment_names(&self) -> io::Result<Vec<FileName>> {
        let mut names = self.names()?;
        names.retain(|name| matches!(name, FileName::Segment(_)));
        names.sort_by_cached_key(ToString::to_string);
        Ok(names)
    }
}
