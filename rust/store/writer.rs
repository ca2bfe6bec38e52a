// SPDX-License-Identifier: GPL-2.0

//! The one thread that decides what changes on the disk, other than the writes of file data: it
//! provides files, commits and evicts. Workers do its I/O side by side.
//!
//! Its parts call only downwards: `commit` calls `reclaim`, which calls `carry`, which calls
//! `output`, which calls `open_segment` and `files`.

mod carry;
mod clean_target;
mod commit;
mod copies;
mod expiry;
mod files;
mod freeze;
mod losses;
mod open_segment;
mod output;
mod progress;
mod recency;
mod reclaim;
mod recover;
mod shrink;
mod superblock;
mod table_file;
mod trim;

pub(crate) use progress::Progress;

use super::{
    disk::{Disk, DiskFile},
    error::{blames_the_disk, is_for_want_of_space},
    format::{BadSegments, FileName, Secret, State, BLOCK},
    health::Condition,
    limits::{high_water, Settings},
    metrics::Count,
    parts::Parts,
};
use crate::platform::{cond_resched, now, prelude::*, random, SECOND};
use clean_target::CleanTarget;
use commit::Committer;
use expiry::Expiry;
use files::Files;
use output::Output;
use reclaim::Reclaim;
use superblock::SuperblockFiles;

/// Leaves as long again for the commit itself, within the five seconds that a crash may cost.
const COMMIT_DELAY: u64 = 5 * SECOND / 2;
/// Nothing announces that a filesystem is filling up.
const SPACE_POLL: u64 = 2 * SECOND;
const MAX_RETRY_DELAY: u64 = 8 * SECOND;

pub(crate) struct Writer<D: Disk> {
    store: Arc<Parts<D>>,
    files: Files<D>,
    output: Output<D>,
    committer: Committer,
    superblock: SuperblockFiles,
    clean_target: CleanTarget,
    expiry: Expiry,
    on_cull: fn(),
    /// The superblock is still that of version 1, whose objects say which files are pinned.
    is_converting: bool,
    next_poll: u64,
    next_retry: u64,
    /// Non-zero from a failure until data has been committed again.
    retry_delay: u64,
}

/// A cache whose superblock has been read, and whose index has yet to be rebuilt.
pub(crate) struct Opening<D: Disk>(Box<Writer<D>>);

impl<D: Disk> Opening<D> {
    /// Opens the cache on `disk`, or makes one there. `on_cull` is called for each eviction.
    pub(crate) fn new(disk: D, settings: Settings, on_cull: fn()) -> Result<Self> {
        Writer::from_superblock(disk, settings, on_cull).map(Self)
    }

    /// Rebuilds the index, which takes long. Fails with `EINTR` if `progress` is cancelled.
    pub(crate) fn recover(self, progress: &Progress) -> Result<Box<Writer<D>>> {
        let Self(mut boxed) = self;
        let writer = &mut *boxed;
        let (saved, is_converting) = (recency::Saved::load(&writer.store)?, writer.is_converting);
        let (mut reclaim, committer) = writer.split();
        recover::rebuild(&mut reclaim, committer, is_converting, &saved, progress)?;
        writer
            .superblock
            .note_loaded(&writer.store, saved.is_damaged);
        writer.step(true);
        Ok(boxed)
    }
}

impl<D: Disk> Writer<D> {
    /// This and `new` have large frames. They are not inlined, so that the rebuild has that room on
    /// the kernel's small stack.
    #[inline(never)]
    fn from_superblock(disk: D, settings: Settings, on_cull: fn()) -> Result<Box<Self>> {
        let found = copies::read_superblock(&disk)?;
        let secret =
            (found.as_ref()).map_or_else(|| Secret(random()), |found| found.superblock.secret);
        let state = found.as_ref().map_or(State::NEW, |found| found.state);
        let is_saved = match &found {
            Some(found) => found.is_in_order,
            // The writer tries again when there is space.
            None => match copies::write_superblock(&disk, secret, &state, &[]) {
                Err(error) if is_for_want_of_space(error) => false,
                written => written.map(|()| true)?,
            },
        };
        let store = Parts::new(disk, secret, settings, &state)?;
        let is_converting = found.is_some_and(|found| found.superblock.version == 1);
        Self::new(store, &state, is_saved, is_converting, on_cull)
    }

