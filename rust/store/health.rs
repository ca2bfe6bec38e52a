// SPDX-License-Identifier: GPL-2.0

//! Whether the disk can be relied on at the moment.

use super::{error::Refusal, extent::Address};
use crate::platform::{
    atomic::{Acquire, Atomic, Full, Relaxed},
    now,
    prelude::*,
    Counters, SECOND,
};

/// The disk is stalled when the cache has reads of its own under way, and no read has finished for
/// this long.
const READ_PATIENCE: u64 = 3 * SECOND;
/// When no reader's own read has finished for this long, the cache probes the disk.
const PROBE_AFTER: u64 = SECOND;
/// The times of reads are kept no finer than this, so that CPUs seldom write to them.
const GRAIN: u64 = SECOND / 10;
/// The disk is also stalled when a write, or any I/O of the writer's, has taken this long.
const WRITE_PATIENCE: u64 = 4 * SECOND;

/// Something that keeps the store from taking fills.
#[derive(Clone, Copy)]
pub(crate) enum Condition {
    /// The last attempt to write failed.
    Failing = 1,
    Frozen = 2,
    /// The limits leave no room.
    NoRoom = 4,
    Suspended = 8,
    /// The writer is to return.
    Finished = 16,
    /// The cause of `NoRoom` or `Failing` is that the filesystem lacks blocks or inodes.
    Full = 32,
}

/// Lets a message through once a minute.
pub(crate) struct Throttle(Atomic<u64>);

impl Throttle {
    fn new() -> Self {
        Self(Atomic::new(0))
    }

    pub(crate) fn allows(&self) -> bool {
        let (next, now) = (self.0.load(Relaxed), now());
        now >= next && self.0.cmpxchg(next, now + 60 * SECOND, Relaxed).is_ok()
    }
}

/// Whose task sent a read to the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Submitter {
    /// One of the cache's, which nothing but the disk holds up.
    Cache,
    /// A reader's, whose cgroup may hold it back for any time. So its being late proves nothing.
    Reader,
}

/// The reads that one kind of submitter has under way.
struct Reads {
    counts: Counters<2>,
    /// When a read last finished, or none was under way.
    last_answer: Atomic<u64>,
}

impl Reads {
    const BEGUN: usize = 0;
    const ENDED: usize = 1;

    fn new() -> Result<Self> {
        Ok(Self {
            counts: Counters::new()?,
            last_answer: Atomic::new(0),
        })
    }

    fn is_older_than(&self, age: u64, now: u64) -> bool {
        now.saturating_sub(self.last_answer.load(Acquire)) > age
    }

    /// This visits every CPU's counters.
    fn are_under_way(&self) -> bool {
        let ended = self.counts.sum(Self::ENDED);
        self.counts.sum(Self::BEGUN) != ended
    }

    fn note_answer(&self, now: u64) {
        if self.is_older_than(GRAIN, now) {
            self.last_answer.xchg(now, Full);
        }
    }

    /// Sets `last_answer` to now if it is older than `age`, and no read is under way.
    fn refresh_if_idle(&self, age: u64, now: u64) {
        if self.is_older_than(age, now) && !self.are_under_way() {
            self.last_answer.xchg(now, Full);
        }
    }
}

#[repr(align(64))]
pub(crate) struct Health {
    conditions: Atomic<u32>,
    /// When the I/O that the writer waits for began, or 0 while there is none.
    writer_io: Atomic<u64>,
    /// The same for the oldest write of file data.
    oldest_write: Atomic<u64>,
    cache_reads: Reads,
    reader_reads: Reads,
    /// The [`Address`] of a recent one of `reader_reads`.
    latest_address: Atomic<u64>,
    stall_reported: Atomic<u32>,
    /// One more than the number of the segment file on which a write last failed, or 0.
    suspect: Atomic<u32>,
    pub(crate) read_errors: Throttle,
    pub(crate) damage: Throttle,
}

