// SPDX-License-Identifier: GPL-2.0

//! The policy behind its lock.
//!
//! Hits do not take that lock. They wait in buffers until one is full or the policy is next asked
//! something. All the hits of one file go to one buffer, as the policy follows their order.

use super::{
    common::Common,
    extents::{blocks_of, by_chunk, chunk_of, Extent},
    format::CHUNK_BLOCKS,
    object::{Name, Object},
    policy::{Access, Declined, Lane, Limits, Memory, Policy},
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
        first_block: (blocks.start % u64::from(CHUNK_BLOCKS)) as u8,
        bytes: (bytes.end - bytes.start) as u32,
    }
}

fn access_of(object: &Object, extent: &Extent) -> Access {
    let end = extent.offset() + u64::from(extent.len(object.size()));
    access(&object.name, &(extent.offset()..end))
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
        // What is staged is as good as written.
        let staged = self.common.memory.staging.get();
        policy.set_budget(self.common.write_budget.left(staged));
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
    pub(crate) fn admit(
        &self,
        name: &Name,
        bytes: Range<u64>,
        insist: bool,
    ) -> Result<(), Declined> {
        self.with(|policy| {
            // Misses that are declined give the writer no cause to do this in time.
            policy.fit();
            let mut verdict = Err(Declined::Unwanted);
            for access in by_chunk(bytes).map(|part| access(name, &part)) {
                if insist {
                    policy.insist(access);
                    verdict = Ok(());
                } else {
                    verdict = verdict.or(policy.miss(access).map(drop));
                }
            }
            verdict
        })
    }

    /// The lane for a fill within one chunk.
    pub(crate) fn placement(&self, name: &Name, bytes: &Range<u64>) -> Result<Lane, Declined> {
        self.with(|policy| policy.placement(access(name, bytes)))
    }

    /// Whether to copy an extent out of its segment, which is the victim.
    pub(super) fn carry(&self, object: &Object, extent: &Extent) -> bool {
        self.with(|policy| policy.carry(extent.segment, access_of(object, extent)))
    }

    /// Records that an extent has entered the index.
    pub(super) fn stored(&self, object: &Object, extent: &Extent) {
        let access = access_of(object, extent);
        self.policy.lock().stored(extent.segment, access);
    }

    pub(super) fn released(&self, segment: u32, len: u32) {
        self.policy.lock().released(segment, len);
    }

    /// See [`Policy::rank`].
    pub(super) fn rank(&self, segment: u32) -> u64 {
        self.policy.lock().rank(segment)
    }

    /// Sets the limits, and fits the tables to them a step at a time.
    pub(super) fn configure(&self, limits: Limits) {
        self.with(|policy| policy.configure(limits));
        while self.with(Policy::fit) {
            cond_resched();
        }
    }
}
