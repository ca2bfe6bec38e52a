// SPDX-License-Identifier: GPL-2.0

//! The rules of admission as they stand at one moment. Given a chunk's history, they are all that it
//! takes to judge a miss, so that needs no lock on the model.

use super::{
    clock::Clock,
    history::History,
    types::{Access, Declined, Lane, Share},
    visit::{Marks, Visit},
};
use crate::platform::atomic::{Atomic, Relaxed};

/// Reads less than this part of the cache apart are one burst, which says nothing of later use.
pub(super) const BURST_SHARE: u64 = 32;
/// In a shuffled loop some data comes back early by chance. Few gaps are this much too short.
pub(super) const LOOP_MARGIN: u64 = 2;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReadKind {
    Hit,
    Miss,
    /// A miss that has to be stored, because of its `Claim`.
    Claimed,
}

/// What it takes to tell whether data that is read again has proved itself.
#[derive(Clone, Copy)]
pub(crate) struct Proof {
    pub(super) clock: Clock,
    /// The size of the cache.
    pub(super) cache: u64,
    /// Data is proven if the gap between two reads of it is shorter than this.
    pub(super) bar: u64,
    pub(super) is_probation_open: bool,
}

impl Proof {
    /// Enters a read in the history, and returns its visit.
    pub(crate) fn record(&self, history: &mut History, access: Access, kind: ReadKind) -> Visit {
        let is_closed = !self.is_probation_open;
        history.record(access, &self.clock, |visit, is_new| {
            let gap = (visit.gap(&self.clock)).filter(|&gap| gap > self.cache / BURST_SHARE);
            let marks = &mut visit.marks;
            if let Some(gap) = gap.filter(|_| is_new) {
                let may_loop = is_closed && marks.has(Marks::READ_AGAIN);
                let margin = if may_loop { LOOP_MARGIN } else { 1 };
                marks.set(Marks::PROVEN, gap.saturating_mul(margin) < self.bar);
                marks.set(Marks::READ_AGAIN, true);
            }
            let needs_probation = kind == ReadKind::Miss && !marks.has(Marks::PROVEN);
            marks.set(Marks::TURNED_AWAY, needs_probation && is_closed);
            marks.set(Marks::CLAIMED, kind == ReadKind::Claimed);
            marks.set(Marks::READ, true);
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub(crate) proof: Proof,
    /// What is left of the write budget.
    pub(super) budget: Share,
    /// Whether storing more costs no data that is worth keeping.
    pub(super) has_room: bool,
    pub(super) admits_to_probation: bool,
    pub(super) can_afford_probation: bool,
}

impl Rules {
    /// The lane for the data of a visit.
    pub(crate) fn lane_for(&self, visit: &Visit) -> Result<Lane, Declined> {
        let Proof {
            clock, cache, bar, ..
        } = &self.proof;
        let proven_gap = visit.gap(clock).filter(|_| visit.marks.has(Marks::PROVEN));
        let enters_main = |budget: Share| {
            proven_gap.is_some_and(|gap| gap < budget.of(*bar))
                || self.has_room && budget.is_ample()
        };
        // All the passes over a small set are one burst. It fits the lane even at its least size.
        let is_repeat = visit
            .gap(clock)
            .is_some_and(|gap| gap <= cache / BURST_SHARE);
        if visit.marks.has(Marks::CLAIMED) || enters_main(self.budget) {
            Ok(Lane::Main)
        } else if self.admits_to_probation && self.can_afford_probation
            || is_repeat && self.budget > Share::NONE
        {
            Ok(Lane::Probation)
        } else if self.admits_to_probation || is_repeat || enters_main(Share::ALL) {
            Err(Declined::OverBudget)
        } else {
            Err(Declined::Unwanted)
        }
    }

    /// Returns the lane for a fill that has arrived.
    ///
    /// It is judged anew, since the fills before it may have used up the idle victims.
    pub(crate) fn placement(
        &self,
        history: &mut History,
        access: Access,
    ) -> Result<Lane, Declined> {
        let latest = history.latest(access, &self.proof.clock);
        if let Some(Ok(lane)) = latest.map(|(_, visit)| self.lane_for(&visit)) {
            return Ok(lane);
        }
        // A fill need not start where its miss did. That is rare, so this may take longer.
        let (_, visit) = history
            .search(access, &self.proof.clock)
            .unwrap_or_default();
        self.lane_for(&visit)
    }

    /// Whether the latest read of some data was [`ReadKind::Claimed`].
    pub(super) fn was_claimed(&self, history: &mut History, access: Access) -> bool {
        let latest = history.latest(access, &self.proof.clock);
        latest.is_some_and(|(_, visit)| visit.marks.has(Marks::CLAIMED))
    }
}

/// [`Rules`] that any thread can read. A reader may get parts of two sets, which does no harm.
#[repr(align(64))]
pub(super) struct SharedRules([Atomic<u64>; 6]);

impl SharedRules {
    pub(super) fn new() -> Self {
        Self(core::array::from_fn(|_| Atomic::new(0)))
    }

    pub(super) fn set(&self, rules: &Rules) {
        let Proof {
            clock,
            cache,
            bar,
            is_probation_open,
        } = rules.proof;
        let flags = [
            is_probation_open,
            rules.has_room,
            rules.admits_to_probation,
            rules.can_afford_probation,
        ];
        let flags = (flags.iter().rev()).fold(0, |bits, &flag| (bits << 1) | u64::from(flag));
        let values = [
            clock.now,
            clock.tick_bits.into(),
            cache,
            bar,
            rules.budget.0,
            flags,
        ];
        (self.0.iter().zip(values)).for_each(|(place, value)| place.store(value, Relaxed));
    }

    pub(super) fn get(&self) -> Rules {
        let [now, tick_bits, cache, bar, budget, flags] =
            self.0.each_ref().map(|it| it.load(Relaxed));
        let [is_probation_open, has_room, admits_to_probation, can_afford_probation] =
            core::array::from_fn(|bit| (flags >> bit) & 1 != 0);
        let clock = Clock {
            now,
            tick_bits: tick_bits as u32,
        };
        Rules {
            proof: Proof {
                clock,
                cache,
                bar,
                is_probation_open,
            },
            budget: Share(budget),
            has_room,
            admits_to_probation,
            can_afford_probation,
        }
    }
}
