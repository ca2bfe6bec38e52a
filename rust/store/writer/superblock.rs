// SPDX-License-Identifier: GPL-2.0

//! Keeping the superblock's files up to date.

use super::{copies, recency};
use crate::platform::{now, prelude::*, SECOND};
use crate::store::{
    disk::Disk,
    error::is_for_want_of_space,
    format::{BadSegments, State, Totals},
    parts::Parts,
};

/// Hits alone should hardly ever cause a write.
const RECENCY_PERIOD: u64 = 3600 * SECOND;

pub(super) struct SuperblockFiles {
    /// The state that both files hold, if both are sound and of the current version.
    saved: Option<State>,
    /// These are saved with the recency.
    totals: Totals,
    /// The policy's clock when the recency was last saved, and when to look at it again.
    saved_clock: u64,
    next_recency: u64,
}

fn clock<D: Disk>(store: &Parts<D>) -> u64 {
    store.policy.with(|model| model.timeline().now)
}

impl SuperblockFiles {
    pub(super) fn new(state: &State, is_saved: bool) -> Self {
        Self {
            saved: is_saved.then_some(*state),
            totals: state.totals,
            saved_clock: 0,
            next_recency: now() + RECENCY_PERIOD,
        }
    }

    /// Notes that the recency has been loaded.
    pub(super) fn note_loaded<D: Disk>(&mut self, store: &Parts<D>, is_damaged: bool) {
        self.saved.take_if(|_| is_damaged);
        self.saved_clock = clock(store);
    }

    /// Has the next save include the recency and the totals.
    pub(super) fn expire_recency(&mut self) {
        self.next_recency = 0;
    }

    /// Writes the files, unless they have the current state and a recent recency already.
    pub(super) fn save<D: Disk>(&mut self, store: &Parts<D>, bad_segments: BadSegments) -> Result {
        if now() >= self.next_recency {
            self.saved.take_if(|_| clock(store) != self.saved_clock);
            (self.totals, self.next_recency) = (store.totals(), now() + RECENCY_PERIOD);
        }
        let state = State {
            bad_segments,
            budget_use: store.write_budget.to_save(),
            totals: self.totals,
        };
        if self.saved.take() != Some(state) {
            let clock = clock(store);
            let write = |recency: &[u8]| {
                store.health.watch(|| {
                    copies::write_superblock(&*store.disk, store.secret, &state, recency)
                })?;
                copies::count_both(store, copies::HEAD_SIZE + recency.len());
                Ok(())
            };
            // The cache can do without the recency if there is no memory or space for it.
            match write(&recency::encode(store).unwrap_or_default()) {
                Err(error) if is_for_want_of_space(error) => write(&[])?,
                written => written?,
            }
            self.saved_clock = clock;
        }
        self.saved = Some(state);
        Ok(())
    }
}
