// SPDX-License-Identifier: GPL-2.0

//! Why a fill or a hit did not happen.

use crate::platform::prelude::*;

/// Why data was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// There is no room in memory until the writer makes progress.
    Busy,
    /// It is of a version that has been dropped.
    Stale,
    Memory,
    Space,
    Disk,
}

impl From<AllocError> for Refusal {
    fn from(_: AllocError) -> Self {
        Self::Memory
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Busy | Refusal::Stale => EAGAIN,
            Refusal::Memory => ENOMEM,
            Refusal::Space => ENOSPC,
            Refusal::Disk => EIO,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadError {
    Checksum,
    Io(Error),
    /// The data was evicted or dropped meanwhile.
    Gone,
    Memory,
    /// Only between the steps of a read.
    WouldWait,
}

impl From<AllocError> for ReadError {
    fn from(_: AllocError) -> Self {
        Self::Memory
    }
}

impl From<Error> for ReadError {
    fn from(error: Error) -> Self {
        if error == ENOMEM {
            Self::Memory
        } else {
            Self::Io(error)
        }
    }
}

/// Whether this thread may wait for the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Never,
    Allowed,
}

impl Wait {
    pub(super) fn permit(self) -> Result<(), ReadError> {
        match self {
            Self::Allowed => Ok(()),
            Self::Never => Err(ReadError::WouldWait),
        }
    }
}

pub(super) fn is_for_want_of_space(error: Error) -> bool {
    error == ENOSPC || error == EDQUOT
}
