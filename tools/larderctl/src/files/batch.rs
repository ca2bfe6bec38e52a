// SPDX-License-Identifier: GPL-2.0

//! The files under some paths, and requests on all of them in parallel.

use super::walk::{walk, Found, FoundFile, Skip, Skipped};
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
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::{io, thread};

pub struct Entry {
    pub path: PathBuf,
    /// The index of the argument that led to it.
    pub argument: usize,
    file: FoundFile,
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
    pub skipped: Skipped,
    pub failures: Vec<Failure>,
    jobs: usize,
}

impl Batch {
    /// Finds the regular files, and how much of each is cached.
    pub fn survey(targets: &Targets) -> Result<Self> {
        let mut batch = Self {
            device: Device::open()?,
            entries: Vec::new(),
            skipped: Skipped::default(),
            failures: Vec::new(),
            jobs: targets.jobs.get(),
        };
        let progress = file_progress("Found");
        for (argument, root) in targets.paths.iter().enumerate() {
            for (path, found) in walk(root) {
                match found {
                    Found::File(file) => batch.entries.push(Entry::new(path, argument, file)),
                    Found::Skipped(reason) => batch.skipped.add(path, reason),
                    Found::Failed(error) => batch
                        .failures
                        .push(progress.suspend(|| Failure::new(&path, error))),
                }
                progress.set_position(batch.entries.len() as u64);
            }
        }
        drop(progress);
        let mounts = Mounts::read(&Stats::read()?)?;
        batch.rule_out_local_files(&mounts);
        let progress = file_progress("Examined");
        batch.attempt(
            progress,
            |entry| entry.error.is_none(),
            counting(Device::resident),
        )?;
        batch.skip_uncached_links(&mounts);
        batch.collect_failures()?;
        Ok(batch)
    }

    /// A server's link can lead anywhere, and opening a file in /proc or /sys can have effects.
    fn rule_out_local_files(&mut self, mounts: &Mounts) {
        for entry in &mut self.entries {
            if entry.file.is_elsewhere && mounts.on_device(entry.file.device()).is_none() {
                entry.error = Some(Error::Request(Errno::OPNOTSUPP));
            }
        }
    }

    /// An argument that leads to no cached file at all keeps its errors, as they say why.
    fn skip_uncached_links(&mut self, mounts: &Mounts) {
        let cached = self.entries.iter().filter(|entry| entry.error.is_none());
        let fruitful: HashSet<_> = cached.map(|entry| entry.argument).collect();
        let is_uncached = |entry: &Entry| {
            let mount = mounts.on_device(entry.file.device());
            mount.is_none_or(|mount| mounts.why_not_cached(mount).is_some())
        };
        self.entries.retain(|entry| {
            let is_skipped = entry.file.is_linked
                && entry.error.is_some()
                && fruitful.contains(&entry.argument)
                && is_uncached(entry);
            if is_skipped {
                self.skipped.add(entry.path.clone(), Skip::LinkToUncached);
            }
            !is_skipped
        });
    }

    /// Keeps one name of each file, so that totals count it once.
    pub fn without_repeats(mut self) -> Self {
        let mut seen = HashSet::new();
        self.entries
            .retain(|entry| seen.insert(entry.file.identity));
        self
    }

    /// Makes a quick request for the chosen files.
    pub fn request(
        &mut self,
        verb: &'static str,
        chosen: impl Fn(&Entry) -> bool + Sync,
        request: impl Fn(&Device, &File) -> Result<Residency, Errno> + Sync,
    ) -> Result<()> {
        self.run(file_progress(verb), chosen, counting(request))
    }

    /// Opens each chosen file and gives it to `work`. Files that fail move to `failures`, and the
    /// whole fails only for a cause that concerns every file.
    pub fn run(
        &mut self,
        progress: ProgressBar,
        chosen: impl Fn(&Entry) -> bool + Sync,
        work: impl Fn(&Device, &File, &ProgressBar) -> Result<Residency, Errno> + Sync,
    ) -> Result<()> {
        self.attempt(progress, chosen, work)?;
        self.collect_failures()
    }

    /// Like `run`, but leaves each file's error in its entry.
    fn attempt(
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
        fatal.get().map_or(Ok(()), |&errno| Err(explain(errno)))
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
                        .find(|(first, ..)| first.file.device() == entry.file.device())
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
                .on_device(entry.file.device())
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
    fn new(path: PathBuf, argument: usize, file: FoundFile) -> Self {
        Self {
            path,
            argument,
            file,
            residency: Residency::default(),
            previous: Residency::default(),
            error: None,
        }
    }
}

/// One entry for each file.
pub fn distinct(entries: &[Entry]) -> impl Iterator<Item = &Entry> {
    let mut seen = HashSet::new();
    entries
        .iter()
        .filter(move |entry| seen.insert(entry.file.identity))
}

/// A request as work whose progress is the number of files.
fn counting(
    request: impl Fn(&Device, &File) -> Result<Residency, Errno> + Sync,
) -> impl Fn(&Device, &File, &ProgressBar) -> Result<Residency, Errno> + Sync {
    move |device, file, progress| {
        progress.inc(1);
        request(device, file)
    }
}

fn open(path: &Path) -> io::Result<File> {
    // The name may have become that of a FIFO or a terminal since it was found.
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
    File::options()
        .read(true)
        .custom_flags(flags.bits() as i32)
        .open(path)
}
