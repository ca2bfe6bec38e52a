// SPDX-License-Identifier: GPL-2.0

//! Evicting segments, and carrying forward what has earned it. Readers are never waited for: one
//! whose segment is overwritten under it fails its checksum, and goes to the server.

use super::Writer;
use crate::platform::{cond_resched, now, prelude::*, trace};
use crate::store::{
    disk::Disk,
    extents::{chunk_blocks, Extent},
    fill::{Refusal, Staged},
    gauge::Charge,
    log::Stream,
    metrics::{Count, Timed},
    object::Object,
    reader::{ReadError, Wait},
    segment::{Member, Segment},
};
use core::ops::Range;

/// What eviction is for, which decides what it may take and what it carries forward.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    /// Takes only segments with nothing in them.
    Tidy,
    /// Room for a new segment. Carries what is pinned or what the policy wants.
    Room,
    /// Room in the index. Carries what is pinned.
    Index,
    /// A hard cap. Carries what is pinned, unless nothing else is left to take.
    Cap,
    /// Giving something back when nothing can be written. Passes over anything pinned.
    Release,
}

/// What happens to a victim's data.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Carry {
    Nothing,
    Pinned,
    PinnedAndWanted,
}

/// The old places of what is being carried.
type Moved = Vec<(Arc<Object>, Extent)>;

/// The extents that some blocks of an object have in a segment.
fn extents_in(
    object: &Object,
    mut rest: Range<u64>,
    segment: u32,
) -> impl Iterator<Item = Extent> + '_ {
    core::iter::from_fn(move || {
        let extent = object
            .extents
            .lock()
            .as_ref()?
            .within(rest.clone())
            .find(|extent| extent.segment == segment)?;
        rest.start = extent.end();
        Some(extent)
    })
}

fn bytes_in(object: &Object, member: Member, segment: u32) -> u32 {
    extents_in(object, chunk_blocks(member.chunk), segment)
        .map(|extent| extent.len(object.size()))
        .sum()
}

impl<D: Disk> Writer<D> {
    /// Evicts until `reached`, and returns whether it got there.
    pub(super) fn evict_until(
        &mut self,
        goal: Goal,
        reached: impl Fn(&Self) -> bool,
    ) -> Result<bool> {
        // By then every segment has been offered, and what is left is pinned.
        let segments = self.store.segments.lock().count();
        let mut patience = 2 * segments + 4;
        // Room is sought in the middle of a write, when the open segments have to stay open.
        let mut may_seal = !matches!(goal, Goal::Tidy | Goal::Room);
        while !reached(self) {
            let carry = match goal {
                Goal::Cap if patience == 0 => Carry::Nothing,
                _ if patience == 0 => return Ok(false),
                Goal::Tidy | Goal::Release => Carry::Nothing,
                Goal::Index | Goal::Cap => Carry::Pinned,
                Goal::Room => Carry::PinnedAndWanted,
            };
            patience = patience.saturating_sub(1);
            let mut policy = self.store.policy.lock();
            let number = if goal == Goal::Tidy {
                policy.empty_segment()
            } else {
                policy.victim()
            };
            drop(policy);
            let Some(victim) = number.and_then(|number| self.store.segment(number)) else {
                if !core::mem::take(&mut may_seal) {
                    return Ok(false);
                }
                self.seal_open_segments()?;
                continue;
            };
            let pinned = self.pinned_bytes(&victim);
            let spare = match carry {
                Carry::Nothing => goal == Goal::Release && pinned > 0,
                // A crash can use up the reserve. Any segment with nothing pinned restores it.
                _ if !self.files.can_carry(self.store.next_geometry()) => {
                    pinned > 0 && patience > segments
                }
                // Copying it would gain next to nothing.
                _ => pinned >= u64::from(victim.geometry.size()) * 13 / 16,
            };
            if spare {
                self.store.policy.lock().spare(victim.number);
            } else {
                self.evict(&victim, carry)
                    .inspect_err(|_| self.store.policy.lock().spare(victim.number))?;
            }
        }
        Ok(true)
    }

    /// Makes what is in the open segments available for eviction.
    fn seal_open_segments(&mut self) -> Result {
        for stream in Stream::ALL {
            self.store.seal(&mut self.store.log.lock(), stream);
        }
        self.write_out(&Stream::ALL)?;
        self.sync_segments(&Stream::ALL)
    }

    fn pinned_bytes(&self, segment: &Segment<D::File>) -> u64 {
        if self.store.pinned.get() == 0 {
            return 0;
        }
        let pinned = |member: Member| {
            let object = self
                .store
                .object_in(member.slot)
                .filter(|object| object.is_pinned())?;
            Some(u64::from(bytes_in(&object, member, segment.number)))
        };
        segment.members().filter_map(pinned).sum()
    }

