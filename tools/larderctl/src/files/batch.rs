// SPDX-License-Identifier: GPL-2.0

//! The files under some paths, and requests on all of them in parallel.

use crate::cli::Targets;
use crate::kernel::counters::Stats;
use crate::kernel::device::{explain, Device, Residency};
use crate::mounts::Mounts;
use crate::output::{counted, file_progress, notice, printable, serialize_path};
use anyhow::Result;
use indicatif::ProgressBar;
use rustix::fs::OFlags;
use rustix::io::Errno;
use serde::Serialize;
use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::{io, thread};
use walkdir::WalkDir;

pub struct Entry {
    pub path: PathBuf,
    /// The index of the argument that led to it.
    pub argument: usize,
    /// Device and inode.
    identity: (u64, u64),
    /// After the latest request.
    pub residency: Residency,
    /// Before the latest request.
    pub previous: Residency,
    error: Option<Error>,
}

enum Error {
    Open(io::Error),
    Request(Errno),
}

#[derive(Serialize)]
pub struct Failure {
    #[serde(serialize_with = "serialize_path")]
    path: PathBuf,
    message: String,
}

impl Failure {
    /// Also tells the user at once.
    pub fn new(path: &Path, message: impl ToString) -> Self {
        let (path, message) = (path.to_owned(), message.to_string());
        notice(format_args!("{}: {message}", printable(&path)));
        Self { path, message }
    }
}

pub struct Batch {
    pub device: Device,
    /// The files on which nothing has failed so far.
    pub entries: Vec<Entry>,
    pub failures: Vec<Failure>,
    jobs: usize,
}

impl Batch {
    /// Finds the regular files, and how much of each is cached. Symbolic links are followed only
    /// where they are arguments.
    pub fn survey(targets: &Targets) -> Result<Self> {
        let mut batch = Self {
            device: Device::open()?,
            entries: Vec::new(),
            failures: Vec::new(),
            jobs: targets.jobs.get(),
        };
        let progress = file_progress("Found");
        for (argument, root) in targets.paths.iter().enumerate() {
            for found in WalkDir::new(root).sort_by_file_name() {
                match found
                    .map_err(|error| (error.path().unwrap_or(root).to_owned(), cause(error)))
                    .and_then(|found| Entry::new(found, argument))
                {
                    Ok(entry) => batch.entries.extend(entry),
                    Err((path, error)) => batch
                        .failures
                        .push(progress.suspend(|| Failure::new(&path, error))),
                }
                progress.set_position(batch.entries.len() as u64);
            }
        }
        drop(progress);
        batch.request("Examined", |_| true, Device::resident)?;
        Ok(batch)
    }

    /// Keeps one name of each file, so that totals count it once.
    pub fn without_repeats(mut self) -> Self {
        let mut seen = HashSet::new();
        self.entries.retain(|entry| seen.insert(entry.identity));
        self
    }

    pub fn distinct_entries(&self) -> impl Iterator<Item = &Entry> {
        let mut seen = HashSet::new();
        self.entries
            .iter()
            .filter(move |entry| seen.insert(entry.identity))
    }

    /// Makes a quick request for the chosen files.
    pub fn request(
        &mut self,
        verb: &'static str,
        chosen: impl Fn(&Entry) -> bool + Sync,
        request: impl Fn(&Device, &File) -> Result<Residency, Errno> + Sync,
    ) -> Result<()> {
        self.run(file_progress(verb), chosen, |device, file, progress| {
            progress.inc(1);
            request(device, file)
        })
    }

