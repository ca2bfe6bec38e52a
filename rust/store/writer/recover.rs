// SPDX-License-Identifier: GPL-2.0

//! Starting: the index is rebuilt from the records and the summaries, without reading file data.
//! Whatever is damaged or unreadable is simply absent, so a crash needs nothing special.

mod found;
mod segments;
mod tables;

use super::{commit::Committer, copies, progress::Progress, recency::Saved, reclaim::Reclaim};
use crate::platform::{cond_resched, prelude::*, random};
use crate::store::{disk::Disk, parts::Parts};
use tables::SlotTask;

/// Rebuilds the index of a store that is still empty. If it `is_converting`, the cache is of
/// version 1, and its pins are turned from flags into records.
pub(super) fn rebuild<D: Disk>(
    reclaim: &mut Reclaim<'_, D>,
    committer: &mut Committer,
    is_converting: bool,
    saved: &Saved,
    progress: &Progress,
) -> Result {
    let (store, files) = (reclaim.store, &mut *reclaim.files);
    files.measure()?;
    files.publish_for_loading();
    (store.policy)
        .with(|model| model.set_timeline(saved.timeline.unwrap_or_default(), files.most_disk()));
    store.index.table().set_limit(files.slot_limit());
    store.index.pins.table().set_limit(files.pin_limit());
    files.tables.volumes = copies::load_volumes(store)?;
    let moved = tables::load(store, files, committer, is_converting, progress)?;
    segments::replay(reclaim, moved, saved, progress)?;
    // Ids in a file that is missing now, and comes back, must not be met again either.
    (store.ids).skip_to(store.ids.next().saturating_add(random() >> 32));

    let suspects = |(store, slots): SlotTask<Parts<D>>| Ok(store.index.suspects(slots)?);
    tables::in_parallel(
        store,
        store,
        store.index.slots(),
        (progress, 90..99),
        suspects,
        |slots| {
            for object in slots.iter().filter_map(|&slot| store.index.object_in(slot)) {
                store.index.drop_if_redundant(&object);
                cond_resched();
            }
            Ok(())
        },
    )?;
    reclaim.files.publish();
    store.policy.with(|model| model.resume());
    Ok(())
}
