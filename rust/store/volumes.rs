// SPDX-License-Identifier: GPL-2.0

//! The network volumes that files belong to.

use super::{common::Common, format::VolumeRecord, gauge::Gauge, metrics::Flows};
use crate::platform::{
    atomic::{Atomic, Relaxed},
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
    fn new(record: &VolumeRecord<'_>) -> Result<Arc<Self>> {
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

struct Table {
    slots: Vec<Option<Arc<Volume>>>,
    changed: bool,
}

impl Table {
    fn iter(&self) -> impl Iterator<Item = &Arc<Volume>> {
        self.slots.iter().flatten()
    }

    fn push(&mut self, volume: Option<Arc<Volume>>) -> Result {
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
        match place.and_then(|place| self.slots.get_mut(place)) {
            Some(slot) => Ok(slot.replace(volume)),
            None => self.push(Some(volume)).map(|()| None),
        }
    }
}

/// The volumes by slot. They are few, so a change rewrites their file whole.
pub(crate) struct Volumes {
    common: Arc<Common>,
    table: Mutex<Table>,
}

impl Volumes {
    pub(super) fn new(common: &Arc<Common>) -> Result<Self, AllocError> {
        let table = Table {
            slots: Vec::new(),
            changed: false,
        };
        Ok(Self {
            common: common.clone(),
            table: new_mutex!(table)?,
        })
    }

    pub(super) fn by_id(&self, id: u64) -> Option<Arc<Volume>> {
        let table = self.table.lock();
        let found = table.iter().find(|volume| volume.id == id);
        found.cloned()
    }

    /// Finds or adds a volume. Also returns one with other coherency data that it displaces.
    pub(super) fn mount(
        &self,
        key: &[u8],
        coherency: &[u8],
    ) -> Result<(Mount, Option<Arc<Volume>>)> {
        if key.len().max(coherency.len()) > u8::MAX.into() {
            return Err(ENAMETOOLONG);
        }
        let mut table = self.table.lock();
        let current =
            |volume: &&Arc<Volume>| *volume.key == *key && *volume.coherency == *coherency;
        if let Some(volume) = table.iter().find(current) {
            return Ok((Mount::new(volume), None));
        }
        let id = self.common.new_id();
        let mount = Mount::new(&Volume::new(&VolumeRecord { id, key, coherency })?);
        let outdated = table.insert(mount.0.clone())?;
        drop(table);
        self.mark_changed();
        Ok((mount, outdated))
    }

    /// Adds the next slot of the volumes file. A record that repeats another is left out.
    pub(super) fn restore(&self, record: Option<VolumeRecord<'_>>) -> Result {
        let mut table = self.table.lock();
        let is_new = |record: &VolumeRecord<'_>| {
            let mut others = table.iter();
            others.all(|other| other.id != record.id && *other.key != *record.key)
        };
        let volume = record.filter(is_new).as_ref().map(Volume::new);
        table.push(volume.transpose()?)
    }

    /// Has the next commit write the volumes file.
    pub(super) fn mark_changed(&self) {
        self.table.lock().changed = true;
        self.common.pending.mark_dirty(VolumeRecord::SIZE as u64);
    }

    /// The contents of the volumes file, if they have changed since this was last called.
    pub(super) fn take_changes(&self) -> Result<Option<Bytes>> {
        let mut table = self.table.lock();
        if !core::mem::take(&mut table.changed) {
            return Ok(None);
        }
        let mut bytes = Bytes::zeros(table.slots.len() * VolumeRecord::SIZE)?;
        let places = bytes.chunks_exact_mut(VolumeRecord::SIZE);
        for ((slot, volume), out) in (0..).zip(&table.slots).zip(places) {
            if let Some(volume) = volume {
                let record = volume.record();
                record.encode(out, self.common.secret, slot).ok_or(EINVAL)?;
            }
        }
        Ok(Some(bytes))
    }

    /// Forgets the volumes with neither mounts nor objects. Their records go with the next change.
    pub(super) fn prune(&self) {
        let slots = &mut self.table.lock().slots;
        for slot in slots.iter_mut() {
            slot.take_if(|volume| !volume.is_in_use());
        }
        while slots.last().is_some_and(Option::is_none) {
            slots.pop();
        }
    }

    /// Calls `visit` with each volume that is mounted or has objects.
    pub(crate) fn try_for_each<E>(
        &self,
        visit: impl FnMut(&Arc<Volume>) -> Result<(), E>,
    ) -> Result<(), E> {
        let table = self.table.lock();
        let mut in_use = table.iter().filter(|volume| volume.is_in_use());
        in_use.try_for_each(visit)
    }
}

/// Short numbers for the volumes that have objects, which is all that an entry has room for.
pub(super) struct Numbering(Mutex<Vec<Option<Arc<Volume>>>>);

impl Numbering {
    pub(super) fn new() -> Result<Self, AllocError> {
        new_mutex!(Vec::new()).map(Self)
    }

    /// Counts one more object of a volume, and returns the volume's number.
    pub(super) fn add_object(&self, volume: &Arc<Volume>) -> Result<u16, AllocError> {
        let volumes = &mut *self.0.lock();
        let is_own = |other: &Option<_>| other.as_ref().is_some_and(|v| Arc::ptr_eq(v, volume));
        let index = volumes.iter().position(is_own);
        let index = index.or_else(|| volumes.iter().position(Option::is_none));
        let number = u16::try_from(index.unwrap_or(volumes.len())).map_err(|_| AllocError)?;
        match volumes.get_mut(usize::from(number)) {
            Some(place) => _ = place.get_or_insert_with(|| volume.clone()),
            None => volumes.push(Some(volume.clone()))?,
        }
        volume.objects.add(1);
        Ok(number)
    }

    /// With a volume's last object, its number becomes free.
    pub(super) fn remove_object(&self, number: u16) {
        if let Some(place) = self.0.lock().get_mut(usize::from(number)) {
            place.take_if(|volume| {
                volume.objects.sub(1);
                volume.objects.get() == 0
            });
        }
    }

    pub(super) fn with<T>(&self, number: u16, action: impl FnOnce(&Volume) -> T) -> Option<T> {
        let volumes = self.0.lock();
        volumes.get(usize::from(number))?.as_deref().map(action)
    }
}
