// SPDX-License-Identifier: GPL-2.0

//! What a plain LRU cache would hold: the yardstick for hits and for writes.
//!
//! It needs no list of its contents, only how much data was last read in each period of time.

use super::clock::Time;

const PERIODS: usize = 64;
/// A period ends once it holds this part of the cache.
const PERIOD_SHARE: u64 = 32;

#[derive(Clone, Copy, Default)]
struct Period {
    start: Time,
    bytes: u64,
}

pub(super) struct Lru {
    /// Newest first.
    periods: [Period; PERIODS],
}

impl Lru {
    pub(super) fn new() -> Self {
        Self {
            periods: [Period::default(); PERIODS],
        }
    }

    /// Moves `bytes` that were last read at `previous` to the front. If a cache of `size` still has
    /// them, returns their *depth*: how much other data has been read since.
    pub(super) fn read(
        &mut self,
        bytes: u64,
        previous: Option<Time>,
        now: Time,
        size: u64,
    ) -> Option<u64> {
        let depth = previous.and_then(|time| self.remove(bytes, time));
        if self.periods[0].bytes >= size / PERIOD_SHARE && self.periods[0].start < now {
            self.begin_period(now, size);
        }
        self.periods[0].bytes = self.periods[0].bytes.saturating_add(bytes);
        depth.filter(|&depth| depth < size)
    }

    fn remove(&mut self, bytes: u64, time: Time) -> Option<u64> {
        let mut depth = 0u64;
        for period in &mut self.periods {
            if period.start <= time {
                period.bytes = period.bytes.saturating_sub(bytes);
                return Some(depth.saturating_add(period.bytes / 2));
            }
            depth = depth.saturating_add(period.bytes);
        }
        None
    }

    /// Makes way by dropping the oldest period if the cache has lost it, or else by joining the two
    /// neighbours that hold least.
    fn begin_period(&mut self, start: Time, size: u64) {
        let sum = |periods: &[Period]| periods.iter().fold(0, |sum, p| p.bytes.saturating_add(sum));
        let pairs = self.periods.windows(2).map(sum).enumerate();
        let (gone, joined) = match pairs.min_by_key(|&(_, bytes)| bytes) {
            Some(pair) if sum(&self.periods[..PERIODS - 1]) < size => pair,
            _ => (PERIODS - 1, 0),
        };
        if let Some(older) = self.periods.get_mut(gone + 1) {
            older.bytes = joined;
        }
        self.periods.copy_within(..gone, 1);
        self.periods[0] = Period { start, bytes: 0 };
    }
}
