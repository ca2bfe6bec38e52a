// SPDX-License-Identifier: GPL-2.0

//! The block cache: packed data and checksums, loaded on demand or just ahead of it.

mod ranges;
mod shards;

pub(crate) use shards::BlockCache;

use super::{
    disk::{Disk, DiskFile, Job, Task},
    error::{Damage, ReadError, Wait},
    extent::whole_blocks,
    format::{Geometry, BLOCK, CHECKSUM},
    segments::segment::Segment,
};
use crate::platform::prelude::*;
use core::ops::Range;
use ranges::{Loaded, LARGEST, SMALL};

/// How much of a checksum table is loaded at once for a long read. It covers 8 MiB of data.
const CHECKSUM_GROUP: u32 = 16 << 10;

/// How much of a checksum table to load at once for a read of `blocks`. A short read may be a
/// random one, and its checksums must not cost more than its data.
fn checksum_unit(blocks: &Range<u32>) -> u32 {
    if blocks.end - blocks.start < SMALL {
        BLOCK
    } else {
        CHECKSUM_GROUP
    }
}

/// The checksums of consecutive blocks of a segment.
pub(crate) struct Checksums(Vec<u8>);

impl Checksums {
    /// Checks `blocks`, which start at `position`, against these checksums after the first
    /// `skipped`.
    pub(crate) fn find_damage<F>(
        &self,
        segment: &Segment<F>,
        position: u32,
        skipped: usize,
        blocks: &[u8],
    ) -> Option<Damage> {
        let mut expected = self.0.chunks_exact(CHECKSUM).skip(skipped);
        let positions = (position..).step_by(BLOCK as usize);
        let mut damage = None;
        for (block, start) in blocks.chunks(BLOCK as usize).zip(positions) {
            if (expected.next()).is_none_or(|sum| *sum != segment.checksum(start, block)) {
                let end = start + BLOCK;
                Damage { start, end }.add_to(&mut damage);
            }
        }
        damage
    }
}

impl BlockCache {
    /// Passes written bytes of a segment to `take`, verified and in order. Those up to `likely`
    /// will probably be wanted next. Tells `due` where to call [`Self::prefetch_data`], if anywhere.
    pub(crate) fn read<F: DiskFile>(
        &self,
        segment: &Segment<F>,
        mut wanted: Range<u32>,
        likely: u32,
        wait: Wait,
        due: impl Fn(u32),
        mut take: impl FnMut(&[u8]) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        while !wanted.is_empty() {
            let found = self.data(segment, &wanted, likely, wait)?;
            if let Some(next) = found.next.filter(|&next| next < segment.written()) {
                due(next);
            }
            let part = wanted.start..wanted.end.min(found.end());
            let blocks = whole_blocks(&part);
            let bytes = found.get(&blocks).ok_or(ReadError::Gone)?;
            let checksums = self.checksums(segment, &blocks, wait)?;
            if let Some(damage) = checksums.find_damage(segment, blocks.start, 0, bytes) {
                return Err(ReadError::Checksum(damage));
            }
            take(found.get(&part).ok_or(ReadError::Gone)?)?;
            wanted.start = part.end;
        }
        Ok(())
    }

    fn data<F: DiskFile>(
        &self,
        segment: &Segment<F>,
        wanted: &Range<u32>,
        likely: u32,
        wait: Wait,
    ) -> Result<Loaded, ReadError> {
        let least = whole_blocks(&(wanted.start..wanted.end.max(likely)));
        let end = segment.written().min(least.start + LARGEST);
        self.get(segment, wanted, (least, end), wait)
    }

