// SPDX-License-Identifier: GPL-2.0

//! Sizes the probation lane by comparing each read with what LRU would have done.
//!
//! A miss that LRU would have hit grows the lane, and a hit that LRU would have missed shrinks
//! it. All sizes and times are in bytes.

/// The fixed-point scale of a ratio.
const ONE: u64 = 256;
/// The longest that LRU is believed to keep a chunk, in cache sizes.
const MAX_REACH: u64 = 64;
/// A large lane makes the whole cache behave like LRU, so that gains and losses balance. Gains
/// must count for more, or a shuffled loop would never leave that state.
const SHRINK_WEIGHT: u64 = 2;

/// The controller of the probation lane's size.
pub(super) struct Probation {
    target: u64,
    /// Hits gained over LRU while the lane was at zero. Misses use them up before it grows.
    lead: u64,
    /// The longest gap between visits at which LRU would still hit.
    lru_reach: u64,
    /// The bytes missed since the lane last served a read or was last lacking.
    missed_in_vain: u64,
}

impl Probation {
    pub(super) fn new() -> Self {
        Self {
            target: 0,
            lead: 0,
            lru_reach: 0,
            missed_in_vain: 0,
        }
    }

    /// Returns the bytes that the lane may hold.
    pub(super) fn room(&self, cache_size: u64) -> u64 {
        // Misses with no sign of reuse may be a scan, which must leave most of the cache alone.
        let scan_share = cache_size / 3;
        if self.missed_in_vain > scan_share {
            self.target.min(scan_share)
        } else {
            self.target
        }
    }

    pub(super) fn hit(&mut self, bytes: u32, gap: Option<u64>, in_lane: bool, cache_size: u64) {
        let lru_hits = self.lru_hits(bytes, gap, cache_size);
        if in_lane {
            self.missed_in_vain = 0;
        } else if !lru_hits {
            let step = take(u64::from(bytes) * SHRINK_WEIGHT, &mut self.target);
            self.lead = self.lead.saturating_add(step).min(cache_size / 2);
        }
    }

    pub(super) fn miss(&mut self, bytes: u32, gap: Option<u64>, cache_size: u64) {
        if self.lru_hits(bytes, gap, cache_size) {
            let step = take(bytes.into(), &mut self.lead);
            self.target = self.target.saturating_add(step).min(cache_size);
            self.missed_in_vain = 0;
        } else {
            self.missed_in_vain = self.missed_in_vain.saturating_add(bytes.into());
            // By now it is a scan, or a loop that LRU cannot hold: storing more is no use.
            if self.missed_in_vain > cache_size {
                self.target = 0;
            }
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

/// Takes as much of `amount` out of `account` as is there, and returns the rest of `amount`.
fn take(amount: u64, account: &mut u64) -> u64 {
    let taken = amount.min(*account);
    *account -= taken;
    amount - taken
}
