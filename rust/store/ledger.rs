// SPDX-License-Identifier: GPL-2.0

//! Changes to objects' extents, with the books that must follow them: cached bytes, memory, and
//! the policy's count of what is live in each segment.

use super::{
    common::Common,
    error::Refusal,
    extents::{chunk_blocks, Extent, ExtentMap},
    format::BLOCK,
    gauge::Gauge,
    object::Object,
    shared_policy::SharedPolicy,
};
use crate::platform::{cond_resched, prelude::*};
use core::ops::Range;

pub(crate) struct Ledger {
    common: Arc<Common>,
    policy: Arc<SharedPolicy>,
    cached: Gauge,
}

impl Ledger {
    pub(super) fn new(common: &Arc<Common>, policy: &Arc<SharedPolicy>) -> Self {
        Self {
            common: common.clone(),
            policy: policy.clone(),
            cached: Gauge::new(),
        }
    }

    pub(super) fn cached_bytes(&self) -> u64 {
        self.cached.get()
    }

    /// Returns `None` if the object has been dropped.
    fn change<T>(&self, object: &Object, action: impl FnOnce(&mut ExtentMap) -> T) -> Option<T> {
        let (memory, extents) = (&self.common.memory.index, &mut *object.lock());
        Some(memory.track(extents.as_mut()?, ExtentMap::memory, action))
    }

    /// Books an extent that has left the index, and returns its length.
    fn release(&self, object: &Object, extent: Extent) -> u64 {
        let len = extent.len(object.size());
        self.policy.released(extent.segment, len);
        self.cached.sub(len.into());
        object.volume.cached.sub(len.into());
        len.into()
    }

    /// Books the extents that were taken out of an object, and returns their bytes.
    pub(super) fn release_all(&self, object: &Object, extents: ExtentMap) -> u64 {
        self.common.memory.index.sub(extents.memory() as u64);
        let all = extents.within(0..u64::MAX);
        all.map(|extent| self.release(object, extent)).sum()
    }

    /// Makes `extent` the place of its blocks. Its segment must list the chunk already.
    /// Returns whether any of them had another.
    pub(super) fn add(
        &self,
        object: &Object,
        extent: Extent,
        carried: bool,
    ) -> Result<bool, Refusal> {
        let add = |extents: &mut ExtentMap| {
            let mut replaced = 0;
            extents.put(extent, |old| replaced += self.release(object, old))?;
            let len = extent.len(object.size());
            self.policy.stored(&object.name, &extent, len, carried);
            self.cached.add(len.into());
            object.volume.cached.add(len.into());
            Ok(replaced > 0)
        };
        self.change(object, add).unwrap_or(Err(Refusal::Stale))
    }

    pub(super) fn punch(&self, object: &Object, blocks: &Range<u64>) {
        self.change(object, |extents| {
            extents.punch(blocks, |old| _ = self.release(object, old))
        });
    }

    /// Removes the blocks of one chunk that reach beyond `position` in a segment. Returns their
    /// bytes, and whether they were the object's last.
    pub(super) fn punch_chunk(
        &self,
        object: &Object,
        chunk: u32,
        segment: u32,
        position: u32,
    ) -> (u64, bool) {
        let (mut rest, mut bytes) = (chunk_blocks(chunk), 0);
        let is_empty = self.change(object, |extents| {
            while let Some(extent) = extents.first_in(&rest) {
                rest.start = extent.end();
                if extent.segment == segment
                    && extent.position + extent.len(object.size()) > position
                {
                    let kept = position.saturating_sub(extent.position) / BLOCK;
                    let blocks = extent.start() + u64::from(kept)..extent.end();
                    extents.punch(&blocks, |old| bytes += self.release(object, old));
                }
            }
            extents.is_empty()
        });
        (bytes, bytes > 0 && is_empty == Some(true))
    }

    /// Removes all but the last extents a part at a time, so that a huge file holds up no other.
    pub(super) fn punch_most(&self, object: &Object) -> u64 {
        let mut bytes = 0;
        let mut punch_some = |extents: &mut ExtentMap| {
            let end = extents.within(0..u64::MAX).nth(1024)?.start();
            extents.punch(&(0..end), |old| bytes += self.release(object, old));
            Some(())
        };
        while self.change(object, &mut punch_some).flatten().is_some() {
            cond_resched();
        }
        bytes
    }
}
