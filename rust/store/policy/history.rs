// SPDX-License-Identifier: GPL-2.0

//! When each chunk was last visited, whether or not it is in the cache.
//!
//! A *visit* is one pass over a chunk, however many requests it takes: it lasts until a request
//! reads some part for the second time.
//!
//! The table is set-associative and lossy. A full set forgets its oldest chunk, and two chunks
//! may very rarely share an entry; either costs a poorer decision and nothing else.

use super::{
    clock::{Clock, Time},
    Access, Memory,
};

const WAYS: usize = 8;
/// The table's size for each resident chunk: enough to remember about three.
const BYTES_PER_CHUNK: usize = 40;
/// Room for 8,192 chunks, so that a few large files do not leave a small cache forgetful.
const MIN_SETS: usize = 1024;
/// The kernel refuses larger allocations.
const MAX_BYTES: usize = i32::MAX as usize;

const BLOCKS_PER_CHUNK: u16 = 256;
const BLOCKS_PER_SLICE: u16 = BLOCKS_PER_CHUNK / u8::BITS as u16;

/// The chunk has been counted as resident.
const RESIDENT: u8 = 1 << 0;
/// See [`Visit::insisted`].
const INSISTED: u8 = 1 << 1;
/// See [`Visit::first_since_renewal`].
const FIRST_SINCE_RENEWAL: u8 = 1 << 2;
/// The other bits of the flags extend the key.
const KEY_BITS: u8 = !(RESIDENT | INSISTED | FIRST_SINCE_RENEWAL);

/// What is known of the visit that a request belongs to.
#[derive(Default)]
pub(super) struct Visit {
    /// The bytes read between the start of the previous visit and the start of this one.
    pub(super) gap: Option<u64>,
    /// The gap before that one.
    pub(super) earlier_gap: Option<u64>,
    /// Whether the chunk had no other visit since its segment was renewed.
    pub(super) first_since_renewal: bool,
    /// Whether the operator has asked for the chunk since it was last evicted.
    pub(super) insisted: bool,
}

/// A number of ticks as a one-byte float, at most an eighth too low. Zero stands for unknown.
#[derive(Clone, Copy, Default)]
struct Gap(u8);

impl Gap {
    fn new(ticks: u32) -> Self {
        let exponent = (ticks | 8).ilog2() - 3;
        Self((1 + exponent * 8 + (ticks >> exponent)) as u8)
    }

    fn bytes(self, clock: &Clock) -> Option<u64> {
        let code = u64::from(self.0.checked_sub(1)?);
        let exponent = (code / 8).saturating_sub(1);
        Some(clock.bytes((code - exponent * 8) << exponent))
    }
}

/// Orders chunks across the table, and tells them apart within a set.
#[derive(Clone, Copy, PartialEq)]
struct Key(u32, u8);

impl Key {
    fn of(chunk: u64) -> Self {
        // Zero marks a free entry.
        Self(((chunk >> 32) as u32).max(1), chunk as u8 & KEY_BITS)
    }

    fn set(self, sets: usize) -> usize {
        (u64::from(self.0).wrapping_mul(sets as u64) >> 32) as usize
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C, packed)]
struct Entry {
    key: u32,
    /// When the latest visit began.
    stamp: u32,
    gap: Gap,
    earlier_gap: Gap,
    /// A bit for each eighth of the chunk that the visit has read.
    slices: u8,
    /// The block after the latest request, or zero at the end of the chunk.
    next_block: u8,
    flags: u8,
}

type Set = [Entry; WAYS];

impl Entry {
    fn key(&self) -> Key {
        Key(self.key, self.flags & KEY_BITS)
    }

    fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Sets or clears `flag`, and returns whether it was set before.
    fn replace(&mut self, flag: u8, on: bool) -> bool {
        let before = self.has(flag);
        self.flags = (self.flags & !flag) | if on { flag } else { 0 };
        before
    }

    fn visit(&self, clock: &Clock) -> Visit {
        Visit {
            gap: self.gap.bytes(clock),
            earlier_gap: self.earlier_gap.bytes(clock),
            first_since_renewal: self.has(FIRST_SINCE_RENEWAL),
            insisted: self.has(INSISTED),
        }
    }

    /// Free entries count as older than any other.
    fn age(&self, clock: &Clock) -> u64 {
        match self.key {
            0 => u64::MAX,
            _ => clock.age(self.stamp).into(),
        }
    }
}

/// Returns the slices that begin within blocks `first..end`, or else the one that holds them.
///
/// Neighbouring read-ahead requests thus claim different slices wherever their border falls.
fn slices(first: u16, end: u16) -> u8 {
    let below = |block: u16| (1u16 << block.div_ceil(BLOCKS_PER_SLICE)) - 1;
    match below(end) & !below(first) {
        0 => 1 << (first / BLOCKS_PER_SLICE),
        begun => begun as u8,
    }
}

/// The table of chunks.
pub(super) struct History<M: Memory> {
    sets: Option<M::Array<Set>>,
}