    #[inline(never)]
    fn new(
        store: Arc<Parts<D>>,
        state: &State,
        is_saved: bool,
        is_converting: bool,
        on_cull: fn(),
    ) -> Result<Box<Self>> {
        Ok(new_box(Self {
            files: Files::new(&store, state.bad_segments),
            output: Output::new(&store),
            committer: Committer::new(),
            superblock: SuperblockFiles::new(state, is_saved),
            clean_target: CleanTarget::default(),
            expiry: Expiry::default(),
            store,
            on_cull,
            is_converting,
            next_poll: 0,
            next_retry: 0,
            retry_delay: 0,
        })?)
    }

    fn split(&mut self) -> (Reclaim<'_, D>, &mut Committer) {
        let reclaim = Reclaim {
            store: &self.store,
            files: &mut self.files,
            output: &mut self.output,
            on_cull: self.on_cull,
        };
        (reclaim, &mut self.committer)
    }

    fn reclaim(&mut self) -> Reclaim<'_, D> {
        self.split().0
    }

    pub(crate) fn parts(&self) -> &Arc<Parts<D>> {
        &self.store
    }

    /// Works until the store is finished.
    pub(crate) fn run(&mut self) {
        let store = self.store.clone();
        loop {
            let seen = store.pending.work.count();
            if store.health.is(Condition::Finished) {
                return self.close();
            }
            match self.step(false).map(|wake| wake.saturating_sub(now())) {
                Some(0) => cond_resched(),
                timeout => _ = store.pending.work.wait(seen, timeout),
            }
        }
    }

    /// Commits, and also saves the times of use, the write budget and the order of eviction.
    pub(crate) fn close(&mut self) {
        self.step(true);
        if self.store.health.is_failing() {
            return;
        }
        self.store.volumes.tidy(true);
        _ = self.expiry.plan(&self.store, true);
        while self.step(false) == Some(0) {
            cond_resched();
        }
        self.step(true);
        self.store.write_budget.close();
        self.superblock.expire_recency();
        self.step(true);
    }

    /// Does some of what is due, or with `sync` all that there is. Returns when to come back.
    pub(crate) fn step(&mut self, sync: bool) -> Option<u64> {
        let store = self.store.clone();
        let (health, request) = (&store.health, store.pending.latest_request());
        let sync = sync || !store.pending.is_answered(request);
        if health.is(Condition::Suspended) && !sync {
            return None;
        }
        let next_watch = self.watch_reads();
        let wake = if freeze::is_frozen(&store) {
            now() + freeze::POLL
        } else if health.is(Condition::Failing) && now() < self.next_retry && !sync {
            self.next_retry
        } else {
            self.work_around_bad_sectors(sync)
        };
        store.pending.answer(request);
        Some(wake.min(next_watch))
    }

    /// If direct reads are late, tests the disk with a read of its own. Returns when to look again.
    fn watch_reads(&self) -> u64 {
        let health = &self.store.health;
        health.probe_if_due(|address| {
            let segment = self.store.segments.get(address.segment);
            if let Some(file) = segment.and_then(|segment| segment.handle()) {
                // Even an error shows that the disk is not stalled.
                _ = health.watch(|| file.read(address.position.into(), BLOCK as usize));
            }
        })
    }

    fn commit_time(&self) -> Option<u64> {
        Some(self.store.pending.dirty_since()? + COMMIT_DELAY)
    }

    fn commit(&mut self) -> Result {
        let (mut reclaim, committer) = self.split();
        committer.commit(&mut reclaim)
    }

    /// Returns when to come back.
    fn work_around_bad_sectors(&mut self, sync: bool) -> u64 {
        loop {
            let result = self.work(sync);
            self.note_synced_data();
            match result.map_err(|error| self.fail(error)) {
                Err(_) if self.set_aside_suspect() => continue,
                Ok(wake) | Err(wake) => return wake,
            }
        }
    }

    /// Adds the segment file that a write has failed on to the superblock's list of bad ones.
    /// Returns `false` if that cannot be done, as when the whole disk is failing.
    fn set_aside_suspect(&mut self) -> bool {
        let Some(number) = self.store.health.take_suspect() else {
            return false;
        };
        let Some(bad_segments) = self.files.with_bad_segment(number) else {
            return false;
        };
        if self.save(bad_segments).is_err() {
            return false;
        }
        self.files.set_bad_segments(bad_segments);
        pr_warn!(
            "the cache's {} seems to have a bad sector; setting it aside and going on\n",
            format_args!("{}", FileName::Segment(number))
        );
        self.retry_delay = 0;
        true
    }

    fn save(&mut self, bad_segments: BadSegments) -> Result {
        if self.is_converting {
            self.committer.commit_pins(&self.store, &mut self.files)?;
        }
        self.superblock.save(&self.store, bad_segments)?;
        self.is_converting = false;
        Ok(())
    }

    fn work(&mut self, sync: bool) -> Result<u64> {
        let store = self.store.clone();
        let (health, index) = (&store.health, &store.index);
        let retrying = health.is(Condition::Failing);
        if retrying {
            // On a full filesystem, no commit may succeed until space has been given back.
            self.files.measure()?;
            self.reclaim().cull()?;
            self.files.publish();
        }
        losses::recover_losses(&store, &mut self.files, &mut self.output)?;
        self.save(self.files.bad_segments())?;
        if retrying {
            // Something to write shows whether the disk is back, before any fill is risked.
            store.volumes.mark_changed();
        }
        let is_due =
            self.commit_time().is_some_and(|time| time <= now()) || index.table().needs_commit();
        if sync || retrying || is_due {
            self.commit()?;
            health.set(Condition::Failing, false);
            self.next_poll = 0;
        }
        if now() >= self.next_poll || index.exceeds(high_water) && !health.is(Condition::NoRoom) {
            self.apply_limits()?;
            self.next_poll = now() + SPACE_POLL;
        }
        if store.pending.take_trim_request() {
            trim::trim_volumes(&store)?;
        }
        if sync {
            // Applying the limits may have dropped objects.
            self.commit()?;
            self.save(self.files.bad_segments())?;
        }
        let is_idle = store.pending.uncommitted() == 0;
        if is_idle {
            self.output.close_files(&mut self.files);
        }
        let was_blocked = self.reclaim().provide_files()?;
        store.logs.check_writes()?;
        let wanted = (self.clean_target).wanted(store.segments.started(), store.limits.most_open());
        if !is_idle && !self.reclaim().prepare_clean(wanted)? {
            self.clean_target.refuse();
        }
        if was_blocked | self.expiry.step(&store)? {
            return Ok(0);
        }
        self.output.finish_sealed_if_due()?;
        Ok(self
            .commit_time()
            .map_or(self.next_poll, |time| time.min(self.next_poll)))
    }

    fn apply_limits(&mut self) -> Result {
        self.files.measure()?;
        self.files.publish();
        self.store.logs.fit_count();
        let (mut reclaim, committer) = self.split();
        let have_shrunk = shrink::shrink_tables(committer, &mut reclaim)?;
        if have_shrunk | self.expiry.plan(&self.store, false)? {
            self.commit()?;
        }
        trim::trim_volumes(&self.store)?;
        self.reclaim().enforce_size()?;
        let index_has_room = self.reclaim().enforce_memory()?;
        self.reclaim().cull()?;
        self.reclaim().restore_headroom()?;
        self.reclaim().tidy()?;
        self.store.volumes.tidy(false);
        (self.files).update_conditions(index_has_room, self.output.has_open_segment());
        self.files.publish();
        Ok(())
    }

    /// Gives up on all that is not committed, and returns when to try the disk again.
    fn fail(&mut self, error: Error) -> u64 {
        self.store
            .health
            .set(Condition::Full, is_for_want_of_space(error));
        self.store.health.set(Condition::Failing, true);
        if blames_the_disk(error) {
            self.store.metrics.add(Count::IoErrors, 1);
        }
        if self.retry_delay == 0 {
            pr_warn!(
                "{}; storing nothing for now\n",
                format_args!("{}", self.store.disk.explain(error))
            );
        }
        self.output.abandon_uncommitted(&mut self.files);
        self.retry_delay = (self.retry_delay * 2).clamp(SECOND / 2, MAX_RETRY_DELAY);
        self.next_retry = now() + self.retry_delay;
        self.next_retry
    }

    fn note_synced_data(&mut self) {
        if self.output.take_synced() && core::mem::take(&mut self.retry_delay) != 0 {
            pr_info!("writing to the cache works again\n");
        }
    }
}
