// SPDX-License-Identifier: GPL-2.0

//! Reaching an object's entry. Each method returns `None` if the object has been dropped.

use super::entry::{Details, Entry};
use crate::platform::prelude::*;
use crate::store::{
    memory::Memory,
    object::Object,
    pending::Pending,
    table::{new_table, Table},
};

pub(super) struct Objects(pub(super) Table<Entry>);

impl Objects {
    pub(super) fn new(
        memory: &Arc<Memory>,
        pending: &Arc<Pending>,
    ) -> Result<Arc<Self>, AllocError> {
        new_arc(Self(new_table!(memory, pending)))
    }

    pub(super) fn get(&self, slot: u32) -> Option<Object> {
        (self.0.slots()).lock(slot, |shard| Some(shard.get(slot)?.object(slot)))
    }

    pub(super) fn read<T>(&self, object: &Object, action: impl FnOnce(&Details) -> T) -> Option<T> {
        self.with_entry(object, |entry| entry.read(action))
    }

    /// For changes that neither allocate nor free.
    pub(super) fn with_entry<T>(
        &self,
        object: &Object,
        action: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        self.0.slots().lock(object.slot, |shard| {
            (shard.get(object.slot).filter(|entry| entry.id == object.id)).map(action)
        })
    }

    pub(super) fn change<T>(
        &self,
        object: &Object,
        action: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        let change = |entry: &mut Entry| (entry.id == object.id).then(|| action(entry));
        (self.0.slots()).track(object.slot, |shard| shard.change(object.slot, change))?
    }
}
