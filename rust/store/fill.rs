// SPDX-License-Identifier: GPL-2.0

//! The way in: admission, the copy to staging, and a place in the log.

use super::{
    disk::Disk,
    extents::{blocks_of, chunk_blocks, Extent},
    format::{Geometry, SummaryEntry, BLOCK, CHUNK, CHUNK_BLOCKS},
    gauge::{Buffer, Charge},
    index::{Identity, Version},
    limits::high_water,
    log::{Log, Piece, Stream},
    metrics::Flow,
    object::{Name, Object},
    policy::{Access, Lane},
    segment::{Member, Segment},
    Store,
};
use crate::platform::{atomic::Relaxed, prelude::*};
use core::ops::Range;

/// Why data was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// There is no room in memory until the writer makes progress.
    Busy,
    /// It is of a version that has been dropped.
    Stale,
    Memory,
    Space,
    Disk,
}

impl From<AllocError> for Refusal {
    fn from(_: AllocError) -> Self {
        Self::Memory
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Busy | Refusal::Stale => EAGAIN,
            Refusal::Memory => ENOMEM,
            Refusal::Space => ENOSPC,
            Refusal::Disk => EIO,
        }
    }
}

/// Data to copy from.
pub(crate) trait Source {
    /// Appends a part to `out`, which has the capacity.
    fn copy_to(&self, offset: usize, len: usize, out: &mut Bytes) -> Result;
}

/// A private copy of some blocks of one chunk.
#[derive(Clone)]
pub(crate) struct Staged {
    offset: u64,
    len: u32,
    buffer: Arc<Buffer>,
}

impl Staged {
    /// Makes a copy of `bytes` of a file with `copy`, padded if the file is a large one.
    pub(super) fn new<E: From<AllocError>>(
        bytes: Range<u64>,
        file_size: u64,
        charge: impl FnOnce(usize) -> Result<Charge, E>,
        copy: impl FnOnce(usize, &mut Bytes) -> Result<(), E>,
    ) -> Result<Self, E> {
        let (offset, len) = (bytes.start, (bytes.end - bytes.start) as usize);
        let padded = if Object::is_large(file_size) {
            len.next_multiple_of(BLOCK as usize)
        } else {
            len
        };
        let charge = charge(padded)?;
        let mut bytes = Bytes::with_capacity(padded)?;
        copy(len, &mut bytes)?;
        bytes.pad_to(padded)?;
        let buffer = new_arc(Buffer { bytes, charge })?;
        Ok(Self {
            offset,
            len: len as u32,
            buffer,
        })
    }

    pub(super) fn len(&self) -> u64 {
        self.len.into()
    }

    /// Where it belongs in its file.
    pub(super) fn bytes(&self) -> Range<u64> {
        self.offset..self.offset + self.len()
    }

    pub(super) fn memory(&self) -> u64 {
        self.buffer.charge.bytes() as u64
    }
}

/// Cuts a range of a file at the ends of its chunks.
pub(crate) fn by_chunk(mut bytes: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    core::iter::from_fn(move || {
        let start = bytes.start;
        bytes.start = (start | u64::from(CHUNK - 1))
            .saturating_add(1)
            .min(bytes.end);
        (start < bytes.start).then_some(start..bytes.start)
    })
}

fn chunk_of(offset: u64) -> u32 {
    (offset / u64::from(CHUNK)) as u32
}

/// Describes a read within one chunk to the policy.
pub(super) fn access(name: &Name, bytes: &Range<u64>) -> Access {
    let (chunk, blocks) = (chunk_of(bytes.start), blocks_of(bytes));
    Access {
        chunk: name.chunk_key(chunk),
        first_block: (blocks.start % u64::from(CHUNK_BLOCKS)) as u16,
        blocks: (blocks.end - blocks.start) as u16,
        bytes: (bytes.end - bytes.start) as u32,
    }
}

impl<D: Disk> Store<D> {
    /// Records a miss, and returns whether any of it is worth storing. `insist` makes it so.
    pub(crate) fn admit(&self, name: &Name, bytes: Range<u64>, insist: bool) -> bool {
        let mut policy = self.policy.lock();
        let mut wanted = insist;
        for access in by_chunk(bytes).map(|part| access(name, &part)) {
            if insist {
                policy.insist(access.chunk);
            } else {
                wanted |= policy.miss(access);
            }
        }
        wanted
    }

    /// The lane for the chunk at `offset`, unless the policy did not ask for that one.
    pub(crate) fn placement(&self, name: &Name, offset: u64) -> Option<Lane> {
        let first = access(name, &(offset..offset));
        let mut policy = self.policy.lock();
        let unit = policy.unit_at(first.chunk, first.first_block);
        policy.placement(unit)
    }

    /// Copies `bytes` of a file, which lie `from` bytes into `source`. They must be whole blocks
    /// of one chunk, except at the end of the file. This takes no lock across the copy.
    pub(crate) fn stage(
        &self,
        source: &impl Source,
        from: usize,
        bytes: Range<u64>,
        file_size: u64,
    ) -> Result<Staged, Refusal> {
        self.health.check_conditions()?;
        let (budget, index) = (self.budget(), self.index_memory.get());
        if index > high_water(budget.index) {
            self.work.raise();
        }
        let charge = |len| {
            let charge = Charge::within(&self.staging_memory, len, budget.staging);
            charge
                .filter(|_| index < budget.index)
                .ok_or_else(|| self.hurry())
        };
        let copy = |len, out: &mut _| source.copy_to(from, len, out).map_err(|_| Refusal::Memory);
        Staged::new(bytes, file_size, charge, copy)
    }

