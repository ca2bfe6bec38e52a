// SPDX-License-Identifier: GPL-2.0

//! What the writer has yet to do, and the signals that pass between it and everyone else.

use super::memory::gauge::Gauge;
use crate::platform::{
    atomic::{Acquire, Atomic, Full, Release},
    now,
    prelude::*,
    Signal,
};

pub(crate) struct Pending {
    uncommitted: Gauge,
    /// When the oldest uncommitted change was made, or 0.
    dirty_since: Atomic<u64>,
    syncs_requested: Atomic<u64>,
    syncs_done: Atomic<u64>,
    trim_requested: Atomic<u32>,
    /// Raised when the writer has something to do.
    pub(crate) work: Signal,
    /// Raised after each write and each step of the writer, which may have made room.
    pub(crate) progress: Signal,
}

impl Pending {
    pub(crate) fn new() -> Result<Self, AllocError> {
        Ok(Self {
            uncommitted: Gauge::new(),
            dirty_since: Atomic::new(0),
            syncs_requested: Atomic::new(0),
            syncs_done: Atomic::new(0),
            trim_requested: Atomic::new(0),
            work: Signal::new()?,
            progress: Signal::new()?,
        })
    }

    /// Schedules a commit for a change of so many bytes. The change must be visible to the writer
    /// already.
    pub(crate) fn mark_dirty(&self, bytes: u64) {
        self.uncommitted.add(bytes);
        if self.dirty_since.cmpxchg(0, now(), Full).is_ok() {
            self.work.raise();
        }
    }

    pub(crate) fn uncommitted(&self) -> u64 {
        self.uncommitted.get()
    }

    pub(crate) fn dirty_since(&self) -> Option<u64> {
        Some(self.dirty_since.load(Acquire)).filter(|&since| since != 0)
    }

    /// Returns the bytes that the commit covers. Any later change schedules another commit.
    pub(crate) fn begin_commit(&self) -> u64 {
        self.dirty_since.xchg(0, Full);
        self.uncommitted.get()
    }

    pub(crate) fn committed(&self, bytes: u64) {
        self.uncommitted.sub(bytes);
    }

    /// Asks the writer to apply the limits and commit, and returns the request's number.
    pub(crate) fn request_sync(&self) -> u64 {
        let request = self.syncs_requested.fetch_add(1, Full) + 1;
        self.work.raise();
        request
    }

    /// Wakes the writer even in the middle of a commit, where it waits for progress.
    pub(crate) fn wake_writer(&self) {
        self.work.raise();
        self.progress.raise();
    }

    /// Tells the writer that a volume has passed its `max`.
    pub(crate) fn request_trim(&self) {
        if self.trim_requested.xchg(1, Full) == 0 {
            self.work.raise();
        }
    }

    pub(crate) fn take_trim_request(&self) -> bool {
        self.trim_requested.xchg(0, Full) != 0
    }

    pub(crate) fn latest_request(&self) -> u64 {
        self.syncs_requested.load(Acquire)
    }

    pub(crate) fn is_answered(&self, request: u64) -> bool {
        self.syncs_done.load(Acquire) >= request
    }

    /// Ends a step of the writer, which has dealt with all requests up to this one.
    pub(crate) fn answer(&self, request: u64) {
        self.syncs_done.store(request, Release);
        self.progress.raise();
    }
}
