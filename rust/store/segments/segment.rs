// SPDX-License-Identifier: GPL-2.0

//! One segment in memory. It can exist, and have staged data, before it has a file.

use super::{
    chunks::ChunkList,
    file::{SegmentFile, WriteHandle},
};
use crate::platform::{
    atomic::{Acquire, Atomic, Relaxed, Release},
    keeps_data,
    prelude::*,
    sort,
};
use crate::store::{
    format::{Checksummer, Digest, Geometry, SummaryEntry, CHECKSUM},
    memory::{collect, gauge::footprint, Memory},
    object::ChunkRef,
};
use core::ops::Range;

/// A batch that is in the file, and has no summary yet.
pub(crate) struct Written {
    /// A commit covers it if its cut is above this.
    pub(crate) epoch: u64,
    pub(crate) end: u32,
    pub(crate) entries: Vec<SummaryEntry>,
    /// Whether any of those overrides an entry that may be on the disk.
    pub(crate) replaces: bool,
}

struct State<F> {
    /// The file and a read-only handle, from before the first write until eviction.
    file: Option<(SegmentFile, Arc<F>)>,
    /// Held only while the cache is being filled, so that an idle one allows `remount,ro`.
    write_handle: Option<Arc<WriteHandle<F>>>,
    /// The checksum table, while it is still growing.
    checksums: Bytes,
    unsummarised: Vec<Written>,
    chunks: ChunkList,
}

impl<F> State<F> {
    fn memory(&self) -> usize {
        footprint(self.checksums.capacity()) + self.chunks.memory()
    }
}

pub(crate) struct Segment<F> {
    /// Its place in the table, which extents know it by. Eviction frees it for reuse.
    pub(crate) number: u32,
    pub(crate) sequence: u64,
    pub(crate) geometry: Geometry,
    checksummer: Checksummer,
    key: Arc<Vec<u64>>,
    memory: Arc<Memory>,
    /// The log that fills it.
    log: Atomic<u32>,
    /// Data before this is in the file, and the rest in the log.
    written: Atomic<u32>,
    /// Where the data ends once no more is added, and 0 until then.
    end: Atomic<u32>,
    state: Mutex<State<F>>,
}

impl<F> Segment<F> {
    pub(super) fn new(
        number: u32,
        sequence: u64,
        geometry: Geometry,
        checksummer: Checksummer,
        key: &Arc<Vec<u64>>,
        memory: &Arc<Memory>,
    ) -> Result<Arc<Self>, AllocError> {
        new_arc(Self {
            number,
            sequence,
            geometry,
            checksummer,
            key: key.clone(),
            memory: memory.clone(),
            log: Atomic::new(0),
            written: Atomic::new(geometry.data_start()),
            end: Atomic::new(0),
            state: new_mutex!(State {
                file: None,
                write_handle: None,
                checksums: Bytes::new(),
                unsummarised: Vec::new(),
                chunks: ChunkList::new(),
            })?,
        })
    }

    fn change<T>(&self, action: impl FnOnce(&mut State<F>) -> T) -> T {
        (self.memory.index).track(&mut *self.state.lock(), State::memory, action)
    }

    pub(crate) fn log(&self) -> u32 {
        self.log.load(Relaxed)
    }

    pub(super) fn set_log(&self, log: u32) {
        self.log.store(log, Relaxed);
    }

    pub(crate) fn written(&self) -> u32 {
        self.written.load(Acquire)
    }

    /// Notes that no data will come beyond `end`.
    pub(crate) fn seal(&self, end: u32) {
        self.end.store(end, Release);
    }

    /// Whether it is sealed, and has all its data written.
    pub(crate) fn is_complete(&self) -> bool {
        self.end.load(Acquire) == self.written()
    }

    /// The checksum of the block at `position`.
    pub(crate) fn checksum(&self, position: u32, block: &[u8]) -> [u8; CHECKSUM] {
        match keeps_data() {
            true => self.checksummer.of_block(&self.key, position, block),
            false => [0; CHECKSUM],
        }
    }

    /// The same for a new segment, given the block's digest.
    pub(crate) fn checksum_of_digest(&self, position: u32, digest: Digest) -> [u8; CHECKSUM] {
        self.checksummer.of_digest(position, digest)
    }

    /// Gives it a file. The table of `checksums` is empty if it is on the disk already.
    pub(crate) fn attach(&self, file: SegmentFile, reader: Arc<F>, checksums: Bytes) {
        self.change(|state| (state.file, state.checksums) = (Some((file, reader)), checksums));
    }

