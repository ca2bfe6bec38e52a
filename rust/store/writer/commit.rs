// SPDX-License-Identifier: GPL-2.0

//! Commits. Any part of one may reach the disk without the rest: a summary entry counts only with
//! its object's record, and data only with its checksum.

use super::reclaim::Reclaim;
use crate::platform::{now, prelude::*, sort, trace};
use crate::store::{
    catalog::Changes,
    disk::{Disk, DiskFile, Mode},
    format::{FileName, ObjectRecord},
    metrics::{Timed, Timer},
    parts::Store,
    streams::Stream,
};

/// The most slots in one write.
const SLOTS_PER_WRITE: usize = 256;

/// Writes slots, gathering the consecutive ones.
fn write_slots<'a>(file: &impl DiskFile, slots: impl Iterator<Item = (u32, &'a [u8])>) -> Result {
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
        file.write(u64::from(first) * ObjectRecord::SIZE as u64, &records)?;
    }
    Ok(())
}

pub(super) struct Committer<D: Disk> {
    store: Arc<Store<D>>,
    /// Changes to the objects file that a failed commit has left over.
    changes: Option<Changes>,
}

impl<D: Disk> Committer<D> {
    pub(super) fn new(store: &Arc<Store<D>>) -> Self {
        Self {
            store: store.clone(),
            changes: None,
        }
    }

    /// Makes all changes so far durable, with one sync for each file that they touch.
    pub(super) fn commit(&mut self, reclaim: &mut Reclaim<D>) -> Result {
        let common = self.store.common.clone();
        let bytes = common.pending.begin_commit();
        if bytes == 0 {
            return Ok(());
        }
        let (metrics, mut timer) = (&common.metrics, Timer::new(now()));
        trace::commit_start(|| (metrics.trace_id(&mut timer), bytes, Ok(())));
        let result = self.write_and_sync(reclaim);
        metrics.finish(Timed::Commit, timer.started);
        trace::commit_done(|| (metrics.trace_id(&mut timer), bytes, result));
        result.inspect(|()| common.pending.committed(bytes))
    }

    fn write_and_sync(&mut self, reclaim: &mut Reclaim<D>) -> Result {
        self.store.log.flush_all_assemblies();
        reclaim.write_all()?;
        if self.changes.is_some() {
            let objects = self.write_objects(reclaim)?;
            self.sync(reclaim, [objects, None])?;
        }
        self.changes = Some(self.store.index.take_changes()?);
        let tables = [self.write_volumes(reclaim)?, self.write_objects(reclaim)?];
        self.sync(reclaim, tables)
    }

    /// The retry after a failure marks the volumes as changed again.
    fn write_volumes(&self, reclaim: &mut Reclaim<D>) -> Result<Option<D::File>> {
        let Some(bytes) = self.store.volumes.take_changes()? else {
            return Ok(None);
        };
        let size = bytes.len() as u64;
        reclaim.grow_tables(reclaim.output.files.objects_size, size)?;
        let file = self.store.disk.open(FileName::Volumes, Mode::Write)?;
        file.write(0, &[&bytes])?;
        if file.size() > size {
            file.set_size(size)?;
        }
        Ok(Some(file))
    }

    /// Writes `self.changes`, and returns the file if there were any.
    fn write_objects(&mut self, reclaim: &mut Reclaim<D>) -> Result<Option<D::File>> {
        let size = u64::from(self.store.index.slots()) * ObjectRecord::SIZE as u64;
        let shrinks = size < reclaim.output.files.objects_size;
        if !shrinks {
            reclaim.grow_tables(size, reclaim.output.files.volumes_size)?;
        }
        let Some(Changes { records, cleared }) = &mut self.changes else {
            return Ok(None);
        };
        if !shrinks && records.is_empty() && cleared.is_empty() {
            return Ok(None);
        }
        self.store.common.health.writer_is_working();
        let file = self.store.disk.open(FileName::Objects, Mode::Write)?;
        write_slots(
            &file,
            records.iter().map(|(slot, record)| (*slot, &record[..])),
        )?;
        sort::by_key(cleared, |&slot| slot.into());
        let blank = &[0; ObjectRecord::SIZE][..];
        write_slots(&file, cleared.iter().map(|&slot| (slot, blank)))?;
        if file.size() > size {
            file.set_size(size)?;
        }
        if shrinks {
            // Another try would not know that the file was longer.
            file.sync()?;
            reclaim.output.files.objects_size = size;
        }
        Ok(Some(file))
    }

    /// Syncs the segments and `tables`. If that fails, `self.changes` stay for another try.
    fn sync(&mut self, reclaim: &mut Reclaim<D>, tables: [Option<D::File>; 2]) -> Result {
        let mut files = Vec::new();
        (tables.into_iter().flatten()).try_for_each(|file| files.push(new_arc(file)?))?;
        reclaim.output.sync(&Stream::ALL, files)?;
        if let Some(changes) = self.changes.take() {
            self.store.index.release_slots(&changes.cleared);
        }
        Ok(())
    }
}
