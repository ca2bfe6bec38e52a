// SPDX-License-Identifier: GPL-2.0

//! KUnit suites for the store, and what they share.

mod assembly;
mod crashes;
mod disk;
mod format;
mod index;
mod memory;
mod pins;
mod rig;
mod scale;
mod windows;

/// A seeded generator, so that every run is the same.
#[derive(Clone)]
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 += 1;
        super::xxh64(&self.0.to_le_bytes(), 0)
    }

    fn below(&mut self, bound: usize) -> usize {
        self.next().checked_rem(bound as u64).unwrap_or(0) as usize
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }
}
