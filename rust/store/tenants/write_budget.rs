// SPDX-License-Identifier: GPL-2.0

//! The limit on what is written in a day.
//!
//! Each write adds to the budget's use, which falls again by one budget a day. Nothing is refused
//! here: the policy asks how much is left.
//!
//! Writes that cannot be refused can overdraw it for days. So the last part, which is kept for data
//! that is read again, is also counted by itself. Only such data uses that count, and it falls by
//! that part of a budget a day.

use crate::platform::{
    atomic::{Atomic, Relaxed},
    prelude::*,
    wall_seconds,
};
use crate::store::{
    format::{BudgetUse, BLOCK},
    metrics::{Count, Metrics},
    policy::types::{Share, BUDGET_LAST_PART},
};

const DAY: u64 = 24 * 60 * 60;
/// The use is saved each time that this part of the budget has been written, so a crash renews no
/// more. Saving is a write too, which sets the least amount.
const SAVE_SHARE: u64 = 64;
const LEAST_SAVE: u64 = 1 << 20;

struct Account {
    current: BudgetUse,
    /// What the writer is to have on the disk.
    saved: BudgetUse,
    unsaved_bytes: u64,
}

pub(crate) struct WriteBudget {
    metrics: Arc<Metrics>,
    /// Bytes a day. While it is 0, the account stands still and is not locked.
    limit: Atomic<u64>,
    account: Mutex<Account>,
}

impl WriteBudget {
    pub(crate) fn new(
        metrics: &Arc<Metrics>,
        limit: u64,
        saved: BudgetUse,
    ) -> Result<Self, AllocError> {
        Ok(Self {
            metrics: metrics.clone(),
            limit: Atomic::new(limit),
            account: new_mutex!(Account {
                current: saved,
                saved,
                unsaved_bytes: 0,
            })?,
        })
    }

    pub(crate) fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub(crate) fn set_limit(&self, limit: u64) {
        // The time so far counts at the old rate.
        self.with(|_| ());
        self.limit.store(limit, Relaxed);
    }

    /// More than the limit, if data that cannot be refused has overdrawn it.
    pub(crate) fn used(&self) -> u64 {
        self.with(|account| account.current.used).unwrap_or(0)
    }

    /// The part that is left once `pending` bytes are written too.
    pub(crate) fn left(&self, pending: u64) -> Share {
        let left = |&mut Account { current, .. }: &mut Account| {
            let spent = current.used.saturating_add(pending);
            let last_part = current.limit / BUDGET_LAST_PART;
            let left = (current.limit.saturating_sub(spent))
                .max(last_part.saturating_sub(current.last_part_used));
            Share::new(left, current.limit)
        };
        self.with(left).unwrap_or(Share::ALL)
    }

    /// Notes that the policy has chosen to store `bytes`, on top of `pending` ones.
    pub(crate) fn note_choice(&self, bytes: u64, pending: u64) {
        self.with(|Account { current, .. }| {
            let spent = current.used.saturating_add(pending).saturating_add(bytes);
            let ordinary = current.limit - current.limit / BUDGET_LAST_PART;
            let taken = spent.saturating_sub(ordinary).min(bytes);
            current.last_part_used = current.last_part_used.saturating_add(taken);
        });
    }

    /// Counts a write to any of the cache's files, as the whole blocks that the disk will get.
    pub(crate) fn count_write(&self, position: u64, len: usize) {
        let block = u64::from(BLOCK);
        let bytes = (position % block + len as u64).next_multiple_of(block);
        self.metrics.add(Count::WrittenBytes, bytes);
        self.with(|account| {
            account.current.used = account.current.used.saturating_add(bytes);
            account.unsaved_bytes = account.unsaved_bytes.saturating_add(bytes);
            if account.unsaved_bytes >= LEAST_SAVE.max(account.current.limit / SAVE_SHARE) {
                (account.saved, account.unsaved_bytes) = (account.current, 0);
            }
        });
    }

    /// Brings [`Self::to_save`] up to date.
    pub(crate) fn close(&self) {
        self.with(|account| {
            if core::mem::take(&mut account.unsaved_bytes) > 0 {
                account.saved = account.current;
            }
        });
    }

    pub(crate) fn to_save(&self) -> BudgetUse {
        self.account.lock().saved
    }

    /// Runs `action` on the account as it stands now, if there is a limit.
    fn with<T>(&self, action: impl FnOnce(&mut Account) -> T) -> Option<T> {
        let limit = Some(self.limit()).filter(|&limit| limit > 0)?;
        let (account, now) = (&mut *self.account.lock(), wall_seconds());
        let current = &mut account.current;
        let seconds = u64::from(now.saturating_sub(current.time));
        let renewed = seconds.saturating_mul(limit) / DAY;
        let last_part_renewed = renewed / BUDGET_LAST_PART;
        // A small budget takes more than a second to renew a byte.
        if last_part_renewed > 0 || now < current.time {
            (current.used, current.time) = (current.used.saturating_sub(renewed), now);
            current.last_part_used = current.last_part_used.saturating_sub(last_part_renewed);
        }
        // What was within a larger budget must not take weeks to pay off.
        if limit < core::mem::replace(&mut current.limit, limit) {
            current.used = current.used.min(limit);
            current.last_part_used = current.last_part_used.min(limit / BUDGET_LAST_PART);
        }
        Some(action(account))
    }
}
