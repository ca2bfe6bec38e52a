// SPDX-License-Identifier: GPL-2.0

//! The requests about whole volumes.

use crate::{
    backend::Cache,
    store::{format::VolumeKey, Mount, Volume},
    sys::{
        device::{
            VolumeRequest, LARDER_TRUST_MTIME, LARDER_VOLUME_MAX, LARDER_VOLUME_MAX_AGE,
            LARDER_VOLUME_RESERVE, LARDER_VOLUME_TRUST,
        },
        hash::xxh64,
        memory::gfp,
        sort,
        superblocks::Superblock,
    },
};
use kernel::prelude::*;

/// The major and minor numbers in one of the kernel's `dev_t`.
pub(super) fn split_device(device: u32) -> (u32, u32) {
    const MINOR_BITS: u32 = 20;
    (device >> MINOR_BITS, device % (1 << MINOR_BITS))
}

/// The network mounts, in a form in which that of a volume is quick to find. The store knows of a
/// mount only once one of its files has been opened.
pub(super) struct MountIndex {
    superblocks: KVVec<Superblock>,
    /// The hash of a volume's key, and the place in `superblocks` of a mount of it. Sorted by hash.
    by_key: KVVec<(u64, usize)>,
}

fn key_of(superblock: &Superblock) -> Option<VolumeKey> {
    superblock.volume_key().and_then(VolumeKey::of)
}

impl MountIndex {
    pub(super) fn new() -> Result<Self> {
        let (superblocks, mut by_key) = (Superblock::list()?, KVVec::new());
        for (place, superblock) in superblocks.iter().enumerate() {
            if let Some(key) = key_of(superblock) {
                by_key.push((xxh64(&key, 0), place), gfp())?;
            }
        }
        sort::by_key(&mut by_key, |&(hash, _)| hash);
        Ok(Self {
            superblocks,
            by_key,
        })
    }

    /// The device of a mount of `volume`: the first in the kernel's list, if there are several.
    pub(super) fn device_of(&self, volume: &Volume) -> Option<u32> {
        let wanted = xxh64(&volume.key, 0);
        let first = self.by_key.partition_point(|&(hash, _)| hash < wanted);
        let candidates = (self.by_key.iter().skip(first)).take_while(|&&(hash, _)| hash == wanted);
        candidates
            .filter_map(|&(_, place)| Some((place, self.superblocks.get(place)?)))
            .filter(|(_, mount)| key_of(mount).is_some_and(|key| *key == *volume.key))
            .min_by_key(|&(place, _)| place)
            .map(|(_, mount)| mount.device())
    }
}

fn mount_on(cache: &Cache, major: u32, minor: u32) -> Result<Mount> {
    let superblocks = Superblock::list()?;
    let superblock = superblocks
        .iter()
        .find(|mount| split_device(mount.device()) == (major, minor))
        .ok_or(ENXIO)?;
    cache.store.volumes().mount(
        superblock.volume_key().ok_or(ENXIO)?,
        superblock.volume_coherency(),
    )
}

pub(super) fn set(cache: &Cache, request: &mut VolumeRequest) -> Result {
    const FIELDS: u32 =
        LARDER_VOLUME_TRUST | LARDER_VOLUME_MAX | LARDER_VOLUME_RESERVE | LARDER_VOLUME_MAX_AGE;
    let (store, sets) = (&*cache.store, |field| request.mask & field != 0);
    if sets(!FIELDS) || request.trust > LARDER_TRUST_MTIME {
        return Err(EINVAL);
    }
    let max_age = u32::try_from(request.max_age)?;
    let mount = (request.id == 0).then(|| mount_on(cache, request.major, request.minor));
    let mount = mount.transpose()?;
    let volume = mount.as_ref().map(|mount| mount.volume().clone());
    let volume = volume
        .or_else(|| store.volumes().by_id(request.id))
        .ok_or(ENOENT)?;

    store.volumes().configure(&volume, |settings| {
        if sets(LARDER_VOLUME_TRUST) {
            settings.trusts_mtime = request.trust == LARDER_TRUST_MTIME;
        }
        if sets(LARDER_VOLUME_MAX) {
            settings.max = request.max;
        }
        if sets(LARDER_VOLUME_RESERVE) {
            settings.reserve = request.reserve;
        }
        if sets(LARDER_VOLUME_MAX_AGE) {
            settings.max_age = max_age;
        }
    })?;
    request.id = volume.id;
    match sets(LARDER_VOLUME_TRUST) {
        true => store.volumes().apply_trust(&volume, || store.sync()),
        false => store.sync(),
    }
}

pub(super) fn prune(cache: &Cache, id: u64) -> Result {
    let volume = cache.store.volumes().by_id(id).ok_or(ENOENT)?;
    if MountIndex::new()?.device_of(&volume).is_some() {
        return Err(EBUSY);
    }
    cache.store.volumes().prune(volume.id)
}
