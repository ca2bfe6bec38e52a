// SPDX-License-Identifier: GPL-2.0

//! Objects' extents, and the sums that must follow them: the cached bytes, each volume's share of
//! those, and the policy's count of what is live in each segment.

use super::{entry::Entry, extent_map::ExtentMap, numbering::VolumeNumbers, objects::Objects};
use crate::platform::{cond_resched, prelude::*};
use crate::store::{
    error::Refusal,
    extent::{blocks_of, chunk_blocks, Extent},
    format::{Geometry, SummaryEntry, BLOCK},
    memory::gauge::Gauge,
    object::Object,
    policy::Policy,
    tenants::volume::{volume_bit, Volume},
};
use core::ops::Range;

/// The most extents that are visited under one hold of the lock, which other files share.
const AT_ONCE: usize = 256;

/// The data that a start has found in a segment.
#[derive(Clone, Copy, Default)]
pub(crate) struct Replayed {
    pub(crate) bytes: u32,
    pub(crate) chunks: u32,
    pub(crate) end: u32,
    /// The [`volume_bit`] of each volume.
    pub(crate) volumes: u64,
}

impl Replayed {
    pub(crate) fn add(&mut self, more: Self) {
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.chunks = self.chunks.saturating_add(more.chunks);
        self.end = self.end.max(more.end);
        self.volumes |= more.volumes;
    }
}

pub(crate) struct Extents {
    objects: Arc<Objects>,
    policy: Arc<Policy>,
    pub(super) volumes: VolumeNumbers,
    cached: Gauge,
    /// The part of that in objects that are marked as pinned.
    pinned: Gauge,
}

impl Extents {
    pub(super) fn new(objects: &Arc<Objects>, policy: &Arc<Policy>) -> Result<Self, AllocError> {
        Ok(Self {
            objects: objects.clone(),
            policy: policy.clone(),
            volumes: VolumeNumbers::new()?,
            cached: Gauge::new(),
            pinned: Gauge::new(),
        })
    }

    pub(crate) fn cached_bytes(&self) -> u64 {
        self.cached.get()
    }

    pub(crate) fn pinned_bytes(&self) -> u64 {
        self.pinned.get()
    }

    pub(crate) fn set_pinned(&self, object: &Object, pinned: bool) {
        self.objects.with_entry(object, |entry| {
            if core::mem::replace(&mut entry.flags().pinned, pinned) != pinned {
                let len = |extent: Extent| u64::from(extent.len(object.size()));
                let bytes =
                    entry.read(|details| details.extents.within(0..u64::MAX).map(len).sum());
                match pinned {
                    true => self.pinned.add(bytes),
                    false => self.pinned.sub(bytes),
                }
            }
        });
    }

    /// Returns `None` if the object has been dropped.
    pub(crate) fn read<T>(
        &self,
        object: &Object,
        action: impl FnOnce(&ExtentMap) -> T,
    ) -> Option<T> {
        self.objects
            .read(object, |details| action(&details.extents))
    }

