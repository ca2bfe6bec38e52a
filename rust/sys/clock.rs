// SPDX-License-Identifier: GPL-2.0

//! The time of day, and sleeping.

use super::bindings;
use kernel::prelude::*;

/// Milliseconds since 1970.
pub(crate) fn wall_milliseconds() -> i64 {
    let mut time = bindings::timespec64::default();
    // SAFETY: `time` is writable.
    unsafe { bindings::ktime_get_real_ts64(&mut time) };
    time.tv_sec * 1000 + time.tv_nsec as i64 / 1_000_000
}

/// Seconds since 1970.
pub(crate) fn wall_seconds() -> u32 {
    (wall_milliseconds() / 1000).clamp(0, u32::MAX.into()) as u32
}

/// Fails with `EINTR` if a signal arrives first.
pub(crate) fn sleep(milliseconds: u32) -> Result {
    // SAFETY: Callable in any context that may sleep.
    let remaining = unsafe { bindings::msleep_interruptible(milliseconds) };
    (remaining == 0).then_some(()).ok_or(EINTR)
}
