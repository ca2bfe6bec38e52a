// SPDX-License-Identifier: GPL-2.0

//! Evicting segments, to make room for new ones and to keep within the limits. Readers are never
//! waited for: one whose segment is overwritten under it fails its checksum, and goes to the server.

use super::{
    carry::{carry_forward, protected_bytes, restore_protected, Carry},
    files::{with_overhead, Files, TableSizes, HEADROOM},
    freeze::await_writes,
    open_segment::MetadataWrite,
    output::{Output, Scope},
};
use crate::platform::{now, prelude::*, trace};
use crate::store::{
    disk::Disk,
    limits::{geometry_for, high_water, Settings, MAX_LOGS},
    log::CARRY,
    metrics::{Count, Timed, Timer},
    parts::Parts,
    segments::segment::Segment,
};

/// So many files are marked as spares side by side.
const MARKED_AT_ONCE: usize = 64;

/// What eviction is for, which decides what it may take and what it carries forward.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    /// Takes only segments with nothing in them.
    Tidy,
    /// Room for a new segment. Carries what is protected or what the policy wants.
    Room,
    /// Room in the index. Carries what is protected.
    Index,
    /// Meeting `size` or `memory`. Carries what the value says, even out of nearly full segments.
    Cap(Carry),
    /// Freeing space or memory without writing. Skips segments with protected data.
    Release,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Reached,
    /// No segment is sealed.
    NoVictim,
    AllProtected,
}

/// What to do with a victim.
enum Action {
    Evict(Carry),
    Keep,
    /// Evicting it would gain, but takes this much room to carry.
    NeedsRoom(u64),
}

/// What eviction works with.
pub(super) struct Reclaim<'a, D: Disk> {
    pub(super) store: &'a Arc<Parts<D>>,
    pub(super) files: &'a mut Files<D>,
    pub(super) output: &'a mut Output<D>,
    /// Called for each segment that is evicted.
    pub(super) on_cull: fn(),
}

