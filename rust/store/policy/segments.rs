// SPDX-License-Identifier: GPL-2.0

//! The order in which segments are evicted.
//!
//! Every sealed segment waits in one of four queues, which are linked through a table indexed by
//! segment number. A call that names an unknown segment does nothing.

use super::{
    clock::{Clock, Time},
    types::{Lane, Memory, NoMemory},
};

#[derive(Clone, Copy, PartialEq)]
enum Queue {
    /// Nothing in the segment is live.
    Empty,
    /// At most a third is live, so the fills that take its place pay for carrying all of that.
    Sparse,
    /// In order of sealing.
    Probation,
    /// In order of renewal.
    Main,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Unused,
    Open(Lane),
    Queued(Queue),
    /// Taken from this queue for eviction.
    Victim(Queue),
}

#[derive(Clone, Copy, Default)]
struct Segment {
    state: State,
    /// The store has refused to evict it, so being sparse does not bring its turn forward.
    spared: bool,
    ahead: Option<u32>,
    behind: Option<u32>,
    /// When it was sealed, spared or last renewed.
    renewed: Time,
    stored: u32,
    live: u32,
    /// The bytes read since `renewed`, each counted once.
    read: u32,
    chunks: u32,
}

impl Segment {
    /// The queue that its dead bytes put it in, if any.
    fn dead_queue(&self) -> Option<Queue> {
        if self.live == 0 {
            Some(Queue::Empty)
        } else {
            (self.live <= self.stored / 3 && !self.spared).then_some(Queue::Sparse)
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Ends {
    front: Option<u32>,
    back: Option<u32>,
    len: u64,
}

/// All segments of the cache.
pub(super) struct Segments<M: Memory> {
    table: Option<M::Array<Segment>>,
    empty: Ends,
    sparse: Ends,
    probation: Ends,
    main: Ends,
    bytes: u64,
    chunks: usize,
}

impl<M: Memory> Segments<M> {
    pub(super) fn new() -> Self {
        Self {
            table: None,
            empty: Ends::default(),
            sparse: Ends::default(),
            probation: Ends::default(),
            main: Ends::default(),
            bytes: 0,
            chunks: 0,
        }
    }

    pub(super) fn memory(&self) -> usize {
        size_of_val(self.table())
    }

    /// The bytes in all segments, live or dead.
    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// About how many chunks all segments hold.
    pub(super) fn chunks(&self) -> usize {
        self.chunks
    }

    pub(super) fn empty(&self) -> Option<u32> {
        self.empty.front
    }

    /// Whether a segment can be freed without losing anything.
    pub(super) fn has_dead_space(&self) -> bool {
        self.empty.front.or(self.sparse.front).is_some()
    }

    pub(super) fn renewed(&self, number: u32) -> Option<Time> {
        self.get(number).map(|segment| segment.renewed)
    }

    pub(super) fn oldest_renewal(&self) -> Option<Time> {
        self.renewed(self.longest_idle()?)
    }

    pub(super) fn on_probation(&self, number: u32) -> bool {
        matches!(
            self.get(number).map(|segment| segment.state),
            Some(State::Open(Lane::Probation) | State::Queued(Queue::Probation))
        )
    }

    /// Whether a chunk of `victim` whose latest visit began at `visited` deserves to stay.
    ///
    /// Carrying restarts a chunk's idle time, so it must be well ahead of the victim already.
    pub(super) fn worth_carrying(&self, victim: u32, visited: Option<Time>, clock: &Clock) -> bool {
        self.get(victim).is_some_and(|segment| {
            let idle = clock.since(segment.renewed);
            segment.state == State::Victim(Queue::Sparse)
                || visited.is_some_and(|time| clock.since(time) < idle / 2)
        })
    }

    pub(super) fn add(&mut self, number: u32, lane: Lane) -> Result<(), NoMemory> {
        self.remove(number);
        let index = number as usize;
        if index >= self.table().len() {
            let len = index.checked_add(index / 4 + 16).ok_or(NoMemory)?;
            let mut table = M::array::<Segment>(len).ok_or(NoMemory)?;
            for (new, old) in table.iter_mut().zip(self.table()) {
                *new = *old;
            }
            self.table = Some(table);
        }
        self.slot(number).ok_or(NoMemory)?.state = State::Open(lane);
        Ok(())
    }

    pub(super) fn remove(&mut self, number: u32) {
        self.dequeue(number);
        if let Some(segment) = self.get_mut(number).map(core::mem::take) {
            self.bytes = self.bytes.saturating_sub(segment.stored.into());
            self.chunks = self.chunks.saturating_sub(segment.chunks as usize);
        }
    }

    pub(super) fn stored(&mut self, number: u32, bytes: u32, new_chunk: bool) {
        let Some(segment) = self.get_mut(number) else {
            return;
        };
        segment.stored = segment.stored.saturating_add(bytes);
        segment.live = segment.live.saturating_add(bytes);
        segment.chunks = segment.chunks.saturating_add(new_chunk.into());
        // Data that is reported after the seal must not be taken for dead space.
        if let State::Queued(Queue::Empty | Queue::Sparse) = segment.state {
            let queue = segment.dead_queue().unwrap_or(Queue::Main);
            self.enqueue(number, queue);
        }
        self.bytes = self.bytes.saturating_add(bytes.into());
        self.chunks = self.chunks.saturating_add(new_chunk.into());
    }

    pub(super) fn released(&mut self, number: u32, bytes: u32) {
        let Some(segment) = self.get_mut(number) else {
            return;
        };
        segment.live = segment.live.saturating_sub(bytes);
        if let (State::Queued(old), Some(new)) = (segment.state, segment.dead_queue()) {
            if old != new {
                self.enqueue(number, new);
            }
        }
    }

    pub(super) fn seal(&mut self, number: u32, clock: &mut Clock) {
        match self.get(number).map(|segment| segment.state) {
            Some(State::Open(Lane::Main)) => self.renew(number, Queue::Main, clock),
            Some(State::Open(Lane::Probation)) => self.renew(number, Queue::Probation, clock),
            _ => (),
        }
    }

    /// Counts `bytes` that are read for the first time since the segment was renewed.
    pub(super) fn read(&mut self, number: u32, bytes: u32, clock: &mut Clock) {
        let Some(segment) = self.get_mut(number) else {
            return;
        };
        segment.read = segment.read.saturating_add(bytes);
        let waiting = matches!(segment.state, State::Queued(Queue::Main | Queue::Probation));
        if waiting && segment.read > segment.stored / 2 {
            self.renew(number, Queue::Main, clock);
        }
    }

    /// The next victim, given that the probation lane may hold `probation_room` segments.
    pub(super) fn next_victim(&self, probation_room: u64) -> Option<u32> {
        let overflowing = self.probation.len > probation_room;
        (self.empty.front)
            .or(self.sparse.front)
            .or(self.probation.front.filter(|_| overflowing))
            .or(self.longest_idle())
    }

    /// Takes the next victim off its queue.
    pub(super) fn take_victim(&mut self, probation_room: u64) -> Option<u32> {
        let number = self.next_victim(probation_room)?;
        self.dequeue(number);
        Some(number)
    }

    pub(super) fn spare(&mut self, number: u32, clock: &mut Clock) {
        let Some(segment) = self.get_mut(number) else {
            return;
        };
        if let State::Victim(_) | State::Queued(_) = segment.state {
            segment.spared = true;
            self.renew(number, Queue::Main, clock);
        }
    }

    fn longest_idle(&self) -> Option<u32> {
        [self.probation.front, self.main.front]
            .into_iter()
            .flatten()
            .min_by_key(|&number| self.renewed(number))
    }

    /// Restarts the segment's idle time, at the back of `queue` unless it is mostly dead.
    fn renew(&mut self, number: u32, queue: Queue, clock: &mut Clock) {
        if let Some(segment) = self.get_mut(number) {
            segment.renewed = clock.next();
            segment.read = 0;
            let queue = segment.dead_queue().unwrap_or(queue);
            self.enqueue(number, queue);
        }
    }

    /// Moves the segment to the back of `queue`.
    fn enqueue(&mut self, number: u32, queue: Queue) {
        self.dequeue(number);
        let ends = self.ends(queue);
        let ahead = ends.back.replace(number);
        ends.front.get_or_insert(number);
        ends.len = ends.len.saturating_add(1);
        if let Some(segment) = ahead.and_then(|ahead| self.get_mut(ahead)) {
            segment.behind = Some(number);
        }
        if let Some(segment) = self.get_mut(number) {
            segment.state = State::Queued(queue);
            segment.ahead = ahead;
        }
    }

    /// Unlinks the segment if it is queued, which leaves it a victim.
    fn dequeue(&mut self, number: u32) {
        let Some(segment) = self.get_mut(number) else {
            return;
        };
        let State::Queued(queue) = segment.state else {
            return;
        };
        segment.state = State::Victim(queue);
        let (ahead, behind) = (segment.ahead.take(), segment.behind.take());
        match ahead.and_then(|ahead| self.get_mut(ahead)) {
            Some(segment) => segment.behind = behind,
            None => self.ends(queue).front = behind,
        }
        match behind.and_then(|behind| self.get_mut(behind)) {
            Some(segment) => segment.ahead = ahead,
            None => self.ends(queue).back = ahead,
        }
        let ends = self.ends(queue);
        ends.len = ends.len.saturating_sub(1);
    }

    fn ends(&mut self, queue: Queue) -> &mut Ends {
        match queue {
            Queue::Empty => &mut self.empty,
            Queue::Sparse => &mut self.sparse,
            Queue::Probation => &mut self.probation,
            Queue::Main => &mut self.main,
        }
    }

    fn table(&self) -> &[Segment] {
        self.table.as_deref().unwrap_or_default()
    }

    fn slot(&mut self, number: u32) -> Option<&mut Segment> {
        self.table.as_deref_mut()?.get_mut(number as usize)
    }

    fn get(&self, number: u32) -> Option<&Segment> {
        let segment = self.table().get(number as usize)?;
        (segment.state != State::Unused).then_some(segment)
    }

    fn get_mut(&mut self, number: u32) -> Option<&mut Segment> {
        self.slot(number)
            .filter(|segment| segment.state != State::Unused)
    }
}
