// SPDX-License-Identifier: GPL-2.0

//! Which blocks of one file are cached, and where.

use super::{
    format::{SummaryEntry, BLOCK, CHUNK, CHUNK_BLOCKS},
    gauge::{footprint, vector_footprint},
};
use crate::platform::prelude::*;
use core::ops::Range;

/// The blocks of a chunk.
pub(crate) fn chunk_blocks(chunk: u32) -> Range<u64> {
    let start = u64::from(chunk) * u64::from(CHUNK_BLOCKS);
    start..start + u64::from(CHUNK_BLOCKS)
}

/// The blocks that hold any of `bytes`.
pub(crate) fn blocks_of(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / u64::from(BLOCK)..bytes.end.div_ceil(BLOCK.into())
}

pub(super) fn chunk_of(offset: u64) -> u32 {
    (offset / u64::from(CHUNK)) as u32
}

/// Cuts a range of a file at the ends of its chunks.
pub(crate) fn by_chunk(mut bytes: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    core::iter::from_fn(move || {
        let start = bytes.start;
        bytes.start = (start | u64::from(CHUNK - 1))
            .saturating_add(1)
            .min(bytes.end);
        (start < bytes.start).then_some(start..bytes.start)
    })
}

/// Widens some bytes of a segment to the blocks that hold them.
pub(super) fn whole_blocks(bytes: &Range<u32>) -> Range<u32> {
    bytes.start - bytes.start % BLOCK..bytes.end.next_multiple_of(BLOCK)
}

/// Blocks of one chunk that lie together in a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) chunk: u32,
    /// The number in the segment table.
    pub(crate) segment: u32,
    pub(crate) position: u32,
    pub(crate) first_block: u16,
    pub(crate) blocks: u16,
}

impl Extent {
    pub(crate) fn new(entry: &SummaryEntry, segment: u32) -> Self {
        Self {
            chunk: entry.chunk,
            segment,
            position: entry.position,
            first_block: entry.first_block,
            blocks: entry.blocks,
        }
    }

    pub(crate) fn start(&self) -> u64 {
        chunk_blocks(self.chunk).start + u64::from(self.first_block)
    }

    pub(crate) fn end(&self) -> u64 {
        self.start() + u64::from(self.blocks)
    }

    /// Where the data starts in the file.
    pub(crate) fn offset(&self) -> u64 {
        self.start() * u64::from(BLOCK)
    }

    /// The bytes of data, given the size of the file.
    pub(crate) fn len(&self, file_size: u64) -> u32 {
        let whole = u32::from(self.blocks) * BLOCK;
        file_size.saturating_sub(self.offset()).min(whole.into()) as u32
    }

    /// The part that lies within `blocks`.
    pub(crate) fn slice(&self, blocks: &Range<u64>) -> Option<Self> {
        let (start, end) = (blocks.start.max(self.start()), blocks.end.min(self.end()));
        (start < end).then(|| {
            let skipped = (start - self.start()) as u16;
            Self {
                position: self.position + u32::from(skipped) * BLOCK,
                first_block: self.first_block + skipped,
                blocks: (end - start) as u16,
                ..*self
            }
        })
    }

    fn joined(&self, next: &Self) -> Option<Self> {
        let adjacent = (self.chunk, self.segment, self.end())
            == (next.chunk, next.segment, next.start())
            && self.position + u32::from(self.blocks) * BLOCK == next.position;
        adjacent.then(|| Self {
            blocks: self.blocks + next.blocks,
            ..*self
        })
    }
}

/// Sorted extents that do not overlap. Most files need only one, and no allocation.
pub(crate) enum ExtentMap {
    Empty,
    One(Extent),
    Many(Box<Leaves>),
}

/// A sorted array cut into short leaves, none of them empty, so that a change moves little.
pub(crate) struct Leaves {
    leaves: Vec<Leaf>,
    leaf_memory: usize,
}

struct Leaf {
    /// That of the last extent, so that a search touches the extents of one leaf only.
    end: u64,
    extents: Vec<Extent>,
}

impl Leaf {
    const CAPACITY: usize = 64;

    fn change<T>(&mut self, change: impl FnOnce(&mut Vec<Extent>) -> T) -> T {
        let result = change(&mut self.extents);
        self.end = self.extents.last().map_or(0, Extent::end);
        result
    }
}

impl Leaves {
    /// The leaf and the place in it of the first extent that ends after `block`.
    fn locate(&self, block: u64) -> Option<(usize, usize)> {
        let index = self.leaves.partition_point(|leaf| leaf.end <= block);
        let extents = &self.leaves.get(index)?.extents;
        Some((
            index,
            extents.partition_point(|extent| extent.end() <= block),
        ))
    }

    fn add_leaf(&mut self, index: usize, extents: &[Extent]) -> Result<(), AllocError> {
        let mut leaf = Leaf {
            end: 0,
            extents: Vec::with_capacity(extents.len().next_power_of_two().max(2))?,
        };
        leaf.change(|own| own.extend_from_slice(extents))?;
        let memory = vector_footprint(&leaf.extents);
        self.leaves.insert(index, leaf)?;
        self.leaf_memory += memory;
        Ok(())
    }

