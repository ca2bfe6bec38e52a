// SPDX-License-Identifier: GPL-2.0

//! The parts of a hit: where each lies, and how it gets into the reader's pages.

use crate::platform::prelude::*;
use crate::store::{
    disk::{Disk, Pages, Transfer},
    error::{ReadError, Wait},
    extent::{blocks_of, whole_blocks, Address},
    format::BLOCK,
    index::extent_map::ExtentMap,
    object::Object,
    parts::Parts,
    segments::segment::Segment,
};
use core::ops::Range;

/// Bytes that lie together both in the file and in a segment.
pub(crate) struct Run<D: Disk> {
    pub(crate) segment: Arc<Segment<D::File>>,
    in_file: Range<u64>,
    /// Where that starts in the segment.
    position: u32,
    /// What has not been copied from memory, as bytes of the segment.
    rest: Range<u32>,
    /// Where the start of that goes in the pages.
    offset: usize,
    /// How far in the segment the reader is likely to go on.
    likely: u32,
}

impl<D: Disk> Run<D> {
    /// The runs that make up `bytes` of a file.
    pub(crate) fn plan(
        store: &Parts<D>,
        object: &Object,
        bytes: &Range<u64>,
    ) -> Result<Vec<Self>, ReadError> {
        let plan = |extents: &ExtentMap| Self::follow(store, extents, object.size(), bytes);
        (store.index.extents.read(object, plan)).ok_or(ReadError::Gone)?
    }

    fn follow(
        store: &Parts<D>,
        extents: &ExtentMap,
        size: u64,
        bytes: &Range<u64>,
    ) -> Result<Vec<Self>, ReadError> {
        let mut runs = Vec::<Self>::new();
        let mut blocks = blocks_of(bytes);
        while !blocks.is_empty() {
            let whole = extents.first_in(&blocks).ok_or(ReadError::Gone)?;
            let extent = whole
                .slice(&blocks)
                .filter(|part| part.start() == blocks.start);
            let extent = extent.ok_or(ReadError::Gone)?;
            blocks.start = extent.end();

            let (offset, len) = (extent.offset(), extent.len(size));
            let in_file = offset..offset + u64::from(len);
            let rest = extent.position..extent.position + len;
            // A program that reads the start of a small file usually reads all of it.
            let likely = if bytes.start == 0 {
                whole.position + whole.len(size)
            } else {
                0
            };
            match runs.last_mut() {
                Some(run) if (run.segment.number, run.rest.end) == (extent.segment, rest.start) => {
                    (run.in_file.end, run.rest.end, run.likely) = (in_file.end, rest.end, likely);
                }
                _ => {
                    let run = Self {
                        segment: store.segments.get(extent.segment).ok_or(ReadError::Gone)?,
                        in_file,
                        position: rest.start,
                        rest,
                        offset: (offset - bytes.start) as usize,
                        likely,
                    };
                    runs.push(run)?;
                }
            }
        }
        Ok(runs)
    }

    pub(crate) fn tell_policy(&self, store: &Parts<D>, object: &Object) {
        let (segment, position) = (self.segment.number, self.position);
        (store.policy).hit(object, self.in_file.clone(), Address { segment, position });
    }

    /// Copies the end of the run from staging, if that is not on the disk yet.
    fn copy_staged(&mut self, store: &Parts<D>, pages: &mut D::Pages) -> Result<(), ReadError> {
        while !self.rest.is_empty() && self.rest.end > self.segment.written() {
            let Some(fragment) = store.logs.fragment_at(&self.segment, self.rest.end - 1) else {
                // A batch leaves the log only after it counts as written, or when it is abandoned.
                if self.rest.end <= self.segment.written() {
                    break;
                }
                return Err(ReadError::Gone);
            };
            let origin = fragment.entry.position;
            let start = origin.max(self.rest.start);
            let bytes = fragment
                .bytes()
                .get((start - origin) as usize..(self.rest.end - origin) as usize);
            pages.put(
                self.offset + (start - self.rest.start) as usize,
                bytes.ok_or(ReadError::Gone)?,
            )?;
            self.rest.end = start;
        }
        Ok(())
    }

    /// Serves the run from memory, or returns the transfer that it needs.
    pub(crate) fn prepare(
        &mut self,
        store: &Parts<D>,
        large: bool,
        pages: &mut D::Pages,
        wait: Wait,
    ) -> Result<Option<Transfer<D::File>>, ReadError> {
        self.copy_staged(store, pages)?;
        let blocks = whole_blocks(&self.rest);
        let direct =
            large && blocks.start == self.rest.start && self.offset + blocks.len() <= pages.len();
        if direct && !self.rest.is_empty() {
            let file = self.segment.handle().ok_or(ReadError::Gone)?;
            let transfer = Transfer::new(file, blocks.start.into(), self.offset, blocks.len());
            return Ok(Some(transfer));
        }
        let (segment, wanted) = (&self.segment, self.rest.clone());
        let cache = &store.block_cache;
        let prefetch = |position| cache.prefetch_data(&*store.disk, segment, position);
        cache.read(segment, wanted, self.likely, wait, prefetch, |bytes| {
            pages.put(self.offset, bytes)?;
            self.offset += bytes.len();
            self.rest.start += bytes.len() as u32;
            Ok(())
        })?;
        Ok(None)
    }

    /// The address of `rest`.
    pub(crate) fn address(&self) -> Address {
        Address {
            segment: self.segment.number,
            position: self.rest.start,
        }
    }

    /// Whether `prepare` has left anything to a transfer.
    pub(crate) fn is_direct(&self) -> bool {
        !self.rest.is_empty()
    }

    pub(crate) fn prefetch_checksums(&self, store: &Parts<D>) {
        let (cache, blocks) = (&store.block_cache, whole_blocks(&self.rest));
        cache.prefetch_checksums(&*store.disk, &self.segment, &blocks);
    }

    /// Checks what was transferred, in the pages themselves.
    pub(crate) fn verify(&self, store: &Parts<D>, pages: &D::Pages) -> Result<(), ReadError> {
        let (blocks, mut checked, mut damage) = (whole_blocks(&self.rest), 0, None);
        let checksums = store
            .block_cache
            .checksums(&self.segment, &blocks, Wait::Allowed)?;
        pages.inspect(self.offset, blocks.len(), |part| {
            let (position, skipped) = (blocks.start + checked as u32, checked / BLOCK as usize);
            if let Some(more) = checksums.find_damage(&self.segment, position, skipped, part) {
                more.add_to(&mut damage);
            }
            checked += part.len();
        })?;
        match damage {
            Some(damage) => Err(ReadError::Checksum(damage)),
            None if checked != blocks.len() => Err(ReadError::Io(EIO)),
            None => Ok(()),
        }
    }

    /// Reports that the run could not be read, and forgets the blocks that failed their checksums.
    pub(crate) fn fail(&self, store: &Parts<D>, object: &Object, error: ReadError) -> ReadError {
        let error = store.note_read_error(&self.segment, error);
        if let ReadError::Checksum(damage) = error {
            let lost = damage.within(&self.in_file, self.position);
            store.index.forget(object, &blocks_of(&lost));
        }
        error
    }
}
