// SPDX-License-Identifier: GPL-2.0

//! The segments that are being filled: giving them files, summarising and syncing them, and giving
//! them up. Nothing here evicts.

use super::{
    files::Files,
    open_segment::{MetadataWrite, OpenSegment, Unsynced},
};
use crate::platform::{cond_resched, prelude::*};
use crate::store::{
    disk::{parallel, Disk, DiskFile},
    log::CARRY,
    parts::Parts,
    segments::{file::SegmentFile, segment::Segment},
};

/// On a busy disk, so many segments are completed together.
const FINISHED_AT_ONCE: usize = 8;

/// The segments that a commit is for.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    All,
    /// What has been carried out of the segment with this sequence number.
    CarriedFrom(u64),
}

impl Scope {
    pub(super) fn includes<F>(self, segment: &Segment<F>) -> bool {
        matches!(self, Self::All) || segment.log() == CARRY
    }
}

pub(super) struct Output<D: Disk> {
    store: Arc<Parts<D>>,
    /// Segments that are clean, are being filled, or await a commit.
    open: Vec<OpenSegment<D>>,
    has_synced_data: bool,
}

impl<D: Disk> Output<D> {
    pub(super) fn new(store: &Arc<Parts<D>>) -> Self {
        Self {
            store: store.clone(),
            open: Vec::new(),
            has_synced_data: false,
        }
    }

    /// Whether a sync has covered file data since the last call.
    pub(super) fn take_synced(&mut self) -> bool {
        core::mem::take(&mut self.has_synced_data)
    }

    pub(super) fn has_open_segment(&self) -> bool {
        !self.open.is_empty()
    }

    pub(super) fn has_open_segment_over(&self, size: u32) -> bool {
        (self.open.iter()).any(|open| open.segment.geometry.size() > size)
    }

    fn index_of(&self, segment: &Segment<D::File>) -> Option<usize> {
        (self.open.iter()).rposition(|open| open.segment.sequence == segment.sequence)
    }

    /// Gives a segment a file that is open for writing. Returns `false` if there is no room for one.
    pub(super) fn provide_file(
        &mut self,
        files: &mut Files<D>,
        segment: &Arc<Segment<D::File>>,
    ) -> Result<bool> {
        let index = self.index_of(segment);
        if let Some(open) = index.and_then(|index| self.open.get(index)) {
            return open.handle(&self.store).map(|_| true);
        }
        self.open.reserve(1)?;
        files.measure()?;
        // Only what eviction carries forward may take the headroom, so that it has somewhere to go.
        let is_carried = segment.log() == CARRY;
        let has_room = match is_carried {
            true => files.can_carry(segment.geometry),
            false => files.has_room_for_fills(segment.geometry),
        };
        if !has_room {
            return Ok(false);
        }
        let Some(file) = files.take(segment.geometry)? else {
            return Ok(false);
        };
        let open = OpenSegment::new(&self.store, segment, file);
        self.open
            .push(open.inspect_err(|_| files.put_back(file))?)?;
        if !is_carried {
            files.note_room(true);
        }
        files.publish();
        Ok(true)
    }

    /// Turns a clean segment into a spare file again, and returns whether there was one.
    pub(super) fn drop_clean(&mut self, files: &mut Files<D>) -> bool {
        let clean = self.store.segments.take_clean();
        clean
            .map(|segment| self.discard(files, &segment, true))
            .is_some()
    }

    /// Drops all clean segments, and waits for any fill that has just taken one to add it to its
    /// log.
    pub(super) fn drop_all_clean(&mut self, files: &mut Files<D>) {
        while self.drop_clean(files) {}
        self.store.logs.wait_for_fills();
    }

    /// Leaves nothing open for writing. The next batch has its file opened again.
    pub(super) fn close_files(&mut self, files: &mut Files<D>) {
        while self.drop_clean(files) {}
        for open in self.open.iter().filter(|open| !open.is_unsynced()) {
            open.segment.set_write_handle(None);
        }
    }

