// SPDX-License-Identifier: GPL-2.0

//! Starting: the index is rebuilt from the records and the summaries, without reading file data.
//! Whatever is damaged or unreadable is simply absent, so a crash needs nothing special.

use super::{is_for_want_of_space, Writer};
use crate::platform::{
    atomic::{Relaxed, Release},
    cond_resched,
    prelude::*,
    random, sort,
};
use crate::store::{
    disk::{Disk, DiskFile, Mode},
    extents::Extent,
    format::{
        FileName, Geometry, ObjectRecord, Secret, SummaryEntry, SummaryPage, Superblock,
        VolumeRecord, BLOCK, VERSION,
    },
    limits::Settings,
    object::Object,
    policy::Lane,
    segment::{Member, Segment, SegmentFile},
    volumes::Volume,
    Store,
};

/// How much of a table, and at most how many summary pages, one read takes.
const TABLE_READ: usize = 256 << 10;
const MAX_SUMMARY_READ: u32 = 64;

/// Turns a failure into an absence, unless it is one that says nothing about the file.
fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if [ENOMEM, EACCES, EPERM, ENFILE, EINTR].contains(&error) => Err(error),
        result => Ok(result.ok()),
    }
}

/// Reads the superblock's secret, or empties the cache if there is no sound one.
fn read_superblock(disk: &impl Disk) -> Result<Option<Secret>> {
    let found = match disk.open(FileName::Superblock, Mode::Read) {
        // An error here may pass, and is no reason to throw the cache away.
        Ok(file) => Superblock::parse(&file.read(0, Superblock::SIZE)?),
        Err(error) => unless_damaged(Err(error))?,
    };
    if let Some(superblock) = found {
        if superblock.is_supported() {
            return Ok(Some(superblock.secret));
        }
        pr_err!(
            "the cache has a newer format (version {}, features {:#x}) than this module (version {VERSION}); upgrade the module or use another directory\n",
            superblock.version,
            superblock.incompatible_features
        );
        return Err(EPROTO);
    }
    let names = disk.list()?;
    if !names.is_empty() {
        pr_warn!("the cache's superblock is damaged or missing; starting with an empty cache\n");
    }
    names.iter().try_for_each(|&name| disk.remove(name))?;
    Ok(None)
}

pub(super) fn write_superblock(disk: &impl Disk, secret: Secret) -> Result {
    let file = disk.open(FileName::Superblock, Mode::Write)?;
    file.write(0, &[&Superblock::new(secret).encode().ok_or(EINVAL)?])?;
    file.sync()
}

/// A segment file with a sound first summary page.
struct Found<F> {
    sequence: u64,
    file: SegmentFile,
    handle: Arc<F>,
}

impl<D: Disk> Writer<D> {
    /// Opens the cache on `disk`, or makes one there.
    pub(crate) fn open(disk: D, settings: Settings, on_cull: fn()) -> Result<Self> {
        let found = read_superblock(&disk)?;
        let secret = found.unwrap_or_else(|| Secret(random()));
        let has_superblock = found.is_some()
            || match write_superblock(&disk, secret) {
                Err(error) if is_for_want_of_space(error) => false,
                written => written.map(|()| true)?,
            };
        let mut writer = Self::new(Store::new(disk, secret, settings, on_cull)?);
        writer.has_superblock = has_superblock;
        writer.measure()?;
        writer.store.catalog.lock().set_limit(writer.slot_limit());
        writer.load_volumes()?;
        writer.load_objects()?;
        let segments = writer.find_segments()?;
        writer.measure()?;
        for found in segments {
            writer.publish();
            writer.replay(found)?;
            writer.shed_index()?;
        }
        // Ids in a file that is missing now, and comes back, must not be met again either.
        writer.store.next_id.add(random() >> 32, Relaxed);

        let slots = writer.store.catalog.lock().len();
        for object in (0..slots).filter_map(|slot| writer.store.object_in(slot)) {
            writer.store.remove_if_unused(&object);
            cond_resched();
        }
        writer.step(true);
        Ok(writer)
    }

