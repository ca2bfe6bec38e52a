// SPDX-License-Identifier: GPL-2.0

//! The index, which alone says what is present: finding, making, protecting and dropping objects.
//! Nothing here does I/O.

mod entry;
pub(crate) mod extent_map;
pub(crate) mod extents;
pub(crate) mod identity;
mod numbering;
mod objects;

use super::{
    error::Refusal,
    format::{Holder, ObjectRecord, PathHashes, PinRecord, Secret},
    ids::Ids,
    limits::Limits,
    memory::Memory,
    metrics::{Count, Metrics},
    object::{ChunkRef, Name, Object},
    pending::Pending,
    policy::{Claim, Policy},
    table::{NameLock, Record, Table, NO_LOG},
    tenants::{
        pins::{Pin, Pins},
        volume::Volume,
    },
};
use crate::platform::{cond_resched, prelude::*, wall_seconds};
use core::ops::Range;
use entry::{Details, Entry};
use extents::Extents;
use identity::{FileId, Hasher, Version};
use objects::Objects;

pub(crate) enum Lookup {
    Found(Object),
    Absent,
    /// Another version was there, and has been dropped.
    Changed,
}

pub(crate) struct Index {
    secret: Secret,
    ids: Arc<Ids>,
    limits: Arc<Limits>,
    memory: Arc<Memory>,
    metrics: Arc<Metrics>,
    pending: Arc<Pending>,
    hasher: Hasher,
    objects: Arc<Objects>,
    pub(crate) extents: Extents,
    pub(crate) pins: Pins,
}

impl Index {
    /// The memory that a small file takes.
    pub(crate) const SLOT_MEMORY: usize = Table::<Entry>::SLOT_MEMORY;

    pub(crate) fn new(
        secret: Secret,
        ids: &Arc<Ids>,
        limits: &Arc<Limits>,
        memory: &Arc<Memory>,
        metrics: &Arc<Metrics>,
        pending: &Arc<Pending>,
        policy: &Arc<Policy>,
    ) -> Result<Arc<Self>, AllocError> {
        let objects = Objects::new(memory, pending)?;
        new_arc(Self {
            secret,
            ids: ids.clone(),
            limits: limits.clone(),
            memory: memory.clone(),
            metrics: metrics.clone(),
            pending: pending.clone(),
            hasher: Hasher::new(),
            extents: Extents::new(&objects, policy)?,
            pins: Pins::new(secret, limits, memory, pending)?,
            objects,
        })
    }

    pub(crate) fn table(&self) -> &Table<Entry> {
        &self.objects.0
    }

    /// The slots in the objects file, used or not.
    pub(crate) fn slots(&self) -> u32 {
        self.table().slots().len()
    }

    /// The bytes that eviction may have to keep: pinned files, and the volumes' reserves.
    pub(crate) fn protected_bytes(&self) -> u64 {
        self.pins.bytes().saturating_add(self.limits.reserved())
    }

    pub(crate) fn protects_anything(&self) -> bool {
        self.protected_bytes() > 0
    }

    /// Whether the index's memory, or its number of objects, is above `mark` of its limit.
    pub(crate) fn exceeds(&self, mark: fn(u64) -> u64) -> bool {
        self.memory.index.get() > mark(self.memory.shares().index)
            || self.table().entries() > mark(self.table().limit().into())
    }

    pub(crate) fn name(&self, volume: &Volume, key: &[u8]) -> Name {
        self.hasher.name(volume, key)
    }

    /// Computes an object's check again from its record, after its volume's trust has changed.
    pub(crate) fn recheck(&self, object: &Object, volume: &Volume, record: &ObjectRecord<'_>) {
        // Under the lock, so that the latest change of trust has the last word.
        self.objects.with_entry(object, |entry| {
            entry.check = self.hasher.trusted_check(volume, record)
        });
    }

    pub(crate) fn object_in(&self, slot: u32) -> Option<Object> {
        self.objects.get(slot)
    }

    /// Whether an object has not been dropped.
    pub(crate) fn is_live(&self, object: &Object) -> bool {
        self.objects.read(object, |_| ()).is_some()
    }

