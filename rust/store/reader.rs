// SPDX-License-Identifier: GPL-2.0

//! Hits. The caller does what needs no waiting: it copies what is in memory and starts the direct
//! reads. A worker does the rest.

use super::{
    checksums::Checksums,
    disk::{Disk, Job, Pages, Task, Transfer},
    extents::blocks_of,
    fill::{access, by_chunk},
    format::BLOCK,
    log::Stream,
    metrics::Count,
    object::Object,
    segment::Segment,
    windows::whole_blocks,
    Store,
};
use crate::sys::{errno::ENODATA, memory::gfp, thread::now};
use core::ops::Range;
use kernel::{alloc::AllocError, prelude::*, sync::Arc};

/// A read is stored again in order if it gathered this many runs, this short on average.
const SCATTERED_RUNS: usize = 3;
const SCATTERED_RUN_LEN: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadError {
    Checksum,
    Io(Error),
    /// The data was evicted or dropped meanwhile.
    Gone,
    Memory,
    /// Only between the steps of a read.
    WouldWait,
}

impl From<AllocError> for ReadError {
    fn from(_: AllocError) -> Self {
        Self::Memory
    }
}

impl From<Error> for ReadError {
    fn from(error: Error) -> Self {
        if error == ENOMEM {
            Self::Memory
        } else {
            Self::Io(error)
        }
    }
}

/// Whether this thread may wait for the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Never,
    Allowed,
}

impl Wait {
    pub(super) fn permit(self) -> Result<(), ReadError> {
        if self == Self::Allowed {
            Ok(())
        } else {
            Err(ReadError::WouldWait)
        }
    }
}

/// Bytes that lie together both in the file and in a segment.
struct Run<F> {
    segment: Arc<Segment<F>>,
    /// What has yet to reach the pages.
    bytes: Range<u32>,
    /// Where the start goes in the pages.
    offset: usize,
    /// How far in the segment the reader is likely to go on.
    likely: u32,
    /// Loaded before a direct read.
    checksums: Checksums,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// With the caller.
    Started,
    /// Handed to a worker.
    Deferred,
    /// With the disk, from a thread that could or could not wait.
    Transferring(Wait),
}

struct Read<D: Disk, C> {
    store: Arc<Store<D>>,
    object: Arc<Object>,
    /// The bytes of the file. The rest of the pages lies beyond its end.
    bytes: Range<u64>,
    runs: KVec<Run<D::File>>,
    step: Step,
    started: u64,
    done: C,
}

impl<D: Disk> Store<D> {
    /// Fills `pages` from `offset` of the file, with zeros beyond its end. Then calls `done`, from
    /// this thread or another, with the time. A read that fails has forgotten the bad blocks.
    pub(crate) fn read<C>(
        self: &Arc<Self>,
        object: Arc<Object>,
        offset: u64,
        pages: D::Pages,
        started: u64,
        done: C,
    ) where
        C: FnOnce(D::Pages, Result<(), ReadError>, u64) + Send + 'static,
    {
        let bytes = offset
            ..object
                .size()
                .min(offset.saturating_add(pages.len() as u64))
                .max(offset);
        let (store, runs, step) = (self.clone(), KVec::new(), Step::Started);
        let mut read = Read {
            store,
            object,
            bytes,
            runs,
            step,
            started,
            done,
        };
        if let Err(error) = read.plan() {
            return read.finish(pages, Err(error));
        }
        match Task::new(read, pages) {
            Ok(task) => Read::advance(task, Wait::Never),
            Err((read, pages)) => read.finish(pages, Err(ReadError::Memory)),
        }
    }

    /// Counts and logs a failed read of a segment, unless its eviction explains that.
    pub(super) fn note_read_error(
        &self,
        segment: &Segment<D::File>,
        error: ReadError,
    ) -> ReadError {
        match error {
            ReadError::Checksum | ReadError::Io(_) if segment.handle().is_none() => {
                return ReadError::Gone
            }
            ReadError::Checksum => {
                self.metrics.add(Count::ChecksumFailures, 1);
                self.windows.lock().forget(segment.sequence);
                self.checksums.lock().forget(segment);
                self.stop_filling(segment);
                if self.health.damage.allows() {
                    pr_warn!(
                        "cached data failed its checksum; fetching it from the server instead\n"
                    );
                }
            }
            ReadError::Io(cause) => {
                self.metrics.add(Count::IoErrors, 1);
                if self.health.read_errors.allows() {
                    pr_warn!(
                        "cannot read the cache ({cause:?}); fetching from the server instead\n"
                    );
                }
            }
            _ => (),
        }
        error
    }
}

