// SPDX-License-Identifier: GPL-2.0

//! What the policy has learnt of the reads so far, and the rules and the victims that follow from it.

use super::{
    clock::{Calendar, Clock},
    credit::WriteCredit,
    history::History,
    lru::Lru,
    probation::{Evidence, Probation},
    rules::{Proof, ReadKind, Rules, BURST_SHARE, LOOP_MARGIN},
    types::{Access, Lane, Room, Share},
    victims::Victims,
    visit::{Marks, Visit},
    visits::Sizing,
};
use crate::platform::prelude::*;
use crate::store::format::Timeline;

/// Repeats within a burst pass time so much more slowly, or one busy file would age all others.
const BURST_SLOWDOWN: u64 = 8;

/// What may be carried out of the latest victim.
#[derive(Default)]
struct Eviction {
    /// The bytes left to carry. It starts at a third of the victim, so carrying adds at most half
    /// to the writes.
    room: u32,
    /// Whether the victim is mostly dead space. All its live data is then carried.
    is_sparse: bool,
    /// Otherwise only data younger than this is carried. The bar falls as writes get scarce.
    bar: u64,
}

/// Its history is kept apart, so that it can be cut into shards.
pub(crate) struct Model {
    room: Room,
    /// What is left of the write budget.
    budget: Share,
    clock: Clock,
    calendar: Calendar,
    lru: Lru,
    segments: Victims,
    probation: Probation,
    credit: WriteCredit,
    eviction: Eviction,
    last_stored_chunk: u64,
}

impl Model {
    /// Creates the policy of an empty cache, without allocating.
    pub(crate) fn new() -> Self {
        Self {
            room: Room {
                capacity: 0,
                segment_size: 0,
                full: false,
                memory_limit: usize::MAX,
            },
            budget: Share::ALL,
            clock: Clock::new(0, 0),
            calendar: Calendar::default(),
            lru: Lru::new(),
            segments: Victims::new(),
            probation: Probation::default(),
            credit: WriteCredit::default(),
            eviction: Eviction::default(),
            last_stored_chunk: 0,
        }
    }

    /// Takes note of the current room.
    pub(crate) fn configure(&mut self, room: Room) {
        self.room = room;
    }

    /// Takes note of how much of the write budget is left.
    pub(crate) fn set_budget(&mut self, left: Share) {
        self.budget = left;
    }

    /// Takes note of the time of day, in seconds since 1970.
    pub(crate) fn set_date(&mut self, seconds: u32) {
        let periods = self.calendar.set_date(seconds, self.clock.now);
        if periods > 0 {
            (self.probation).pass_periods(periods, self.cache_size(), self.budget);
        }
    }

    pub(crate) fn timeline(&self) -> Timeline {
        let Calendar { period, starts } = self.calendar;
        Timeline {
            now: self.clock.now,
            period,
            starts,
        }
    }

    /// Goes on with the clock of an earlier policy. It must come before any segment is added.
    pub(crate) fn set_timeline(&mut self, timeline: Timeline, largest_cache: u64) {
        let (period, starts) = (timeline.period, timeline.starts);
        self.clock = Clock::new(timeline.now, largest_cache);
        self.calendar = Calendar { period, starts };
    }

    /// When a segment's data was last read, and whether it has been reused.
    pub(crate) fn recency(&self, segment: u32) -> Option<(u64, bool)> {
        Some((
            self.segments.used(segment)?,
            self.segments.is_reused(segment),
        ))
    }

    /// Gives a segment that has all its data the [`Self::recency`] that an earlier policy knew.
    pub(crate) fn recall(&mut self, segment: u32, (used, is_reused): (u64, bool)) {
        (self.segments).recall(segment, used.min(self.clock.now), is_reused, &self.clock);
    }

    /// Called once a start has added all segments. With no history, new data cannot prove itself,
    /// so it may take the place of data that never did either.
    pub(crate) fn resume(&mut self) {
        if self.segments.bytes() > 0 {
            let waiting = self.segments.probation_bytes();
            (self.probation).restart(waiting, self.cache_size(), self.budget);
        }
    }

    /// What the history has to remember.
    pub(crate) fn sizing(&self) -> Sizing {
        let memory = (self.room.memory_limit).saturating_sub(self.segments.memory());
        // A new working set can be as large as the cache, and must be known when it comes back.
        let span = if self.room.full { self.cache_size() } else { 0 };
        Sizing::new(self.segments.pieces(), span, memory, self.clock)
    }

