// SPDX-License-Identifier: GPL-2.0

//! A table that is kept both in memory and in a file: the objects, or the pins.
//!
//! An entry's *slot* is its place in both. The table finds slots by name, hands out free ones, and
//! keeps what the file has yet to get. Its locks nest in this order:
//!
//! 1. the shard of a name, under which all entries with that name come and go
//! 2. the free slots and new records of one log
//! 3. the free slots, the only lock that all threads share
//! 4. the shard of a slot

pub(crate) mod buckets;
pub(crate) mod free;
pub(crate) mod slots;

use super::{
    format::ObjectRecord,
    limits::MAX_LOGS,
    memory::{
        gauge::{vector_footprint, Gauge},
        Memory,
    },
    object::Name,
    pending::Pending,
};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    cond_resched,
    prelude::*,
};
use buckets::Buckets;
use core::ops::Range;
use free::Free;
use slots::{Named, Shard, Slots, NONE};

/// An encoded record of an object or a pin.
pub(crate) type Record = [u8; ObjectRecord::SIZE];

/// Stands for a log in changes that are not fills. Their records are written last.
pub(crate) const NO_LOG: u32 = MAX_LOGS;
/// A log takes this fraction of the table's slots at a time, and at most `MOST_AT_ONCE`.
const REFILL_SHARE: u32 = 1024;
const MOST_AT_ONCE: u32 = 64;

/// What a commit writes to a table's file: the records in order, and then the clearings.
#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) records: Vec<Vec<(u32, Record)>>,
    pub(crate) cleared: Vec<u32>,
}

/// The free slots that one log has taken, and the records that it has added since the last commit.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct PerLog {
    /// The last is used first.
    slots: Vec<u32>,
    records: Vec<(u32, Record)>,
}

impl PerLog {
    fn memory(&self) -> usize {
        vector_footprint(&self.records)
    }
}

/// Makes a [`Table`]. It is a macro so that each table's locks have lockdep classes of their own.
macro_rules! new_table {
    ($memory:expr, $pending:expr) => {{
        use $crate::store::table::{buckets::Buckets, free::Free, slots::Shard, PerLog, Table};
        Table::new(
            $memory,
            $pending,
            new_shards!(Buckets::new())?,
            new_shards!(PerLog::default())?,
            new_mutex!(Free::new())?,
            new_shards!(Shard::new())?,
        )
    }};
}
pub(crate) use new_table;

pub(crate) struct Table<E> {
    memory: Arc<Memory>,
    pending: Arc<Pending>,
    names: Shards<Buckets>,
    per_log: Shards<PerLog>,
    free: Mutex<Free>,
    slots: Slots<E>,
    limit: Atomic<u32>,
    counts: Counts,
}

/// Aligned, so that readers share no cache line with what changes for every new entry.
#[repr(align(64))]
struct Counts {
    entries: Gauge,
    unwritten: Gauge,
    cleared: Gauge,
}

impl<E: Named> Table<E> {
    /// The memory of a used slot: its entry, its link and a bucket.
    pub(crate) const SLOT_MEMORY: usize = size_of::<Option<E>>() + 2 * size_of::<u32>();

    pub(crate) fn new(
        memory: &Arc<Memory>,
        pending: &Arc<Pending>,
        names: Shards<Buckets>,
        per_log: Shards<PerLog>,
        free: Mutex<Free>,
        slots: Shards<Shard<E>>,
    ) -> Self {
        Self {
            memory: memory.clone(),
            pending: pending.clone(),
            names,
            per_log,
            free,
            slots: Slots::new(memory, slots),
            limit: Atomic::new(0),
            counts: Counts {
                entries: Gauge::new(),
                unwritten: Gauge::new(),
                cleared: Gauge::new(),
            },
        }
    }

    pub(crate) fn slots(&self) -> &Slots<E> {
        &self.slots
    }

    pub(crate) fn entries(&self) -> u64 {
        self.counts.entries.get()
    }

    pub(crate) fn limit(&self) -> u32 {
        self.limit.load(Relaxed)
    }

    /// Passes the entries that have this name to `action`, until it returns something.
    pub(crate) fn find<T>(
        &self,
        name: Name,
        action: impl FnMut(u32, &mut E) -> Option<T>,
    ) -> Option<T> {
        self.names.lock(name.0).find(&self.slots, name, action)
    }

