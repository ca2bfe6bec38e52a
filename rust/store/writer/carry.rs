// SPDX-License-Identifier: GPL-2.0

//! Copying what has earned it out of a segment that is about to be evicted.

use super::output::{Output, Progress};
use crate::platform::prelude::*;
use crate::store::{
    disk::Disk,
    error::{ReadError, Refusal, Wait},
    extents::{chunk_blocks, Extent},
    gauge::Charge,
    metrics::Count,
    object::Object,
    parts::Store,
    segments::{Member, Segment},
    staged::Staged,
    streams::Stream,
};
use core::ops::Range;

/// What happens to a victim's data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Carry {
    Nothing,
    Pinned,
    PinnedAndWanted,
}

/// The old places of what is being carried.
type Moved = Vec<(Object, Extent)>;

/// The extents that some blocks of an object have in a segment.
fn extents_in<'a, D: Disk>(
    store: &'a Store<D>,
    object: &'a Object,
    mut rest: Range<u64>,
    segment: u32,
) -> impl Iterator<Item = Extent> + 'a {
    core::iter::from_fn(move || {
        let extent = store.index.extents.read(object, |extents| {
            (extents.within(rest.clone())).find(|extent| extent.segment == segment)
        })??;
        rest.start = extent.end();
        Some(extent)
    })
}

pub(super) fn pinned_bytes<D: Disk>(store: &Store<D>, segment: &Segment<D::File>) -> u64 {
    if store.index.pinned_bytes() == 0 {
        return 0;
    }
    let pinned = |member: Member| {
        let object = store.index.object_in(member.slot)?;
        let extents = extents_in(store, &object, chunk_blocks(member.chunk), segment.number);
        let lengths = extents.map(|extent| u64::from(extent.len(object.size())));
        store.index.is_pinned(&object).then(|| lengths.sum::<u64>())
    };
    segment.members().filter_map(pinned).sum()
}

/// Copies a victim's data to the carry stream and commits it, or else leaves it all where it was.
pub(super) fn carry_forward<D: Disk>(
    output: &mut Output<D>,
    victim: &Segment<D::File>,
    carry: Carry,
) -> Result {
    let mut moved = Moved::new();
    let result = copy_and_commit(output, victim, carry, &mut moved);
    if result.is_err() {
        // The copies are about to be abandoned, and the victim is still whole.
        for (object, extent) in &moved {
            _ = output.store.index.extents.add(object, *extent, true);
        }
    }
    result
}

fn copy_and_commit<D: Disk>(
    output: &mut Output<D>,
    victim: &Segment<D::File>,
    carry: Carry,
    moved: &mut Moved,
) -> Result {
    let (store, mut carried) = (output.store.clone(), 0);
    for member in victim.members().take_while(|_| carry != Carry::Nothing) {
        let Some(object) = store.index.object_in(member.slot) else {
            continue;
        };
        let (pinned, mut verdict) = (store.index.is_pinned(&object), (false, 0));
        if !pinned && carry == Carry::Pinned {
            continue;
        }
        for extent in extents_in(&store, &object, chunk_blocks(member.chunk), victim.number) {
            if !pinned && !is_wanted(&store, &object, extent, &mut verdict) {
                continue;
            }
            store.common.health.writer_is_working();
            match copy(&store, victim, &object, extent, moved) {
                Ok(()) => carried += u64::from(extent.len(object.size())),
                Err(Refusal::Memory) if pinned => return Err(ENOMEM),
                Err(_) => continue,
            }
            write_closed(output)?;
        }
    }
    if carried == 0 {
        return Ok(());
    }
    store.common.metrics.add(Count::CarriedBytes, carried);
    // The data was committed long ago, and must be again before its old place is reused.
    store.log.cut(&[Stream::Carry]);
    write_closed(output)?;
    output.summarise(&[Stream::Carry])?;
    output.sync(&[Stream::Carry], Vec::new())
}

/// The carry stream never asks for room.
fn write_closed<D: Disk>(output: &mut Output<D>) -> Result {
    while let Progress::Made = output.write_some(&[Stream::Carry], u64::MAX)? {}
    Ok(())
}

/// Asks the policy once for each run of extents that it judges together. `verdict` keeps the latest
/// answer, and the block up to which it holds.
fn is_wanted<D: Disk>(
    store: &Store<D>,
    object: &Object,
    first: Extent,
    verdict: &mut (bool, u64),
) -> bool {
    if first.start() >= verdict.1 {
        let unit_of = |extent: &Extent| store.policy.unit_of(&object.name, extent);
        let (unit, rest) = (unit_of(&first), first.end()..chunk_blocks(first.chunk).end);
        let (mut bytes, mut end) = (first.len(object.size()), first.end());
        for next in extents_in(store, object, rest, first.segment) {
            if unit_of(&next) != unit {
                break;
            }
            (bytes, end) = (bytes + next.len(object.size()), next.end());
        }
        let wanted = store
            .policy
            .with(|policy| policy.carry(first.segment, unit, bytes));
        *verdict = (wanted, end);
    }
    verdict.0
}

fn copy<D: Disk>(
    store: &Store<D>,
    victim: &Segment<D::File>,
    object: &Object,
    extent: Extent,
    moved: &mut Moved,
) -> Result<(), Refusal> {
    let staged = read_back(store, victim, object, extent).map_err(|error| {
        match store.note_read_error(victim, error) {
            ReadError::Memory => Refusal::Memory,
            _ => Refusal::Disk,
        }
    })?;
    moved.push((*object, extent))?;
    store.log.append(Stream::Carry, object, &staged)
}

fn read_back<D: Disk>(
    store: &Store<D>,
    segment: &Segment<D::File>,
    object: &Object,
    extent: Extent,
) -> Result<Staged, ReadError> {
    let (staging, len) = (&store.common.memory.staging, extent.len(object.size()));
    // The budget keeps room for this beside staging, which only this thread can empty.
    let charge = |len| Charge::within(staging, len, u64::MAX).ok_or(ReadError::Memory);
    let copy = |_, out: &mut Bytes| {
        let bytes = extent.position..extent.position + len;
        let take = |bytes: &[u8]| Ok(out.extend_from_slice(bytes)?);
        store
            .blocks
            .read(segment, bytes, 0, Wait::Allowed, drop, take)
    };
    let bytes = extent.offset()..extent.offset() + u64::from(len);
    Staged::new(bytes, object.size(), charge, copy)
}