    /// Whether it is live, and a lookup that found it once would do so again.
    pub(crate) fn is_current(&self, object: &Object) -> bool {
        self.objects.with_entry(object, |entry| entry.check) == Some(object.check)
    }

    /// Sets whether an object has been read lately, and returns what that was before.
    pub(crate) fn set_read(&self, object: &Object, read: bool) -> bool {
        let swap = |entry: &mut Entry| core::mem::replace(&mut entry.flags().read, read);
        self.objects.with_entry(object, swap) == Some(true)
    }

    pub(crate) fn was_read(&self, object: &Object) -> bool {
        self.objects.read(object, |details| details.flags.read) == Some(true)
    }

    pub(crate) fn is_pinned(&self, object: &Object) -> bool {
        self.objects.read(object, |details| details.flags.pinned) == Some(true)
    }

    /// Returns `None` if the volume has no objects any more.
    pub(crate) fn volume_of(&self, object: &Object) -> Option<Arc<Volume>> {
        self.extents.volumes.with(object.volume, Arc::clone)
    }

    /// What protects an object from eviction.
    pub(crate) fn claim(&self, object: &Object) -> Claim {
        if self.is_pinned(object) {
            return Claim::Pin;
        }
        match self.volume_of(object) {
            Some(volume) if volume.settings().reserve > 0 => Claim::Reserve,
            _ => Claim::None,
        }
    }

    /// The object of a file, whatever its version.
    pub(crate) fn find(&self, name: &Name) -> Option<Object> {
        self.table().find(*name, any_object)
    }

    /// The object of exactly this version. It changes nothing.
    pub(crate) fn find_version(&self, file: FileId<'_>, version: Version<'_>) -> Option<Object> {
        self.find(&file.name)
            .filter(|object| self.hasher.is_version(object, file, version))
    }

    /// Finds one version of a file, and drops any other.
    pub(crate) fn lookup(&self, file: FileId<'_>, version: Version<'_>) -> Lookup {
        match self.find(&file.name) {
            None => Lookup::Absent,
            Some(object) if self.hasher.is_version(&object, file, version) => Lookup::Found(object),
            Some(object) => {
                self.discard(&object);
                self.pins.protect(file.name, version.size);
                Lookup::Changed
            }
        }
    }

    /// Drops whatever is stored of a file, and returns whether there was anything.
    pub(crate) fn invalidate(&self, file: FileId<'_>) -> bool {
        let object = self.find(&file.name);
        object.inspect(|object| self.discard(object)).is_some()
    }

    /// Finds or makes the object for one version of a file, whose data is going to this log.
    pub(crate) fn ensure(
        &self,
        file: FileId<'_>,
        version: Version<'_>,
        log: u32,
    ) -> Result<Object, Refusal> {
        if let Lookup::Found(object) = self.lookup(file, version) {
            return Ok(object);
        }
        let record = ObjectRecord {
            id: self.ids.next(),
            volume: file.volume.id,
            size: version.size,
            pinned: false,
            moved: false,
            key: file.key,
            stamp: version.stamp,
            last_read: wall_seconds(),
        };
        self.table().with_name(file.name, |locked| {
            if let Some(rival) = locked.find(any_object) {
                let is_same = self.hasher.is_version(&rival, file, version);
                return is_same.then_some(rival).ok_or(Refusal::Stale);
            }
            let added = match self.table().is_backlogged() {
                true => None,
                false => self.add(locked, log, file, &record)?,
            };
            added.ok_or_else(|| {
                self.pending.work.raise();
                Refusal::Busy
            })
        })
    }

    fn encode(&self, record: &ObjectRecord<'_>, slot: u32) -> Result<Record, Refusal> {
        let mut bytes = [0; ObjectRecord::SIZE];
        let encoded = record.encode(&mut bytes, self.secret, slot);
        encoded.map(|()| bytes).ok_or(Refusal::Space)
    }

