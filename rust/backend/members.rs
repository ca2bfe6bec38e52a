// SPDX-License-Identifier: GPL-2.0

//! The users who may warm and pin without being the administrator.
//!
//! The store holds their pins to the quota. Warming pushes other data out too, so what a member
//! warms without pinning counts against the same quota, and wears off over a day.

use crate::{
    platform::{now, prelude::*, SECOND},
    sys::caller,
};
use kernel::sync::atomic::{Atomic, Relaxed};

const DAY: u64 = 86_400;
const NO_GROUP: u64 = u64::MAX;

struct Warmed {
    user: u32,
    bytes: u64,
    /// The second at which `bytes` was right.
    since: u64,
}

impl Warmed {
    fn wear_off(&mut self, quota: u64, second: u64) {
        let elapsed = (second - self.since).min(DAY);
        let amount = quota / DAY * elapsed + quota % DAY * elapsed / DAY;
        if amount > 0 {
            (self.bytes, self.since) = (self.bytes.saturating_sub(amount), second);
        }
    }
}

pub(crate) struct Members {
    group: Atomic<u64>,
    quota: Atomic<u64>,
    warmed: Mutex<Vec<Warmed>>,
}

impl Members {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            group: Atomic::new(NO_GROUP),
            quota: Atomic::new(0),
            warmed: new_mutex!(Vec::new())?,
        })
    }

    pub(crate) fn configure(&self, group: Option<u32>, quota: u64) {
        self.group.store(group.map_or(NO_GROUP, u64::from), Relaxed);
        self.quota.store(quota, Relaxed);
    }

    /// The caller's user id if they are a member. Id 0 stands for the administrator, and so is none.
    pub(crate) fn caller(&self) -> Option<u32> {
        let group = u32::try_from(self.group.load(Relaxed)).ok()?;
        Some(caller::user()).filter(|&user| user != 0 && caller::is_in_group(group))
    }

    /// Counts `bytes` as warmed, unless they and what the member has `pinned` would pass the quota.
    pub(super) fn charge(&self, user: u32, bytes: u64, pinned: u64) -> Result {
        let (quota, since) = (self.quota.load(Relaxed), now() / SECOND);
        let list = &mut *self.warmed.lock();
        list.retain(|account| {
            account.wear_off(quota, since.max(account.since));
            account.bytes > 0
        });
        let account = list.iter_mut().find(|account| account.user == user);
        let earlier = account.as_ref().map_or(0, |account| account.bytes);
        let total = earlier.saturating_add(bytes);
        match account {
            _ if total.saturating_add(pinned) > quota => return Err(EDQUOT),
            Some(account) => account.bytes = total,
            None => list.push(Warmed { user, bytes, since })?,
        }
        Ok(())
    }
}
