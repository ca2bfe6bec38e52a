// SPDX-License-Identifier: GPL-2.0

//! Tables that are cut into parts with a lock each, so that CPUs seldom meet.

use crate::platform::prelude::*;
use core::ops::Deref;

pub(super) const SHARDS: usize = 64;

/// # Invariants
///
/// There are [`SHARDS`] of them.
pub(super) struct Shards<T>(Vec<T>);

impl<T> Shards<T> {
    pub(super) fn new(shard: impl Fn() -> Result<T, AllocError>) -> Result<Self, AllocError> {
        let mut shards = Vec::with_capacity(SHARDS)?;
        (0..SHARDS).try_for_each(|_| shards.push(shard()?))?;
        Ok(Self(shards))
    }

    pub(super) fn of(&self, key: u64) -> &T {
        &self.0[key as usize % SHARDS]
    }
}

impl<T> Deref for Shards<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}
