// SPDX-License-Identifier: GPL-2.0

//! Finding, making, pinning and dropping objects. Nothing here does I/O.

use super::{
    catalog::{search, Catalog, Changes, Record},
    common::Common,
    entry::Details,
    error::Refusal,
    format::{ObjectRecord, MAX_FILE_SIZE},
    gauge::Gauge,
    ledger::Ledger,
    limits,
    metrics::Count,
    object::{Name, Object},
    segments::Member,
    shared_policy::SharedPolicy,
    table::Table,
    volumes::Volume,
};
use crate::platform::{cond_resched, prelude::*, KeyedHash};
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
    Found(Object),
    Absent,
    /// Another version was there, and has been dropped.
    Changed,
}

pub(crate) struct Index {
    common: Arc<Common>,
    hash: KeyedHash,
    table: Arc<Table>,
    catalog: Mutex<Catalog>,
    pub(crate) extents: Ledger,
    pinned: Gauge,
}

impl Index {
    pub(super) fn new(
        common: &Arc<Common>,
        policy: &Arc<SharedPolicy>,
    ) -> Result<Arc<Self>, AllocError> {
        let table = Table::new(common)?;
        new_arc(Self {
            common: common.clone(),
            hash: KeyedHash::new(),
            catalog: new_mutex!(Catalog::new(&table))?,
            extents: Ledger::new(&table, policy)?,
            table,
            pinned: Gauge::new(),
        })
    }

    pub(super) fn objects(&self) -> u32 {
        self.catalog.lock().objects()
    }

    /// The slots in the objects file, used or not.
    pub(crate) fn slots(&self) -> u32 {
        self.table.len()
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
        Name(self.hash.of((volume.id << 1) | 1, key))
    }

    fn check(&self, volume: &Volume, key: &[u8], stamp: &[u8]) -> u64 {
        self.hash.of(self.hash.of(volume.id << 1, key), stamp)
    }

    fn is_version(&self, object: &Object, file: Identity<'_>, version: Version<'_>) -> bool {
        object.size() == version.size
            && object.check == self.check(file.volume, file.key, version.stamp)
    }

    fn with_catalog<T>(&self, action: impl FnOnce(&mut Catalog) -> T) -> T {
        let catalog = &mut *self.catalog.lock();
        self.common
            .memory
            .index
            .track(catalog, Catalog::memory, action)
    }

    pub(super) fn object_in(&self, slot: u32) -> Option<Object> {
        self.table.get(slot)
    }

    /// Whether an object has not been dropped.
    pub(crate) fn is_live(&self, object: &Object) -> bool {
        self.table.read(object, |_| ()).is_some()
    }

    pub(crate) fn is_pinned(&self, object: &Object) -> bool {
        self.table.read(object, |details| details.pinned) == Some(true)
    }

    /// The object of a file, whatever its version. Only to be sure that there is none does this
    /// take a lock that the whole cache shares.
    pub(crate) fn find(&self, name: &Name) -> Option<Object> {
        search(&self.table, name).or_else(|| self.with_catalog(|_| search(&self.table, name)))
    }

    /// The object of exactly this version. It changes nothing.
    pub(crate) fn find_version(&self, file: Identity<'_>, version: Version<'_>) -> Option<Object> {
        self.find(&file.name)
            .filter(|object| self.is_version(object, file, version))
    }