    /// No entry with this name comes or goes meanwhile, except through `action`.
    pub(crate) fn with_name<T>(
        &self,
        name: Name,
        action: impl FnOnce(&mut NameLock<'_, E>) -> T,
    ) -> T {
        self.with_buckets(name.0, |buckets| {
            action(&mut NameLock {
                table: self,
                buckets,
                name,
            })
        })
    }

    fn with_buckets<T>(&self, shard: u64, action: impl FnOnce(&mut Buckets) -> T) -> T {
        (self.memory.index).track(&mut *self.names.lock(shard), Buckets::memory, action)
    }

    fn with_log<T>(&self, log: u32, action: impl FnOnce(&mut PerLog) -> T) -> T {
        (self.memory.index).track(&mut *self.per_log.lock(log.into()), PerLog::memory, action)
    }

    /// Has `place` fill a free slot and return its record. Returns the slot, if there was one.
    fn use_slot<X: From<AllocError>>(
        &self,
        log: u32,
        place: impl FnOnce(u32) -> Result<Record, X>,
    ) -> Result<Option<u32>, X> {
        self.with_log(log, |own| {
            if own.slots.is_empty() {
                let count = (self.slots.len() / REFILL_SHARE).clamp(1, MOST_AT_ONCE) as usize;
                own.slots.reserve(count)?;
                let free = &mut *self.free.lock();
                while own.slots.len() < count {
                    let Some(slot) = free.take(&self.slots)? else {
                        break;
                    };
                    own.slots.push(slot)?;
                }
                own.slots.reverse();
            }
            let Some(&slot) = own.slots.last() else {
                return Ok(None);
            };
            own.records.reserve(1)?;
            self.queue(own, slot, place(slot)?)?;
            Ok(own.slots.pop())
        })
    }

    fn queue(&self, own: &mut PerLog, slot: u32, record: Record) -> Result<(), AllocError> {
        own.records.push((slot, record))?;
        self.counts.unwritten.add(1);
        self.pending.mark_dirty(record.len() as u64);
        if self.unwritten_records() == self.memory.shares().unwritten_records() / 2 {
            self.pending.work.raise();
        }
        Ok(())
    }

    pub(crate) fn unwritten_records(&self) -> usize {
        self.counts.unwritten.get() as usize
    }

    /// Whether no more records may wait in memory for a commit.
    pub(crate) fn is_backlogged(&self) -> bool {
        self.unwritten_records() >= self.memory.shares().unwritten_records()
    }

    /// Whether a commit would free any slots.
    pub(crate) fn has_cleared_slots(&self) -> bool {
        self.counts.cleared.get() > 0
    }

    /// Whether new entries will soon be refused until there has been a commit.
    pub(crate) fn needs_commit(&self) -> bool {
        self.unwritten_records() >= self.memory.shares().unwritten_records() / 2
            || self.counts.cleared.get()
                > u64::from(self.limit()).saturating_sub(self.entries()) / 2
    }

    /// Adds to what a failed commit has left over. Nothing may be written unless this succeeds.
    pub(crate) fn take_changes(&self, changes: &mut Changes) -> Result<(), AllocError> {
        // These come first, so that no record is written later than the clearing of its slot.
        for shard in (0..SHARDS as u64).take_while(|_| self.has_cleared_slots()) {
            let mut list = self.with_buckets(shard, |buckets| {
                changes.cleared.reserve(buckets.cleared.len() as usize)?;
                self.counts.cleared.sub(buckets.cleared.len().into());
                Ok::<_, AllocError>(buckets.cleared.take())
            })?;
            while let Some(slot) = list.pop(&self.slots) {
                changes.cleared.push(slot)?;
                cond_resched();
            }
        }
        for log in 0..=NO_LOG {
            changes.records.reserve(1)?;
            let records = self.with_log(log, |own| core::mem::take(&mut own.records));
            self.counts.unwritten.sub(records.len() as u64);
            if !records.is_empty() {
                changes.records.push(records)?;
            }
        }
        Ok(())
    }

    /// Makes some sorted slots available, which are empty and have no record on the disk.
    pub(crate) fn free_slots(&self, slots: &[u32]) {
        // In reverse, so that they are reused in order and their records written together.
        for some in slots.rchunks(1024) {
            let free = &mut *self.free.lock();
            (some.iter().rev()).for_each(|&slot| free.release(&self.slots, slot));
        }
    }

    /// Keeps new entries within so many slots. Returns whether there are more.
    pub(crate) fn set_limit(&self, limit: u32) -> bool {
        let limit = self.free.lock().set_limit(&self.slots, limit);
        self.limit.store(limit, Relaxed);
        while self.free.lock().check_one(&self.slots) {
            cond_resched();
        }
        for log in 0..=NO_LOG {
            self.with_log(log, |own| own.slots.retain(|slot| *slot < limit));
        }
        self.slots.len() > limit
    }

    /// Takes away the slots beyond the limit, which must be empty. The next commit truncates the
    /// file.
    pub(crate) fn truncate(&self) {
        let limit = self.limit();
        for shard in 0..SHARDS as u64 {
            let mut list = self.with_buckets(shard, |buckets| buckets.cleared.take());
            while let Some(slot) = list.pop(&self.slots) {
                match slot < limit {
                    true => self.names.lock(shard).cleared.push(&self.slots, slot),
                    false => self.counts.cleared.sub(1),
                }
                cond_resched();
            }
            while self.with_buckets(shard, |buckets| buckets.shrink(&self.slots, 1024)) {
                cond_resched();
            }
        }
        for log in 0..=NO_LOG {
            self.with_log(log, |own| {
                let before = own.records.len();
                own.records.retain(|(slot, _)| *slot < limit);
                self.counts
                    .unwritten
                    .sub((before - own.records.len()) as u64);
            });
        }
        self.slots.shrink_to(limit);
        self.pending.mark_dirty(size_of::<Record>() as u64);
    }

    /// Gives an empty table so many slots, which are neither used nor free yet.
    pub(crate) fn begin_loading(&self, len: u32) -> Result<(), AllocError> {
        self.slots.grow_to(len)?;
        (0..SHARDS as u64).try_for_each(|shard| {
            cond_resched();
            self.with_buckets(shard, |buckets| {
                buckets.grow_to(&self.slots, len as usize / SHARDS + 1)
            })
        })
    }

    /// Adds the entries of the slots from `first` on. Several threads may do this at once, but
    /// nothing may search meanwhile. If it fails, the table is of no further use.
    pub(crate) fn load(&self, first: u32, entries: &mut [Option<E>]) -> Result<(), AllocError> {
        // Each lock is taken once. `links` first chains the entries of each shard of names.
        let (mut links, mut lasts) = (Vec::with_capacity(entries.len())?, [NONE; SHARDS]);
        for (index, entry) in (0..).zip(entries.iter()) {
            let name = entry.as_ref().map(Named::name);
            let last = name.and_then(|name| lasts.get_mut(name.0 as usize % SHARDS));
            let previous = last.map_or(NONE, |last| core::mem::replace(last, index));
            links.push((name.unwrap_or_default(), previous))?;
        }
        // Threads start at different shards, or one would follow the other from lock to lock.
        let start = links
            .first()
            .map_or(0, |(name, _)| name.0 as usize % SHARDS);
        let mut order = (start..SHARDS).chain(0..start);
        for shard in order.clone() {
            let (buckets, mut index) = (&mut *self.names.lock(shard as u64), lasts[shard]);
            while let Some((name, link)) = links.get_mut(index as usize) {
                index = core::mem::replace(link, buckets.link(*name, first + index));
            }
        }
        self.counts
            .entries
            .add(entries.iter().flatten().count() as u64);
        order.try_for_each(|offset| {
            self.slots
                .track(first.wrapping_add(offset as u32), |shard| {
                    let all = (first..).zip(entries.iter_mut().zip(links.iter()));
                    for (slot, (entry, &(_, next))) in all.skip(offset).step_by(SHARDS) {
                        if let Some(entry) = entry.take() {
                            shard.occupy(slot)?;
                            shard.fill(slot, entry);
                            shard.set_next(slot, next);
                        }
                    }
                    Ok(())
                })
        })
    }

    /// Has the next commit clear the record of a slot whose entry was not loaded.
    pub(crate) fn discard_record(&self, slot: u32) {
        self.with_buckets(slot.into(), |buckets| self.clear(buckets, slot));
    }

    fn clear(&self, buckets: &mut Buckets, slot: u32) {
        buckets.cleared.push(&self.slots, slot);
        self.counts.cleared.add(1);
        self.pending.mark_dirty(size_of::<Record>() as u64);
    }

    /// Takes away the free slots from `end` on.
    pub(crate) fn end_loading(&self, end: u32) {
        let limit = self.limit();
        if self.set_limit(end) {
            self.truncate();
        }
        self.set_limit(limit);
    }

    /// The `slots` whose entries are `chosen`, or have the same name as a later entry in their
    /// bucket. No entry may come or go meanwhile.
    pub(crate) fn select(
        &self,
        slots: Range<u32>,
        chosen: impl Fn(&E) -> bool,
    ) -> Result<Vec<u32>, AllocError> {
        let (mut found, mut chained) = (Vec::new(), Vec::new());
        for first in slots.clone().take(SHARDS) {
            chained.clear();
            self.slots.lock(first, |shard| {
                for slot in (first..slots.end).step_by(SHARDS) {
                    let next = shard.next(slot);
                    match shard.get(slot) {
                        Some(entry) if chosen(entry) => found.push(slot)?,
                        Some(entry) if next != NONE => chained.push((slot, entry.name(), next))?,
                        _ => (),
                    }
                }
                Ok::<_, AllocError>(())
            })?;
            for &(slot, name, mut next) in chained.iter() {
                while let Some((other, after)) = self.slots.visit(next, |entry| entry.name()) {
                    if other == name {
                        found.push(slot)?;
                    }
                    next = after;
                }
            }
            cond_resched();
        }
        Ok(found)
    }
}

/// The entries that have one name, under their lock.
pub(crate) struct NameLock<'a, E> {
    table: &'a Table<E>,
    buckets: &'a mut Buckets,
    name: Name,
}