    fn insert(&mut self, extent: Extent) -> Result<(), AllocError> {
        let end = || {
            Some((
                self.leaves.len().checked_sub(1)?,
                self.leaves.last()?.extents.len(),
            ))
        };
        let Some((index, place)) = self.locate(extent.start()).or_else(end) else {
            return self.add_leaf(0, &[extent]);
        };
        // Files are mostly read in order, and then leaves fill completely.
        if place == Leaf::CAPACITY {
            return self.add_leaf(index + 1, &[extent]);
        }
        let leaf = self.leaves.get_mut(index).ok_or(AllocError)?;
        if leaf.extents.len() < Leaf::CAPACITY {
            let before = vector_footprint(&leaf.extents);
            leaf.extents.reserve(1)?;
            self.leaf_memory += vector_footprint(&leaf.extents) - before;
            return leaf.change(|extents| extents.insert(place, extent));
        }
        let upper: [Extent; Leaf::CAPACITY / 2] = *leaf.extents.last_chunk().ok_or(AllocError)?;
        self.add_leaf(index + 1, &upper)?;
        let leaf = self.leaves.get_mut(index).ok_or(AllocError)?;
        leaf.change(|extents| extents.truncate(Leaf::CAPACITY / 2));
        self.insert(extent)
    }

    fn replace(&mut self, old: &Extent, new: Option<Extent>) -> Option<()> {
        let (index, place) = self.locate(old.start())?;
        let leaf = self.leaves.get_mut(index)?;
        match new {
            Some(new) => leaf.change(|extents| extents.get_mut(place).map(|old| *old = new))?,
            None if leaf.extents.len() > 1 => _ = leaf.change(|extents| extents.remove(place)),
            None => self.leaf_memory -= vector_footprint(&self.leaves.remove(index)?.extents),
        }
        Some(())
    }
}

impl ExtentMap {
    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    /// The memory that it has allocated.
    pub(crate) fn memory(&self) -> usize {
        let Self::Many(many) = self else { return 0 };
        footprint(size_of::<Leaves>()) + vector_footprint(&many.leaves) + many.leaf_memory
    }

    /// The first extent that has any of `blocks`, whole.
    pub(crate) fn first_in(&self, blocks: &Range<u64>) -> Option<Extent> {
        let extent = match self {
            // Every walk over a range ends with this, and need not search again.
            _ if blocks.is_empty() => None,
            Self::Empty => None,
            Self::One(extent) => Some(extent),
            Self::Many(many) => {
                let (leaf, place) = many.locate(blocks.start)?;
                many.leaves.get(leaf)?.extents.get(place)
            }
        };
        extent
            .copied()
            .filter(|extent| extent.slice(blocks).is_some())
    }

    /// The extents that have any of `blocks`, cut to fit.
    pub(crate) fn within(&self, mut blocks: Range<u64>) -> impl Iterator<Item = Extent> + '_ {
        core::iter::from_fn(move || {
            let extent = self.first_in(&blocks)?.slice(&blocks)?;
            blocks.start = extent.end();
            Some(extent)
        })
    }

    fn insert(&mut self, extent: Extent) -> Result<(), AllocError> {
        match self {
            Self::Empty => *self = Self::One(extent),
            Self::One(first) => {
                let mut many = new_box(Leaves {
                    leaves: Vec::new(),
                    leaf_memory: 0,
                })?;
                many.insert(*first)?;
                many.insert(extent)?;
                *self = Self::Many(many);
            }
            Self::Many(many) => many.insert(extent)?,
        }
        Ok(())
    }

    /// Removes `old`, or puts `new`, which must sort the same, in its place.
    fn replace(&mut self, old: &Extent, new: Option<Extent>) {
        if let Self::Many(many) = self {
            many.replace(old, new);
            if !many.leaves.is_empty() {
                return;
            }
        }
        *self = new.map_or(Self::Empty, Self::One);
    }

    /// Removes `blocks`, and reports what goes. Short of memory to split an extent, its end goes
    /// too, so this cannot fail.
    pub(crate) fn punch(&mut self, blocks: &Range<u64>, mut removed: impl FnMut(Extent)) {
        while let Some(extent) = self.first_in(blocks) {
            let head = extent.slice(&(0..blocks.start));
            let tail = extent.slice(&(blocks.end..u64::MAX));
            self.replace(&extent, head.or(tail));
            let lost = head.and(tail).filter(|&tail| self.insert(tail).is_err());
            [extent.slice(blocks), lost]
                .into_iter()
                .flatten()
                .for_each(&mut removed);
        }
    }

    /// Adds `extent` in place of whatever held its blocks, which goes even if this fails.
    pub(crate) fn put(
        &mut self,
        extent: Extent,
        removed: impl FnMut(Extent),
    ) -> Result<(), AllocError> {
        self.punch(&(extent.start()..extent.end()), removed);
        let previous = self.first_in(&(extent.start().saturating_sub(1)..extent.start()));
        match previous.and_then(|previous| Some((previous, previous.joined(&extent)?))) {
            Some((previous, joined)) => self.replace(&previous, Some(joined)),
            None => self.insert(extent)?,
        }
        Ok(())
    }
}
