// SPDX-License-Identifier: GPL-2.0

//! Finding, making, pinning and dropping objects, and keeping the books as extents come and go.
//! Nothing here does I/O.

use super::{
    catalog::{Catalog, Record},
    disk::Disk,
    extents::{chunk_blocks, Extent, ExtentMap},
    fill::Refusal,
    format::{ObjectRecord, BLOCK, MAX_FILE_SIZE},
    limits,
    metrics::Count,
    object::{Label, Name, Object},
    segment::Member,
    volumes::Volume,
    Store,
};
use crate::platform::{atomic::Relaxed, cond_resched, prelude::*};
use core::ops::Range;

/// Which file is meant.
#[derive(Clone, Copy)]
pub(crate) struct Identity<'a> {
    pub(crate) volume: &'a Arc<Volume>,
    pub(crate) key: &'a [u8],
    /// From [`Store::name`].
    pub(crate) name: Name,
}

/// Which version of a file is meant.
#[derive(Clone, Copy)]
pub(crate) struct Version<'a> {
    pub(crate) stamp: &'a [u8],
    pub(crate) size: u64,
}

impl Version<'_> {
    /// Matches no real version. It holds a pin until the next one is known.
    const UNKNOWN: Version<'static> = Version {
        stamp: &[],
        size: 0,
    };

    /// Whether a file with this key can be stored.
    pub(crate) fn fits(&self, key: &[u8]) -> bool {
        self.size <= MAX_FILE_SIZE
            && key.len() + self.stamp.len() <= ObjectRecord::MAX_KEY_AND_STAMP
    }
}

pub(crate) enum Lookup {
    Found(Arc<Object>),
    Absent,
    /// Another version was there, and has been dropped.
    Changed,
}

impl<D: Disk> Store<D> {
    pub(crate) fn name(&self, volume: &Volume, key: &[u8]) -> Name {
        let tweak = volume.id << 1;
        Name([self.hash.of(tweak, key), self.hash.of(tweak | 1, key)])
    }

    pub(super) fn label(&self, volume: &Arc<Volume>, record: &ObjectRecord<'_>) -> Label {
        Label {
            volume: volume.clone(),
            name: self.name(volume, record.key),
            id: record.id,
            stamp: self.hash.of(0, record.stamp),
            size: record.size,
        }
    }

    fn is_version(&self, object: &Object, version: Version<'_>) -> bool {
        object.size() == version.size && object.label.stamp == self.hash.of(0, version.stamp)
    }

    pub(super) fn with_catalog<T>(&self, action: impl FnOnce(&mut Catalog) -> T) -> T {
        self.index_memory
            .track(&mut *self.catalog.lock(), Catalog::memory, action)
    }

    pub(super) fn object_in(&self, slot: u32) -> Option<Arc<Object>> {
        self.catalog.lock().get(slot).cloned()
    }

    /// The object of a file, whatever its version.
    pub(crate) fn find(&self, name: &Name) -> Option<Arc<Object>> {
        self.catalog.lock().find(name).cloned()
    }

    /// The object of exactly this version. It changes nothing.
    pub(crate) fn find_version(&self, name: &Name, version: Version<'_>) -> Option<Arc<Object>> {
        self.find(name)
            .filter(|object| self.is_version(object, version))
    }

    /// Finds one version of a file, and drops any other.
    pub(crate) fn lookup(&self, file: Identity<'_>, version: Version<'_>) -> Lookup {
        match self.find(&file.name) {
            None => Lookup::Absent,
            Some(object) if self.is_version(&object, version) => Lookup::Found(object),
            Some(object) => {
                self.supersede(file, &object, version);
                Lookup::Changed
            }
        }
    }

    /// Drops whatever is stored of a file, and returns whether there was anything.
    pub(crate) fn invalidate(&self, file: Identity<'_>) -> bool {
        matches!(self.lookup(file, Version::UNKNOWN), Lookup::Changed)
    }

    /// Drops `old`, and passes its pin to the next version if that fits.
    fn supersede(&self, file: Identity<'_>, old: &Object, next: Version<'_>) {
        let pinned = old.is_pinned();
        self.discard(old);
        let pin = |new: Arc<Object>| {
            self.set_pinned(file, next, &new, true)
                .inspect_err(|_| self.remove_if_unused(&new))
        };
        if pinned && self.create(file, next, true).and_then(pin).is_err() {
            pr_warn!("a pinned file has changed and no longer fits; it is not pinned any more\n");
        }
    }

    /// Finds or makes the object for one version of a file.
    pub(crate) fn ensure(
        &self,
        file: Identity<'_>,
        version: Version<'_>,
    ) -> Result<Arc<Object>, Refusal> {
        match self.lookup(file, version) {
            Lookup::Found(object) => Ok(object),
            Lookup::Absent | Lookup::Changed => self.create(file, version, false),
        }
    }