impl Health {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            conditions: Atomic::new(0),
            writer_io: Atomic::new(0),
            oldest_write: Atomic::new(0),
            cache_reads: Reads::new()?,
            reader_reads: Reads::new()?,
            latest_address: Atomic::new(0),
            stall_reported: Atomic::new(0),
            suspect: Atomic::new(0),
            read_errors: Throttle::new(),
            damage: Throttle::new(),
        })
    }

    /// Returns whether that changed anything.
    pub(crate) fn set(&self, condition: Condition, holds: bool) -> bool {
        let bit = condition as u32;
        let mut old = self.conditions.load(Relaxed);
        loop {
            let new = if holds { old | bit } else { old & !bit };
            match self.conditions.cmpxchg(old, new, Full) {
                Ok(_) => return old != new,
                Err(current) => old = current,
            }
        }
    }

    pub(crate) fn is(&self, condition: Condition) -> bool {
        self.conditions.load(Acquire) & condition as u32 != 0
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.is(Condition::Failing) || self.is(Condition::Frozen)
    }

    pub(crate) fn note_failed_write(&self, segment_file: u32) {
        self.suspect.store(segment_file + 1, Relaxed);
    }

    /// The segment file on which a write has failed since the last call.
    pub(crate) fn take_suspect(&self) -> Option<u32> {
        self.suspect.xchg(0, Relaxed).checked_sub(1)
    }

    /// Runs some I/O of the writer's. What runs side by side starts together, so one call for all
    /// of it times the oldest.
    pub(crate) fn watch<T>(&self, io: impl FnOnce() -> T) -> T {
        self.writer_io.store(now(), Relaxed);
        let result = io();
        self.writer_io.store(0, Relaxed);
        result
    }

    pub(crate) fn set_oldest_write(&self, began: Option<u64>) {
        // Every lookup reads this cache line.
        let (old, new) = (self.oldest_write.load(Relaxed), began.unwrap_or(0));
        if old.abs_diff(new) > GRAIN || (old == 0) != (new == 0) {
            self.oldest_write.store(new, Relaxed);
        }
    }

    pub(crate) fn is_writer_stalled(&self, now: u64) -> bool {
        let is_late = |began: u64| began != 0 && now.saturating_sub(began) > WRITE_PATIENCE;
        is_late(self.writer_io.load(Relaxed)) || is_late(self.oldest_write.load(Relaxed))
    }

    fn reads(&self, submitter: Submitter) -> &Reads {
        match submitter {
            Submitter::Cache => &self.cache_reads,
            Submitter::Reader => &self.reader_reads,
        }
    }

    /// `address` is what a reader is about to ask the disk for.
    pub(crate) fn read_began(&self, submitter: Submitter, address: Option<Address>, now: u64) {
        let reads = self.reads(submitter);
        if let Some(address) = address.filter(|_| reads.is_older_than(GRAIN, now)) {
            let address = (u64::from(address.segment) << 32) | u64::from(address.position);
            self.latest_address.store(address, Relaxed);
        }
        // This comes first, or another thread could see this read with an old `last_answer`.
        reads.refresh_if_idle(GRAIN, now);
        reads.counts.add(Reads::BEGUN, 1);
    }

    /// Stops counting a read that has had no answer, as another submitter takes it over.
    pub(crate) fn read_left(&self, submitter: Submitter) {
        self.reads(submitter).counts.add(Reads::ENDED, 1);
    }

    pub(crate) fn read_ended(&self, submitter: Submitter, now: u64) {
        self.cache_reads.note_answer(now);
        self.reads(submitter).note_answer(now);
        self.read_left(submitter);
    }

    /// If readers' reads are late, has `read` repeat a recent one as the cache's own, which tells a
    /// throttled reader from a disk that hangs. Returns when to look again.
    pub(crate) fn probe_if_due(&self, read: impl FnOnce(Address)) -> u64 {
        if !self.reader_reads.are_under_way() {
            return u64::MAX;
        }
        let (since, started) = (self.reader_reads.last_answer.load(Acquire), now());
        if started < since + PROBE_AFTER {
            return since + PROBE_AFTER;
        }
        // The time that readers have waited counts, but a probe gets at least half the patience.
        let began = since.max(started.saturating_sub(READ_PATIENCE / 2));
        if !self.cache_reads.are_under_way() {
            self.cache_reads.last_answer.store(began, Relaxed);
        }
        self.read_began(Submitter::Cache, None, began);
        let address = self.latest_address.load(Relaxed);
        read(Address {
            segment: (address >> 32) as u32,
            position: address as u32,
        });
        let ended = now();
        self.read_ended(Submitter::Cache, ended);
        self.reader_reads.last_answer.store(ended, Relaxed);
        ended + PROBE_AFTER
    }

    /// Whether new reads had better go to the server.
    pub(crate) fn is_stalled(&self, now: u64) -> bool {
        self.cache_reads.refresh_if_idle(READ_PATIENCE, now);
        let overdue = self.cache_reads.is_older_than(READ_PATIENCE, now);
        let stalled = overdue || self.is_writer_stalled(now);
        let flag = u32::from(stalled);
        if self.stall_reported.load(Relaxed) != flag
            && self.stall_reported.xchg(flag, Relaxed) != flag
        {
            if stalled {
                pr_warn!(
                    "the cache's disk is not answering; reading from the server until it does\n"
                );
            } else {
                pr_info!("the cache's disk answers again\n");
            }
        }
        stalled
    }

    /// Why a fill would be refused now, whatever room there is in memory.
    pub(crate) fn check_storing(&self, now: u64) -> Result<(), Refusal> {
        self.check_conditions()?;
        if self.is_stalled(now) {
            Err(Refusal::Disk)
        } else {
            Ok(())
        }
    }

    pub(crate) fn check_conditions(&self) -> Result<(), Refusal> {
        let conditions = self.conditions.load(Acquire);
        let (no_room, full) = (Condition::NoRoom as u32, Condition::Full as u32);
        let failing_for_space = if conditions & full != 0 {
            Condition::Failing as u32
        } else {
            0
        };
        match conditions {
            0 => Ok(()),
            _ if conditions & !(no_room | full | failing_for_space) == 0 => Err(Refusal::Space),
            _ => Err(Refusal::Disk),
        }
    }

    pub(crate) fn state(&self) -> &'static str {
        if self.is(Condition::Suspended) {
            "suspended"
        } else if self.is_stalled(now()) {
            "stalled"
        } else if self.is(Condition::Full) && !self.is(Condition::Frozen) {
            "full"
        } else if self.is_failing() {
            "failing"
        } else {
            "running"
        }
    }
}
