// SPDX-License-Identifier: GPL-2.0

//! The closed batches of all the logs, and their writes.
//!
//! A batch is written as soon as the depth allows and its segment has a file. Whoever closes it
//! hands it to a worker, which then takes the next that is waiting. The writer thread has no part
//! in this, except to provide files and to deal with a failure.

use super::{
    batch::{Batch, Fragment},
    depth::Depth,
};
use crate::platform::{now, prelude::*, SECOND};
use crate::store::{
    disk::{Disk, DiskFile, Job, Task},
    health::Health,
    limits::MAX_LOGS,
    memory::Memory,
    pending::Pending,
    segments::{
        file::WriteHandle,
        segment::{Segment, Written},
    },
};

/// The log for what eviction carries forward.
pub(crate) const CARRY: u32 = MAX_LOGS;
/// There is one for each lane of each log.
const MOST_OPEN_BATCHES: usize = 2 * (CARRY as usize + 1);

/// A worker then leaves the next batch to a new one. When memory is short, all work shares one
/// thread, and must not wait behind a worker that never runs out of batches.
const LONGEST_TURN: u64 = SECOND / 10;

enum Stage {
    Waiting,
    /// Since this time.
    Writing(u64),
    /// It waits for the batches before it in its segment.
    Written(Written),
    Failed,
}

struct State<F> {
    /// Oldest first. It has room for the open batches too, so that closing one cannot fail.
    batches: Vec<(Arc<Batch<F>>, Stage)>,
    depth: Depth,
    writing: u64,
    /// The bytes of small files that the writes under way have copied together.
    packed: u64,
    /// The cut of the commit that is under way.
    cut: Option<u64>,
    /// Nothing more is written until the writer has dealt with this.
    error: Option<Error>,
}

/// A write that a worker is to do.
struct Write<F> {
    batch: Arc<Batch<F>>,
    handle: Arc<WriteHandle<F>>,
    /// Its number among the writes under way when it began, and whether there could be no more.
    nth: u64,
    was_limited: bool,
}

pub(super) struct Queue<F> {
    health: Arc<Health>,
    memory: Arc<Memory>,
    pending: Arc<Pending>,
    state: Mutex<State<F>>,
}

impl<F: DiskFile> Queue<F> {
    pub(super) fn new(
        health: &Arc<Health>,
        memory: &Arc<Memory>,
        pending: &Arc<Pending>,
    ) -> Result<Arc<Self>, AllocError> {
        new_arc(Self {
            health: health.clone(),
            memory: memory.clone(),
            pending: pending.clone(),
            state: new_mutex!(State {
                batches: Vec::new(),
                depth: Depth::new(),
                writing: 0,
                packed: 0,
                cut: None,
                error: None,
            })?,
        })
    }

    /// Must come before a batch is opened.
    pub(super) fn reserve(&self) -> Result<(), AllocError> {
        self.state.lock().batches.reserve(MOST_OPEN_BATCHES)
    }

    /// [`Self::start`] must follow, once the caller holds no lock.
    pub(super) fn push(&self, batch: Arc<Batch<F>>) {
        let segment = batch.segment.clone();
        _ = self.state.lock().batches.push((batch, Stage::Waiting));
        // In this order, as the writer closes idle files before it looks for batches that lack one.
        if segment.write_handle().is_none() {
            self.pending.wake_writer();
        }
    }

    /// Hands all the writes that may begin to workers.
    pub(super) fn start(this: &Arc<Self>, disk: &impl Disk) {
        let next = || this.claim(&mut this.state.lock());
        for write in core::iter::from_fn(next) {
            let queue = this.clone();
            match Task::new(Worker { queue, write }, ()) {
                Ok(task) => disk.defer_for_writer(task),
                Err((Worker { write, .. }, ())) => _ = this.complete(write, Err(ENOMEM), false),
            }
        }
    }

    /// Takes the next batch that may be written now. An eviction is waiting for what it carries, so
    /// that goes first.
    fn claim(&self, state: &mut State<F>) -> Option<Write<F>> {
        if state.error.is_some() || state.writing >= state.depth.get() {
            return None;
        }
        let depth_for = |batch: &Batch<F>| match state.cut {
            Some(cut) if batch.epoch >= cut && batch.segment.log() != CARRY => {
                state.depth.beside_commit()
            }
            _ => state.depth.get(),
        };
        let find = |is_carried| {
            (state.batches.iter().enumerate()).find_map(|(index, (batch, stage))| {
                let is_due =
                    matches!(stage, Stage::Waiting) && (batch.segment.log() == CARRY) == is_carried;
                let depth =
                    Some(depth_for(batch)).filter(|&depth| is_due && state.writing < depth)?;
                Some((index, depth, batch.segment.write_handle()?))
            })
        };
        let (index, depth, handle) = find(true).or_else(|| find(false))?;
        let (batch, stage) = state.batches.get_mut(index)?;
        let packed = state.packed + batch.packed_len() as u64;
        // A write to a frozen filesystem would block, and stopping the cache with it.
        if state.packed > 0 && packed > self.memory.packing_limit() || handle.file.is_frozen() {
            return None;
        }
        *stage = Stage::Writing(now());
        (state.writing, state.packed) = (state.writing + 1, packed);
        let write = Write {
            batch: batch.clone(),
            handle,
            nth: state.writing,
            was_limited: state.writing == depth,
        };
        self.report_oldest(state);
        Some(write)
    }

