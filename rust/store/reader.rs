// SPDX-License-Identifier: GPL-2.0

//! Hits. The caller does what needs no waiting: it copies what is in memory and starts the direct
//! reads. A worker does the rest.
//!
//! The caller's cgroup pays for the direct reads, and may throttle them. So the caller starts
//! nothing that another reader could come to wait for.

use super::{
    disk::{Disk, DiskFile, Job, Pages, Task, Transfer},
    extents::blocks_of,
    fill::by_chunk,
    format::{FileName, BLOCK},
    health::Sender,
    log::Stream,
    metrics::Count,
    object::Object,
    run::Run,
    segment::Segment,
    Store,
};
use crate::platform::{now, prelude::*, Cause};
use core::ops::Range;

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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// With the caller.
    Started,
    /// Handed to a worker.
    Deferred,
    /// With the disk, from a thread that could or could not wait.
    Transferring(Wait),
}

impl Step {
    fn sender(self) -> Option<Sender> {
        match self {
            Self::Started => None,
            Self::Transferring(Wait::Never) => Some(Sender::Reader),
            Self::Deferred | Self::Transferring(Wait::Allowed) => Some(Sender::Cache),
        }
    }
}

struct Read<D: Disk, C> {
    store: Arc<Store<D>>,
    object: Arc<Object>,
    /// The bytes of the file. The rest of the pages lies beyond its end.
    bytes: Range<u64>,
    runs: Vec<Run<D>>,
    policy_knows: bool,
    step: Step,
    started: u64,
    done: C,
}

impl<D: Disk> Store<D> {
    /// Fills `pages` from `offset` of the file, with zeros beyond its end. Then calls `done` once,
    /// with the time. A read that fails has forgotten the bad blocks.
    pub(crate) fn read<C>(
        self: &Arc<Self>,
        object: Arc<Object>,
        offset: u64,
        pages: D::Pages,
        started: u64,
        done: C,
    ) where
        C: FnMut(&mut D::Pages, Result<(), ReadError>, u64) + Send + 'static,
    {
        let bytes = offset
            ..object
                .size()
                .min(offset.saturating_add(pages.len() as u64))
                .max(offset);
        let (store, runs, step) = (self.clone(), Vec::new(), Step::Started);
        let mut read = Read {
            store,
            object,
            bytes,
            runs,
            policy_knows: false,
            step,
            started,
            done,
        };
        match Run::plan(self, &read.object, &read.bytes) {
            Ok(runs) => read.runs = runs,
            Err(error) => return read.finish(pages, Err(error)),
        }
        match Task::new(read, pages) {
            Ok(task) => Read::advance(task, Wait::Never),
            Err((read, pages)) => read.finish(pages, Err(ReadError::Memory)),
        }
    }

    /// Finds out whether the disk is why readers' reads are late, and returns when to look again.
    /// Only for the writer, as it may wait for the disk.
    pub(super) fn watch_reads(&self) -> u64 {
        self.health.probe_if_due(|place| {
            if let Some(file) = self.segment(place.segment).and_then(|found| found.handle()) {
                self.health.writer_is_working();
                // An error is an answer too.
                _ = file.read(place.position.into(), BLOCK as usize);
            }
        })
    }

