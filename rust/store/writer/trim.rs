// SPDX-License-Identifier: GPL-2.0

//! Keeping each volume within its `max`, at the cost of its own data.

use crate::platform::{cond_resched, prelude::*, sort};
use crate::store::{
    disk::Disk,
    limits::high_water,
    metrics::Count,
    parts::Store,
    segments::{volume_bit, Segment},
    volume::Volume,
};

pub(super) fn trim_volumes<D: Disk>(store: &Store<D>) -> Result {
    let volumes = store.volumes.list(Volume::is_over_max)?;
    volumes.iter().try_for_each(|volume| trim(store, volume))
}

/// Drops the volume's data in the segments that would be evicted first. It goes a little below the
/// limit, so that the next fill does not ask again.
fn trim<D: Disk>(store: &Store<D>, volume: &Volume) -> Result {
    let Some(number) = store.index.extents.volumes.number_of(volume) else {
        return Ok(());
    };
    let mut candidates = Vec::new();
    for segment in store
        .segments
        .numbers()
        .filter_map(|number| store.segments.get(number))
    {
        if segment.volume_bits() & volume_bit(number) != 0 {
            let rank = is_complete(&segment).then(|| store.policy.rank(segment.number));
            candidates.push((rank.unwrap_or(u64::MAX), segment))?;
        }
    }
    sort::by_key(&mut candidates, |&(rank, _)| rank);
    let settings = volume.settings();
    let goal = high_water(settings.max).max(settings.reserve);
    for (_, segment) in &candidates {
        store.common.health.writer_is_working();
        let (was_complete, mut bits) = (is_complete(segment), 0);
        for member in segment.members() {
            if volume.cached.get() <= goal {
                return Ok(());
            }
            let Some(object) = store.index.object_in(member.slot) else {
                continue;
            };
            if store.index.belongs_to(&object, volume) && !store.index.is_pinned(&object) {
                let bytes = store.index.forget_member(member, segment.number, 0);
                store.common.metrics.add(Count::EvictedBytes, bytes);
            } else {
                bits |= volume_bit(object.volume);
            }
            cond_resched();
        }
        if was_complete {
            segment.set_volume_bits(bits);
        }
    }
    Ok(())
}

fn is_complete<F>(segment: &Segment<F>) -> bool {
    segment.state.lock().has_final_checksums()
}
