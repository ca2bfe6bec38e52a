// SPDX-License-Identifier: GPL-2.0

//! `/dev/larder` and its requests. The `kernel` crate cannot make a device that all may open.
//!
//! C header: `include/uapi/linux/larder.h`

use super::{bindings, memory::gfp, module};
use core::mem::offset_of;
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    transmute::{AsBytes, FromBytes},
    types::Opaque,
    uaccess::UserSlice,
};

/// The argument of the requests about a file.
pub(crate) type FileRequest = bindings::larder_file_request;

/// The flag in [`FileRequest`] of a pinned file.
pub(crate) const FILE_PINNED: u32 = bindings::LARDER_FILE_PINNED;
/// The flag of a file that changed too recently to be stored.
pub(crate) const FILE_RECENT: u32 = bindings::LARDER_FILE_RECENT;

// SAFETY: The structure is all integers.
unsafe impl FromBytes for FileRequest {}
// SAFETY: The structure is all integers, with no padding.
unsafe impl AsBytes for FileRequest {}

/// What to do to a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileAction {
    Resident,
    Warm,
    Pin,
    Unpin,
    Evict,
}

/// Serves the requests. It is not called in a `NoFs` scope, as it reads network files.
pub(crate) trait Handler: Send + Sync + 'static {
    fn file(&self, action: FileAction, request: &mut FileRequest) -> Result;
    fn evict_volume(&self, id: u64) -> Result;
    fn sync(&self) -> Result;
}

/// Fails unless the caller has `CAP_SYS_ADMIN`.
pub(crate) fn require_admin() -> Result {
    // SAFETY: Callable by any task.
    let capable = unsafe { bindings::capable(bindings::CAP_SYS_ADMIN as c_int) };
    capable.then_some(()).ok_or(EPERM)
}

#[repr(C)]
struct Inner<H> {
    device: Opaque<bindings::miscdevice>,
    operations: bindings::file_operations,
    handler: Arc<H>,
}

/// The registered device. Dropping it waits until its files are closed.
///
/// # Invariants
///
/// The device in the box is registered.
pub(crate) struct Device<H>(KBox<Inner<H>>);

// SAFETY: Any thread may deregister the device, and `H` can be shared.
unsafe impl<H: Handler> Send for Device<H> {}
// SAFETY: A shared reference offers nothing.
unsafe impl<H: Handler> Sync for Device<H> {}

impl<H: Handler> Device<H> {
    pub(crate) fn register(
        name: &'static CStr,
        owner: &'static ThisModule,
        handler: Arc<H>,
    ) -> Result<Self> {
        let operations = bindings::file_operations {
            owner: owner.as_ptr(),
            unlocked_ioctl: Some(Self::ioctl_callback),
            compat_ioctl: bindings::compat_ptr_ioctl,
            ..Default::default()
        };
        let device = Opaque::uninit();
        let inner = KBox::new(
            Inner {
                device,
                operations,
                handler,
            },
            gfp(),
        )?;
        let device = bindings::miscdevice {
            minor: bindings::MISC_DYNAMIC_MINOR as c_int,
            name: name.as_char_ptr(),
            fops: &inner.operations,
            mode: 0o666,
            ..Default::default()
        };
        // SAFETY: The box is ours, and stays in place until the device is deregistered.
        to_result(unsafe {
            inner.device.get().write(device);
            bindings::misc_register(inner.device.get())
        })?;
        Ok(Self(inner))
    }

    /// # Safety
    ///
    /// Only for the kernel to call on a file of the device.
    unsafe extern "C" fn ioctl_callback(
        file: *mut bindings::file,
        command: c_uint,
        argument: c_ulong,
    ) -> c_long {
        static_assert!(offset_of!(Inner<()>, device) == 0);
        // SAFETY: Opening set the private data to the device, the first field of `Inner`. That
        // is freed only after the last file is closed.
        let inner = unsafe { &*(*file).private_data.cast::<Inner<H>>() };
        match Self::dispatch(&inner.handler, command, UserPtr::from_addr(argument)) {
            Ok(()) => 0,
            Err(error) => error.to_errno() as c_long,
        }
    }

    fn dispatch(handler: &H, command: c_uint, argument: UserPtr) -> Result {
        let action = match command {
            bindings::LARDER_RESIDENT => FileAction::Resident,
            bindings::LARDER_WARM => FileAction::Warm,
            bindings::LARDER_PIN => FileAction::Pin,
            bindings::LARDER_UNPIN => FileAction::Unpin,
            bindings::LARDER_EVICT => FileAction::Evict,
            bindings::LARDER_SYNC => return handler.sync(),
            bindings::LARDER_EVICT_VOLUME => {
                let id = UserSlice::new(argument, size_of::<u64>()).reader().read()?;
                return handler.evict_volume(id);
            }
            _ => return Err(ENOTTY),
        };
        let (mut reader, mut writer) =
            UserSlice::new(argument, size_of::<FileRequest>()).reader_writer();
        let mut request = reader.read()?;
        handler.file(action, &mut request)?;
        writer.write(&request)
    }
}

impl<H> Drop for Device<H> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, it is registered.
        unsafe { bindings::misc_deregister(self.0.device.get()) };
        // A file holds the module from before its first use of the box until after its last.
        module::wait_until_unused();
    }
}
