// SPDX-License-Identifier: GPL-2.0

//! Notice of suspend, hibernation and resume.

use super::{
    bindings,
    memory::{gfp, NoFs},
};
use kernel::{error::to_result, prelude::*, sync::Arc, types::Opaque};

/// Something that must be quiet while the machine sleeps.
pub(crate) trait Sleeper: Send + Sync + 'static {
    /// Called with `true` before tasks are frozen, and with `false` once they run again.
    fn set_asleep(&self, asleep: bool);
}

#[repr(C)]
struct Inner<T> {
    block: Opaque<bindings::notifier_block>,
    target: Arc<T>,
}

/// A registered notifier.
///
/// # Invariants
///
/// The block in the box is registered.
pub(crate) struct Notifier<T>(KBox<Inner<T>>);

// SAFETY: Any thread may unregister the notifier, and `T` can be shared.
unsafe impl<T: Sleeper> Send for Notifier<T> {}

impl<T: Sleeper> Notifier<T> {
    pub(crate) fn register(target: Arc<T>) -> Result<Self> {
        let block = Opaque::new(bindings::notifier_block {
            notifier_call: Some(Self::notify_callback),
            ..Default::default()
        });
        let inner = KBox::new(Inner { block, target }, gfp())?;
        // SAFETY: The box stays in place until the block is unregistered.
        to_result(unsafe { bindings::larder_pm_register(inner.block.get()) })?;
        Ok(Self(inner))
    }

    /// # Safety
    ///
    /// Only for the kernel to call on the block made by `register`.
    unsafe extern "C" fn notify_callback(
        block: *mut bindings::notifier_block,
        event: c_ulong,
        _data: *mut c_void,
    ) -> c_int {
        let _nofs = NoFs::enter();
        // SAFETY: The block is the first field of `Inner`, which outlives its registration.
        let inner = unsafe { &*block.cast::<Inner<T>>() };
        inner.target.set_asleep(matches!(
            event as u32,
            bindings::PM_SUSPEND_PREPARE
                | bindings::PM_HIBERNATION_PREPARE
                | bindings::PM_RESTORE_PREPARE
        ));
        bindings::NOTIFY_OK as c_int
    }
}

impl<T> Drop for Notifier<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant it is registered. This waits for a running callback.
        unsafe { bindings::larder_pm_unregister(self.0.block.get()) }
    }
}