impl<D: Disk, C> Read<D, C>
where
    C: FnOnce(D::Pages, Result<(), ReadError>, u64) + Send + 'static,
{
    /// Turns the extents into runs, and tells the policy of the hit.
    fn plan(&mut self) -> Result<(), ReadError> {
        let (object, size) = (&self.object, self.object.size());
        let guard = object.extents.lock();
        let extents = guard.as_ref().ok_or(ReadError::Gone)?;
        let mut rest = blocks_of(&self.bytes);
        while !rest.is_empty() {
            let whole = extents.first_in(&rest).ok_or(ReadError::Gone)?;
            let extent = whole.slice(&rest).filter(|part| part.start() == rest.start);
            let extent = extent.ok_or(ReadError::Gone)?;
            rest.start = extent.end();

            let (offset, len) = (extent.offset(), extent.len(size));
            let hit = access(&object.label.name, &(offset..offset + u64::from(len)));
            self.store.policy.lock().hit(hit, extent.segment);

            let bytes = extent.position..extent.position + len;
            // Who reads the start of a small file mostly reads all of it.
            let likely = if self.bytes.start == 0 {
                whole.position + whole.len(size)
            } else {
                0
            };
            match self.runs.last_mut() {
                Some(run)
                    if (run.segment.number, run.bytes.end) == (extent.segment, bytes.start) =>
                {
                    (run.bytes.end, run.likely) = (bytes.end, likely);
                }
                _ => {
                    let segment = self.store.segment(extent.segment).ok_or(ReadError::Gone)?;
                    let offset = (offset - self.bytes.start) as usize;
                    let checksums = Checksums::none();
                    self.runs.push(
                        Run {
                            segment,
                            bytes,
                            offset,
                            likely,
                            checksums,
                        },
                        gfp(),
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Copies the end of a run that is not written yet.
    fn copy_staged(
        store: &Store<D>,
        run: &mut Run<D::File>,
        pages: &mut D::Pages,
    ) -> Result<(), ReadError> {
        while !run.bytes.is_empty() && run.bytes.end > run.segment.written() {
            let Some(piece) = store.log.lock().piece_at(&run.segment, run.bytes.end - 1) else {
                // A batch leaves the log only after it counts as written, or when it is abandoned.
                return (run.bytes.end <= run.segment.written())
                    .then_some(())
                    .ok_or(ReadError::Gone);
            };
            let (origin, start) = (
                piece.entry.position,
                piece.entry.position.max(run.bytes.start),
            );
            let bytes = piece
                .bytes()
                .get((start - origin) as usize..(run.bytes.end - origin) as usize);
            pages.put(
                run.offset + (start - run.bytes.start) as usize,
                bytes.ok_or(ReadError::Gone)?,
            );
            run.bytes.end = start;
        }
        Ok(())
    }

    /// Serves a run from memory, or returns the transfer that it needs.
    fn prepare(
        store: &Store<D>,
        run: &mut Run<D::File>,
        large: bool,
        pages: &mut D::Pages,
        wait: Wait,
    ) -> Result<Option<Transfer<D::File>>, ReadError> {
        Self::copy_staged(store, run, pages)?;
        let blocks = whole_blocks(&run.bytes);
        let direct =
            large && blocks.start == run.bytes.start && run.offset + blocks.len() <= pages.len();
        if direct && !run.bytes.is_empty() {
            run.checksums = store.checksums(&run.segment, &blocks, wait)?;
            let file = run.segment.handle().ok_or(ReadError::Gone)?;
            return Ok(Some(Transfer {
                file,
                position: blocks.start.into(),
                offset: run.offset,
                len: blocks.len(),
            }));
        }
        store.read_through_windows(&run.segment, run.bytes.clone(), run.likely, wait, |bytes| {
            pages.put(run.offset, bytes);
            run.offset += bytes.len();
            run.bytes.start += bytes.len() as u32;
            Ok(())
        })?;
        Ok(None)
    }

    fn transfers(
        &mut self,
        pages: &mut D::Pages,
        wait: Wait,
    ) -> Result<KVec<Transfer<D::File>>, ReadError> {
        let (store, large) = (&*self.store, Object::is_large(self.object.size()));
        let mut transfers = KVec::new();
        for run in &mut self.runs {
            let transfer = Self::prepare(store, run, large, pages, wait);
            if let Some(transfer) =
                transfer.map_err(|error| store.note_read_error(&run.segment, error))?
            {
                transfers.push(transfer, gfp())?;
            }
        }
        Ok(transfers)
    }

    /// Marks the read as out of the caller's hands, and returns the store to send it on with.
    fn hand_over(&mut self, step: Step) -> Arc<Store<D>> {
        if core::mem::replace(&mut self.step, step) == Step::Started {
            self.store.health.read_began(self.started);
        }
        self.store.clone()
    }

    fn advance(mut task: Task<Self>, wait: Wait) {
        let (read, pages) = task.parts();
        match read.transfers(pages, wait) {
            Err(ReadError::WouldWait) => read.hand_over(Step::Deferred).disk.defer(task),
            Ok(transfers) if !transfers.is_empty() => {
                let store = read.hand_over(Step::Transferring(wait));
                store.disk.transfer(task, transfers, wait == Wait::Never);
            }
            result => {
                let (read, pages) = task.into_parts();
                read.finish(pages, result.map(drop));
            }
        }
    }

    /// Checks the runs that were read directly, in the pages themselves.
    fn verify(&self, pages: &mut D::Pages, transferred: Result) -> Result<(), ReadError> {
        let direct = || self.runs.iter().filter(|run| !run.bytes.is_empty());
        if let Err(error) = transferred {
            // Which transfer failed is not known, so an eviction of any may explain it.
            let suspect = direct()
                .find(|run| run.segment.handle().is_none())
                .or(direct().next());
            return Err(suspect.map_or(error.into(), |run| {
                self.store.note_read_error(&run.segment, error.into())
            }));
        }
        for run in direct() {
            let (blocks, mut checked, mut intact) = (whole_blocks(&run.bytes), 0, true);
            pages.visit(run.offset, blocks.len(), |piece| {
                let (position, skipped) = (blocks.start + checked as u32, checked / BLOCK as usize);
                intact &= run.checksums.verify(&run.segment, position, skipped, piece);
                checked += piece.len();
            });
            if !intact || checked != blocks.len() {
                return Err(self
                    .store
                    .note_read_error(&run.segment, ReadError::Checksum));
            }
        }
        Ok(())
    }

    /// A log scatters a file that was filled in random pieces. Reading it in order mends that.
    fn rewrite_if_scattered(&self, pages: &D::Pages) {
        let (runs, size) = (self.runs.len(), self.object.size());
        if runs < SCATTERED_RUNS
            || pages.len() / runs > SCATTERED_RUN_LEN
            || !Object::is_large(size)
        {
            return;
        }
        for part in by_chunk(self.bytes.clone()) {
            let staged = self.store.stage(
                pages,
                (part.start - self.bytes.start) as usize,
                part.clone(),
                size,
            );
            if staged
                .and_then(|staged| self.store.append(Stream::Main, &self.object, &staged))
                .is_err()
            {
                return;
            }
            self.store
                .metrics
                .add(Count::RewrittenBytes, part.end - part.start);
        }
    }

    fn finish(self, mut pages: D::Pages, result: Result<(), ReadError>) {
        match result {
            Ok(()) => {
                let len = (self.bytes.end - self.bytes.start) as usize;
                if len < pages.len() {
                    pages.visit(len, pages.len() - len, |piece| piece.fill(0));
                }
                if self.step != Step::Started {
                    self.rewrite_if_scattered(&pages);
                }
            }
            // What the server sends instead is not stored, so the next read has to miss.
            Err(ReadError::Checksum | ReadError::Io(_)) => {
                self.store.forget(&self.object, &blocks_of(&self.bytes))
            }
            Err(_) => (),
        }
        let ended = now();
        if self.step != Step::Started {
            self.store.health.read_ended(ended);
        }
        (self.done)(pages, result, ended);
    }
}

impl<D: Disk, C> Job for Read<D, C>
where
    C: FnOnce(D::Pages, Result<(), ReadError>, u64) + Send + 'static,
{
    type Pages = D::Pages;

    fn resume(mut task: Task<Self>, transferred: Result) {
        match (task.parts().0.step, transferred) {
            (Step::Started | Step::Deferred, _) => Self::advance(task, Wait::Allowed),
            // A transfer that would have had to wait fails, or comes up short.
            (Step::Transferring(Wait::Never), Err(error))
                if error == EAGAIN || error == ENODATA =>
            {
                Self::advance(task, Wait::Allowed);
            }
            (Step::Transferring(_), _) => {
                let (read, mut pages) = task.into_parts();
                let result = read.verify(&mut pages, transferred);
                read.finish(pages, result);
            }
        }
    }
}
