// SPDX-License-Identifier: GPL-2.0

//! What is in memory of one segment, and how far that suggests reading ahead.
//!
//! Files that were read together were stored together. So a reader who comes to the end of an
//! entry, having used it, gets a larger one. At full size, the next is loaded while this one is
//! being used.

use crate::platform::prelude::*;
use crate::store::memory::gauge::Charge;
use core::ops::Range;

/// The first size that reads ahead, and the most that is read when memory is short.
pub(super) const SMALL: u32 = 64 << 10;
pub(super) const LARGEST: u32 = 512 << 10;
/// A read continues from an entry if it starts at most so many bytes after its end, and at most so
/// many loads after its load. Any looser, and a reader in random order would often seem to.
const CONTINUATIONS: [(u32, u64); 2] = [(64 << 10, 64), (0, 1024)];
/// Bounds the cost of inserting an entry.
const MAX_ENTRIES: usize = 1024;
/// The sweeps that an entry outlasts after each use.
const CHANCES: u8 = 2;

/// Numbers the cache's loads in their order.
pub(super) type LoadId = u64;

/// Bytes that count against the block cache's limit.
pub(super) struct Buffer {
    pub(super) bytes: Bytes,
    pub(super) charge: Charge,
}

/// Whole blocks of a segment.
struct Entry {
    range: Range<u32>,
    load: LoadId,
    /// `None` while it is being loaded.
    buffer: Option<Arc<Buffer>>,
    /// The bytes that readers have had from it.
    served: u32,
    /// Whether the next entry is to be loaded as soon as this one is well used.
    prefetches_next: bool,
    chances: u8,
}

impl Entry {
    fn is_well_used(&self) -> bool {
        self.served >= (self.range.end - self.range.start) / 4
    }
}

/// A reader's reference to a loaded entry.
pub(super) struct Loaded {
    pub(super) start: u32,
    pub(super) buffer: Arc<Buffer>,
    /// Where the next entry starts, if this reader is to have it loaded.
    pub(super) next: Option<u32>,
}

impl Loaded {
    /// Where it ends in its segment.
    pub(super) fn end(&self) -> u32 {
        self.start + self.buffer.bytes.len() as u32
    }

    /// Some bytes of the segment, if it has them all.
    pub(super) fn get(&self, bytes: &Range<u32>) -> Option<&[u8]> {
        let start = bytes.start.checked_sub(self.start)? as usize;
        self.buffer.bytes.get(start..start + bytes.len())
    }
}

/// Sorted entries that do not overlap.
pub(super) struct Ranges {
    pub(super) sequence: u64,
    /// Entries before this hold checksums.
    data_start: u32,
    entries: Vec<Entry>,
}

