// SPDX-License-Identifier: GPL-2.0

//! Dropping files that have gone unread for their volume's `max_age`.
//!
//! Memory has only one bit for whether a file has been read. A pass over the objects turns that into
//! a time in the file's record, and drops the files whose time is too long ago.

use super::table_file::read_objects;
use crate::platform::{now, prelude::*, wall_seconds, SECOND};
use crate::store::{
    disk::Disk,
    format::{ObjectRecord, VolumeSettings},
    metrics::Count,
    object::Object,
    parts::Parts,
};

/// The slots of one step, between which the writer does its other work.
const STEP: u32 = 256;
/// The slots that a step searches for an object to look at.
const SEARCH: u32 = 1 << 16;
const PASSES_PER_AGE: u64 = 8;

#[derive(Default)]
pub(super) struct Expiry {
    /// The next slot, while a pass is under way.
    cursor: Option<u32>,
    last_pass: Option<u64>,
    /// Whether the pass is only to save which files have been read.
    is_closing: bool,
}

impl Expiry {
    /// Starts a pass if one is due, or if the cache `is_closing` and any volume has a `max_age`. Returns
    /// whether it did. A commit must then come first, so that it reads what the last pass wrote.
    pub(super) fn plan<D: Disk>(&mut self, store: &Parts<D>, is_closing: bool) -> Result<bool> {
        let aging = (store.volumes)
            .list(|volume| volume.settings().max_age != 0 && volume.objects.get() > 0)?;
        let shortest = aging.iter().map(|volume| volume.settings().max_age).min();
        let Some(period) = shortest.map(|age| u64::from(age) * SECOND / PASSES_PER_AGE) else {
            return Ok(false);
        };
        let is_due = self.last_pass.is_none_or(|last| now() - last >= period);
        let starts = is_closing || is_due && self.cursor.is_none();
        if starts {
            (self.cursor, self.last_pass, self.is_closing) = (Some(0), Some(now()), is_closing);
        }
        Ok(starts)
    }

    /// Goes on with a pass, and returns whether there was one.
    pub(super) fn step<D: Disk>(&mut self, store: &Parts<D>) -> Result<bool> {
        let Some(start) = self.cursor.take() else {
            return Ok(false);
        };
        let is_aging = |object: &Object| {
            (!self.is_closing || store.index.was_read(object))
                && aging_settings(store, object).is_some()
        };
        let mut slots = start..store.index.slots().min(start.saturating_add(SEARCH));
        let mut objects = slots.clone().filter_map(|slot| store.index.object_in(slot));
        if let Some(Object { slot: first, .. }) = objects.find(is_aging) {
            slots = first..slots.end.min(first.saturating_add(STEP));
            read_objects(store, slots.clone(), is_aging, |object, record| {
                age(store, object, record)
            })?;
        }
        self.cursor = Some(slots.end).filter(|&next| next < store.index.slots());
        Ok(true)
    }
}

/// The settings of an object's volume, if that has a `max_age`.
fn aging_settings<D: Disk>(store: &Parts<D>, object: &Object) -> Option<VolumeSettings> {
    let settings = store.index.volume_of(object)?.settings();
    (settings.max_age != 0).then_some(settings)
}

fn age<D: Disk>(store: &Parts<D>, object: &Object, record: &ObjectRecord<'_>) -> Result {
    let Some(settings) = aging_settings(store, object) else {
        return Ok(());
    };
    let (index, last_read) = (&store.index, wall_seconds());
    if index.set_read(object, false) {
        let record = ObjectRecord {
            last_read,
            ..*record
        };
        return Ok(index.rewrite(object, &record)?);
    }
    let idle = last_read.saturating_sub(record.last_read.max(settings.aging_since));
    if idle > settings.max_age && !index.is_pinned(object) {
        (store.metrics).add(Count::ExpiredBytes, index.remove_whole(object));
    }
    Ok(())
}
