// SPDX-License-Identifier: GPL-2.0

//! What the policy and the store tell each other.

/// Where the policy's tables come from.
pub(crate) trait Memory {
    /// An owned array of fixed length.
    type Array<T>: core::ops::DerefMut<Target = [T]>;

    /// Allocates `len` default values, or returns `None` if memory is short.
    fn array<T: Default>(len: usize) -> Option<Self::Array<T>>;
}

/// The two kinds of segment that fills are appended to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// Data that found room or has proved itself.
    Main,
    /// Data that leaves first unless it is read again.
    Probation,
}

/// The part of a read that falls within one chunk, an aligned 1 MiB of one file.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    /// A well-mixed hash of the file's identity and the chunk's position.
    pub(crate) chunk: u64,
    /// The first 4 KiB block read, counted from the start of the chunk.
    pub(crate) first_block: u16,
    /// The number of blocks read.
    pub(crate) blocks: u16,
    /// The number of bytes read.
    pub(crate) bytes: u32,
}

/// The room that the store has.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The bytes of data that the cache can hold.
    pub(crate) capacity: u64,
    /// The size of a segment in bytes.
    pub(crate) segment_size: u64,
    /// Whether storing more means evicting.
    pub(crate) full: bool,
    /// The bytes that the policy's tables may take.
    pub(crate) memory_limit: usize,
}

/// A table could not grow.
pub(crate) struct NoMemory;
