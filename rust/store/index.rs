// SPDX-License-Identifier: GPL-2.0

//! Finding, making, pinning and dropping objects. Nothing here does I/O.

use super::{
    catalog::{Catalog, Changes, Record},
    common::Common,
    error::Refusal,
    extents::ExtentMap,
    format::{ObjectRecord, MAX_FILE_SIZE},
    gauge::Gauge,
    ledger::Ledger,
    limits,
    metrics::Count,
    object::{Label, Name, Object},
    segments::Member,
    shared_policy::SharedPolicy,
    volumes::Volume,
};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    cond_resched,
    prelude::*,
    KeyedHash,
};
use core::ops::Range;

/// Which file is meant.
#[derive(Clone, Copy)]
pub(crate) struct Identity<'a> {
    pub(crate) volume: &'a Arc<Volume>,
    pub(crate) key: &'a [u8],
    /// From [`Index::name`].
    pub(crate) name: Name,
}

/// Which version of a file is meant.
#[derive(Clone, Copy)]
pub(crate) struct Version<'a> {
    pub(crate) stamp: &'a [u8],
    pub(crate) size: u64,
}

impl Version<'_> {
    /// Matches no real version. It holds a pin until the next one is known.
    const UNKNOWN: Version<'static> = Version {
        stamp: &[],
        size: 0,
    };

    /// Whether a file with this key can be stored.
    pub(crate) fn fits(&self, key: &[u8]) -> bool {
        self.size <= MAX_FILE_SIZE
            && key.len() + self.stamp.len() <= ObjectRecord::MAX_KEY_AND_STAMP
    }
}

pub(crate) enum Lookup {
    Found(Arc<Object>),
    Absent,
    /// Another version was there, and has been dropped.
    Changed,
}

pub(crate) struct Index {
    common: Arc<Common>,
    hash: KeyedHash,
    catalog: Mutex<Catalog>,
    pub(super) extents: Ledger,
    pinned: Gauge,
}

impl Index {
    pub(super) fn new(
        common: &Arc<Common>,
        policy: &Arc<SharedPolicy>,
    ) -> Result<Arc<Self>, AllocError> {
        new_arc(Self {
            common: common.clone(),
            hash: KeyedHash::new(),
            catalog: new_mutex!(Catalog::new())?,
            extents: Ledger::new(common, policy),
            pinned: Gauge::new(),
        })
    }

    pub(super) fn objects(&self) -> u32 {
        self.catalog.lock().objects()
    }

    /// The slots in the objects file, used or not.
    pub(crate) fn slots(&self) -> u32 {
        self.catalog.lock().len()
    }

    pub(super) fn pinned_bytes(&self) -> u64 {
        self.pinned.get()
    }

    /// Whether its memory or its objects are beyond a `mark` derived from their limits.
    pub(super) fn exceeds(&self, mark: fn(u64) -> u64) -> bool {
        let (catalog, memory) = (self.catalog.lock(), &self.common.memory);
        memory.index.get() > mark(memory.budget().index)
            || u64::from(catalog.objects()) > mark(catalog.limit().into())
    }

    pub(crate) fn name(&self, volume: &Volume, key: &[u8]) -> Name {
        let tweak = volume.id << 1;
        Name([self.hash.of(tweak, key), self.hash.of(tweak | 1, key)])
    }

    fn label(&self, volume: &Arc<Volume>, record: &ObjectRecord<'_>, slot: u32) -> Label {
        Label {
            volume: volume.clone(),
            name: self.name(volume, record.key),
            id: record.id,
            stamp: self.hash.of(0, record.stamp),
            size: record.size,
            slot,
            pinned: Atomic::new(record.pinned.into()),
        }
    }

    fn is_version(&self, object: &Object, version: Version<'_>) -> bool {
        object.size() == version.size && object.stamp == self.hash.of(0, version.stamp)
    }

    fn with_catalog<T>(&self, action: impl FnOnce(&mut Catalog) -> T) -> T {
        let catalog = &mut *self.catalog.lock();
        self.common
            .memory
            .index
            .track(catalog, Catalog::memory, action)
    }

    pub(super) fn object_in(&self, slot: u32) -> Option<Arc<Object>> {
        self.catalog.lock().get(slot).cloned()
    }

    /// The object of a file, whatever its version.
    pub(crate) fn find(&self, name: &Name) -> Option<Arc<Object>> {
        self.catalog.lock().find(name).cloned()
    }

    /// The object of exactly this version. It changes nothing.
    pub(crate) fn find_version(&self, name: &Name, version: Version<'_>) -> Option<Arc<Object>> {
        self.find(name)
            .filter(|object| self.is_version(object, version))
    }

    /// Finds one version of a file, and drops any other.
    pub(crate) fn lookup(&self, file: Identity<'_>, version: Version<'_>) -> Lookup {
        match self.find(&file.name) {
            None => Lookup::Absent,
            Some(object) if self.is_version(&object, version) => Lookup::Found(object),
            Some(object) => {
                self.supersede(file, &object, version);
                Lookup::Changed
            }
        }
    }

