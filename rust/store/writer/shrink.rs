// SPDX-License-Identifier: GPL-2.0

//! Shrinking the tables to a lowered `size` or `memory`. Pins, and the objects that are protected, first
//! move to slots that stay.

use super::{
    commit::Committer,
    reclaim::Reclaim,
    table_file::{read_objects, read_slots},
};
use crate::platform::{cond_resched, prelude::*};
use crate::store::{
    disk::Disk,
    format::{FileName, ObjectRecord, PinRecord},
    metrics::Count,
    object::{ChunkRef, Object},
    parts::Parts,
    policy::Claim,
};
use core::ops::Range;

/// The slots whose records are read at once.
const STEP: u32 = 256;

/// Frees slots below the limit, by dropping objects that have less of a claim.
#[derive(Default)]
pub(super) struct SlotReclaimer {
    /// How far the search has got for objects with no claim, and for those of a reserve.
    next: [u32; 2],
}

impl SlotReclaimer {
    /// Calls `place` until it has found a slot. Returns `None` if none can be freed for `claim`.
    pub(super) fn make_room<D: Disk>(
        &mut self,
        store: &Parts<D>,
        claim: Claim,
        place: impl Fn() -> Result<Option<Object>>,
    ) -> Result<Option<Object>> {
        let (index, limit) = (&store.index, store.index.table().limit());
        let mut placed = place()?;
        for (lesser, next) in [Claim::None, Claim::Reserve]
            .into_iter()
            .zip(&mut self.next)
        {
            while placed.is_none() && lesser < claim && *next < limit {
                if let Some(object) = index
                    .object_in(*next)
                    .filter(|it| index.claim(it) == lesser)
                {
                    (store.metrics).add(Count::EvictedBytes, index.vacate(&object)?);
                    placed = place()?;
                }
                *next += 1;
                cond_resched();
            }
        }
        Ok(placed)
    }
}

/// Returns whether either table was too long. A commit then truncates its file.
pub(super) fn shrink_tables<D: Disk>(
    committer: &mut Committer,
    reclaim: &mut Reclaim<'_, D>,
) -> Result<bool> {
    let (store, files) = (&**reclaim.store, &*reclaim.files);
    let index = &store.index;
    let (pin_limit, slot_limit) = (files.pin_limit(), files.slot_limit());
    if !(index.pins.table().set_limit(pin_limit) | index.table().set_limit(slot_limit)) {
        return Ok(false);
    }
    // Only the records have the files' keys. From now on none is added beyond the limits.
    committer.commit(reclaim)?;
    let is_pin = |slot| index.pins.get(slot).is_some();
    let pins = pin_limit..index.pins.slots();
    move_in_steps(committer, reclaim, pins, is_pin, |slots| {
        read_slots(store, FileName::Pins, slots, |slot, bytes| {
            let record = PinRecord::parse(bytes, store.secret, slot);
            record.map_or(Ok(()), |record| index.pins.relocate(slot, &record))
        })
    })?;
    index.truncate_pins();

    let has_claim = |object: &Object| index.claim(object) != Claim::None;
    let must_move = |slot| index.object_in(slot).is_some_and(|it| has_claim(&it));
    let (objects, mut reclaimer) = (slot_limit..index.slots(), SlotReclaimer::default());
    move_in_steps(committer, reclaim, objects, must_move, |slots| {
        read_objects(store, slots, has_claim, |object, record| {
            move_object(store, &mut reclaimer, object, record)
        })
    })?;
    index.truncate_objects();
    Ok(true)
}

/// Calls `step` with short ranges that cover all those of `slots` that `must_move`. It commits
/// between them if records pile up.
fn move_in_steps<D: Disk>(
    committer: &mut Committer,
    reclaim: &mut Reclaim<'_, D>,
    mut slots: Range<u32>,
    must_move: impl Fn(u32) -> bool,
    mut step: impl FnMut(Range<u32>) -> Result,
) -> Result {
    let index = &reclaim.store.index;
    while let Some(first) = slots
        .clone()
        .inspect(|_| cond_resched())
        .find(|&slot| must_move(slot))
    {
        slots.start = slots.end.min(first.saturating_add(STEP));
        committer.expect_moves();
        step(first..slots.start)?;
        if index.table().needs_commit() || index.pins.table().needs_commit() {
            committer.commit(reclaim)?;
        }
    }
    Ok(())
}

fn move_object<D: Disk>(
    store: &Parts<D>,
    reclaimer: &mut SlotReclaimer,
    object: &Object,
    record: &ObjectRecord<'_>,
) -> Result {
    let index = &store.index;
    let placed = reclaimer.make_room(store, index.claim(object), || {
        index.relocate(object, record)
    })?;
    let Some(moved) = placed.filter(|moved| moved.slot != object.slot) else {
        return Ok(());
    };
    let mut rest = 0..u64::MAX;
    while let Some(Some(extent)) = index
        .extents
        .read(&moved, |all| all.within(rest.clone()).next())
    {
        rest.start = extent.end();
        if let Some(segment) = store.segments.get(extent.segment) {
            // Eviction would not find an extent that its segment does not list.
            let (slot, chunk) = (moved.slot, extent.chunk);
            (segment.add_chunks(0, [ChunkRef { slot, chunk }]))
                .inspect_err(|_| _ = index.remove_whole(&moved))?;
        }
        cond_resched();
    }
    Ok(())
}
