// SPDX-License-Identifier: GPL-2.0

//! Puts chunks of large files together before they get their place in the log. Placed as they
//! arrive, files that are fetched side by side would alternate on the disk, and so would fills
//! that overtake each other. Every later read would take a request for each fill.

use super::staged::Staged;
use crate::platform::prelude::*;
use crate::store::{
    format::CHUNK, index::Index, object::Object, policy::types::Lane, tenants::volume::Volume,
};
use core::ops::Range;

/// Bounds the search for one.
const MAX_ASSEMBLIES: usize = 256;
/// Shorter fills are taken for random reads, whose chunks would never be complete.
const MIN_FIRST_PART: u64 = 64 << 10;
/// A fill this soon after cached data is a sequential reader's, even if it has overtaken others.
const LOOK_BEHIND: u64 = 2 * CHUNK as u64;

/// Staged parts of one chunk, which are not in the index yet.
pub(super) struct Assembly {
    pub(super) volume: Arc<Volume>,
    pub(super) object: Object,
    /// As bytes of the file.
    chunk: Range<u64>,
    /// In the order of the file.
    pub(super) parts: Vec<(Lane, Staged)>,
}

impl Assembly {
    fn parts(&self) -> impl Iterator<Item = &Staged> {
        self.parts.iter().map(|(_, part)| part)
    }

    fn add(&mut self, lane: Lane, staged: &Staged) -> Result<(), AllocError> {
        let earlier = |part: &&Staged| part.bytes().start < staged.bytes().start;
        let index = self.parts().take_while(earlier).count();
        self.parts.insert(index, (lane, staged.clone()))
    }

    pub(super) fn is_complete(&self, index: &Index) -> bool {
        let staged: u64 = self.parts().map(Staged::len).sum();
        let resident = index.extents.resident(&self.object, self.chunk.clone());
        staged + resident >= self.chunk.end - self.chunk.start
    }

    pub(super) fn has_any_of(&self, object: &Object, bytes: &Range<u64>) -> bool {
        let overlaps = |part: Range<u64>| part.start < bytes.end && bytes.start < part.end;
        self.object.id == object.id && self.parts().map(Staged::bytes).any(overlaps)
    }

    pub(super) fn memory(&self) -> u64 {
        self.parts().map(Staged::memory).sum()
    }
}

/// Adds a fill to the assembly of its chunk, if there is one or should be, and returns its number.
pub(super) fn join(
    index: &Index,
    open: &mut Vec<Assembly>,
    lane: Lane,
    volume: &Arc<Volume>,
    object: &Object,
    staged: &Staged,
) -> Option<usize> {
    let offset = staged.bytes().start;
    let holds =
        |assembly: &Assembly| assembly.object.id == object.id && assembly.chunk.contains(&offset);
    if let Some(number) = open.iter().position(holds) {
        // The caller must learn if the object has been dropped.
        let assembly = open.get_mut(number).filter(|_| index.is_live(object))?;
        return assembly.add(lane, staged).ok().map(|()| number);
    }
    let number = open.len();
    if number == MAX_ASSEMBLIES || staged.len() < MIN_FIRST_PART {
        return None;
    }
    index
        .extents
        .cached_range(object, offset.saturating_sub(LOOK_BEHIND)..offset)?;
    let start = offset - offset % u64::from(CHUNK);
    let mut assembly = Assembly {
        volume: volume.clone(),
        object: *object,
        chunk: start..object.size().min(start + u64::from(CHUNK)),
        parts: Vec::new(),
    };
    assembly.add(lane, staged).ok()?;
    open.push(assembly).ok().map(|()| number)
}
