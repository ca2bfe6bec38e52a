// SPDX-License-Identifier: GPL-2.0

//! Commits. Any part of one may reach the disk without the rest: a summary entry counts only with
//! its object's record, and data only with its checksum.

use super::Writer;
use crate::platform::{atomic::Full, now, prelude::*, sort, trace};
use crate::store::{
    catalog::{Catalog, Changes},
    disk::{Disk, DiskFile, Mode},
    format::{FileName, ObjectRecord},
    log::Stream,
    metrics::Timed,
};

/// The most slots in one write.
const RUN: usize = 256;

/// Writes slots, gathering the consecutive ones.
fn write_slots<'a>(file: &impl DiskFile, slots: impl Iterator<Item = (u32, &'a [u8])>) -> Result {
    let mut slots = slots.peekable();
    let mut run = Vec::with_capacity(RUN)?;
    while let Some((first, record)) = slots.next() {
        run.clear();
        run.push(record)?;
        while let Some((_, record)) = slots
            .next_if(|&(slot, _)| run.len() < RUN && slot.wrapping_sub(first) as usize == run.len())
        {
            run.push(record)?;
        }
        file.write(u64::from(first) * ObjectRecord::SIZE as u64, &run)?;
    }
    Ok(())
}

impl<D: Disk> Writer<D> {
    /// Makes all changes so far durable, with one sync for each file that they touch.
    pub(super) fn commit(&mut self) -> Result {
        // Cleared first, so that a change which misses this commit sets it again.
        self.store.dirty_since.xchg(0, Full);
        let bytes = self.store.uncommitted.get();
        if bytes == 0 {
            return Ok(());
        }
        let timer = self.store.metrics.timer(now());
        trace::commit_start(|| (timer.id, bytes, Ok(())));
        let result = self.write_and_sync();
        self.store.metrics.finish(Timed::Commit, timer.started);
        trace::commit_done(|| (timer.id, bytes, result));
        result.inspect(|()| self.store.uncommitted.sub(bytes))
    }

    fn write_and_sync(&mut self) -> Result {
        self.store.reveal_all();
        self.write_out(&Stream::ALL)?;
        if self.changes.is_some() {
            self.commit_objects()?;
        }
        self.changes = Some(self.store.with_catalog(Catalog::take_changes)?);
        self.commit_volumes()?;
        self.commit_objects()?;
        self.sync_segments(&Stream::ALL)
    }

    /// Writes all that `streams` have staged, with its checksums and summaries.
    pub(super) fn write_out(&mut self, streams: &[Stream]) -> Result {
        let cut = self.store.log.lock().cut(streams);
        self.write_closed(streams, cut)?;
        self.finish_sealed()?;
        let mut open = self
            .open
            .iter_mut()
            .filter(|open| streams.contains(&open.stream));
        open.try_for_each(|open| open.summarise(&self.store))
    }

    /// Writes the closed batches of `streams` whose serials are below `cut`.
    pub(super) fn write_closed(&mut self, streams: &[Stream], cut: u64) -> Result {
        loop {
            let batch = self.store.log.lock().oldest(streams);
            match batch.filter(|batch| batch.serial < cut) {
                Some(batch) => self.write_batch(&batch)?,
                None => return Ok(()),
            }
        }
    }

    pub(super) fn sync_segments(&mut self, streams: &[Stream]) -> Result {
        let mut synced = false;
        for open in self
            .open
            .iter_mut()
            .filter(|open| streams.contains(&open.stream))
        {
            self.store.health.writer_is_working();
            if let Some(allocated) = open.sync()? {
                synced = true;
                if let Some((file, _)) = &mut open.segment.state.lock().file {
                    self.files.recharge(file, allocated);
                }
            }
        }
        self.open.retain(|open| !open.is_closed());
        if synced {
            self.note_data_committed();
        }
        Ok(())
    }

    fn commit_volumes(&mut self) -> Result {
        let mut volumes = self.store.volumes.lock();
        if !core::mem::take(&mut volumes.changed) {
            return Ok(());
        }
        // A failure sets the flag again, for the retry.
        let bytes = volumes.encode(self.store.secret)?;
        drop(volumes);
        self.grow_tables(self.files.objects_size, bytes.len() as u64)?;
        let file = self.store.disk.open(FileName::Volumes, Mode::Write)?;
        file.write(0, &[&bytes])?;
        if file.size() > self.files.volumes_size {
            file.set_size(self.files.volumes_size)?;
        }
        file.sync()
    }

    /// Commits `self.changes`, which stay for another try if that fails.
    fn commit_objects(&mut self) -> Result {
        let size = u64::from(self.store.catalog.lock().len()) * ObjectRecord::SIZE as u64;
        let shrinks = size < self.files.objects_size;
        if !shrinks {
            self.grow_tables(size, self.files.volumes_size)?;
        }
        let Some(Changes { records, cleared }) = &mut self.changes else {
            return Ok(());
        };
        if shrinks || !records.is_empty() || !cleared.is_empty() {
            self.store.health.writer_is_working();
            let file = self.store.disk.open(FileName::Objects, Mode::Write)?;
            write_slots(
                &file,
                records.iter().map(|(slot, record)| (*slot, &record[..])),
            )?;
            sort::by_key(cleared, |&slot| slot.into());
            write_slots(
                &file,
                cleared
                    .iter()
                    .map(|&slot| (slot, &[0; ObjectRecord::SIZE][..])),
            )?;
            if file.size() > size {
                file.set_size(size)?;
            }
            file.sync()?;
            self.files.objects_size = size;
            // In reverse, so that they are reused in order and their records written together.
            let mut catalog = self.store.catalog.lock();
            cleared.iter().rev().for_each(|&slot| catalog.release(slot));
        }
        self.changes = None;
        Ok(())
    }
}
