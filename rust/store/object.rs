// SPDX-License-Identifier: GPL-2.0

//! One version of one cached file.

use super::{
    extents::{blocks_of, ExtentMap},
    format::BLOCK,
    gauge::footprint,
    volumes::Volume,
};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    prelude::*,
};
use core::ops::Range;

/// Stands for a file's volume and key in memory: 128 bits of a hash under a secret key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Name(pub(super) [u64; 2]);

impl Name {
    /// What the policy knows a chunk by. It outlasts the file's versions.
    pub(super) fn chunk_key(&self, chunk: u32) -> u64 {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let stir = |value: u64| (value ^ (value >> 32)).wrapping_mul(GOLDEN_RATIO);
        stir(stir(stir(self.0[1].wrapping_add(chunk.into()))))
    }
}

/// What can be known of an object without its lock.
pub(crate) struct Label {
    pub(super) volume: Arc<Volume>,
    pub(super) name: Name,
    pub(crate) id: u64,
    /// The keyed hash of the stamp.
    pub(super) stamp: u64,
    pub(super) size: u64,
    /// Its place in the catalog and in the objects file.
    pub(crate) slot: u32,
    /// Changes under the catalog's lock.
    pub(super) pinned: Atomic<u32>,
}

/// Its lock guards its extents, which are `None` once it has left the catalog.
pub(crate) type Object = WithMutex<Label, Option<ExtentMap>>;

impl Object {
    /// Smaller files are packed at any byte and read through the block cache. The data of these
    /// starts at block boundaries, and is read directly.
    const LARGE: u64 = 1 << 20;

    pub(super) fn new(label: Label) -> Result<Arc<Self>, AllocError> {
        new_arc_with_mutex!(label, Some(ExtentMap::Empty))
    }

    /// The memory of one, with its reference count.
    pub(super) fn memory() -> usize {
        footprint(size_of::<Self>() + size_of::<usize>())
    }

    pub(super) fn is_large(size: u64) -> bool {
        size >= Self::LARGE
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.pinned.load(Relaxed) != 0
    }

    pub(crate) fn is_live(&self) -> bool {
        self.lock().is_some()
    }

    /// The first unbroken run of cached blocks that has any of `bytes`, as bytes of the file.
    pub(crate) fn cached_run(&self, bytes: Range<u64>) -> Option<Range<u64>> {
        let map = self.lock();
        let mut extents = map.as_ref()?.within(blocks_of(&bytes));
        let first = extents.next()?;
        let mut end = first.end();
        while let Some(next) = extents.next().filter(|next| next.start() == end) {
            end = next.end();
        }
        Some(first.offset()..self.size().min(end * u64::from(BLOCK)))
    }

    /// The first of `bytes` that is not cached.
    pub(crate) fn first_hole(&self, bytes: Range<u64>) -> Option<u64> {
        let run = self.cached_run(bytes.clone());
        let run = run.filter(|run| run.start <= bytes.start);
        Some(run.map_or(bytes.start, |run| run.end)).filter(|hole| bytes.contains(hole))
    }

    /// How many of `bytes` are cached.
    pub(crate) fn resident(&self, mut bytes: Range<u64>) -> u64 {
        let mut total = 0;
        bytes.end = bytes.end.min(self.size());
        while let Some(run) = self.cached_run(bytes.clone()).filter(|_| !bytes.is_empty()) {
            total += run.end.min(bytes.end) - run.start.max(bytes.start);
            bytes.start = run.end;
        }
        total
    }
}
