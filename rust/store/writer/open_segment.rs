// SPDX-License-Identifier: GPL-2.0

//! The writer's part in a segment that is being filled: its file, its checksums and its summary.

use crate::platform::prelude::*;
use crate::store::{
    disk::{Disk, DiskFile, Mode},
    extent::whole_blocks,
    format::{FileName, Geometry, Secret, SummaryHeader, SummaryPage, BLOCK},
    parts::Parts,
    segments::{
        file::{SegmentFile, WriteHandle},
        segment::Segment,
    },
};

fn open_for_writing<D: Disk>(store: &Parts<D>, number: u32) -> Result<Arc<WriteHandle<D::File>>> {
    Ok(new_arc(WriteHandle {
        health: store.health.clone(),
        write_budget: store.write_budget.clone(),
        number,
        file: (store.health).watch(|| store.disk.open(FileName::Segment(number), Mode::Write))?,
    })?)
}

/// The write of some checksums or summary pages, which any thread may do.
pub(super) struct MetadataWrite<F> {
    handle: Arc<WriteHandle<F>>,
    position: u32,
    bytes: Bytes,
    then_sync: bool,
}

impl<F: DiskFile> MetadataWrite<F> {
    /// Makes a file's summary void for good, so that no later start finds its data.
    pub(super) fn spare_mark<D: Disk<File = F>>(
        store: &Parts<D>,
        file: &SegmentFile,
    ) -> Result<Self> {
        Self::spare_mark_through(
            open_for_writing(store, file.number)?,
            store.secret,
            file.geometry,
        )
    }

    fn spare_mark_through(
        handle: Arc<WriteHandle<F>>,
        secret: Secret,
        geometry: Geometry,
    ) -> Result<Self> {
        let (mut bytes, number) = (Bytes::zeros(BLOCK as usize)?, 0);
        let page = SummaryPage {
            secret,
            geometry,
            number,
        };
        (page.encode(&mut bytes, SummaryHeader::SPARE, &[])).ok_or(EINVAL)?;
        Ok(Self {
            handle,
            position: geometry.summary_position(0).ok_or(EINVAL)?,
            bytes,
            then_sync: true,
        })
    }

    pub(super) fn run(self) -> Result {
        self.handle.write(self.position, &[&self.bytes])?;
        if self.then_sync {
            self.handle.file.sync()?;
        }
        Ok(())
    }
}

/// A file that a commit has to sync, which any thread may do.
pub(super) enum Unsynced<F> {
    Table(F),
    Segment(Arc<WriteHandle<F>>),
}

impl<F: DiskFile> Unsynced<F> {
    pub(super) fn sync(self) -> Result {
        match self {
            Self::Table(file) => file.sync(),
            Self::Segment(handle) => handle.file.sync(),
        }
    }
}

/// Writes that may be done side by side, and others that must wait for those.
pub(super) type Phases<F> = [Vec<MetadataWrite<F>>; 2];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Filling,
    /// Its last summary is being written.
    Finishing,
    /// It is open to eviction.
    Finished,
}

/// A segment with data that is not yet both described and durable, or with room for more.
pub(super) struct OpenSegment<D: Disk> {
    pub(super) segment: Arc<Segment<D::File>>,
    number: u32,
    stage: Stage,
    summary_pages: u32,
    /// Data before these has its checksums and summary written, and is durable.
    summarised: u32,
    committed: u32,
}

impl<D: Disk> OpenSegment<D> {
    /// Readies `file` for a new segment. From now on its batches can be written.
    pub(super) fn new(
        store: &Parts<D>,
        segment: &Arc<Segment<D::File>>,
        file: SegmentFile,
    ) -> Result<Self> {
        let (name, geometry, health) =
            (FileName::Segment(file.number), file.geometry, &store.health);
        let checksums = Bytes::zeros(geometry.data_start() as usize)?;
        let handle = open_for_writing(store, file.number)?;
        if handle.file.size() != u64::from(geometry.size()) {
            health.watch(|| handle.file.allocate(geometry.size().into()))?;
        } else if !file.is_marked_spare {
            // After a crash, the old summary would describe data that has been overwritten.
            let mark = MetadataWrite::spare_mark_through(handle.clone(), store.secret, geometry)?;
            health.watch(|| mark.run())?;
        }
        let reader = new_arc(health.watch(|| store.disk.open(name, Mode::Read))?)?;
        segment.attach(file, reader, checksums);
        segment.set_write_handle(Some(handle));
        Ok(Self {
            segment: segment.clone(),
            number: file.number,
            stage: Stage::Filling,
            summary_pages: 0,
            summarised: geometry.data_start(),
            committed: geometry.data_start(),
        })
    }

