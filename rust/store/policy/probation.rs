// SPDX-License-Identifier: GPL-2.0

//! Sizes the probation lane by comparing each read with what LRU would have done.
//!
//! A miss that LRU would have hit grows the lane, and a hit that LRU would have missed shrinks
//! it. All sizes and times are in bytes.

use super::{clock::Clock, history::Visit, stack::Stack};

/// A large lane makes the whole cache behave like LRU, so that gains and losses balance. Gains
/// must count for more, or a shuffled loop would never leave that state.
const SHRINK_WEIGHT: u64 = 2;
/// How far each byte that is read again moves the usual gap towards its own.
const GAP_PACE: u64 = 8;
/// Slow enough that a change or two of working set leaves the cache proof against a scan.
const DOUBTS_PER_TRUST: u64 = 4;

/// The size of the LRU to keep up with. It loses no space to segments and metadata.
fn lru_size(cache_size: u64) -> u64 {
    cache_size.saturating_add(cache_size / 8)
}

/// Reuse up to this depth is worth waiting for, at the price of storing only a part of the data.
fn deepest(cache_size: u64) -> u64 {
    cache_size.saturating_add(cache_size / 2)
}

/// How long ago a chunk was last read, by the data that has been read since.
#[derive(Clone, Copy, PartialEq)]
enum Reuse {
    WithinLru,
    JustBeyondLru,
    DistantOrNone,
}

/// The controller of the probation lane.
pub(super) struct Probation {
    stack: Stack,
    target: u64,
    /// Hits gained over LRU while the lane was at zero. Misses use them up before it grows.
    lead: u64,
    /// Follows the median gap of all but distant reuse.
    usual_gap: u64,
    /// The bytes missed since the lane last served a read or was last lacking.
    missed_in_vain: u64,
    /// How many of those were taken for a scan.
    doubted: u64,
    /// Added to a scan's share, because what was taken for one has been read again.
    trust: u64,
}

impl Probation {
    pub(super) fn new() -> Self {
        Self {
            stack: Stack::new(),
            target: 0,
            lead: 0,
            usual_gap: 0,
            missed_in_vain: 0,
            doubted: 0,
            trust: 0,
        }
    }

    /// Returns the bytes that the lane may hold.
    pub(super) fn room(&self, cache_size: u64) -> u64 {
        let scan_share = self.scan_share(cache_size);
        if self.missed_in_vain > scan_share {
            self.target.min(scan_share)
        } else {
            self.target
        }
    }

    /// How long data must have been idle before the lane displaces it. Any sooner, and a loop
    /// would evict each part just before reading it.
    pub(super) fn usual_gap(&self) -> u64 {
        self.usual_gap
    }

    pub(super) fn hit(
        &mut self,
        bytes: u32,
        visit: &Visit,
        in_lane: bool,
        cache_size: u64,
        clock: &Clock,
    ) {
        let reuse = self.observe(bytes, visit, cache_size, clock);
        if in_lane {
            self.missed_in_vain = 0;
        } else if reuse != Reuse::WithinLru {
            self.shrink(u64::from(bytes) * SHRINK_WEIGHT, cache_size);
        }
    }

    pub(super) fn miss(&mut self, bytes: u32, visit: &Visit, cache_size: u64, clock: &Clock) {
        let reuse = self.observe(bytes, visit, cache_size, clock);
        let bytes = u64::from(bytes);
        if reuse == Reuse::WithinLru {
            let step = take(bytes, &mut self.lead);
            self.target = self.target.saturating_add(step).min(cache_size);
            let wronged = bytes - take(bytes, &mut self.doubted);
            self.trust = self.trust.saturating_add(wronged / DOUBTS_PER_TRUST);
            self.missed_in_vain = 0;
            return;
        }
        if reuse == Reuse::JustBeyondLru {
            // With a smaller lane, it might still have been here.
            self.shrink(bytes / 2, cache_size);
        }
        self.missed_in_vain = self.missed_in_vain.saturating_add(bytes);
        if self.missed_in_vain > lru_size(cache_size) {
            // By now it is a scan, or a loop that LRU cannot hold: storing more is no use.
            (self.target, self.doubted, self.trust) = (0, 0, 0);
        } else if let Some(excess) = self.missed_in_vain.checked_sub(self.scan_share(cache_size)) {
            self.doubted = excess;
        }
    }

    /// Misses with no sign of reuse may be a scan, which must leave most of the cache alone.
    fn scan_share(&self, cache_size: u64) -> u64 {
        (cache_size / 3).saturating_add(self.trust)
    }

    fn shrink(&mut self, bytes: u64, cache_size: u64) {
        let step = take(bytes, &mut self.target);
        self.lead = self.lead.saturating_add(step).min(cache_size / 2);
    }

    fn observe(&mut self, bytes: u32, visit: &Visit, cache_size: u64, clock: &Clock) -> Reuse {
        let previous = visit.previous();
        let depth = previous.map_or(u64::MAX, |time| self.stack.depth(time, clock));
        self.stack.raise(bytes, previous, visit.began);
        self.stack.turn(cache_size, deepest(cache_size), clock);

        let Some(gap) = visit.gap.filter(|_| depth < deepest(cache_size)) else {
            return Reuse::DistantOrNone;
        };
        let step = u64::from(bytes) * GAP_PACE;
        self.usual_gap = gap
            .min(self.usual_gap.saturating_add(step))
            .max(self.usual_gap.saturating_sub(step));
        if depth < lru_size(cache_size) {
            Reuse::WithinLru
        } else {
            Reuse::JustBeyondLru
        }
    }
}

/// Takes as much of `amount` out of `account` as is there, and returns the rest of `amount`.
fn take(amount: u64, account: &mut u64) -> u64 {
    let taken = amount.min(*account);
    *account -= taken;
    amount - taken
}
