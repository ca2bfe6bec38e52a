// SPDX-License-Identifier: GPL-2.0

//! Writing a segment: its data, then its checksums and summary.

use super::Writer;
use crate::platform::{
    atomic::{Acquire, Release},
    prelude::*,
};
use crate::store::{
    disk::{Disk, DiskFile, Mode},
    format::{FileName, Geometry, SummaryEntry, SummaryPage, BLOCK, CHECKSUM},
    log::{Batch, Stream},
    segment::{Segment, SegmentFile},
    windows::whole_blocks,
    Store,
};

/// A segment with data that is not yet both described and durable, or with room for more.
pub(super) struct OpenSegment<D: Disk> {
    pub(super) segment: Arc<Segment<D::File>>,
    pub(super) stream: Stream,
    name: FileName,
    /// Held only from a write until its commit, so that an idle cache allows `remount,ro`.
    handle: Option<D::File>,
    /// Those that no summary page has yet.
    entries: Vec<SummaryEntry>,
    /// Whether any of those overrides an entry that may be on the disk.
    replaces: bool,
    summary_pages: u32,
    /// Data before these has its checksums and summary written, and is durable.
    summarised: u32,
    committed: u32,
    /// Whether it is complete, and open to eviction.
    finished: bool,
}

impl<D: Disk> OpenSegment<D> {
    fn handle(&mut self, disk: &D) -> Result<&D::File> {
        let handle = self
            .handle
            .take()
            .map_or_else(|| disk.open(self.name, Mode::Write), Ok)?;
        Ok(self.handle.insert(handle))
    }

    fn write(&mut self, store: &Store<D>, batch: &Batch<D::File>) -> Result {
        let packed = pack(batch)?;
        let parts = parts(batch, &packed)?;
        let mut sums = Vec::with_capacity(batch.range.len() / BLOCK as usize * CHECKSUM)?;
        let blocks = parts.iter().flat_map(|part| part.chunks(BLOCK as usize));
        for (block, position) in blocks.zip(batch.range.clone().step_by(BLOCK as usize)) {
            sums.extend_from_slice(&self.segment.checksum(position, block))?;
        }
        self.entries.reserve(batch.pieces.len())?;
        self.handle(&store.disk)?
            .write(batch.range.start.into(), &parts)?;

        let start = Geometry::checksum_position(batch.range.start) as usize;
        let mut state = self.segment.state.lock();
        state
            .checksums
            .get_mut(start..start + sums.len())
            .ok_or(EINVAL)?
            .copy_from_slice(&sums);
        drop(state);
        for piece in &batch.pieces {
            self.entries.push(piece.entry)?;
            self.replaces |= piece.replaces;
        }
        self.segment.written.store(batch.range.end, Release);
        Ok(())
    }

    /// Writes the checksums and summary pages for all the data so far.
    pub(super) fn summarise(&mut self, store: &Store<D>) -> Result {
        if self.entries.is_empty() {
            return Ok(());
        }
        let (segment, written) = (self.segment.clone(), self.segment.written());
        let table = whole_blocks(
            &(Geometry::checksum_position(self.summarised)..Geometry::checksum_position(written)),
        );
        let mut sums = Bytes::zeros(table.len())?;
        sums.copy_from_slice(
            segment
                .state
                .lock()
                .checksums
                .get(table.start as usize..table.end as usize)
                .ok_or(EINVAL)?,
        );

        let count = self.entries.len().div_ceil(SummaryPage::CAPACITY);
        let mut pages = Bytes::zeros(count * BLOCK as usize)?;
        let contents = (self.summary_pages..).zip(self.entries.chunks(SummaryPage::CAPACITY));
        for (out, (page, entries)) in pages.rchunks_mut(BLOCK as usize).zip(contents) {
            SummaryPage::encode(
                out,
                store.secret,
                segment.geometry,
                page,
                segment.sequence,
                entries,
            )
            .ok_or(EINVAL)?;
        }
        let total = self.summary_pages + count as u32;
        let position = segment
            .geometry
            .summary_position(total - 1)
            .filter(|&position| position >= written);

        let replaces = core::mem::take(&mut self.replaces);
        let handle = self.handle(&store.disk)?;
        handle.write(table.start.into(), &[&sums])?;
        if replaces {
            // A summary that outran its data would hide the older copy, which is sound.
            handle.sync()?;
        }
        handle.write(position.ok_or(EINVAL)?.into(), &[&pages])?;
        (self.summary_pages, self.summarised) = (total, written);
        self.entries.clear();
        Ok(())
    }

    /// Makes what has been summarised durable. Returns the file's disk space if there was any.
    pub(super) fn sync(&mut self) -> Result<Option<u64>> {
        let Some(handle) = self.handle.take() else {
            return Ok(None);
        };
        handle.sync()?;
        self.committed = self.summarised;
        Ok(Some(handle.allocated()))
    }

    pub(super) fn is_closed(&self) -> bool {
        self.finished && self.handle.is_none()
    }

    fn finish(&mut self, store: &Store<D>) {
        if !core::mem::replace(&mut self.finished, true) {
            store.with_segment(&self.segment, |state| state.checksums = Bytes::new());
            store.policy.lock().sealed(self.segment.number);
        }
    }
}

