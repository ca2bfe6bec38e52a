// SPDX-License-Identifier: GPL-2.0

//! What is remembered of a piece of a file.

use super::clock::{Clock, Time};

/// A set of facts about a piece.
#[derive(Clone, Copy, Default)]
pub(super) struct Marks(u8);

impl Marks {
    pub(super) const READ: Self = Self(1 << 0);
    /// It was read in more than one burst.
    pub(super) const READ_AGAIN: Self = Self(1 << 1);
    /// It came back soon enough to deserve the main lane.
    pub(super) const PROVEN: Self = Self(1 << 2);
    /// It missed, and probation was closed.
    pub(super) const TURNED_AWAY: Self = Self(1 << 3);
    /// It had to be stored: it was pinned or warmed, or its volume was below its reserve.
    pub(super) const CLAIMED: Self = Self(1 << 4);

    pub(super) fn has(self, mark: Self) -> bool {
        self.0 & mark.0 != 0
    }

    pub(super) fn set(&mut self, mark: Self, on: bool) {
        self.0 = (self.0 & !mark.0) | if on { mark.0 } else { 0 };
    }
}

/// The latest pass over a piece, however many requests it took.
#[derive(Clone, Copy, Default)]
pub(crate) struct Visit {
    /// When it began.
    tick: u32,
    /// The ticks since the visit before.
    gap: u32,
    /// How far it has got in the chunk.
    pub(super) last_block: u8,
    pub(super) marks: Marks,
    /// The marks that the visit before left.
    pub(super) before: Marks,
    /// More bits of the table's key, which would not fit beside this.
    pub(super) tag: u8,
}

impl Visit {
    /// Begins the visit that follows this one.
    pub(super) fn next(&self, clock: &Clock) -> Self {
        Self {
            tick: clock.tick_of(clock.now),
            gap: clock.tick_of(clock.now).wrapping_sub(self.tick),
            before: self.marks,
            ..*self
        }
    }

    pub(super) fn age(&self, clock: &Clock) -> u64 {
        clock.since_tick(self.tick)
    }

    pub(super) fn began(&self, clock: &Clock) -> Time {
        clock.now.saturating_sub(self.age(clock))
    }

    /// The bytes read between the start of the visit before, if any, and the start of this one.
    pub(super) fn gap(&self, clock: &Clock) -> Option<u64> {
        (self.before.has(Marks::READ)).then_some(clock.bytes_in(self.gap))
    }
}