    /// Records wait in memory for a commit, which comes early once there are half this many.
    pub(super) fn max_unwritten_records(&self) -> usize {
        (self.budget().index / 16 / size_of::<Record>() as u64).min(16_000) as usize
    }

    fn queue_record(
        &self,
        catalog: &mut Catalog,
        slot: u32,
        record: &ObjectRecord<'_>,
    ) -> Result<(), Refusal> {
        let mut bytes = [0; ObjectRecord::SIZE];
        record
            .encode(&mut bytes, self.secret, slot)
            .ok_or(Refusal::Space)?;
        catalog.queue_record(slot, bytes)?;
        self.mark_dirty(bytes.len() as u64);
        if catalog.unwritten_records() == self.max_unwritten_records() / 2 {
            self.work.raise();
        }
        Ok(())
    }

    /// Some room is kept back for the `heir` of a pin, which cannot wait for a commit.
    fn has_room_for_object(&self, catalog: &Catalog, heir: bool) -> bool {
        let (records, most) = (catalog.unwritten_records(), self.max_unwritten_records());
        if heir {
            return records < 2 * most;
        }
        records < most && (self.pinned.get() == 0 || catalog.vacancies() > catalog.limit() / 64)
    }

    fn create(
        &self,
        file: Identity<'_>,
        version: Version<'_>,
        heir: bool,
    ) -> Result<Arc<Object>, Refusal> {
        let record = record(file, version, self.new_id(), false);
        let label = self.label(file.volume, &record);
        self.with_catalog(|catalog| {
            if let Some(rival) = catalog.find(&label.name) {
                return self
                    .is_version(rival, version)
                    .then(|| rival.clone())
                    .ok_or(Refusal::Stale);
            }
            let has_room = self.has_room_for_object(catalog, heir);
            let Some(slot) = catalog.vacancy()?.filter(|_| has_room) else {
                self.work.raise();
                return Err(Refusal::Busy);
            };
            let object = Object::new(label, slot, false).map_err(|_| Refusal::Memory)?;
            self.queue_record(catalog, slot, &record)?;
            self.enter(catalog, object.clone());
            Ok(object)
        })
    }

    /// Puts an object in the vacancy that it was made for.
    pub(super) fn enter(&self, catalog: &mut Catalog, object: Arc<Object>) {
        object.label.volume.objects.add(1);
        if object.is_pinned() {
            self.pinned.add(object.size());
        }
        catalog.insert(object);
    }

    /// Pins one version of a file, whether or not any of it is stored yet.
    pub(crate) fn pin(&self, file: Identity<'_>, version: Version<'_>) -> Result<(), Refusal> {
        let object = self.ensure(file, version)?;
        let result = self.set_pinned(file, version, &object, true);
        self.remove_if_unused(&object);
        result
    }

    pub(crate) fn unpin(&self, file: Identity<'_>, version: Version<'_>) -> Result<(), Refusal> {
        // A changed file first takes over the pin.
        self.lookup(file, version);
        let Lookup::Found(object) = self.lookup(file, version) else {
            return Ok(());
        };
        self.set_pinned(file, version, &object, false)?;
        self.remove_if_unused(&object);
        Ok(())
    }

    fn set_pinned(
        &self,
        file: Identity<'_>,
        version: Version<'_>,
        object: &Object,
        pinned: bool,
    ) -> Result<(), Refusal> {
        let limit = limits::pinned_limit(self.disk_limit.load(Relaxed));
        self.with_catalog(|catalog| {
            if !catalog.contains(object) {
                return Err(Refusal::Stale);
            }
            if object.is_pinned() == pinned {
                return Ok(());
            }
            if pinned && self.pinned.get().saturating_add(object.size()) > limit {
                return Err(Refusal::Space);
            }
            self.queue_record(
                catalog,
                object.place,
                &record(file, version, object.label.id, pinned),
            )?;
            object.pinned.store(pinned.into(), Relaxed);
            if pinned {
                self.pinned.add(object.size());
            } else {
                self.pinned.sub(object.size());
            }
            Ok(())
        })
    }

    /// Drops an object with its data and its pin, and counts it as invalidated.
    pub(crate) fn discard(&self, object: &Object) {
        let bytes = self.drain(object) + self.remove(object, |_| true).unwrap_or(0);
        if bytes > 0 {
            self.metrics.add(Count::InvalidatedObjects, 1);
            self.metrics.add(Count::InvalidatedBytes, bytes);
        }
    }

