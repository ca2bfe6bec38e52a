// SPDX-License-Identifier: GPL-2.0

//! The order in which segments are evicted: dead space first, then by when their data was last read.
//!
//! The first of each lane is the winner of a tournament. Match `n` is played between the `h`
//! segments before number `n` and the `h` from it on, where `h` is the lowest bit that is set in
//! `n`. So a new segment adds one match and disturbs no other. A change is passed up only as far
//! as its segment wins, which is two matches on average.
//!
//! A call that names an unknown segment does nothing.

use super::{
    clock::{Clock, Time},
    types::Lane,
};
use crate::platform::prelude::*;
use crate::store::memory::paged::Paged;

/// A segment counts as reused once this part of its data has been.
const REUSED_SHARE: u32 = 8;

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Unused,
    Open,
    Sealed,
    Victim,
}

/// The lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Empty,
    /// At most a third is live, and all of that is carried.
    Sparse,
    Used(Time),
}

#[derive(Clone, Copy, Default)]
struct Usage {
    state: State,
    on_probation: bool,
    /// The store has refused to evict it, so being sparse does not bring its turn forward.
    is_requeued: bool,
    /// When its bytes were last read, on average.
    used: Time,
    /// The tick of `used` when it was filled. Data that has no history counts as that old.
    filled: u32,
    stored: u32,
    dead: u32,
    /// The bytes that have proved themselves here.
    proven: u32,
    /// The bytes that are known to have been read more than once, or had a claim.
    reused: u32,
    pieces: u32,
}

impl Usage {
    fn rank(&self) -> Rank {
        match self.stored.saturating_sub(self.dead) {
            0 => Rank::Empty,
            live if live <= self.stored / 3 && !self.is_requeued => Rank::Sparse,
            _ => Rank::Used(self.used),
        }
    }

    /// The lane in which it waits to be evicted.
    fn lane(&self) -> Option<Lane> {
        match (self.state, self.rank()) {
            (State::Sealed, Rank::Used(_)) if self.on_probation => Some(Lane::Probation),
            (State::Sealed, _) => Some(Lane::Main),
            _ => None,
        }
    }

    /// How much `used` changes if the last read of `bytes` of its data moves by `time`.
    fn weigh(&self, time: u64, bytes: u32) -> u64 {
        let parts = (u64::from(self.stored) << 8) / u64::from(bytes.max(1));
        time.saturating_mul(1 << 8) / parts.max(1 << 8)
    }
}

#[derive(Clone, Copy, Default)]
struct Slot {
    segment: Usage,
    /// For each lane, the winner of the match with this number.
    winners: [Option<u32>; 2],
}

/// All segments of the cache.
pub(super) struct Victims {
    table: Paged<Slot>,
    bytes: u64,
    probation_bytes: u64,
    pieces: usize,
}