    /// Has an object's record written again, unless the object has been dropped.
    pub(crate) fn rewrite(
        &self,
        object: &Object,
        record: &ObjectRecord<'_>,
    ) -> Result<(), Refusal> {
        let bytes = self.encode(record, object.slot)?;
        self.table()
            .with_name(object.name, |locked| match self.is_live(object) {
                true => Ok(locked.rewrite(object.slot, bytes)?),
                false => Ok(()),
            })
    }

    /// The object of a record, in no slot yet. Its volume must have this number.
    fn object_of(&self, file: FileId<'_>, number: u16, record: &ObjectRecord<'_>) -> Object {
        Object {
            name: file.name,
            check: self.hasher.trusted_check(file.volume, record),
            id: record.id,
            size: record.size,
            slot: 0,
            volume: number,
        }
    }

    /// Adds a record's object, if a slot is free.
    fn add(
        &self,
        locked: &mut NameLock<'_, Entry>,
        log: u32,
        file: FileId<'_>,
        record: &ObjectRecord<'_>,
    ) -> Result<Option<Object>, Refusal> {
        let volumes = &self.extents.volumes;
        let object = self.object_of(file, volumes.add_objects(file.volume, 1)?, record);
        let slot = Entry::new(&object, self.pins.protect(object.name, object.size))
            .map_err(Refusal::from)
            .and_then(|entry| locked.add(log, entry, |slot| self.encode(record, slot)));
        if !matches!(slot, Ok(Some(_))) {
            volumes.remove_objects(object.volume, 1);
        }
        Ok(slot?.map(|slot| Object { slot, ..object }))
    }

    /// Pins a file whose current version is known, whether or not any of it is stored.
    pub(crate) fn pin(
        &self,
        file: FileId<'_>,
        version: Version<'_>,
        holder: Holder,
        path: PathHashes,
    ) -> Result {
        let record = PinRecord {
            volume: file.volume.id,
            size: version.size,
            holder,
            key: file.key,
            path,
        };
        self.lookup(file, version);
        self.pins.add(file.name, file.volume, &record)?;
        self.follow_pins(file.name);
        Ok(())
    }

    /// Removes the pin in a slot if `chosen` holds. Returns the file's size if it was its last.
    pub(crate) fn remove_pin(&self, slot: u32, chosen: impl Fn(&Pin) -> bool) -> Option<u64> {
        let (pin, was_last) = self.pins.remove(slot, chosen)?;
        self.follow_pins(pin.name);
        was_last.then_some(pin.size)
    }

    /// Removes those pins of a file for which `chosen` holds.
    pub(crate) fn unpin(&self, name: Name, chosen: impl Fn(&Pin) -> bool) {
        while let Some(slot) = self.pins.find(name, &chosen) {
            self.remove_pin(slot, |pin| pin.name == name && chosen(pin));
        }
    }

    /// Resizes a file's pins for a version of this size, if there is room. Returns whether that
    /// version is pinned.
    pub(crate) fn protect(&self, name: Name, size: u64) -> bool {
        self.pins.size_of(name).is_some_and(|held| {
            let has_moved = held != size && self.pins.protect(name, size);
            if has_moved {
                self.follow_pins(name);
            }
            held == size || has_moved
        })
    }

    /// Sets the `pinned` flag of a file's object from its pins. New objects are made under the same
    /// lock.
    fn follow_pins(&self, name: Name) {
        self.table().with_name(name, |locked| {
            if let Some(object) = locked.find(any_object) {
                let pinned = self.pins.protect(name, object.size());
                self.extents.set_pinned(&object, pinned);
            }
        });
    }

    /// Drops an object with its data, and counts it as invalidated. The file's pins stay.
    pub(crate) fn discard(&self, object: &Object) {
        let bytes = self.remove_whole(object);
        if bytes > 0 {
            self.metrics.add(Count::InvalidatedObjects, 1);
            self.metrics.add(Count::InvalidatedBytes, bytes);
        }
    }

    pub(crate) fn belongs_to(&self, object: &Object, volume: &Volume) -> bool {
        self.extents.volumes.with(object.volume, |own| own.id) == Some(volume.id)
    }

