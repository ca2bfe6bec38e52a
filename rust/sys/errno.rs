// SPDX-License-Identifier: GPL-2.0

//! Error codes that the `kernel` crate has only from Linux 7.3 on, and errors in words.

use core::{fmt, num::NonZeroI32};
use kernel::error::Error;

/// The crate's own constructor for constants is private.
const fn error(code: u32) -> Error {
    assert!(code >= 1 && code <= kernel::bindings::MAX_ERRNO);
    // SAFETY: `Error` has one field, a `NonZeroI32`, and `transmute` checks that it is no larger.
    // Its invariant is the range just asserted.
    unsafe { core::mem::transmute::<NonZeroI32, Error>(NonZeroI32::new_unchecked(-(code as i32))) }
}

macro_rules! declare {
    ($($name:ident),+) => {
        $(pub(crate) const $name: Error = error(kernel::bindings::$name);)+
    };
}

declare!(
    EDQUOT,
    ELOOP,
    ENAMETOOLONG,
    ENODATA,
    ENOTUNIQ,
    EOPNOTSUPP,
    EPROTO,
    ESTALE
);

/// Shows an error in words, as the kernel has no `strerror`.
pub(crate) struct Cause(pub(crate) Error);

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use kernel::bindings as code;
        f.write_str(match self.0.to_errno().unsigned_abs() {
            code::EACCES => "access is denied",
            code::EAGAIN | code::EBUSY => "it is in use",
            code::EBADMSG | code::EUCLEAN => "the filesystem is damaged",
            code::EDQUOT => "the disk quota is used up",
            code::EEXIST => "something else has taken its name",
            code::EFBIG => "the file would be too large",
            code::EILSEQ => "the disk's integrity check failed",
            code::EINTR | code::ERESTARTSYS => "a signal interrupted it",
            code::EINVAL => "the request is not valid",
            code::EIO => "the disk reports an I/O error",
            code::EISDIR => "it is a directory",
            code::ELOOP => "a symlink is in the way",
            code::EMLINK => "its parent has too many subdirectories",
            code::ENAMETOOLONG => "the name is too long",
            code::ENFILE => "too many files are open",
            code::ENODATA => "the data is missing or unreadable",
            code::ENODEV | code::ENXIO => "the device is gone",
            code::ENOENT => "it does not exist",
            code::ENOKEY => "its encryption key is not loaded",
            code::ENOLINK | code::ENOTCONN | code::EREMOTEIO => "the device cannot be reached",
            code::ENOMEM => "memory is short",
            code::ENOSPC => "the filesystem has no space or no inodes left",
            code::ENOTDIR => "a part of the path is not a directory",
            code::ENOTEMPTY => "it is a directory with files in it",
            code::EOPNOTSUPP => "that is not supported",
            code::EPERM => "that is not permitted",
            code::EROFS => "the filesystem is read-only",
            code::ESTALE => "it has been removed or replaced",
            code::ETIMEDOUT => "the device did not answer in time",
            code::EXDEV => "something is mounted over it",
            _ => return write!(f, "the kernel reports the unexpected error {:?}", self.0),
        })
    }
}
