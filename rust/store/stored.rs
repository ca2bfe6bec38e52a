// SPDX-License-Identifier: GPL-2.0

//! What a store has of one version of a file.

use super::{disk::Disk, object::Object, parts::Parts};
use core::ops::Range;

/// Ranges are bytes of the file. Once the object has been dropped, it has none.
pub(crate) struct Stored<'a, D: Disk> {
    pub(crate) parts: &'a Parts<D>,
    pub(crate) object: &'a Object,
}

impl<D: Disk> Stored<'_, D> {
    /// Makes the other methods see all the fills of `bytes` so far, which can be held back.
    pub(crate) fn flush(&self, bytes: &Range<u64>) {
        self.parts.logs.flush_assemblies(self.object, bytes);
    }

    /// The first unbroken run of cached blocks that has any of `bytes`.
    pub(crate) fn cached_range(&self, bytes: Range<u64>) -> Option<Range<u64>> {
        self.parts.index.extents.cached_range(self.object, bytes)
    }

    /// The first of `bytes` that is not cached.
    pub(crate) fn first_hole(&self, bytes: Range<u64>) -> Option<u64> {
        let run = self.cached_range(bytes.clone());
        let run = run.filter(|run| run.start <= bytes.start);
        Some(run.map_or(bytes.start, |run| run.end)).filter(|hole| bytes.contains(hole))
    }

    /// How many of `bytes` are cached.
    pub(crate) fn resident(&self, bytes: Range<u64>) -> u64 {
        self.parts.index.extents.resident(self.object, bytes)
    }

    /// Whether a lookup that found the object once would do so again.
    pub(crate) fn is_current(&self) -> bool {
        self.parts.index.is_current(self.object)
    }

    /// Marks the object as read, for its volume's `max_age`.
    pub(crate) fn note_read(&self) {
        self.parts.index.set_read(self.object, true);
    }

    /// Drops the object with its data. The file's pins stay.
    pub(crate) fn discard(&self) {
        self.parts.index.discard(self.object);
    }
}
