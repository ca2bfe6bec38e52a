// SPDX-License-Identifier: GPL-2.0

//! Commits. Any part of one may reach the disk without the rest: a summary entry counts only with
//! its object's record, and data only with its checksum.

use super::{
    copies, files::Files, open_segment::Unsynced, output::Scope, reclaim::Reclaim,
    table_file::TableFile,
};
use crate::platform::{now, prelude::*, trace};
use crate::store::{
    disk::Disk,
    format::{FileName, ObjectRecord},
    metrics::{Timed, Timer},
    parts::Parts,
};

pub(super) struct Committer {
    objects: TableFile,
    pins: TableFile,
}

impl Committer {
    pub(super) fn new() -> Self {
        Self {
            objects: TableFile::new(FileName::Objects, |tables| &mut tables.objects),
            pins: TableFile::new(FileName::Pins, |tables| &mut tables.pins),
        }
    }

    /// Call before a record is moved. The next commit then syncs new records before it clears old
    /// ones.
    pub(super) fn expect_moves(&mut self) {
        (self.objects.has_moves, self.pins.has_moves) = (true, true);
    }

    /// Makes all changes so far durable, with one sync for each file that they touch.
    pub(super) fn commit<D: Disk>(&mut self, reclaim: &mut Reclaim<'_, D>) -> Result {
        let store = reclaim.store;
        let bytes = store.pending.begin_commit();
        if bytes == 0 {
            return Ok(());
        }
        let (metrics, mut timer) = (&store.metrics, Timer::new(now()));
        trace::commit_start(|| (metrics.trace_id(&mut timer), bytes, Ok(())));
        let result = self.write_and_sync(reclaim);
        store.logs.end_commit();
        metrics.finish(Timed::Commit, timer.started);
        trace::commit_done(|| (metrics.trace_id(&mut timer), bytes, result));
        result.inspect(|()| store.pending.committed(bytes))
    }

    fn write_and_sync<D: Disk>(&mut self, reclaim: &mut Reclaim<'_, D>) -> Result {
        let (store, index) = (reclaim.store, &reclaim.store.index);
        let cut = reclaim.write_all()?;
        self.objects.take_changes(index.table())?;
        self.pins.take_changes(index.pins.table())?;
        // The retry after a failure marks the volumes as changed again.
        if let Some(bytes) = store.volumes.take_changes()? {
            reclaim.grow_tables(|tables| tables.volumes = bytes.len() as u64)?;
            (store.health)
                .watch(|| copies::write_both(&*store.disk, FileName::VOLUME_TABLES, &bytes))?;
            copies::count_both(store, bytes.len());
        }
        let mut tables = Vec::new();
        for (table, slots) in [
            (&mut self.objects, index.slots()),
            (&mut self.pins, index.pins.slots()),
        ] {
            if let Some(file) = table.write(reclaim, slots)? {
                tables.push(Unsynced::Table(file))?;
            }
        }
        reclaim.output.sync(reclaim.files, Scope::All, tables)?;
        self.objects.note_synced(index.table());
        self.pins.note_synced(index.pins.table());
        (self.objects.has_moves, self.pins.has_moves) = (false, false);
        store.logs.forget_replaced(|copy| copy.epoch < cut);
        Ok(())
    }

    /// Makes the pins durable, and writes nothing that version 1 would read.
    pub(super) fn commit_pins<D: Disk>(
        &mut self,
        store: &Parts<D>,
        files: &mut Files<D>,
    ) -> Result {
        // Nothing is evicted to make room for them yet.
        let size = u64::from(store.index.pins.slots()) * ObjectRecord::SIZE as u64;
        files.tables.pins = files.tables.pins.max(size);
        self.pins.commit_alone(store, store.index.pins.table())
    }

    /// Makes the objects' records durable while their file is being loaded.
    pub(super) fn commit_objects<D: Disk>(&mut self, store: &Parts<D>) -> Result {
        self.objects.commit_alone(store, store.index.table())
    }
}
