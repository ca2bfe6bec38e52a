// SPDX-License-Identifier: GPL-2.0

//! Keeps the copy of a read open until the read itself has ended.
//!
//! For NFS and Ceph, netfs starts a write request from within a read, and stores to that request
//! once more after dropping its reference (`netfs_pgpriv2_end_copy_to_cache`, Linux 7.2 and 7.3).
//! A fill that has completed by then lets it be freed first. One that has not keeps it alive.

use crate::sys::{
    memory::gfp,
    netfs::{Request, WriteRequest},
};
use core::ops::Range;
use kernel::{alloc::AllocError, prelude::*};

struct Fetch {
    id: u32,
    bytes: Range<u64>,
    /// The last of its fills to be done with.
    held: Option<WriteRequest>,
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
            held: None,
        };
        self.0.push(fetch, gfp())
    }

    /// Takes a fill that is done with, and returns one that can be completed now.
    pub(super) fn exchange(&mut self, write: WriteRequest) -> Option<WriteRequest> {
        // No later read can include these folios while the fill has them.
        let offset = write.request().offset();
        let mut newest_first = self.0.iter_mut().rev();
        match newest_first.find(|fetch| fetch.bytes.contains(&offset)) {
            Some(fetch) => fetch.held.replace(write),
            None => Some(write),
        }
    }

    /// Forgets a read that has ended, and returns the fill that it held up.
    pub(super) fn close(&mut self, id: u32) -> Option<WriteRequest> {
        let index = self.0.iter().position(|fetch| fetch.id == id)?;
        self.0.remove(index).ok()?.held
    }
}
