// SPDX-License-Identifier: GPL-2.0

//! The administrator's limits, and what follows from them.

use super::{disk::Supply, format::Geometry};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    prelude::*,
};

pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const MIN_SIZE: u64 = 64 * MIB;
pub(crate) const MAX_SIZE: u64 = 1 << 50;
pub(crate) const MIN_MEMORY: u64 = 16 * MIB;
/// The most logs that take fills at once.
pub(crate) const MAX_LOGS: u32 = 8;
/// A cache is cut into at least so many segments.
const SEGMENTS: u64 = 64;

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
    pub(crate) fn floor(&self, supply: Supply, nocull: bool) -> u64 {
        percent(supply.total, if nocull { self.stop } else { self.cull })
    }

    /// How much culling has to free.
    pub(crate) fn shortfall(&self, supply: Supply) -> u64 {
        if supply.free >= percent(supply.total, self.cull) {
            return 0;
        }
        percent(supply.total, self.run).saturating_sub(supply.free)
    }

    pub(crate) fn forbids_storing(&self, supply: Supply) -> bool {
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
    pub(crate) fn max_size(&self) -> u64 {
        if self.size == 0 {
            MAX_SIZE
        } else {
            self.size
        }
    }
}

/// The settings, and the disk space that the writer last found them to allow.
pub(crate) struct Limits {
    settings: Mutex<Settings>,
    disk_bytes: Atomic<u64>,
    disk_limit: Atomic<u64>,
    segment_size: Atomic<u32>,
    reserved: Atomic<u64>,
    bad_segments: Atomic<u32>,
    /// [`SEGMENTS`], except in tests.
    pub(crate) segments_per_log: Atomic<u64>,
}

impl Limits {
    pub(crate) fn new(settings: Settings) -> Result<Self, AllocError> {
        Ok(Self {
            settings: new_mutex!(settings)?,
            disk_bytes: Atomic::new(0),
            disk_limit: Atomic::new(0),
            segment_size: Atomic::new(Geometry::MIN.size()),
            reserved: Atomic::new(0),
            bad_segments: Atomic::new(0),
            segments_per_log: Atomic::new(SEGMENTS),
        })
    }

    pub(crate) fn settings(&self) -> Settings {
        *self.settings.lock()
    }

    pub(crate) fn set_settings(&self, settings: Settings) {
        *self.settings.lock() = settings;
    }

    pub(crate) fn publish(&self, disk_bytes: u64, disk_limit: u64, geometry: Geometry) {
        self.disk_bytes.store(disk_bytes, Relaxed);
        self.disk_limit.store(disk_limit, Relaxed);
        self.segment_size.store(geometry.size(), Relaxed);
    }

    pub(crate) fn disk_bytes(&self) -> u64 {
        self.disk_bytes.load(Relaxed)
    }

    pub(crate) fn disk_limit(&self) -> u64 {
        self.disk_limit.load(Relaxed)
    }

    /// The sum of the volumes' reserves.
    pub(crate) fn reserved(&self) -> u64 {
        self.reserved.load(Relaxed)
    }

    pub(crate) fn set_reserved(&self, bytes: u64) {
        self.reserved.store(bytes, Relaxed);
    }

    pub(crate) fn bad_segments(&self) -> u32 {
        self.bad_segments.load(Relaxed)
    }

    pub(crate) fn set_bad_segments(&self, count: u32) {
        self.bad_segments.store(count, Relaxed);
    }

    /// The most logs, or clean segments, that a cache of this size should have.
    pub(crate) fn most_open(&self) -> u64 {
        let per_log = u64::from(self.geometry().size()) * self.segments_per_log.load(Relaxed);
        self.disk_limit().checked_div(per_log).unwrap_or(0)
    }

    /// The geometry that new segments get.
    pub(crate) fn geometry(&self) -> Geometry {
        Geometry::within(self.segment_size.load(Relaxed).into())
    }
}

/// What pins and reserves may take together. The rest is left for eviction to work in.
pub(crate) fn pinned_limit(disk_limit: u64) -> u64 {
    percent(disk_limit, 70)
}

/// Enough segments that evicting one costs little, and few enough to keep them all open.
pub(crate) fn geometry_for(disk_limit: u64) -> Geometry {
    Geometry::within(disk_limit / SEGMENTS)
}

/// Where eviction starts, so that fills seldom meet the limit itself.
pub(crate) fn high_water(limit: u64) -> u64 {
    limit - limit / 16
}
