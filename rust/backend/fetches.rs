// SPDX-License-Identifier: GPL-2.0

//! Keeps the copy of a read open until the read itself has ended.
//!
//! For NFS and Ceph, netfs starts a write request from within a read, and stores to that request
//! once more after dropping its reference (`netfs_pgpriv2_end_copy_to_cache`, Linux 7.2 and 7.3).
//! A fill that has completed by then lets it be freed first. One that has not keeps it alive.

use crate::sys::{
    memory::gfp,
    netfs::{Request, WriteRequest},
    thread::SECOND,
};
use core::ops::Range;
use kernel::{alloc::AllocError, prelude::*};

struct Fetch {
    id: u32,
    bytes: Range<u64>,
}

/// A file's open reads that will be copied to the cache, oldest first.
pub(super) struct Fetches(KVec<Fetch>);

impl Fetches {
    pub(super) fn new() -> Self {
        Self(KVec::new())
    }

    /// Notes a read that asks for a fill, which it may do more than once.
    pub(super) fn open(&mut self, read: &Request) -> Result<(), AllocError> {
        if self.0.iter().any(|fetch| fetch.id == read.id()) {
            return Ok(());
        }
        let fetch = Fetch {
            id: read.id(),
            bytes: read.whole(),
        };
        self.0.push(fetch, gfp())
    }

    /// The open read that fetched the folios of a fill.
    pub(super) fn source(&self, write: &WriteRequest) -> Option<u32> {
        // No later read can include these folios while the fill has them.
        let offset = write.request().offset();
        let mut newest_first = self.0.iter().rev();
        let fetch = newest_first.find(|fetch| fetch.bytes.contains(&offset))?;
        Some(fetch.id)
    }

    /// Forgets a read that has ended, and says whether it was known.
    pub(super) fn close(&mut self, id: u32) -> bool {
        let index = self.0.iter().position(|fetch| fetch.id == id);
        index.is_some_and(|index| self.0.remove(index).is_ok())
    }
}

/// How long a fill is kept for its read. A read that has the last reference to its inode evicts
/// it before ending, and so waits for the fill's folios.
pub(super) const HOLD: u64 = SECOND;

struct HeldFill {
    read: u32,
    since: u64,
    _write: WriteRequest,
}

/// For each open read, the last of its fills to be done with. Dropping one completes it.
pub(super) struct Held {
    fills: KVec<HeldFill>,
    /// Whether `expire` will be called again.
    watched: bool,
}

impl Held {
    pub(super) fn new() -> Self {
        Self {
            fills: KVec::new(),
            watched: false,
        }
    }

    /// Returns true if calls of `expire` must now be started.
    pub(super) fn keep(&mut self, read: u32, write: WriteRequest, since: u64) -> bool {
        let fill = HeldFill {
            read,
            since,
            _write: write,
        };
        match self.fills.iter_mut().find(|fill| fill.read == read) {
            Some(earlier) => *earlier = fill,
            None => _ = self.fills.push(fill, gfp()),
        }
        !core::mem::replace(&mut self.watched, true)
    }

    pub(super) fn release(&mut self, read: u32) {
        self.fills.retain(|fill| fill.read != read);
    }

    /// Completes the overdue fills, and returns true if it must be called again.
    pub(super) fn expire(&mut self, time: u64) -> bool {
        self.fills.retain(|fill| time < fill.since + HOLD);
        self.watched = !self.fills.is_empty();
        self.watched
    }
}
