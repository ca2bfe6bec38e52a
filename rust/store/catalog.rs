// SPDX-License-Identifier: GPL-2.0

//! The table of objects, by slot and by name, and the changes that its file has yet to get.
//!
//! The hash table has as many buckets as there are slots, and splits one bucket for each slot it
//! gains. So it is never rehashed whole, and removing an object allocates nothing.

use super::{
    format::ObjectRecord,
    gauge::vector_footprint,
    object::{Name, Object},
};
use crate::platform::{cond_resched, prelude::*};

const NONE: u32 = u32::MAX;
const PAGE_SLOTS: usize = 1024;

/// An encoded [`ObjectRecord`].
pub(super) type Record = [u8; ObjectRecord::SIZE];

struct Slot {
    object: Option<Arc<Object>>,
    /// The next slot in the same bucket, or in the free or cleared list.
    next: u32,
    /// The first slot in the bucket with this number.
    bucket: u32,
}

/// What one commit writes to the objects file: the records in order, and then the clearings.
pub(crate) struct Changes {
    pub(super) records: Vec<(u32, Record)>,
    pub(super) cleared: Vec<u32>,
}

pub(super) struct Catalog {
    pages: Vec<Vec<Slot>>,
    len: u32,
    /// The table does not grow beyond this, and slots beyond it are not reused.
    limit: u32,
    objects: u32,
    free: u32,
    free_count: u32,
    /// Slots whose record is still on the disk, and which are not reused until it is gone.
    cleared: u32,
    cleared_count: u32,
    records: Vec<(u32, Record)>,
}

impl Catalog {
    pub(super) fn new() -> Self {
        Self {
            pages: Vec::new(),
            len: 0,
            limit: 0,
            objects: 0,
            free: NONE,
            free_count: 0,
            cleared: NONE,
            cleared_count: 0,
            records: Vec::new(),
        }
    }

    pub(super) fn len(&self) -> u32 {
        self.len
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit
    }

    pub(super) fn objects(&self) -> u32 {
        self.objects
    }

    pub(super) fn unwritten_records(&self) -> usize {
        self.records.len()
    }

    /// Whether slots are running out while a commit would free some.
    pub(super) fn needs_slots_back(&self) -> bool {
        self.cleared_count > self.limit.saturating_sub(self.objects) / 2
    }

    /// The memory of one slot and its object.
    pub(super) fn slot_memory() -> usize {
        size_of::<Slot>() + Object::memory()
    }

    pub(super) fn memory(&self) -> usize {
        self.pages.len() * PAGE_SLOTS * size_of::<Slot>()
            + vector_footprint(&self.pages)
            + vector_footprint(&self.records)
            + self.objects as usize * Object::memory()
    }

    fn slot(&self, number: u32) -> Option<&Slot> {
        self.pages
            .get(number as usize / PAGE_SLOTS)?
            .get(number as usize % PAGE_SLOTS)
    }

    fn slot_mut(&mut self, number: u32) -> Option<&mut Slot> {
        self.pages
            .get_mut(number as usize / PAGE_SLOTS)?
            .get_mut(number as usize % PAGE_SLOTS)
    }

    fn next(&self, number: u32) -> u32 {
        self.slot(number).map_or(NONE, |slot| slot.next)
    }

    /// Puts a slot before the list that starts at `head`, and returns the new head.
    fn prepend(&mut self, number: u32, head: u32) -> u32 {
        self.slot_mut(number).map_or(head, |slot| {
            slot.next = head;
            number
        })
    }

    fn bucket_of(&self, name: &Name) -> u32 {
        let mask = u64::from(self.len).next_power_of_two() - 1;
        let bucket = name.0[0] & mask;
        (if bucket < self.len.into() {
            bucket
        } else {
            bucket & (mask >> 1)
        }) as u32
    }

    fn link(&mut self, number: u32) -> Option<()> {
        let bucket = self.bucket_of(&self.get(number)?.name);
        let head = core::mem::replace(&mut self.slot_mut(bucket)?.bucket, number);
        self.prepend(number, head);
        Some(())
    }

    fn unlink(&mut self, object: &Object) -> Option<()> {
        let (bucket, after) = (self.bucket_of(&object.name), self.next(object.slot));
        let mut previous = self.slot(bucket)?.bucket;
        if previous == object.slot {
            self.slot_mut(bucket)?.bucket = after;
            return Some(());
        }
        while self.slot(previous)?.next != object.slot {
            previous = self.next(previous);
        }
        self.slot_mut(previous)?.next = after;
        Some(())
    }

    pub(super) fn get(&self, slot: u32) -> Option<&Arc<Object>> {
        self.slot(slot)?.object.as_ref()
    }

    pub(super) fn contains(&self, object: &Object) -> bool {
        self.get(object.slot)
            .is_some_and(|present| core::ptr::eq(&**present, object))
    }

