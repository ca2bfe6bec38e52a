// SPDX-License-Identifier: GPL-2.0

//! Notices `fallocate()` on NFS files, which the client keeps from the cache. See `fallocate.c`.

use super::bindings;
use core::ptr::NonNull;
use kernel::{error::to_result, prelude::*};

/// While this exists, such a call retires the file's data in one cache.
pub(super) struct FallocateWatch(());

impl FallocateWatch {
    pub(super) fn register(cache: NonNull<bindings::fscache_cache>) -> Result<Self> {
        // SAFETY: The pointer is only compared, and `drop` ends the watch.
        to_result(unsafe { bindings::larder_watch_fallocate(cache.as_ptr()) })?;
        Ok(Self(()))
    }
}

impl Drop for FallocateWatch {
    fn drop(&mut self) {
        // SAFETY: The one watch that there can be is ours. This waits for running probes.
        unsafe { bindings::larder_unwatch_fallocate() }
    }
}
