// SPDX-License-Identifier: GPL-2.0

//! The table of volumes.

use super::volume::{copy_of, Mount, Volume};
use crate::platform::prelude::*;
use crate::store::{
    format::{Coherency, Secret, VolumeKey, VolumeRecord, VolumeSettings},
    ids::Ids,
    limits::Limits,
    memory::collect,
    pending::Pending,
};

/// How stale a volume's time of last use may be on the disk, in seconds. Hits alone should hardly
/// ever cause a write.
const LAST_USE_SLACK: u32 = 3600;

/// A record of the volumes file.
struct Slot {
    /// Differs from the volume's own if that was merged from several, whose objects keep their ids.
    id: u64,
    volume: Arc<Volume>,
    coherency: Vec<u8>,
    saved_use: u32,
}

impl Slot {
    fn agrees_with(&self, coherency: &[u8]) -> bool {
        let key = &self.volume.key;
        Coherency::new(key, &self.coherency).agrees_with(&Coherency::new(key, coherency))
    }
}

struct Records {
    slots: Vec<Option<Slot>>,
    changed: bool,
}

impl Records {
    fn used(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().flatten()
    }

    /// Each volume once.
    fn iter(&self) -> impl Iterator<Item = &Arc<Volume>> {
        let own = |slot: &&Slot| slot.id == slot.volume.id;
        self.used().filter(own).map(|slot| &slot.volume)
    }

    fn by_key(&self, key: &[u8]) -> Option<&Slot> {
        self.used().find(|slot| *slot.volume.key == *key)
    }

    fn insert(&mut self, record: &VolumeRecord<'_>, volume: &Arc<Volume>) -> Result {
        let slot = Some(Slot {
            id: record.id,
            volume: volume.clone(),
            coherency: copy_of(record.coherency)?,
            saved_use: volume.last_use(),
        });
        if let Some(free) = self.slots.iter_mut().find(|slot| slot.is_none()) {
            *free = slot;
            return Ok(());
        }
        if self.slots.len() >= VolumeRecord::MAX_SLOTS as usize {
            return Err(ENOSPC);
        }
        Ok(self.slots.push(slot)?)
    }

    fn remove(&mut self, is_gone: impl Fn(&Volume) -> bool) {
        for slot in self.slots.iter_mut() {
            slot.take_if(|slot| is_gone(&slot.volume));
        }
    }

    fn reserved(&self) -> u64 {
        (self.iter().map(|volume| volume.settings().reserve)).fold(0, u64::saturating_add)
    }
}

/// The volumes by slot. They are few, so a change rewrites their file whole.
pub(crate) struct Volumes {
    secret: Secret,
    ids: Arc<Ids>,
    limits: Arc<Limits>,
    pending: Arc<Pending>,
    records: Mutex<Records>,
}

impl Volumes {
    pub(crate) fn new(
        secret: Secret,
        ids: &Arc<Ids>,
        limits: &Arc<Limits>,
        pending: &Arc<Pending>,
    ) -> Result<Self, AllocError> {
        let records = Records {
            slots: Vec::new(),
            changed: false,
        };
        Ok(Self {
            secret,
            ids: ids.clone(),
            limits: limits.clone(),
            pending: pending.clone(),
            records: new_mutex!(records)?,
        })
    }

    pub(crate) fn by_id(&self, id: u64) -> Option<Arc<Volume>> {
        let records = self.records.lock();
        let found = records.used().find(|slot| slot.id == id);
        found.map(|slot| slot.volume.clone())
    }

    /// Each id that objects may know a volume by, with that volume.
    pub(crate) fn by_ids(&self) -> Result<Vec<(u64, Arc<Volume>)>, AllocError> {
        let records = self.records.lock();
        collect(records.used().map(|slot| (slot.id, slot.volume.clone())))
    }

    pub(crate) fn by_client_key(&self, key: &[u8]) -> Option<Arc<Volume>> {
        let records = self.records.lock();
        Some(records.by_key(&VolumeKey::of(key)?)?.volume.clone())
    }

    /// Finds or adds a volume. Also returns whether its coherency data has changed.
    pub(crate) fn mount(&self, client_key: &[u8], coherency: &[u8]) -> Result<(Mount, bool)> {
        let key = VolumeKey::of(client_key).filter(|_| coherency.len() <= u8::MAX.into());
        let key = &*key.ok_or(ENAMETOOLONG)?;
        let mut records = self.records.lock();
        let Some(known) = records.by_key(key) else {
            let record = VolumeRecord {
                id: self.ids.next(),
                key,
                coherency,
                last_use: 0,
                settings: VolumeSettings::default(),
            };
            let mount = Mount::new(&Volume::new(&record)?);
            records.insert(&record, mount.volume())?;
            self.note_change(&mut records);
            return Ok((mount, false));
        };
        let (mount, has_changed) = (Mount::new(&known.volume), !known.agrees_with(coherency));
        if has_changed {
            // Only SMB has such data, and its volumes are never merged from several slots.
            let mut slots = records.slots.iter_mut().flatten();
            if let Some(slot) = slots.find(|slot| slot.volume.id == mount.volume().id) {
                slot.coherency = copy_of(coherency)?;
            }
            mount.volume().follow(Coherency::new(key, coherency));
            self.note_change(&mut records);
        }
        Ok((mount, has_changed))
    }

