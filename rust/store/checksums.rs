// SPDX-License-Identifier: GPL-2.0

//! The checksums of data blocks, loaded on demand.

use super::{
    disk::{Disk, DiskFile, Job, Task},
    format::{Geometry, BLOCK, CHECKSUM},
    gauge::{Buffer, Charge},
    loads::Loads,
    reader::{ReadError, Wait},
    segment::Segment,
    Store,
};
use crate::platform::prelude::*;
use core::ops::Range;

/// How much of a checksum table is loaded at once. It covers 8 MiB of data.
const PAGE: u32 = 16 << 10;
const MAX_PAGES_PER_SEGMENT: usize = 32;

struct Page {
    sequence: u64,
    index: u32,
    buffer: Buffer,
}

/// Each page has one place that it can be in, so that finding and replacing cost nothing. While
/// there is room for all, no two pages have the same.
pub(crate) struct ChecksumCache {
    places: Vec<Option<Arc<Page>>>,
    /// Where releasing goes on.
    hand: usize,
    loading: Loads,
}

impl ChecksumCache {
    pub(super) fn new() -> Self {
        Self {
            places: Vec::new(),
            hand: 0,
            loading: Loads::new(),
        }
    }

    fn place<F>(&mut self, segment: &Segment<F>, index: u32) -> Option<&mut Option<Arc<Page>>> {
        let key = segment.number as usize * MAX_PAGES_PER_SEGMENT + index as usize;
        let place = key.checked_rem(self.places.len())?;
        self.places.get_mut(place)
    }

    fn find<F>(&mut self, segment: &Segment<F>, index: u32) -> Option<Arc<Page>> {
        let page = self.place(segment, index)?.as_ref()?;
        ((page.sequence, page.index) == (segment.sequence, index)).then(|| page.clone())
    }

    fn has_or_expects<F>(&mut self, segment: &Segment<F>, index: u32) -> bool {
        self.find(segment, index).is_some()
            || self.loading.find(segment.sequence, index * PAGE).is_some()
    }

    /// Makes as many places as `budget` bytes can fill. An odd number spreads small segments.
    fn prepare(&mut self, budget: u64) {
        let len = (budget / u64::from(PAGE + 256)).saturating_sub(1) as usize | 1;
        if self.places.len() != len {
            self.places = Vec::from_elem(None, len).unwrap_or_default();
        }
    }

    /// Drops pages of about `bytes`, and returns how many bytes they had.
    pub(crate) fn release(&mut self, bytes: usize) -> usize {
        let mut released = 0;
        for _ in 0..self.places.len() {
            if released >= bytes {
                break;
            }
            self.hand = (self.hand + 1) % self.places.len();
            let page = self.places.get_mut(self.hand).and_then(Option::take);
            released += page.map_or(0, |page| page.buffer.charge.bytes());
        }
        released
    }

    /// Drops the pages of a segment, which may have been misread.
    pub(super) fn forget<F>(&mut self, segment: &Segment<F>) {
        for index in 0..segment.geometry.data_start().div_ceil(PAGE) {
            if let Some(place) = self.place(segment, index) {
                place.take_if(|page| page.sequence == segment.sequence);
            }
        }
    }
}

/// The checksums of consecutive blocks of a segment.
pub(super) struct Checksums(Vec<u8>);

impl Checksums {
    /// Checks `blocks`, which start at `position` and are the `skipped`-th onwards of these.
    pub(super) fn verify<F>(
        &self,
        segment: &Segment<F>,
        position: u32,
        skipped: usize,
        blocks: &[u8],
    ) -> bool {
        let mut expected = self.0.chunks_exact(CHECKSUM).skip(skipped);
        let positions = (position..).step_by(BLOCK as usize);
        blocks
            .chunks(BLOCK as usize)
            .zip(positions)
            .all(|(block, position)| {
                expected
                    .next()
                    .is_some_and(|sum| *sum == segment.checksum(position, block))
            })
    }
}