    /// Drops whatever is stored of a file, and returns whether there was anything.
    pub(crate) fn invalidate(&self, file: Identity<'_>) -> bool {
        matches!(self.lookup(file, Version::UNKNOWN), Lookup::Changed)
    }

    /// Drops `old`, and passes its pin to the next version if that fits.
    fn supersede(&self, file: Identity<'_>, old: &Object, next: Version<'_>) {
        let pinned = old.is_pinned();
        self.discard(old);
        let pin = |new: Arc<Object>| {
            self.set_pinned(file, next, &new, true)
                .inspect_err(|_| self.remove_if_unused(&new))
        };
        if pinned && self.create(file, next, true).and_then(pin).is_err() {
            pr_warn!("a pinned file has changed and no longer fits; it is not pinned any more\n");
        }
    }

    /// Finds or makes the object for one version of a file.
    pub(crate) fn ensure(
        &self,
        file: Identity<'_>,
        version: Version<'_>,
    ) -> Result<Arc<Object>, Refusal> {
        match self.lookup(file, version) {
            Lookup::Found(object) => Ok(object),
            Lookup::Absent | Lookup::Changed => self.create(file, version, false),
        }
    }

    /// Records wait in memory for a commit, which comes early once there are half this many.
    fn max_unwritten_records(&self) -> usize {
        (self.common.memory.budget().index / 16 / size_of::<Record>() as u64).min(16_000) as usize
    }

    fn queue_record(
        &self,
        catalog: &mut Catalog,
        slot: u32,
        record: &ObjectRecord<'_>,
    ) -> Result<(), Refusal> {
        let mut bytes = [0; ObjectRecord::SIZE];
        record
            .encode(&mut bytes, self.common.secret, slot)
            .ok_or(Refusal::Space)?;
        catalog.queue_record(slot, bytes)?;
        self.common.pending.mark_dirty(bytes.len() as u64);
        if catalog.unwritten_records() == self.max_unwritten_records() / 2 {
            self.common.pending.work.raise();
        }
        Ok(())
    }

    /// Some room is kept back for the `heir` of a pin, which cannot wait for a commit.
    fn has_room_for_object(&self, catalog: &Catalog, heir: bool) -> bool {
        let (records, most) = (catalog.unwritten_records(), self.max_unwritten_records());
        if heir {
            return records < 2 * most;
        }
        records < most && (self.pinned.get() == 0 || catalog.vacancies() > catalog.limit() / 64)
    }

    fn create(
        &self,
        file: Identity<'_>,
        version: Version<'_>,
        heir: bool,
    ) -> Result<Arc<Object>, Refusal> {
        let record = record(file, version, self.common.new_id(), false);
        let mut label = self.label(file.volume, &record, 0);
        self.with_catalog(|catalog| {
            if let Some(rival) = catalog.find(&label.name) {
                return self
                    .is_version(rival, version)
                    .then(|| rival.clone())
                    .ok_or(Refusal::Stale);
            }
            let has_room = self.has_room_for_object(catalog, heir);
            let Some(slot) = catalog.vacancy()?.filter(|_| has_room) else {
                self.common.pending.work.raise();
                return Err(Refusal::Busy);
            };
            label.slot = slot;
            let object = Object::new(label)?;
            self.queue_record(catalog, slot, &record)?;
            self.enter(catalog, object.clone());
            Ok(object)
        })
    }

    /// Puts an object in the vacancy that it was made for.
    fn enter(&self, catalog: &mut Catalog, object: Arc<Object>) {
        object.volume.objects.add(1);
        if object.is_pinned() {
            self.pinned.add(object.size());
        }
        catalog.insert(object);
    }

    /// Pins one version of a file, whether or not any of it is stored yet.
    pub(crate) fn pin(&self, file: Identity<'_>, version: Version<'_>) -> Result<(), Refusal> {
        let object = self.ensure(file, version)?;
        let result = self.set_pinned(file, version, &object, true);
        self.remove_if_unused(&object);
        result
    }

    pub(crate) fn unpin(&self, file: Identity<'_>, version: Version<'_>) -> Result<(), Refusal> {
        // A changed file first takes over the pin.
        self.lookup(file, version);
        let Lookup::Found(object) = self.lookup(file, version) else {
            return Ok(());
        };
        self.set_pinned(file, version, &object, false)?;
        self.remove_if_unused(&object);
        Ok(())
    }

    fn set_pinned(
        &self,
        file: Identity<'_>,
        version: Version<'_>,
        object: &Object,
        pinned: bool,
    ) -> Result<(), Refusal> {
        let limit = limits::pinned_limit(self.common.allowance.disk_limit());
        self.with_catalog(|catalog| {
            if !catalog.contains(object) {
                return Err(Refusal::Stale);
            }
            if object.is_pinned() == pinned {
                return Ok(());
            }
            if pinned && self.pinned.get().saturating_add(object.size()) > limit {
                return Err(Refusal::Space);
            }
            self.queue_record(
                catalog,
                object.slot,
                &record(file, version, object.id, pinned),
            )?;
            object.pinned.store(pinned.into(), Relaxed);
            if pinned {
                self.pinned.add(object.size());
            } else {
                self.pinned.sub(object.size());
            }
            Ok(())
        })
    }

