// SPDX-License-Identifier: GPL-2.0

//! How far a start has got, for other threads to see and to end.

use crate::platform::{
    atomic::{Atomic, Relaxed},
    prelude::*,
};
use core::ops::Range;

pub(crate) struct Progress {
    percent: Atomic<u32>,
    is_cancelled: Atomic<u32>,
}

impl Progress {
    pub(crate) fn new() -> Self {
        Self {
            percent: Atomic::new(0),
            is_cancelled: Atomic::new(0),
        }
    }

    pub(crate) fn percent(&self) -> u32 {
        self.percent.load(Relaxed)
    }

    pub(crate) fn cancel(&self) {
        self.is_cancelled.store(1, Relaxed);
    }

    /// Notes that `done` of `total` steps of a stage are done. The stage spans `percents` of the
    /// start. Fails with `EINTR` once cancelled.
    pub(super) fn report(&self, percents: Range<u32>, done: u64, total: u64) -> Result {
        let part = percents.len() as u64 * done.min(total) / total.max(1);
        self.percent.store(percents.start + part as u32, Relaxed);
        match self.is_cancelled.load(Relaxed) {
            0 => Ok(()),
            _ => Err(EINTR),
        }
    }
}
