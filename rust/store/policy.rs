// SPDX-License-Identifier: GPL-2.0

//! Admission and eviction: what to store when the cache is full, and what to give up for it.
//!
//! - A segment is *renewed* whenever enough of it has been read. The victim is the segment that
//!   has gone longest without; its chunks that were read lately are carried forward.
//! - A missed chunk enters the main lane on its third visit since the victim was renewed, or, if
//!   it is new, on a prompt second one. Scans and loops do not pass this test.
//! - Other chunks go to the probation lane, which has room only while LRU would do better.
//!
//! Time is counted in bytes read. `Documentation/eviction.rst` gives the reasons and the figures.
//!
//! Only [`Policy::fit`] and [`Policy::add_segment`] allocate; all else takes constant time.

mod clock;
mod history;
mod probation;
mod segments;
mod stack;
mod types;

pub(crate) use types::{Access, Lane, Limits, Memory, NoMemory};

use clock::Clock;
use history::{History, Visit};
use probation::Probation;
use segments::Segments;

/// The most carrying, in segments, that fills can pay for in advance.
const CARRY_CREDIT_SEGMENTS: u64 = 4;

/// The state of admission and eviction for one cache.
pub(crate) struct Policy<M: Memory> {
    limits: Limits,
    clock: Clock,
    history: History<M>,
    segments: Segments<M>,
    probation: Probation,
    /// Bytes filled that have not yet paid for carrying; two pay for one. `None` until the first
    /// fill, because what is found at start-up pays for nothing.
    carry_credit: Option<u64>,
}

impl<M: Memory> Policy<M> {
    /// Creates the policy of an empty cache, without allocating.
    pub(crate) fn new() -> Self {
        Self {
            limits: Limits {
                capacity: 0,
                segment_size: 0,
                full: false,
                memory_limit: usize::MAX,
            },
            clock: Clock::new(),
            history: History::new(),
            segments: Segments::new(),
            probation: Probation::new(),
            carry_credit: None,
        }
    }

    /// Takes note of the current limits.
    pub(crate) fn configure(&mut self, limits: Limits) {
        self.limits = limits;
    }

    /// Takes one short step to fit the tables to the limits and to what is resident. Returns
    /// whether there may be more, so that the caller can let readers in between.
    pub(crate) fn fit(&mut self) -> bool {
        let room = (self.limits.memory_limit).saturating_sub(self.segments.memory());
        self.history.fit(self.segments.chunks(), room, &self.clock)
    }

    /// Returns the bytes that the tables take.
    pub(crate) fn memory(&self) -> usize {
        self.history.memory().saturating_add(self.segments.memory())
    }

    /// Records a read that was served from `segment`.
    pub(crate) fn hit(&mut self, access: Access, segment: u32) {
        let visit = self
            .history
            .visit(access, self.segments.renewed(segment), &self.clock);
        self.clock.advance(access.bytes);
        self.probation.hit(
            access.bytes,
            &visit,
            self.segments.on_probation(segment),
            self.cache_size(),
            &self.clock,
        );
        if visit.first_since_renewal {
            self.segments.read(segment, access.bytes, &mut self.clock);
        }
    }

    /// Records a read that goes to the server, and returns whether to ask for a fill.
    ///
    /// Here and in [`Self::hit`], a block that is reported twice counts as read twice.
    pub(crate) fn miss(&mut self, access: Access) -> bool {
        let visit = self.history.visit(access, None, &self.clock);
        self.clock.advance(access.bytes);
        self.probation
            .miss(access.bytes, &visit, self.cache_size(), &self.clock);
        self.lane_for(&visit).is_some()
    }

    /// Admits `chunk` to the main lane whatever its history. Called instead of [`Self::miss`].
    pub(crate) fn insist(&mut self, chunk: u64) {
        self.history.insist(chunk, &self.clock);
    }

    /// Returns what stands for `chunk` in the calls below, for data that starts at its `block`.
    /// Aligned random reads are judged one by one, and all else by the chunk.
    pub(crate) fn unit_at(&mut self, chunk: u64, block: u16) -> u64 {
        self.history.unit_at(chunk, block)
    }

    /// Returns the lane for a fill that has arrived, or `None` to decline it.
    ///
    /// The chunk is judged anew, since the fills before it may have used up the idle victims.
    pub(crate) fn placement(&mut self, chunk: u64) -> Option<Lane> {
        self.carry_credit.get_or_insert(0);
        let visit = self.history.latest(chunk, &self.clock);
        self.lane_for(&visit)
    }