    pub(crate) fn unpin_volume(&self, volume: &Volume) {
        for slot in (0..self.pins.slots())
            .rev()
            .take_while(|_| volume.pins.get() > 0)
        {
            self.remove_pin(slot, |pin| pin.volume.id == volume.id);
            cond_resched();
        }
    }

    /// Drops every object of a volume. Its pins stay.
    pub(crate) fn empty_volume(&self, volume: &Volume) {
        // From the end, as that is the way in which objects and pins move.
        for slot in (0..self.slots())
            .rev()
            .take_while(|_| volume.objects.get() > 0)
        {
            let object = self.object_in(slot);
            if let Some(object) = object.filter(|object| self.belongs_to(object, volume)) {
                self.discard(&object);
            }
            cond_resched();
        }
    }

    /// Drops an object that has no data.
    pub(crate) fn remove_if_unused(&self, object: &Object) {
        self.remove(object, |details| details.extents.is_empty());
    }

    /// Drops an object of any size, and returns how many bytes it had.
    pub(crate) fn remove_whole(&self, object: &Object) -> u64 {
        self.extents.punch_most(object) + self.remove(object, |_| true).unwrap_or(0)
    }

    /// Drops an object if `condition` holds, and returns how many bytes it had.
    fn remove(&self, object: &Object, condition: impl FnOnce(&Details) -> bool) -> Option<u64> {
        self.table().with_name(object.name, |locked| {
            // It may have moved since the caller found it. A crash in a move leaves it in two slots.
            let mut find = |is_place: &dyn Fn(u32) -> bool| {
                locked.find(|slot, entry| (entry.id == object.id && is_place(slot)).then_some(slot))
            };
            let slot = find(&|slot| slot == object.slot).or_else(|| find(&|_| true))?;
            let (_, bytes) = locked.remove(slot, |entry| {
                entry.read(|details| {
                    let Details { flags, extents, .. } = details;
                    condition(details)
                        .then(|| self.extents.release_all(object, flags.pinned, extents))
                })
            })?;
            self.extents.volumes.remove_objects(object.volume, 1);
            Some(bytes)
        })
    }

    /// Forgets blocks that could not be read.
    pub(crate) fn forget(&self, object: &Object, blocks: &Range<u64>) {
        self.extents.punch(object, blocks);
        self.remove_if_unused(object);
    }

    /// Forgets the blocks of one chunk whose last byte lies in some `part` of a segment. Returns
    /// their bytes.
    pub(crate) fn forget_chunk(&self, listed: ChunkRef, segment: u32, part: &Range<u32>) -> u64 {
        let Some(object) = self.object_in(listed.slot) else {
            return 0;
        };
        let (bytes, emptied) = (self.extents).punch_chunk(&object, listed.chunk, segment, part);
        if emptied {
            self.remove_if_unused(&object);
        }
        bytes
    }

