// SPDX-License-Identifier: GPL-2.0

//! The one thread that decides what changes on the disk, and when. Workers do its large I/O.
//!
//! Its parts call only downwards: `commit` calls `reclaim`, which calls `carry`, which calls
//! `output`, which calls `open_segment` and `files`.

mod carry;
mod commit;
mod files;
mod losses;
mod open_segment;
mod output;
mod reclaim;
mod recover;

use super::{
    disk::{Disk, DiskFile},
    error::is_for_want_of_space,
    format::{Secret, BLOCK},
    health::Condition,
    limits::{high_water, Settings},
    metrics::Count,
    parts::Store,
};
use crate::platform::{cond_resched, now, prelude::*, random, SECOND};
use commit::Committer;
use reclaim::Reclaim;

/// Leaves as long again for the commit itself, within the five seconds that a crash may cost.
const COMMIT_DELAY: u64 = 5 * SECOND / 2;
/// Nothing announces that a filesystem is filling up, or has been thawed.
const SPACE_POLL: u64 = 2 * SECOND;
const THAW_POLL: u64 = SECOND / 4;
const MAX_RETRY_DELAY: u64 = 8 * SECOND;

pub(crate) struct Writer<D: Disk> {
    store: Arc<Store<D>>,
    reclaim: Reclaim<D>,
    committer: Committer<D>,
    /// False for a new cache until there is space to write it.
    has_superblock: bool,
    next_poll: u64,
    next_retry: u64,
    /// Non-zero from a failure until data has been committed again.
    retry_delay: u64,
}

impl<D: Disk> Writer<D> {
    /// Opens the cache on `disk`, or makes one there. `on_cull` is called for each eviction.
    pub(crate) fn open(disk: D, settings: Settings, on_cull: fn()) -> Result<Self> {
        let found = recover::read_superblock(&disk)?;
        let secret = found.unwrap_or_else(|| Secret(random()));
        let has_superblock = found.is_some()
            || match recover::write_superblock(&disk, secret) {
                Err(error) if is_for_want_of_space(error) => false,
                written => written.map(|()| true)?,
            };
        let store = Store::new(disk, secret, settings)?;
        let mut writer = Self {
            reclaim: Reclaim::new(&store, on_cull),
            committer: Committer::new(&store),
            store,
            has_superblock,
            next_poll: 0,
            next_retry: 0,
            retry_delay: 0,
        };
        recover::rebuild(&mut writer.reclaim)?;
        writer.step(true);
        Ok(writer)
    }

    pub(crate) fn store(&self) -> &Arc<Store<D>> {
        &self.store
    }

    /// Works until [`Store::finish`].
    pub(crate) fn run(mut self) {
        let common = self.store.common.clone();
        loop {
            let seen = common.pending.work.count();
            let last = common.health.is(Condition::Finished);
            let wake = self.step(last);
            match wake.map(|wake| wake.saturating_sub(now())) {
                _ if last => return,
                Some(0) => cond_resched(),
                timeout => _ = common.pending.work.wait(seen, timeout),
            }
        }
    }

    /// Does some of what is due, or with `sync` all that there is. Returns when to come back.
    pub(crate) fn step(&mut self, sync: bool) -> Option<u64> {
        let common = self.store.common.clone();
        let (health, request) = (&common.health, common.pending.latest_request());
        let sync = sync || !common.pending.is_answered(request);
        if health.is(Condition::Suspended) && !sync {
            return None;
        }
        let next_watch = self.watch_reads();
        health.writer_is_working();
        let wake = if self.is_frozen() {
            now() + THAW_POLL
        } else if health.is(Condition::Failing) && now() < self.next_retry && !sync {
            self.next_retry
        } else {
            let result = self.work(sync);
            self.note_synced_data();
            result.unwrap_or_else(|error| self.fail(error))
        };
        health.writer_is_idle();
        common.pending.answer(request);
        Some(wake.min(next_watch))
    }

    /// Finds out whether the disk is why readers' reads are late, and returns when to look again.
    fn watch_reads(&self) -> u64 {
        let health = &self.store.common.health;
        health.probe_if_due(|address| {
            let segment = self.store.segments.get(address.segment);
            if let Some(file) = segment.and_then(|segment| segment.handle()) {
                health.writer_is_working();
                // An error is an answer too.
                _ = file.read(address.position.into(), BLOCK as usize);
            }
        })
    }

