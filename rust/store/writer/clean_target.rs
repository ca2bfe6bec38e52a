// SPDX-License-Identifier: GPL-2.0

//! How many clean segments to have ready.

use crate::platform::{now, SECOND};

/// Enough for what fills take while the writer is busy with a commit or an eviction.
const PERIOD: u64 = SECOND;
const MOST: u64 = 32;

/// The segments that the logs have started lately.
#[derive(Default)]
pub(super) struct CleanTarget {
    period_began: u64,
    started_then: u64,
    in_last_period: u64,
    /// Whether there has been no room for them in this period.
    is_refused: bool,
}

impl CleanTarget {
    /// `started` counts the segments so far, and `most_open` comes from the cache's limits.
    pub(super) fn wanted(&mut self, started: u64, most_open: u64) -> u64 {
        let age = now().saturating_sub(self.period_began);
        let in_period = started - self.started_then;
        if age >= PERIOD {
            *self = Self {
                period_began: now(),
                started_then: started,
                in_last_period: in_period * PERIOD / age,
                is_refused: false,
            };
        }
        // A single new segment does not mean that the cache is being filled quickly.
        let recent = (started - self.started_then)
            .saturating_sub(1)
            .max(self.in_last_period);
        match self.is_refused {
            true => 0,
            false => recent.min(most_open.saturating_sub(1)).min(MOST),
        }
    }

    pub(super) fn refuse(&mut self) {
        self.is_refused = true;
    }
}
