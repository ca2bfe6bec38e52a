// SPDX-License-Identifier: GPL-2.0

//! Per-CPU counters.

use super::bindings;
use kernel::prelude::*;

/// `N` counters that CPUs add to without sharing cache lines.
///
/// # Invariants
///
/// The pointer is an owned per-CPU allocation of `N` values.
pub(crate) struct Counters<const N: usize>(*mut u64);

// SAFETY: Per-CPU memory can be used and freed from any thread.
unsafe impl<const N: usize> Send for Counters<N> {}
// SAFETY: Additions are atomic on their own CPU, and sums only read.
unsafe impl<const N: usize> Sync for Counters<N> {}

impl<const N: usize> Counters<N> {
    pub(crate) fn new() -> Result<Self> {
        // A size that overflows does not compile.
        let size = size_of::<[u64; N]>();
        // SAFETY: Callable in any context that may sleep.
        let counters = unsafe { bindings::larder_counters_alloc(size) };
        (!counters.is_null()).then(|| Self(counters)).ok_or(ENOMEM)
    }

    #[inline]
    pub(crate) fn add(&self, index: usize, amount: u64) {
        if index < N {
            // SAFETY: By the type invariant, this is a per-CPU `u64`.
            unsafe { bindings::larder_counter_add(self.0.wrapping_add(index), amount) }
        }
    }

    pub(crate) fn sum(&self, index: usize) -> u64 {
        if index >= N {
            return 0;
        }
        // SAFETY: By the type invariant, this is a per-CPU `u64`.
        unsafe { bindings::larder_counter_sum(self.0.wrapping_add(index)) }
    }
}

impl<const N: usize> Drop for Counters<N> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the allocation is ours.
        unsafe { bindings::free_percpu(self.0.cast()) }
    }
}
