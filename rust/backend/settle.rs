// SPDX-License-Identifier: GPL-2.0

//! Keeps a file out of the cache while it could still change without moving a timestamp.
//!
//! A second change within one tick of a coarse clock moves none. Nor does a second store to a mapped
//! page, until the server has written that page back.

use kernel::sync::atomic::{Atomic, Relaxed};

/// Linux writes a dirty page back after 30 s, and looks for such pages every 5 s.
pub(crate) const DEFAULT_SECONDS: u32 = 35;
pub(crate) const MAX_SECONDS: u32 = 86_400;
/// Volumes that share a slot only wait less for files whose times are in the future.
const SLOTS: usize = 64;

/// This machine's two clocks, in milliseconds.
#[derive(Clone, Copy)]
pub(super) struct Clocks {
    pub(super) wall: i64,
    pub(super) monotonic: i64,
}

pub(crate) struct Settle {
    seconds: Atomic<u32>,
    /// For the volumes of each slot, how far the server's clock is known to be ahead of our
    /// monotonic one. It has reached every change time that it has reported.
    server_lead: [Atomic<i64>; SLOTS],
}

fn milliseconds((seconds, nanoseconds): (i64, u32)) -> i64 {
    let fraction = nanoseconds.div_ceil(1_000_000);
    seconds.saturating_mul(1000).saturating_add(fraction.into())
}

impl Settle {
    pub(super) fn new(seconds: u32) -> Self {
        Self {
            seconds: Atomic::new(seconds),
            server_lead: core::array::from_fn(|_| Atomic::new(i64::MIN)),
        }
    }

    pub(crate) fn seconds(&self) -> u32 {
        self.seconds.load(Relaxed)
    }

    pub(crate) fn set_seconds(&self, seconds: u32) {
        self.seconds.store(seconds, Relaxed);
    }

    /// Whether a file with these modification and change times is too recent to store.
    pub(super) fn is_recent(&self, volume_key: &[u8], times: [(i64, u32); 2], now: Clocks) -> bool {
        let [modified, changed] = times.map(milliseconds);
        let age = if changed > now.wall {
            self.age_by_server(volume_key, changed, now)
        } else if modified > now.wall {
            // It was set by hand, which moved the change time.
            now.wall.saturating_sub(changed)
        } else {
            now.wall.saturating_sub(changed.max(modified))
        };
        age < i64::from(self.seconds()) * 1000
    }

    /// The least age that a change can have whose time is in our future.
    fn age_by_server(&self, volume_key: &[u8], changed: i64, now: Clocks) -> i64 {
        let mix = |hash: usize, &byte: &u8| hash.wrapping_mul(31).wrapping_add(byte.into());
        let known = &self.server_lead[volume_key.iter().fold(0, mix) % SLOTS];
        let lead = changed.saturating_sub(now.monotonic);
        // Losing a race leaves a smaller lead, and so only a longer wait.
        let greatest = known.load(Relaxed).max(lead);
        known.store(greatest, Relaxed);
        greatest.saturating_sub(lead)
    }
}

#[cfg(larder_kunit)]
#[kernel::prelude::kunit_tests(larder_settle)]
mod tests {
    use super::*;

    const START: i64 = 1_000_000;

    /// Whether times that are given relative to the start are recent, `elapsed` seconds later.
    fn is_recent(settle: &Settle, volume: &[u8], times: [i64; 2], elapsed: i64) -> bool {
        let now = Clocks {
            wall: (START + elapsed) * 1000,
            monotonic: elapsed * 1000,
        };
        settle.is_recent(
            volume,
            times.map(|time| (START.saturating_add(time), 0)),
            now,
        )
    }

    #[test]
    fn the_later_time_counts() {
        let settle = Settle::new(35);
        for times in [[0, 0], [-100, 0], [0, -100]] {
            assert!(is_recent(&settle, b"a", times, 34));
            assert!(!is_recent(&settle, b"a", times, 35));
        }
    }

    #[test]
    fn zero_turns_it_off() {
        for times in [[0, 0], [500, 500]] {
            assert!(!is_recent(&Settle::new(0), b"a", times, 0));
        }
    }

    #[test]
    fn a_future_modification_time_plays_no_part() {
        let settle = Settle::new(35);
        assert!(is_recent(&settle, b"a", [9000, 0], 34));
        assert!(!is_recent(&settle, b"a", [9000, 0], 35));
    }

    #[test]
    fn a_future_change_ages_from_its_first_sight() {
        for ahead in [9000, i64::MAX] {
            let settle = Settle::new(35);
            assert!(is_recent(&settle, b"a", [ahead; 2], 10));
            assert!(is_recent(&settle, b"a", [ahead; 2], 44));
            assert!(!is_recent(&settle, b"a", [ahead; 2], 45));
        }
    }

    #[test]
    fn a_server_that_is_ahead_has_its_own_clock() {
        let settle = Settle::new(35);
        assert!(is_recent(&settle, b"a", [9000; 2], 0));
        assert!(!is_recent(&settle, b"a", [8965; 2], 0));
        assert!(is_recent(&settle, b"a", [9090; 2], 100));
        assert!(is_recent(&settle, b"b", [5000; 2], 100));
    }
}