    /// Counts data that should have been stored, and returns the reason for its trace event.
    pub(crate) fn count_drop(&self, refusal: Refusal, bytes: u64) -> &'static CStr {
        let (flow, reason) = match refusal {
            Refusal::Busy => (Flow::DroppedBacklog, c"backlog"),
            Refusal::Stale => (Flow::DroppedStale, c"stale"),
            Refusal::Memory => (Flow::DroppedMemory, c"memory"),
            Refusal::Space => (Flow::DroppedSpace, c"space"),
            Refusal::Disk => (Flow::DroppedDisk, c"disk"),
        };
        self.metrics.flows.add(Flow::Dropped, bytes);
        self.metrics.flows.add(flow, bytes);
        reason
    }

    /// Makes sure that the writer is releasing staging memory.
    fn hurry(&self) -> Refusal {
        let mut log = self.log.lock();
        if !log.has_closed() && log.close(Stream::Main) | log.close(Stream::Probation) {
            self.work.raise();
        }
        Refusal::Busy
    }

    /// Adds staged data to a version of a file, and returns its object. From now on readers can have
    /// the data, after [`Self::reveal`]. `known` saves a search if the caller has the object.
    pub(crate) fn insert(
        &self,
        file: Identity<'_>,
        version: Version<'_>,
        known: Option<&Arc<Object>>,
        lane: Lane,
        staged: &Staged,
    ) -> Result<Arc<Object>, Refusal> {
        let stream = if lane == Lane::Probation {
            Stream::Probation
        } else {
            Stream::Main
        };
        if let Some(object) = known {
            match self.assemble(stream, object, staged) {
                // Eviction has emptied and removed it.
                Err(Refusal::Stale) => (),
                result => return result.map(|()| object.clone()),
            }
        }
        let object = self.ensure(file, version)?;
        let result = self.assemble(stream, &object, staged);
        if result.is_err() {
            self.remove_if_unused(&object);
        }
        result.map(|()| object)
    }

    /// Gives new data its place, and has it committed.
    pub(super) fn append(
        &self,
        stream: Stream,
        object: &Object,
        staged: &Staged,
    ) -> Result<(), Refusal> {
        let mut log = self.log.lock();
        if stream != Stream::Carry {
            self.health.check_conditions()?;
        }
        self.place(&mut log, stream, object, staged, |len| self.mark_dirty(len))
    }

    /// Gives staged data its place, across the end of a segment if need be. `placed` is told the
    /// length of each part.
    pub(super) fn place(
        &self,
        log: &mut Log<D::File>,
        stream: Stream,
        object: &Object,
        staged: &Staged,
        placed: impl Fn(u64),
    ) -> Result<(), Refusal> {
        let budget = self.budget();
        // Evicting one segment of tiny files must not take much of the index with it.
        let max_entries = (budget.index / 4096).clamp(256, u32::MAX.into()) as u32;
        let aligned = Object::is_large(object.size());
        let mut done = 0;
        while done < staged.len {
            let Some((segment, place)) = log.place(stream, staged.len - done, aligned, max_entries)
            else {
                self.start_segment(log, stream)?;
                continue;
            };
            let (offset, len) = (staged.offset + u64::from(done), place.end - place.start);
            let (slot, chunk) = (object.place, chunk_of(offset));
            let entry = SummaryEntry {
                object: object.label.id,
                slot,
                chunk,
                first_block: (offset / u64::from(BLOCK) - chunk_blocks(chunk).start) as u16,
                blocks: len.div_ceil(BLOCK) as u16,
                position: place.start,
            };
            log.reserve(stream)?;
            self.add_member(&segment, Member { slot, chunk })?;
            let extent = Extent::new(&entry, segment.number);
            let replaces = self.add_extent(object, extent, stream == Stream::Carry)?;

            let end = if aligned {
                done + len.next_multiple_of(BLOCK)
            } else {
                done + len
            };
            let piece = Piece {
                entry,
                buffer: staged.buffer.clone(),
                part: done as usize..end as usize,
                aligned,
                replaces,
            };
            if log.push(stream, piece, budget.batch) {
                self.work.raise();
            }
            placed(len.into());
            done += len;
        }
        Ok(())
    }

    /// The geometry that new segments get.
    pub(super) fn next_geometry(&self) -> Geometry {
        Geometry::within(self.segment_size.load(Relaxed).into())
    }

    fn start_segment(&self, log: &mut Log<D::File>, stream: Stream) -> Result<(), Refusal> {
        self.seal(log, stream);
        let geometry = self.next_geometry();
        log.open(
            stream,
            self.add_segment(self.new_id(), geometry, stream.lane())?,
        );
        Ok(())
    }

    /// Sends further fills elsewhere. If the segment's file has been deleted or replaced, the
    /// writer and the readers have different ones.
    pub(super) fn stop_filling(&self, segment: &Segment<D::File>) {
        let mut log = self.log.lock();
        if let Some(stream) = log.stream_of(segment) {
            self.seal(&mut log, stream);
        }
    }

    pub(crate) fn seal(&self, log: &mut Log<D::File>, stream: Stream) {
        if let Some(unused) = log.seal(stream) {
            self.remove_segment(&unused);
        }
        self.work.raise();
    }
}
