// SPDX-License-Identifier: GPL-2.0

//! Overwriting and removing a stopped cache.

use crate::output::{byte_progress, counted, printable, unicode, Report};
use crate::stopped::{Directory, Place};
use crate::store::format::{FileName, TAG_NAME};
use crate::units::human_bytes;
use anyhow::{ensure, Context, Result};
use indicatif::ProgressBar;
use rustix::fs::{unlinkat, AtFlags, FlockOperation, OFlags};
use rustix::io::Errno;
use serde::Serialize;
use std::fmt;
use std::io::{self, BufWriter, IsTerminal, Read};
use std::os::unix::fs::MetadataExt;

const WRITE_SIZE: usize = 8 << 20;

#[derive(Serialize)]
pub struct Wiped {
    dir: String,
    files: u64,
    bytes: u64,
    /// Entries of the directory that are not the cache's.
    kept: u64,
}

pub fn wipe(place: &Place, yes: bool) -> Result<Wiped> {
    let directory = Directory::lock(place, FlockOperation::NonBlockingLockExclusive);
    let wiped = directory.and_then(|directory| wipe_locked(&directory, yes));
    wiped.with_context(|| printable(&place.dir))
}

fn wipe_locked(directory: &Directory, yes: bool) -> Result<Wiped> {
    let (names, bytes) = survey(directory)?;
    let files = names.len() as u64;
    if !yes {
        let (count, size) = (counted(files, "file"), human_bytes(bytes));
        let path = printable(&directory.path);
        confirm(&format!(
            "Overwrite and remove the cache in {path} ({count}, {size})?"
        ))?;
    }
    let progress = byte_progress("wiping", bytes);
    for &name in &names {
        destroy(directory, name, &progress).with_context(|| format!("cannot wipe {name}"))?;
    }
    progress.finish_and_clear();
    match unlinkat(&directory.handle, TAG_NAME, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT | Errno::ISDIR) => (),
        Err(error) => return Err(error).context(TAG_NAME),
    }
    directory.handle.sync_all()?;
    let kept = directory.path.read_dir()?.count() as u64;
    if kept == 0 {
        std::fs::remove_dir(&directory.path)?;
    }
    Ok(Wiped {
        dir: unicode(&directory.path),
        files,
        bytes,
        kept,
    })
}

/// The cache's files, and their total size. The superblocks come last, so that an interrupted
/// wipe leaves something that can be told from a stranger's directory.
fn survey(directory: &Directory) -> Result<(Vec<FileName>, u64)> {
    let (mut names, mut bytes) = (Vec::new(), 0);
    for name in directory.names()? {
        let found = directory.path.join(name.to_string()).symlink_metadata()?;
        if !found.is_file() {
            continue;
        }
        ensure!(
            found.nlink() == 1,
            "{name} has a hard link elsewhere, which would be overwritten too; remove that link \
             first. Nothing was changed"
        );
        names.push(name);
        bytes += found.len();
    }
    // The module runs in no other kind of directory.
    let found = directory.handle.metadata()?;
    let has_superblock = names
        .iter()
        .any(|name| FileName::SUPERBLOCKS.contains(name));
    let is_private = found.uid() == 0 && found.mode() & 0o077 == 0;
    ensure!(
        has_superblock || is_private,
        "there is no Larder cache here"
    );
    names.sort_by_key(|name| FileName::SUPERBLOCKS.contains(name));
    Ok((names, bytes))
}

fn confirm(question: &str) -> Result<()> {
    ensure!(
        io::stdin().is_terminal(),
        "nothing was changed, as there is no terminal to ask on; give --yes to go ahead"
    );
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"),
        "nothing was changed"
    );
    Ok(())
}

/// Space that is reserved but unwritten is overwritten too, as it may hold an earlier segment.
fn destroy(directory: &Directory, name: FileName, progress: &ProgressBar) -> io::Result<()> {
    let file = directory.open_with(name, OFlags::WRONLY)?;
    let mut zeros = io::repeat(0).take(file.metadata()?.len());
    let mut writer = BufWriter::with_capacity(WRITE_SIZE, progress.wrap_write(&file));
    io::copy(&mut zeros, &mut writer)?;
    io::Write::flush(&mut writer)?;
    // Pages that are still dirty when their file is removed are never written.
    file.sync_data()?;
    Ok(unlinkat(
        &directory.handle,
        name.to_string(),
        AtFlags::empty(),
    )?)
}

impl fmt::Display for Wiped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Overwrote and removed {}, {}, in {}.",
            counted(self.files, "file"),
            human_bytes(self.bytes),
            printable(&self.dir)
        )?;
        if self.kept > 0 {
            writeln!(
                f,
                "Left alone: {} that Larder did not make.",
                counted(self.kept, "item")
            )?;
        }
        Ok(())
    }
}

impl Report for Wiped {}
