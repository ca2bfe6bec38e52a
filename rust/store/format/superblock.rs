// SPDX-License-Identifier: GPL-2.0

//! The two structures in the superblock's file.

use super::{
    codec::{Decoder, Domain, Encoder, Secret},
    layout::SECTOR,
};

/// The format version that this code writes, and the newest that it reads.
pub(crate) const VERSION: u32 = 3;
const KNOWN_INCOMPATIBLE_FEATURES: u64 = 0;
const MAGIC: [u8; 8] = *b"LARDERSB";

/// What identifies a cache. Every version keeps its size and the fields up to the masks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Superblock {
    /// The format version.
    pub(crate) version: u32,
    /// Features that code which does not know them may ignore.
    pub(crate) compatible_features: u64,
    /// Features that code which does not know them must refuse.
    pub(crate) incompatible_features: u64,
    /// The seed of all other checksums.
    pub(crate) secret: Secret,
}

impl Superblock {
    /// Bytes in a superblock.
    pub(crate) const SIZE: usize = 64;

    /// The superblock of a new cache.
    pub(crate) fn new(secret: Secret) -> Self {
        Self {
            version: VERSION,
            compatible_features: 0,
            incompatible_features: 0,
            secret,
        }
    }

    /// Returns `None` for a damaged superblock.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Decoder::verified(bytes.get(..Self::SIZE)?, 0)?;
        if fields.array()? != MAGIC {
            return None;
        }
        Some(Self {
            version: fields.u32()?,
            compatible_features: fields.u64()?,
            incompatible_features: fields.u64()?,
            secret: Secret(fields.u64()?),
        })
    }

    /// Whether this code may use the cache.
    pub(crate) fn is_supported(&self) -> bool {
        self.version <= VERSION && self.incompatible_features & !KNOWN_INCOMPATIBLE_FEATURES == 0
    }

    /// The bytes of the superblock.
    pub(crate) fn encode(&self) -> Option<[u8; Self::SIZE]> {
        let mut out = [0; Self::SIZE];
        Encoder::seal(&mut out, 0, |fields| {
            fields.put(&[
                &MAGIC,
                &self.version.to_le_bytes(),
                &self.compatible_features.to_le_bytes(),
                &self.incompatible_features.to_le_bytes(),
                &self.secret.0.to_le_bytes(),
            ])
        })?;
        Some(out)
    }
}

/// What the cache remembers about its disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct State {
    pub(crate) bad_segments: BadSegments,
    pub(crate) budget_use: BudgetUse,
    pub(crate) totals: Totals,
}

impl State {
    /// Where it lies in the superblock's file.
    pub(crate) const POSITION: usize = SECTOR;
    pub(crate) const SIZE: usize = SECTOR;
    /// That of a new cache.
    pub(crate) const NEW: Self = Self {
        bad_segments: BadSegments::NONE,
        budget_use: BudgetUse {
            limit: 0,
            used: 0,
            time: 0,
            last_part_used: 0,
        },
        totals: Totals {
            hit_bytes: 0,
            hits: 0,
        },
    };

    pub(crate) fn parse(bytes: &[u8], secret: Secret) -> Option<Self> {
        let mut fields =
            Decoder::verified(bytes.get(..Self::SIZE)?, secret.seed(Domain::State, 0))?;
        let mut bad_segments = BadSegments::NONE;
        for _ in 0..fields.u8()? {
            bad_segments = bad_segments.with(fields.u32()?)?;
        }
        let budget_use = BudgetUse {
            limit: fields.u64()?,
            used: fields.u64()?,
            time: fields.u32()?,
            last_part_used: fields.u64()?,
        };
        Some(Self {
            bad_segments,
            budget_use,
            totals: Totals {
                hit_bytes: fields.u64()?,
                hits: fields.u64()?,
            },
        })
    }

    pub(crate) fn encode(&self, out: &mut [u8], secret: Secret) -> Option<()> {
        let (seed, bad) = (secret.seed(Domain::State, 0), self.bad_segments.numbers());
        Encoder::seal(out.get_mut(..Self::SIZE)?, seed, |fields| {
            fields.put(&[&[bad.len() as u8]])?;
            (bad.iter()).try_for_each(|number| fields.put(&[&number.to_le_bytes()]))?;
            fields.put(&[
                &self.budget_use.limit.to_le_bytes(),
                &self.budget_use.used.to_le_bytes(),
                &self.budget_use.time.to_le_bytes(),
                &self.budget_use.last_part_used.to_le_bytes(),
                &self.totals.hit_bytes.to_le_bytes(),
                &self.totals.hits.to_le_bytes(),
            ])
        })
    }
}

/// What the servers have been spared since the cache was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Totals {
    pub(crate) hit_bytes: u64,
    pub(crate) hits: u64,
}

/// How the write budget stood at some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BudgetUse {
    /// Bytes a day.
    pub(crate) limit: u64,
    pub(crate) used: u64,
    /// In Unix seconds.
    pub(crate) time: u32,
    /// What data that was read again has taken of the part that is kept for it.
    pub(crate) last_part_used: u64,
}

/// The segment files that are not written to any more, because a write has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BadSegments {
    numbers: [u32; 64],
    len: usize,
}

impl BadSegments {
    pub(crate) const NONE: Self = Self {
        numbers: [0; 64],
        len: 0,
    };

    pub(crate) fn numbers(&self) -> &[u32] {
        self.numbers.get(..self.len).unwrap_or_default()
    }

    /// Returns `None` if the list is full, or has the number already.
    pub(crate) fn with(mut self, number: u32) -> Option<Self> {
        let is_new = !self.numbers().contains(&number);
        *self.numbers.get_mut(self.len).filter(|_| is_new)? = number;
        self.len += 1;
        Some(self)
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        let kept = self.numbers().iter().filter(|&&number| keep(number));
        *self = kept.fold(Self::NONE, |list, &number| {
            list.with(number).unwrap_or(list)
        });
    }
}