    fn report_oldest(&self, state: &State<F>) {
        let began = |(_, stage): &(_, Stage)| match stage {
            Stage::Writing(since) => Some(*since),
            _ => None,
        };
        self.health
            .set_oldest_write(state.batches.iter().filter_map(began).min());
    }

    /// Ends a write, and returns the next if the worker `goes_on`.
    fn complete(
        &self,
        write: Write<F>,
        result: Result<Written>,
        goes_on: bool,
    ) -> Option<Write<F>> {
        let Write {
            batch,
            handle,
            nth,
            was_limited,
        } = write;
        let (segment, start, packed) =
            (batch.segment.clone(), batch.range.start, batch.packed_len());
        // The queue must be the last to hold the batch, so that its memory is free once it has left.
        drop((batch, handle));
        let mut state = self.state.lock();
        (state.writing, state.packed) = (state.writing - 1, state.packed - packed as u64);
        state.error = state.error.or(result.as_ref().err().copied());
        let new = result.map_or(Stage::Failed, Stage::Written);
        let old = state
            .index_of(&segment, start)
            .and_then(|index| state.replace_stage(index, new));
        if let Some(Stage::Writing(since)) = old {
            state
                .depth
                .learn(nth, was_limited, now().saturating_sub(since));
            (self.memory)
                .set_write_depth(state.depth.proven() * u64::from(self.memory.shares().batch));
        }
        state.retire(&segment);
        self.report_oldest(&state);
        let (next, has_failed) = (
            goes_on.then(|| self.claim(&mut state)).flatten(),
            state.error.is_some(),
        );
        drop(state);
        if has_failed || !goes_on || segment.is_complete() {
            self.pending.work.raise();
        }
        self.pending.progress.raise();
        next
    }

    /// Holds other writes back for the commit with this cut, or with `None` ends that.
    pub(super) fn set_cut(&self, cut: Option<u64>) {
        self.state.lock().cut = cut;
    }

    /// The bytes of the batches that are `chosen` by their segment and epoch. Fails once a write has.
    pub(super) fn backlog(&self, chosen: impl Fn(&Segment<F>, u64) -> bool) -> Result<u64> {
        let state = self.state.lock();
        let batches = state
            .batches
            .iter()
            .filter(|(batch, _)| chosen(&batch.segment, batch.epoch));
        let bytes = batches.map(|(batch, _)| batch.range.len() as u64).sum();
        state.error.map_or(Ok(bytes), Err)
    }

    /// The first segment that has a batch and is `chosen`.
    pub(super) fn find_segment(
        &self,
        chosen: impl Fn(&Segment<F>) -> bool,
    ) -> Option<Arc<Segment<F>>> {
        let state = self.state.lock();
        let mut segments = state.batches.iter().map(|(batch, _)| &batch.segment);
        segments.find(|segment| chosen(segment)).cloned()
    }

    /// The staged fragment that holds byte `position` of a segment.
    pub(super) fn fragment_at(&self, segment: &Segment<F>, position: u32) -> Option<Fragment> {
        let state = self.state.lock();
        (state
            .batches
            .iter()
            .find_map(|(batch, _)| batch.fragment_at(segment, position)))
        .cloned()
    }

    /// Throws away a segment's batches. It waits for their writes, or those could land in the file's
    /// next use.
    pub(super) fn abandon(&self, segment: &Segment<F>) {
        let is_own = |batch: &Batch<F>| batch.segment.sequence == segment.sequence;
        loop {
            let (seen, mut state) = (self.pending.progress.count(), self.state.lock());
            (state.batches)
                .retain(|(batch, stage)| !is_own(batch) || matches!(stage, Stage::Writing(_)));
            if !state.batches.iter().any(|(batch, _)| is_own(batch)) {
                return;
            }
            drop(state);
            _ = self.pending.progress.wait(seen, None);
        }
    }

    /// Lets writes go on after a failure, once all that was queued has been abandoned.
    pub(super) fn clear_error(&self) {
        self.state.lock().error = None;
    }
}

impl<F> State<F> {
    fn index_of(&self, segment: &Segment<F>, start: u32) -> Option<usize> {
        (self.batches.iter()).position(|(batch, _)| {
            (batch.segment.sequence, batch.range.start) == (segment.sequence, start)
        })
    }

    fn replace_stage(&mut self, index: usize, new: Stage) -> Option<Stage> {
        Some(core::mem::replace(&mut self.batches.get_mut(index)?.1, new))
    }

    /// Lets go of a segment's batches that are written, as far as they follow each other.
    fn retire(&mut self, segment: &Segment<F>) -> Option<()> {
        loop {
            let index = self.index_of(segment, segment.written())?;
            let noted = match self.replace_stage(index, Stage::Failed)? {
                Stage::Written(written) => segment.note_written(written),
                other => return self.replace_stage(index, other).map(drop),
            };
            noted
                .inspect_err(|_| self.error = self.error.or(Some(ENOMEM)))
                .ok()?;
            self.batches.remove(index);
        }
    }
}

struct Worker<F> {
    queue: Arc<Queue<F>>,
    write: Write<F>,
}

impl<F: DiskFile> Job for Worker<F> {
    type Pages = ();

    fn resume(task: Task<Self>, _: Result) {
        let (Self { queue, write }, ()) = task.into_parts();
        let (mut next, began) = (Some(write), now());
        while let Some(write) = next {
            let result = write.batch.write(&write.handle);
            next = queue.complete(write, result, now() - began < LONGEST_TURN);
        }
    }
}