    /// Returns `None` until it has a file, and once it has been evicted.
    pub(crate) fn handle(&self) -> Option<Arc<F>> {
        Some(self.state.lock().file.as_ref()?.1.clone())
    }

    pub(crate) fn file_number(&self) -> Option<u32> {
        self.with_file(|file| file.number)
    }

    pub(crate) fn with_file<T>(&self, action: impl FnOnce(&mut SegmentFile) -> T) -> Option<T> {
        Some(action(&mut self.state.lock().file.as_mut()?.0))
    }

    pub(crate) fn write_handle(&self) -> Option<Arc<WriteHandle<F>>> {
        self.state.lock().write_handle.clone()
    }

    pub(crate) fn set_write_handle(&self, handle: Option<Arc<WriteHandle<F>>>) {
        self.state.lock().write_handle = handle;
    }

    /// Passes some bytes of the checksum table to `action`, unless that is on the disk for good.
    pub(crate) fn with_checksums<T>(
        &self,
        bytes: &Range<u32>,
        action: impl FnOnce(&mut [u8]) -> T,
    ) -> Option<T> {
        let checksums = &mut self.state.lock().checksums;
        checksums
            .get_mut(bytes.start as usize..bytes.end as usize)
            .map(action)
    }

    /// Whether the checksum table is on the disk, and will not change.
    pub(crate) fn has_final_checksums(&self) -> bool {
        let state = self.state.lock();
        state.file.is_some() && state.checksums.is_empty()
    }

    /// Lets readers find the next batch on the disk.
    pub(crate) fn note_written(&self, batch: Written) -> Result<(), AllocError> {
        let (state, end) = (&mut *self.state.lock(), batch.end);
        state.unsummarised.push(batch)?;
        self.written.store(end, Release);
        Ok(())
    }

    /// Takes the oldest batch that has no summary, if it came before the `cut`.
    pub(crate) fn take_written(&self, cut: u64) -> Option<Written> {
        let batches = &mut self.state.lock().unsummarised;
        batches.first().filter(|batch| batch.epoch < cut)?;
        batches.remove(0)
    }

    /// Ends the writing of it. Its checksums are read from the disk from now on.
    pub(crate) fn finish(&self) {
        self.change(|state| (state.checksums, state.unsummarised) = (Bytes::new(), Vec::new()));
    }

    /// Notes that a start has found data of these volumes, up to `end`.
    pub(crate) fn note_found(&self, end: u32, volume_bits: u64) {
        self.state.lock().chunks.volumes |= volume_bits;
        self.written.store(self.written().max(end), Release);
    }

    pub(crate) fn add_chunks(
        &self,
        volume_bits: u64,
        chunks: impl IntoIterator<Item = ChunkRef>,
    ) -> Result<(), AllocError> {
        self.change(|state| {
            state.chunks.volumes |= volume_bits;
            (chunks.into_iter()).try_for_each(|listed| state.chunks.add(listed))
        })
    }

    pub(crate) fn volume_bits(&self) -> u64 {
        self.state.lock().chunks.volumes
    }

    /// Each chunk once, in the order of [`Self::chunks`]. For whatever adds up their data.
    pub(crate) fn distinct_chunks(&self) -> Result<impl Iterator<Item = ChunkRef>, AllocError> {
        let mut list = collect(self.chunks().zip(0u32..))?;
        sort::by_key(&mut list, |(it, _)| {
            (u64::from(it.slot) << 32) | u64::from(it.chunk)
        });
        let mut previous = None;
        list.retain(|(listed, _)| previous.replace(*listed) != Some(*listed));
        sort::by_key(&mut list, |&(_, order)| order.into());
        Ok(list.into_iter().map(|(listed, _)| listed))
    }

    /// A chunk that came in several pieces can be listed for each.
    pub(crate) fn chunks(&self) -> impl Iterator<Item = ChunkRef> + '_ {
        let first_chunk = |index| {
            let slot = *self.state.lock().chunks.first_chunks.get(index)?;
            Some(ChunkRef { slot, chunk: 0 })
        };
        let other = |index| self.state.lock().chunks.others.get(index).copied();
        (0..).map_while(first_chunk).chain((0..).map_while(other))
    }

    /// Gives back all that it holds, and returns its file.
    pub(super) fn clear(&self) -> Option<SegmentFile> {
        self.finish();
        self.change(|state| {
            (state.chunks, state.write_handle) = (ChunkList::new(), None);
            state.file.take().map(|(file, _)| file)
        })
    }
}
