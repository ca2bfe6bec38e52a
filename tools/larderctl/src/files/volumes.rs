// SPDX-License-Identifier: GPL-2.0

//! Evicting whole volumes.

use super::Outcome;
use crate::kernel::counters::{Stats, Volume};
use crate::kernel::device::Device;
use crate::mounts::Mounts;
use crate::output::printable;
use anyhow::{bail, Context, Result};
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Evicts nothing unless every name is good.
pub fn evict_volumes(names: &[PathBuf]) -> Result<Outcome> {
    let device = Device::open()?;
    let mounts = Mounts::read(&Stats::of_running_cache()?)?;
    let mut volumes = BTreeMap::new();
    for name in names {
        if let Some(volume) = find(name, &mounts).with_context(|| printable(name))? {
            volumes.insert(volume.id.parse::<u64>()?, volume);
        }
    }
    for &id in volumes.keys() {
        device.evict_volume(id)?;
    }
    device.sync()?;
    Ok(Outcome {
        verb: "Evicted",
        files: volumes.values().map(|volume| volume.objects).sum(),
        bytes: volumes.values().map(|volume| volume.cached_bytes).sum(),
        fetched_bytes: None,
        skipped: Default::default(),
        errors: Vec::new(),
    })
}

/// Returns `None` for a cached mount of which nothing is stored.
fn find<'a>(name: &Path, mounts: &'a Mounts) -> Result<Option<&'a Volume>> {
    let is_named =
        |volume: &&Volume| name.as_os_str() == &*volume.id || name.as_os_str() == &*volume.key;
    if let Some(volume) = mounts.volumes.iter().find(is_named) {
        return Ok(Some(volume));
    }
    // A mount point is known without asking its server, which may be gone.
    let mount = match mounts.all.iter().rfind(|mount| mount.point == name) {
        Some(mount) => mount,
        None => {
            let metadata = name
                .metadata()
                .context("not the id or key of a volume, nor a usable path")?;
            mounts
                .on_device(metadata.dev())
                .context("not on a network mount")?
        }
    };
    if let Some(reason) = mounts.why_not_cached(mount) {
        bail!("the mount is not cached: {reason}");
    }
    mounts.volume_of(mount)
}
