// SPDX-License-Identifier: GPL-2.0

//! The credentials under which the cache's files are used.

use super::{bindings, inode::Inode};
use core::ptr::NonNull;
use kernel::{error::to_result, prelude::*};

/// Root's credentials, independent of any task's.
///
/// # Invariants
///
/// The pointer is a counted reference.
pub(crate) struct Credentials(NonNull<bindings::cred>);

// SAFETY: Credentials can be used and put from any thread.
unsafe impl Send for Credentials {}
// SAFETY: They change only in `new`.
unsafe impl Sync for Credentials {}

impl Credentials {
    /// With a `label`, they act under it, and create files labelled like `parent`.
    pub(super) fn new(label: &[u8], parent: &Inode) -> Result<Self> {
        // SAFETY: Callable in any context that may sleep.
        let raw = unsafe { bindings::larder_kernel_cred() };
        let this = Self(NonNull::new(raw).ok_or(ENOMEM)?);
        if label.is_empty() {
            return Ok(this);
        }
        let (len, mut secid) = (u32::try_from(label.len())?, 0);
        // SAFETY: The label is a slice of that length, `parent` is an inode, and the credentials
        // are not shared yet.
        unsafe {
            to_result(bindings::larder_secctx_to_secid(
                label.as_ptr(),
                len,
                &mut secid,
            ))?;
            if secid == 0 {
                return Err(EINVAL);
            }
            to_result(bindings::set_security_override(raw, secid))?;
            // Only the label is wanted from the parent, not its owner.
            let owner = ((*raw).fsuid, (*raw).fsgid);
            to_result(bindings::set_create_files_as(raw, parent.as_raw()))?;
            ((*raw).fsuid, (*raw).fsgid) = owner;
        }
        Ok(this)
    }

    /// Runs `action` with these credentials in place of the task's.
    pub(super) fn apply<T>(&self, action: impl FnOnce() -> T) -> T {
        // SAFETY: By the type invariant they stay alive until they are reverted below.
        let previous = unsafe { bindings::larder_override_creds(self.0.as_ptr()) };
        let result = action();
        // SAFETY: `previous` came from the override above, on this task.
        unsafe { bindings::larder_revert_creds(previous) };
        result
    }
}

impl Drop for Credentials {
    fn drop(&mut self) {
        // SAFETY: By the type invariant we own a reference.
        unsafe { bindings::larder_put_cred(self.0.as_ptr()) }
    }
}
