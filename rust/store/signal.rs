// SPDX-License-Identifier: GPL-2.0

//! Wake-ups that cannot be missed.

use kernel::{
    new_condvar, new_spinlock,
    prelude::*,
    sync::{CondVar, CondVarTimeoutResult, SpinLock},
    time::msecs_to_jiffies,
};

/// Counts events. A waiter notes the count, checks its condition, and sleeps only if the count
/// has not moved since.
#[pin_data]
pub(crate) struct Signal {
    #[pin]
    count: SpinLock<u64>,
    #[pin]
    raised: CondVar,
}

impl Signal {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { count <- new_spinlock!(0), raised <- new_condvar!() })
    }

    pub(crate) fn count(&self) -> u64 {
        *self.count.lock()
    }

    pub(crate) fn raise(&self) {
        *self.count.lock() += 1;
        self.raised.notify_all();
    }

    /// Sleeps until the count is not `seen`, or for `timeout` nanoseconds. Fails on a signal,
    /// which kernel threads never get.
    pub(crate) fn wait(&self, seen: u64, timeout: Option<u64>) -> Result {
        let mut count = self.count.lock();
        let interrupted = match timeout {
            _ if *count != seen => false,
            None => self.raised.wait_interruptible(&mut count),
            Some(timeout) => {
                let millis = timeout.div_ceil(1_000_000).try_into().unwrap_or(u32::MAX);
                let jiffies = msecs_to_jiffies(millis);
                let result = self.raised.wait_interruptible_timeout(&mut count, jiffies);
                matches!(result, CondVarTimeoutResult::Signal { .. })
            }
        };
        if interrupted {
            Err(EINTR)
        } else {
            Ok(())
        }
    }
}
