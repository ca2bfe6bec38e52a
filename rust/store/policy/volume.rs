// SPDX-License-Identifier: GPL-2.0

//! The policy of a volume that has a `max`: the same as the cache's, over that volume's data alone.
//!
//! A segment can be larger than `max`, and holds other volumes' data too. So what this policy takes
//! for a segment is a *slice*: the volume's data in one aligned part of a real segment.

use super::{
    history::History,
    model::Model,
    rules::ReadKind,
    types::{Access, Declined, Lane, Room},
};
use crate::platform::{prelude::*, wall_seconds};
use crate::store::{
    extent::Address,
    format::{Geometry, Timeline, BLOCK, CHUNK},
    limits::MAX_SIZE,
    memory::gauge::vector_footprint,
};
use core::ops::Range;

/// As a cache has segments, `max` has at least so many slices.
const SLICES: u64 = 64;

/// The slices that have data.
struct Slices {
    size: u32,
    /// Where each starts, in order, with the policy's number for it.
    by_start: Vec<(Address, u32)>,
    /// The same by number.
    starts: Vec<Option<Address>>,
    /// No number below this is free.
    first_free: usize,
}

impl Slices {
    fn search(&self, start: Address) -> Result<usize, usize> {
        (self.by_start).binary_search_by_key(&start, |&(start, _)| start)
    }

    fn number(&self, start: Address) -> Option<u32> {
        Some(self.by_start.get(self.search(start).ok()?)?.1)
    }

    /// The starts of the slices that `len` bytes at a place lie in, with the bytes in each.
    fn cover(&self, place: Address, len: u32) -> impl Iterator<Item = (Address, u32)> + 'static {
        let size = self.size;
        let from = place.position;
        let end = place.position.saturating_add(len);
        let first = from.checked_rem(size).map(|offset| from - offset);
        let starts = core::iter::successors(first, move |start| start.checked_add(size));
        starts
            .take_while(move |&start| start < end)
            .map(move |position| {
                let bytes = end.min(position.saturating_add(size)) - from.max(position);
                (Address { position, ..place }, bytes)
            })
    }

    /// The same with their numbers, for those that have one.
    fn parts(&self, place: Address, len: u32) -> impl Iterator<Item = (u32, u32)> + '_ {
        (self.cover(place, len)).filter_map(|(start, bytes)| Some((self.number(start)?, bytes)))
    }

    /// Returns the slice's number if it is new.
    fn add(&mut self, start: Address) -> Result<Option<u32>, AllocError> {
        let Err(index) = self.search(start) else {
            return Ok(None);
        };
        while (self.starts.get(self.first_free)).is_some_and(Option::is_some) {
            self.first_free += 1;
        }
        if self.first_free == self.starts.len() {
            self.starts.push(None)?;
        }
        let number = self.first_free as u32;
        self.by_start.insert(index, (start, number))?;
        *self.starts.get_mut(self.first_free).ok_or(AllocError)? = Some(start);
        Ok(Some(number))
    }

    /// Removes the first slice that starts within `range`, and returns its number.
    fn remove_first(&mut self, range: &Range<Address>) -> Option<u32> {
        let (Ok(index) | Err(index)) = self.search(range.start);
        self.by_start.get(index).filter(|it| it.0 < range.end)?;
        let (_, number) = self.by_start.remove(index)?;
        *self.starts.get_mut(number as usize)? = None;
        self.first_free = self.first_free.min(number as usize);
        Some(number)
    }
}

pub(crate) struct VolumePolicy {
    /// The id of the volume, and the `max` that this was made for.
    pub(super) volume: u64,
    pub(super) max: u64,
    model: Model,
    history: History,
    slices: Slices,
}

impl VolumePolicy {
    pub(super) fn new(volume: u64, max: u64, timeline: Timeline) -> Self {
        let mut model = Model::new();
        model.set_timeline(timeline, max.min(MAX_SIZE));
        let size = (max / SLICES).clamp(BLOCK.into(), Geometry::MAX.size().into());
        Self {
            volume,
            max,
            model,
            history: History::new(),
            slices: Slices {
                size: 1 << size.ilog2(),
                by_start: Vec::new(),
                starts: Vec::new(),
                first_free: 0,
            },
        }
    }

    pub(super) fn memory(&self) -> usize {
        size_of::<Self>()
            + self.model.memory()
            + self.history.memory()
            + vector_footprint(&self.slices.by_start)
            + vector_footprint(&self.slices.starts)
    }

    /// Takes note of how much of the volume is `cached`.
    pub(super) fn configure(&mut self, cached: u64, memory_limit: usize) {
        let slice = u64::from(self.slices.size);
        // It must still count as full when a slice has gone, and before a fill can overshoot.
        let margin = (slice + u64::from(BLOCK)).max((self.max / 16).min(CHUNK.into()));
        self.model.configure(Room {
            capacity: self.max,
            segment_size: slice,
            full: cached.saturating_add(margin) > self.max,
            memory_limit,
        });
        self.model.set_date(wall_seconds());
    }

    /// Takes one short step to fit the history to the data, and returns whether there may be more.
    pub(crate) fn fit(&mut self) -> bool {
        self.history.fit(self.model.sizing())
    }

    /// As [`Model::resume`].
    pub(crate) fn resume(&mut self) {
        self.model.resume();
    }

    pub(super) fn miss(&mut self, access: Access, kind: ReadKind) -> Result<Lane, Declined> {
        self.fit();
        let visit = (self.model.rules().proof).record(&mut self.history, access, kind);
        self.model.missed(visit, access.bytes);
        self.model.rules().lane_for(&visit)
    }

    pub(super) fn placement(&mut self, access: Access) -> Result<Lane, Declined> {
        self.model.rules().placement(&mut self.history, access)
    }

    pub(super) fn hit(&mut self, access: Access, place: Address) {
        let parts = self.slices.parts(place, access.bytes);
        self.model.hit(&mut self.history, access, parts);
    }

    /// Records an extent. `recency` is for one that was stored before this policy was made.
    pub(super) fn stored(
        &mut self,
        extent: Access,
        place: Address,
        lane: Lane,
        recency: Option<(u64, bool)>,
    ) -> Result<(), AllocError> {
        for (start, _) in self.slices.cover(place, extent.bytes) {
            if let Some(number) = self.slices.add(start)? {
                self.model.add_segment(number, lane)?;
                self.model.sealed(number);
            }
        }
        let parts = self.slices.parts(place, extent.bytes);
        self.model.stored(&mut self.history, extent, parts);
        if let Some(recency) = recency {
            for (number, _) in self.slices.parts(place, extent.bytes) {
                self.model.recall(number, recency);
            }
        }
        Ok(())
    }

    /// Chooses the slice to drop, and returns its segment and its bytes there. It stays, behind all
    /// others, until it is passed to [`Self::forget`].
    pub(crate) fn victim(&mut self) -> Option<(u32, Range<u32>)> {
        let number = self.model.victim()?;
        self.model.requeue(number);
        let Address { segment, position } = (*self.slices.starts.get(number as usize)?)?;
        Some((segment, position..position.saturating_add(self.slices.size)))
    }

    pub(crate) fn slices(&self) -> usize {
        self.slices.by_start.len()
    }

    /// Forgets the slices that start in some bytes of a segment.
    pub(crate) fn forget(&mut self, segment: u32, bytes: Range<u32>) {
        let place = |position| Address { segment, position };
        while let Some(number) = (self.slices).remove_first(&(place(bytes.start)..place(bytes.end)))
        {
            self.model.remove_segment(number);
        }
    }
}
