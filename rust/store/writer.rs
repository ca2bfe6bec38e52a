// SPDX-License-Identifier: GPL-2.0

//! The one thread that changes the disk: it writes batches, commits, and evicts.

mod commit;
mod evict;
mod losses;
mod output;
mod recovery;
mod space;

use super::{
    catalog::Changes, disk::Disk, format::VolumeRecord, health::Condition, log::Stream,
    metrics::Count, Store,
};
use crate::platform::{
    atomic::{Acquire, Relaxed, Release},
    cond_resched, now,
    prelude::*,
    SECOND,
};
use output::OpenSegment;
use space::Files;

/// Leaves as long again for the commit itself, within the five seconds that a crash may cost.
const COMMIT_DELAY: u64 = 5 * SECOND / 2;
/// Nothing announces that a filesystem is filling up, or has been thawed.
const SPACE_POLL: u64 = 2 * SECOND;
const THAW_POLL: u64 = SECOND / 4;
const MAX_RETRY_DELAY: u64 = 8 * SECOND;

fn is_for_want_of_space(error: Error) -> bool {
    error == ENOSPC || error == EDQUOT
}

pub(crate) struct Writer<D: Disk> {
    store: Arc<Store<D>>,
    files: Files,
    /// Segments that are being written, or await a commit.
    open: Vec<OpenSegment<D>>,
    /// Changes to the objects file that a failed commit has left over.
    changes: Option<Changes>,
    /// False for a new cache until there is space to write it.
    has_superblock: bool,
    next_poll: u64,
    next_retry: u64,
    /// Non-zero from a failure until data has been committed again.
    retry_delay: u64,
}

impl<D: Disk> Writer<D> {
    fn new(store: Arc<Store<D>>) -> Self {
        Self {
            store,
            files: Files::new(),
            open: Vec::new(),
            changes: None,
            has_superblock: true,
            next_poll: 0,
            next_retry: 0,
            retry_delay: 0,
        }
    }

    pub(crate) fn store(&self) -> &Arc<Store<D>> {
        &self.store
    }

    /// Works until [`Store::finish`].
    pub(crate) fn run(mut self) {
        let store = self.store.clone();
        loop {
            let (seen, last) = (store.work.count(), store.health.is(Condition::Finished));
            let wake = self.step(last);
            match wake.map(|wake| wake.saturating_sub(now())) {
                _ if last => return,
                Some(0) => cond_resched(),
                timeout => _ = store.work.wait(seen, timeout),
            }
        }
    }

    /// Does some of what is due, or with `sync` all that there is. Returns when to come back.
    pub(crate) fn step(&mut self, sync: bool) -> Option<u64> {
        let store = self.store.clone();
        let requested = store.syncs_requested.load(Acquire);
        let sync = sync || requested != store.syncs_done.load(Relaxed);
        if store.health.is(Condition::Suspended) && !sync {
            return None;
        }
        let next_watch = store.watch_reads();
        store.health.writer_is_working();
        let wake = if self.is_frozen() {
            now() + THAW_POLL
        } else if store.health.is(Condition::Failing) && now() < self.next_retry && !sync {
            self.next_retry
        } else {
            self.work(sync).unwrap_or_else(|error| self.fail(error))
        };
        store.health.writer_is_idle();
        store.syncs_done.store(requested, Release);
        store.progress.raise();
        Some(wake.min(next_watch))
    }

    /// A write to a frozen filesystem would block, and stopping the cache with it.
    fn is_frozen(&self) -> bool {
        let frozen = self.store.disk.is_frozen();
        match (self.store.health.set(Condition::Frozen, frozen), frozen) {
            (true, true) => {
                pr_warn!("the cache's filesystem is frozen; storing nothing until it thaws\n")
            }
            (true, false) => pr_info!("the cache's filesystem has thawed\n"),
            (false, _) => (),
        }
        frozen
    }

    fn commit_time(&self) -> Option<u64> {
        let since = self.store.dirty_since.load(Acquire);
        (since != 0).then(|| since + COMMIT_DELAY)
    }

    fn is_commit_due(&self) -> bool {
        let catalog = self.store.catalog.lock();
        self.commit_time().is_some_and(|time| time <= now())
            || catalog.unwritten_records() >= self.store.max_unwritten_records() / 2
            || catalog.needs_slots_back()
    }

    fn work(&mut self, sync: bool) -> Result<u64> {
        let retrying = self.store.health.is(Condition::Failing);
        if retrying {
            // On a full filesystem, no commit may succeed until space has been given back.
            self.measure()?;
            self.cull()?;
            self.publish();
        }
        self.recover_losses()?;
        if !self.has_superblock {
            recovery::write_superblock(&self.store.disk, self.store.secret)?;
            self.has_superblock = true;
        }
        if retrying {
            // Something to write shows whether the disk is back, before any fill is risked.
            self.store.volumes.lock().changed = true;
            self.store.mark_dirty(VolumeRecord::SIZE as u64);
        }
        if sync || retrying || self.is_commit_due() {
            self.commit()?;
            self.store.health.set(Condition::Failing, false);
            self.next_poll = 0;
        }
        if now() >= self.next_poll || self.is_index_crowded() {
            self.apply_limits()?;
            self.next_poll = now() + SPACE_POLL;
        }
        if sync {
            // Applying the limits may have dropped objects.
            self.commit()?;
        }
        let batch = self.store.log.lock().oldest(&Stream::ALL);
        if let Some(batch) = batch {
            self.write_batch(&batch)?;
            return Ok(0);
        }
        self.finish_sealed()?;
        Ok(self
            .commit_time()
            .map_or(self.next_poll, |time| time.min(self.next_poll)))
    }

    /// Gives up on all that is not committed, and returns when to try the disk again.
    fn fail(&mut self, error: Error) -> u64 {
        self.store
            .health
            .set(Condition::Full, is_for_want_of_space(error));
        self.store.health.set(Condition::Failing, true);
        if error != ENOMEM {
            self.store.metrics.add(Count::IoErrors, 1);
        }
        if self.retry_delay == 0 {
            pr_warn!(
                "{}; storing nothing for now\n",
                format_args!("{}", self.store.disk.explain(error))
            );
        }
        self.abandon_uncommitted();
        self.retry_delay = (self.retry_delay * 2).clamp(SECOND / 2, MAX_RETRY_DELAY);
        self.next_retry = now() + self.retry_delay;
        self.next_retry
    }

    fn note_data_committed(&mut self) {
        if core::mem::take(&mut self.retry_delay) != 0 {
            pr_info!("writing to the cache works again\n");
        }
    }
}