    /// A write to a frozen filesystem would block, and stopping the cache with it.
    fn is_frozen(&self) -> bool {
        let frozen = self.store.disk.is_frozen();
        match (
            self.store.common.health.set(Condition::Frozen, frozen),
            frozen,
        ) {
            (true, true) => {
                pr_warn!("the cache's filesystem is frozen; storing nothing until it thaws\n")
            }
            (true, false) => pr_info!("the cache's filesystem has thawed\n"),
            (false, _) => (),
        }
        frozen
    }

    fn commit_time(&self) -> Option<u64> {
        Some(self.store.common.pending.dirty_since()? + COMMIT_DELAY)
    }

    fn commit(&mut self) -> Result {
        self.committer.commit(&mut self.reclaim)
    }

    fn work(&mut self, sync: bool) -> Result<u64> {
        let store = self.store.clone();
        let (health, index) = (&store.common.health, &store.index);
        let retrying = health.is(Condition::Failing);
        if retrying {
            // On a full filesystem, no commit may succeed until space has been given back.
            self.reclaim.output.files.measure()?;
            self.reclaim.cull()?;
            self.reclaim.output.files.publish();
        }
        losses::recover_losses(&mut self.reclaim.output)?;
        if !self.has_superblock {
            recover::write_superblock(&store.disk, store.common.secret)?;
            self.has_superblock = true;
        }
        if retrying {
            // Something to write shows whether the disk is back, before any fill is risked.
            store.volumes.mark_changed();
        }
        let is_due = self.commit_time().is_some_and(|time| time <= now()) || index.needs_commit();
        if sync || retrying || is_due {
            self.commit()?;
            health.set(Condition::Failing, false);
            self.next_poll = 0;
        }
        if now() >= self.next_poll || index.exceeds(high_water) && !health.is(Condition::NoRoom) {
            self.apply_limits()?;
            self.next_poll = now() + SPACE_POLL;
        }
        if sync {
            // Applying the limits may have dropped objects.
            self.commit()?;
        }
        if self.reclaim.write_some(u64::MAX)? {
            return Ok(0);
        }
        self.reclaim.output.finish_sealed()?;
        Ok(self
            .commit_time()
            .map_or(self.next_poll, |time| time.min(self.next_poll)))
    }

    fn apply_limits(&mut self) -> Result {
        let files = &mut self.reclaim.output.files;
        files.measure()?;
        files.publish();
        if self.store.index.limit_slots(files.slot_limit()) {
            self.commit()?;
        }
        self.reclaim.enforce_size()?;
        let index_has_room = self.reclaim.enforce_memory()?;
        self.reclaim.cull()?;
        self.reclaim.tidy()?;
        self.store.volumes.prune();
        let output = &self.reclaim.output;
        output
            .files
            .judge_room(index_has_room, output.has_open_segment());
        output.files.publish();
        Ok(())
    }

    /// Gives up on all that is not committed, and returns when to try the disk again.
    fn fail(&mut self, error: Error) -> u64 {
        self.store
            .common
            .health
            .set(Condition::Full, is_for_want_of_space(error));
        self.store.common.health.set(Condition::Failing, true);
        if error != ENOMEM {
            self.store.common.metrics.add(Count::IoErrors, 1);
        }
        if self.retry_delay == 0 {
            pr_warn!(
                "{}; storing nothing for now\n",
                format_args!("{}", self.store.disk.explain(error))
            );
        }
        self.reclaim.output.abandon_uncommitted();
        self.retry_delay = (self.retry_delay * 2).clamp(SECOND / 2, MAX_RETRY_DELAY);
        self.next_retry = now() + self.retry_delay;
        self.next_retry
    }

    fn note_synced_data(&mut self) {
        let synced = core::mem::take(&mut self.reclaim.output.has_synced_data);
        if synced && core::mem::take(&mut self.retry_delay) != 0 {
            pr_info!("writing to the cache works again\n");
        }
    }
}
