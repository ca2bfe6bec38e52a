// SPDX-License-Identifier: GPL-2.0

//! A simulated disk and a model of what must survive on it, for the tests in cargo and in KUnit.

pub(crate) mod disk;
pub(crate) mod model;
pub(crate) mod rig;

/// A seeded generator, so that every run is the same.
#[derive(Clone)]
pub(crate) struct Random(pub(crate) u64);

impl Random {
    pub(crate) fn next(&mut self) -> u64 {
        self.0 += 1;
        crate::platform::xxh64(&self.0.to_le_bytes(), 0)
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.next().checked_rem(bound as u64).unwrap_or(0) as usize
    }

    pub(crate) fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }
}
