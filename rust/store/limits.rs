// SPDX-License-Identifier: GPL-2.0

//! The administrator's limits, and what follows from them.

use super::{
    disk::Supply,
    format::{Geometry, ObjectRecord, CHUNK},
};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    prelude::*,
};

pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const MIN_SIZE: u64 = 64 * MIB;
pub(crate) const MAX_SIZE: u64 = 64 << 40;
pub(crate) const MIN_MEMORY: u64 = 16 * MIB;

/// Percentages of a filesystem's blocks or inodes that are to stay free.
#[derive(Clone, Copy)]
pub(crate) struct Thresholds {
    pub(crate) run: u8,
    pub(crate) cull: u8,
    pub(crate) stop: u8,
}

impl Thresholds {
    pub(crate) const DEFAULT: Self = Self {
        run: 7,
        cull: 5,
        stop: 1,
    };

    pub(crate) fn are_ordered(&self) -> bool {
        self.stop < self.cull && self.cull < self.run && self.run < 100
    }

    /// The free amount that the cache does not grow into.
    pub(super) fn floor(&self, supply: Supply, nocull: bool) -> u64 {
        percent(supply.total, if nocull { self.stop } else { self.cull })
    }

    /// How much culling has to free.
    pub(super) fn shortfall(&self, supply: Supply) -> u64 {
        if supply.free >= percent(supply.total, self.cull) {
            return 0;
        }
        percent(supply.total, self.run).saturating_sub(supply.free)
    }

    pub(super) fn forbids_storing(&self, supply: Supply) -> bool {
        supply.free < percent(supply.total, self.stop)
    }
}

fn percent(total: u64, share: u8) -> u64 {
    total.saturating_mul(share.into()).div_ceil(100)
}

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// The cap on disk use, or 0.
    pub(crate) size: u64,
    pub(crate) memory: u64,
    pub(crate) blocks: Thresholds,
    pub(crate) inodes: Thresholds,
    pub(crate) nocull: bool,
    /// What each user but the administrator may pin.
    pub(crate) quota: u64,
    /// Bytes a day, or 0.
    pub(crate) write_budget: u64,
}

impl Settings {
    pub(super) fn max_size(&self) -> u64 {
        if self.size == 0 {
            MAX_SIZE
        } else {
            self.size
        }
    }
}

/// The settings, and the disk space that the writer last found them to allow.
pub(super) struct Allowance {
    settings: Mutex<Settings>,
    disk_bytes: Atomic<u64>,
    disk_limit: Atomic<u64>,
    segment_size: Atomic<u32>,
    reserved: Atomic<u64>,
    bad_segments: Atomic<u32>,
}

impl Allowance {
    pub(super) fn new(settings: Settings) -> Result<Self, AllocError> {
        Ok(Self {
            settings: new_mutex!(settings)?,
            disk_bytes: Atomic::new(0),
            disk_limit: Atomic::new(0),
            segment_size: Atomic::new(Geometry::MIN.size()),
            reserved: Atomic::new(0),
            bad_segments: Atomic::new(0),
        })
    }

    pub(super) fn settings(&self) -> Settings {
        *self.settings.lock()
    }

    pub(super) fn set_settings(&self, settings: Settings) {
        *self.settings.lock() = settings;
    }

    pub(super) fn publish(&self, disk_bytes: u64, disk_limit: u64, geometry: Geometry) {
        self.disk_bytes.store(disk_bytes, Relaxed);
        self.disk_limit.store(disk_limit, Relaxed);
        self.segment_size.store(geometry.size(), Relaxed);
    }

    pub(super) fn disk_bytes(&self) -> u64 {
        self.disk_bytes.load(Relaxed)
    }

    pub(super) fn disk_limit(&self) -> u64 {
        self.disk_limit.load(Relaxed)
    }

    /// The sum of the volumes' reserves.
    pub(super) fn reserved(&self) -> u64 {
        self.reserved.load(Relaxed)
    }

    pub(super) fn set_reserved(&self, bytes: u64) {
        self.reserved.store(bytes, Relaxed);
    }

    pub(super) fn bad_segments(&self) -> u32 {
        self.bad_segments.load(Relaxed)
    }

    pub(super) fn set_bad_segments(&self, count: u32) {
        self.bad_segments.store(count, Relaxed);
    }

    /// The geometry that new segments get.
    pub(super) fn geometry(&self) -> Geometry {
        Geometry::within(self.segment_size.load(Relaxed).into())
    }
}

/// What pins and reserves may take together. The rest is left for eviction to work in.
pub(super) fn pinned_limit(disk_limit: u64) -> u64 {
    percent(disk_limit, 70)
}

/// Enough segments that evicting one costs little, and few enough to keep them all open.
pub(super) fn geometry_for(disk_limit: u64) -> Geometry {
    Geometry::within(disk_limit / 64)
}

/// The share of `memory` that each use can count on.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    /// Fills on their way to the disk.
    pub(crate) staging: u64,
    /// How much of that goes into one write.
    pub(super) batch: u32,
    pub(super) blocks: u64,
    pub(crate) index: u64,
}

impl Budget {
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
    pub(super) fn policy(&self) -> u64 {
        self.index / 8
    }

    /// How many records of one table may wait in memory for a commit.
    pub(super) fn unwritten_records(&self) -> usize {
        (self.index / 16 / ObjectRecord::SIZE as u64).min(16_000) as usize
    }

    /// The part that small files may take. A few of them can keep all the table's pages in use, so
    /// this leaves room for the policy, for records that await a commit, and for large files.
    pub(super) fn small_files(&self) -> u64 {
        self.index / 4 * 3 - (self.index / 8).min(8 * MIB)
    }
}

/// Where eviction starts, so that fills seldom meet the limit itself.
pub(super) fn high_water(limit: u64) -> u64 {
    limit - limit / 16
}
