// SPDX-License-Identifier: GPL-2.0

//! The logs: where staged data gets its place in a segment, and waits to be written.
//!
//! A large cache has several, each with a lock of its own, so that fills seldom meet. Each log has
//! a segment open for each lane, so that data which ages alike lies together. One more log takes
//! what eviction carries forward.
//!
//! Commits are numbered, and a commit's number is its *cut*. A batch's *epoch* is the cut of the
//! last commit that began before it. So a commit covers the batches whose epochs are below its cut.

mod assembly;
mod batch;
mod depth;
mod head;
mod queue;
mod replaced;
pub(crate) mod staged;

pub(crate) use queue::CARRY;

use super::{
    disk::Disk,
    error::Refusal,
    extent::{chunk_blocks, chunk_of, Extent},
    format::{SummaryEntry, BLOCK},
    health::Health,
    index::Index,
    limits::{Limits, MAX_LOGS, MIB},
    memory::{gauge::Gauge, Memory},
    metrics::Metrics,
    object::{ChunkRef, Name, Object},
    pending::Pending,
    policy::types::Lane,
    segments::{segment::Segment, Segments},
    tenants::volume::{volume_bit, Volume},
};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    cpus,
    prelude::*,
    trace::{self, Span},
};
use assembly::Assembly;
use batch::Fragment;
use core::ops::Range;
use head::Head;
use queue::Queue;
use replaced::{OldCopy, Replaced};
use staged::Staged;

/// Each log needs this much staging memory, or its open batches would leave none for writes under
/// way.
const STAGING_PER_LOG: u64 = 8 * MIB;

/// Keeps together what is likely to be read together: a large file, or the small files of one job.
pub(crate) fn affinity(name: Name, file_size: u64, job: u32) -> u32 {
    match Object::is_large(file_size) {
        true => name.spread() as u32,
        false => job,
    }
}

/// The object that some staged data belongs to, and the log and lane that take it.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub(crate) log: u32,
    pub(crate) lane: Lane,
    pub(crate) volume: &'a Arc<Volume>,
    pub(crate) object: &'a Object,
}

#[repr(align(64))]
struct Log<F> {
    /// By lane.
    heads: [Option<Head<F>>; 2],
    /// The cut of the latest commit.
    epoch: u64,
    assemblies: Vec<Assembly>,
    /// The id of the object that had the latest fill, and where in its file that ended.
    latest: (u64, u64),
    /// Whether it has added to the queue since it was locked.
    has_queued: bool,
}

pub(crate) struct Logs<D: Disk> {
    disk: Arc<D>,
    health: Arc<Health>,
    index: Arc<Index>,
    limits: Arc<Limits>,
    memory: Arc<Memory>,
    metrics: Arc<Metrics>,
    pending: Arc<Pending>,
    segments: Arc<Segments<D::File>>,
    logs: Shards<Log<D::File>>,
    /// How many of them take fills.
    count: Atomic<u32>,
    /// The staging memory that assemblies hold. While it is 0, readers need not lock a log.
    assembled: Gauge,
    latest_cut: Atomic<u64>,
    queue: Arc<Queue<D::File>>,
    replaced: Replaced,
}

