// SPDX-License-Identifier: GPL-2.0

//! Where a path is: its one true spelling, and the network mounts that it reaches.

use super::batch::Batch;
use crate::mounts::{Mount, Mounts};
use std::path::{self, Path, PathBuf};

/// The path without links, `.` or `..`. The end of it need not exist.
pub fn resolve(path: &Path) -> PathBuf {
    let path = path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let through = |ancestor: &Path| {
        let mut resolved = ancestor.canonicalize().ok()?;
        resolved.extend(path.strip_prefix(ancestor).ok()?);
        Some(resolved)
    };
    path.ancestors().find_map(through).unwrap_or(path.clone())
}

pub fn is_gone(path: &Path) -> bool {
    let error = path.symlink_metadata().err();
    error.is_some_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}

/// The mount that a resolved path is on.
pub fn holding<'a>(mounts: &'a Mounts, path: &Path) -> Option<&'a Mount> {
    let above = mounts.all.iter().filter(|it| path.starts_with(&it.point));
    above.max_by_key(|mount| mount.point.as_os_str().len())
}

/// That mount, and those below the path.
pub fn reached<'a>(mounts: &'a Mounts, path: &Path) -> Vec<&'a Mount> {
    let below = |mount: &&Mount| mount.point.starts_with(path) && mount.point != path;
    let nested = mounts.all.iter().filter(below);
    nested.chain(holding(mounts, path)).collect()
}

/// The mounts that the links of a batch lead to.
pub fn linked<'a>(mounts: &'a Mounts, batch: &Batch) -> Vec<&'a Mount> {
    let mount = |path: &PathBuf| holding(mounts, &resolve(path));
    batch.elsewhere.values().filter_map(mount).collect()
}
