// SPDX-License-Identifier: GPL-2.0

//! When each chunk was last visited, whether or not it is in the cache.
//!
//! A *visit* is one pass over a chunk, however many requests it takes: it lasts until a request
//! reads some part for the second time.
//!
//! A short, aligned request that does not go on from the one before is a *piece*, and has an entry
//! of its own: a record that is read at random says nothing about its neighbours.
//!
//! The table is set-associative and lossy. A full set forgets its oldest chunk, and two chunks
//! may very rarely share an entry; either costs a poorer decision and nothing else.
//!
//! It grows by splitting one page and shrinks by merging two, so it is never copied whole.

use super::{
    clock::{Clock, Time, TICK},
    types::{Access, Memory},
};

const WAYS: usize = 8;
const SETS_PER_PAGE: usize = 256;
const PAGE_BYTES: usize = SETS_PER_PAGE * size_of::<Set>();
/// The resident chunks that a page is for: it remembers three for each.
const CHUNKS_PER_PAGE: usize = SETS_PER_PAGE * WAYS / 3;
/// Room for 8,192 chunks, so that a few large files do not leave a small cache forgetful.
const MIN_PAGES: usize = 4;

const BLOCKS_PER_CHUNK: u16 = 256;
const BLOCKS_PER_SLICE: u16 = BLOCKS_PER_CHUNK / u8::BITS as u16;

const MAX_PIECE_BLOCKS: u16 = 32;

/// The chunk has been counted as resident.
const RESIDENT: u8 = 1 << 0;
/// See [`Visit::insisted`].
const INSISTED: u8 = 1 << 1;
/// See [`Visit::first_since_renewal`].
const FIRST_SINCE_RENEWAL: u8 = 1 << 2;
/// The latest request for the chunk was a piece.
const IN_PIECES: u8 = 1 << 3;
/// Requests for the chunk may overlap in part, so pieces would hide its reuse.
const RAGGED: u8 = 1 << 4;
/// The other bits of the flags extend the key.
const KEY_BITS: u8 = !(RESIDENT | INSISTED | FIRST_SINCE_RENEWAL | IN_PIECES | RAGGED);

/// What is known of the visit that a request belongs to.
#[derive(Default)]
pub(super) struct Visit {
    pub(super) began: Time,
    /// The bytes read between the start of the previous visit and the start of this one.
    pub(super) gap: Option<u64>,
    /// The gap before that one.
    pub(super) earlier_gap: Option<u64>,
    /// Whether the chunk had no other visit since its segment was renewed.
    pub(super) first_since_renewal: bool,
    /// Whether the operator has asked for the chunk since it was last evicted.
    pub(super) insisted: bool,
}

impl Visit {
    /// When the previous visit began.
    pub(super) fn previous(&self) -> Option<Time> {
        self.gap.map(|gap| self.began.saturating_sub(gap))
    }
}

/// A number of ticks as a one-byte float, at most an eighth too low. Zero stands for unknown.
#[derive(Clone, Copy, Default)]
struct RoughGap(u8);

impl RoughGap {
    fn new(ticks: u32) -> Self {
        let exponent = (u32::BITS - 4).saturating_sub(ticks.leading_zeros());
        Self((1 + exponent * 8 + (ticks >> exponent)) as u8)
    }

    fn bytes(self) -> Option<u64> {
        let code = u64::from(self.0.checked_sub(1)?);
        let exponent = (code / 8).saturating_sub(1);
        Some(((code - exponent * 8) << exponent) * TICK)
    }
}

/// Places chunks in the table, and tells them apart within a set.
#[derive(Clone, Copy, PartialEq)]
struct Key(u32, u8);

impl Key {
    fn of(chunk: u64) -> Self {
        // Zero marks a free entry.
        Self(((chunk >> 32) as u32).max(1), chunk as u8 & KEY_BITS)
    }

    /// Its page among so many. Pages that are yet to be split also stand in for their other half.
    fn page(self, pages: usize) -> usize {
        let mask = pages.next_power_of_two() - 1;
        let page = (self.0 as usize / SETS_PER_PAGE) & mask;
        if page < pages {
            page
        } else {
            page & (mask >> 1)
        }
    }

    fn set(self) -> usize {
        self.0 as usize % SETS_PER_PAGE
    }
}

