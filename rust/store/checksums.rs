// SPDX-License-Identifier: GPL-2.0

//! The checksums of data blocks, loaded on demand.

use super::{
    disk::{Disk, DiskFile, Job, Task},
    format::{Geometry, BLOCK, CHECKSUM},
    gauge::{Buffer, Charge},
    reader::{ReadError, Wait},
    segment::Segment,
    Store,
};
use crate::sys::{errno::ENODATA, memory::gfp};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};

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
pub(super) struct ChecksumCache {
    places: KVVec<Option<Arc<Page>>>,
    /// Where releasing goes on.
    hand: usize,
}

impl ChecksumCache {
    pub(super) fn new() -> Self {
        Self {
            places: KVVec::new(),
            hand: 0,
        }
    }

    fn place<F>(&mut self, segment: &Segment<F>, index: u32) -> Option<&mut Option<Arc<Page>>> {
        let key = segment.number as usize * MAX_PAGES_PER_SEGMENT + index as usize;
        let place = key.checked_rem(self.places.len())?;
        self.places.get_mut(place)
    }

    /// Makes as many places as `budget` bytes can fill. An odd number spreads small segments.
    fn prepare(&mut self, budget: u64) {
        let len = (budget / u64::from(PAGE + 256)).saturating_sub(1) as usize | 1;
        if self.places.len() != len {
            self.places = KVVec::from_elem(None, len, gfp()).unwrap_or_default();
        }
    }

    /// Drops pages of about `bytes`, and returns how many bytes they had.
    pub(super) fn release(&mut self, bytes: usize) -> usize {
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
pub(super) struct Checksums(KVec<u8>);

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
                    .is_some_and(|sum| *sum == segment.seed.checksum(position, block))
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
        let mut sums = KVec::with_capacity(wanted.len(), gfp())?;
        if let Some(growing) = segment
            .state
            .lock()
            .checksums
            .get(wanted.start as usize..wanted.end as usize)
        {
            sums.extend_from_slice(growing, gfp())?;
            return Ok(Checksums(sums));
        }
        while !wanted.is_empty() {
            let (index, start) = (wanted.start / PAGE, wanted.start % PAGE);
            let len = (wanted.end - wanted.start).min(PAGE - start);
            let page = self.checksum_page(segment, index, wait)?;
            let part = page.buffer.get(start as usize..(start + len) as usize);
            sums.extend_from_slice(part.ok_or(ReadError::Io(ENODATA))?, gfp())?;
            wanted.start += len;
        }
        Ok(Checksums(sums))
    }

    /// Has a worker load the next page if `blocks` pass the middle of theirs, so that a sequential
    /// reader does not wait for it. Only for a read that has yet to finish.
    pub(super) fn prefetch_checksums(
        self: &Arc<Self>,
        segment: &Arc<Segment<D::File>>,
        blocks: &Range<u32>,
    ) {
        let next_page = |position| (Geometry::checksum_position(position) + PAGE / 2) / PAGE;
        let index = next_page(blocks.end);
        let due = index > next_page(blocks.start)
            && index * PAGE < Geometry::checksum_position(segment.written());
        // A page of a table that is still growing would go out of date.
        if !due
            || !segment.state.lock().checksums.is_empty()
            || self.checksum_page(segment, index, Wait::Never).is_ok()
        {
            return;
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

    fn checksum_page(
        &self,
        segment: &Segment<D::File>,
        index: u32,
        wait: Wait,
    ) -> Result<Arc<Page>, ReadError> {
        let cached = self
            .checksums
            .lock()
            .place(segment, index)
            .and_then(|place| place.clone());
        if let Some(page) =
            cached.filter(|page| (page.sequence, page.index) == (segment.sequence, index))
        {
            return Ok(page);
        }
        wait.permit()?;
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
        let page = Arc::new(page, gfp())?;

        let mut cache = self.checksums.lock();
        cache.prepare(self.budget().checksums);
        if let Some(place) = cache.place(segment, index) {
            *place = Some(page.clone());
        }
        Ok(page)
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
        // A failure is left for the read that needs the page to meet and report.
        _ = job
            .store
            .checksum_page(&job.segment, job.index, Wait::Allowed);
    }
}
