// SPDX-License-Identifier: GPL-2.0

//! Why a fill or a hit did not happen.

use crate::platform::prelude::*;
use core::ops::Range;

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

/// Bytes of a segment, from the first block that failed its checksum to the end of the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Damage {
    pub(crate) start: u32,
    pub(crate) end: u32,
}

impl Damage {
    /// Extends `known` to include this damage, which must lie after it.
    pub(crate) fn add_to(self, known: &mut Option<Self>) {
        known.get_or_insert(self).end = self.end;
    }

    /// The damaged part of `bytes` of a file, given that they are stored at `position` in the
    /// segment.
    pub(crate) fn within(self, bytes: &Range<u64>, position: u32) -> Range<u64> {
        let offset = |at: u32| {
            bytes
                .end
                .min(bytes.start + u64::from(at.saturating_sub(position)))
        };
        offset(self.start)..offset(self.end)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadError {
    Checksum(Damage),
    Io(Error),
    /// The data was evicted or dropped meanwhile.
    Gone,
    Memory,
    /// The read must go on in a thread that may wait. Callers of the store never get this.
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
pub(crate) enum Wait {
    Never,
    Allowed,
}

impl Wait {
    pub(crate) fn permit(self) -> Result<(), ReadError> {
        match self {
            Self::Allowed => Ok(()),
            Self::Never => Err(ReadError::WouldWait),
        }
    }
}

/// Whether a failed write may be the fault of the place that it went to.
pub(crate) fn may_be_bad_sector(error: Error) -> bool {
    // The block layer reports an error of the medium as `ENODATA`.
    error == EIO || error == ENODATA
}

pub(crate) fn is_for_want_of_space(error: Error) -> bool {
    error == ENOSPC || error == EDQUOT
}

/// Whether to count a failure against the disk, which an administrator might then replace.
pub(crate) fn blames_the_disk(error: Error) -> bool {
    // What a directory gives that was removed, replaced, locked or mounted over.
    let is_about_a_name = [
        EACCES, EBUSY, EISDIR, ELOOP, ENOENT, ENOTDIR, EPERM, ESTALE, EXDEV,
    ]
    .contains(&error);
    !(is_about_a_name || is_for_want_of_space(error) || error == ENOMEM)
}
