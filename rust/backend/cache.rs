// SPDX-License-Identifier: GPL-2.0

//! What all the files of a running cache share.

use super::{
    members::Members,
    mounts::Mounts,
    parking::Parking,
    settle::{Clocks, Settle},
    warming::Warming,
};
use crate::{
    local_disk::LocalDisk,
    store::{health::Condition, Refusal, Store},
    sys::{
        clock, cookie::Cookie, fscache, hash, inode::Inode, memory::gfp, power::Sleeper,
        thread::now,
    },
};
use kernel::{prelude::*, sync::Arc};

pub(crate) struct Cache {
    pub(crate) store: Arc<Store<LocalDisk>>,
    pub(crate) parking: Parking,
    pub(crate) settle: Settle,
    pub(crate) members: Members,
    pub(crate) mounts: Mounts,
    pub(super) warming: Arc<Warming>,
    /// Tells this start of the cache from every other.
    pub(super) instance: u64,
}

impl Cache {
    pub(crate) fn new(store: Arc<Store<LocalDisk>>, settle_seconds: u32) -> Result<Arc<Self>> {
        let (settle, warming) = (Settle::new(settle_seconds), Warming::new()?);
        let cache = Self {
            store,
            parking: Parking::new()?,
            settle,
            members: Members::new()?,
            mounts: Mounts::new()?,
            warming,
            instance: hash::random(),
        };
        Ok(Arc::new(cache, gfp())?)
    }

    /// Whether the file changed too recently to be stored.
    pub(super) fn is_recent(&self, cookie: &Cookie, inode: &Inode) -> bool {
        let clocks = Clocks {
            wall: clock::wall_milliseconds(),
            monotonic: (now() / 1_000_000) as i64,
        };
        self.settle
            .is_recent(cookie.volume().key(), inode.attributes().times, clocks)
    }

    /// Counts data that was not stored, for fscache too, and returns the reason for its event.
    pub(super) fn count_drop(
        &self,
        refusal: Refusal,
        bytes: u64,
        file_is_stored: bool,
    ) -> &'static CStr {
        match refusal {
            Refusal::Space if file_is_stored => fscache::count_no_write_space(),
            Refusal::Space => fscache::count_no_create_space(),
            _ => (),
        }
        self.store.common.metrics.count_drop(refusal, bytes)
    }
}

impl Sleeper for Cache {
    fn set_asleep(&self, asleep: bool) {
        self.store.common.health.set(Condition::Suspended, asleep);
        if asleep {
            // A sick disk must not keep the machine awake, and is reported elsewhere.
            _ = self.store.sync();
        } else {
            self.store.common.pending.work.raise();
        }
    }
}