#[derive(Clone, Copy, Default)]
struct Entry {
    key: u32,
    /// When the latest visit began.
    tick: u32,
    /// One more than the ticks between the last two visits, or zero if there was only one.
    gap: u32,
    earlier_gap: RoughGap,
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
            began: clock.time_of(self.tick),
            gap: self.gap.checked_sub(1).map(|gap| u64::from(gap) * TICK),
            earlier_gap: self.earlier_gap.bytes(),
            first_since_renewal: self.has(FIRST_SINCE_RENEWAL),
            insisted: self.has(INSISTED),
        }
    }

    /// Free entries count as older than any other.
    fn age(&self, clock: &Clock) -> u64 {
        match self.key {
            0 => u64::MAX,
            _ => clock.age(self.tick).into(),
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

/// Names the piece of `chunk` that starts at `block`, which is not zero.
fn piece(chunk: u64, block: u16) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = (chunk ^ u64::from(block)).wrapping_mul(GOLDEN_RATIO);
    mixed ^ (mixed >> 32)
}

/// The page that `page` is split from, and merged into.
fn sibling(page: usize) -> Option<usize> {
    Some(page - (1 << page.checked_ilog2()?))
}

/// The table of chunks.
pub(super) struct History<M: Memory> {
    /// The first `len` are present.
    pages: Option<M::Array<Option<M::Array<Set>>>>,
    len: usize,
}

impl<M: Memory> History<M> {
    pub(super) fn new() -> Self {
        Self {
            pages: None,
            len: 0,
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.len * PAGE_BYTES + self.directory_memory()
    }

    /// Adds or removes one page, to suit `chunks` resident chunks and at most `limit` bytes.
    /// Returns whether it did.
    pub(super) fn fit(&mut self, chunks: usize, limit: usize, clock: &Clock) -> bool {
        let most = limit.saturating_sub(self.directory_memory()) / PAGE_BYTES;
        let ideal = chunks.div_ceil(CHUNKS_PER_PAGE).max(MIN_PAGES);
        // Merging forgets, so a wavering population must not cause it.
        if self.len > most.min(ideal + ideal / 8) {
            self.shrink(clock);
            return true;
        }
        self.len < most.min(ideal) && self.grow().is_some()
    }

    fn grow(&mut self) -> Option<()> {
        let (number, mut page) = (self.len, M::array::<Set>(SETS_PER_PAGE)?);
        if number == self.directory().len() {
            let mut directory = M::array((2 * number).max(MIN_PAGES))?;
            for (new, old) in directory.iter_mut().zip(self.directory()) {
                *new = old.take();
            }
            self.pages = Some(directory);
        }
        if let Some(old) = sibling(number).and_then(|sibling| self.page(sibling)) {
            for (new, old) in page.iter_mut().flatten().zip(old.iter_mut().flatten()) {
                if old.key().page(number + 1) == number {
                    *new = core::mem::take(old);
                }
            }
        }
        *self.directory().get_mut(number)? = Some(page);
        self.len += 1;
        Some(())
    }

    fn shrink(&mut self, clock: &Clock) -> Option<()> {
        self.len = self.len.checked_sub(1)?;
        let number = self.len;
        let page = self.directory().get_mut(number)?.take()?;
        for (kept, leaving) in self.page(sibling(number)?)?.iter_mut().zip(page.iter()) {
            for entry in leaving.iter().filter(|entry| entry.key != 0) {
                let oldest = kept.iter_mut().max_by_key(|other| other.age(clock))?;
                if oldest.age(clock) > entry.age(clock) {
                    *oldest = *entry;
                }
            }
        }
        Some(())
    }

    /// Records a request. `renewed` is when the segment that served it, if any, was renewed.
    pub(super) fn visit(&mut self, access: Access, renewed: Option<Time>, clock: &Clock) -> Visit {
        let unit = self.unit_for(access, clock);
        let Some(entry) = self.find_or_add(unit, clock) else {
            return Visit {
                began: clock.now(),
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
            let previous = clock.time_of(entry.tick);
            let first_since_renewal = unvisited || renewed.is_none_or(|time| previous < time);
            entry.replace(FIRST_SINCE_RENEWAL, first_since_renewal);
            if !unvisited {
                let earlier = entry.gap.checked_sub(1);
                entry.earlier_gap = earlier.map(RoughGap::new).unwrap_or_default();
                entry.gap = clock.age(entry.tick).saturating_add(1);
            }
            entry.tick = clock.tick();
            entry.slices = 0;
        }
        entry.slices |= slices;
        entry.next_block = end as u8;
        entry.visit(clock)
    }

    /// The chunk or the piece that a request is a visit to.
    fn unit_for(&mut self, access: Access, clock: &Clock) -> u64 {
        let (first, blocks) = (access.first_block, access.blocks);
        let Some(entry) = self.find_or_add(access.chunk, clock) else {
            return access.chunk;
        };
        let is_jump = first != 0 && first != u16::from(entry.next_block);
        let is_aligned = blocks.is_power_of_two() && first & (blocks - 1) == 0;
        if is_jump && !is_aligned {
            entry.replace(RAGGED, true);
        }
        let is_piece = is_jump && blocks <= MAX_PIECE_BLOCKS && !entry.has(RAGGED);
        entry.replace(IN_PIECES, is_piece);
        if !is_piece {
            return access.chunk;
        }
        entry.next_block = first.wrapping_add(blocks) as u8;
        piece(access.chunk, first)
    }

    /// The piece that starts at `block`, if the chunk is being read in pieces, or else the chunk.
    pub(super) fn unit_at(&mut self, chunk: u64, block: u16) -> u64 {
        if block == 0 || self.find(chunk).is_some_and(|entry| !entry.has(IN_PIECES)) {
            return chunk;
        }
        let piece = piece(chunk, block);
        self.find(piece).map_or(chunk, |_| piece)
    }

    /// Notes that the operator has asked for `chunk`.
    pub(super) fn insist(&mut self, chunk: u64, clock: &Clock) {
        if let Some(entry) = self.find_or_add(chunk, clock) {
            entry.replace(INSISTED, true);
            entry.replace(IN_PIECES, false);
            entry.tick = clock.tick();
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
        Some(clock.time_of(entry.tick))
    }

    fn directory(&mut self) -> &mut [Option<M::Array<Set>>] {
        self.pages.as_deref_mut().unwrap_or_default()
    }

    fn directory_memory(&self) -> usize {
        self.pages.as_deref().map_or(0, size_of_val)
    }

    fn page(&mut self, number: usize) -> Option<&mut [Set]> {
        self.directory().get_mut(number)?.as_deref_mut()
    }

    fn set_of(&mut self, key: Key) -> Option<&mut Set> {
        self.page(key.page(self.len))?.get_mut(key.set())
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
            tick: clock.tick(),
            flags: key.1,
            ..Entry::default()
        };
        Some(oldest)
    }
}