    /// Forgets an object's data a part at a time, so that a huge file holds up no other.
    fn drain(&self, object: &Object) -> u64 {
        let mut bytes = 0;
        let mut punch_some = |extents: &mut ExtentMap| {
            let end = extents.within(0..u64::MAX).nth(1024)?.start();
            extents.punch(&(0..end), |old| bytes += self.release(object, old));
            Some(())
        };
        while self
            .with_extents(object, &mut punch_some)
            .flatten()
            .is_some()
        {
            cond_resched();
        }
        bytes
    }

    /// Drops an object that has neither data nor a pin.
    pub(super) fn remove_if_unused(&self, object: &Object) {
        self.remove(object, |extents| extents.is_empty() && !object.is_pinned());
    }

    /// Drops an object if `condition` holds, and returns how many bytes it had.
    pub(super) fn remove(
        &self,
        object: &Object,
        condition: impl FnOnce(&ExtentMap) -> bool,
    ) -> Option<u64> {
        let mut catalog = self.catalog.lock();
        let mut guard = object.extents.lock();
        let extents = guard.take_if(|extents| condition(extents))?;
        self.index_memory
            .track(&mut *catalog, Catalog::memory, |catalog| {
                catalog.remove(object)
            });
        if object.is_pinned() {
            self.pinned.sub(object.size());
        }
        object.label.volume.objects.sub(1);
        self.mark_dirty(ObjectRecord::SIZE as u64);
        // The catalog stays locked, or a segment could be evicted and its number reused first.
        self.index_memory.sub(extents.memory() as u64);
        Some(
            extents
                .within(0..u64::MAX)
                .map(|extent| self.release(object, extent))
                .sum(),
        )
    }

    /// Books an extent that has left the index, and returns its length.
    fn release(&self, object: &Object, extent: Extent) -> u64 {
        let len = extent.len(object.size());
        self.policy.lock().released(extent.segment, len);
        self.cached.sub(len.into());
        object.label.volume.cached.sub(len.into());
        len.into()
    }

    /// Returns `None` if the object has been dropped.
    fn with_extents<T>(
        &self,
        object: &Object,
        action: impl FnOnce(&mut ExtentMap) -> T,
    ) -> Option<T> {
        let extents = &mut *object.extents.lock();
        Some(
            self.index_memory
                .track(extents.as_mut()?, ExtentMap::memory, action),
        )
    }

    /// Makes `extent` the place of its blocks. Its segment must list the chunk already.
    /// Returns whether any of them had another.
    pub(super) fn add_extent(
        &self,
        object: &Object,
        extent: Extent,
        carried: bool,
    ) -> Result<bool, Refusal> {
        let add = |extents: &mut ExtentMap| {
            let mut replaced = 0;
            extents.put(extent, |old| replaced += self.release(object, old))?;
            let (len, chunk) = (
                extent.len(object.size()),
                object.label.name.chunk_key(extent.chunk),
            );
            let mut policy = self.policy.lock();
            let unit = policy.unit_at(chunk, extent.first_block);
            policy.stored(extent.segment, unit, len, carried);
            drop(policy);
            self.cached.add(len.into());
            object.label.volume.cached.add(len.into());
            Ok(replaced > 0)
        };
        self.with_extents(object, add)
            .unwrap_or(Err(Refusal::Stale))
    }

    /// Forgets blocks that could not be read.
    pub(super) fn forget(&self, object: &Object, blocks: &Range<u64>) {
        self.with_extents(object, |extents| {
            extents.punch(blocks, |old| _ = self.release(object, old))
        });
        self.remove_if_unused(object);
    }

    /// Forgets the blocks of one chunk that reach beyond `position` in a segment. Returns their
    /// bytes.
    pub(super) fn forget_member(&self, member: Member, segment: u32, position: u32) -> u64 {
        let Some(object) = self.object_in(member.slot) else {
            return 0;
        };
        let (mut rest, mut bytes) = (chunk_blocks(member.chunk), 0);
        let emptied = self.with_extents(&object, |extents| {
            while let Some(extent) = extents.first_in(&rest) {
                rest.start = extent.end();
                if extent.segment == segment
                    && extent.position + extent.len(object.size()) > position
                {
                    let kept = position.saturating_sub(extent.position) / BLOCK;
                    let blocks = extent.start() + u64::from(kept)..extent.end();
                    extents.punch(&blocks, |old| bytes += self.release(&object, old));
                }
            }
            extents.is_empty()
        });
        if bytes > 0 && emptied == Some(true) {
            self.remove_if_unused(&object);
        }
        bytes
    }
}

fn record<'a>(file: Identity<'a>, version: Version<'a>, id: u64, pinned: bool) -> ObjectRecord<'a> {
    ObjectRecord {
        id,
        volume: file.volume.id,
        size: version.size,
        pinned,
        key: file.key,
        stamp: version.stamp,
    }
}