    pub(crate) fn memory(&self) -> usize {
        self.segments.memory()
    }

    pub(crate) fn rules(&self) -> Rules {
        let (proof, victim) = (self.proof(), self.next_victim());
        let gives_way = |victim| self.segments.gives_way(victim, self.calendar.long_ago());
        Rules {
            proof,
            budget: self.budget,
            has_room: !self.room.full || victim.is_none_or(gives_way),
            admits_to_probation: proof.is_probation_open
                && !self.probation.should_wait(self.idle(victim), proof.cache),
            can_afford_probation: self.budget.is_ample()
                && self.probation.is_affordable(proof.cache),
        }
    }

    fn proof(&self) -> Proof {
        let cache = self.cache_size();
        Proof {
            clock: self.clock,
            cache,
            bar: self.bar(),
            is_probation_open: self.probation.is_open(cache),
        }
    }

    /// Records a read that was served from some segments, with so many bytes from each.
    pub(crate) fn hit(
        &mut self,
        history: &mut History,
        access: Access,
        parts: impl IntoIterator<Item = (u32, u32)>,
    ) {
        let visit = self.proof().record(history, access, ReadKind::Hit);
        self.learn(visit, access.bytes.into(), true);
        let gap = visit.gap(&self.clock);
        let is_newly_proven = visit.marks.has(Marks::PROVEN) && !visit.before.has(Marks::PROVEN);
        for (segment, bytes) in parts {
            // A hit with no history is a second read all the same.
            let is_unexpected = gap.is_none() && self.segments.on_probation(segment);
            let age = || self.segments.since_filled(segment, &self.clock);
            if is_unexpected && age().is_some_and(|age| age < self.bar() / LOOP_MARGIN) {
                (self.probation).reward(bytes.into(), self.cache_size(), self.budget);
            }
            self.segments.read(segment, bytes, gap, &self.clock);
            self.segments.reuse(segment, bytes);
            if is_newly_proven || is_unexpected {
                self.segments.prove(segment, bytes);
            }
        }
    }

    /// Learns from a miss, whose visit is in the history already.
    pub(crate) fn missed(&mut self, visit: Visit, bytes: u32) {
        self.learn(visit, bytes.into(), false);
    }

    /// Whether writes can be spared for storing scattered data again in order.
    pub(crate) fn may_rewrite(&self) -> bool {
        let has_credit = self.credit.affordable(self.cache_size()) > Share::NONE;
        self.budget.is_ample() && (has_credit || !self.room.full)
    }

    /// Starts to track an open segment. Numbers should be small and dense: they index a table.
    pub(crate) fn add_segment(&mut self, segment: u32, lane: Lane) -> Result<(), AllocError> {
        self.segments.add(segment, lane)
    }

    /// Gives an open segment that has no data yet its lane.
    pub(crate) fn set_lane(&mut self, segment: u32, lane: Lane) {
        self.segments.set_lane(segment, lane);
    }

    /// Records data that a start has found. It comes oldest first, and keeps that order.
    pub(crate) fn found(&mut self, segment: u32, bytes: u32, pieces: u32) {
        let used = self.clock.next();
        self.segments
            .stored(segment, bytes, pieces, used, &self.clock);
        self.credit.larder_wrote(bytes.into(), self.cache_size());
    }

    /// Records an extent that has so many bytes in each of some segments.
    pub(crate) fn stored(
        &mut self,
        history: &mut History,
        extent: Access,
        parts: impl IntoIterator<Item = (u32, u32)>,
    ) {
        let is_new_chunk =
            core::mem::replace(&mut self.last_stored_chunk, extent.chunk) != extent.chunk;
        let latest = history.latest(extent, &self.clock);
        let (used, mut is_new_piece) = match latest {
            Some((start, visit)) => (visit.began(&self.clock), start == extent.first_block),
            None => (self.clock.next(), is_new_chunk),
        };
        let is_reused = latest
            .is_some_and(|(_, it)| it.gap(&self.clock).is_some() || it.marks.has(Marks::CLAIMED));
        for (segment, bytes) in parts {
            let pieces = core::mem::take(&mut is_new_piece).into();
            (self.segments).stored(segment, bytes, pieces, used, &self.clock);
            if is_reused {
                self.segments.reuse(segment, bytes);
            }
        }
        (self.credit).larder_wrote(extent.bytes.into(), self.cache_size());
    }

    pub(crate) fn lane_of(&self, segment: u32) -> Lane {
        match self.segments.on_probation(segment) {
            true => Lane::Probation,
            false => Lane::Main,
        }
    }

