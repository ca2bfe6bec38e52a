// SPDX-License-Identifier: GPL-2.0

//! Keeping each volume within its `max`, at the cost of its own data. Its own policy says which.

use crate::platform::{cond_resched, prelude::*, sort};
use crate::store::{
    disk::Disk,
    metrics::Count,
    object::{ChunkRef, Object},
    parts::Parts,
    policy::volumes::Limited,
    segments::segment::Segment,
    tenants::volume::{volume_bit, Volume},
};
use core::ops::Range;

pub(super) fn trim_volumes<D: Disk>(store: &Parts<D>) -> Result {
    let volumes = (store.volumes).list(|it| it.settings().max != 0 && it.objects.get() > 0)?;
    let mut numbers = Vec::with_capacity(volumes.len())?;
    for volume in volumes.iter() {
        let Some(number) = volume.number() else {
            continue;
        };
        let limited = Limited { volume, number };
        if store.policy.with_volume(limited, |_| ()).is_none() {
            make_policy(store, limited)?;
        }
        fit_policy(store, limited);
        trim(store, limited);
        numbers.push(number)?;
    }
    sort::by_key(&mut numbers, |&number| number.into());
    (store.policy).retain_volumes(|number| numbers.binary_search(&number).is_ok());
    Ok(())
}

/// The chunks of a segment that belong to a volume, with their objects.
fn own_chunks<'a, D: Disk>(
    store: &'a Parts<D>,
    volume: &'a Volume,
    chunks: impl Iterator<Item = ChunkRef> + 'a,
) -> impl Iterator<Item = (ChunkRef, Object)> + 'a {
    chunks.filter_map(|listed| {
        cond_resched();
        let object = store.index.object_in(listed.slot)?;
        (store.index.belongs_to(&object, volume)).then_some((listed, object))
    })
}

fn fit_policy<D: Disk>(store: &Parts<D>, limited: Limited<'_>) {
    while store.policy.with_volume(limited, |own| own.fit()) == Some(true) {
        cond_resched();
    }
}

/// Makes a volume's policy, and tells it of each extent that the volume has.
fn make_policy<D: Disk>(store: &Parts<D>, limited: Limited<'_>) -> Result {
    let adopt = |segment: Arc<Segment<D::File>>| -> Result {
        if segment.volume_bits() & volume_bit(limited.number) != 0 {
            for (listed, object) in own_chunks(store, limited.volume, segment.distinct_chunks()?) {
                for extent in
                    (store.index.extents).in_segment(&object, listed.chunk, segment.number)
                {
                    store.policy.adopt(limited.volume.id, &object, &extent);
                }
            }
        }
        Ok(())
    };
    store.policy.add_volume(limited)?;
    let mut segments = store.segments.iter();
    // A policy that knows only some of the data would never drop the rest.
    (segments.try_for_each(adopt))
        .inspect_err(|_| store.policy.retain_volumes(|other| other != limited.number))?;
    store.policy.with_volume(limited, |own| own.resume());
    Ok(())
}

fn trim<D: Disk>(store: &Parts<D>, limited: Limited<'_>) {
    let slices = store.policy.with_volume(limited, |own| own.slices());
    for _ in (0..slices.unwrap_or(0)).take_while(|_| limited.volume.is_over_max()) {
        let victim = store.policy.with_volume(limited, |own| own.victim());
        let Some((segment, part)) = victim.flatten() else {
            return;
        };
        if (store.segments.get(segment)).is_none_or(|it| empty(store, limited.volume, &it, &part)) {
            (store.policy).with_volume(limited, |own| own.forget(segment, part));
        }
    }
}

/// Drops a volume's data in a part of a segment, and returns whether none is left or can come.
fn empty<D: Disk>(
    store: &Parts<D>,
    volume: &Volume,
    segment: &Segment<D::File>,
    part: &Range<u32>,
) -> bool {
    let (index, number) = (&store.index, segment.number);
    let mut is_empty = part.end <= segment.written() || segment.has_final_checksums();
    for (listed, object) in own_chunks(store, volume, segment.chunks()) {
        if volume.cached.get() <= volume.settings().reserve {
            return false;
        }
        if index.is_pinned(&object) {
            is_empty &= (index.extents.in_segment(&object, listed.chunk, number)).all(|it| {
                it.position >= part.end || it.position + it.len(object.size()) <= part.start
            });
            continue;
        }
        let bytes = index.forget_chunk(listed, number, part);
        store.metrics.add(Count::EvictedBytes, bytes);
    }
    is_empty
}
