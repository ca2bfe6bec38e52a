// SPDX-License-Identifier: GPL-2.0

//! Which blocks of one file are cached, and where.

use crate::platform::prelude::*;
use crate::store::{
    extent::Extent,
    memory::gauge::{footprint, vector_footprint},
};
use core::ops::Range;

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
    /// The end of the last extent, so that a search touches the extents of one leaf only.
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
