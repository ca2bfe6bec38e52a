// SPDX-License-Identifier: GPL-2.0

//! The use of memory, and how much each use may have.
//!
//! Each use has its share. What the index leaves of its own is lent to the buffers.

pub(crate) mod gauge;
pub(crate) mod paged;

use super::{
    format::{ObjectRecord, CHUNK},
    limits::MIB,
};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    prelude::*,
};
use gauge::Gauge;

/// Like `Iterator::collect`, but it can fail. If the length is known, it allocates just that.
pub(crate) fn collect<T>(values: impl IntoIterator<Item = T>) -> Result<Vec<T>, AllocError> {
    let values = values.into_iter();
    let mut vector = Vec::with_capacity(values.size_hint().0)?;
    for value in values {
        vector.push(value)?;
    }
    Ok(vector)
}

/// The share of `memory` that each use can count on.
#[derive(Clone, Copy)]
pub(crate) struct Shares {
    /// Fills on their way to the disk.
    pub(crate) staging: u64,
    /// How much of that goes into one write.
    pub(crate) batch: u32,
    pub(crate) blocks: u64,
    pub(crate) index: u64,
}

impl Shares {
    #[inline]
    pub(crate) fn new(memory: u64) -> Self {
        let staging = (memory / 4).min(64 * MIB);
        let batch = (staging / 4).min(2 * MIB);
        // The writer packs one batch and carries another, and each may overshoot by a chunk.
        let writer = 2 * (batch + u64::from(CHUNK));
        // For packed data, and for checksums.
        let blocks = (memory / 8).min(32 * MIB) + (memory / 16).min(4096 * MIB);
        Self {
            staging,
            batch: batch as u32,
            blocks,
            index: memory.saturating_sub(staging + writer + blocks),
        }
    }

    /// The part of the index's share that the policy's tables may take.
    pub(crate) fn policy(&self) -> u64 {
        self.index / 8
    }

    /// How many records of one table may wait in memory for a commit.
    pub(crate) fn unwritten_records(&self) -> usize {
        (self.index / 16 / ObjectRecord::SIZE as u64).min(16_000) as usize
    }

    /// The part that small files may take. A few of them can keep all the table's pages in use, so
    /// this leaves room for the policy, for records that await a commit, and for large files.
    pub(crate) fn small_files(&self) -> u64 {
        self.index / 4 * 3 - (self.index / 8).min(8 * MIB)
    }
}

pub(crate) struct Memory {
    limit: Atomic<u64>,
    /// The bytes that the disk has shown that it can write in a moment.
    write_depth: Atomic<u64>,
    pub(crate) index: Gauge,
    /// Fills on their way to the disk.
    pub(crate) staging: Arc<Gauge>,
    /// Packed data and checksums that were read from the disk.
    pub(crate) blocks: Arc<Gauge>,
}

impl Memory {
    pub(crate) fn new(limit: u64) -> Result<Self, AllocError> {
        Ok(Self {
            limit: Atomic::new(limit),
            write_depth: Atomic::new(0),
            index: Gauge::new(),
            staging: new_arc(Gauge::new())?,
            blocks: new_arc(Gauge::new())?,
        })
    }

    pub(crate) fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    /// Returns whether that changed it.
    pub(crate) fn set_limit(&self, limit: u64) -> bool {
        self.limit.xchg(limit, Relaxed) != limit
    }

    pub(crate) fn set_write_depth(&self, bytes: u64) {
        self.write_depth.store(bytes, Relaxed);
    }

    pub(crate) fn used(&self) -> u64 {
        self.index.get() + self.staging.get() + self.blocks.get()
    }

    pub(crate) fn shares(&self) -> Shares {
        Shares::new(self.limit())
    }

    /// The buffers borrow at most 15/16 of this, so that the index can grow while they shrink.
    fn unused_by_index(&self) -> u64 {
        self.shares().index.saturating_sub(self.index.get())
    }

    pub(crate) fn blocks_limit(&self) -> u64 {
        self.shares().blocks + self.unused_by_index() / 2
    }

    /// More than the disk can write soon would only delay commits.
    pub(crate) fn staging_limit(&self) -> u64 {
        let useful = 2 * self.write_depth.load(Relaxed);
        let own = self.shares().staging;
        useful.clamp(own, own + self.unused_by_index() / 4)
    }

    /// The most carried bytes that may wait for the disk while eviction reads more.
    pub(crate) fn carrying_limit(&self) -> u64 {
        (self.unused_by_index() / 16).min(64 * MIB)
    }

    /// For the copies of small files that writes under way have packed.
    pub(crate) fn packing_limit(&self) -> u64 {
        u64::from(self.shares().batch) + self.unused_by_index() / 8
    }
}
