// SPDX-License-Identifier: GPL-2.0

//! What the policy and the store tell each other.

/// The last part of the write budget is kept for data that is read again, even if the cache has room.
pub(crate) const BUDGET_LAST_PART: u64 = 8;

/// The two kinds of segment that fills are appended to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    /// Data that found room or has proved itself.
    Main,
    /// Data that leaves first unless it is read again.
    Probation,
}

impl Lane {
    pub(crate) const ALL: [Self; 2] = [Self::Main, Self::Probation];
}

/// The part of a read or an extent that falls within one chunk, an aligned 1 MiB of one file.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    /// A well-mixed hash of the file's identity and the chunk's position.
    pub(crate) chunk: u64,
    /// The first 4 KiB block, counted from the start of the chunk.
    pub(crate) first_block: u8,
    pub(crate) bytes: u32,
}

impl Access {
    pub(super) fn last_block(&self) -> u8 {
        let last = u32::from(self.first_block) + self.bytes.saturating_sub(1) / 4096;
        last.try_into().unwrap_or(u8::MAX)
    }
}

/// Why data is not to be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Declined {
    /// What it would displace is worth more.
    Unwanted,
    /// It would be stored if more of the write budget were left.
    OverBudget,
}

/// A fraction from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Share(pub(super) u64);

impl Share {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const ALL: Self = Self(1024);

    /// Rounds down. Any part is all of nothing.
    pub(crate) fn new(part: u64, whole: u64) -> Self {
        let scale = whole / (u64::MAX / Self::ALL.0) + 1;
        let steps = (part.min(whole) / scale * Self::ALL.0).checked_div(whole / scale);
        steps.map_or(Self::ALL, Self)
    }

    /// Whether so much of the write budget is more than the part that is kept for reused data.
    pub(super) fn is_ample(self) -> bool {
        self > Self::new(1, BUDGET_LAST_PART)
    }

    pub(super) fn of(self, amount: u64) -> u64 {
        amount.saturating_mul(self.0) / Self::ALL.0
    }
}

/// The room that the store has.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    /// The bytes of data that the cache can hold.
    pub(crate) capacity: u64,
    /// The size of a segment in bytes.
    pub(crate) segment_size: u64,
    /// Whether storing more means evicting.
    pub(crate) full: bool,
    /// The bytes that the policy's tables may take.
    pub(crate) memory_limit: usize,
}
