// SPDX-License-Identifier: GPL-2.0

//! How many writes to have under way at once.

use crate::platform::SECOND;

const FIRST: u64 = 4;
const MOST: u64 = 128;
/// The depth is kept to what the disk writes in this time, since hits queue behind those writes.
const TARGET: u64 = 7 * SECOND / 10;
/// A commit waits for the disk several times over, so other writes get only this part meanwhile.
const SHARE_BESIDE_COMMIT: u64 = 7;

pub(super) struct Depth {
    /// The writes that the disk does in [`TARGET`].
    fitting: u64,
    depth: u64,
}

impl Depth {
    pub(super) fn new() -> Self {
        Self {
            fitting: FIRST,
            depth: FIRST,
        }
    }

    pub(super) fn get(&self) -> u64 {
        self.depth
    }

    /// The depth that the disk has shown that it could take, whether or not that was ever needed.
    pub(super) fn proven(&self) -> u64 {
        self.fitting.clamp(1, MOST)
    }

    /// The depth for data that a commit under way does not cover. On a slow disk it is 0.
    pub(super) fn beside_commit(&self) -> u64 {
        self.depth.min(self.fitting / SHARE_BESIDE_COMMIT)
    }

    /// Learns from a write that took so long, and was the `nth` under way when it began.
    pub(super) fn learn(&mut self, nth: u64, was_limited: bool, took: u64) {
        let fitting = nth * TARGET / took.max(1);
        // With room to spare, a write shows only that no fewer would have fitted.
        if was_limited || took > TARGET / 7 * 8 {
            self.fitting = fitting;
            self.depth = fitting.min(self.depth + 2).clamp(1, MOST);
        } else {
            self.fitting = self.fitting.max(fitting);
        }
    }
}