/// Copies the pieces that are not aligned into whole blocks, leaving the others out.
fn pack<F>(batch: &Batch<F>) -> Result<Bytes> {
    let aligned: usize = batch
        .pieces
        .iter()
        .filter(|piece| piece.aligned)
        .map(|piece| piece.part.len())
        .sum();
    let mut packed = Bytes::zeros(batch.range.len() - aligned)?;
    let mut left_out = 0;
    for piece in &batch.pieces {
        if piece.aligned {
            left_out += piece.part.len();
        } else {
            let start = (piece.entry.position - batch.range.start) as usize - left_out;
            let bytes = piece.bytes();
            packed
                .get_mut(start..start + bytes.len())
                .ok_or(EINVAL)?
                .copy_from_slice(bytes);
        }
    }
    Ok(packed)
}

/// The batch in order: the aligned pieces from where they are, with the packed blocks between.
fn parts<'a, F>(batch: &'a Batch<F>, mut packed: &'a [u8]) -> Result<Vec<&'a [u8]>> {
    let mut parts = Vec::new();
    let mut position = batch.range.start;
    for piece in batch.pieces.iter().filter(|piece| piece.aligned) {
        let between;
        (between, packed) = packed
            .split_at_checked((piece.entry.position - position) as usize)
            .ok_or(EINVAL)?;
        parts.extend_from_slice(&[between, piece.bytes()])?;
        position = piece.entry.position + piece.part.len() as u32;
    }
    parts.push(packed)?;
    parts.retain(|part| !part.is_empty());
    Ok(parts)
}

impl<D: Disk> Writer<D> {
    fn open_index(&self, segment: &Segment<D::File>) -> Option<usize> {
        self.open
            .iter()
            .rposition(|open| open.segment.sequence == segment.sequence)
    }

    /// Writes a closed batch. If the limits leave no room for its segment, that is dropped.
    pub(super) fn write_batch(&mut self, batch: &Batch<D::File>) -> Result {
        self.store.health.writer_is_working();
        if self.open_index(&batch.segment).is_none() {
            let Some(file) = self.acquire_file(batch.segment.geometry, batch.stream)? else {
                self.abandon(&batch.segment);
                return Ok(());
            };
            self.open_segment(batch, file)
                .inspect_err(|_| self.files.put_back(file))?;
        }
        let open = self
            .open_index(&batch.segment)
            .and_then(|index| self.open.get_mut(index));
        open.ok_or(EINVAL)?.write(&self.store, batch)?;
        self.store.log.lock().retire(batch);
        self.store.progress.raise();
        self.finish_sealed()
    }

    fn open_segment(&mut self, batch: &Batch<D::File>, file: SegmentFile) -> Result {
        let (disk, name, geometry) = (
            &self.store.disk,
            FileName::Segment(file.number),
            file.geometry,
        );
        self.open.reserve(1)?;
        let checksums = Bytes::zeros(geometry.data_start() as usize)?;
        let handle = disk.open(name, Mode::Write)?;
        if handle.size() == u64::from(geometry.size()) {
            // After a crash, the old summary would describe data that has been overwritten.
            let blank = checksums.get(..BLOCK as usize).ok_or(EINVAL)?;
            handle.write(geometry.summary_position(0).ok_or(EINVAL)?.into(), &[blank])?;
            handle.sync()?;
        } else {
            handle.allocate(geometry.size().into())?;
        }
        let reader = new_arc(disk.open(name, Mode::Read)?)?;
        let open = OpenSegment {
            segment: batch.segment.clone(),
            stream: batch.stream,
            name,
            handle: Some(handle),
            entries: Vec::new(),
            replaces: false,
            summary_pages: 0,
            summarised: geometry.data_start(),
            committed: geometry.data_start(),
            finished: false,
        };
        self.open.push(open)?;
        self.store.with_segment(&batch.segment, |state| {
            (state.file, state.checksums) = (Some((file, reader)), checksums)
        });
        self.publish();
        Ok(())
    }

    /// Completes the segments that are sealed and have all their data written.
    pub(super) fn finish_sealed(&mut self) -> Result {
        for open in self.open.iter_mut().rev().filter(|open| !open.finished) {
            if open.segment.end.load(Acquire) == open.segment.written() {
                open.summarise(&self.store)?;
                open.finish(&self.store);
            }
        }
        Ok(())
    }

    /// Forgets what a segment has beyond its last commit, and adds no more to it.
    fn abandon(&mut self, segment: &Segment<D::File>) {
        self.store.log.lock().abandon(segment);
        let open = self
            .open_index(segment)
            .and_then(|index| self.open.remove(index));
        let kept = open.filter(|open| open.committed > segment.geometry.data_start());
        for member in segment.members() {
            self.store.forget_member(
                member,
                segment.number,
                kept.as_ref().map_or(0, |open| open.committed),
            );
        }
        match kept {
            Some(mut open) => open.finish(&self.store),
            None => self.release_segment(segment),
        }
    }

    /// Fills must be refused by now, or this would chase them.
    pub(super) fn abandon_uncommitted(&mut self) {
        self.store.assemblies.abandon();
        loop {
            let staged = self.store.log.lock().any_segment();
            match staged.or_else(|| Some(self.open.last()?.segment.clone())) {
                Some(segment) => self.abandon(&segment),
                None => return,
            }
        }
    }

    /// Frees a segment that no extent points to, and keeps its file as a spare.
    pub(super) fn release_segment(&mut self, segment: &Segment<D::File>) {
        self.open
            .retain(|open| open.segment.sequence != segment.sequence);
        if let Some(file) = self.store.remove_segment(segment) {
            self.files.put_back(file);
        }
    }
}