    /// Finds one version of a file, and drops any other.
    pub(crate) fn lookup(&self, file: Identity<'_>, version: Version<'_>) -> Lookup {
        match self.find(&file.name) {
            None => Lookup::Absent,
            Some(object) if self.is_version(&object, file, version) => Lookup::Found(object),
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
        let pinned = self.is_pinned(old);
        self.discard(old);
        let pin = |new: Object| {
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
    ) -> Result<Object, Refusal> {
        match self.lookup(file, version) {
            Lookup::Found(object) => Ok(object),
            Lookup::Absent | Lookup::Changed => self.create(file, version, false),
        }
    }

    /// Records wait in memory for a commit, which comes early once there are half this many.
    fn max_unwritten_records(&self) -> usize {
        (self.common.memory.budget().index / 16 / size_of::<Record>() as u64).min(16_000) as usize
    }

    fn encode(&self, record: &ObjectRecord<'_>, slot: u32) -> Result<Record, Refusal> {
        let mut bytes = [0; ObjectRecord::SIZE];
        let encoded = record.encode(&mut bytes, self.common.secret, slot);
        encoded.map(|()| bytes).ok_or(Refusal::Space)
    }

    fn queue_record(&self, catalog: &mut Catalog, slot: u32, bytes: Record) -> Result<(), Refusal> {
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
    ) -> Result<Object, Refusal> {
        let record = record(file, version, self.common.new_id(), false);
        self.with_catalog(|catalog| {
            if let Some(rival) = search(&self.table, &file.name) {
                let is_same = self.is_version(&rival, file, version);
                return is_same.then_some(rival).ok_or(Refusal::Stale);
            }
            let has_room = self.has_room_for_object(catalog, heir);
            let Some(slot) = catalog.vacancy()?.filter(|_| has_room) else {
                self.common.pending.work.raise();
                return Err(Refusal::Busy);
            };
            let bytes = self.encode(&record, slot)?;
            catalog.reserve_record()?;
            let object = self.enter(catalog, file.volume, &record, slot)?;
            self.queue_record(catalog, slot, bytes)?;
            Ok(object)
        })
    }

    /// Puts a record's object in `slot`, which must be the catalog's vacancy.
    fn enter(
        &self,
        catalog: &mut Catalog,
        volume: &Arc<Volume>,
        record: &ObjectRecord<'_>,
        slot: u32,
    ) -> Result<Object, AllocError> {
        let volumes = &self.extents.volumes;
        let object = Object {
            name: self.name(volume, record.key),
            check: self.check(volume, record.key, record.stamp),
            id: record.id,
            size: record.size,
            slot,
            volume: volumes.add_object(volume)?,
        };
        (catalog.insert(&object, record.pinned))
            .inspect_err(|_| volumes.remove_object(object.volume))?;
        if record.pinned {
            self.pinned.add(record.size);
        }
        Ok(object)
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
            let was_pinned = self.table.read(object, |details| details.pinned);
            if was_pinned.ok_or(Refusal::Stale)? == pinned {
                return Ok(());
            }
            if pinned && self.pinned.get().saturating_add(object.size()) > limit {
                return Err(Refusal::Space);
            }
            let bytes = self.encode(&record(file, version, object.id, pinned), object.slot)?;
            self.queue_record(catalog, object.slot, bytes)?;
            self.table.change(object, |entry| entry.set_pinned(pinned));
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
        let bytes = self.remove_whole(object);
        if bytes > 0 {
            self.common.metrics.add(Count::InvalidatedObjects, 1);
            self.common.metrics.add(Count::InvalidatedBytes, bytes);
        }
    }

    /// Drops every file of a volume.
    pub(super) fn empty_volume(&self, volume: &Arc<Volume>) {
        for slot in (0..self.slots()).take_while(|_| volume.objects.get() > 0) {
            let id_of = |object: &Object| self.extents.volumes.with(object.volume, |own| own.id);
            let object = self.object_in(slot);
            if let Some(object) = object.filter(|object| id_of(object) == Some(volume.id)) {
                self.discard(&object);
            }
            cond_resched();
        }
    }

    /// Drops an object that has neither data nor a pin.
    pub(super) fn remove_if_unused(&self, object: &Object) {
        self.remove(object, |details| {
            details.extents.is_empty() && !details.pinned
        });
    }

    /// Drops an object of any size, and returns how many bytes it had.
    fn remove_whole(&self, object: &Object) -> u64 {
        self.extents.punch_most(object) + self.remove(object, |_| true).unwrap_or(0)
    }

    /// Drops an object if `condition` holds, and returns how many bytes it had.
    fn remove(&self, object: &Object, condition: impl FnOnce(&Details) -> bool) -> Option<u64> {
        self.with_catalog(|catalog| {
            let (bytes, pinned) = self.table.remove(object, |details| {
                let release = || self.extents.release_all(object, &details.extents);
                condition(details).then(|| (release(), details.pinned))
            })?;
            catalog.remove(object);
            if pinned {
                self.pinned.sub(object.size());
            }
            self.extents.volumes.remove_object(object.volume);
            self.common.pending.mark_dirty(ObjectRecord::SIZE as u64);
            Some(bytes)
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
    pub(crate) fn restore(
        &self,
        volume: &Arc<Volume>,
        record: &ObjectRecord<'_>,
        slot: u32,
    ) -> Result {
        let (object, rival) = self.with_catalog(|catalog| -> Result<_> {
            let rival = search(&self.table, &self.name(volume, record.key));
            while self.table.len() <= slot {
                catalog.grow()?;
            }
            Ok((self.enter(catalog, volume, record, slot)?, rival))
        })?;
        // A crash can keep a file's new record without the clearing of its old one.
        if let Some(rival) = rival {
            let older = if rival.id < object.id { rival } else { object };
            self.remove(&older, |_| true);
        }
        // There are slots for as many small files as fit, and large ones take more.
        let memory = &self.common.memory;
        if !record.pinned && memory.index.get() > memory.budget().index / 8 * 7 {
            self.remove(&object, |_| true);
        }
        Ok(())
    }

    /// Sets the most slots that there may be. Returns whether that cut the table short, which
    /// drops the objects beyond. The catalog is locked for one slot at a time.
    pub(crate) fn limit_slots(&self, limit: u32) -> bool {
        let Some(cleared) = self.with_catalog(|catalog| catalog.set_limit(limit)) else {
            return false;
        };
        while self.catalog.lock().sift_free_slot() {
            cond_resched();
        }
        (cleared.drain(&self.table)).for_each(|slot| self.catalog.lock().clear(slot));
        for slot in (limit..self.slots()).rev() {
            let object = self.object_in(slot);
            let bytes = object.map_or(0, |object| self.remove_whole(&object));
            self.common.metrics.add(Count::EvictedBytes, bytes);
            self.catalog.lock().shrink();
            cond_resched();
        }
        self.catalog.lock().drop_excess_records();
        self.common.pending.mark_dirty(ObjectRecord::SIZE as u64);
        true
    }

    /// Whether new files will soon be refused until there has been a commit.
    pub(super) fn needs_commit(&self) -> bool {
        let catalog = self.catalog.lock();
        catalog.unwritten_records() >= self.max_unwritten_records() / 2
            || catalog.needs_slots_back()
    }

    pub(super) fn take_changes(&self) -> Result<Changes, AllocError> {
        let (mut changes, cleared) = self.with_catalog(Catalog::take_changes)?;
        (cleared.drain(&self.table)).try_for_each(|slot| changes.cleared.push(slot))?;
        Ok(changes)
    }

    /// Makes the sorted slots whose clearing has been committed available again.
    pub(super) fn release_slots(&self, slots: &[u32]) {
        // In reverse, so that they are reused in order and their records written together.
        for some in slots.rchunks(1024) {
            let mut catalog = self.catalog.lock();
            some.iter().rev().for_each(|&slot| catalog.release(slot));
        }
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
