// SPDX-License-Identifier: GPL-2.0

//! Wider read-ahead for sequential readers of cached data.
//!
//! NFS reads 128 KiB ahead, which is too little to keep a disk busy or to hide the time that
//! verifying takes. The kernel keeps a reader's window at the size that it was widened to.

use core::ops::Range;

const KIB: u64 = 1 << 10;
/// A smaller window has not grown yet, or is meant to be small.
pub(super) const NARROWEST: u64 = 64 * KIB;
/// From 2 MiB on, the kernel would make folios of two chunks, which miss unless both are cached.
const WIDTHS: [u64; 4] = [256 * KIB, 512 * KIB, 1024 * KIB, 1536 * KIB];
/// A window may be a quarter of what has been read. Two can be in flight when a reader stops, so at
/// most 50% more is read than was asked for.
const BYTES_TO_EARN_ONE: u64 = 4;
/// All must be cached this far ahead. A window cannot be narrowed again, and its large folios
/// miss whole for the smallest hole.
const HORIZON: u64 = 32 << 20;

/// A *run* is the windows of a file that have followed on from each other.
#[derive(Default)]
pub(super) struct ReadAheadState {
    /// The latest run.
    bytes: Range<u64>,
    /// The widest window so far. The kernel widens a window with single pages, which is slow, so no
    /// width is granted twice.
    granted: u64,
    /// How much wider than the kernel's own window that is.
    added: u64,
    last_len: u64,
    /// The bytes of earlier runs that have not been used to earn a wider window.
    saved: u64,
    /// A byte that was not cached, so that there is no need to look again before it.
    hole: u64,
}

impl ReadAheadState {
    /// Adds a window of a file of `size`. Returns a later end for it, if it has earned one and
    /// `first_hole` finds none in what lies ahead.
    ///
    /// A page fault does not tell the kernel how much the program wants. So if the file `is_mapped`,
    /// earlier runs count too, and a program that reads it in long pieces starts each one wide.
    pub(super) fn follow(
        &mut self,
        window: Range<u64>,
        size: u64,
        is_mapped: bool,
        first_hole: impl FnOnce(Range<u64>) -> Option<u64>,
    ) -> Option<u64> {
        if window.start != self.bytes.end {
            self.begin_run(window.start);
        }
        self.bytes.end = window.end;
        // The kernel has cut this window short, perhaps for lack of memory. It would add any
        // widening to the window's full size, which is not known here.
        let len = window.end - window.start;
        if len < core::mem::replace(&mut self.last_len, len) {
            return None;
        }
        let saved = if is_mapped { self.saved } else { 0 };
        let earned = (window.start - self.bytes.start).saturating_add(saved) / BYTES_TO_EARN_ONE;
        let width = WIDTHS.into_iter().rfind(|&width| width <= earned)?;
        let end = window.start.checked_add(width)?;
        if width <= self.granted || end <= window.end || end > size || window.start <= self.hole {
            return None;
        }
        if let Some(hole) = first_hole(window.start..size.min(window.start.saturating_add(HORIZON)))
        {
            self.hole = hole;
            return None;
        }
        (self.bytes.end, self.granted, self.last_len) = (end, width, width);
        self.added += end - window.end;
        Some(end)
    }

    fn begin_run(&mut self, start: u64) {
        // The last two windows may never have been looked at.
        let read = (self.bytes.end - self.bytes.start).saturating_sub(2 * self.last_len);
        let spent = self.added.saturating_mul(BYTES_TO_EARN_ONE);
        *self = Self {
            bytes: start..start,
            saved: self.saved.saturating_add(read).saturating_sub(spent),
            ..Self::default()
        };
    }
}

#[cfg(larder_kunit)]
#[kernel::prelude::kunit_tests(larder_read_ahead)]
mod tests {
    use super::*;

    const MIB: u64 = KIB << 10;

    /// Offers `bytes` in windows of 128 KiB that keep any width they are given, as the kernel's
    /// do, and returns the last width.
    fn stream(state: &mut ReadAheadState, bytes: Range<u64>, hole: u64) -> u64 {
        offer(state, bytes, false, hole)
    }

    fn offer(state: &mut ReadAheadState, mut bytes: Range<u64>, is_mapped: bool, hole: u64) -> u64 {
        let mut width = 128 * KIB;
        while !bytes.is_empty() {
            let window = bytes.start..bytes.start + width;
            let first_hole = |ahead: Range<u64>| ahead.contains(&hole).then_some(hole);
            let end = state.follow(window.clone(), u64::MAX, is_mapped, first_hole);
            width = end.unwrap_or(window.end) - window.start;
            bytes.start += width;
        }
        width
    }

    #[test]
    fn width_follows_what_has_been_read() {
        for (len, width) in [(1, 128), (2, 256), (4, 512), (6, 1024), (100, 1536)] {
            let last = stream(&mut ReadAheadState::default(), 0..len * MIB, u64::MAX);
            assert_eq!(last, width * KIB);
        }
    }

    #[test]
    fn a_jump_starts_again() {
        let mut state = ReadAheadState::default();
        stream(&mut state, 0..20 * MIB, u64::MAX);
        assert_eq!(stream(&mut state, 40 * MIB..42 * MIB, u64::MAX), 256 * KIB);
    }

    #[test]
    fn earlier_runs_of_a_mapped_file_pay_for_wider_windows() {
        for (piece, is_widened) in [(256 * KIB, false), (MIB, true), (4 * MIB, true)] {
            let (mut state, mut added) = (ReadAheadState::default(), 0);
            for start in (0..100).map(|number| number * 16 * MIB) {
                added += offer(&mut state, start..start + piece, true, u64::MAX) - 128 * KIB;
            }
            let has_doubled = added >= 90 * 128 * KIB;
            assert_eq!(has_doubled, is_widened);
            assert!(2 * added <= 100 * piece / 2);
        }
    }

    #[test]
    fn a_hole_ahead_stops_widening_until_it_is_passed() {
        for (len, hole, width) in [(20, 30, 128), (20, 35, 512), (40, 30, 1536)] {
            let last = stream(&mut ReadAheadState::default(), 0..len * MIB, hole * MIB);
            assert_eq!(last, width * KIB);
        }
    }

    #[test]
    fn a_hole_is_looked_for_once() {
        let (mut state, mut looks) = (ReadAheadState::default(), 0);
        for start in (0..20 * MIB).step_by(128 << 10) {
            state.follow(start..start + 128 * KIB, u64::MAX, false, |_| {
                looks += 1;
                Some(30 * MIB)
            });
        }
        assert_eq!(looks, 1);
    }

    #[test]
    fn a_trimmed_window_is_not_widened_again() {
        let mut state = ReadAheadState::default();
        stream(&mut state, 0..20 * MIB, u64::MAX);
        let start = state.bytes.end;
        for start in [start, start + MIB] {
            assert_eq!(
                state.follow(start..start + MIB, u64::MAX, false, |_| None),
                None
            );
        }
    }

    #[test]
    fn a_window_that_was_cut_short_is_not_widened() {
        let mut state = ReadAheadState::default();
        state.follow(0..MIB, u64::MAX, false, |_| None);
        assert_eq!(
            state.follow(MIB..MIB + 128 * KIB, u64::MAX, false, |_| None),
            None
        );
    }
}
