// SPDX-License-Identifier: GPL-2.0

//! Memory that an interrupt is done with, but that only a task may free.

use core::ptr::null_mut;
use kernel::sync::atomic::{Atomic, Relaxed};

/// The link by which a value waits in [`Leftovers`].
pub(super) struct Leftover {
    next: *mut Leftover,
    free: unsafe fn(*mut Leftover),
}

impl Leftover {
    /// `free` gets the link's address, and frees the value around it.
    pub(super) fn new(free: unsafe fn(*mut Leftover)) -> Self {
        Self {
            next: null_mut(),
            free,
        }
    }
}

/// Frees what was added when it is dropped.
///
/// # Invariants
///
/// It owns the values of the list that starts at the pointer.
pub(super) struct Leftovers(Atomic<*mut Leftover>);

impl Leftovers {
    pub(super) fn new() -> Self {
        Self(Atomic::new(null_mut()))
    }

    /// Callable in any context.
    ///
    /// # Safety
    ///
    /// This takes over the value around `leftover`, which any thread must be able to free.
    pub(super) unsafe fn add(&self, leftover: *mut Leftover) {
        // SAFETY: The link is ours. Only `drop` reads it, which comes after this borrow.
        unsafe { (*leftover).next = self.0.xchg(leftover, Relaxed) }
    }
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        let mut next = *self.0.get_mut();
        while !next.is_null() {
            let leftover = next;
            // SAFETY: By the type invariant it is ours, and it is not used once freed.
            unsafe {
                next = (*leftover).next;
                ((*leftover).free)(leftover);
            }
        }
    }
}
