// SPDX-License-Identifier: GPL-2.0

//! Segments in memory. One exists from its first staged byte, before it has a file.

use super::{
    disk::Disk,
    fill::Refusal,
    format::{DataSeed, Geometry, CHECKSUM},
    gauge::{footprint, vector_footprint},
    policy::Lane,
    Store,
};
use crate::platform::{
    atomic::{Acquire, Atomic},
    block_checksum,
    prelude::*,
};

/// The memory of a segment and its open file, inode and dentry, roughly.
const SEGMENT_MEMORY: u64 = 2048;

/// A chunk that has had data in a segment. Listing them lets eviction work without the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Member {
    pub(super) slot: u32,
    pub(super) chunk: u32,
}

/// A segment file, in use or spare.
#[derive(Clone, Copy)]
pub(super) struct SegmentFile {
    pub(super) number: u32,
    pub(super) geometry: Geometry,
    /// What it counts for against `size`.
    pub(super) charge: u64,
}

pub(super) struct State<F> {
    /// The file and a read-only handle, from the first write until eviction.
    pub(super) file: Option<(SegmentFile, Arc<F>)>,
    /// The checksum table, while it is still growing.
    pub(super) checksums: Bytes,
    members: Vec<Member>,
}

impl<F> State<F> {
    /// Whether the checksum table is on the disk, and will not change.
    pub(super) fn has_final_checksums(&self) -> bool {
        self.file.is_some() && self.checksums.is_empty()
    }

    fn memory(&self) -> usize {
        footprint(self.checksums.capacity()) + vector_footprint(&self.members)
    }
}

pub(crate) struct Segment<F> {
    /// Its place in the table, which extents know it by. Eviction frees it for reuse.
    pub(super) number: u32,
    pub(super) sequence: u64,
    pub(super) geometry: Geometry,
    seed: DataSeed,
    /// Data before this is in the file, and the rest in the log.
    pub(super) written: Atomic<u32>,
    /// Where the data ends once no more is added, and 0 until then.
    pub(super) end: Atomic<u32>,
    pub(super) state: Mutex<State<F>>,
}

impl<F> Segment<F> {
    pub(super) fn written(&self) -> u32 {
        self.written.load(Acquire)
    }

    /// The checksum of the block at `position`.
    pub(super) fn checksum(&self, position: u32, block: &[u8]) -> [u8; CHECKSUM] {
        block_checksum(block, self.seed.at(position)).to_le_bytes()
    }

    /// Returns `None` once the segment has been evicted.
    pub(super) fn handle(&self) -> Option<Arc<F>> {
        self.state
            .lock()
            .file
            .as_ref()
            .map(|(_, handle)| handle.clone())
    }

    pub(super) fn file_number(&self) -> Option<u32> {
        self.state.lock().file.as_ref().map(|(file, _)| file.number)
    }

    pub(super) fn members(&self) -> impl Iterator<Item = Member> + '_ {
        (0..).map_while(|index| self.state.lock().members.get(index).copied())
    }
}

pub(super) struct SegmentTable<F> {
    segments: Vec<Option<Arc<Segment<F>>>>,
    /// Has room for every number, so that freeing one cannot fail.
    free: Vec<u32>,
}

impl<F> SegmentTable<F> {
    pub(super) fn new() -> Self {
        Self {
            segments: Vec::new(),
            free: Vec::new(),
        }
    }

    pub(super) fn count(&self) -> u32 {
        (self.segments.len() - self.free.len()) as u32
    }

    /// Every segment has one of these.
    pub(super) fn numbers(&self) -> core::ops::Range<u32> {
        0..self.segments.len() as u32
    }

    fn take_number(&mut self) -> Result<u32, AllocError> {
        if let Some(number) = self.free.pop() {
            return Ok(number);
        }
        let number = self.segments.len();
        self.free.reserve(number + 1)?;
        self.segments.push(None)?;
        Ok(number as u32)
    }

    fn set(&mut self, number: u32, segment: Option<Arc<Segment<F>>>) {
        if segment.is_none() {
            _ = self.free.push(number);
        }
        if let Some(place) = self.segments.get_mut(number as usize) {
            *place = segment;
        }
    }
}

impl<D: Disk> Store<D> {
    pub(super) fn segment(&self, number: u32) -> Option<Arc<Segment<D::File>>> {
        self.segments.lock().segments.get(number as usize)?.clone()
    }

    pub(super) fn add_segment(
        &self,
        sequence: u64,
        geometry: Geometry,
        lane: Lane,
    ) -> Result<Arc<Segment<D::File>>, Refusal> {
        let number = self.segments.lock().take_number()?;
        let state = State {
            file: None,
            checksums: Bytes::new(),
            members: Vec::new(),
        };
        let segment = new_mutex!(state).and_then(|state| {
            new_arc(Segment {
                seed: self.secret.data_seed(sequence),
                written: Atomic::new(geometry.data_start()),
                number,
                sequence,
                geometry,
                end: Atomic::new(0),
                state,
            })
        });
        let segment = segment.ok().filter(|_| {
            self.resizing_policy(|policy| policy.add_segment(number, lane))
                .is_ok()
        });
        self.segments.lock().set(number, segment.clone());
        segment
            .inspect(|_| self.index_memory.add(SEGMENT_MEMORY))
            .ok_or(Refusal::Memory)
    }

    pub(super) fn with_segment<T>(
        &self,
        segment: &Segment<D::File>,
        action: impl FnOnce(&mut State<D::File>) -> T,
    ) -> T {
        self.index_memory
            .track(&mut *segment.state.lock(), State::memory, action)
    }

    pub(super) fn add_member(
        &self,
        segment: &Segment<D::File>,
        member: Member,
    ) -> Result<(), AllocError> {
        self.with_segment(segment, |state| {
            // Interleaved readers each come back to their chunk a little later.
            if state
                .members
                .iter()
                .rev()
                .take(32)
                .any(|&recent| recent == member)
            {
                return Ok(());
            }
            state.members.push(member)
        })
    }

    /// Frees a segment that no extent points to any more, and returns its file.
    pub(super) fn remove_segment(&self, segment: &Segment<D::File>) -> Option<SegmentFile> {
        let file = self.with_segment(segment, |state| {
            (state.checksums, state.members) = (Bytes::new(), Vec::new());
            state.file.take()
        });
        self.windows.lock().forget(segment.sequence);
        self.resizing_policy(|policy| policy.remove_segment(segment.number));
        self.segments.lock().set(segment.number, None);
        self.index_memory.sub(SEGMENT_MEMORY);
        file.map(|(file, _)| file)
    }
}
