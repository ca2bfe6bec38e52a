// SPDX-License-Identifier: GPL-2.0

//! Whether to store data that has not proved itself, and how much of the cache it may take.
//!
//! Both are learnt from what is read again. That shows in the history even for data that was not
//! stored, so a closed lane knows when to open. The history can be too short, and a restart loses
//! it, so the lane also opens a little at each start and as the hours pass.

use super::{
    types::Share,
    visit::{Marks, Visit},
};

/// The lane's least size, as a part of the cache.
const LEAST_SHARE: u64 = 16;
/// The bytes by which one byte of evidence moves its size.
const STEP: u64 = 8;
/// The same while the cache is filling, when nothing shows yet what a larger lane would cost.
const EARLY_STEP: u64 = 3;
/// The lane is open while one byte in so many comes back in time.
const PAYBACK: u64 = 8;
/// The part of the cache that a scan gets before it is taken for one.
const SCAN_SHARE: u64 = 3;
/// The part of the cache that a closed lane must earn to open, so that chance does not open it.
const OPENING_SHARE: u64 = 64;
/// The least allowance after a restart, as a part of the cache.
const RESTART_SHARE: u64 = 20;
/// What each period of the clock adds to the allowance: an eighth of the cache in a day.
const PERIOD_SHARE: u64 = 32;

/// A read, as far as the lane learns from it.
pub(super) struct Evidence {
    pub(super) bytes: u64,
    pub(super) hit: bool,
    pub(super) visit: Visit,
    pub(super) gap: Option<u64>,
    /// Its depth, if LRU would have hit.
    pub(super) depth: Option<u64>,
}

#[derive(Default)]
pub(super) struct Probation {
    size: u64,
    /// How much more may enter. Unproven misses use it up, and those that come back restore it.
    allowance: u64,
    /// The same, but restored more slowly while the write budget is low.
    thrifty_allowance: u64,
    /// How far the allowance may rise beyond the share of a scan.
    patience: u64,
    /// A running median of the gaps before second reads.
    usual_gap: u64,
}

impl Probation {
    pub(super) fn size(&self, cache: u64) -> u64 {
        self.size.max(cache / LEAST_SHARE).min(cache)
    }

    pub(super) fn is_open(&self, cache: u64) -> bool {
        self.allowance > cache / OPENING_SHARE
    }

    pub(super) fn is_affordable(&self, cache: u64) -> bool {
        self.thrifty_allowance > cache / OPENING_SHARE
    }

    /// Whether a victim that has been `idle` for so long is about to be read. A lane that wants the
    /// whole cache and more would otherwise evict everything just too soon.
    pub(super) fn should_wait(&self, idle: u64, cache: u64) -> bool {
        self.size > cache - cache / 8 && idle < self.usual_gap
    }

    pub(super) fn learn(&mut self, read: &Evidence, cache: u64, full: bool, budget: Share) {
        self.resize(read, cache, full);
        self.update_allowance(read, cache, budget);
    }

    /// Opens the lane after a restart, for as much as was found `waiting` in it.
    pub(super) fn restart(&mut self, waiting: u64, cache: u64, budget: Share) {
        self.allow(waiting.max(cache / RESTART_SHARE), 0, cache, budget);
    }

    pub(super) fn pass_periods(&mut self, count: u32, cache: u64, budget: Share) {
        let earned = (cache / PERIOD_SHARE).saturating_mul(count.into());
        self.allow(earned, 0, cache, budget);
    }

    /// Rewards a hit that has no history, but would have been proven by one. Only half of a
    /// segment's hits come before it leaves the lane, so each counts twice.
    pub(super) fn reward(&mut self, bytes: u64, cache: u64, budget: Share) {
        let grown = self.size(cache).saturating_add(2 * STEP * bytes);
        self.size = self.size.max(grown.min(cache / SCAN_SHARE));
        self.allow(2 * PAYBACK * bytes, 0, cache, budget);
    }

    /// Grows for second reads that LRU would have hit, and shrinks for reuse that is beyond LRU.
    fn resize(&mut self, read: &Evidence, cache: u64, full: bool) {
        let (size, Evidence { bytes, visit, .. }) = (self.size(cache), read);
        let was_reused = visit.before.has(Marks::READ_AGAIN);
        let is_second = !was_reused && visit.marks.has(Marks::READ_AGAIN);
        self.size = match read.depth {
            Some(_) if !was_reused && !read.hit => size.saturating_add(STEP * bytes),
            // A cache that is still filling hits everything, but can learn all the same.
            Some(_) if is_second && !full => size.saturating_add(EARLY_STEP * bytes),
            None if was_reused || read.hit && is_second => size.saturating_sub(STEP * bytes),
            _ => size,
        };
        if let (Some(gap), Some(_), true) = (read.gap, read.depth, is_second) {
            let reach = STEP * bytes;
            self.usual_gap = gap.clamp(
                self.usual_gap.saturating_sub(reach),
                self.usual_gap.saturating_add(reach),
            );
        }
    }

    fn update_allowance(&mut self, read: &Evidence, cache: u64, budget: Share) {
        let Evidence { bytes, visit, .. } = *read;
        let in_time = read.depth.is_some_and(|depth| depth < self.size(cache));
        let came_back = in_time && !visit.before.has(Marks::PROVEN);
        let earned = if came_back { PAYBACK * bytes } else { 0 };
        let is_candidate = !read.hit && !visit.marks.has(Marks::PROVEN);
        let spent = if is_candidate { bytes } else { 0 };

        // Batches that are each read twice look like scans at first.
        if in_time && visit.before.has(Marks::TURNED_AWAY) {
            self.patience = self.patience.saturating_add(bytes / 4).min(cache);
        } else if !self.is_open(cache) {
            self.patience = self.patience.saturating_sub(spent / 32);
        }
        self.allow(earned, spent, cache, budget);
    }

    fn allow(&mut self, earned: u64, spent: u64, cache: u64, budget: Share) {
        let most = (cache / SCAN_SHARE)
            .saturating_add(self.patience)
            .min(cache);
        for (allowance, earned) in [
            (&mut self.allowance, earned),
            (&mut self.thrifty_allowance, budget.of(earned)),
        ] {
            *allowance = (allowance.saturating_add(earned).saturating_sub(spent)).min(most);
        }
    }
}
