// SPDX-License-Identifier: GPL-2.0

//! The checksum of a block of file data.
//!
//! NH, the universal hash of UMAC and VMAC, reduces the block to 16 bytes under the cache's key.
//! That *digest* does not depend on the block's place, so it can be taken while the data is still
//! in the processor's cache. The checksum is the xxh64 of the digest, with the place as its seed.

use super::{
    codec::{Domain, Secret},
    layout::{BLOCK, CHECKSUM},
};
use crate::platform::xxh64;

pub(crate) type Digest = u128;

/// The words of a cache's key for [`digest`].
pub(crate) fn block_key(secret: Secret) -> impl ExactSizeIterator<Item = u64> {
    (0..BLOCK / 8).map(move |index| secret.seed(Domain::BlockKey, index.into()))
}

/// The digest of a whole block.
#[inline(never)]
pub(crate) fn digest(key: &[u64], block: &[u8]) -> Digest {
    // With a sum for each product of a step, the compiler adds in place and copies no register.
    const SUMS: usize = 4;
    let mut sums: [Digest; SUMS] = [0; SUMS];
    let steps = block
        .chunks_exact(16 * SUMS)
        .zip(key.chunks_exact(2 * SUMS));
    for (bytes, key) in steps {
        let word = |index: usize| {
            let bytes = bytes[8 * index..][..8].try_into().unwrap_or_default();
            u128::from(u64::from_le_bytes(bytes).wrapping_add(key[index]))
        };
        for (pair, sum) in sums.iter_mut().enumerate() {
            *sum = sum.wrapping_add(word(2 * pair).wrapping_mul(word(2 * pair + 1)));
        }
    }
    sums.into_iter().fold(0, Digest::wrapping_add)
}

/// How a segment's checksums are made. Its summary says which it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Algorithm {
    /// Of the block itself, as in versions 1 and 2. Such segments stay until they are evicted.
    Xxh64 = 0,
    Nh = 1,
}

/// Makes the checksums of one segment's data blocks.
#[derive(Clone, Copy)]
pub(crate) struct Checksummer {
    algorithm: Algorithm,
    seed: u64,
}

impl Checksummer {
    pub(crate) fn new(secret: Secret, sequence: u64, algorithm: Algorithm) -> Self {
        let seed = secret.seed(Domain::Data, sequence);
        Self { algorithm, seed }
    }

    /// The checksum of the whole block at byte `position` of the segment.
    pub(crate) fn of_block(self, key: &[u64], position: u32, block: &[u8]) -> [u8; CHECKSUM] {
        match self.algorithm {
            Algorithm::Xxh64 => self.seal(position, block),
            Algorithm::Nh => self.of_digest(position, digest(key, block)),
        }
    }

    /// The same for a new segment, given the block's digest.
    pub(crate) fn of_digest(self, position: u32, digest: Digest) -> [u8; CHECKSUM] {
        self.seal(position, &digest.to_le_bytes())
    }

    fn seal(self, position: u32, bytes: &[u8]) -> [u8; CHECKSUM] {
        xxh64(bytes, self.seed.wrapping_add(position.into())).to_le_bytes()
    }
}