    /// Opens the file again if it has been closed.
    pub(super) fn handle(&self, store: &Parts<D>) -> Result<Arc<WriteHandle<D::File>>> {
        let handle = (self.segment.write_handle())
            .map_or_else(|| open_for_writing(store, self.number), Ok)?;
        self.segment.set_write_handle(Some(handle.clone()));
        Ok(handle)
    }

    /// Whether all its data is written, and only its last summary is not.
    pub(super) fn awaits_finish(&self) -> bool {
        self.stage == Stage::Filling && self.segment.is_complete()
    }

    /// Adds the writes of the checksums and summary pages for the data before `cut`, or for all of it
    /// if no more can come. Unless they all succeed, the segment must be abandoned. `source` is as
    /// in a [`SummaryHeader`].
    pub(super) fn summarise(
        &mut self,
        store: &Parts<D>,
        mut cut: u64,
        source: u64,
        phases: &mut Phases<D::File>,
    ) -> Result {
        let segment = self.segment.clone();
        if self.awaits_finish() {
            (self.stage, cut) = (Stage::Finishing, u64::MAX);
        }
        let (mut entries, mut written, mut replaces) = (Vec::new(), self.summarised, false);
        while let Some(batch) = segment.take_written(cut) {
            entries.extend_from_slice(&batch.entries)?;
            (written, replaces) = (batch.end, replaces || batch.replaces);
        }
        if entries.is_empty() {
            return Ok(());
        }
        let table = whole_blocks(
            &(Geometry::checksum_position(self.summarised)..Geometry::checksum_position(written)),
        );
        let mut sums = Bytes::with_capacity(table.len())?;
        (segment.with_checksums(&table, |own| sums.extend_from_slice(own))).ok_or(EINVAL)??;

        let count = entries.len().div_ceil(SummaryPage::CAPACITY);
        let mut pages = Bytes::zeros(count * BLOCK as usize)?;
        let contents = (self.summary_pages..).zip(entries.chunks(SummaryPage::CAPACITY));
        let header = SummaryHeader {
            sequence: segment.sequence,
            source,
        };
        for (out, (number, entries)) in pages.rchunks_mut(BLOCK as usize).zip(contents) {
            let page = SummaryPage {
                secret: store.secret,
                geometry: segment.geometry,
                number,
            };
            page.encode(out, header, entries).ok_or(EINVAL)?;
        }
        let total = self.summary_pages + count as u32;
        let position = segment
            .geometry
            .summary_position(total - 1)
            .filter(|&position| position >= written);

        let handle = self.handle(store)?;
        let write = |position, bytes, then_sync| MetadataWrite {
            handle: handle.clone(),
            position,
            bytes,
            then_sync,
        };
        // A summary that reached the disk before its data would hide the older copy, which is sound.
        let [first, second] = phases;
        first.push(write(table.start, sums, replaces))?;
        let phase = if replaces { second } else { first };
        phase.push(write(position.ok_or(EINVAL)?, pages, false))?;
        (self.summary_pages, self.summarised) = (total, written);
        Ok(())
    }

    /// Whether it has summarised anything since it was last synced.
    pub(super) fn is_unsynced(&self) -> bool {
        self.committed != self.summarised
    }

    /// Notes that what has been summarised is durable.
    pub(super) fn note_synced(&mut self) {
        self.committed = self.summarised;
    }

    pub(super) fn is_done(&self) -> bool {
        self.stage == Stage::Finished && !self.is_unsynced()
    }

    /// Where the data that is durable ends, if there is any.
    pub(super) fn committed(&self) -> Option<u32> {
        Some(self.committed).filter(|&end| end > self.segment.geometry.data_start())
    }

    /// Opens it to eviction if its last summary has been written, or with `regardless` anyway.
    pub(super) fn finish(&mut self, store: &Parts<D>, regardless: bool) {
        if self.stage == Stage::Finishing || regardless && self.stage == Stage::Filling {
            self.stage = Stage::Finished;
            self.segment.finish();
            store.policy.with(|model| model.sealed(self.segment.number));
        }
    }
}

impl<D: Disk> Drop for OpenSegment<D> {
    fn drop(&mut self) {
        self.segment.set_write_handle(None);
    }
}