impl Ranges {
    pub(super) fn new(sequence: u64, data_start: u32) -> Self {
        Self {
            sequence,
            data_start,
            entries: Vec::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The index of the first entry that ends after `position`.
    fn locate(&self, position: u32) -> usize {
        (self.entries).partition_point(|entry| entry.range.end <= position)
    }

    fn at(&self, position: u32) -> Option<&Entry> {
        let entry = self.entries.get(self.locate(position));
        entry.filter(|entry| entry.range.start <= position)
    }

    fn before(&self, position: u32) -> Option<&Entry> {
        self.entries.get(self.locate(position).checked_sub(1)?)
    }

    /// The entry that holds `position`, or will once it is loaded.
    pub(super) fn range_at(&self, position: u32) -> Option<Range<u32>> {
        self.at(position).map(|entry| entry.range.clone())
    }

    /// The load that will bring `position`.
    pub(super) fn load_at(&self, position: u32) -> Option<LoadId> {
        let entry = self.at(position)?;
        entry.buffer.is_none().then_some(entry.load)
    }

    /// The entry that holds the start of `wanted`, which counts as used.
    pub(super) fn serve(&mut self, wanted: &Range<u32>) -> Option<Loaded> {
        let index = self.locate(wanted.start);
        let entry = self.entries.get_mut(index)?;
        let (start, end) = (entry.range.start, entry.range.end);
        let buffer = entry
            .buffer
            .as_ref()
            .filter(|_| start <= wanted.start)?
            .clone();
        entry.served = (entry.served).saturating_add(wanted.end.min(end) - wanted.start);
        entry.chances = CHANCES;
        let is_due = entry.is_well_used() && core::mem::take(&mut entry.prefetches_next);
        // The reader has moved on, and the page cache has what it took.
        let previous = index
            .checked_sub(1)
            .and_then(|index| self.entries.get_mut(index));
        if let Some(previous) = previous.filter(|previous| previous.range.end == start) {
            if previous.range.start >= self.data_start && !wanted.is_empty() {
                previous.chances = 0;
            }
        }
        Some(Loaded {
            start,
            buffer,
            next: is_due.then_some(end),
        })
    }

    /// How far the load `id` should read from `position`, judging by the entry just before. Also
    /// returns the loads since that one's, which is about how many readers take turns.
    pub(super) fn read_ahead(&self, id: LoadId, position: u32) -> Option<(u32, u64)> {
        let entry = self.before(position)?;
        let len = entry.range.end - entry.range.start;
        let gap = position - entry.range.end;
        let loads = id.saturating_sub(entry.load);
        let ahead = if entry.is_well_used() {
            (len * 2).next_power_of_two().clamp(SMALL, LARGEST)
        } else {
            len / 4
        };
        let continues = |&(most_gap, most_loads)| gap <= most_gap && loads <= most_loads;
        (entry.range.start >= self.data_start && CONTINUATIONS.iter().any(continues))
            .then_some((ahead, loads))
    }

    /// The part of `range` around `position` that no entry has.
    pub(super) fn gap_in(&self, range: Range<u32>, position: u32) -> Range<u32> {
        let start = self.before(position).map_or(0, |entry| entry.range.end);
        let next = self.entries.get(self.locate(position));
        range.start.max(start)..next.map_or(range.end, |next| next.range.start.min(range.end))
    }

    /// Notes a load of a gap, so that others can wait for it.
    pub(super) fn begin(
        &mut self,
        id: LoadId,
        range: Range<u32>,
        prefetches_next: bool,
    ) -> Result<(), AllocError> {
        if self.entries.len() >= MAX_ENTRIES {
            let entries = self.entries.iter().enumerate();
            let oldest = entries.min_by_key(|(_, entry)| (entry.buffer.is_none(), entry.load));
            if let Some((index, _)) = oldest {
                self.entries.remove(index);
            }
        }
        let index = self.locate(range.start);
        let entry = Entry {
            range,
            load: id,
            buffer: None,
            served: 0,
            prefetches_next,
            chances: CHANCES,
        };
        self.entries.insert(index, entry)
    }

    /// Ends the load at `position`, unless it has been forgotten.
    pub(super) fn end(&mut self, id: LoadId, position: u32, buffer: Option<Arc<Buffer>>) {
        if self.load_at(position) != Some(id) {
            return;
        }
        let index = self.locate(position);
        match (self.entries.get_mut(index), buffer) {
            (Some(entry), Some(buffer)) => entry.buffer = Some(buffer),
            _ => _ = self.entries.remove(index),
        }
    }

    /// Drops the entries that have no chance left, and takes one from the others. Returns the
    /// bytes released, or `None` if nothing is loaded.
    pub(super) fn sweep(&mut self) -> Option<usize> {
        let mut released = None;
        self.entries.retain(|entry| {
            let Some(buffer) = &entry.buffer else {
                return true;
            };
            let (released, stays) = (released.get_or_insert(0), entry.chances > 0);
            if stays {
                entry.chances -= 1;
            } else {
                *released += buffer.charge.bytes();
            }
            stays
        });
        released
    }
}