impl<E: Named> NameLock<'_, E> {
    /// Passes each to `action`, until it returns something.
    pub(crate) fn find<T>(&mut self, action: impl FnMut(u32, &mut E) -> Option<T>) -> Option<T> {
        self.buckets.find(&self.table.slots, self.name, action)
    }

    /// Puts an entry in a slot that is being loaded.
    pub(crate) fn put(&mut self, slot: u32, entry: E) -> Result<(), AllocError> {
        self.occupy(slot)?;
        self.fill(slot, entry);
        self.table.counts.entries.add(1);
        Ok(())
    }

    fn occupy(&mut self, slot: u32) -> Result<(), AllocError> {
        self.buckets.reserve(&self.table.slots)?;
        self.table.slots.track(slot, |shard| shard.occupy(slot))
    }

    fn fill(&mut self, slot: u32, entry: E) {
        let next = self.buckets.link(self.name, slot);
        self.table.slots.track(slot, |shard| {
            shard.fill(slot, entry);
            shard.set_next(slot, next);
        });
    }

    /// Adds an entry, with the record that `encode` makes for its slot. Returns the slot, if one
    /// was free.
    pub(crate) fn add<X: From<AllocError>>(
        &mut self,
        log: u32,
        entry: E,
        encode: impl FnOnce(u32) -> Result<Record, X>,
    ) -> Result<Option<u32>, X> {
        self.table.use_slot(log, |slot| {
            let record = encode(slot)?;
            self.put(slot, entry)?;
            Ok(record)
        })
    }

    /// Moves the entry in a slot below the limit. Returns its new slot, if one was free.
    pub(crate) fn relocate<X: From<AllocError>>(
        &mut self,
        old: u32,
        encode: impl FnOnce(u32) -> Result<Record, X>,
    ) -> Result<Option<u32>, X> {
        let table = self.table;
        table.use_slot(NO_LOG, |slot| {
            let record = encode(slot)?;
            // The memory comes first, so that a failure loses nothing.
            self.occupy(slot)?;
            let entry = table.slots.track(old, |shard| shard.remove(old));
            self.buckets.unlink(&table.slots, self.name, old);
            self.fill(slot, entry.ok_or(AllocError)?);
            table.clear(self.buckets, old);
            Ok(record)
        })
    }

    /// Has the record of the entry in a slot written again.
    pub(crate) fn rewrite(&mut self, slot: u32, record: Record) -> Result<(), AllocError> {
        (self.table).with_log(NO_LOG, |own| self.table.queue(own, slot, record))
    }

    /// Removes the entry in a slot if `release` returns something, in one step with that.
    pub(crate) fn remove<T>(
        &mut self,
        slot: u32,
        release: impl FnOnce(&E) -> Option<T>,
    ) -> Option<(E, T)> {
        let (table, name) = (self.table, self.name);
        let removed = table.slots.track(slot, |shard| {
            let result = release(shard.get(slot).filter(|entry| entry.name() == name)?)?;
            Some((shard.remove(slot)?, result))
        })?;
        self.buckets.unlink(&table.slots, name, slot);
        self.buckets.shrink(&table.slots, 2);
        table.counts.entries.sub(1);
        table.clear(self.buckets, slot);
        Some(removed)
    }

    /// Gives [`NO_LOG`] the slot that was emptied last, without a commit. A blank record takes the
    /// place of its clearing, which would come after the next entry's record.
    pub(crate) fn reuse_cleared(&mut self) -> Result<(), AllocError> {
        let table = self.table;
        let last = self.buckets.cleared.first();
        let Some(slot) = last.filter(|&slot| slot < table.limit()) else {
            return Ok(());
        };
        table.with_log(NO_LOG, |own| {
            own.slots.reserve(1)?;
            table.queue(own, slot, [0; size_of::<Record>()])?;
            self.buckets.cleared.pop(&table.slots);
            table.counts.cleared.sub(1);
            own.slots.push(slot)
        })
    }
}
