// SPDX-License-Identifier: GPL-2.0

//! Hashes and random numbers.

use super::bindings;

/// The 64-bit xxHash of `data`.
pub(crate) fn xxh64(data: &[u8], seed: u64) -> u64 {
    // SAFETY: The pointer and the length are those of a slice.
    unsafe { bindings::xxh64(data.as_ptr().cast(), data.len(), seed) }
}

/// An unpredictable number.
pub(crate) fn random() -> u64 {
    // SAFETY: Callable at any time.
    unsafe { bindings::get_random_u64() }
}

/// A hash function in which nobody can aim for a collision, as its key is random.
pub(crate) struct KeyedHash([u64; 2]);

impl KeyedHash {
    pub(crate) fn new() -> Self {
        Self([random(), random()])
    }

    pub(crate) fn of(&self, tweak: u64, data: &[u8]) -> u64 {
        let [key0, key1] = self.0;
        // SAFETY: The pointer and the length are those of a slice.
        unsafe { bindings::larder_siphash(data.as_ptr().cast(), data.len(), key0, key1 ^ tweak) }
    }
}
