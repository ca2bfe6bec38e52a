// SPDX-License-Identifier: GPL-2.0

//! Copying the data that is to be kept out of a segment that is about to be evicted.

use super::{
    files::Files,
    freeze::await_writes,
    output::{Output, Scope},
};
use crate::platform::prelude::*;
use crate::store::{
    disk::Disk,
    error::{ReadError, Refusal, Wait},
    extent::{blocks_of, Extent},
    format::{SummaryPage, BLOCK},
    log::{staged::Staged, Destination, CARRY},
    memory::gauge::Charge,
    metrics::Count,
    object::{ChunkRef, Object},
    parts::Parts,
    policy::{types::Lane, Claim},
    segments::segment::Segment,
    tenants::volume::Volume,
};
use core::ops::Range;

/// What happens to a victim's data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Carry {
    Nothing,
    Pinned,
    /// Pinned data, and what volumes need for their reserves.
    Protected,
    /// Protected data, and up to this many bytes that the policy wants.
    ProtectedAndWanted(u64),
}

/// The old places of what is being carried.
type OldPlaces = Vec<(Object, Extent)>;

/// How much each volume may lose in one eviction before it is down to its reserve.
struct Surplus {
    keeps_reserves: bool,
    /// For each volume met so far, by its number, the bytes that it can still lose.
    volumes: Vec<(u16, u64)>,
}

impl Surplus {
    fn new(carry: Carry) -> Self {
        Self {
            keeps_reserves: carry != Carry::Pinned,
            volumes: Vec::new(),
        }
    }

    /// Whether an extent has to be kept. If not, it counts as lost from now on.
    fn protects<D: Disk>(&mut self, store: &Parts<D>, object: &Object, extent: Extent) -> bool {
        let is_pinned = store.index.is_pinned(object);
        if is_pinned || !self.keeps_reserves || store.limits.reserved() == 0 {
            return is_pinned;
        }
        let is_own = |&(number, _): &(u16, u64)| number == object.volume;
        if !self.volumes.iter().any(is_own) {
            let surplus = |volume: Arc<Volume>| match volume.settings().reserve {
                0 => u64::MAX,
                reserve => volume.cached.get().saturating_sub(reserve),
            };
            let surplus = store.index.volume_of(object).map_or(0, surplus);
            _ = self.volumes.push((object.volume, surplus));
        }
        let len = u64::from(extent.len(object.size()));
        match self.volumes.iter_mut().find(|it| is_own(it)) {
            Some((_, surplus)) if *surplus >= len => {
                *surplus -= len;
                false
            }
            _ => true,
        }
    }
}

/// The room that an extent takes in a segment, with its padding and its entry in the summary.
fn footprint(object: &Object, extent: Extent) -> u64 {
    const ENTRY: u32 = BLOCK.div_ceil(SummaryPage::CAPACITY as u32);
    let len = extent.len(object.size());
    // A large file's data starts and ends at block boundaries.
    let padded = if Object::is_large(object.size()) {
        len.next_multiple_of(BLOCK)
    } else {
        len
    };
    (padded + ENTRY).into()
}

/// The room that it takes to carry all that is protected in a segment.
pub(super) fn protected_bytes<D: Disk>(
    store: &Parts<D>,
    segment: &Segment<D::File>,
    carry: Carry,
) -> Result<u64> {
    if !store.index.protects_anything() {
        return Ok(0);
    }
    let mut surplus = Surplus::new(carry);
    let protected = |listed: ChunkRef| {
        let object = store.index.object_in(listed.slot)?;
        let extents = (store.index.extents).in_segment(&object, listed.chunk, segment.number);
        let kept = extents.filter(|&extent| surplus.protects(store, &object, extent));
        Some(kept.map(|extent| footprint(&object, extent)).sum::<u64>())
    };
    Ok(segment.distinct_chunks()?.filter_map(protected).sum())
}

/// Finds the protected blocks whose only committed copy is an old one in `segment`, and points the
/// index back at it, so that it is carried. Returns whether there were any.
pub(super) fn restore_protected<D: Disk>(store: &Parts<D>, segment: &Segment<D::File>) -> bool {
    store.logs.restore_replaced(|it| {
        it.old.segment == segment.number && store.index.claim(&it.object) != Claim::None
    })
}

/// Copies a victim's data to the carry log and commits it, or else leaves it all where it was.
/// After a crash, the copies count only if the victim has been marked as a spare. Returns whether
/// there are any.
pub(super) fn carry_forward<D: Disk>(
    store: &Parts<D>,
    files: &mut Files<D>,
    output: &mut Output<D>,
    victim: &Arc<Segment<D::File>>,
    carry: Carry,
) -> Result<bool> {
    let mut moved = OldPlaces::new();
    let copied = copy(store, victim, carry, &mut moved, |most| {
        drain(store, files, output, most)
    });
    let result = copied.and_then(|bytes| {
        if bytes > 0 {
            store.metrics.add(Count::CarriedBytes, bytes);
            // The data was committed long ago, and must be again before its old place is reused.
            store.logs.seal_if_crowded();
            let cut = store.logs.commit_carried();
            let scope = Scope::CarriedFrom(victim.sequence);
            drain(store, files, output, 0)?;
            output.summarise(scope, cut)?;
            output.sync(files, scope, Vec::new())?;
        }
        Ok(bytes > 0)
    });
    if result.is_err() {
        // The copies are about to be abandoned, and the victim is still whole.
        for (object, extent) in &moved {
            _ = store.index.extents.add(object, *extent);
        }
    }
    result
}

