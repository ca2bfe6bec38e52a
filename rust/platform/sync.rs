// SPDX-License-Identifier: GPL-2.0

//! Locks and wake-ups. The kernel's own must not move, so each of these has an allocation.

use crate::sys::memory::gfp;
use kernel::{
    alloc::AllocError,
    new_condvar, new_spinlock,
    prelude::*,
    sync::{self, CondVar, CondVarTimeoutResult, MutexGuard, SpinLock},
    time::msecs_to_jiffies,
};
use pin_init::pin_init_array_from_fn;

fn pinned<T>(init: impl PinInit<T>) -> Result<Pin<KBox<T>>, AllocError> {
    KBox::pin_init(init, gfp()).map_err(|_| AllocError)
}

/// Makes a [`Mutex`]. It is a macro so that each use has a lockdep class of its own.
macro_rules! new_mutex {
    ($value:expr) => {
        $crate::platform::prelude::Mutex::allocate(kernel::new_mutex!($value))
    };
}
pub(crate) use new_mutex;

pub(crate) struct Mutex<T>(Pin<KBox<sync::Mutex<T>>>);

impl<T> Mutex<T> {
    pub(crate) fn allocate(init: impl PinInit<sync::Mutex<T>>) -> Result<Self, AllocError> {
        pinned(init).map(Self)
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock()
    }
}

pub(crate) const SHARDS: usize = 64;

/// Makes [`Shards`] with one lockdep class, so no two may be locked together. The value is
/// evaluated for each.
macro_rules! new_shards {
    ($value:expr) => {
        $crate::platform::prelude::Shards::allocate(|| kernel::new_mutex!($value))
    };
}
pub(crate) use new_shards;

/// A table that is cut into parts with a lock each, so that CPUs seldom meet.
pub(crate) struct Shards<T> {
    parts: Pin<KBox<[sync::Mutex<T>; SHARDS]>>,
    changed: Pin<KBox<[CondVar; SHARDS]>>,
}

impl<T> Shards<T> {
    pub(crate) fn allocate<I: PinInit<sync::Mutex<T>>>(
        part: impl Fn() -> I,
    ) -> Result<Self, AllocError> {
        Ok(Self {
            parts: pinned(pin_init_array_from_fn(|_| part()))?,
            changed: pinned(pin_init_array_from_fn(|_| new_condvar!()))?,
        })
    }

    #[inline]
    pub(crate) fn lock(&self, key: u64) -> MutexGuard<'_, T> {
        self.parts[key as usize % SHARDS].lock()
    }

    /// Sleeps until `notify_all` for the same part, whose lock is given up meanwhile.
    pub(crate) fn wait<'a>(&self, key: u64, mut guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.changed[key as usize % SHARDS].wait(&mut guard);
        guard
    }

    pub(crate) fn notify_all(&self, key: u64) {
        self.changed[key as usize % SHARDS].notify_all();
    }
}

pub(crate) struct Condvar(Pin<KBox<CondVar>>);

impl Condvar {
    pub(crate) fn new() -> Result<Self, AllocError> {
        pinned(new_condvar!()).map(Self)
    }

    pub(crate) fn wait<'a, T>(&self, mut guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.0.wait(&mut guard);
        guard
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}

/// A wake-up that cannot be missed. A waiter notes the count of events, checks its condition, and
/// sleeps only if the count has not moved since.
pub(crate) struct Signal {
    count: Pin<KBox<SpinLock<u64>>>,
    raised: Condvar,
}

impl Signal {
    pub(crate) fn new() -> Result<Self, AllocError> {
        Ok(Self {
            count: pinned(new_spinlock!(0))?,
            raised: Condvar::new()?,
        })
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
        let (mut count, raised) = (self.count.lock(), &self.raised.0);
        let interrupted = match timeout {
            _ if *count != seen => false,
            None => raised.wait_interruptible(&mut count),
            Some(timeout) => {
                let millis = timeout.div_ceil(1_000_000).try_into().unwrap_or(u32::MAX);
                let jiffies = msecs_to_jiffies(millis);
                let result = raised.wait_interruptible_timeout(&mut count, jiffies);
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
