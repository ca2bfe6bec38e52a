// SPDX-License-Identifier: GPL-2.0

//! Whether the disk can be relied on at the moment.

use super::fill::Refusal;
use crate::platform::{
    atomic::{Acquire, Atomic, Full, Relaxed},
    now,
    prelude::*,
    SECOND,
};

/// Reads are overdue when some are under way and none has finished for this long.
const READ_PATIENCE: u64 = 3 * SECOND;
/// The writer is stalled when one operation has taken this long.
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
pub(super) struct Throttle(Atomic<u64>);

impl Throttle {
    fn new() -> Self {
        Self(Atomic::new(0))
    }

    pub(super) fn allows(&self) -> bool {
        let (next, now) = (self.0.load(Relaxed), now());
        now >= next && self.0.cmpxchg(next, now + 60 * SECOND, Relaxed).is_ok()
    }
}

pub(crate) struct Health {
    conditions: Atomic<u32>,
    /// When the writer began its current operation, or 0 while it is idle.
    writer_beat: Atomic<u64>,
    reads: Atomic<u32>,
    /// When a read last finished, or began with no other under way.
    read_beat: Atomic<u64>,
    stall_reported: Atomic<u32>,
    pub(super) read_errors: Throttle,
    pub(super) damage: Throttle,
}

impl Health {
    pub(super) fn new() -> Self {
        Self {
            conditions: Atomic::new(0),
            writer_beat: Atomic::new(0),
            reads: Atomic::new(0),
            read_beat: Atomic::new(0),
            stall_reported: Atomic::new(0),
            read_errors: Throttle::new(),
            damage: Throttle::new(),
        }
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

    pub(super) fn writer_is_working(&self) {
        self.writer_beat.store(now(), Relaxed);
    }

    pub(super) fn writer_is_idle(&self) {
        self.writer_beat.store(0, Relaxed);
    }

    pub(super) fn is_writer_stalled(&self, now: u64) -> bool {
        let beat = self.writer_beat.load(Relaxed);
        beat != 0 && now.saturating_sub(beat) > WRITE_PATIENCE
    }

    pub(super) fn read_began(&self, now: u64) {
        // The beat moves first, so that nobody sees this read beside a beat from long ago.
        if self.reads.load(Relaxed) == 0 {
            self.read_beat.store(now, Relaxed);
        }
        self.reads.fetch_add(1, Full);
    }

    pub(super) fn read_ended(&self, now: u64) {
        self.read_beat.store(now, Relaxed);
        self.reads.fetch_sub(1, Full);
    }

    /// Whether new reads had better go to the server.
    pub(crate) fn is_stalled(&self, now: u64) -> bool {
        let overdue = self.reads.load(Acquire) > 0
            && now.saturating_sub(self.read_beat.load(Relaxed)) > READ_PATIENCE;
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

    pub(super) fn check_conditions(&self) -> Result<(), Refusal> {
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