impl<D: Disk> Store<D> {
    /// The checksums of `blocks`, which must have been written.
    pub(super) fn checksums(
        &self,
        segment: &Segment<D::File>,
        blocks: &Range<u32>,
        wait: Wait,
    ) -> Result<Checksums, ReadError> {
        let mut wanted =
            Geometry::checksum_position(blocks.start)..Geometry::checksum_position(blocks.end);
        let mut sums = Vec::with_capacity(wanted.len())?;
        if let Some(growing) = segment
            .state
            .lock()
            .checksums
            .get(wanted.start as usize..wanted.end as usize)
        {
            sums.extend_from_slice(growing)?;
            return Ok(Checksums(sums));
        }
        while !wanted.is_empty() {
            let (index, start) = (wanted.start / PAGE, wanted.start % PAGE);
            let len = (wanted.end - wanted.start).min(PAGE - start);
            let page = self.checksum_page(segment, index, wait)?;
            let part = page.buffer.get(start as usize..(start + len) as usize);
            sums.extend_from_slice(part.ok_or(ReadError::Io(ENODATA))?)?;
            wanted.start += len;
        }
        Ok(Checksums(sums))
    }

    /// Has workers load the pages for `blocks`, so that they come side by side with the data. If
    /// `blocks` pass the middle of a page, the next is loaded too, for a sequential reader. Only
    /// for a read that has yet to finish.
    pub(super) fn prefetch_checksums(
        self: &Arc<Self>,
        segment: &Arc<Segment<D::File>>,
        blocks: &Range<u32>,
    ) {
        if !segment.state.lock().has_final_checksums() {
            return;
        }
        let [start, mut end, written] =
            [blocks.start, blocks.end, segment.written()].map(Geometry::checksum_position);
        let nearest_page = |position| (position + PAGE / 2) / PAGE;
        if nearest_page(end) > nearest_page(start) {
            end = written.min((nearest_page(end) + 1) * PAGE);
        }
        for index in start / PAGE..end.div_ceil(PAGE) {
            if self.checksums.lock().has_or_expects(segment, index) {
                continue;
            }
            let job = Prefetch {
                store: self.clone(),
                segment: segment.clone(),
                index,
            };
            if let Ok(task) = Task::new(job, ()) {
                self.disk.defer(task);
            }
        }
    }

    /// Finds, awaits or loads a page.
    fn checksum_page(
        &self,
        segment: &Segment<D::File>,
        index: u32,
        wait: Wait,
    ) -> Result<Arc<Page>, ReadError> {
        let mut cache = self.checksums.lock();
        if let Some(page) = cache.find(segment, index) {
            return Ok(page);
        }
        wait.permit()?;
        let start = index * PAGE;
        if let Some(id) = cache.loading.find(segment.sequence, start) {
            while cache.loading.is_open(id) {
                cache = self.checksums_loaded.wait(cache);
            }
            if let Some(page) = cache.find(segment, index) {
                return Ok(page);
            }
        }
        let id = cache.loading.begin(segment.sequence, start..start + PAGE)?;
        drop(cache);

        let page = self.read_checksum_page(segment, index);
        let mut cache = self.checksums.lock();
        cache.loading.end(id);
        self.checksums_loaded.notify_all();
        let page = page?;
        cache.prepare(self.budget().checksums);
        if let Some(place) = cache.place(segment, index) {
            *place = Some(page.clone());
        }
        Ok(page)
    }

    fn read_checksum_page(
        &self,
        segment: &Segment<D::File>,
        index: u32,
    ) -> Result<Arc<Page>, ReadError> {
        let start = index * PAGE;
        let len = segment
            .geometry
            .data_start()
            .saturating_sub(start)
            .min(PAGE) as usize;
        let bytes = segment
            .handle()
            .ok_or(ReadError::Gone)?
            .read(start.into(), len)?;
        // The number of places is the limit.
        let charge =
            Charge::within(&self.checksum_memory, len, u64::MAX).ok_or(ReadError::Memory)?;
        let page = Page {
            sequence: segment.sequence,
            index,
            buffer: Buffer { bytes, charge },
        };
        Ok(new_arc(page)?)
    }
}

/// Loads a page of a complete table before it is needed.
struct Prefetch<D: Disk> {
    store: Arc<Store<D>>,
    segment: Arc<Segment<D::File>>,
    index: u32,
}

impl<D: Disk> Job for Prefetch<D> {
    type Pages = ();

    fn resume(task: Task<Self>, _: Result) {
        let (job, ()) = task.into_parts();
        let (store, segment) = (&job.store, &job.segment);
        // Several may have been queued, which must not each try a bad block in turn.
        if store.checksums.lock().has_or_expects(segment, job.index) {
            return;
        }
        // A failure is left for the read that needs the page to meet and report.
        _ = store.checksum_page(segment, job.index, Wait::Allowed);
    }
}