/// Returns the bytes that it has copied. After each extent it calls `drain` with the most bytes
/// that may wait for the disk.
fn copy<D: Disk>(
    store: &Parts<D>,
    victim: &Arc<Segment<D::File>>,
    carry: Carry,
    moved: &mut OldPlaces,
    mut drain: impl FnMut(u64) -> Result,
) -> Result<u64> {
    let (mut carried, mut surplus) = (0, Surplus::new(carry));
    let mut room_for_wanted = match carry {
        Carry::Nothing => return Ok(0),
        Carry::Pinned | Carry::Protected => 0,
        Carry::ProtectedAndWanted(room) => room,
    };
    for listed in victim.distinct_chunks()? {
        let Some(object) = store.index.object_in(listed.slot) else {
            continue;
        };
        for extent in (store.index.extents).in_segment(&object, listed.chunk, victim.number) {
            let protected = surplus.protects(store, &object, extent);
            if !protected {
                let wanted = room_for_wanted > 0 && store.policy.carry(&object, &extent);
                match room_for_wanted.checked_sub(footprint(&object, extent)) {
                    Some(left) if wanted => room_for_wanted = left,
                    _ => continue,
                }
            }
            if copy_what_is_sound(store, victim, &object, extent, moved, &mut carried).is_err()
                && protected
            {
                return Err(ENOMEM);
            }
            drain(store.memory.carrying_limit())?;
        }
    }
    Ok(carried)
}

/// Waits until no more than `most` carried bytes are unwritten. This never evicts, as they go to
/// the headroom.
fn drain<D: Disk>(
    store: &Parts<D>,
    files: &mut Files<D>,
    output: &mut Output<D>,
    most: u64,
) -> Result {
    let is_carried = |segment: &Segment<D::File>| segment.log() == CARRY;
    loop {
        let seen = store.pending.progress.count();
        while let Some(segment) = store.logs.blocked(is_carried) {
            if !output.provide_file(files, &segment)? {
                return Err(ENOSPC);
            }
        }
        store.logs.start_writes();
        if store.logs.backlog(|segment, _| is_carried(segment))? <= most {
            return Ok(());
        }
        await_writes(store, seen)?;
    }
}

/// Copies an extent but for its damaged blocks, and adds what it has copied to `carried`.
fn copy_what_is_sound<D: Disk>(
    store: &Parts<D>,
    victim: &Arc<Segment<D::File>>,
    object: &Object,
    whole: Extent,
    moved: &mut OldPlaces,
    carried: &mut u64,
) -> Result<(), AllocError> {
    let Some(volume) = &store.index.volume_of(object) else {
        return Ok(());
    };
    let to = Destination {
        log: CARRY,
        lane: Lane::Main,
        volume,
        object,
    };
    let (mut next, mut end) = (whole.start(), whole.end());
    while let Some(extent) = whole.slice(&(next..end)) {
        let bytes = extent.offset()..extent.offset() + u64::from(extent.len(object.size()));
        let read = (store.health).watch(|| read_back(store, victim, object, extent));
        (next, end) = match read.map_err(|error| store.note_read_error(victim, error)) {
            Ok(staged) => {
                moved.push((*object, extent))?;
                match store.logs.append(to, &staged) {
                    Ok(()) => *carried += staged.len(),
                    Err(Refusal::Memory) => return Err(AllocError),
                    Err(_) => break,
                }
                (end, whole.end())
            }
            Err(ReadError::Checksum(damage)) => {
                match blocks_of(&damage.within(&bytes, extent.position)) {
                    lost if lost.start > next => (next, lost.start),
                    lost => (lost.end.max(next + 1), whole.end()),
                }
            }
            Err(ReadError::Memory) => return Err(AllocError),
            Err(_) => break,
        };
    }
    Ok(())
}

fn read_back<D: Disk>(
    store: &Parts<D>,
    segment: &Arc<Segment<D::File>>,
    object: &Object,
    extent: Extent,
) -> Result<Staged, ReadError> {
    let (staging, len) = (&store.memory.staging, extent.len(object.size()));
    // The shares keep room for this beside staging, which may be waiting for this very eviction.
    let charge = |len| Charge::within(staging, len, u64::MAX).ok_or(ReadError::Memory);
    let prefetch = |position| (store.block_cache).prefetch_data(&*store.disk, segment, position);
    let copy = |part: Range<usize>, out: &mut Bytes| {
        let bytes = extent.position + part.start as u32..extent.position + part.end as u32;
        let take = |bytes: &[u8]| Ok(out.extend_from_slice(bytes)?);
        let likely = extent.position + len;
        (store.block_cache).read(segment, bytes, likely, Wait::Allowed, prefetch, take)
    };
    let bytes = extent.offset()..extent.offset() + u64::from(len);
    Staged::new(bytes, object.size(), store.segments.key(), charge, copy)
}