impl<D: Disk> Reclaim<'_, D> {
    fn settings(&self) -> Settings {
        self.store.limits.settings()
    }

    /// Finds files for some segments whose writes are waiting for one, and makes room if need be. A
    /// segment for which no room can be made is dropped. Returns whether there were any.
    pub(super) fn provide_files(&mut self) -> Result<bool> {
        let (logs, mut any) = (&self.store.logs, false);
        // Fills could keep this up for ever, and hold off the next commit.
        for segment in core::iter::from_fn(|| logs.blocked(|_| true)).take(MAX_LOGS as usize) {
            while !self.output.provide_file(self.files, &segment)? {
                if !self.output.drop_clean(self.files) && !self.make_room_for(&segment)? {
                    self.output.abandon(self.files, &segment);
                    break;
                }
            }
            logs.start_writes();
            any = true;
        }
        logs.start_writes();
        Ok(any)
    }

    fn make_room_for(&mut self, segment: &Segment<D::File>) -> Result<bool> {
        // What is carried must go to segments that suit the limit as it is now.
        self.files.publish();
        let size = segment.geometry.size();
        let bytes = (1 + HEADROOM) * with_overhead(size.into());
        // One that was begun before a resize is not worth most of the cache.
        let is_too_large =
            size > self.store.limits.geometry().size() && bytes > self.files.limit() / 2;
        // If it is not room that is lacking, the files have run out of numbers.
        if is_too_large || self.files.has_room_for_fills(segment.geometry) {
            return Ok(false);
        }
        let has_room = self.make_room(bytes)?;
        if !has_room {
            self.files.note_room(false);
        }
        Ok(has_room)
    }

    /// Prepares clean segments until there are `wanted`, and returns whether there was room for
    /// them.
    pub(super) fn prepare_clean(&mut self, wanted: u64) -> Result<bool> {
        let (segments, geometry) = (&self.store.segments, self.store.limits.geometry());
        while segments.has_clean_unlike(geometry) && self.output.drop_clean(self.files) {}
        let missing = wanted.saturating_sub(segments.clean_count());
        if missing > 0 {
            self.make_room((missing + HEADROOM) * with_overhead(geometry.size().into()))?;
        }
        for _ in 0..missing {
            let segment = segments.create(geometry)?;
            let added = (self.output.provide_file(self.files, &segment))
                .map(|has_file| has_file && segments.add_clean(&segment).is_ok());
            if added != Ok(true) {
                self.output.discard(self.files, &segment, false);
                return added;
            }
        }
        Ok(true)
    }

    /// Begins a commit: writes all that is staged, with its checksums and summaries. Returns the cut.
    pub(super) fn write_all(&mut self) -> Result<u64> {
        let (store, cut) = (self.store, self.store.logs.begin_commit());
        loop {
            let seen = store.pending.progress.count();
            if store.logs.backlog(|_, epoch| epoch < cut)? == 0 {
                return self.output.summarise(Scope::All, cut).map(|()| cut);
            }
            if !self.provide_files()? {
                await_writes(store, seen)?;
            }
        }
    }

    /// Evicts until `bytes` more fit, and returns whether they do.
    fn make_room(&mut self, bytes: u64) -> Result<bool> {
        let goal = if self.settings().nocull {
            Goal::Tidy
        } else {
            Goal::Room
        };
        let outcome = self.evict_sealed(goal, &|files| files.needed() + bytes <= files.limit())?;
        Ok(outcome == Outcome::Reached)
    }

    /// Makes room for the tables to grow, and still leave eviction its headroom.
    pub(super) fn grow_tables(&mut self, change: impl FnOnce(&mut TableSizes)) -> Result {
        let (files, mut tables) = (&self.files, self.files.tables);
        change(&mut tables);
        let growth = tables.total().saturating_sub(files.tables.total());
        if growth > 0 {
            let headroom = HEADROOM * u64::from(geometry_for(files.limit()).size());
            self.make_room(with_overhead(growth + headroom))?;
        }
        self.files.tables = tables;
        self.enforce_size()
    }

    /// Brings disk use under `size`.
    pub(super) fn enforce_size(&mut self) -> Result {
        let (size, files) = (self.settings().max_size(), &mut *self.files);
        let segment_size = geometry_for(size).size();
        // New segments must suit a lowered size, and open ones cannot be evicted.
        if self.store.limits.geometry().size() > segment_size {
            files.measure()?;
            files.publish();
        }
        if self.output.has_open_segment_over(segment_size) {
            self.seal_all()?;
        }
        let files = &mut *self.files;
        if files.used() <= size {
            return Ok(());
        }
        files.fit_bad_segments(size);
        files.delete_spares(0)?;
        files.measure()?;
        let headroom = HEADROOM * with_overhead(segment_size.into());
        self.enforce_cap(&|files| files.needed() + headroom <= size)?;
        self.files.delete_spares(0)
    }

    /// Frees the room for carrying again if a lowered limit has taken it. Otherwise a later eviction
    /// could have to pass a limit that had been reported as met.
    pub(super) fn restore_headroom(&mut self) -> Result {
        if self.store.index.protects_anything() && self.files.room_to_carry() == 0 {
            let size = self.store.limits.geometry().size();
            self.make_room(HEADROOM * with_overhead(size.into()))?;
        }
        self.enforce_size()
    }

    /// Keeps an index that is being rebuilt under `memory`, without writing anything.
    pub(super) fn shed_index(&mut self) -> Result {
        let index = &self.store.index;
        (self.evict_sealed(Goal::Release, &|_| !index.exceeds(|limit| limit))).map(drop)
    }

    /// Brings the index under `memory`, and returns whether it has room to grow.
    pub(super) fn enforce_memory(&mut self) -> Result<bool> {
        let index = &self.store.index;
        self.enforce_cap(&|_| !index.exceeds(|limit| limit))?;
        let has_room = |_: &Files<D>| !index.exceeds(high_water);
        let outcome = if self.settings().nocull {
            self.evict_sealed(Goal::Tidy, &has_room)?
        } else {
            self.evict_any(Goal::Index, &has_room)?
        };
        Ok(outcome == Outcome::Reached)
    }

    /// Gives space back to a filesystem that something else is filling.
    pub(super) fn cull(&mut self) -> Result {
        let (settings, files) = (self.settings(), &self.files);
        let bytes = settings.blocks.shortfall(files.space().bytes);
        let inodes = settings.inodes.shortfall(files.space().inodes);
        if settings.nocull || bytes == 0 && inodes == 0 {
            return Ok(());
        }
        let most_bytes = files.used().saturating_sub(bytes);
        let most_files = files.count().saturating_sub(inodes);
        self.evict_any(Goal::Release, &|files| {
            files.needed() <= most_bytes && files.count() - files.spares() <= most_files
        })?;
        self.files.delete_spares(0)?;
        self.files.measure()
    }

    /// Frees the segments that hold nothing, and keeps one spare file.
    pub(super) fn tidy(&mut self) -> Result {
        // A segment emptied by rewriting must stay until the new copy is durable.
        if self.store.pending.uncommitted() == 0 {
            self.evict_sealed(Goal::Tidy, &|_| false)?;
        }
        self.files.delete_spares(1)
    }

    /// Like [`Self::evict_sealed`], but goes on to the open segments if need be.
    fn evict_any(&mut self, goal: Goal, reached: &dyn Fn(&Files<D>) -> bool) -> Result<Outcome> {
        let outcome = self.evict_sealed(goal, reached)?;
        if outcome != Outcome::NoVictim {
            return Ok(outcome);
        }
        self.seal_all()?;
        self.evict_sealed(goal, reached)
    }

    /// Evicts until `reached`. Reserves go only after all that is unprotected, and pins last.
    fn enforce_cap(&mut self, reached: &dyn Fn(&Files<D>) -> bool) -> Result {
        // `Protected` comes twice, as the open segments are sealed only after the first round.
        for carry in [
            Carry::Protected,
            Carry::Protected,
            Carry::Pinned,
            Carry::Nothing,
        ] {
            if self.evict_sealed(Goal::Cap(carry), reached)? == Outcome::Reached {
                break;
            }
            self.seal_all()?;
        }
        Ok(())
    }

    /// Opens every segment to eviction.
    fn seal_all(&mut self) -> Result {
        self.output.drop_all_clean(self.files);
        (0..=CARRY).for_each(|log| self.store.logs.seal(log));
        let result =
            (self.write_all()).and_then(|_| self.output.sync(self.files, Scope::All, Vec::new()));
        self.store.logs.end_commit();
        result
    }

    /// Evicts sealed segments until `reached`, and marks their files as spares side by side.
    fn evict_sealed(&mut self, goal: Goal, reached: &dyn Fn(&Files<D>) -> bool) -> Result<Outcome> {
        while !matches!(goal, Goal::Tidy | Goal::Room)
            && !reached(self.files)
            && self.output.drop_clean(self.files)
        {}
        let mut unmarked = Vec::new();
        let outcome = self.evict_until(goal, reached, &mut unmarked)?;
        for numbers in unmarked.chunks(MARKED_AT_ONCE) {
            let mut marks = Vec::new();
            for &number in numbers {
                let spare = self.files.spare(number);
                if let Some(file) = spare.filter(|file| !file.is_marked_spare) {
                    marks.push(MetadataWrite::spare_mark(self.store, file)?)?;
                }
            }
            self.output.run_all(marks, MetadataWrite::run)?;
            for &number in numbers {
                if let Some(file) = self.files.spare(number) {
                    file.is_marked_spare = true;
                }
            }
        }
        Ok(outcome)
    }

    /// Evicts until `reached`. After a round over all segments that frees nothing, it makes one
    /// more as a last resort, in which fuller segments are carried and the limit may be passed. It
    /// lists the files that are yet to be marked as spares in `unmarked`.
    fn evict_until(
        &mut self,
        goal: Goal,
        reached: &dyn Fn(&Files<D>) -> bool,
        unmarked: &mut Vec<u32>,
    ) -> Result<Outcome> {
        let store = self.store;
        if reached(self.files) {
            return Ok(Outcome::Reached);
        }
        self.output.finish_sealed()?;
        let (mut fruitless, mut is_last_resort, mut least) = (0, false, self.files.needed());
        // A segment from before a resize, and the room that it takes to carry its protected data.
        let mut large: Option<(Arc<Segment<D::File>>, u64)> = None;
        let outcome = loop {
            if let Some((victim, _)) = large.take_if(|it| it.1 <= self.files.room_to_carry()) {
                self.try_evict(&victim, Goal::Index, false, unmarked)?;
            }
            if large.is_none() && reached(self.files) {
                break Outcome::Reached;
            }
            if fruitless > store.segments.count() + 1 {
                if core::mem::replace(&mut is_last_resort, true) {
                    break Outcome::AllProtected;
                }
                fruitless = 0;
            }
            let number = store.policy.with(|policy| match goal {
                Goal::Tidy => policy.empty_segment(),
                _ => policy.victim(),
            });
            let Some(victim) = number.and_then(|number| store.segments.get(number)) else {
                break Outcome::NoVictim;
            };
            let (action, evicted) = self.try_evict(&victim, goal, is_last_resort, unmarked)?;
            match action {
                Action::NeedsRoom(room) if goal == Goal::Room && large.is_none() => {
                    large = self.can_free(room).then_some((victim, room));
                }
                _ => _ = large.take_if(|(large, _)| !self.exists(large)),
            }
            let needed = self.files.needed();
            fruitless = if evicted > 0 || needed < least {
                0
            } else {
                fruitless + 1
            };
            least = least.min(needed);
        };
        Ok(if reached(self.files) {
            Outcome::Reached
        } else {
            outcome
        })
    }

    fn exists(&self, segment: &Segment<D::File>) -> bool {
        (self.store.segments.get(segment.number)).is_some_and(|it| it.sequence == segment.sequence)
    }

    /// Whether segments of the current size are sure to give so much room, beyond the headroom.
    fn can_free(&self, room: u64) -> bool {
        let (segments, usual) = (&self.store.segments, self.store.limits.geometry());
        let count = segments
            .iter()
            .filter(|segment| segment.geometry == usual)
            .count() as u64;
        let (size, protected) = (u64::from(usual.size()), self.store.index.protected_bytes());
        room > size / 16 * 15 && room.saturating_add(protected) <= count * size / 4 * 3
    }

    /// Evicts a victim, or else puts it behind the others. Also returns the bytes that were lost.
    fn try_evict(
        &mut self,
        victim: &Arc<Segment<D::File>>,
        goal: Goal,
        is_last_resort: bool,
        unmarked: &mut Vec<u32>,
    ) -> Result<(Action, u64)> {
        let (store, files) = (self.store, &mut *self.files);
        // A lowered limit can leave no room to carry, and no segment that needs none. Protected data
        // may then pass the limit for a moment, on its way to fewer segments.
        files.may_overdraw = matches!(goal, Goal::Cap(_))
            && files.needed() > store.limits.settings().max_size()
            || is_last_resort && store.index.protects_anything() && files.room_to_carry() == 0;
        files.planned_limit = files.limit();
        restore_protected(store, victim);
        let action = self.choose_action(victim, goal, is_last_resort);
        let evicted = match action {
            Action::Evict(carry) => self.evict(victim, carry, goal, unmarked),
            Action::Keep | Action::NeedsRoom(_) => Ok(0),
        };
        self.files.may_overdraw = false;
        if self.exists(victim) {
            store.policy.with(|policy| policy.requeue(victim.number));
        }
        Ok((action, evicted?))
    }

    fn choose_action(&self, victim: &Segment<D::File>, goal: Goal, is_last_resort: bool) -> Action {
        let (carry, most_32nds) = match goal {
            Goal::Cap(Carry::Nothing) => return Action::Evict(Carry::Nothing),
            Goal::Cap(carry) if is_last_resort => (carry, 31),
            // With more, copying would gain next to nothing.
            Goal::Cap(carry) => (carry, 26),
            _ => (Carry::Protected, 26),
        };
        let Ok(protected) = protected_bytes(self.store, victim, carry) else {
            return Action::Keep;
        };
        let files = &self.files;
        match (goal, files.room_to_carry().checked_sub(protected)) {
            (Goal::Tidy | Goal::Release, _) if protected == 0 => Action::Evict(Carry::Nothing),
            (Goal::Tidy | Goal::Release, _) => Action::Keep,
            _ if protected >= u64::from(victim.geometry.size()) / 32 * most_32nds => Action::Keep,
            (_, None) => Action::NeedsRoom(protected),
            (Goal::Room, Some(left)) if !files.may_overdraw => {
                Action::Evict(Carry::ProtectedAndWanted(left))
            }
            (_, Some(_)) => Action::Evict(carry),
        }
    }

    /// Returns the bytes that were lost.
    fn evict(
        &mut self,
        victim: &Arc<Segment<D::File>>,
        carry: Carry,
        goal: Goal,
        unmarked: &mut Vec<u32>,
    ) -> Result<u64> {
        let (store, mut timer, mut evicted) = (&**self.store, Timer::new(now()), 0);
        let metrics = &store.metrics;
        trace::evict_start(|| (metrics.trace_id(&mut timer), 0, Ok(())));
        let carried = carry_forward(store, self.files, self.output, victim, carry);
        let mut result = carried.map(drop);
        // Blocks that were replaced meanwhile have not been carried.
        let must_stay = || goal != Goal::Cap(Carry::Nothing) && restore_protected(store, victim);
        if result.is_ok() && !must_stay() {
            let mut is_marked = false;
            let file = victim.with_file(|file| *file);
            if let Some(file) = file.filter(|_| goal != Goal::Release) {
                let is_bad = self.files.bad_segments().numbers().contains(&file.number);
                // Until the mark, a start would find the victim whole, and not the copies.
                if carried == Ok(true) || is_bad || unmarked.push(file.number).is_err() {
                    result = MetadataWrite::spare_mark(store, &file)
                        .and_then(|mark| store.health.watch(|| mark.run()));
                    is_marked = result.is_ok();
                }
                // One that is set aside is never overwritten, so it may as well be found again.
                if is_bad {
                    store.health.take_suspect();
                    result = Ok(());
                }
            }
            evicted = self.output.discard(self.files, victim, is_marked);
            metrics.add(Count::EvictedBytes, evicted);
            metrics.add(Count::EvictedSegments, 1);
            (self.on_cull)();
        }
        metrics.finish(Timed::Evict, timer.started);
        trace::evict_done(|| (metrics.trace_id(&mut timer), evicted, result));
        result.map(|()| evicted)
    }
}