    /// Records that `bytes` in `segment` were dropped, replaced, forgotten or evicted.
    pub(crate) fn released(&mut self, segment: u32, bytes: u32) {
        self.segments.released(segment, bytes);
    }

    /// Records that `segment` takes no more data. From now on it may be a victim.
    pub(crate) fn sealed(&mut self, segment: u32) {
        self.segments.seal(segment);
    }

    /// Returns a sealed segment with no live bytes, if there is one.
    pub(crate) fn empty_segment(&mut self) -> Option<u32> {
        self.segments.empty()
    }

    /// Chooses the segment to evict; `None` only if none is sealed.
    ///
    /// The caller must pass it to [`Self::remove_segment`] or [`Self::requeue`].
    pub(crate) fn victim(&mut self) -> Option<u32> {
        let victim = self.next_victim()?;
        self.eviction = Eviction {
            room: self.segments.stored_bytes(victim) / 3,
            is_sparse: self.segments.is_sparse(victim),
            bar: self.idle(self.segments.idlest()),
        };
        self.segments.take(victim);
        Some(victim)
    }

    /// Returns whether to copy an extent of `victim` to a new segment.
    pub(crate) fn carry(&mut self, history: &mut History, victim: u32, extent: Access) -> bool {
        let is_wanted = if self.eviction.is_sparse {
            self.budget.is_ample()
        } else {
            self.has_earned_carrying(history, victim, extent)
        };
        let left = (self.eviction.room.checked_sub(extent.bytes)).filter(|_| is_wanted);
        self.eviction.room = left.unwrap_or(self.eviction.room);
        left.is_some()
    }

    /// Keeps a victim, behind every other sealed segment.
    pub(crate) fn requeue(&mut self, segment: u32) {
        self.segments.requeue(segment, &mut self.clock);
    }

    /// Forgets a segment, sealed or not.
    pub(crate) fn remove_segment(&mut self, segment: u32) {
        self.segments.remove(segment);
    }

    fn learn(&mut self, visit: Visit, bytes: u64, hit: bool) {
        let (cache, gap) = (self.cache_size(), visit.gap(&self.clock));
        let began = visit.began(&self.clock);
        let previous = gap.map(|gap| began.saturating_sub(gap));
        let depth = self.lru.read(bytes, previous, began, cache);
        // A hit with no history has been read before, at some unknown time.
        if depth.is_none() && (previous.is_some() || !hit) {
            self.credit.lru_wrote(bytes, cache);
        }
        let evidence = Evidence {
            bytes,
            hit,
            visit,
            gap,
            depth,
        };
        (self.probation).learn(&evidence, cache, self.room.full, self.budget);
        let is_burst = gap.is_some_and(|gap| gap <= cache / BURST_SHARE);
        (self.clock).advance(bytes / if is_burst { BURST_SLOWDOWN } else { 1 });
    }

    fn has_earned_carrying(&self, history: &mut History, victim: u32, extent: Access) -> bool {
        let proof = if self.segments.on_probation(victim) {
            Marks::PROVEN
        } else {
            Marks::READ_AGAIN
        };
        let affordable = self.credit.affordable(self.cache_size()).min(self.budget);
        history
            .latest(extent, &self.clock)
            .is_some_and(|(_, visit)| {
                visit.marks.has(proof) && visit.age(&self.clock) < affordable.of(self.eviction.bar)
            })
    }

    /// Data is proven if the gap between two reads of it is shorter than this.
    fn bar(&self) -> u64 {
        match self.segments.idlest() {
            Some(victim) if self.room.full && !self.segments.is_sparse(victim) => {
                self.idle(Some(victim))
            }
            _ => self.clock.now.max(self.cache_size()),
        }
    }

    fn idle(&self, segment: Option<u32>) -> u64 {
        let used = segment.and_then(|segment| self.segments.used(segment));
        self.clock.since(used.unwrap_or(0))
    }

    fn next_victim(&self) -> Option<u32> {
        self.segments.next_victim(
            self.probation.size(self.cache_size()),
            self.calendar.long_ago(),
        )
    }

    /// The size of the cache: below its capacity if another limit came first.
    pub(super) fn cache_size(&self) -> u64 {
        let open = self.room.segment_size.saturating_mul(4);
        let held = self.segments.bytes().saturating_add(open);
        (self.room.capacity).min(if self.room.full { held } else { u64::MAX })
    }
}
