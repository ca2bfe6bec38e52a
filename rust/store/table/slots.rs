// SPDX-License-Identifier: GPL-2.0

//! A table's entries by slot. Neighbouring slots are in different shards, so that readers of
//! different files seldom meet. Nothing holds two shards.

use crate::platform::{
    atomic::{Atomic, Relaxed},
    cond_resched,
    prelude::*,
};
use crate::store::{
    memory::{
        collect,
        gauge::vector_footprint,
        paged::{shrink_if_sparse, Paged, PAGE},
        Memory,
    },
    object::Name,
};

/// Ends a chain of slots.
pub(crate) const NONE: u32 = u32::MAX;

/// What a table holds.
pub(crate) trait Named {
    fn name(&self) -> Name;

    /// The memory that it has allocated.
    fn memory(&self) -> usize {
        0
    }
}

/// A page is freed when its last entry goes, so that the memory can be used for extents instead.
struct Page<E> {
    entries: Vec<Option<E>>,
    used: u32,
}

/// The slots that leave one remainder when divided by [`SHARDS`].
#[repr(align(64))]
pub(crate) struct Shard<E> {
    /// For each slot, the next in its hash bucket or in its [`SlotList`].
    links: Paged<u32>,
    pages: Vec<Page<E>>,
    /// The memory of the pages, and what their entries have allocated.
    entry_memory: usize,
}

impl<E: Named> Shard<E> {
    const PER_PAGE: usize = PAGE / size_of::<Option<E>>();

    pub(crate) fn new() -> Self {
        Self {
            links: Paged::new(),
            pages: Vec::new(),
            entry_memory: 0,
        }
    }

    fn memory(&self) -> usize {
        self.links.memory() + vector_footprint(&self.pages) + self.entry_memory
    }

    fn page_of(slot: u32) -> usize {
        slot as usize / SHARDS / Self::PER_PAGE
    }

    fn place(&mut self, slot: u32) -> Option<&mut Option<E>> {
        let page = self.pages.get_mut(Self::page_of(slot))?;
        page.entries
            .get_mut(slot as usize / SHARDS % Self::PER_PAGE)
    }

    /// For changes that neither allocate nor free.
    pub(crate) fn get(&mut self, slot: u32) -> Option<&mut E> {
        self.place(slot)?.as_mut()
    }

    pub(crate) fn change<T>(&mut self, slot: u32, action: impl FnOnce(&mut E) -> T) -> Option<T> {
        let entry = self.get(slot)?;
        let (before, result) = (entry.memory(), action(entry));
        let after = entry.memory();
        self.entry_memory = self.entry_memory + after - before;
        Some(result)
    }

    pub(super) fn next(&self, slot: u32) -> u32 {
        (self.links.get(slot as usize / SHARDS).copied()).unwrap_or(NONE)
    }

    /// Returns what it was before.
    pub(super) fn set_next(&mut self, slot: u32, next: u32) -> u32 {
        let link = self.links.get_mut(slot as usize / SHARDS);
        link.map_or(NONE, |link| core::mem::replace(link, next))
    }

    /// Takes the memory for an empty slot, which [`Self::fill`] must then fill.
    pub(super) fn occupy(&mut self, slot: u32) -> Result<(), AllocError> {
        while self.pages.len() <= Self::page_of(slot) {
            let entries = Vec::new();
            self.pages.push(Page { entries, used: 0 })?;
        }
        let page = self.pages.get_mut(Self::page_of(slot)).ok_or(AllocError)?;
        if page.used == 0 {
            page.entries = collect((0..Self::PER_PAGE).map(|_| None))?;
            self.entry_memory += PAGE;
        }
        page.used += 1;
        Ok(())
    }

    pub(super) fn fill(&mut self, slot: u32, entry: E) {
        self.entry_memory += entry.memory();
        if let Some(place) = self.place(slot) {
            *place = Some(entry);
        }
    }

    pub(super) fn remove(&mut self, slot: u32) -> Option<E> {
        let entry = self.place(slot)?.take()?;
        let page = self.pages.get_mut(Self::page_of(slot))?;
        page.used -= 1;
        self.entry_memory -= entry.memory();
        if page.used == 0 {
            page.entries = Vec::new();
            self.entry_memory -= PAGE;
        }
        Some(entry)
    }
}