impl<D: Disk> Logs<D> {
    #[allow(
        clippy::too_many_arguments,
        reason = "they are the parts that it calls"
    )]
    pub(crate) fn new(
        disk: &Arc<D>,
        health: &Arc<Health>,
        index: &Arc<Index>,
        limits: &Arc<Limits>,
        memory: &Arc<Memory>,
        metrics: &Arc<Metrics>,
        pending: &Arc<Pending>,
        segments: &Arc<Segments<D::File>>,
    ) -> Result<Self, AllocError> {
        Ok(Self {
            disk: disk.clone(),
            health: health.clone(),
            index: index.clone(),
            limits: limits.clone(),
            memory: memory.clone(),
            metrics: metrics.clone(),
            pending: pending.clone(),
            segments: segments.clone(),
            logs: new_shards!(Log {
                heads: [None, None],
                epoch: 0,
                assemblies: Vec::new(),
                latest: (0, 0),
                has_queued: false,
            })?,
            count: Atomic::new(1),
            assembled: Gauge::new(),
            latest_cut: Atomic::new(0),
            queue: Queue::new(health, memory, pending)?,
            replaced: Replaced::new(memory)?,
        })
    }

    /// The log for fills with this [`affinity`].
    pub(crate) fn log_for(&self, affinity: u32) -> u32 {
        affinity.checked_rem(self.count.load(Relaxed)).unwrap_or(0)
    }

    /// Sets the number of logs from the limits. Open segments cannot be evicted, so a cache of few
    /// segments has one log.
    pub(crate) fn fit_count(&self) {
        let most = self
            .limits
            .most_open()
            .min(self.memory.shares().staging / STAGING_PER_LOG);
        let count = (most.min(MAX_LOGS.into()) as u32).min(cpus()).max(1);
        // A fill may still be on its way to one of these, so the next call looks at them again.
        self.count.store(count, Relaxed);
        (count..MAX_LOGS).for_each(|log| self.seal(log));
    }

    fn with<T>(&self, number: u32, action: impl FnOnce(&mut Log<D::File>) -> T) -> T {
        let mut log = self.logs.lock(number.into());
        let (result, has_queued) = (action(&mut log), core::mem::take(&mut log.has_queued));
        drop(log);
        if has_queued {
            self.start_writes();
        }
        result
    }

    /// Takes a fill. It gets its place now, or else with the rest of its chunk.
    pub(crate) fn add(&self, to: Destination<'_>, staged: &Staged) -> Result<(), Refusal> {
        self.with(to.log, |log| {
            self.health.check_conditions()?;
            if !self.assemble(log, to, staged) {
                self.place(log, to, staged, |len| self.pending.mark_dirty(len))?;
            }
            Ok(())
        })
    }

    /// Places a new copy of data that is cached already. It never waits in an assembly.
    pub(crate) fn append(&self, to: Destination<'_>, staged: &Staged) -> Result<(), Refusal> {
        self.with(to.log, |log| {
            if to.log != CARRY {
                self.health.check_conditions()?;
            }
            self.place(log, to, staged, |len| self.pending.mark_dirty(len))
        })
    }

    /// Keeps a fill that should wait for the rest of its chunk, and returns whether it did.
    fn assemble(&self, log: &mut Log<D::File>, to: Destination<'_>, staged: &Staged) -> bool {
        let (open, object) = (&mut log.assemblies, to.object);
        let previous = core::mem::replace(&mut log.latest, (object.id, staged.bytes().end));
        let is_out_of_turn = previous != (object.id, staged.bytes().start) || !open.is_empty();
        let join = || assembly::join(&self.index, open, to.lane, to.volume, object, staged);
        let Some(number) = (is_out_of_turn && Object::is_large(object.size()))
            .then(join)
            .flatten()
        else {
            return false;
        };
        self.assembled.add(staged.memory());
        self.pending.mark_dirty(staged.len());
        // The other half of staging keeps the disk busy.
        let is_due = self.assembled.get() > self.memory.staging_limit() / 2
            || (open.get(number)).is_some_and(|assembly| assembly.is_complete(&self.index));
        if let Some(done) = is_due.then(|| open.remove(number)).flatten() {
            self.place_assembly(log, to.log, &done);
        }
        true
    }

    /// Places the assemblies that hold any of `bytes` of an object, so that the index shows them.
    pub(crate) fn flush_assemblies(&self, object: &Object, bytes: &Range<u64>) {
        if Object::is_large(object.size()) && self.assembled.get() > 0 {
            let number = self.log_for(affinity(object.name, object.size(), 0));
            self.with(number, |log| {
                self.flush(log, number, |assembly| assembly.has_any_of(object, bytes))
            });
        }
    }

    fn flush(&self, log: &mut Log<D::File>, number: u32, is_due: impl Fn(&Assembly) -> bool) {
        while let Some(due) =
            (log.assemblies.iter().position(&is_due)).and_then(|index| log.assemblies.remove(index))
        {
            self.place_assembly(log, number, &due);
        }
    }

    fn place_assembly(&self, log: &mut Log<D::File>, number: u32, assembly: &Assembly) {
        let Assembly { volume, object, .. } = assembly;
        for &(lane, ref part) in &assembly.parts {
            let to = Destination {
                log: number,
                lane,
                volume,
                object,
            };
            if let Err(refusal) = self.place(log, to, part, |_| ()) {
                let reason = self.metrics.count_drop(refusal, part.len());
                let mut span = Span::unknown();
                (span.offset, span.len) = (part.bytes().start, part.len());
                trace::drop(|| (span, reason));
            }
        }
        self.assembled.sub(assembly.memory());
    }

    /// Evicting one segment of tiny files must not take much of the index with it.
    fn max_entries(&self) -> u32 {
        (self.memory.shares().index / 4096).clamp(256, u32::MAX.into()) as u32
    }

    /// Gives staged data its place, across the end of a segment if need be. `placed` is told the
    /// length of each part.
    fn place(
        &self,
        log: &mut Log<D::File>,
        to: Destination<'_>,
        staged: &Staged,
        placed: impl Fn(u64),
    ) -> Result<(), Refusal> {
        let (is_carried, object, epoch) = (to.log == CARRY, to.object, log.epoch);
        // An eviction has found room for the bytes that it carries, however many files they are.
        let max_entries = if is_carried {
            u32::MAX
        } else {
            self.max_entries()
        };
        let (aligned, total) = (Object::is_large(object.size()), staged.len() as u32);
        let mut done = 0;
        while done < total {
            let head = log.heads[to.lane as usize]
                .as_mut()
                .filter(|head| head.entries < max_entries);
            let Some((place, head)) =
                head.and_then(|head| Some((head.place(total - done, aligned)?, head)))
            else {
                self.seal_lane(log, to.lane);
                let segment =
                    (self.segments).start(to.log, to.lane, self.limits.geometry(), !is_carried)?;
                log.heads[to.lane as usize] = Some(Head::new(segment));
                continue;
            };
            let offset = staged.bytes().start + u64::from(done);
            let len = place.end - place.start;
            let (slot, chunk) = (object.slot, chunk_of(offset));
            let entry = SummaryEntry {
                object: object.id,
                slot,
                chunk,
                first_block: (offset / u64::from(BLOCK) - chunk_blocks(chunk).start) as u16,
                blocks: len.div_ceil(BLOCK) as u16,
                position: place.start,
            };
            if head.batch.is_none() {
                self.queue.reserve()?;
            }
            head.reserve(epoch)?;
            (head.segment).add_chunks(volume_bit(object.volume), [ChunkRef { slot, chunk }])?;
            let (new_segment, mut replaces, mut olds) = (head.segment.number, false, Vec::new());
            self.index.extents.replace(
                to.volume,
                object,
                Extent::new(&entry, new_segment),
                |old| {
                    replaces = true;
                    // What is carried keeps its old copy until the new one is durable. Other old
                    // copies are listed, unless there is no memory for that.
                    _ = (!is_carried).then(|| olds.push(old));
                },
            )?;
            for old in olds {
                let copy = OldCopy {
                    object: *object,
                    old,
                    new_segment,
                    epoch,
                };
                if self.replaced.add(copy) {
                    self.pending.request_sync();
                }
            }

            let padded = len.next_multiple_of(if aligned { BLOCK } else { 1 });
            let fragment = Fragment {
                entry,
                contents: staged.contents.clone(),
                part: done as usize..(done + padded) as usize,
                aligned,
                replaces,
            };
            if head.push(fragment, self.memory.shares().batch as usize) {
                self.close(log, to.lane);
            }
            placed(len.into());
            done += len;
        }
        Ok(())
    }

    /// Waits for the fills that are getting their place.
    pub(crate) fn wait_for_fills(&self) {
        (0..MAX_LOGS).for_each(|number| self.with(number, |_| ()));
    }

    /// Forgets the old copies that are `chosen`. It first waits for fills that may be adding some.
    pub(crate) fn forget_replaced(&self, chosen: impl FnMut(&OldCopy) -> bool) {
        self.wait_for_fills();
        self.replaced.forget(chosen);
    }

    /// Makes the index point to the old copies that are `chosen`, and returns whether there were any.
    pub(crate) fn restore_replaced(&self, chosen: impl Fn(&OldCopy) -> bool) -> bool {
        let mut any = false;
        self.forget_replaced(|copy| {
            let is_chosen = chosen(copy);
            any |= is_chosen && self.index.extents.add(&copy.object, copy.old).is_ok();
            is_chosen
        });
        any
    }

    fn close(&self, log: &mut Log<D::File>, lane: Lane) {
        if let Some(batch) = log.heads[lane as usize].as_mut().and_then(Head::close) {
            self.queue.push(batch);
            log.has_queued = true;
        }
    }

    fn seal_lane(&self, log: &mut Log<D::File>, lane: Lane) {
        self.close(log, lane);
        let Some(head) = log.heads[lane as usize].take() else {
            return;
        };
        head.seal();
        // The writer will never see one that has neither data nor a file.
        if head.entries == 0 && head.segment.file_number().is_none() {
            self.segments.remove(&head.segment);
        }
        self.pending.work.raise();
    }

    /// Ends a log's segments.
    pub(crate) fn seal(&self, number: u32) {
        self.with(number, |log| {
            self.flush(log, number, |_| true);
            for lane in Lane::ALL {
                self.seal_lane(log, lane);
            }
        });
    }

    /// Seals the carry log's segment if it has reached [`Self::max_entries`].
    pub(crate) fn seal_if_crowded(&self) {
        let is_crowded = |head: &Head<D::File>| head.entries >= self.max_entries();
        if self.with(CARRY, |log| log.heads.iter().flatten().any(is_crowded)) {
            self.seal(CARRY);
        }
    }

    /// Sends further fills elsewhere. If the segment's file has been deleted or replaced, the
    /// writer and the readers have different ones.
    pub(crate) fn stop_filling(&self, segment: &Segment<D::File>) {
        self.with(segment.log(), |log| {
            log.lane_of(segment)
                .inspect(|&lane| self.seal_lane(log, lane))
        });
    }

    /// Makes sure that something is being written, which releases staging memory.
    pub(crate) fn close_batches(&self) {
        if self.queue.find_segment(|_| true).is_some() {
            self.start_writes();
        } else {
            for number in 0..self.count.load(Relaxed) {
                self.with(number, |log| {
                    Lane::ALL.into_iter().for_each(|lane| self.close(log, lane))
                });
            }
        }
    }

    /// Closes the batches of some logs, and gives later ones the epoch `cut`, which it returns.
    fn cut(&self, numbers: Range<u32>, cut: u64) -> u64 {
        for number in numbers {
            self.with(number, |log| {
                self.flush(log, number, |_| true);
                Lane::ALL.into_iter().for_each(|lane| self.close(log, lane));
                log.heads.iter_mut().flatten().for_each(Head::note_commit);
                log.epoch = cut;
            });
        }
        cut
    }

    fn next_cut(&self) -> u64 {
        self.latest_cut.fetch_add(1, Relaxed) + 1
    }

    /// Begins a commit, and returns its cut. Writes of later batches are throttled until
    /// [`Self::end_commit`].
    pub(crate) fn begin_commit(&self) -> u64 {
        let cut = self.next_cut();
        self.queue.set_cut(Some(cut));
        self.cut(0..CARRY + 1, cut)
    }

    pub(crate) fn end_commit(&self) {
        self.queue.set_cut(None);
        self.start_writes();
    }

    /// Begins a commit of what has been carried, and returns its cut.
    pub(crate) fn commit_carried(&self) -> u64 {
        self.cut(CARRY..CARRY + 1, self.next_cut())
    }

    pub(crate) fn start_writes(&self) {
        Queue::start(&self.queue, &*self.disk);
    }

    /// The bytes in closed batches that are `chosen` by their segment and epoch. It fails as
    /// [`Self::check_writes`] does.
    pub(crate) fn backlog(&self, chosen: impl Fn(&Segment<D::File>, u64) -> bool) -> Result<u64> {
        self.queue.backlog(chosen)
    }

    /// Fails if a write has, until [`Self::clear_error`].
    pub(crate) fn check_writes(&self) -> Result {
        self.backlog(|_, _| false).map(drop)
    }

    /// A segment that is `chosen`, and whose writes are waiting for its file.
    pub(crate) fn blocked(
        &self,
        chosen: impl Fn(&Segment<D::File>) -> bool,
    ) -> Option<Arc<Segment<D::File>>> {
        (self.queue).find_segment(|segment| chosen(segment) && segment.write_handle().is_none())
    }

    /// The staged fragment that holds byte `position` of a segment.
    pub(crate) fn fragment_at(
        &self,
        segment: &Segment<D::File>,
        position: u32,
    ) -> Option<Fragment> {
        let open = self.with(segment.log(), |log| {
            let mut batches = log
                .heads
                .iter()
                .flatten()
                .filter_map(|head| head.batch.as_deref());
            batches
                .find_map(|batch| batch.fragment_at(segment, position))
                .cloned()
        });
        open.or_else(|| self.queue.fragment_at(segment, position))
    }

    /// Some segment that is open, or has data waiting.
    pub(crate) fn any_segment(&self) -> Option<Arc<Segment<D::File>>> {
        let open = |number| {
            self.with(number, |log| {
                Some(log.heads.iter().flatten().next()?.segment.clone())
            })
        };
        ((0..=CARRY).find_map(open)).or_else(|| self.queue.find_segment(|_| true))
    }

    /// Throws away all that is staged for a segment, and adds no more to it.
    pub(crate) fn abandon(&self, segment: &Segment<D::File>) {
        self.with(segment.log(), |log| {
            log.lane_of(segment)
                .inspect(|&lane| log.heads[lane as usize] = None)
        });
        self.queue.abandon(segment);
    }

    /// Drops the data that is waiting in assemblies.
    pub(crate) fn abandon_assemblies(&self) {
        for number in 0..MAX_LOGS {
            let assemblies = self.with(number, |log| core::mem::take(&mut log.assemblies));
            self.assembled
                .sub(assemblies.iter().map(Assembly::memory).sum());
        }
    }

    pub(crate) fn clear_error(&self) {
        self.queue.clear_error();
    }
}

impl<F> Log<F> {
    /// The lane that is adding to `segment`.
    fn lane_of(&self, segment: &Segment<F>) -> Option<Lane> {
        Lane::ALL.into_iter().find(|&lane| {
            (self.heads[lane as usize].as_ref())
                .is_some_and(|head| head.segment.sequence == segment.sequence)
        })
    }
}
