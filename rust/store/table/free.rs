// SPDX-License-Identifier: GPL-2.0

//! A table's free slots.

use super::slots::{Named, SlotList, Slots, NONE};
use crate::platform::prelude::*;

pub(crate) struct Free {
    /// The table does not grow beyond this, and slots beyond it are not reused.
    limit: u32,
    list: SlotList,
    /// The slots that were free when the limit was lowered, some of which may be beyond it.
    unchecked: SlotList,
}

impl Free {
    pub(crate) fn new() -> Self {
        Self {
            limit: 0,
            list: SlotList::EMPTY,
            unchecked: SlotList::EMPTY,
        }
    }

    /// Takes a free slot, or a new one. Returns `None` at the limit.
    pub(super) fn take<E: Named>(&mut self, slots: &Slots<E>) -> Result<Option<u32>, AllocError> {
        while self.list.len() == 0 && self.check_one(slots) {}
        match (self.list.pop(slots), slots.len()) {
            (None, len) if len < self.limit => slots.grow_to(len + 1).map(|()| Some(len)),
            (slot, _) => Ok(slot),
        }
    }

    /// Makes an empty slot that is in no list available again.
    pub(super) fn release<E: Named>(&mut self, slots: &Slots<E>, slot: u32) {
        if slot < self.limit.min(slots.len()) {
            self.list.push(slots, slot);
        }
    }

    /// If the table is longer than that, [`Self::check_one`] must follow until it is done.
    pub(super) fn set_limit<E: Named>(&mut self, slots: &Slots<E>, limit: u32) -> u32 {
        self.limit = limit.min(NONE - 1);
        if slots.len() > self.limit {
            self.unchecked = self.list.take();
        }
        self.limit
    }

    /// Releases one of the slots that were free when the limit was lowered, if any is left.
    pub(super) fn check_one<E: Named>(&mut self, slots: &Slots<E>) -> bool {
        let slot = self.unchecked.pop(slots);
        slot.inspect(|&slot| self.release(slots, slot)).is_some()
    }
}