impl<E> Drop for Shard<E> {
    fn drop(&mut self) {
        while self.pages.pop().is_some() {
            cond_resched();
        }
    }
}

pub(crate) struct Slots<E> {
    memory: Arc<Memory>,
    shards: Shards<Shard<E>>,
    len: Atomic<u32>,
}

impl<E: Named> Slots<E> {
    pub(super) fn new(memory: &Arc<Memory>, shards: Shards<Shard<E>>) -> Self {
        Self {
            memory: memory.clone(),
            shards,
            len: Atomic::new(0),
        }
    }

    /// The slots in the table's file, used or not.
    pub(crate) fn len(&self) -> u32 {
        self.len.load(Relaxed)
    }

    /// Passes a slot's shard, for what neither allocates nor frees.
    pub(crate) fn lock<T>(&self, slot: u32, action: impl FnOnce(&mut Shard<E>) -> T) -> T {
        action(&mut self.shards.lock(slot.into()))
    }

    /// Like [`Self::lock`], for what may allocate or free.
    pub(crate) fn track<T>(&self, slot: u32, action: impl FnOnce(&mut Shard<E>) -> T) -> T {
        self.lock(slot, |shard| {
            self.memory.index.track(shard, Shard::memory, action)
        })
    }

    /// What `action` makes of a slot's entry, and the next slot in its bucket.
    pub(super) fn visit<T>(&self, slot: u32, action: impl FnOnce(&mut E) -> T) -> Option<(T, u32)> {
        if slot == NONE {
            return None;
        }
        self.lock(slot, |shard| {
            Some((action(shard.get(slot)?), shard.next(slot)))
        })
    }

    pub(super) fn set_next(&self, slot: u32, next: u32) -> u32 {
        self.lock(slot, |shard| shard.set_next(slot, next))
    }

    /// Adds empty slots until there are so many. Only one thread at a time may change the length.
    pub(super) fn grow_to(&self, len: u32) -> Result<(), AllocError> {
        for first in (self.len()..len).take(SHARDS) {
            let needed = first as usize / SHARDS + (len - first).div_ceil(SHARDS as u32) as usize;
            self.track(first, |shard| {
                (shard.links.len()..needed).try_for_each(|_| shard.links.push(NONE))
            })?;
            cond_resched();
        }
        self.len.store(len.max(self.len()), Relaxed);
        Ok(())
    }

    /// Takes away slots until there are so many. They must be empty, and in no list.
    pub(super) fn shrink_to(&self, len: u32) {
        for slot in (len..self.len()).rev() {
            self.len.store(slot, Relaxed);
            self.track(slot, |shard| {
                let kept = slot as usize / SHARDS;
                shard.pages.truncate(kept.div_ceil(Shard::<E>::PER_PAGE));
                shrink_if_sparse(&mut shard.pages);
                shard.links.pop();
            });
            cond_resched();
        }
    }
}

/// A stack of empty slots, chained through their links, so that it needs no memory of its own.
pub(super) struct SlotList {
    head: u32,
    len: u32,
}

impl SlotList {
    pub(super) const EMPTY: Self = Self { head: NONE, len: 0 };

    pub(super) fn len(&self) -> u32 {
        self.len
    }

    pub(super) fn first(&self) -> Option<u32> {
        Some(self.head).filter(|&slot| slot != NONE)
    }

    pub(super) fn take(&mut self) -> Self {
        core::mem::replace(self, Self::EMPTY)
    }

    pub(super) fn push<E: Named>(&mut self, slots: &Slots<E>, slot: u32) {
        slots.set_next(slot, self.head);
        (self.head, self.len) = (slot, self.len + 1);
    }

    pub(super) fn pop<E: Named>(&mut self, slots: &Slots<E>) -> Option<u32> {
        let slot = self.first()?;
        (self.head, self.len) = (slots.set_next(slot, NONE), self.len - 1);
        Some(slot)
    }
}
