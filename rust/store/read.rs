// SPDX-License-Identifier: GPL-2.0

//! Hits. The caller does what needs no waiting: it copies what is in memory and starts the direct
//! reads. A worker does the rest.
//!
//! The caller's cgroup pays for the direct reads, and may throttle them. So the caller starts
//! nothing that another reader could come to wait for.

pub(crate) mod run;

use super::{
    disk::{Disk, Job, Pages, Task, Transfer},
    error::{ReadError, Wait},
    extent::{blocks_of, by_chunk},
    fill,
    health::Submitter,
    log::{affinity, Destination},
    metrics::Count,
    object::Object,
    parts::Parts,
    policy::types::Lane,
};
use crate::platform::{now, prelude::*};
use core::ops::Range;
use run::Run;

/// A read's data is stored again in order if it took at least `SCATTERED_RUNS` runs, of at most
/// `SCATTERED_RUN_LEN` bytes on average.
const SCATTERED_RUNS: usize = 3;
const SCATTERED_RUN_LEN: usize = 32 << 10;
/// Shorter reads are as likely to be random ones, which would be stored again and again.
const STREAMING_READ_LEN: usize = 128 << 10;

/// A reference that keeps the parts alive for a hit.
pub(crate) trait PartsRef<D: Disk>: Clone + Send + 'static {
    fn parts(&self) -> &Parts<D>;
}

/// The callback that gets a hit's result and the time at which it ended.
pub(crate) trait Done<D: Disk, H>:
    FnMut(&H, &mut D::Pages, Result<(), ReadError>, u64) + Send + 'static
{
}

impl<D: Disk, H, C> Done<D, H> for C where
    C: FnMut(&H, &mut D::Pages, Result<(), ReadError>, u64) + Send + 'static
{
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// Still in the caller's task.
    Started,
    /// Handed to a worker.
    Deferred,
    /// Direct reads are under way. The value says whether their submission was allowed to block.
    Transferring(Wait),
}

impl Step {
    fn submitter(self) -> Option<Submitter> {
        match self {
            Self::Started => None,
            Self::Transferring(Wait::Never) => Some(Submitter::Reader),
            Self::Deferred | Self::Transferring(Wait::Allowed) => Some(Submitter::Cache),
        }
    }
}

struct Read<D: Disk, H, C> {
    handle: H,
    object: Object,
    /// The bytes of the file. The rest of the pages lies beyond its end.
    bytes: Range<u64>,
    runs: Vec<Run<D>>,
    policy_knows: bool,
    step: Step,
    started: u64,
    done: C,
}

/// Fills `pages` from `offset` of the file, with zeros beyond its end, and then calls `done`. A read
/// that fails has forgotten the bad blocks.
pub(crate) fn start<D: Disk, H: PartsRef<D>>(
    handle: H,
    object: Object,
    offset: u64,
    pages: D::Pages,
    started: u64,
    done: impl Done<D, H>,
) {
    let end = object.size().min(offset.saturating_add(pages.len() as u64));
    let mut read = Read {
        handle,
        object,
        bytes: offset..end.max(offset),
        runs: Vec::new(),
        policy_knows: false,
        step: Step::Started,
        started,
        done,
    };
    match Run::plan(read.handle.parts(), &read.object, &read.bytes) {
        Ok(runs) => read.runs = runs,
        Err(error) => return read.finish(pages, Err(error)),
    }
    match Task::new(read, pages) {
        Ok(task) => Read::advance(task, Wait::Never),
        Err((read, pages)) => read.finish(pages, Err(ReadError::Memory)),
    }
}

impl<D: Disk, H: PartsRef<D>, C: Done<D, H>> Read<D, H, C> {
    fn tell_policy(&mut self) {
        if !core::mem::replace(&mut self.policy_knows, true) {
            for run in &self.runs {
                run.tell_policy(self.handle.parts(), &self.object);
            }
        }
    }

    fn transfers(
        &mut self,
        pages: &mut D::Pages,
        wait: Wait,
    ) -> Result<Vec<Transfer<D::File>>, ReadError> {
        let (store, large) = (self.handle.parts(), Object::is_large(self.object.size()));
        let mut transfers = Vec::new();
        for run in &mut self.runs {
            let transfer = run.prepare(store, large, pages, wait);
            if let Some(transfer) =
                transfer.map_err(|error| run.fail(store, &self.object, error))?
            {
                transfers.push(transfer)?;
            }
        }
        Ok(transfers)
    }