    /// Adds a record of the volumes file. Of two that differ in coherency data, the newer counts.
    pub(crate) fn restore(&self, record: &VolumeRecord<'_>) -> Result {
        let key = &*VolumeKey::of(record.key).ok_or(ENAMETOOLONG)?;
        let mut records = self.records.lock();
        if records.used().any(|slot| slot.id == record.id) {
            return Ok(());
        }
        let volume = match records.by_key(key) {
            Some(same) if same.agrees_with(record.coherency) => same.volume.clone(),
            Some(newer) if newer.volume.id > record.id => return Ok(()),
            _ => {
                records.remove(|volume| *volume.key == *key);
                Volume::new(&VolumeRecord { key, ..*record })?
            }
        };
        records.insert(record, &volume)?;
        self.limits.set_reserved(records.reserved());
        Ok(())
    }

    /// Changes a volume's settings, unless `change` fails. It is told what the others reserve.
    pub(crate) fn configure(
        &self,
        volume: &Volume,
        change: impl FnOnce(VolumeSettings, u64) -> Result<VolumeSettings>,
    ) -> Result {
        let mut records = self.records.lock();
        if !records.iter().any(|listed| listed.id == volume.id) {
            return Err(ENOENT);
        }
        let old = volume.settings();
        volume.set_settings(change(old, records.reserved().saturating_sub(old.reserve))?);
        self.note_change(&mut records);
        Ok(())
    }

    /// Takes a volume out of the table, so that a later mount starts another.
    pub(crate) fn remove_unless_mounted(&self, id: u64) -> Result<Arc<Volume>> {
        let mut records = self.records.lock();
        let volume = records.iter().find(|volume| volume.id == id).cloned();
        let volume = volume.ok_or(ENOENT)?;
        if volume.is_mounted() {
            return Err(EBUSY);
        }
        records.remove(|volume| volume.id == id);
        self.note_change(&mut records);
        Ok(volume)
    }

    /// Takes out the volume that has gone unused longest, of those with no mount and no pin.
    pub(crate) fn remove_oldest_unused(&self) -> Option<Arc<Volume>> {
        let mut records = self.records.lock();
        let unused =
            (records.iter()).filter(|volume| !volume.is_mounted() && volume.pins.get() == 0);
        let oldest = unused.min_by_key(|volume| volume.last_use())?.clone();
        records.remove(|volume| volume.id == oldest.id);
        self.note_change(&mut records);
        Some(oldest)
    }

    fn note_change(&self, records: &mut Records) {
        records.changed = true;
        self.limits.set_reserved(records.reserved());
        self.pending.mark_dirty(VolumeRecord::SIZE as u64);
    }

    /// Has the next commit write the volumes file.
    pub(crate) fn mark_changed(&self) {
        self.note_change(&mut self.records.lock());
    }

    /// The contents of the volumes file, if they have changed since this was last called.
    pub(crate) fn take_changes(&self) -> Result<Option<Bytes>> {
        let mut records = self.records.lock();
        if !core::mem::take(&mut records.changed) {
            return Ok(None);
        }
        let mut bytes = Bytes::zeros(records.slots.len() * VolumeRecord::SIZE)?;
        let places = bytes.chunks_exact_mut(VolumeRecord::SIZE);
        for ((number, slot), out) in (0..).zip(&mut records.slots).zip(places) {
            if let Some(slot) = slot {
                let record = slot.volume.record(slot.id, &slot.coherency);
                slot.saved_use = record.last_use;
                record.encode(out, self.secret, number).ok_or(EINVAL)?;
            }
        }
        Ok(Some(bytes))
    }

    /// Forgets the volumes that are not in use, whose records go with the next change. Has the
    /// times of last use saved if they are stale, or with `exact` if they have moved at all.
    pub(crate) fn tidy(&self, exact: bool) {
        let records = &mut *self.records.lock();
        records.remove(|volume| !volume.is_in_use());
        while records.slots.last().is_some_and(Option::is_none) {
            records.slots.pop();
        }
        records.iter().for_each(|volume| volume.note_reads());
        let slack = if exact { 0 } else { LAST_USE_SLACK };
        let is_stale = |slot: &Slot| slot.volume.last_use().abs_diff(slot.saved_use) > slack;
        if records.used().any(is_stale) && !records.changed {
            self.note_change(records);
        }
    }

    /// Calls `visit` with each volume, under the table's lock.
    pub(crate) fn for_each(&self, visit: impl FnMut(&Arc<Volume>)) {
        self.records.lock().iter().for_each(visit);
    }

    /// The volumes that are in use, and for which `chosen` holds.
    pub(crate) fn list(
        &self,
        chosen: impl Fn(&Volume) -> bool,
    ) -> Result<Vec<Arc<Volume>>, AllocError> {
        let is_listed = |volume: &&Arc<Volume>| volume.is_in_use() && chosen(volume);
        collect(self.records.lock().iter().filter(is_listed).cloned())
    }
}
