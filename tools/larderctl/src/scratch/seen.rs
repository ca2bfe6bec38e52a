// SPDX-License-Identifier: GPL-2.0

//! A set that only tells whether it has met a value.

use super::Scratch;
use anyhow::{Context, Result};
use std::hash::{BuildHasher, Hash, RandomState};
use std::io::{BufReader, Read};

const SLOT: u64 = size_of::<u128>() as u64;
const EMPTY: u128 = 0;

/// A table of 128-bit hashes, with linear probing. The hashes have random keys, so two values get
/// the same one neither by chance nor by a server's design.
pub struct Seen {
    hashers: [RandomState; 2],
    table: Scratch,
    slots: u64,
    len: u64,
}

impl Default for Seen {
    fn default() -> Self {
        Self {
            hashers: Default::default(),
            table: Scratch::default(),
            slots: 64,
            len: 0,
        }
    }
}

impl Seen {
    /// Returns whether the value is new.
    pub fn insert(&mut self, value: impl Hash) -> Result<bool> {
        if self.len * 2 >= self.slots {
            self.grow()?;
        }
        self.place(self.hash(value))
    }

    pub fn contains(&self, value: impl Hash) -> Result<bool> {
        Ok(self.free_slot(self.hash(value))?.is_none())
    }

    fn hash(&self, value: impl Hash) -> u128 {
        let [high, low] = self.hashers.each_ref().map(|keys| keys.hash_one(&value));
        ((u128::from(high) << 64) | u128::from(low)).max(EMPTY + 1)
    }

    /// Where the hash belongs, or `None` if it is there.
    fn free_slot(&self, hash: u128) -> Result<Option<u64>> {
        let mut slot = hash as u64 % self.slots;
        loop {
            match read_slot(self.table.reader(slot * SLOT))? {
                EMPTY => return Ok(Some(slot)),
                found if found == hash => return Ok(None),
                _ => slot = (slot + 1) % self.slots,
            }
        }
    }

    fn place(&mut self, hash: u128) -> Result<bool> {
        let Some(slot) = self.free_slot(hash)? else {
            return Ok(false);
        };
        self.table.write_at(&hash.to_ne_bytes(), slot * SLOT)?;
        self.len += 1;
        Ok(true)
    }

    fn grow(&mut self) -> Result<()> {
        let (old, old_slots) = (std::mem::take(&mut self.table), self.slots);
        (self.slots, self.len) = (old_slots * 4, 0);
        let mut reader = BufReader::new(old.reader(0));
        for _ in 0..old_slots {
            match read_slot(&mut reader)? {
                EMPTY => (),
                hash => _ = self.place(hash)?,
            }
        }
        Ok(())
    }
}

fn read_slot(mut reader: impl Read) -> Result<u128> {
    let mut bytes = [0; SLOT as usize];
    let read = reader.read_exact(&mut bytes);
    read.context("cannot read a temporary file")?;
    Ok(u128::from_ne_bytes(bytes))
}
