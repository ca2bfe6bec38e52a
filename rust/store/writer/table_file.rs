// SPDX-License-Identifier: GPL-2.0

//! The file of the objects or of the pins, which changes a slot at a time.

use super::{files::TableSizes, reclaim::Reclaim};
use crate::platform::{prelude::*, sort};
use crate::store::{
    disk::{scan::TableReader, Disk, DiskFile, Mode},
    format::{FileName, ObjectRecord},
    object::Object,
    parts::Parts,
    table::{slots::Named, Changes, Table},
};
use core::ops::Range;

/// The most slots in one write.
const SLOTS_PER_WRITE: usize = 256;

/// Writes slots, gathering the consecutive ones.
fn write_slots<'a, D: Disk>(
    store: &Parts<D>,
    file: &D::File,
    slots: impl Iterator<Item = (u32, &'a [u8])>,
) -> Result {
    let mut slots = slots.peekable();
    let mut records = Vec::with_capacity(SLOTS_PER_WRITE)?;
    while let Some((first, record)) = slots.next() {
        records.clear();
        records.push(record)?;
        while let Some((_, record)) = slots.next_if(|&(slot, _)| {
            records.len() < SLOTS_PER_WRITE && slot.wrapping_sub(first) as usize == records.len()
        }) {
            records.push(record)?;
        }
        let position = u64::from(first) * ObjectRecord::SIZE as u64;
        store
            .write_budget
            .count_write(position, records.len() * ObjectRecord::SIZE);
        store.health.watch(|| file.write(position, &records))?;
    }
    Ok(())
}

/// Calls `visit` with those of a few `slots` of the objects or the pins that can be read.
pub(super) fn read_slots<D: Disk>(
    store: &Parts<D>,
    name: FileName,
    slots: Range<u32>,
    mut visit: impl FnMut(u32, &[u8]) -> Result,
) -> Result {
    let Some(reader) =
        (store.health).watch(|| TableReader::open(&*store.disk, name, ObjectRecord::SIZE))?
    else {
        return Ok(());
    };
    let mut slices = reader.slices(slots);
    while let Some(slice) = store.health.watch(|| slices.next()) {
        (slice?.iter())
            .try_for_each(|(slot, bytes)| bytes.map_or(Ok(()), |bytes| visit(slot, bytes)))?;
    }
    Ok(())
}

/// Calls `visit` with the objects in a few `slots` that are `wanted`, and with their records. An
/// object whose record has yet to be written is left out.
pub(super) fn read_objects<D: Disk>(
    store: &Parts<D>,
    slots: Range<u32>,
    wanted: impl Fn(&Object) -> bool,
    mut visit: impl FnMut(&Object, &ObjectRecord<'_>) -> Result,
) -> Result {
    read_slots(store, FileName::Objects, slots, |slot, bytes| {
        let Some(object) = store.index.object_in(slot).filter(&wanted) else {
            return Ok(());
        };
        match ObjectRecord::parse(bytes, store.secret, slot) {
            Some(record) if record.id == object.id => visit(&object, &record),
            _ => Ok(()),
        }
    })
}

pub(super) struct TableFile {
    name: FileName,
    size: fn(&mut TableSizes) -> &mut u64,
    /// What a commit has taken to write. If it fails, the next adds to them.
    changes: Changes,
    /// Whether those move records. The new ones must then be durable before the old are cleared.
    pub(super) has_moves: bool,
}

impl TableFile {
    pub(super) fn new(name: FileName, size: fn(&mut TableSizes) -> &mut u64) -> Self {
        Self {
            name,
            size,
            changes: Changes::default(),
            has_moves: false,
        }
    }

    fn write_changes<D: Disk>(&mut self, store: &Parts<D>) -> Result<D::File> {
        let file = store
            .health
            .watch(|| store.disk.open(self.name, Mode::Write))?;
        let Changes { records, cleared } = &mut self.changes;
        let records = records.iter().flatten();
        write_slots(store, &file, records.map(|(slot, it)| (*slot, &it[..])))?;
        if self.has_moves {
            store.health.watch(|| file.sync())?;
        }
        sort::by_key(cleared, |&slot| slot.into());
        let blank = &[0; ObjectRecord::SIZE][..];
        write_slots(store, &file, cleared.iter().map(|&slot| (slot, blank)))?;
        Ok(file)
    }

    /// Makes a table's changes durable, and leaves the file as long as it is.
    pub(super) fn commit_alone<D: Disk, E: Named>(
        &mut self,
        store: &Parts<D>,
        table: &Table<E>,
    ) -> Result {
        table.take_changes(&mut self.changes)?;
        let file = self.write_changes(store)?;
        store.health.watch(|| file.sync())?;
        self.note_synced(table);
        Ok(())
    }

    pub(super) fn take_changes<E: Named>(&mut self, table: &Table<E>) -> Result {
        Ok(table.take_changes(&mut self.changes)?)
    }

    /// Writes the changes to a file that is to have `slots`, and returns it if it needs a sync.
    pub(super) fn write<D: Disk>(
        &mut self,
        reclaim: &mut Reclaim<'_, D>,
        slots: u32,
    ) -> Result<Option<D::File>> {
        let (store, size) = (reclaim.store, u64::from(slots) * ObjectRecord::SIZE as u64);
        let shrinks = size < *(self.size)(&mut reclaim.files.tables);
        if !shrinks {
            reclaim.grow_tables(|tables| *(self.size)(tables) = size)?;
        }
        if !shrinks && self.changes.records.is_empty() && self.changes.cleared.is_empty() {
            return Ok(None);
        }
        let file = self.write_changes(store)?;
        if file.size() > size {
            // What has moved out of the end must be durable first.
            store.health.watch(|| file.sync())?;
            store.health.watch(|| file.set_size(size))?;
        }
        if !shrinks {
            return Ok(Some(file));
        }
        // Another try would not know that the file was longer.
        store.health.watch(|| file.sync())?;
        *(self.size)(&mut reclaim.files.tables) = size;
        Ok(None)
    }

    /// Frees the slots whose clearing is durable now.
    pub(super) fn note_synced<E: Named>(&mut self, table: &Table<E>) {
        table.free_slots(&core::mem::take(&mut self.changes).cleared);
    }
}
