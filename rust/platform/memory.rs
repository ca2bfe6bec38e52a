// SPDX-License-Identifier: GPL-2.0

//! Allocation, which can always fail.

use crate::sys::memory::{gfp, zeros};
use core::ops::{Deref, DerefMut};
use kernel::{
    alloc::{AllocError, KBox, KVVec},
    sync::{Arc, UniqueArc},
};

pub(crate) type Box<T> = KBox<T>;

pub(crate) fn new_box<T>(value: T) -> Result<Box<T>, AllocError> {
    KBox::new(value, gfp())
}

pub(crate) fn new_arc<T>(value: T) -> Result<Arc<T>, AllocError> {
    Arc::new(value, gfp())
}

pub(crate) fn new_unique_arc<T>(value: T) -> Result<UniqueArc<T>, AllocError> {
    UniqueArc::new(value, gfp())
}

/// A growable array.
pub(crate) struct Vec<T>(pub(crate) KVVec<T>);

impl<T> Vec<T> {
    pub(crate) const fn new() -> Self {
        Self(KVVec::new())
    }

    pub(crate) fn with_capacity(capacity: usize) -> Result<Self, AllocError> {
        KVVec::with_capacity(capacity, gfp()).map(Self)
    }

    pub(crate) fn capacity(&self) -> usize {
        self.0.capacity()
    }

    pub(crate) fn reserve(&mut self, additional: usize) -> Result<(), AllocError> {
        self.0.reserve(additional, gfp())
    }

    /// Cannot fail while there is capacity.
    pub(crate) fn push(&mut self, value: T) -> Result<(), AllocError> {
        self.0.push(value, gfp())
    }

    /// Fails also if `index` is beyond the end.
    pub(crate) fn insert(&mut self, index: usize, value: T) -> Result<(), AllocError> {
        self.reserve(1)?;
        self.0
            .insert_within_capacity(index, value)
            .map_err(|_| AllocError)
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        self.0.pop()
    }

    pub(crate) fn remove(&mut self, index: usize) -> Option<T> {
        self.0.remove(index).ok()
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    pub(crate) fn retain(&mut self, keep: impl FnMut(&mut T) -> bool) {
        self.0.retain(keep);
    }
}

impl<T: Clone> Vec<T> {
    pub(crate) fn extend_from_slice(&mut self, values: &[T]) -> Result<(), AllocError> {
        self.0.extend_from_slice(values, gfp())
    }
}

impl<T> Default for Vec<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Deref for Vec<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for Vec<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T> IntoIterator for Vec<T> {
    type Item = T;
    type IntoIter = <KVVec<T> as IntoIterator>::IntoIter;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a Vec<T> {
    type Item = &'a T;
    type IntoIter = core::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T> IntoIterator for &'a mut Vec<T> {
    type Item = &'a mut T;
    type IntoIter = core::slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

/// Memory for I/O. A capacity of whole blocks is aligned for direct I/O.
pub(crate) type Bytes = Vec<u8>;

impl Bytes {
    pub(crate) fn zeros(len: usize) -> Result<Self, AllocError> {
        zeros(len).map(Self)
    }

    /// Adds zeros up to `len` bytes.
    pub(crate) fn pad_to(&mut self, len: usize) -> Result<(), AllocError> {
        self.0.extend_with(len.saturating_sub(self.len()), 0, gfp())
    }
}
