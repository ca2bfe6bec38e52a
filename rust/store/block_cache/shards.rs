// SPDX-License-Identifier: GPL-2.0

//! Parts of segments in memory, in shards. Readers who need the same part share one load.

use super::ranges::{Buffer, LoadId, Loaded, Ranges, LARGEST, SMALL};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    cond_resched,
    prelude::*,
};
use crate::store::{
    disk::DiskFile,
    error::{ReadError, Wait},
    format::BLOCK,
    memory::{gauge::Charge, Memory},
    segments::segment::Segment,
};
use core::ops::Range;

#[repr(align(64))]
struct Shard {
    /// By sequence number.
    lists: Vec<Ranges>,
    /// The list that was swept last.
    hand: usize,
}

impl Shard {
    fn search(&self, sequence: u64) -> Result<usize, usize> {
        (self.lists).binary_search_by_key(&sequence, |list| list.sequence)
    }

    fn get(&mut self, sequence: u64) -> Option<&mut Ranges> {
        let index = self.search(sequence).ok()?;
        self.lists.get_mut(index)
    }

    fn get_or_add<F>(&mut self, segment: &Segment<F>) -> Result<&mut Ranges, AllocError> {
        if let Err(index) = self.search(segment.sequence) {
            let list = Ranges::new(segment.sequence, segment.geometry.data_start());
            self.lists.insert(index, list)?;
        }
        self.get(segment.sequence).ok_or(AllocError)
    }

    /// Sweeps the next list that has anything loaded, and returns the bytes that it released.
    fn sweep(&mut self) -> Option<usize> {
        for _ in 0..self.lists.len() {
            self.hand = (self.hand + 1).checked_rem(self.lists.len())?;
            let list = self.lists.get_mut(self.hand)?;
            let released = list.sweep();
            if list.is_empty() {
                self.lists.remove(self.hand);
            }
            if released.is_some() {
                return released;
            }
        }
        None
    }
}

pub(crate) struct BlockCache {
    memory: Arc<Memory>,
    /// By segment number. Their waiters are woken when a load ends.
    shards: Shards<Shard>,
    loads: Atomic<LoadId>,
    /// The shard to sweep next.
    hand: Atomic<u64>,
}

impl BlockCache {
    pub(crate) fn new(memory: &Arc<Memory>) -> Result<Arc<Self>, AllocError> {
        let shards = new_shards!(Shard {
            lists: Vec::new(),
            hand: 0,
        })?;
        new_arc(Self {
            memory: memory.clone(),
            shards,
            loads: Atomic::new(0),
            hand: Atomic::new(0),
        })
    }

    /// Where the entry that holds `position`, or soon will, ends.
    pub(super) fn end_of<F>(&self, segment: &Segment<F>, position: u32) -> Option<u32> {
        let mut lists = self.shards.lock(segment.number.into());
        Some(lists.get(segment.sequence)?.range_at(position)?.end)
    }

    /// Finds, awaits or loads the entry that holds the start of `wanted`. A load takes at least the
    /// blocks in `least`, as far as they are missing, and reads ahead no further than `end`.
    pub(super) fn get<F: DiskFile>(
        &self,
        segment: &Segment<F>,
        wanted: &Range<u32>,
        (least, end): (Range<u32>, u32),
        wait: Wait,
    ) -> Result<Loaded, ReadError> {
        let (shard, sequence, position) = (segment.number.into(), segment.sequence, wanted.start);
        let serve = |lists: &mut Shard| lists.get(sequence)?.serve(wanted);
        let load_at = |lists: &mut Shard| lists.get(sequence)?.load_at(position);
        if let Some(found) = serve(&mut self.shards.lock(shard)) {
            return Ok(found);
        }
        wait.permit()?;
        self.make_room(end.saturating_sub(least.start));

        let mut lists = self.shards.lock(shard);
        // Only one attempt is awaited, or readers of a bad block would time out one after another.
        let awaited = load_at(&mut lists);
        while awaited.is_some() && load_at(&mut lists) == awaited {
            lists = self.shards.wait(shard, lists);
        }
        if let Some(found) = serve(&mut lists) {
            return Ok(found);
        }
        let id = self.loads.fetch_add(1, Relaxed);
        let (range, charge) = self.begin(lists.get_or_add(segment)?, id, position, least, end)?;
        drop(lists);

        let buffer = load(segment, &range, charge);
        let mut lists = self.shards.lock(shard);
        if let Some(list) = lists.get(sequence) {
            list.end(id, position, buffer.as_ref().ok().cloned());
        }
        self.shards.notify_all(shard);
        let own = Loaded {
            start: range.start,
            buffer: buffer?,
            next: None,
        };
        let found = serve(&mut lists).unwrap_or(own);
        drop(lists);
        self.trim();
        Ok(found)
    }

