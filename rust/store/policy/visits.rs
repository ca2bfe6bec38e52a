// SPDX-License-Identifier: GPL-2.0

//! The hash table that holds the history.
//!
//! It is set-associative and lossy. A full set forgets its oldest entry, and two names may very
//! rarely share an entry; either costs a poorer decision and nothing else.
//!
//! It grows by splitting one page and shrinks by merging two, so it is never copied whole.

use super::{clock::Clock, visit::Visit};
use crate::platform::prelude::*;
use crate::store::memory::{
    collect,
    paged::{bucket_of, sibling, Paged},
};

const WAYS: usize = 8;
const SETS_PER_PAGE: usize = 32;
const PAGE_BYTES: usize = SETS_PER_PAGE * size_of::<Set>();
const ENTRIES_PER_PAGE: usize = SETS_PER_PAGE * WAYS;
/// The cached pieces that a page is for: it remembers three for each.
const PIECES_PER_PAGE: usize = ENTRIES_PER_PAGE / 3;
/// Enough that a few large files do not leave a small cache forgetful.
const LEAST_PIECES: usize = 32 * PIECES_PER_PAGE;

/// What a history has to remember, and in how much memory.
#[derive(Clone, Copy)]
pub(crate) struct Sizing {
    pieces: usize,
    /// How long entries should last.
    span: u64,
    memory: usize,
    clock: Clock,
}

impl Sizing {
    pub(super) fn new(cached_pieces: usize, span: u64, memory: usize, clock: Clock) -> Self {
        let pieces = cached_pieces.max(LEAST_PIECES);
        Self {
            pieces,
            span,
            memory,
            clock,
        }
    }

    /// The share of each of `count` tables.
    pub(super) fn divide(self, count: usize) -> Self {
        Self {
            pieces: self.pieces / count,
            memory: self.memory / count,
            ..self
        }
    }
}

/// Places an entry in the table, and tells it from the others in its set. Zero marks a free entry.
#[derive(Clone, Copy, Default, PartialEq)]
struct Key(u32);

impl Key {
    fn of(name: u64) -> Self {
        Self(((name >> 32) as u32).max(1))
    }

    /// Its page among so many.
    fn page(self, pages: usize) -> usize {
        bucket_of(self.0 as usize / SETS_PER_PAGE, pages)
    }

    fn set(self) -> usize {
        self.0 as usize % SETS_PER_PAGE
    }
}

#[derive(Clone, Copy, Default)]
struct Entry {
    key: Key,
    visit: Visit,
}

type Set = [Entry; WAYS];
type Page = Vec<Set>;

impl Entry {
    /// Free entries count as older than any other.
    fn age(&self, clock: &Clock) -> u64 {
        match self.key {
            Key(0) => u64::MAX,
            _ => self.visit.age(clock),
        }
    }

    fn is(&self, name: u64) -> bool {
        self.key == Key::of(name) && self.visit.tag == name as u8
    }
}

/// Aligned, as each shard of the policy has one.
#[repr(align(64))]
pub(crate) struct History {
    pages: Paged<Page>,
    /// How many entries are needed for each to last for `span`. It exceeds what the cached pieces
    /// call for if the current reads are smaller than those.
    needed: usize,
    /// How long entries should last.
    span: u64,
}

impl History {
    pub(crate) fn new() -> Self {
        Self {
            pages: Paged::new(),
            needed: 0,
            span: 0,
        }
    }

    pub(crate) fn memory(&self) -> usize {
        self.pages.len() * PAGE_BYTES + self.pages.memory()
    }

    /// Adds or removes one page to suit `sizing`, and returns whether it did.
    pub(crate) fn fit(&mut self, sizing: Sizing) -> bool {
        let most = sizing.memory.saturating_sub(self.pages.memory()) / PAGE_BYTES;
        self.span = sizing.span;
        self.needed = self.needed.min(most.saturating_mul(ENTRIES_PER_PAGE));
        let ideal = (sizing.pieces.div_ceil(PIECES_PER_PAGE)).max(self.needed / ENTRIES_PER_PAGE);
        // Merging pages loses entries, so a small fall in the number of pieces must not cause it.
        if self.pages.len() > most.min(ideal + ideal / 8) {
            self.shrink(&sizing.clock);
            return true;
        }
        self.pages.len() < most.min(ideal) && self.grow().is_ok()
    }

    fn grow(&mut self) -> Result<(), AllocError> {
        let number = self.pages.len();
        let mut page = collect((0..SETS_PER_PAGE).map(|_| Set::default()))?;
        self.pages.push(Page::new())?;
        if let Some(old) = sibling(number).and_then(|sibling| self.pages.get_mut(sibling)) {
            for (new, old) in page.iter_mut().flatten().zip(old.iter_mut().flatten()) {
                if old.key.page(number + 1) == number {
                    *new = core::mem::take(old);
                }
            }
        }
        *self.pages.get_mut(number).ok_or(AllocError)? = page;
        Ok(())
    }

    fn shrink(&mut self, clock: &Clock) -> Option<()> {
        let page = self.pages.pop()?;
        let sibling = sibling(self.pages.len())?;
        for (kept, leaving) in self.pages.get_mut(sibling)?.iter_mut().zip(page.iter()) {
            for entry in leaving.iter().filter(|entry| entry.key != Key(0)) {
                let oldest = kept.iter_mut().max_by_key(|other| other.age(clock))?;
                if oldest.age(clock) > entry.age(clock) {
                    *oldest = *entry;
                }
            }
        }
        Some(())
    }

    fn set_of(&mut self, key: Key) -> Option<&mut Set> {
        let page = key.page(self.pages.len());
        self.pages.get_mut(page)?.get_mut(key.set())
    }

    pub(super) fn get(&mut self, name: u64) -> Option<Visit> {
        let set = self.set_of(Key::of(name))?;
        Some(set.iter().find(|entry| entry.is(name))?.visit)
    }

    /// Does nothing while the table has no memory.
    pub(super) fn put(&mut self, name: u64, mut visit: Visit, clock: &Clock) {
        let key = Key::of(name);
        let set = self.set_of(key).into_iter().flatten();
        let Some(entry) = set.max_by_key(|entry| (entry.is(name), entry.age(clock))) else {
            return;
        };
        visit.tag = name as u8;
        let old = core::mem::replace(entry, Entry { key, visit });
        if old.is(name) || old.key == Key(0) {
            return;
        }
        if old.age(clock) < self.span {
            self.needed = self.needed.max(self.pages.len() * ENTRIES_PER_PAGE) + 1;
        } else if old.age(clock) / 2 > self.span {
            self.needed = self.needed.saturating_sub(WAYS);
        }
    }
}
