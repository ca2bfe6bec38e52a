// SPDX-License-Identifier: GPL-2.0

//! Error codes that the `kernel` crate has only from Linux 7.3 on.

use core::num::NonZeroI32;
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
    ELOOP,
    ENAMETOOLONG,
    ENODATA,
    ENOTUNIQ,
    EOPNOTSUPP,
    EPROTO,
    ESTALE
);
