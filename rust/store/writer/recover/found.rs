// SPDX-License-Identifier: GPL-2.0

//! The segment files that a start finds, and their summaries.

use crate::platform::{cond_resched, prelude::*, sort};
use crate::store::{
    disk::{parallel, scan::unless_damaged, Disk, DiskFile, Mode},
    format::{Algorithm, FileName, Geometry, Secret, SegmentUse, SummaryEntry, SummaryPage, BLOCK},
    parts::Parts,
    segments::file::SegmentFile,
    writer::{files::Files, progress::Progress},
};

/// How many segments are read at once.
pub(super) const DEPTH: usize = 32;
/// The pages in each read of a summary, the last of which is repeated. Most summaries are short.
const SUMMARY_READS: [u32; 4] = [4, 4, 16, 64];

/// A segment file that holds data.
pub(super) struct FoundFile<F> {
    secret: Secret,
    /// A spare has the sequence number 0.
    pub(super) usage: SegmentUse,
    pub(super) file: SegmentFile,
    pub(super) handle: Arc<F>,
}

/// How far a summary has been read.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    page: u32,
    /// The pages before it that had nothing of the summary.
    gap: u32,
}

impl<F: DiskFile> FoundFile<F> {
    fn page(&self, number: u32) -> SummaryPage {
        SummaryPage {
            secret: self.secret,
            geometry: self.file.geometry,
            number,
        }
    }

    /// Finds out what the file is used for.
    fn identify(mut self) -> Result<Self> {
        let pages = read_pages(&*self.handle, self.file.geometry, 0, 2)?;
        let (second, first) = pages.split_at_checked(BLOCK as usize).unwrap_or_default();
        if let Some(usage) = self.page(0).segment_use(first, second) {
            self.usage = usage;
        }
        Ok(self)
    }

    /// Reads on in the summary for about so many `pages`, and passes each entry with its source.
    /// Returns where it goes on, if it does.
    pub(super) fn read_summary(
        &self,
        mut at: Position,
        pages: u32,
        mut visit: impl FnMut(SummaryEntry, u64) -> Result,
    ) -> Result<Option<Position>> {
        let stop = at.page + pages;
        let skipped = if at.page == 0 { 0 } else { SUMMARY_READS.len() };
        let longest = SUMMARY_READS[SUMMARY_READS.len() - 1].min(pages);
        let mut counts = SUMMARY_READS.into_iter().skip(skipped);
        while at.page < stop {
            let count = counts.next().unwrap_or(longest);
            let bytes = read_pages(&*self.handle, self.file.geometry, at.page, count)?;
            let end = at.page + count;
            for bytes in bytes.rchunks_exact(BLOCK as usize) {
                at.gap += 1;
                for part in self.page(at.page).parts(bytes) {
                    if part.header.sequence == self.usage.sequence {
                        at.gap = 0;
                        (part.entries()).try_for_each(|entry| visit(entry, part.header.source))?;
                    }
                }
                if at.gap == SummaryPage::END_GAP {
                    break;
                }
                at.page += 1;
            }
            if at.page < end {
                return Ok(None);
            }
            cond_resched();
        }
        Ok(Some(at))
    }
}

/// Returns the files that hold data, in the order in which to replay them. The others become spares,
/// or are removed if they cannot be segments.
pub(super) fn find_files<D: Disk>(
    store: &Parts<D>,
    files: &mut Files<D>,
    progress: &Progress,
) -> Result<Vec<FoundFile<D::File>>> {
    let (mut numbers, mut all) = (Vec::new(), Vec::new());
    for name in store.disk.list()? {
        if let FileName::Segment(number) = name {
            numbers.push(number)?;
        }
    }
    sort::by_key(&mut numbers, |&number| number.into());
    for (done, group) in (0..).step_by(DEPTH).zip(numbers.chunks(DEPTH)) {
        progress.report(65..70, done, numbers.len() as u64)?;
        let mut opened = Vec::new();
        for &number in group {
            if let Some(found) = open(store, files, number)? {
                opened.push(found)?;
            }
        }
        for found in parallel::map(&*store.disk, opened, FoundFile::identify)? {
            all.push(found.inspect(|found| store.ids.skip_to(found.usage.sequence))?)?;
        }
    }
    files.forget_bad_segments(|number| {
        all.binary_search_by_key(&number, |found| found.file.number)
            .is_err()
    });
    // A copy of another file adds nothing, and would be mistaken for it in memory.
    sort::by_key(&mut all, |found| found.usage.sequence);
    let mut previous = 0;
    all.retain(|found| {
        let sequence = found.usage.sequence;
        let is_spare = core::mem::replace(&mut previous, sequence) == sequence;
        if is_spare {
            files.put_back(found.file);
        }
        !is_spare
    });
    sort::by_key(&mut all, |found| found.usage.order());
    Ok(all)
}

fn open<D: Disk>(
    store: &Parts<D>,
    files: &mut Files<D>,
    number: u32,
) -> Result<Option<FoundFile<D::File>>> {
    let name = FileName::Segment(number);
    let handle = unless_damaged(store.disk.open(name, Mode::Read))?;
    let Some((geometry, handle)) =
        handle.and_then(|handle| Some((Geometry::of_file(handle.size())?, handle)))
    else {
        _ = store.disk.remove(name);
        return Ok(None);
    };
    Ok(Some(FoundFile {
        secret: store.secret,
        usage: SegmentUse {
            sequence: 0,
            algorithm: Algorithm::Nh,
            is_guessed: false,
        },
        file: files.adopt(number, geometry, handle.allocated())?,
        handle: new_arc(handle)?,
    }))
}

/// Reads up to `count` summary pages from page `first` on. They come in reverse order, and one
/// that cannot be read as zeros.
fn read_pages(file: &impl DiskFile, geometry: Geometry, first: u32, count: u32) -> Result<Bytes> {
    let reach = (1..=count)
        .rev()
        .find_map(|count| Some((count, geometry.summary_position(first + count - 1)?)));
    let Some((count, position)) = reach else {
        return Ok(Bytes::new());
    };
    let len = (count * BLOCK) as usize;
    let read = |position: u32, len| {
        let bytes = unless_damaged(file.read(position.into(), len));
        bytes.map(|bytes| bytes.filter(|bytes| bytes.len() == len))
    };
    if let Some(all) = read(position, len)? {
        return Ok(all);
    }
    let mut pages = Bytes::with_capacity(len)?;
    for page in 0..count {
        pages.extend_from_slice(
            &read(position + page * BLOCK, BLOCK as usize)?.unwrap_or_default(),
        )?;
        pages.pad_to(((page + 1) * BLOCK) as usize)?;
    }
    Ok(pages)
}
