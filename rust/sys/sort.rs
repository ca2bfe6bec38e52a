// SPDX-License-Identifier: GPL-2.0

//! The kernel's sort, which unlike `core`'s uses little stack and lets other tasks run.

use super::bindings;
use kernel::prelude::*;

/// Sorts `items` by ascending `key`. Equal ones end up in any order.
pub(crate) fn by_key<T, K: Fn(&T) -> u64>(items: &mut [T], key: K) {
    /// # Safety
    ///
    /// The arguments must point to two `T` and a `K`.
    unsafe extern "C" fn compare_callback<T, K: Fn(&T) -> u64>(
        left: *const c_void,
        right: *const c_void,
        key: *const c_void,
    ) -> c_int {
        // SAFETY: By the function's requirements.
        let (left, right, key) = unsafe { (&*left.cast(), &*right.cast(), &*key.cast::<K>()) };
        key(left).cmp(&key(right)) as c_int
    }
    let (base, len, key) = (
        items.as_mut_ptr().cast(),
        items.len(),
        (&raw const key).cast(),
    );
    // SAFETY: The array is a slice of `T`, whose values can be swapped byte by byte.
    unsafe {
        bindings::sort_r_nonatomic(
            base,
            len,
            size_of::<T>(),
            Some(compare_callback::<T, K>),
            None,
            key,
        )
    }
}
