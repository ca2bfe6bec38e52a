// SPDX-License-Identifier: GPL-2.0

//! The network volumes that files belong to.

use super::{
    disk::Disk,
    format::{Secret, VolumeRecord},
    gauge::Gauge,
    metrics::Flows,
    Store,
};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    cond_resched,
    prelude::*,
};

pub(crate) struct Volume {
    pub(crate) id: u64,
    pub(crate) key: Vec<u8>,
    coherency: Vec<u8>,
    mounts: Gauge,
    /// The device number of its mount, or 0 while that is unknown.
    device: Atomic<u32>,
    pub(crate) objects: Gauge,
    pub(crate) cached: Gauge,
    /// Hits and misses.
    pub(crate) flows: Flows<4>,
}

impl Volume {
    pub(super) fn new(record: &VolumeRecord<'_>) -> Result<Arc<Self>> {
        let copy = |bytes| {
            let mut copy = Vec::new();
            copy.extend_from_slice(bytes).map(|()| copy)
        };
        let volume = Self {
            id: record.id,
            key: copy(record.key)?,
            coherency: copy(record.coherency)?,
            mounts: Gauge::new(),
            device: Atomic::new(0),
            objects: Gauge::new(),
            cached: Gauge::new(),
            flows: Flows::new()?,
        };
        Ok(new_arc(volume)?)
    }

    fn record(&self) -> VolumeRecord<'_> {
        VolumeRecord {
            id: self.id,
            key: &self.key,
            coherency: &self.coherency,
        }
    }

    pub(crate) fn is_mounted(&self) -> bool {
        self.mounts.get() > 0
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.is_mounted() || self.objects.get() > 0
    }

    pub(crate) fn device(&self) -> Option<u32> {
        Some(self.device.load(Relaxed)).filter(|&device| device != 0 && self.is_mounted())
    }

    pub(crate) fn set_device(&self, device: u32) {
        self.device.store(device, Relaxed);
    }
}

/// Keeps a volume in the table, even while it has no objects.
pub(crate) struct Mount(Arc<Volume>);

impl Mount {
    fn new(volume: &Arc<Volume>) -> Self {
        if !volume.is_mounted() {
            volume.set_device(0);
        }
        volume.mounts.add(1);
        Self(volume.clone())
    }

    pub(crate) fn volume(&self) -> &Arc<Volume> {
        &self.0
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        self.0.mounts.sub(1);
    }
}

/// The volumes by slot. They are few, so a change rewrites their file whole.
pub(super) struct Volumes {
    slots: Vec<Option<Arc<Volume>>>,
    pub(super) changed: bool,
}

impl Volumes {
    pub(super) fn new() -> Self {
        Self {
            slots: Vec::new(),
            changed: false,
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Volume>> {
        self.slots.iter().flatten()
    }

    pub(super) fn by_id(&self, id: u64) -> Option<&Arc<Volume>> {
        self.iter().find(|volume| volume.id == id)
    }

    /// Adds a slot at the end.
    pub(super) fn push(&mut self, volume: Option<Arc<Volume>>) -> Result {
        if self.slots.len() >= VolumeRecord::MAX_SLOTS as usize {
            return Err(ENOSPC);
        }
        Ok(self.slots.push(volume)?)
    }

    /// Adds a volume, and returns the one with the same key that it displaces.
    fn insert(&mut self, volume: Arc<Volume>) -> Result<Option<Arc<Volume>>> {
        let has_key =
            |slot: &Option<Arc<Volume>>| slot.as_ref().is_some_and(|old| *old.key == *volume.key);
        let place = self.slots.iter().position(has_key);
        let place = place.or_else(|| self.slots.iter().position(Option::is_none));
        self.changed = true;
        match place.and_then(|place| self.slots.get_mut(place)) {
            Some(slot) => Ok(slot.replace(volume)),
            None => self.push(Some(volume)).map(|()| None),
        }
    }

    /// Forgets the volumes with neither mounts nor objects. Their records go with the next change.
    pub(super) fn prune(&mut self) {
        for slot in &mut self.slots {
            slot.take_if(|volume| !volume.is_in_use());
        }
        while self.slots.last().is_some_and(Option::is_none) {
            self.slots.pop();
        }
    }

    /// The contents of the volumes file.
    pub(super) fn encode(&self, secret: Secret) -> Result<Bytes> {
        let mut bytes = Bytes::zeros(self.slots.len() * VolumeRecord::SIZE)?;
        let places = bytes.chunks_exact_mut(VolumeRecord::SIZE);
        for ((slot, volume), out) in (0..).zip(&self.slots).zip(places) {
            if let Some(volume) = volume {
                volume.record().encode(out, secret, slot).ok_or(EINVAL)?;
            }
        }
        Ok(bytes)
    }
}

impl<D: Disk> Store<D> {
    /// Finds or adds a volume. If its coherency data has changed, its files are dropped.
    pub(crate) fn mount(&self, key: &[u8], coherency: &[u8]) -> Result<Mount> {
        if key.len().max(coherency.len()) > u8::MAX.into() {
            return Err(ENAMETOOLONG);
        }
        let mut volumes = self.volumes.lock();
        let current =
            |volume: &&Arc<Volume>| *volume.key == *key && *volume.coherency == *coherency;
        if let Some(volume) = volumes.iter().find(current) {
            return Ok(Mount::new(volume));
        }
        let mount = Mount::new(&Volume::new(&VolumeRecord {
            id: self.new_id(),
            key,
            coherency,
        })?);
        let outdated = volumes.insert(mount.0.clone())?;
        drop(volumes);
        self.mark_dirty(VolumeRecord::SIZE as u64);
        if let Some(outdated) = outdated {
            self.empty_volume(&outdated);
        }
        Ok(mount)
    }

    /// Drops every file of the volume with this id.
    pub(crate) fn evict_volume(&self, id: u64) -> Result {
        let volume = self.volumes.lock().by_id(id).cloned().ok_or(ENOENT)?;
        self.empty_volume(&volume);
        Ok(())
    }

    fn empty_volume(&self, volume: &Arc<Volume>) {
        let slots = self.catalog.lock().len();
        for slot in (0..slots).take_while(|_| volume.objects.get() > 0) {
            let object = self.object_in(slot);
            if let Some(object) = object.filter(|object| Arc::ptr_eq(&object.label.volume, volume))
            {
                self.discard(&object);
            }
            cond_resched();
        }
    }

    /// Calls `visit` with each volume that is mounted or has objects.
    pub(crate) fn try_for_each_volume<E>(
        &self,
        visit: impl FnMut(&Arc<Volume>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.volumes
            .lock()
            .iter()
            .filter(|volume| volume.is_in_use())
            .try_for_each(visit)
    }
}
