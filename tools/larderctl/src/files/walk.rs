// SPDX-License-Identifier: GPL-2.0

//! Finding the regular files under a path, and counting what is passed over.

use rustix::io::Errno;
use serde::{Serialize, Serializer};
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};
use walkdir::{DirEntry, WalkDir};

pub enum Found {
    File(FoundFile),
    Skipped(Skip),
    Failed(io::Error),
}

pub struct FoundFile {
    /// Device and inode.
    pub identity: (u64, u64),
    /// It is on another filesystem than the path that was walked.
    pub is_elsewhere: bool,
    /// A link inside that path led to it.
    pub is_linked: bool,
}

impl FoundFile {
    pub fn device(&self) -> u64 {
        self.identity.0
    }
}

/// Everything under `root` but the directories, in order of name. A link to a directory is followed
/// only if it is `root`, so no loop can be entered.
pub fn walk(root: &Path) -> impl Iterator<Item = (PathBuf, Found)> + '_ {
    let root_device = root.metadata().ok().map(|metadata| metadata.dev());
    let entries = WalkDir::new(root).sort_by_file_name().into_iter();
    entries.filter_map(move |entry| match entry {
        Ok(entry) => examine(&entry, root_device).map(|found| (entry.into_path(), found)),
        Err(error) => {
            let path = error.path().unwrap_or(root).to_owned();
            // Without the path, which walkdir would print unescaped.
            let cause = error.into_io_error().unwrap_or_else(|| Errno::LOOP.into());
            Some((path, Found::Failed(cause)))
        }
    })
}

/// Returns `None` for a directory that is walked. What the user named is never skipped.
fn examine(entry: &DirEntry, root_device: Option<u64>) -> Option<Found> {
    if entry.file_type().is_dir() {
        return None;
    }
    let is_root = entry.depth() == 0;
    let is_linked = !is_root && entry.file_type().is_symlink();
    Some(match entry.path().metadata() {
        Ok(target) if target.is_file() => Found::File(FoundFile {
            identity: (target.dev(), target.ino()),
            is_elsewhere: Some(target.dev()) != root_device,
            is_linked,
        }),
        Ok(target) if target.is_dir() => {
            is_linked.then_some(Found::Skipped(Skip::LinkToDirectory))?
        }
        Ok(_) if is_root => Found::Failed(io::Error::other("not a regular file or a directory")),
        Ok(_) => Found::Skipped(Skip::SpecialFile),
        Err(error) if is_linked && leads_nowhere(&error) => Found::Skipped(Skip::BrokenLink),
        Err(error) => Found::Failed(error),
    })
}

fn leads_nowhere(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG)
    )
}

#[derive(Clone, Copy, PartialEq)]
pub enum Skip {
    LinkToDirectory,
    LinkToUncached,
    BrokenLink,
    SpecialFile,
}

/// Each reason with its key in JSON, and its words for one and for several.
#[rustfmt::skip]
const REASONS: [(Skip, &str, &str, &str); 4] = [
    (Skip::LinkToDirectory, "links_to_directories", "link to a directory", "links to directories"),
    (Skip::LinkToUncached, "links_to_uncached", "link to an uncached filesystem", "links to uncached filesystems"),
    (Skip::BrokenLink, "broken_links", "broken link", "broken links"),
    (Skip::SpecialFile, "special_files", "special file", "special files"),
];

/// The paths that were passed over. Arguments may overlap, and each path counts once.
#[derive(Default)]
pub struct Skipped(HashMap<PathBuf, Skip>);

impl Skipped {
    pub fn add(&mut self, path: PathBuf, reason: Skip) {
        self.0.insert(path, reason);
    }

    fn count(&self, reason: Skip) -> usize {
        self.0.values().filter(|&&other| other == reason).count()
    }
}

impl Serialize for Skipped {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(REASONS.map(|(reason, key, ..)| (key, self.count(reason))))
    }
}

/// One line, or nothing if nothing was skipped.
impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        let describe = |(reason, _, one, several)| match self.count(reason) {
            0 => None,
            1 => Some(format!("1 {one}")),
            count => Some(format!("{count} {several}")),
        };
        let parts: Vec<_> = REASONS.into_iter().filter_map(describe).collect();
        writeln!(f, "Skipped {}.", parts.join("; "))
    }
}