    /// Adds the objects of the slots from `first` on. The rules of [`Table::load`] apply.
    pub(crate) fn load(
        &self,
        first: u32,
        records: &[Option<(&Arc<Volume>, ObjectRecord<'_>)>],
    ) -> Result {
        // There are slots for as many small files as fit, and large ones take more.
        let is_short = self.memory.index.get() > self.memory.shares().index / 8 * 7;
        let (mut entries, volumes) = (Vec::with_capacity(records.len())?, &self.extents.volumes);
        let id_of = |it: &Option<(&Arc<Volume>, _)>| it.as_ref().map(|(volume, _)| volume.id);
        for run in records.chunk_by(|one, other| id_of(one) == id_of(other)) {
            let Some(Some((volume, _))) = run.first() else {
                run.iter().try_for_each(|_| entries.push(None))?;
                continue;
            };
            let number = volumes.add_objects(volume, run.len() as u64)?;
            for (_, record) in run.iter().flatten() {
                let (key, name) = (record.key, self.name(volume, record.key));
                let object = self.object_of(FileId { volume, key, name }, number, record);
                let is_pinned = self.pins.protect(name, record.size);
                if is_short && !is_pinned {
                    self.table().discard_record(first + entries.len() as u32);
                    volumes.remove_objects(number, 1);
                    entries.push(None)?;
                } else {
                    entries.push(Some(Entry::new(&object, is_pinned)?))?;
                }
            }
        }
        Ok(self.table().load(first, &mut entries)?)
    }

    /// The loaded `slots` that need [`Self::drop_if_redundant`]. The rules of [`Table::select`]
    /// apply.
    pub(crate) fn suspects(&self, slots: Range<u32>) -> Result<Vec<u32>, AllocError> {
        self.table().select(slots, |entry| {
            entry.read(|details| details.extents.is_empty())
        })
    }

    /// Drops a loaded object if no data was found for it. A file can also have had two objects: after
    /// a crash, or in volumes that have been merged. The newer stays, or of one version the fuller.
    pub(crate) fn drop_if_redundant(&self, object: &Object) {
        self.remove_if_unused(object);
        let other = |slot, entry: &mut Entry| (entry.id != object.id).then(|| entry.object(slot));
        while let Some(rival) =
            (self.table().find(object.name, other)).filter(|_| self.is_live(object))
        {
            let is_same = (rival.check, rival.size) == (object.check, object.size);
            let rank = |object: &Object| {
                let bytes = self.extents.resident(object, 0..object.size);
                (if is_same { bytes } else { bytes.min(1) }, object.id)
            };
            self.remove_whole(if rank(&rival) < rank(object) {
                &rival
            } else {
                object
            });
            self.follow_pins(object.name);
        }
    }

    /// Removes the pins beyond the limit of their table, and those slots.
    pub(crate) fn truncate_pins(&self) {
        let excess = self.pins.table().limit()..self.pins.slots();
        let release = |slot| self.remove_pin(slot, |_| true).inspect(|_| cond_resched());
        let files = excess.clone().filter_map(release).count();
        if files > 0 {
            pr_warn!("size or memory is too small for so many pins; {files} files are not pinned any more\n");
        }
        if !excess.is_empty() {
            self.pins.table().truncate();
        }
    }

    /// Drops the objects beyond the limit of their table, and those slots.
    pub(crate) fn truncate_objects(&self) {
        for slot in self.table().limit()..self.slots() {
            let bytes = (self.object_in(slot)).map_or(0, |object| self.remove_whole(&object));
            self.metrics.add(Count::EvictedBytes, bytes);
            cond_resched();
        }
        self.table().truncate();
    }

    /// Drops an object so that another can move to its slot at once. Returns how many bytes it had.
    pub(crate) fn vacate(&self, object: &Object) -> Result<u64, AllocError> {
        let bytes = self.remove_whole(object);
        self.table()
            .with_name(object.name, |locked| locked.reuse_cleared())
            .map(|()| bytes)
    }

    /// Moves an object below the limit, if a slot is free. Its segments must then list it again.
    /// One that has been dropped is returned as it is.
    pub(crate) fn relocate(
        &self,
        object: &Object,
        record: &ObjectRecord<'_>,
    ) -> Result<Option<Object>> {
        self.table().with_name(object.name, |locked| {
            if !self.is_live(object) {
                return Ok(Some(*object));
            }
            let slot = locked.relocate(object.slot, |slot| self.encode(&moved(record), slot))?;
            Ok(slot.map(|slot| Object { slot, ..*object }))
        })
    }

    /// Adds a record that lies beyond the limit in the objects file, if a slot is free.
    pub(crate) fn adopt(
        &self,
        volume: &Arc<Volume>,
        record: &ObjectRecord<'_>,
    ) -> Result<Option<Object>> {
        let (key, name) = (record.key, self.name(volume, record.key));
        let file = FileId { volume, key, name };
        Ok(self.table().with_name(name, |locked| {
            self.add(locked, NO_LOG, file, &moved(record))
        })?)
    }
}

fn any_object(slot: u32, entry: &mut Entry) -> Option<Object> {
    Some(entry.object(slot))
}

fn moved<'a>(record: &ObjectRecord<'a>) -> ObjectRecord<'a> {
    ObjectRecord {
        moved: true,
        ..*record
    }
}
