// SPDX-License-Identifier: GPL-2.0

//! One shard of the hash table that finds a table's slots by name.
//!
//! It has about a bucket for each entry. It splits one bucket for each entry that it gains, and
//! merges buckets as it loses them (linear hashing). So it is never rehashed whole, and removing an
//! entry allocates nothing.

use super::slots::{Named, SlotList, Slots, NONE};
use crate::platform::prelude::*;
use crate::store::memory::paged::{bucket_of, sibling, Paged};
use crate::store::object::Name;

#[repr(align(64))]
pub(crate) struct Buckets {
    /// The first slot of each.
    heads: Paged<u32>,
    entries: usize,
    /// The slots of removed entries. They are not reused while their records are on the disk.
    pub(super) cleared: SlotList,
}

impl Buckets {
    pub(crate) fn new() -> Self {
        Self {
            heads: Paged::new(),
            entries: 0,
            cleared: SlotList::EMPTY,
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.heads.memory()
    }

    fn bucket(&mut self, name: Name) -> Option<&mut u32> {
        let bucket = bucket_of((name.0 / SHARDS as u64) as usize, self.heads.len());
        self.heads.get_mut(bucket)
    }

    /// Passes the entries that have this name to `action`, until it returns something.
    pub(super) fn find<E: Named, T>(
        &mut self,
        slots: &Slots<E>,
        name: Name,
        mut action: impl FnMut(u32, &mut E) -> Option<T>,
    ) -> Option<T> {
        let mut slot = *self.bucket(name)?;
        loop {
            let visit = |entry: &mut E| (entry.name() == name).then(|| action(slot, entry))?;
            match slots.visit(slot, visit)? {
                (None, next) => slot = next,
                (found, _) => return found,
            }
        }
    }

    /// Adds buckets until there are so many.
    pub(super) fn grow_to<E: Named>(
        &mut self,
        slots: &Slots<E>,
        len: usize,
    ) -> Result<(), AllocError> {
        for new in self.heads.len()..len {
            self.heads.push(NONE)?;
            if let Some(head) = sibling(new).and_then(|sibling| self.heads.get_mut(sibling)) {
                let chain = core::mem::replace(head, NONE);
                self.rehash(slots, chain);
            }
        }
        Ok(())
    }

    /// Makes sure that there is a bucket for one more entry.
    pub(super) fn reserve<E: Named>(&mut self, slots: &Slots<E>) -> Result<(), AllocError> {
        self.grow_to(slots, self.entries + 1)
    }

    /// Puts each entry of a chain into the bucket that its name has now.
    fn rehash<E: Named>(&mut self, slots: &Slots<E>, mut slot: u32) {
        while let Some((name, next)) = slots.visit(slot, |entry| entry.name()) {
            slots.set_next(slot, self.set_first(name, slot));
            slot = next;
        }
    }

    fn set_first(&mut self, name: Name, slot: u32) -> u32 {
        (self.bucket(name)).map_or(NONE, |head| core::mem::replace(head, slot))
    }

    /// Puts a slot at the front of its bucket, and returns the slot that it must link to.
    pub(super) fn link(&mut self, name: Name, slot: u32) -> u32 {
        self.entries += 1;
        self.set_first(name, slot)
    }

    /// Takes a slot out of its bucket. Its entry may have gone already.
    pub(super) fn unlink<E: Named>(&mut self, slots: &Slots<E>, name: Name, slot: u32) {
        let after = slots.set_next(slot, NONE);
        let mut previous = self.bucket(name).map_or(NONE, |head| *head);
        if previous == slot {
            self.set_first(name, after);
        } else {
            while let Some(((), next)) = slots.visit(previous, |_| ()) {
                if next == slot {
                    slots.set_next(previous, after);
                    break;
                }
                previous = next;
            }
        }
        self.entries -= 1;
    }

    /// Merges up to `most` buckets, if there are too many. Returns whether more are left.
    pub(super) fn shrink<E: Named>(&mut self, slots: &Slots<E>, most: usize) -> bool {
        let excess = self
            .heads
            .len()
            .saturating_sub(self.entries + self.entries / 8 + 1);
        for _ in 0..excess.min(most) {
            let chain = self.heads.pop().unwrap_or(NONE);
            self.rehash(slots, chain);
        }
        excess > most
    }
}
