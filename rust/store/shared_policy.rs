// SPDX-License-Identifier: GPL-2.0

//! The policy behind its lock.
//!
//! Hits do not take that lock. They wait in buffers until one is full or the policy is next asked
//! something. All the hits of one file go to one buffer, as the policy follows their order.

use super::{
    common::Common,
    extents::{blocks_of, by_chunk, chunk_of, Extent},
    format::CHUNK_BLOCKS,
    object::Name,
    policy::{Access, Lane, Limits, Memory, Policy},
};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    cond_resched,
    prelude::*,
};
use core::ops::Range;

const HITS_PER_BUFFER: usize = 32;

/// Gives the policy its tables.
pub(crate) struct Heap;

impl Memory for Heap {
    type Array<T> = Vec<T>;

    fn array<T: Default>(len: usize) -> Option<Vec<T>> {
        let mut array = Vec::with_capacity(len).ok()?;
        (0..len).try_for_each(|_| array.push(T::default()).ok())?;
        Some(array)
    }
}

/// Describes a read within one chunk.
fn access(name: &Name, bytes: &Range<u64>) -> Access {
    let blocks = blocks_of(bytes);
    Access {
        chunk: name.chunk_key(chunk_of(bytes.start)),
        first_block: (blocks.start % u64::from(CHUNK_BLOCKS)) as u16,
        blocks: (blocks.end - blocks.start) as u16,
        bytes: (bytes.end - bytes.start) as u32,
    }
}

/// Each with the number of the segment that it was served from.
#[repr(align(64))]
struct Hits(Vec<(Access, u32)>);

#[repr(align(64))]
struct Flag(Atomic<u32>);

pub(crate) struct SharedPolicy {
    common: Arc<Common>,
    policy: Mutex<Policy<Heap>>,
    buffers: Shards<Hits>,
    /// For each buffer. It spares an empty one its lock.
    has_hits: Vec<Flag>,
}

impl SharedPolicy {
    pub(super) fn new(common: &Arc<Common>) -> Result<Arc<Self>, AllocError> {
        let mut has_hits = Vec::with_capacity(SHARDS)?;
        (0..SHARDS).try_for_each(|_| has_hits.push(Flag(Atomic::new(0))))?;
        new_arc(Self {
            common: common.clone(),
            policy: new_mutex!(Policy::new())?,
            buffers: new_shards!(Hits(Vec::new()))?,
            has_hits,
        })
    }

    /// Runs `action` on the policy, once that has been told of all hits so far.
    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut Policy<Heap>) -> T) -> T {
        let policy = &mut *self.policy.lock();
        for (buffer, Flag(has_hits)) in (0..).zip(&self.has_hits) {
            if has_hits.load(Relaxed) != 0 {
                let Hits(hits) = &mut *self.buffers.lock(buffer);
                for &(access, segment) in hits.iter() {
                    policy.hit(access, segment);
                }
                hits.clear();
                has_hits.store(0, Relaxed);
            }
        }
        self.common
            .memory
            .index
            .track(policy, Policy::memory, action)
    }

    /// Records a read that was served from `segment`. Short of memory, it goes unrecorded.
    pub(super) fn hit(&self, name: &Name, bytes: Range<u64>, segment: u32) {
        let mut hits = self.buffers.lock(name.spread());
        let flag = self.has_hits.get(name.spread() as usize % SHARDS);
        if let Some(Flag(has_hits)) = flag.filter(|_| hits.0.is_empty()) {
            has_hits.store(1, Relaxed);
        }
        for part in by_chunk(bytes) {
            _ = hits.0.push((access(name, &part), segment));
        }
        let is_full = hits.0.len() >= HITS_PER_BUFFER;
        drop(hits);
        if is_full {
            self.with(|_| ());
        }
    }

    /// Records a miss, and returns whether any of it is worth storing. `insist` makes it so.
    pub(crate) fn admit(&self, name: &Name, bytes: Range<u64>, insist: bool) -> bool {
        self.with(|policy| {
            let mut wanted = insist;
            for access in by_chunk(bytes).map(|part| access(name, &part)) {
                if insist {
                    policy.insist(access.chunk);
                } else {
                    wanted |= policy.miss(access);
                }
            }
            wanted
        })
    }

    /// The lane for the chunk at `offset`, unless the policy did not ask for that one.
    pub(crate) fn placement(&self, name: &Name, offset: u64) -> Option<Lane> {
        let first = access(name, &(offset..offset));
        self.with(|policy| {
            let unit = policy.unit_at(first.chunk, first.first_block);
            policy.placement(unit)
        })
    }

    /// Records that an extent of `len` bytes has entered the index.
    pub(super) fn stored(&self, name: &Name, extent: &Extent, len: u32, carried: bool) {
        let mut policy = self.policy.lock();
        let unit = policy.unit_at(name.chunk_key(extent.chunk), extent.first_block);
        policy.stored(extent.segment, unit, len, carried);
    }

    pub(super) fn released(&self, segment: u32, len: u32) {
        self.policy.lock().released(segment, len);
    }

    /// See [`Policy::rank`].
    pub(super) fn rank(&self, segment: u32) -> u64 {
        self.policy.lock().rank(segment)
    }

    /// What the policy judges an extent together with.
    pub(super) fn unit_of(&self, name: &Name, extent: &Extent) -> u64 {
        let chunk = name.chunk_key(extent.chunk);
        self.policy.lock().unit_at(chunk, extent.first_block)
    }

    /// Sets the limits, and fits the tables to them a step at a time.
    pub(super) fn configure(&self, limits: Limits) {
        self.with(|policy| policy.configure(limits));
        while self.with(Policy::fit) {
            cond_resched();
        }
    }
}
