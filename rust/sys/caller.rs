// SPDX-License-Identifier: GPL-2.0

//! Who is making a request. Ids are those of the initial user namespace.

use super::bindings;
use kernel::prelude::*;

/// Whether the caller has `CAP_SYS_ADMIN`.
pub(crate) fn is_admin() -> bool {
    // SAFETY: Callable by any task.
    unsafe { bindings::capable(bindings::CAP_SYS_ADMIN as c_int) }
}

/// The effective user id.
pub(crate) fn user() -> u32 {
    // SAFETY: Callable by any task.
    unsafe { bindings::larder_caller_uid() }
}

pub(crate) fn is_in_group(group: u32) -> bool {
    // SAFETY: Callable by any task.
    unsafe { bindings::larder_caller_in_group(group) }
}