impl<M: Memory> History<M> {
    pub(super) fn new() -> Self {
        Self { sets: None }
    }

    pub(super) fn memory(&self) -> usize {
        size_of_val(self.sets())
    }

    /// Resizes the table for `chunks` resident chunks and at most `limit` bytes, if it is far off.
    pub(super) fn fit(&mut self, chunks: usize, limit: usize, clock: &Clock) {
        let most = limit.min(MAX_BYTES) / size_of::<Set>();
        let ideal = (chunks.saturating_mul(BYTES_PER_CHUNK) / size_of::<Set>()).max(MIN_SETS);
        // The slack on both sides keeps a wavering limit or population from causing a copy each.
        let wanted = ideal.min(most - most / 8);
        let len = self.sets().len();
        if (wanted - wanted / 5..=most.min(ideal.saturating_add(ideal / 4))).contains(&len) {
            return;
        }
        let Some(mut sets) = M::array::<Set>(wanted) else {
            if len > most {
                self.sets = None;
            }
            return;
        };
        for entry in self.sets().iter().flatten().filter(|entry| entry.key != 0) {
            let place = sets
                .get_mut(entry.key().set(wanted))
                .and_then(|set| set.iter_mut().max_by_key(|other| other.age(clock)));
            if let Some(place) = place.filter(|place| place.age(clock) > entry.age(clock)) {
                *place = *entry;
            }
        }
        self.sets = Some(sets);
    }

    /// Records a request. `renewed` is when the segment that served it, if any, was renewed.
    pub(super) fn visit(&mut self, access: Access, renewed: Option<Time>, clock: &Clock) -> Visit {
        let Some(entry) = self.find_or_add(access.chunk, clock) else {
            return Visit {
                first_since_renewal: true,
                ..Visit::default()
            };
        };
        let first = access.first_block.min(BLOCKS_PER_CHUNK - 1);
        let end = first.saturating_add(access.blocks).min(BLOCKS_PER_CHUNK);
        let slices = slices(first, end);
        let sequential = first != 0 && first == u16::from(entry.next_block);
        let unvisited = entry.slices == 0;

        if unvisited || (!sequential && entry.slices & slices != 0) {
            let previous = clock.time_of(entry.stamp);
            let first_since_renewal = unvisited || renewed.is_none_or(|time| previous < time);
            entry.replace(FIRST_SINCE_RENEWAL, first_since_renewal);
            if !unvisited {
                entry.earlier_gap = entry.gap;
                entry.gap = Gap::new(clock.age(entry.stamp));
            }
            entry.stamp = clock.stamp();
            entry.slices = 0;
        }
        entry.slices |= slices;
        entry.next_block = end as u8;
        entry.visit(clock)
    }

    /// Notes that the operator has asked for `chunk`.
    pub(super) fn insist(&mut self, chunk: u64, clock: &Clock) {
        if let Some(entry) = self.find_or_add(chunk, clock) {
            entry.replace(INSISTED, true);
            entry.stamp = clock.stamp();
        }
    }

    /// Returns the latest visit to `chunk`.
    pub(super) fn latest(&mut self, chunk: u64, clock: &Clock) -> Visit {
        self.find(chunk)
            .map(|entry| entry.visit(clock))
            .unwrap_or_default()
    }

    /// Notes that part of `chunk` is in the cache, and returns whether that is news.
    pub(super) fn mark_resident(&mut self, chunk: u64, clock: &Clock) -> bool {
        self.find_or_add(chunk, clock)
            .is_none_or(|entry| !entry.replace(RESIDENT, true))
    }

    /// Notes that `chunk` is leaving its segment, and returns when its latest visit began.
    pub(super) fn mark_evicted(&mut self, chunk: u64, clock: &Clock) -> Option<Time> {
        let entry = self.find(chunk)?;
        entry.replace(RESIDENT | INSISTED, false);
        Some(clock.time_of(entry.stamp))
    }

    fn sets(&self) -> &[Set] {
        self.sets.as_deref().unwrap_or_default()
    }

    fn set_of(&mut self, key: Key) -> Option<&mut Set> {
        let sets = self.sets.as_deref_mut()?;
        sets.get_mut(key.set(sets.len()))
    }

    fn find(&mut self, chunk: u64) -> Option<&mut Entry> {
        let key = Key::of(chunk);
        self.set_of(key)?
            .iter_mut()
            .find(|entry| entry.key() == key)
    }

    /// Fails only while there is no table.
    fn find_or_add(&mut self, chunk: u64, clock: &Clock) -> Option<&mut Entry> {
        let key = Key::of(chunk);
        let set = self.set_of(key)?;
        if let Some(way) = set.iter().position(|entry| entry.key() == key) {
            return set.get_mut(way);
        }
        let oldest = set.iter_mut().max_by_key(|entry| entry.age(clock))?;
        *oldest = Entry {
            key: key.0,
            stamp: clock.stamp(),
            flags: key.1,
            ..Entry::default()
        };
        Some(oldest)
    }
}
