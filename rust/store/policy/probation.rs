// SPDX-License-Identifier: GPL-2.0

//! Sizes the probation lane by comparing each read with what LRU would have done.
//!
//! A miss that LRU would have hit grows the lane, and a hit that LRU would have missed shrinks
//! it. All sizes and times are in bytes.

/// The fixed-point scale of a ratio.
const ONE: u64 = 256;
/// The longest that LRU is believed to keep a chunk, in cache sizes.
const MAX_REACH: u64 = 64;
/// Beyond a third of the cache the lane grows this many times more slowly. A scan can displace
/// as much as the lane may hold, so a few changes of working set must not be enough.
const SLOW_GROWTH: u64 = 16;

/// The controller of the probation lane's size.
pub(super) struct Probation {
    target: u64,
    /// The longest gap between visits at which LRU would still hit.
    lru_reach: u64,
    /// The bytes missed since the lane last served a read or was last lacking.
    missed_in_vain: u64,
}

impl Probation {
    pub(super) fn new() -> Self {
        Self {
            target: 0,
            lru_reach: 0,
            missed_in_vain: 0,
        }
    }

    /// Returns the bytes that the lane may hold: none once the misses have proved to be a scan.
    pub(super) fn room(&self, cache_size: u64) -> u64 {
        if self.missed_in_vain > cache_size {
            0
        } else {
            self.target.min(cache_size)
        }
    }

    pub(super) fn hit(&mut self, bytes: u32, gap: Option<u64>, in_lane: bool, cache_size: u64) {
        let lru_hits = self.lru_hits(bytes, gap, cache_size);
        if in_lane {
            self.missed_in_vain = 0;
        } else if !lru_hits {
            self.target = self.target.saturating_sub(bytes.into());
        }
    }

    pub(super) fn miss(&mut self, bytes: u32, gap: Option<u64>, cache_size: u64) {
        if self.lru_hits(bytes, gap, cache_size) {
            let step = if self.target < cache_size / 3 {
                u64::from(bytes)
            } else {
                u64::from(bytes) / SLOW_GROWTH
            };
            self.target = self.target.saturating_add(step).min(cache_size);
            self.missed_in_vain = 0;
        } else {
            self.missed_in_vain = self.missed_in_vain.saturating_add(bytes.into());
        }
    }

    /// Returns whether LRU would have served this read, and refines the estimate of its reach.
    ///
    /// Under LRU a byte stays for its gap or for the reach, whichever is less. One byte is read
    /// per unit of time, so the mean stay equals the cache size; each read nudges the reach
    /// towards the value at which it does.
    fn lru_hits(&mut self, bytes: u32, gap: Option<u64>, cache_size: u64) -> bool {
        let reach = self
            .lru_reach
            .min(cache_size.saturating_mul(MAX_REACH))
            .max(cache_size);
        let stay = gap.map_or(reach, |gap| gap.min(reach));
        let stay_ratio = stay / (cache_size / ONE).max(1);
        self.lru_reach = reach
            .saturating_add(bytes.into())
            .saturating_sub(stay_ratio.saturating_mul(bytes.into()) / ONE);
        stay < reach
    }
}
