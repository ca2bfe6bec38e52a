// SPDX-License-Identifier: GPL-2.0

//! The hash table that holds the history.
//!
//! It is set-associative and lossy. A full set forgets its oldest entry, and two names may very
//! rarely share an entry; either costs a poorer decision and nothing else.
//!
//! It grows by splitting one page and shrinks by merging two, so it is never copied whole.

use super::{clock::Clock, types::Memory, visit::Visit};

const WAYS: usize = 8;
const SETS_PER_PAGE: usize = 256;
const PAGE_BYTES: usize = SETS_PER_PAGE * size_of::<Set>();
const ENTRIES_PER_PAGE: usize = SETS_PER_PAGE * WAYS;
/// The cached pieces that a page is for: it remembers three for each.
const PIECES_PER_PAGE: usize = ENTRIES_PER_PAGE / 3;
/// Room for 8,192 pieces, so that a few large files do not leave a small cache forgetful.
const MIN_PAGES: usize = 4;

/// Places an entry in the table, and tells it from the others in its set. Zero marks a free entry.
#[derive(Clone, Copy, Default, PartialEq)]
struct Key(u32);

impl Key {
    fn of(name: u64) -> Self {
        Self(((name >> 32) as u32).max(1))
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
    key: Key,
    visit: Visit,
}

type Set = [Entry; WAYS];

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

/// The page that `page` is split from, and merged into.
fn sibling(page: usize) -> Option<usize> {
    Some(page - (1 << page.checked_ilog2()?))
}

pub(super) struct Table<M: Memory> {
    /// The first `len` are present.
    pages: Option<M::Array<Option<M::Array<Set>>>>,
    len: usize,
    /// The entries that it takes not to forget too soon. That is more than the cached pieces call
    /// for if what is being read comes in smaller ones.
    needed: usize,
    /// How long entries should last.
    span: u64,
}

impl<M: Memory> Table<M> {
    pub(super) fn new() -> Self {
        Self {
            pages: None,
            len: 0,
            needed: 0,
            span: 0,
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.len * PAGE_BYTES + self.directory_memory()
    }

    /// Adds or removes one page, to suit so many cached `pieces`, a `span` of time and at most
    /// `limit` bytes. Returns whether it did.
    pub(super) fn fit(&mut self, pieces: usize, span: u64, limit: usize, clock: &Clock) -> bool {
        let most = limit.saturating_sub(self.directory_memory()) / PAGE_BYTES;
        (self.span, self.needed) = (span, self.needed.min(most.saturating_mul(ENTRIES_PER_PAGE)));
        let ideal =
            (pieces.div_ceil(PIECES_PER_PAGE).max(MIN_PAGES)).max(self.needed / ENTRIES_PER_PAGE);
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
                if old.key.page(number + 1) == number {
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
            for entry in leaving.iter().filter(|entry| entry.key != Key(0)) {
                let oldest = kept.iter_mut().max_by_key(|other| other.age(clock))?;
                if oldest.age(clock) > entry.age(clock) {
                    *oldest = *entry;
                }
            }
        }
        Some(())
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
            self.needed = self.needed.max(self.len * ENTRIES_PER_PAGE) + 1;
        } else if old.age(clock) / 2 > self.span {
            self.needed = self.needed.saturating_sub(WAYS);
        }
    }
}
