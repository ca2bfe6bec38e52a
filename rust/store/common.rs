// SPDX-License-Identifier: GPL-2.0

//! What all the parts of a store share. It holds no data, and calls no part.

use super::{
    format::{Secret, Spending, BLOCK},
    health::Health,
    limits::{Allowance, Settings},
    memory::Memory,
    metrics::{Count, Metrics},
    pending::Pending,
    write_budget::WriteBudget,
};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    prelude::*,
};

pub(crate) struct Common {
    pub(crate) secret: Secret,
    pub(crate) metrics: Metrics,
    pub(crate) health: Health,
    pub(crate) memory: Memory,
    pub(crate) pending: Pending,
    pub(super) allowance: Allowance,
    pub(super) write_budget: WriteBudget,
    /// For volumes, objects and segment sequence numbers alike.
    next_id: Atomic<u64>,
}

impl Common {
    pub(super) fn new(secret: Secret, settings: Settings, spending: Spending) -> Result<Arc<Self>> {
        Ok(new_arc(Self {
            secret,
            metrics: Metrics::new()?,
            health: Health::new()?,
            memory: Memory::new(settings.memory)?,
            pending: Pending::new()?,
            allowance: Allowance::new(settings)?,
            write_budget: WriteBudget::new(settings.write_budget, spending)?,
            next_id: Atomic::new(0),
        })?)
    }

    /// Counts a write to any of the cache's files, as the whole blocks that the disk will get.
    pub(super) fn count_write(&self, position: u64, len: usize) {
        let block = u64::from(BLOCK);
        let bytes = (position % block + len as u64).next_multiple_of(block);
        self.metrics.add(Count::WrittenBytes, bytes);
        self.write_budget.spend(bytes);
    }

    pub(crate) fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// Makes new ids greater than `id`. Only for recovery, when nobody else takes any.
    pub(super) fn skip_ids_to(&self, id: u64) {
        let next = self.next_id.load(Relaxed).max(id.saturating_add(1));
        self.next_id.store(next, Relaxed);
    }
}
