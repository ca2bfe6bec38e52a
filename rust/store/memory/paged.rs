// SPDX-License-Identifier: GPL-2.0

//! An array of millions, which is never copied whole and wastes at most a page.

use super::gauge::vector_footprint;
use crate::platform::prelude::*;

pub(crate) const PAGE: usize = 4096;

pub(crate) struct Paged<T>(Vec<Vec<T>>);

impl<T> Paged<T> {
    /// A power of two, as a page grows by doubling.
    const PER_PAGE: usize = 1 << (PAGE / size_of::<T>()).ilog2();

    pub(crate) fn new() -> Self {
        Self(Vec::new())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len().saturating_sub(1) * Self::PER_PAGE + self.last_page().len()
    }

    pub(crate) fn memory(&self) -> usize {
        let full_pages = self.0.len().saturating_sub(1);
        vector_footprint(&self.0) + full_pages * PAGE + self.0.last().map_or(0, vector_footprint)
    }

    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        (self.0.get(index / Self::PER_PAGE)?).get(index % Self::PER_PAGE)
    }

    pub(crate) fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        (self.0.get_mut(index / Self::PER_PAGE)?).get_mut(index % Self::PER_PAGE)
    }

    /// The latest values, as far as they lie together.
    pub(crate) fn last_page(&self) -> &[T] {
        self.0.last().map_or(&[], |page| page)
    }

    pub(crate) fn push(&mut self, value: T) -> Result<(), AllocError> {
        if let Some(page) = self.0.last_mut().filter(|page| page.len() < Self::PER_PAGE) {
            return page.push(value);
        }
        let mut page = Vec::new();
        page.push(value)?;
        self.0.push(page)
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let value = self.0.last_mut()?.pop();
        if self.last_page().is_empty() {
            self.0.pop();
            shrink_if_sparse(&mut self.0);
        }
        value
    }
}

/// Moves a vector that is at most a quarter full to a smaller one, if that can be had.
pub(crate) fn shrink_if_sparse<T>(vector: &mut Vec<T>) {
    if vector.len() > vector.capacity() / 4 {
        return;
    }
    if let Ok(smaller) = Vec::with_capacity(vector.len()) {
        for value in core::mem::replace(vector, smaller) {
            _ = vector.push(value);
        }
    }
}

/// The bucket of a hash in a table of `len` buckets that grows one at a time (linear hashing). A
/// bucket that is yet to be split also stands in for its other half.
pub(crate) fn bucket_of(hash: usize, len: usize) -> usize {
    let mask = len.next_power_of_two() - 1;
    match hash & mask {
        bucket if bucket < len => bucket,
        bucket => bucket & (mask >> 1),
    }
}

/// The bucket that `bucket` is split from, and merged into.
pub(crate) fn sibling(bucket: usize) -> Option<usize> {
    Some(bucket - (1 << bucket.checked_ilog2()?))
}
