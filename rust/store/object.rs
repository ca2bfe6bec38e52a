// SPDX-License-Identifier: GPL-2.0

//! One version of one cached file.

/// Stands for a file's volume and key in memory: 64 bits of a hash under a secret key. Two files
/// with one name take each other's place, but never get each other's data.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Name(pub(crate) u64);

impl Name {
    /// What the policy knows a chunk by. It outlasts the file's versions.
    pub(crate) fn chunk_key(&self, chunk: u32) -> u64 {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let stir = |value: u64| (value ^ (value >> 32)).wrapping_mul(GOLDEN_RATIO);
        stir(stir(stir(self.0.wrapping_add(chunk.into()))))
    }

    /// A number for spreading files evenly over queues.
    pub(crate) fn spread(&self) -> u64 {
        self.0 >> 32
    }
}

/// A copy of an object's fixed fields. It is not a reference: the index may drop the object at any
/// time.
#[derive(Clone, Copy)]
pub(crate) struct Object {
    pub(crate) name: Name,
    /// 64 further bits of hash, over the volume, the key and the stamp.
    pub(crate) check: u64,
    pub(crate) id: u64,
    pub(crate) size: u64,
    /// Its place in the table and in the objects file.
    pub(crate) slot: u32,
    /// The index's number for its volume.
    pub(crate) volume: u16,
}

impl Object {
    /// Smaller files are packed at any byte and read through the block cache. The data of these
    /// starts at block boundaries, and is read directly.
    pub(crate) const LARGE: u64 = 1 << 20;

    pub(crate) fn is_large(size: u64) -> bool {
        size >= Self::LARGE
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }
}

/// A chunk that has had data in a segment. Listing them lets eviction work without the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ChunkRef {
    pub(crate) slot: u32,
    pub(crate) chunk: u32,
}
