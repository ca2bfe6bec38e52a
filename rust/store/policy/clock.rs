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

    pub(super) fn advance(&mut self, bytes: u32) {
        self.now = self.now.saturating_add(bytes.into());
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

    /// The ticks since `tick`. Wrapping only makes a forgotten chunk look recent.
    pub(super) fn age(&self, tick: u32) -> u32 {
        self.tick().wrapping_sub(tick)
    }

    /// When `tick` started.
    pub(super) fn time_of(&self, tick: u32) -> Time {
        (self.now / TICK).saturating_sub(self.age(tick).into()) * TICK
    }
}