    /// Opens each chosen file and gives it to `work`. Files that fail move to `failures`, and the
    /// whole fails only for a cause that concerns every file.
    pub fn run(
        &mut self,
        progress: ProgressBar,
        chosen: impl Fn(&Entry) -> bool + Sync,
        work: impl Fn(&Device, &File, &ProgressBar) -> Result<Residency, Errno> + Sync,
    ) -> Result<()> {
        let jobs = self.jobs.min(self.entries.len());
        let queue = Mutex::new(self.entries.iter_mut().filter(|entry| chosen(entry)));
        let fatal = OnceLock::new();
        let next = || queue.lock().ok()?.next().filter(|_| fatal.get().is_none());
        let worker = || {
            while let Some(entry) = next() {
                match open(&entry.path).map(|file| work(&self.device, &file, &progress)) {
                    Ok(Ok(now)) => (entry.previous, entry.residency) = (entry.residency, now),
                    Ok(Err(errno @ (Errno::PERM | Errno::NODEV))) => _ = fatal.set(errno),
                    Ok(Err(errno)) => entry.error = Some(Error::Request(errno)),
                    Err(error) => entry.error = Some(Error::Open(error)),
                }
            }
        };
        thread::scope(|scope| {
            // If threads run out, fewer do the work.
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, worker).ok();
            (1..jobs).map_while(spawn).for_each(drop);
            worker();
        });
        drop(progress);
        match fatal.get() {
            Some(&errno) => Err(explain(errno)),
            None => self.collect_failures(),
        }
    }

    fn collect_failures(&mut self) -> Result<()> {
        // A cause that concerns a whole mount is told once, not for each of its files.
        let mut of_mounts: Vec<(Entry, Errno, u64)> = Vec::new();
        for mut entry in std::mem::take(&mut self.entries) {
            match entry.error.take() {
                None => self.entries.push(entry),
                Some(Error::Open(error)) => self.failures.push(Failure::new(&entry.path, error)),
                Some(Error::Request(errno @ (Errno::NXIO | Errno::OPNOTSUPP))) => {
                    match of_mounts
                        .iter_mut()
                        .find(|(first, ..)| first.identity.0 == entry.identity.0)
                    {
                        Some((.., others)) => *others += 1,
                        None => of_mounts.push((entry, errno, 0)),
                    }
                }
                Some(Error::Request(errno)) => self
                    .failures
                    .push(Failure::new(&entry.path, explain(errno))),
            }
        }
        for (entry, errno, others) in of_mounts {
            let mounts = Mounts::read(&Stats::read()?)?;
            let mut message = match mounts
                .on_device(entry.identity.0)
                .and_then(|mount| mounts.why_not_cached(mount))
            {
                Some(reason) => format!("its mount is not cached: {reason}"),
                None => explain(errno).to_string(),
            };
            if others > 0 {
                message += &format!(" (likewise {})", counted(others, "other file"));
            }
            self.failures.push(Failure::new(&entry.path, message));
        }
        Ok(())
    }
}

impl Entry {
    /// Returns `None` for what has no data to cache.
    fn new(
        found: walkdir::DirEntry,
        argument: usize,
    ) -> Result<Option<Self>, (PathBuf, io::Error)> {
        let is_argument = found.depth() == 0;
        if !is_argument && !found.file_type().is_file() {
            return Ok(None);
        }
        let path = found.into_path();
        match path.metadata() {
            Ok(metadata) if metadata.is_file() => Ok(Some(Self {
                path,
                argument,
                identity: (metadata.dev(), metadata.ino()),
                residency: Residency::default(),
                previous: Residency::default(),
                error: None,
            })),
            Ok(metadata) if metadata.is_dir() => Ok(None),
            Ok(_) => Err((path, io::Error::other("not a regular file or a directory"))),
            Err(error) => Err((path, error)),
        }
    }
}

/// The error without the path, which walkdir would print unescaped.
fn cause(error: walkdir::Error) -> io::Error {
    error.into_io_error().unwrap_or_else(|| Errno::LOOP.into())
}

fn open(path: &Path) -> io::Result<File> {
    // The name may have become that of a FIFO or a terminal since it was found.
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
    File::options()
        .read(true)
        .custom_flags(flags.bits() as i32)
        .open(path)
}