    /// Runs some I/O side by side, and fails if any of it does.
    pub(super) fn run_all<T: Send + 'static>(
        &self,
        inputs: Vec<T>,
        function: fn(T) -> Result,
    ) -> Result {
        if inputs.is_empty() {
            return Ok(());
        }
        let results =
            (self.store.health).watch(|| parallel::map(&*self.store.disk, inputs, function))?;
        results.iter().try_for_each(|&result| result)
    }

    /// Completes the segments that are sealed and have all their data written.
    pub(super) fn finish_sealed(&mut self) -> Result {
        self.summarise(Scope::All, 0)
    }

    /// Does so once the disk is idle or several are due. On a busy disk, their summaries wait behind
    /// the data, and meanwhile no new segment gets its file.
    pub(super) fn finish_sealed_if_due(&mut self) -> Result {
        let due = self.open.iter().filter(|open| open.awaits_finish()).count();
        if due >= FINISHED_AT_ONCE || self.store.logs.backlog(|_, _| true)? == 0 {
            self.finish_sealed()?;
        }
        Ok(())
    }

    /// Like [`Self::finish_sealed`], but also writes the checksums and summaries of what was
    /// written before `cut`.
    pub(super) fn summarise(&mut self, scope: Scope, cut: u64) -> Result {
        let mut phases = [Vec::new(), Vec::new()];
        let source = match scope {
            Scope::All => 0,
            Scope::CarriedFrom(victim) => victim,
        };
        let all = self.open.iter_mut();
        for open in all.filter(|open| scope.includes(&open.segment)) {
            open.summarise(&self.store, cut, source, &mut phases)?;
        }
        for writes in phases {
            self.run_all(writes, MetadataWrite::run)?;
        }
        (self.open.iter_mut()).for_each(|open| open.finish(&self.store, false));
        self.open.retain(|open| !open.is_done());
        Ok(())
    }

    /// Makes what has been summarised durable, and some `others` with it. Side by side, the syncs
    /// share the commits of the filesystem's journal.
    pub(super) fn sync(
        &mut self,
        files: &mut Files<D>,
        scope: Scope,
        mut others: Vec<Unsynced<D::File>>,
    ) -> Result {
        let is_chosen = |open: &OpenSegment<D>| open.is_unsynced() && scope.includes(&open.segment);
        for open in self.open.iter().filter(|open| is_chosen(open)) {
            others.push(Unsynced::Segment(open.handle(&self.store)?))?;
        }
        self.run_all(others, Unsynced::sync)?;
        for open in self.open.iter_mut().filter(|open| is_chosen(open)) {
            open.note_synced();
            self.has_synced_data = true;
            let allocated = open.segment.handle().map_or(0, |file| file.allocated());
            open.segment
                .with_file(|file| files.recharge(file, allocated));
        }
        self.open.retain(|open| !open.is_done());
        Ok(())
    }

    /// Forgets what a segment has beyond its last commit, and adds no more to it.
    pub(super) fn abandon(&mut self, files: &mut Files<D>, segment: &Segment<D::File>) {
        self.store.logs.abandon(segment);
        let open = self
            .index_of(segment)
            .and_then(|index| self.open.remove(index));
        let committed = open.as_ref().and_then(OpenSegment::committed);
        let log = &self.store.logs;
        log.forget_replaced(|it| {
            let end = it.old.position + it.old.len(it.object.size());
            it.old.segment == segment.number && end > committed.unwrap_or(0)
        });
        log.restore_replaced(|it| it.new_segment == segment.number);
        let (index, uncommitted) = (&self.store.index, committed.unwrap_or(0)..u32::MAX);
        for listed in segment.chunks() {
            index.forget_chunk(listed, segment.number, &uncommitted);
        }
        match open.filter(|_| committed.is_some()) {
            Some(mut open) => open.finish(&self.store, true),
            None => _ = self.discard(files, segment, false),
        }
    }

    /// Abandons every open segment. Fills must be refused by now, or this might never end.
    pub(super) fn abandon_uncommitted(&mut self, files: &mut Files<D>) {
        self.drop_all_clean(files);
        self.store.logs.abandon_assemblies();
        loop {
            let staged = self.store.logs.any_segment();
            match staged.or_else(|| Some(self.open.last()?.segment.clone())) {
                Some(segment) => self.abandon(files, &segment),
                None => return self.store.logs.clear_error(),
            }
        }
    }

    /// Forgets a segment and its data, keeps its file as a spare, and returns the bytes lost.
    pub(super) fn discard(
        &mut self,
        files: &mut Files<D>,
        segment: &Segment<D::File>,
        is_marked_spare: bool,
    ) -> u64 {
        let (index, mut bytes) = (&self.store.index, 0);
        for listed in segment.chunks() {
            bytes += index.forget_chunk(listed, segment.number, &(0..u32::MAX));
            cond_resched();
        }
        (self.store.logs).forget_replaced(|it| it.old.segment == segment.number);
        self.open
            .retain(|open| open.segment.sequence != segment.sequence);
        if let Some(file) = self.store.segments.remove(segment) {
            files.put_back(SegmentFile {
                is_marked_spare,
                ..file
            });
        }
        self.store.block_cache.forget(segment);
        bytes
    }
}