    fn evict(&mut self, victim: &Segment<D::File>, carry: Carry) -> Result {
        let timer = self.store.metrics.timer(now());
        trace::evict_start(|| (timer.id, 0, Ok(())));
        let mut evicted = 0;
        let result = self.carry_forward(victim, carry);
        if result.is_ok() {
            for member in victim.members() {
                evicted += self.store.forget_member(member, victim.number, 0);
                cond_resched();
            }
            self.release_segment(victim);
            self.store.metrics.add(Count::EvictedBytes, evicted);
            self.store.metrics.add(Count::EvictedSegments, 1);
            (self.store.on_cull)();
        }
        self.store.metrics.finish(Timed::Evict, timer.started);
        trace::evict_done(|| (timer.id, evicted, result));
        self.store.health.writer_is_working();
        result
    }

    fn carry_forward(&mut self, victim: &Segment<D::File>, carry: Carry) -> Result {
        let mut moved = Moved::new();
        let result = self.copy_and_commit(victim, carry, &mut moved);
        if result.is_err() {
            // The copies are about to be abandoned, and the victim is still whole.
            for (object, extent) in &moved {
                _ = self.store.add_extent(object, *extent, true);
            }
        }
        result
    }

    fn copy_and_commit(
        &mut self,
        victim: &Segment<D::File>,
        carry: Carry,
        moved: &mut Moved,
    ) -> Result {
        let mut carried = 0;
        for member in victim.members().take_while(|_| carry != Carry::Nothing) {
            let Some(object) = self.store.object_in(member.slot) else {
                continue;
            };
            let (pinned, mut verdict) = (object.is_pinned(), (false, 0));
            if !pinned && carry == Carry::Pinned {
                continue;
            }
            for extent in extents_in(&object, chunk_blocks(member.chunk), victim.number) {
                if !pinned && !self.is_wanted(&object, extent, &mut verdict) {
                    continue;
                }
                self.store.health.writer_is_working();
                match self.copy(victim, &object, extent, moved) {
                    Ok(()) => carried += u64::from(extent.len(object.size())),
                    Err(Refusal::Memory) if pinned => return Err(ENOMEM),
                    Err(_) => continue,
                }
                self.write_closed(&[Stream::Carry], u64::MAX)?;
            }
        }
        if carried == 0 {
            return Ok(());
        }
        self.store.metrics.add(Count::CarriedBytes, carried);
        // The data was committed long ago, and must be again before its old place is reused.
        self.write_out(&[Stream::Carry])?;
        self.sync_segments(&[Stream::Carry])
    }

    /// Asks the policy once for each run of extents that it judges together. `verdict` keeps the
    /// latest answer, and the block up to which it holds.
    fn is_wanted(&self, object: &Object, first: Extent, verdict: &mut (bool, u64)) -> bool {
        if first.start() >= verdict.1 {
            let (policy, chunk) = (&self.store.policy, object.label.name.chunk_key(first.chunk));
            let unit_of = |extent: &Extent| policy.lock().unit_at(chunk, extent.first_block);
            let (unit, rest) = (unit_of(&first), first.end()..chunk_blocks(first.chunk).end);
            let (mut bytes, mut end) = (first.len(object.size()), first.end());
            for next in extents_in(object, rest, first.segment) {
                if unit_of(&next) != unit {
                    break;
                }
                (bytes, end) = (bytes + next.len(object.size()), next.end());
            }
            *verdict = (policy.lock().carry(first.segment, unit, bytes), end);
        }
        verdict.0
    }

    fn copy(
        &self,
        victim: &Segment<D::File>,
        object: &Arc<Object>,
        extent: Extent,
        moved: &mut Moved,
    ) -> Result<(), Refusal> {
        let staged = self.read_back(victim, object, extent).map_err(|error| {
            match self.store.note_read_error(victim, error) {
                ReadError::Memory => Refusal::Memory,
                _ => Refusal::Disk,
            }
        })?;
        moved.push((object.clone(), extent))?;
        self.store.append(Stream::Carry, object, &staged)
    }

    fn read_back(
        &self,
        segment: &Segment<D::File>,
        object: &Object,
        extent: Extent,
    ) -> Result<Staged, ReadError> {
        let (store, len) = (&self.store, extent.len(object.size()));
        // The budget keeps room for this beside staging, which only this thread can empty.
        let charge =
            |len| Charge::within(&store.staging_memory, len, u64::MAX).ok_or(ReadError::Memory);
        let copy = |_, out: &mut Bytes| {
            let bytes = extent.position..extent.position + len;
            store.read_through_windows(segment, bytes, 0, Wait::Allowed, drop, |bytes| {
                Ok(out.extend_from_slice(bytes)?)
            })
        };
        Staged::new(
            extent.offset()..extent.offset() + u64::from(len),
            object.size(),
            charge,
            copy,
        )
    }
}
