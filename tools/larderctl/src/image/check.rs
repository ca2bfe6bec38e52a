// SPDX-License-Identifier: GPL-2.0

//! `image check`.

use super::erofs::Superblock;
use super::listing::{Changes, Listing};
use super::manifest::{checksum, Manifest};
use super::Check;
use crate::output::{counted, printable, unicode, Exit, Report};
use anyhow::{ensure, Context, Result};
use serde::Serialize;
use std::fmt;
use std::path::Path;

/// Of each kind of change. The JSON has all.
const PATHS_SHOWN: usize = 10;

#[derive(Serialize)]
pub struct Comparison {
    changed: bool,
    /// Whether the image's data has passed its checksum, which only `--data` tests.
    #[serde(skip)]
    is_verified: bool,
    /// In the tree now.
    files: u64,
    added: Vec<String>,
    removed: Vec<String>,
    modified: Vec<String>,
}

pub fn check(options: &Check) -> Result<Comparison> {
    let manifest = read_manifest(options).with_context(|| printable(&options.image))?;
    let top = (options.dir.canonicalize()).with_context(|| printable(&options.dir))?;
    let listing = Listing::of(&top, &manifest.filter, false)?;
    let changes = Changes::between(&manifest.entries, &listing.entries);
    let name = |path: &&Path| match path.as_os_str().is_empty() {
        true => ".".into(),
        false => unicode(path),
    };
    let [added, removed, modified] = [changes.added, changes.removed, changes.modified]
        .map(|paths| Vec::from_iter(paths.iter().map(name)));
    Ok(Comparison {
        changed: added.len() + removed.len() + modified.len() > 0,
        is_verified: options.data,
        files: listing.entries.len() as u64 - 1,
        added,
        removed,
        modified,
    })
}

fn read_manifest(options: &Check) -> Result<Manifest> {
    let image = super::erofs::open(&options.image)?;
    let superblock = Superblock::read(&image)?;
    let manifest = Manifest::read(&image, &superblock)?;
    ensure!(
        !options.data || checksum(&image, &superblock)? == manifest.checksum,
        "it is damaged: its data fails its checksum; pack it again"
    );
    Ok(manifest)
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_verified {
            writeln!(f, "The image's data is sound.")?;
        }
        if !self.changed {
            let files = counted(self.files, "file");
            return writeln!(f, "The tree has not changed since it was packed ({files}).");
        }
        let kinds = [
            ("added", &self.added),
            ("removed", &self.removed),
            ("modified", &self.modified),
        ];
        for (kind, paths) in kinds {
            for path in paths.iter().take(PATHS_SHOWN) {
                writeln!(f, "{kind:8}  {}", printable(path))?;
            }
            if paths.len() > PATHS_SHOWN {
                writeln!(f, "{kind:8}  and {} more", paths.len() - PATHS_SHOWN)?;
            }
        }
        let counts = kinds.map(|(kind, paths)| format!("{} {kind}", paths.len()));
        writeln!(
            f,
            "The tree has changed since it was packed: {}.",
            counts.join(", ")
        )
    }
}

impl Report for Comparison {
    fn exit(&self) -> Exit {
        match self.changed {
            true => Exit::Failure,
            false => Exit::Success,
        }
    }
}