    /// Enters a step, and counts the read as under way for the detection of stalls. Returns a
    /// second handle, as the read itself is about to be moved.
    fn hand_over(&mut self, step: Step) -> H {
        let (health, old) = (&self.handle.parts().health, self.step.submitter());
        self.step = step;
        if let Some(submitter) = step.submitter().filter(|&submitter| Some(submitter) != old) {
            let first = self.direct_runs().find(|_| submitter == Submitter::Reader);
            let began = old.map_or(self.started, |_| now());
            health.read_began(submitter, first.map(Run::address), began);
            if let Some(old) = old {
                health.read_left(old);
            }
        }
        self.handle.clone()
    }

    fn advance(mut task: Task<Self>, wait: Wait) {
        let (read, pages) = task.parts();
        match read.transfers(pages, wait) {
            Err(ReadError::WouldWait) => {
                for run in &read.runs {
                    run.prefetch_checksums(read.handle.parts());
                }
                read.hand_over(Step::Deferred).parts().disk.defer(task);
            }
            Ok(transfers) if !transfers.is_empty() => {
                let handle = read.hand_over(Step::Transferring(wait));
                let disk = &handle.parts().disk;
                disk.transfer(task, transfers, wait == Wait::Never);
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
        let store = self.handle.parts();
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
        // All are checked, so that one fetch from the server mends them all.
        let mut result = Ok(());
        for run in self.direct_runs() {
            let verified = run.verify(store, pages);
            result = result.and(verified.map_err(|error| run.fail(store, &self.object, error)));
        }
        result
    }

    /// A log scatters a file that was filled in random pieces. Reading it in order mends that.
    fn rewrite_if_scattered(&self, pages: &D::Pages) {
        let (runs, size) = (self.runs.len(), self.object.size());
        if runs < SCATTERED_RUNS
            || pages.len() < STREAMING_READ_LEN
            || pages.len() / runs > SCATTERED_RUN_LEN
            || !Object::is_large(size)
        {
            return;
        }
        let store = self.handle.parts();
        if !store.policy.with(|policy| policy.may_rewrite()) {
            return;
        }
        let Some(volume) = &store.index.volume_of(&self.object) else {
            return;
        };
        let to = Destination {
            log: store.logs.log_for(affinity(self.object.name, size, 0)),
            lane: Lane::Main,
            volume,
            object: &self.object,
        };
        for part in by_chunk(self.bytes.clone()) {
            let from = (part.start - self.bytes.start) as usize;
            let staged = fill::stage(store, pages, from, part.clone(), size);
            let append = |staged| store.logs.append(to, &staged);
            if staged.and_then(append).is_err() {
                return;
            }
            (store.metrics).add(Count::RewrittenBytes, part.end - part.start);
        }
    }

    fn finish(mut self, mut pages: D::Pages, result: Result<(), ReadError>) {
        self.tell_policy();
        match result {
            Ok(()) if self.step != Step::Started => self.rewrite_if_scattered(&pages),
            // The disk does not say which sector it could not read.
            Err(ReadError::Io(_)) => {
                let index = &self.handle.parts().index;
                index.forget(&self.object, &blocks_of(&self.bytes));
            }
            _ => (),
        }
        let len = (self.bytes.end - self.bytes.start) as usize;
        let result = result.and_then(|()| match pages.len() - len {
            0 => Ok(()),
            beyond => Ok(pages.zero(len, beyond)?),
        });
        let ended = now();
        if let Some(submitter) = self.step.submitter() {
            self.handle.parts().health.read_ended(submitter, ended);
        }
        (self.done)(&self.handle, &mut pages, result, ended);
    }
}

impl<D: Disk, H: PartsRef<D>, C: Done<D, H>> Job for Read<D, H, C> {
    type Pages = D::Pages;

    fn while_transferring(&mut self) {
        for run in self.direct_runs() {
            run.prefetch_checksums(self.handle.parts());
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