    /// Drops an object with its data and its pin, and counts it as invalidated.
    pub(crate) fn discard(&self, object: &Object) {
        let bytes = self.extents.punch_most(object) + self.remove(object, |_| true).unwrap_or(0);
        if bytes > 0 {
            self.common.metrics.add(Count::InvalidatedObjects, 1);
            self.common.metrics.add(Count::InvalidatedBytes, bytes);
        }
    }

    /// Drops every file of a volume.
    pub(super) fn empty_volume(&self, volume: &Arc<Volume>) {
        for slot in (0..self.slots()).take_while(|_| volume.objects.get() > 0) {
            let object = self.object_in(slot);
            if let Some(object) = object.filter(|object| Arc::ptr_eq(&object.volume, volume)) {
                self.discard(&object);
            }
            cond_resched();
        }
    }

    /// Drops an object that has neither data nor a pin.
    pub(super) fn remove_if_unused(&self, object: &Object) {
        self.remove(object, |extents| extents.is_empty() && !object.is_pinned());
    }

    /// Drops an object if `condition` holds, and returns how many bytes it had.
    fn remove(&self, object: &Object, condition: impl FnOnce(&ExtentMap) -> bool) -> Option<u64> {
        self.with_catalog(|catalog| {
            let mut guard = object.lock();
            let extents = guard.take_if(|extents| condition(extents))?;
            catalog.remove(object);
            if object.is_pinned() {
                self.pinned.sub(object.size());
            }
            object.volume.objects.sub(1);
            self.common.pending.mark_dirty(ObjectRecord::SIZE as u64);
            // The catalog stays locked, or a segment could be evicted and its number reused first.
            Some(self.extents.release_all(object, extents))
        })
    }

    /// Forgets blocks that could not be read.
    pub(super) fn forget(&self, object: &Object, blocks: &Range<u64>) {
        self.extents.punch(object, blocks);
        self.remove_if_unused(object);
    }

    /// Forgets the blocks of one chunk that reach beyond `position` in a segment. Returns their
    /// bytes.
    pub(super) fn forget_member(&self, member: Member, segment: u32, position: u32) -> u64 {
        let Some(object) = self.object_in(member.slot) else {
            return 0;
        };
        let (bytes, emptied) = (self.extents).punch_chunk(&object, member.chunk, segment, position);
        if emptied {
            self.remove_if_unused(&object);
        }
        bytes
    }

    /// Adds a record of the objects file. They must come in the order of their slots.
    pub(super) fn restore(
        &self,
        volume: &Arc<Volume>,
        record: &ObjectRecord<'_>,
        slot: u32,
    ) -> Result {
        let object = Object::new(self.label(volume, record, slot))?;
        let rival = self.with_catalog(|catalog| -> Result<_> {
            let rival = catalog.find(&object.name).cloned();
            while catalog.len() <= slot {
                catalog.grow()?;
            }
            self.enter(catalog, object.clone());
            Ok(rival)
        })?;
        // A crash can keep a file's new record without the clearing of its old one.
        if let Some(rival) = rival {
            self.remove(
                if rival.id < object.id {
                    &rival
                } else {
                    &object
                },
                |_| true,
            );
        }
        Ok(())
    }

    /// Sets the most slots that there may be. Returns whether that cut the table short, which
    /// drops the objects beyond.
    pub(super) fn limit_slots(&self, limit: u32) -> bool {
        let len = self.with_catalog(|catalog| {
            catalog.set_limit(limit);
            catalog.len()
        });
        for object in (limit..len).filter_map(|slot| self.object_in(slot)) {
            let bytes = self.remove(&object, |_| true).unwrap_or(0);
            self.common.metrics.add(Count::EvictedBytes, bytes);
            cond_resched();
        }
        if len > limit {
            self.with_catalog(Catalog::truncate);
            self.common.pending.mark_dirty(ObjectRecord::SIZE as u64);
        }
        len > limit
    }

    /// Whether new files will soon be refused until there has been a commit.
    pub(super) fn needs_commit(&self) -> bool {
        let catalog = self.catalog.lock();
        catalog.unwritten_records() >= self.max_unwritten_records() / 2
            || catalog.needs_slots_back()
    }

    pub(super) fn take_changes(&self) -> Result<Changes, AllocError> {
        self.with_catalog(Catalog::take_changes)
    }

    /// Makes the sorted slots whose clearing has been committed available again.
    pub(super) fn release_slots(&self, slots: &[u32]) {
        let mut catalog = self.catalog.lock();
        // In reverse, so that they are reused in order and their records written together.
        slots.iter().rev().for_each(|&slot| catalog.release(slot));
    }
}

fn record<'a>(file: Identity<'a>, version: Version<'a>, id: u64, pinned: bool) -> ObjectRecord<'a> {
    ObjectRecord {
        id,
        volume: file.volume.id,
        size: version.size,
        pinned,
        key: file.key,
        stamp: version.stamp,
    }
}