    pub(super) fn find(&self, name: &Name) -> Option<&Arc<Object>> {
        let mut number = self.slot(self.bucket_of(name))?.bucket;
        loop {
            let object = self.get(number)?;
            if object.name == *name {
                return Some(object);
            }
            number = self.next(number);
        }
    }

    /// Adds a free slot at the end, and makes it the next to be used.
    pub(super) fn grow(&mut self) -> Result<(), AllocError> {
        let number = self.len;
        if number as usize == self.pages.len() * PAGE_SLOTS {
            self.pages.push(Vec::with_capacity(PAGE_SLOTS)?)?;
        }
        let slot = Slot {
            object: None,
            next: self.free,
            bucket: NONE,
        };
        self.pages.last_mut().ok_or(AllocError)?.push(slot)?;
        (self.free, self.len) = (number, number + 1);
        self.free_count += 1;

        let sibling = number
            .checked_ilog2()
            .and_then(|bit| self.slot_mut(number - (1 << bit)));
        let mut moving = sibling.map_or(NONE, |slot| core::mem::replace(&mut slot.bucket, NONE));
        while moving != NONE {
            let next = self.next(moving);
            self.link(moving);
            moving = next;
        }
        Ok(())
    }

    /// How many more objects there are slots for.
    pub(super) fn vacancies(&self) -> u32 {
        self.free_count + self.limit.saturating_sub(self.len)
    }

    /// The slot that `insert` will use next, or `None` at the limit.
    pub(super) fn vacancy(&mut self) -> Result<Option<u32>, AllocError> {
        if self.free == NONE && self.len < self.limit {
            self.grow()?;
        }
        Ok(Some(self.free).filter(|&slot| slot != NONE))
    }

    /// Adds an object, which must have been made for the current vacancy.
    pub(super) fn insert(&mut self, object: Arc<Object>) {
        let number = object.slot;
        self.free = self.next(number);
        if let Some(slot) = self.slot_mut(number) {
            slot.object = Some(object);
            self.objects += 1;
            self.free_count = self.free_count.saturating_sub(1);
            self.link(number);
        }
    }

    /// Takes out an object that the catalog contains, and has its record cleared.
    pub(super) fn remove(&mut self, object: &Object) {
        self.unlink(object);
        if let Some(slot) = self.slot_mut(object.slot) {
            slot.object = None;
            self.objects -= 1;
            self.cleared = self.prepend(object.slot, self.cleared);
            self.cleared_count += 1;
        }
    }

    pub(super) fn queue_record(&mut self, slot: u32, record: Record) -> Result<(), AllocError> {
        self.records.push((slot, record))
    }

    pub(super) fn take_changes(&mut self) -> Result<Changes, AllocError> {
        let mut cleared = Vec::with_capacity(self.cleared_count as usize)?;
        while self.cleared != NONE {
            cleared.push(self.cleared)?;
            self.cleared = self.next(self.cleared);
            self.cleared_count -= 1;
        }
        let records = core::mem::take(&mut self.records);
        Ok(Changes { records, cleared })
    }

    /// Makes a slot that `take_changes` gave out available again.
    pub(super) fn release(&mut self, slot: u32) {
        if slot < self.limit {
            self.free = self.prepend(slot, self.free);
            self.free_count += 1;
        }
    }

    /// Keeps the members of a list that lie below the limit, and returns its head and length.
    fn cut_list(&mut self, mut number: u32) -> (u32, u32) {
        let (mut head, mut len) = (NONE, 0);
        while number != NONE {
            let next = self.next(number);
            if number < self.limit {
                (head, len) = (self.prepend(number, head), len + 1);
            }
            number = next;
        }
        (head, len)
    }

    /// Below the length, `truncate` must follow before the limit changes again.
    pub(super) fn set_limit(&mut self, limit: u32) {
        self.limit = limit.min(NONE - 1);
        if self.len > self.limit {
            (self.free, self.free_count) = self.cut_list(self.free);
        }
    }

    /// Drops the slots beyond the limit, which must have no objects.
    pub(super) fn truncate(&mut self) {
        let len = self.len.min(self.limit);
        (self.cleared, self.cleared_count) = self.cut_list(self.cleared);
        self.records.retain(|(slot, _)| *slot < len);
        self.pages.truncate((len as usize).div_ceil(PAGE_SLOTS));
        if let Some(page) = self.pages.get_mut(len as usize / PAGE_SLOTS) {
            page.truncate(len as usize % PAGE_SLOTS);
        }
        self.len = len;
        self.pages
            .iter_mut()
            .flatten()
            .for_each(|slot| slot.bucket = NONE);
        for number in 0..len {
            self.link(number);
        }
    }
}

impl Drop for Catalog {
    fn drop(&mut self) {
        while self.pages.pop().is_some() {
            cond_resched();
        }
    }
}
