// SPDX-License-Identifier: GPL-2.0

//! The use of memory, and how much each use may have.
//!
//! The [`Budget`] gives each a share. What the index leaves of its own is lent to the buffers.

use super::{gauge::Gauge, limits::Budget};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    prelude::*,
};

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
    pub(super) fn new(limit: u64) -> Result<Self, AllocError> {
        Ok(Self {
            limit: Atomic::new(limit),
            write_depth: Atomic::new(0),
            index: Gauge::new(),
            staging: new_arc(Gauge::new())?,
            blocks: new_arc(Gauge::new())?,
        })
    }

    pub(super) fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    /// Returns whether that changed it.
    pub(super) fn set_limit(&self, limit: u64) -> bool {
        self.limit.xchg(limit, Relaxed) != limit
    }

    pub(super) fn set_write_depth(&self, bytes: u64) {
        self.write_depth.store(bytes, Relaxed);
    }

    pub(super) fn used(&self) -> u64 {
        self.index.get() + self.staging.get() + self.blocks.get()
    }

    pub(super) fn budget(&self) -> Budget {
        Budget::new(self.limit())
    }

    /// An eighth of this is never lent, so that the index can grow while a loan is being repaid.
    fn unused_by_index(&self) -> u64 {
        self.budget().index.saturating_sub(self.index.get())
    }

    pub(super) fn blocks_limit(&self) -> u64 {
        self.budget().blocks + self.unused_by_index() / 2
    }

    /// More than the disk can write soon would only delay commits.
    pub(crate) fn staging_limit(&self) -> u64 {
        let useful = 2 * self.write_depth.load(Relaxed);
        let own = self.budget().staging;
        useful.clamp(own, own + self.unused_by_index() / 4)
    }

    /// For the copies of small files that writes under way have packed.
    pub(super) fn packing_limit(&self) -> u64 {
        u64::from(self.budget().batch) + self.unused_by_index() / 8
    }
}
