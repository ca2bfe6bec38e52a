// SPDX-License-Identifier: GPL-2.0

//! The policy's time, which passes as bytes are read: an idle cache does not age.

/// Ticks scale with the segment, so that 32 bits span many times the largest cache.
const TICKS_PER_SEGMENT: u64 = 64;

/// A moment, in ticks.
pub(super) type Time = u64;

/// Counts the bytes read, hits and misses alike.
pub(super) struct Clock {
    now: Time,
    /// A tick is `1 << shift` bytes.
    shift: u32,
    bytes_into_tick: u64,
}

impl Clock {
    pub(super) fn new() -> Self {
        Self {
            now: 0,
            shift: 0,
            bytes_into_tick: 0,
        }
    }

    pub(super) fn set_segment_size(&mut self, bytes: u64) {
        self.shift = (bytes / TICKS_PER_SEGMENT).checked_ilog2().unwrap_or(0);
    }

    pub(super) fn advance(&mut self, bytes: u32) {
        let pending = self.bytes_into_tick.saturating_add(bytes.into());
        self.now = self.now.saturating_add(pending >> self.shift);
        self.bytes_into_tick = pending & ((1 << self.shift) - 1);
    }

    /// Returns a moment later than everything recorded so far.
    pub(super) fn next(&mut self) -> Time {
        self.now = self.now.saturating_add(1);
        self.now
    }

    pub(super) fn bytes(&self, ticks: u64) -> u64 {
        ticks.saturating_mul(1 << self.shift)
    }

    pub(super) fn bytes_since(&self, then: Time) -> u64 {
        self.bytes(self.now.saturating_sub(then))
    }

    /// The low half of the time, for tables where space counts.
    pub(super) fn stamp(&self) -> u32 {
        self.now as u32
    }

    /// The ticks since `stamp` was taken. Wrapping only makes a forgotten chunk look recent.
    pub(super) fn age(&self, stamp: u32) -> u32 {
        self.stamp().wrapping_sub(stamp)
    }

    /// The moment at which `stamp` was taken.
    pub(super) fn time_of(&self, stamp: u32) -> Time {
        self.now.saturating_sub(self.age(stamp).into())
    }
}