impl Victims {
    pub(super) fn new() -> Self {
        Self {
            table: Paged::new(),
            bytes: 0,
            probation_bytes: 0,
            pieces: 0,
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.table.memory()
    }

    /// The bytes in all segments, live or dead.
    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// About how many pieces all segments hold.
    pub(super) fn pieces(&self) -> usize {
        self.pieces
    }

    pub(super) fn used(&self, number: u32) -> Option<Time> {
        self.get(number).map(|segment| segment.used)
    }

    /// The bytes in sealed segments that are on probation.
    pub(super) fn probation_bytes(&self) -> u64 {
        self.probation_bytes
    }

    pub(super) fn is_reused(&self, number: u32) -> bool {
        (self.get(number)).is_some_and(|segment| segment.reused > segment.stored / REUSED_SHARE)
    }

    /// How long ago its data was stored, or last read before a restart.
    pub(super) fn since_filled(&self, number: u32, clock: &Clock) -> Option<u64> {
        Some(clock.since_tick(self.get(number)?.filled))
    }

    /// Whether the segment is mostly dead or long unread, so that any new data may replace it.
    pub(super) fn gives_way(&self, number: u32, long_ago: Time) -> bool {
        self.is_sparse(number) || self.used(number).is_some_and(|it| it < long_ago)
    }

    pub(super) fn stored_bytes(&self, number: u32) -> u32 {
        self.get(number).map_or(0, |segment| segment.stored)
    }

    pub(super) fn on_probation(&self, number: u32) -> bool {
        self.get(number).is_some_and(|segment| segment.on_probation)
    }

    pub(super) fn is_sparse(&self, number: u32) -> bool {
        (self.get(number)).is_some_and(|segment| segment.rank() <= Rank::Sparse)
    }

    pub(super) fn empty(&self) -> Option<u32> {
        (self.first(Lane::Main)).filter(|&number| self.rank(number) == Some(Rank::Empty))
    }

    /// The first of both lanes.
    pub(super) fn idlest(&self) -> Option<u32> {
        self.play(self.first(Lane::Probation), self.first(Lane::Main))
    }

    /// The next victim, given the bytes that the probation lane may hold.
    pub(super) fn next_victim(&self, probation_size: u64, long_ago: Time) -> Option<u32> {
        let idlest = self.idlest()?;
        if self.probation_bytes <= probation_size || self.gives_way(idlest, long_ago) {
            return Some(idlest);
        }
        self.first(Lane::Probation)
    }

    pub(super) fn add(&mut self, number: u32, lane: Lane) -> Result<(), AllocError> {
        self.remove(number);
        let index = number as usize;
        for new in self.table.len()..=index {
            self.table.push(Slot::default())?;
            if new > 0 {
                self.replay(new);
            }
        }
        let segment = &mut self.table.get_mut(index).ok_or(AllocError)?.segment;
        *segment = Usage {
            state: State::Open,
            on_probation: lane == Lane::Probation,
            ..Usage::default()
        };
        Ok(())
    }

    pub(super) fn set_lane(&mut self, number: u32, lane: Lane) {
        self.change(number, |segment| {
            segment.on_probation = lane == Lane::Probation
        });
    }

    pub(super) fn remove(&mut self, number: u32) {
        self.change(number, |segment| *segment = Usage::default());
    }

    /// Adds `bytes` that were last read at `used`.
    pub(super) fn stored(
        &mut self,
        number: u32,
        bytes: u32,
        pieces: u32,
        used: Time,
        clock: &Clock,
    ) {
        self.change(number, |segment| {
            segment.stored = segment.stored.saturating_add(bytes);
            segment.pieces = segment.pieces.saturating_add(pieces);
            segment.used += segment.weigh(used.saturating_sub(segment.used), bytes);
            segment.used -= segment.weigh(segment.used.saturating_sub(used), bytes);
            segment.filled = clock.tick_of(segment.used);
        });
    }

    pub(super) fn reuse(&mut self, number: u32, bytes: u32) {
        if let Some(Slot { segment, .. }) = self.table.get_mut(number as usize) {
            segment.reused = segment.reused.saturating_add(bytes);
        }
    }

    /// Sets what is known of a segment whose reads were not seen.
    pub(super) fn recall(&mut self, number: u32, used: Time, is_reused: bool, clock: &Clock) {
        self.change(number, |segment| {
            (segment.used, segment.filled) = (used, clock.tick_of(used));
            segment.reused = if is_reused { segment.stored } else { 0 };
            segment.on_probation = !is_reused;
        });
    }

    pub(super) fn released(&mut self, number: u32, bytes: u32) {
        self.change(number, |segment| {
            segment.dead = segment.dead.saturating_add(bytes);
        });
    }

    /// Counts `bytes` that are read again, after `gap` if that is known.
    pub(super) fn read(&mut self, number: u32, bytes: u32, gap: Option<u64>, clock: &Clock) {
        self.change(number, |segment| {
            let gap = gap.unwrap_or(clock.since_tick(segment.filled));
            segment.used += segment.weigh(gap, bytes).min(clock.since(segment.used));
        });
    }

    /// Counts `bytes` that have just become proven. With over half, the segment joins the main lane.
    pub(super) fn prove(&mut self, number: u32, bytes: u32) {
        self.change(number, |segment| {
            segment.proven = segment.proven.saturating_add(bytes);
            segment.on_probation &=
                segment.state == State::Open || segment.proven <= segment.stored / 2;
        });
    }

    pub(super) fn seal(&mut self, number: u32) {
        self.change(number, |segment| segment.state = State::Sealed);
    }

    /// Takes a segment out of the order, until it is requeued.
    pub(super) fn take(&mut self, number: u32) {
        self.change(number, |segment| segment.state = State::Victim);
    }

    pub(super) fn requeue(&mut self, number: u32, clock: &mut Clock) {
        self.change(number, |segment| {
            if segment.state != State::Open {
                (segment.state, segment.used) = (State::Sealed, clock.next());
                (segment.is_requeued, segment.on_probation) = (true, false);
            }
        });
    }

    /// Changes a segment, and with it the totals and the order.
    fn change(&mut self, number: u32, action: impl FnOnce(&mut Usage)) {
        let slot = self
            .table
            .get_mut(number as usize)
            .map(|slot| &mut slot.segment);
        let Some(segment) = slot.filter(|segment| segment.state != State::Unused) else {
            return;
        };
        let old = *segment;
        action(segment);
        let new = *segment;
        let waiting = |segment: Usage| match segment.lane() {
            Some(Lane::Probation) => u64::from(segment.stored),
            _ => 0,
        };
        self.probation_bytes = self.probation_bytes + waiting(new) - waiting(old);
        self.bytes = self.bytes + u64::from(new.stored) - u64::from(old.stored);
        self.pieces = self.pieces + new.pieces as usize - old.pieces as usize;

        let (len, mut half) = (self.table.len(), 1);
        while half < len {
            let game = (number as usize & !(2 * half - 1)) + half;
            if game < len && !self.replay(game).as_flattened().contains(&Some(number)) {
                break;
            }
            half *= 2;
        }
    }

    /// Plays a match again, and returns its winners before and after.
    fn replay(&mut self, game: usize) -> [[Option<u32>; 2]; 2] {
        let half = 1 << game.trailing_zeros();
        let winners = Lane::ALL.map(|lane| {
            let left = self.winner(game - half, half, lane);
            self.play(left, self.winner(game, half, lane))
        });
        let slot = self.table.get_mut(game);
        let before = slot.map(|slot| core::mem::replace(&mut slot.winners, winners));
        [before.unwrap_or_default(), winners]
    }

    fn play(&self, one: Option<u32>, other: Option<u32>) -> Option<u32> {
        (one.into_iter().chain(other)).min_by_key(|&number| self.rank(number))
    }

    /// The winner among `count` segments from `start` on. `count` is a power of two that divides
    /// `start`, and may reach beyond the table.
    fn winner(&self, start: usize, count: usize, lane: Lane) -> Option<u32> {
        let mut half = count / 2;
        while half > 0 {
            if let Some(slot) = self.table.get(start + half) {
                return slot.winners[lane as usize];
            }
            half /= 2;
        }
        (self.get(start as u32)?.lane()? == lane).then_some(start as u32)
    }

    fn first(&self, lane: Lane) -> Option<u32> {
        self.winner(0, self.table.len().next_power_of_two(), lane)
    }

    fn rank(&self, number: u32) -> Option<Rank> {
        self.get(number).map(Usage::rank)
    }

    fn get(&self, number: u32) -> Option<&Usage> {
        let segment = &self.table.get(number as usize)?.segment;
        (segment.state != State::Unused).then_some(segment)
    }
}
