// SPDX-License-Identifier: GPL-2.0

//! The policy's time, which passes as bytes are read: an idle cache does not age.

/// Tables keep time in ticks. 32 bits of them span sixteen times the largest cache.
pub(super) const TICK: u64 = 256 << 10;

/// A moment: the bytes read before it.
pub(super) type Time = u64;

/// Counts the bytes read, hits and misses alike.
pub(super) struct Clock {
    now: Time,
}

impl Clock {
    pub(super) fn new() -> Self {
        Self { now: 0 }
    }

    pub(super) fn now(&self) -> Time {
        self.now
    }

    pub(super) fn advance(&mut self, bytes: u64) {
        self.now = self.now.saturating_add(bytes);
    }

    /// Returns a moment later than everything recorded so far.
    pub(super) fn next(&mut self) -> Time {
        self.advance(1);
        self.now
    }

    pub(super) fn since(&self, then: Time) -> u64 {
        self.now.saturating_sub(then)
    }

    /// The current tick, for tables where space counts.
    pub(super) fn tick(&self) -> u32 {
        (self.now / TICK) as u32
    }

    /// The bytes read since `tick` started. Wrapping only makes forgotten data look recent.
    pub(super) fn since_tick(&self, tick: u32) -> u64 {
        u64::from(self.tick().wrapping_sub(tick)) * TICK + self.now % TICK
    }
}