    /// Decides what to load, and takes the memory. Only the thread that will do the reading may
    /// call this: under memory pressure, queued work can be behind the one who waits for it.
    fn begin(
        &self,
        list: &mut Ranges,
        id: LoadId,
        position: u32,
        least: Range<u32>,
        end: u32,
    ) -> Result<(Range<u32>, Charge), AllocError> {
        let memory = &self.memory;
        let (ahead, readers) = list.read_ahead(id, position).unwrap_or_default();
        // With many readers each gets less, or they would push out each other's before its use.
        let share = memory.blocks_limit() / 4 * 3 / readers.max(1);
        let prefetches_next = ahead == LARGEST && share >= 2 * u64::from(LARGEST);
        let ahead = share.min(ahead.into()) as u32 / BLOCK * BLOCK;
        let mut range = least.start..end.min(least.end.max(least.start + ahead));
        // After a failed load, another reader may be trying again. This one then reads for itself.
        let is_shared = list.range_at(position).is_none();
        if is_shared {
            range = list.gap_in(range, position);
        }
        let charge = Charge::within(&memory.blocks, range.len(), memory.blocks_limit());
        // Other readers hold it all. This one still has to be served.
        let charge = charge.or_else(|| {
            range.end = range.end.min(range.start + SMALL);
            Charge::within(&memory.blocks, range.len(), u64::MAX)
        });
        let charge = charge.ok_or(AllocError)?;
        if is_shared {
            list.begin(id, range.clone(), prefetches_next)?;
        }
        Ok((range, charge))
    }

    /// Gives back what is beyond the limit.
    pub(crate) fn trim(&self) {
        self.make_room(0);
    }

    /// Releases entries until `bytes` more fit under the limit.
    fn make_room(&self, bytes: u32) {
        let memory = &self.memory;
        let wanted = memory.blocks.get() + u64::from(bytes);
        self.release(wanted.saturating_sub(memory.blocks_limit()) as usize);
    }

    /// Drops entries of at least `bytes` if it can, and returns how many bytes they had.
    pub(crate) fn release(&self, bytes: usize) -> usize {
        let (mut released, mut empty_shards) = (0, 0);
        if bytes == 0 {
            return 0;
        }
        let mut hand = self.hand.load(Relaxed);
        while released < bytes && empty_shards < SHARDS {
            hand += 1;
            let swept = self.shards.lock(hand).sweep();
            released += swept.unwrap_or(0);
            empty_shards = swept.map_or(empty_shards + 1, |_| 0);
            cond_resched();
        }
        self.hand.store(hand, Relaxed);
        released
    }

    pub(crate) fn forget<F>(&self, segment: &Segment<F>) {
        let mut lists = self.shards.lock(segment.number.into());
        if let Ok(index) = lists.search(segment.sequence) {
            lists.lists.remove(index);
        }
    }
}

fn load<F: DiskFile>(
    segment: &Segment<F>,
    range: &Range<u32>,
    charge: Charge,
) -> Result<Arc<Buffer>, ReadError> {
    let file = segment.handle().ok_or(ReadError::Gone)?;
    let bytes = file.read(range.start.into(), range.len())?;
    if bytes.len() != range.len() {
        return Err(ReadError::Io(ENODATA));
    }
    Ok(new_arc(Buffer { bytes, charge })?)
}