    /// Starts to track an open segment. Numbers should be small and dense: they index a table.
    pub(crate) fn add_segment(&mut self, segment: u32, lane: Lane) -> Result<(), NoMemory> {
        self.segments.add(segment, lane)
    }

    /// Records that `bytes` of `chunk` were filled into, carried to or found in `segment`.
    pub(crate) fn stored(&mut self, segment: u32, chunk: u64, bytes: u32, carried: bool) {
        let new_chunk = self.history.mark_resident(chunk, &self.clock);
        self.segments.stored(segment, bytes, new_chunk);
        if let (Some(credit), false) = (&mut self.carry_credit, carried) {
            let most = self
                .limits
                .segment_size
                .saturating_mul(2 * CARRY_CREDIT_SEGMENTS);
            *credit = credit.saturating_add(bytes.into()).min(most);
        }
    }

    /// Records that `bytes` in `segment` were dropped, replaced, forgotten or evicted.
    pub(crate) fn released(&mut self, segment: u32, bytes: u32) {
        self.segments.released(segment, bytes);
    }

    /// Records that `segment` takes no more data. From now on it may be a victim.
    pub(crate) fn sealed(&mut self, segment: u32) {
        self.segments.seal(segment, &mut self.clock);
    }

    /// Returns a sealed segment with no live bytes, if there is one.
    pub(crate) fn empty_segment(&mut self) -> Option<u32> {
        self.segments.empty()
    }

    /// Chooses the segment to evict; `None` only if none is sealed.
    ///
    /// The caller must pass it to [`Self::remove_segment`] or [`Self::spare`].
    pub(crate) fn victim(&mut self) -> Option<u32> {
        self.segments.take_victim(self.probation_room())
    }

    /// Orders the sealed segments: the lower the rank, the sooner it would be evicted.
    pub(crate) fn rank(&self, segment: u32) -> u64 {
        self.segments.renewed(segment).unwrap_or(0)
    }

    /// Returns whether to copy the `bytes` that `chunk` has in `victim` to a new segment.
    pub(crate) fn carry(&mut self, victim: u32, chunk: u64, bytes: u32) -> bool {
        let last_visit = self.history.mark_evicted(chunk, &self.clock);
        if !self
            .segments
            .worth_carrying(victim, last_visit, &self.clock)
        {
            return false;
        }
        let cost = 2 * u64::from(bytes);
        let left = self.carry_credit.and_then(|paid| paid.checked_sub(cost));
        self.carry_credit = left.or(self.carry_credit);
        left.is_some()
    }

    /// Keeps a victim, behind every other sealed segment.
    pub(crate) fn spare(&mut self, segment: u32) {
        self.segments.spare(segment, &mut self.clock);
    }

    /// Forgets a segment, sealed or not.
    pub(crate) fn remove_segment(&mut self, segment: u32) {
        self.segments.remove(segment);
    }

    /// The admission rule.
    fn lane_for(&self, visit: &Visit) -> Option<Lane> {
        let has_room = !self.limits.full || self.segments.has_dead_space();
        if has_room || visit.insisted || self.outranks_victim(visit) {
            Some(Lane::Main)
        } else {
            self.probation_is_open().then_some(Lane::Probation)
        }
    }

    /// Whether the victim has been idle for long enough to make way for this chunk.
    fn outranks_victim(&self, visit: &Visit) -> bool {
        let Some(renewed) = self.segments.oldest_renewal() else {
            return true;
        };
        let needed = match (visit.gap, visit.earlier_gap) {
            // Three visits since the victim was used. No loop gets there, in whatever order.
            (Some(gap), Some(earlier)) => gap.saturating_add(earlier),
            // A newcomer's second visit, with a margin that a loop in order does not reach.
            (Some(gap), None) => gap.saturating_add(gap / 2),
            (None, _) => return false,
        };
        self.clock.since(renewed) >= needed
    }

    /// Whether the probation lane has a size, and its victim has had its chance.
    fn probation_is_open(&self) -> bool {
        let room = self.probation_room();
        let victim = self.segments.next_victim(room);
        let renewed = victim.and_then(|victim| self.segments.renewed(victim));
        room > 0 && renewed.is_none_or(|time| self.clock.since(time) > self.probation.usual_gap())
    }

    /// The number of sealed segments that the probation lane may hold.
    fn probation_room(&self) -> u64 {
        self.probation
            .room(self.cache_size())
            .checked_div(self.limits.segment_size)
            .unwrap_or(0)
    }

    /// The bytes that the cache holds when full: below its capacity if another limit came first.
    fn cache_size(&self) -> u64 {
        if self.limits.full {
            self.segments.bytes()
        } else {
            self.limits.capacity
        }
    }
}