    fn note_id(&self, id: u64) {
        let next = &self.store.next_id;
        next.store(next.load(Relaxed).max(id.saturating_add(1)), Relaxed);
    }

    /// Calls `visit` with the first `limit` slots of a table, and returns the size of its file.
    fn scan_table(
        &self,
        name: FileName,
        slot_size: usize,
        limit: u32,
        mut visit: impl FnMut(u32, &[u8]) -> Result,
    ) -> Result<u64> {
        let Some(file) = unless_damaged(self.store.disk.open(name, Mode::Read))? else {
            // It may be something other than a file.
            _ = self.store.disk.remove(name);
            return Ok(0);
        };
        let end = file.size().min(u64::from(limit) * slot_size as u64);
        for position in (0..end).step_by(TABLE_READ) {
            let len = (end - position).min(TABLE_READ as u64) as usize;
            let bytes = unless_damaged(file.read(position, len))?.unwrap_or_default();
            let first = (position / slot_size as u64) as u32;
            (first..)
                .zip(bytes.chunks_exact(slot_size))
                .try_for_each(|(slot, bytes)| visit(slot, bytes))?;
            cond_resched();
        }
        Ok(file.size())
    }

    fn load_volumes(&mut self) -> Result {
        let store = &self.store;
        let load = |slot, bytes: &[u8]| {
            let mut volumes = store.volumes.lock();
            let record = VolumeRecord::parse(bytes, store.secret, slot)
                .inspect(|record| self.note_id(record.id));
            let is_new = |record: &VolumeRecord<'_>| {
                volumes
                    .iter()
                    .all(|other| other.id != record.id && *other.key != *record.key)
            };
            let volume = record
                .filter(is_new)
                .as_ref()
                .map(Volume::new)
                .transpose()?;
            volumes.push(volume)
        };
        let size = self.scan_table(
            FileName::Volumes,
            VolumeRecord::SIZE,
            VolumeRecord::MAX_SLOTS,
            load,
        )?;
        self.files.volumes_size = size.min(u32::MAX.into());
        if size > u64::from(VolumeRecord::MAX_SLOTS) * VolumeRecord::SIZE as u64 {
            self.store.volumes.lock().changed = true;
            self.store.mark_dirty(VolumeRecord::SIZE as u64);
        }
        Ok(())
    }

    fn load_objects(&mut self) -> Result {
        let store = &self.store;
        let mut volume: Option<Arc<Volume>> = None;
        let load = |slot, bytes: &[u8]| {
            let Some(record) = ObjectRecord::parse(bytes, store.secret, slot) else {
                return Ok(());
            };
            self.note_id(record.id);
            self.note_id(record.volume);
            if volume
                .as_ref()
                .is_none_or(|volume| volume.id != record.volume)
            {
                volume = store.volumes.lock().by_id(record.volume).cloned();
            }
            let Some(volume) = &volume else { return Ok(()) };
            let object = Object::new(store.label(volume, &record), slot, record.pinned)?;
            let rival = store.find(&object.label.name);
            store.with_catalog(|catalog| -> Result {
                while catalog.len() <= slot {
                    catalog.grow()?;
                }
                store.enter(catalog, object.clone());
                Ok(())
            })?;
            // A crash can keep a file's new record without the clearing of its old one.
            if let Some(rival) = rival {
                store.remove(
                    if rival.label.id < record.id {
                        &rival
                    } else {
                        &object
                    },
                    |_| true,
                );
            }
            Ok(())
        };
        let size = self.scan_table(
            FileName::Objects,
            ObjectRecord::SIZE,
            self.slot_limit(),
            load,
        )?;
        self.files.objects_size = size.min(1 << 48);
        if size > u64::from(self.store.catalog.lock().len()) * ObjectRecord::SIZE as u64 {
            self.store.mark_dirty(ObjectRecord::SIZE as u64);
        }
        Ok(())
    }

    /// Returns the segments in the order of their sequence numbers. The other files become spares.
    fn find_segments(&mut self) -> Result<Vec<Found<D::File>>> {
        let mut numbers = Vec::new();
        for name in self.store.disk.list()? {
            if let FileName::Segment(number) = name {
                numbers.push(number)?;
            }
        }
        sort::by_key(&mut numbers, |&number| number.into());

        let mut segments = Vec::new();
        for number in numbers {
            let name = FileName::Segment(number);
            let handle = unless_damaged(self.store.disk.open(name, Mode::Read))?;
            let Some((geometry, handle)) =
                handle.and_then(|handle| Some((Geometry::of_file(handle.size())?, handle)))
            else {
                _ = self.store.disk.remove(name);
                continue;
            };
            let file = self.files.adopt(number, geometry, handle.allocated())?;
            let page = read_summary(&handle, geometry, 0, 1)?;
            match SummaryPage::parse(&page, self.store.secret, geometry, 0) {
                Some(SummaryPage { sequence, .. }) => {
                    self.note_id(sequence);
                    segments.push(Found {
                        sequence,
                        file,
                        handle: new_arc(handle)?,
                    })?;
                }
                None => self.files.put_back(file),
            }
        }
        sort::by_key(&mut segments, |found| found.sequence);
        // A copy of another file adds nothing, and would be mistaken for it in memory.
        let mut previous = None;
        segments.retain(|found| {
            let copy = previous.replace(found.sequence) == Some(found.sequence);
            if copy {
                self.files.put_back(found.file);
            }
            !copy
        });
        Ok(segments)
    }

    fn replay(&mut self, found: Found<D::File>) -> Result {
        let (store, geometry) = (&self.store, found.file.geometry);
        let segment = store
            .add_segment(found.sequence, geometry, Lane::Main)
            .map_err(|_| ENOMEM)?;
        segment.state.lock().file = Some((found.file, found.handle.clone()));
        let (mut next, mut count) = (0, 2);
        loop {
            let (pages, first) = (read_summary(&*found.handle, geometry, next, count)?, next);
            for bytes in pages.rchunks_exact(BLOCK as usize) {
                let page = SummaryPage::parse(bytes, store.secret, geometry, next);
                let Some(page) = page.filter(|page| page.sequence == found.sequence) else {
                    break;
                };
                page.entries()
                    .try_for_each(|entry| self.restore(&segment, &entry))?;
                next += 1;
            }
            cond_resched();
            if next - first < count {
                break;
            }
            count = MAX_SUMMARY_READ.min(count * 2);
        }
        store.policy.lock().sealed(segment.number);
        Ok(())
    }

    fn restore(&self, segment: &Segment<D::File>, entry: &SummaryEntry) -> Result {
        self.note_id(entry.object);
        let object = self
            .store
            .object_in(entry.slot)
            .filter(|object| object.label.id == entry.object);
        let Some((len, object)) = object
            .and_then(|object| Some((entry.length(object.size(), segment.geometry)?, object)))
        else {
            return Ok(());
        };
        segment.written.store(
            segment
                .written()
                .max((entry.position + len).next_multiple_of(BLOCK)),
            Release,
        );
        self.store.add_member(
            segment,
            Member {
                slot: entry.slot,
                chunk: entry.chunk,
            },
        )?;
        self.store
            .add_extent(&object, Extent::new(entry, segment.number), false)
            .map_or(Err(ENOMEM), |_| Ok(()))
    }
}

/// Reads up to `count` summary pages from page `first` on. They come in reverse order.
fn read_summary(file: &impl DiskFile, geometry: Geometry, first: u32, count: u32) -> Result<Bytes> {
    let reach = (1..=count)
        .rev()
        .find_map(|count| Some((count, geometry.summary_position(first + count - 1)?)));
    let Some((count, position)) = reach else {
        return Ok(Bytes::new());
    };
    let len = (count * BLOCK) as usize;
    let bytes = unless_damaged(file.read(position.into(), len))?;
    Ok(bytes.filter(|bytes| bytes.len() == len).unwrap_or_default())
}