    /// The extents that one chunk of an object has in a segment.
    pub(crate) fn in_segment<'a>(
        &'a self,
        object: &'a Object,
        chunk: u32,
        segment: u32,
    ) -> impl Iterator<Item = Extent> + 'a {
        let mut rest = chunk_blocks(chunk);
        core::iter::from_fn(move || {
            let extent = self.read(object, |extents| {
                (extents.within(rest.clone())).find(|extent| extent.segment == segment)
            })??;
            rest.start = extent.end();
            Some(extent)
        })
    }

    /// The first unbroken run of cached blocks that has any of `bytes`, as bytes of the file.
    pub(crate) fn cached_range(&self, object: &Object, bytes: Range<u64>) -> Option<Range<u64>> {
        let (mut start, mut rest) = (None, blocks_of(&bytes));
        let mut follow = |extents: &ExtentMap| {
            let next = extents.within(rest.clone()).take(AT_ONCE);
            let joined = next.map_while(|extent| {
                (start.is_none() || extent.start() == rest.start).then(|| {
                    start.get_or_insert(extent.offset());
                    rest.start = extent.end();
                })
            });
            joined.count()
        };
        while self.read(object, &mut follow)? == AT_ONCE {}
        Some(start?..object.size().min(rest.start * u64::from(BLOCK)))
    }

    /// How many of `bytes` are cached.
    pub(crate) fn resident(&self, object: &Object, mut bytes: Range<u64>) -> u64 {
        let mut total = 0;
        bytes.end = bytes.end.min(object.size());
        while let Some(run) =
            (self.cached_range(object, bytes.clone())).filter(|_| !bytes.is_empty())
        {
            total += run.end.min(bytes.end) - run.start.max(bytes.start);
            bytes.start = run.end;
        }
        total
    }

    /// Fails if the object has been dropped, or if the change has cost it all its extents. `action`
    /// is told whether it is pinned.
    fn change<T>(
        &self,
        object: &Object,
        action: impl FnOnce(&mut ExtentMap, bool) -> T,
    ) -> Result<T, Refusal> {
        let change = |entry: &mut Entry| self.change_entry(object, entry, action);
        (self.objects.change(object, change)).unwrap_or(Err(Refusal::Stale))
    }

    fn change_entry<T>(
        &self,
        object: &Object,
        entry: &mut Entry,
        action: impl FnOnce(&mut ExtentMap, bool) -> T,
    ) -> Result<T, Refusal> {
        let pinned = entry.flags().pinned;
        match entry.change(|extents| action(extents, pinned)) {
            (result, None) => Ok(result),
            (_, Some(lost)) => {
                self.release_all(object, pinned, &lost);
                Err(Refusal::Memory)
            }
        }
    }

    /// Subtracts an extent that is leaving the index from the sums, and returns its length. Its
    /// shard must be locked, or the segment could be evicted and its number reused first.
    fn release(&self, object: &Object, pinned: bool, extent: Extent) -> u64 {
        let len = extent.len(object.size());
        self.policy.released(object, &extent);
        self.cached.sub(len.into());
        if pinned {
            self.pinned.sub(len.into());
        }
        (self.volumes).with(object.volume, |volume| volume.cached.sub(len.into()));
        len.into()
    }

    pub(crate) fn release_all(&self, object: &Object, pinned: bool, extents: &ExtentMap) -> u64 {
        let all = extents.within(0..u64::MAX);
        all.map(|extent| self.release(object, pinned, extent)).sum()
    }

    /// Makes `extent` the place of its blocks. Its segment must list the chunk already.
    /// `replaced` is told of the places that they had.
    pub(crate) fn replace(
        &self,
        volume: &Volume,
        object: &Object,
        extent: Extent,
        mut replaced: impl FnMut(Extent),
    ) -> Result<(), Refusal> {
        let put = |extents: &mut ExtentMap, pinned| {
            extents.put(extent, |old| {
                self.release(object, pinned, old);
                replaced(old);
            })?;
            let len = extent.len(object.size());
            self.cached.add(len.into());
            if pinned {
                self.pinned.add(len.into());
            }
            volume.cached.add(len.into());
            self.policy.stored(volume.id, object, &extent);
            Ok(())
        };
        let add = |entry: &mut Entry| {
            entry.reserve()?;
            self.change_entry(object, entry, put)?
        };
        (self.objects.change(object, add)).unwrap_or(Err(Refusal::Stale))
    }

    pub(crate) fn add(&self, object: &Object, extent: Extent) -> Result<(), Refusal> {
        let volume = self.volumes.with(object.volume, Arc::clone);
        self.replace(&*volume.ok_or(Refusal::Stale)?, object, extent, |_| ())
    }

    /// Adds entries of a segment's summary whose slots are all in one shard. The caller must tell
    /// the policy what was `found`. Several threads may do this at once.
    pub(crate) fn load(
        &self,
        segment: u32,
        geometry: Geometry,
        entries: &[SummaryEntry],
        found: &mut Replayed,
    ) -> Result<(), Refusal> {
        let Some(first) = entries.first() else {
            return Ok(());
        };
        // Sums that threads share are changed once for each run of a volume's entries.
        let (mut run, mut previous) = ((0, 0), None);
        let end_run = |(volume, bytes): (u16, u64)| {
            self.cached.add(bytes);
            self.volumes.with(volume, |volume| volume.cached.add(bytes));
        };
        let mut load = |summary: &SummaryEntry, entry: &mut Entry| -> Result<(), Refusal> {
            let object = entry.object(summary.slot);
            let len = summary.length(object.size(), geometry);
            let Some(len) = len.filter(|_| object.id == summary.object) else {
                return Ok(());
            };
            entry.reserve()?;
            self.change_entry(&object, entry, |extents, pinned| {
                if pinned {
                    self.pinned.add(len.into());
                }
                let release = |old| _ = self.release(&object, pinned, old);
                extents.put(Extent::new(summary, segment), release)
            })??;
            if object.volume != run.0 {
                end_run(core::mem::replace(&mut run, (object.volume, 0)));
            }
            run.1 += u64::from(len);
            let chunk = Some((summary.slot, summary.chunk));
            found.add(Replayed {
                bytes: len,
                chunks: (core::mem::replace(&mut previous, chunk) != chunk).into(),
                end: summary.position + len,
                volumes: volume_bit(object.volume),
            });
            Ok(())
        };
        self.objects.0.slots().track(first.slot, |shard| {
            entries.iter().try_for_each(|summary| {
                (shard.change(summary.slot, |entry| load(summary, entry))).unwrap_or(Ok(()))
            })
        })?;
        end_run(run);
        Ok(())
    }

    pub(crate) fn punch(&self, object: &Object, blocks: &Range<u64>) {
        _ = self.change(object, |extents, pinned| {
            extents.punch(blocks, |old| _ = self.release(object, pinned, old))
        });
    }

    /// Removes the blocks of one chunk whose last byte lies in some `part` of a segment. Returns
    /// their bytes, and whether they were the object's last.
    pub(crate) fn punch_chunk(
        &self,
        object: &Object,
        chunk: u32,
        segment: u32,
        part: &Range<u32>,
    ) -> (u64, bool) {
        let (mut rest, mut bytes) = (chunk_blocks(chunk), 0);
        let is_empty = self.change(object, |extents, pinned| {
            while let Some(extent) = extents.first_in(&rest) {
                rest.start = extent.end();
                let block_at = |position: u32| match position.saturating_sub(extent.position) {
                    offset if offset >= extent.len(object.size()) => extent.end(),
                    offset => extent.start() + u64::from(offset / BLOCK),
                };
                let blocks = block_at(part.start)..block_at(part.end);
                if extent.segment == segment && !blocks.is_empty() {
                    extents.punch(&blocks, |old| bytes += self.release(object, pinned, old));
                }
            }
            extents.is_empty()
        });
        (bytes, bytes > 0 && is_empty != Ok(false))
    }

    /// Removes all but the last extents a part at a time, so that a huge file holds up no other.
    pub(crate) fn punch_most(&self, object: &Object) -> u64 {
        let mut bytes = 0;
        let mut punch_some = |extents: &mut ExtentMap, pinned| {
            let end = extents.within(0..u64::MAX).nth(AT_ONCE)?.start();
            extents.punch(&(0..end), |old| bytes += self.release(object, pinned, old));
            Some(())
        };
        while self.change(object, &mut punch_some) == Ok(Some(())) {
            cond_resched();
        }
        bytes
    }
}