    /// Counts and logs a failed read of a segment, unless its eviction explains that.
    pub(super) fn note_read_error(
        &self,
        segment: &Segment<D::File>,
        error: ReadError,
    ) -> ReadError {
        if !matches!(error, ReadError::Checksum | ReadError::Io(_)) {
            return error;
        }
        let Some(file) = segment.file_number().map(FileName::Segment) else {
            return ReadError::Gone;
        };
        match error {
            ReadError::Checksum => {
                self.metrics.add(Count::ChecksumFailures, 1);
                self.windows.lock().forget(segment.sequence);
                self.checksums.lock().forget(segment);
                self.stop_filling(segment);
                if self.health.damage.allows() {
                    pr_warn!(
                        "cached data in {} failed its checksum; fetching it from the server instead\n", format_args!("{file}")
                    );
                }
            }
            ReadError::Io(cause) => {
                self.metrics.add(Count::IoErrors, 1);
                if self.health.read_errors.allows() {
                    pr_warn!(
                        "cannot read the cache's {}; fetching from the server instead\n",
                        format_args!("{file}: {}", Cause(cause))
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
    C: FnMut(&mut D::Pages, Result<(), ReadError>, u64) + Send + 'static,
{
    fn tell_policy(&mut self) {
        if !core::mem::replace(&mut self.policy_knows, true) {
            for run in &self.runs {
                run.tell_policy(&self.store, &self.object.label.name);
            }
        }
    }

    fn transfers(
        &mut self,
        pages: &mut D::Pages,
        wait: Wait,
    ) -> Result<Vec<Transfer<D::File>>, ReadError> {
        let (store, large) = (&self.store, Object::is_large(self.object.size()));
        let mut transfers = Vec::new();
        for run in &mut self.runs {
            let transfer = run.prepare(store, large, pages, wait);
            if let Some(transfer) =
                transfer.map_err(|error| store.note_read_error(&run.segment, error))?
            {
                transfers.push(transfer)?;
            }
        }
        Ok(transfers)
    }

    /// Marks the read as out of the caller's hands, and returns the store to send it on with.
    fn hand_over(&mut self, step: Step) -> Arc<Store<D>> {
        let (health, old) = (&self.store.health, self.step.sender());
        self.step = step;
        if let Some(sender) = step.sender().filter(|&sender| Some(sender) != old) {
            health.read_began(sender, old.map_or(self.started, |_| now()));
            if let Some(old) = old {
                health.read_left(old);
            }
            if let (Sender::Reader, Some(run)) = (sender, self.direct_runs().next()) {
                health.reader_asks_for(run.place());
            }
        }
        self.store.clone()
    }

    fn advance(mut task: Task<Self>, wait: Wait) {
        let (read, pages) = task.parts();
        match read.transfers(pages, wait) {
            Err(ReadError::WouldWait) => {
                for run in &read.runs {
                    run.prefetch_checksums(&read.store);
                }
                read.hand_over(Step::Deferred).disk.defer(task);
            }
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

    fn direct_runs(&self) -> impl Iterator<Item = &Run<D>> {
        self.runs.iter().filter(|run| run.is_direct())
    }

    fn verify(&self, pages: &D::Pages, transferred: Result) -> Result<(), ReadError> {
        let store = &self.store;
        if let Err(error) = transferred {
            // Which transfer failed is not known, so an eviction of any may explain it.
            let suspect = self
                .direct_runs()
                .find(|run| run.segment.handle().is_none())
                .or(self.direct_runs().next());
            return Err(suspect.map_or(error.into(), |run| {
                store.note_read_error(&run.segment, error.into())
            }));
        }
        self.direct_runs().try_for_each(|run| {
            run.verify(store, pages)
                .map_err(|error| store.note_read_error(&run.segment, error))
        })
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

    fn finish(mut self, mut pages: D::Pages, result: Result<(), ReadError>) {
        self.tell_policy();
        match result {
            Ok(()) if self.step != Step::Started => self.rewrite_if_scattered(&pages),
            // What the server sends instead is not stored, so the next read has to miss.
            Err(ReadError::Checksum | ReadError::Io(_)) => {
                self.store.forget(&self.object, &blocks_of(&self.bytes))
            }
            _ => (),
        }
        let len = (self.bytes.end - self.bytes.start) as usize;
        let result = result.and_then(|()| match pages.len() - len {
            0 => Ok(()),
            beyond => Ok(pages.zero(len, beyond)?),
        });
        let ended = now();
        if let Some(sender) = self.step.sender() {
            self.store.health.read_ended(sender, ended);
        }
        (self.done)(&mut pages, result, ended);
    }
}

impl<D: Disk, C> Job for Read<D, C>
where
    C: FnMut(&mut D::Pages, Result<(), ReadError>, u64) + Send + 'static,
{
    type Pages = D::Pages;

    fn while_transferring(&mut self) {
        for run in self.direct_runs() {
            run.prefetch_checksums(&self.store);
        }
        self.tell_policy();
    }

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
                let (read, pages) = task.into_parts();
                let result = read.verify(&pages, transferred);
                read.finish(pages, result);
            }
        }
    }
}
