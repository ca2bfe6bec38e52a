// SPDX-License-Identifier: GPL-2.0

//! A sketch of LRU's stack: how much data was last read in each of a few periods.
//!
//! The *depth* of a moment is the amount of distinct data read since. LRU hits a chunk if the
//! depth of its previous visit is less than the size of the cache.

use super::clock::{Clock, Time, TICK};

const PERIODS: usize = 32;
/// A period ends once it holds this share of the cache.
const PERIODS_PER_CACHE: u64 = 16;
/// The fixed-point scale of a fraction.
const ONE: u64 = 256;

#[derive(Clone, Copy, Default)]
struct Period {
    start: Time,
    /// The data whose latest visit began in this period.
    bytes: u64,
}

/// The periods, newest first.
pub(super) struct Stack([Period; PERIODS]);

impl Stack {
    pub(super) fn new() -> Self {
        Self([Period::default(); PERIODS])
    }

    /// Returns `u64::MAX` for a moment that is too deep to be remembered.
    pub(super) fn depth(&self, time: Time, clock: &Clock) -> u64 {
        let (mut depth, mut end) = (0u64, clock.now());
        for period in &self.0 {
            if period.start <= time {
                let later = end.saturating_sub(time).saturating_mul(ONE);
                let share = later.checked_div(end.saturating_sub(period.start));
                return depth
                    .saturating_add((period.bytes / ONE).saturating_mul(share.unwrap_or(0)));
            }
            depth = depth.saturating_add(period.bytes);
            end = end.min(period.start);
        }
        u64::MAX
    }

    /// Moves `bytes` from the visit that began at `from`, if any, to the one that began at `to`.
    pub(super) fn raise(&mut self, bytes: u32, from: Option<Time>, to: Time) {
        if let Some(period) = from.and_then(|from| self.period_of(from)) {
            period.bytes = period.bytes.saturating_sub(bytes.into());
        }
        if let Some(period) = self.period_of(to) {
            period.bytes = period.bytes.saturating_add(bytes.into());
        }
    }

    /// Starts a new period if it is time to. Depths are kept up to `deepest` at least.
    pub(super) fn turn(&mut self, cache_size: u64, deepest: u64, clock: &Clock) {
        let [newest, .., _] = self.0;
        if newest.bytes <= cache_size / PERIODS_PER_CACHE {
            return;
        }
        // Visits are known by their tick, so a period must not start within one.
        let start = (clock.now() | (TICK - 1)).saturating_add(1);
        let spare = self.spare_period(deepest);
        let mut moving = Period { start, bytes: 0 };
        for period in self.0.iter_mut().take(spare + 1) {
            moving = core::mem::replace(period, moving);
        }
        if let Some(older) = self.0.get_mut(spare + 1) {
            older.bytes = older.bytes.saturating_add(moving.bytes);
        }
    }

    /// The oldest period if it is too deep to matter, or else the best to merge with the next.
    fn spare_period(&self, deepest: u64) -> usize {
        let [newer @ .., _] = &self.0;
        let bytes = newer.iter().map(|period| period.bytes);
        if bytes.fold(0, u64::saturating_add) >= deepest {
            return PERIODS - 1;
        }
        let pairs = self.0.iter().zip(self.0.iter().skip(1)).enumerate();
        pairs
            .min_by_key(|(_, (newer, older))| newer.bytes.saturating_add(older.bytes))
            .map_or(0, |(index, _)| index)
    }

    fn period_of(&mut self, time: Time) -> Option<&mut Period> {
        self.0.iter_mut().find(|period| period.start <= time)
    }
}
