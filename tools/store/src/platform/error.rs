// SPDX-License-Identifier: GPL-2.0

//! Error codes, and the log.

use super::memory::AllocError;
use std::{fmt, io};

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

/// An errno.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Error(i32);

pub(crate) mod code {
    macro_rules! codes {
        ($($name:ident = $number:literal),*) => {
            $(pub(crate) const $name: super::Error = super::Error($number);)*
        };
    }

    codes! {
        EPERM = 1, ENOENT = 2, EINTR = 4, EIO = 5, EAGAIN = 11, ENOMEM = 12, EACCES = 13, EBUSY = 16,
        EXDEV = 18, ENOTDIR = 20, EISDIR = 21, EINVAL = 22, ENFILE = 23, ENOSPC = 28,
        ENAMETOOLONG = 36, ELOOP = 40, ENODATA = 61, EPROTO = 71, ESTALE = 116, EDQUOT = 122
    }
}

impl From<AllocError> for Error {
    fn from(_: AllocError) -> Self {
        code::ENOMEM
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.raw_os_error().map_or(code::EIO, Self)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", io::Error::from_raw_os_error(self.0))
    }
}

/// Shows an error in words.
pub(crate) struct Cause(pub(crate) Error);

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

/// Only tests show the log.
macro_rules! log {
    ($($message:tt)+) => {
        if cfg!(test) {
            eprint!($($message)+)
        }
    };
}
pub(crate) use log;