    /// The checksums of `blocks`, which must have been written.
    pub(crate) fn checksums<F: DiskFile>(
        &self,
        segment: &Segment<F>,
        blocks: &Range<u32>,
        wait: Wait,
    ) -> Result<Checksums, ReadError> {
        let mut wanted =
            Geometry::checksum_position(blocks.start)..Geometry::checksum_position(blocks.end);
        let mut sums = Vec::with_capacity(wanted.len())?;
        if let Some(copied) =
            segment.with_checksums(&wanted, |growing| sums.extend_from_slice(growing))
        {
            return Ok(copied.map(|()| Checksums(sums))?);
        }
        while !wanted.is_empty() {
            let found = self.table(segment, &wanted, checksum_unit(blocks), wait)?;
            let part = wanted.start..wanted.end.min(found.end());
            sums.extend_from_slice(found.get(&part).ok_or(ReadError::Gone)?)?;
            wanted.start = part.end;
        }
        Ok(Checksums(sums))
    }

    /// A part of a complete checksum table.
    fn table<F: DiskFile>(
        &self,
        segment: &Segment<F>,
        wanted: &Range<u32>,
        unit: u32,
        wait: Wait,
    ) -> Result<Loaded, ReadError> {
        let start = wanted.start - wanted.start % unit;
        let end = segment.geometry.data_start().min(start + unit);
        self.get(segment, wanted, (start..end, end), wait)
    }

    /// Has workers load the checksums of `blocks`, so that they come side by side with the data.
    /// If a long read passes the middle of a group, the next is loaded too.
    pub(crate) fn prefetch_checksums<D: Disk>(
        self: &Arc<Self>,
        disk: &D,
        segment: &Arc<Segment<D::File>>,
        blocks: &Range<u32>,
    ) {
        if !segment.has_final_checksums() {
            return;
        }
        let [mut position, mut end, written] =
            [blocks.start, blocks.end, segment.written()].map(Geometry::checksum_position);
        let unit = checksum_unit(blocks);
        let nearest_group = |position| (position + unit / 2) / unit;
        if unit == CHECKSUM_GROUP && nearest_group(end) > nearest_group(position) {
            end = written.min((nearest_group(end) + 1) * unit);
        }
        while position < end {
            position = self.end_of(segment, position).unwrap_or_else(|| {
                self.prefetch(disk, segment, position, Some(unit));
                (position + 1).next_multiple_of(unit)
            });
        }
    }

    /// Has a worker load the data at `position`.
    pub(crate) fn prefetch_data<D: Disk>(
        self: &Arc<Self>,
        disk: &D,
        segment: &Arc<Segment<D::File>>,
        position: u32,
    ) {
        self.prefetch(disk, segment, position, None);
    }

    /// Call this only during a read. A stop waits for reads, and would miss work queued by anything
    /// else.
    fn prefetch<D: Disk>(
        self: &Arc<Self>,
        disk: &D,
        segment: &Arc<Segment<D::File>>,
        position: u32,
        checksum_unit: Option<u32>,
    ) {
        let job = Prefetch {
            blocks: self.clone(),
            segment: segment.clone(),
            position,
            checksum_unit,
        };
        if let Ok(task) = Task::new(job, ()) {
            disk.defer(task);
        }
    }
}

/// Loads checksums, or else data and its checksums, before they are needed.
struct Prefetch<F> {
    blocks: Arc<BlockCache>,
    segment: Arc<Segment<F>>,
    position: u32,
    checksum_unit: Option<u32>,
}

impl<F: DiskFile> Job for Prefetch<F> {
    type Pages = ();

    /// A failure is left for the read that needs the blocks to meet and report.
    fn resume(task: Task<Self>, _: Result) {
        let (job, ()) = task.into_parts();
        let (blocks, segment, start) = (&job.blocks, &job.segment, job.position..job.position);
        // Several may have been queued, which must not each try a bad block in turn.
        if blocks.end_of(segment, job.position).is_some() {
            return;
        }
        if let Some(unit) = job.checksum_unit {
            _ = blocks.table(segment, &start, unit, Wait::Allowed);
        } else if let Ok(found) = blocks.data(segment, &start, job.position + 1, Wait::Allowed) {
            _ = blocks.checksums(segment, &(found.start..found.end()), Wait::Allowed);
        }
    }
}
