// SPDX-License-Identifier: GPL-2.0

//! Starting: the index is rebuilt from the records and the summaries, without reading file data.
//! Whatever is damaged or unreadable is simply absent, so a crash needs nothing special.

use super::{files::Files, reclaim::Reclaim};
use crate::platform::{atomic::Release, cond_resched, prelude::*, random, sort};
use crate::store::{
    disk::{Disk, DiskFile, Mode},
    extents::Extent,
    format::{
        FileName, Geometry, ObjectRecord, Secret, SummaryEntry, SummaryPage, Superblock,
        VolumeRecord, BLOCK, VERSION,
    },
    parallel,
    parts::Store,
    policy::Lane,
    segments::{Member, Segment, SegmentFile},
    volumes::Volume,
};

/// How many segments are read at once.
const DEPTH: usize = 32;
/// How much of a table one read takes.
const TABLE_READ: usize = 256 << 10;
/// The pages in each read of a summary. Few summaries are longer than the first reads, which are
/// made for [`DEPTH`] segments at once and have to fit in the smallest `memory`.
const FIRST_SUMMARY_READS: &[u32] = &[2, 4, 16];
const LATER_SUMMARY_READS: &[u32] = &[64];

/// Turns a failure into an absence, unless it is one that says nothing about the file.
fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if [ENOMEM, EACCES, EPERM, ENFILE, EINTR].contains(&error) => Err(error),
        result => Ok(result.ok()),
    }
}

/// Reads the superblock's secret, or empties the cache if there is no sound one.
pub(super) fn read_superblock(disk: &impl Disk) -> Result<Option<Secret>> {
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

/// Rebuilds the index of a store that is still empty.
pub(super) fn rebuild<D: Disk>(reclaim: &mut Reclaim<D>) -> Result {
    let (store, files) = (&*reclaim.output.store.clone(), &mut reclaim.output.files);
    files.measure()?;
    store.index.limit_slots(files.slot_limit());
    files.volumes_size = load_volumes(store)?;
    files.objects_size = load_objects(store, files.slot_limit())?;
    let segments = find_segments(store, files)?;
    files.measure()?;
    for group in segments.chunks(DEPTH) {
        let summaries = read_each(store, group, |found| {
            found.read_summary(0, FIRST_SUMMARY_READS)
        })?;
        for (found, start) in group.iter().zip(summaries) {
            reclaim.output.files.publish();
            replay(store, found, start?)?;
            reclaim.shed_index()?;
        }
    }
    // Ids in a file that is missing now, and comes back, must not be met again either.
    (store.common).skip_ids_to(store.common.new_id().saturating_add(random() >> 32));

    for object in (0..store.index.slots()).filter_map(|slot| store.index.object_in(slot)) {
        store.index.remove_if_unused(&object);
        cond_resched();
    }
    Ok(())
}

/// Calls `visit` with the first `limit` slots of a table, and returns the size of its file.
fn scan_table(
    disk: &impl Disk,
    name: FileName,
    slot_size: usize,
    limit: u32,
    mut visit: impl FnMut(u32, &[u8]) -> Result,
) -> Result<u64> {
    let Some(file) = unless_damaged(disk.open(name, Mode::Read))? else {
        // It may be something other than a file.
        _ = disk.remove(name);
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

/// Returns the size of the file.
fn load_volumes<D: Disk>(store: &Store<D>) -> Result<u64> {
    let load = |slot, bytes: &[u8]| {
        let record = VolumeRecord::parse(bytes, store.common.secret, slot);
        (store.volumes).restore(record.inspect(|record| store.common.skip_ids_to(record.id)))
    };
    let (slot_size, limit) = (VolumeRecord::SIZE, VolumeRecord::MAX_SLOTS);
    let size = scan_table(&store.disk, FileName::Volumes, slot_size, limit, load)?;
    if size > u64::from(limit) * slot_size as u64 {
        store.volumes.mark_changed();
    }
    Ok(size.min(u32::MAX.into()))
}

/// Returns the size of the file.
fn load_objects<D: Disk>(store: &Store<D>, limit: u32) -> Result<u64> {
    let mut volume: Option<Arc<Volume>> = None;
    let load = |slot, bytes: &[u8]| {
        let Some(record) = ObjectRecord::parse(bytes, store.common.secret, slot) else {
            return Ok(());
        };
        store.common.skip_ids_to(record.id.max(record.volume));
        if volume
            .as_ref()
            .is_none_or(|volume| volume.id != record.volume)
        {
            volume = store.volumes.by_id(record.volume);
        }
        (volume.as_ref()).map_or(Ok(()), |volume| store.index.restore(volume, &record, slot))
    };
    let size = scan_table(
        &store.disk,
        FileName::Objects,
        ObjectRecord::SIZE,
        limit,
        load,
    )?;
    if size > u64::from(store.index.slots()) * ObjectRecord::SIZE as u64 {
        store.common.pending.mark_dirty(ObjectRecord::SIZE as u64);
    }
    Ok(size.min(1 << 48))
}

/// A segment file that was found on the disk.
struct Found<F> {
    secret: Secret,
    /// 0 until its first summary page has been read.
    sequence: u64,
    file: SegmentFile,
    handle: Arc<F>,
}

impl<F: DiskFile> Found<F> {
    fn copy(&self) -> Self {
        Self {
            handle: self.handle.clone(),
            ..*self
        }
    }

    /// Returns `None` unless its first summary page is sound.
    fn read_sequence(self) -> Result<Option<u64>> {
        let bytes = read_pages(&*self.handle, self.file.geometry, 0, 1)?;
        let page = SummaryPage::parse(&bytes, self.secret, self.file.geometry, 0);
        Ok(page.map(|page| page.sequence))
    }

    /// Reads the summary from page `next` on, in reads of so many pages.
    fn read_summary(&self, mut next: u32, reads: &[u32]) -> Result<SummaryPart> {
        let (geometry, mut entries) = (self.file.geometry, Vec::new());
        for &count in reads {
            let (pages, first) = (read_pages(&*self.handle, geometry, next, count)?, next);
            for bytes in pages.rchunks_exact(BLOCK as usize) {
                let page = SummaryPage::parse(bytes, self.secret, geometry, next);
                let Some(page) = page.filter(|page| page.sequence == self.sequence) else {
                    break;
                };
                page.entries().try_for_each(|entry| entries.push(entry))?;
                next += 1;
            }
            if next - first < count {
                return Ok((entries, None));
            }
        }
        Ok((entries, Some(next)))
    }
}

/// Some entries of a summary, and the page at which it may go on.
type SummaryPart = (Vec<SummaryEntry>, Option<u32>);

/// Reads something of each of some segments, side by side.
fn read_each<D: Disk, T: Send + 'static>(
    store: &Store<D>,
    segments: &[Found<D::File>],
    read: fn(Found<D::File>) -> Result<T>,
) -> Result<Vec<Result<T>>> {
    let mut inputs = Vec::with_capacity(segments.len())?;
    segments
        .iter()
        .try_for_each(|found| inputs.push(found.copy()))?;
    Ok(parallel::map(&store.disk, inputs, read)?)
}

/// Opens the segment files, and removes those that cannot be one.
fn open_segments<D: Disk>(store: &Store<D>, files: &mut Files<D>) -> Result<Vec<Found<D::File>>> {
    let (mut numbers, mut opened) = (Vec::new(), Vec::new());
    for name in store.disk.list()? {
        if let FileName::Segment(number) = name {
            numbers.push(number)?;
        }
    }
    sort::by_key(&mut numbers, |&number| number.into());
    for number in numbers {
        let name = FileName::Segment(number);
        let handle = unless_damaged(store.disk.open(name, Mode::Read))?;
        let Some((geometry, handle)) =
            handle.and_then(|handle| Some((Geometry::of_file(handle.size())?, handle)))
        else {
            _ = store.disk.remove(name);
            continue;
        };
        opened.push(Found {
            secret: store.common.secret,
            sequence: 0,
            file: files.adopt(number, geometry, handle.allocated())?,
            handle: new_arc(handle)?,
        })?;
        cond_resched();
    }
    Ok(opened)
}

/// Returns the segments in the order of their sequence numbers. The other files become spares.
fn find_segments<D: Disk>(store: &Store<D>, files: &mut Files<D>) -> Result<Vec<Found<D::File>>> {
    let mut segments = Vec::new();
    for group in open_segments(store, files)?.chunks(DEPTH) {
        for (found, sequence) in group
            .iter()
            .zip(read_each(store, group, Found::read_sequence)?)
        {
            let Some(sequence) = sequence? else {
                files.put_back(found.file);
                continue;
            };
            store.common.skip_ids_to(sequence);
            segments.push(Found {
                sequence,
                ..found.copy()
            })?;
        }
    }
    sort::by_key(&mut segments, |found| found.sequence);
    // A copy of another file adds nothing, and would be mistaken for it in memory.
    let mut previous = None;
    segments.retain(|found| {
        let copy = previous.replace(found.sequence) == Some(found.sequence);
        if copy {
            files.put_back(found.file);
        }
        !copy
    });
    Ok(segments)
}

fn replay<D: Disk>(store: &Store<D>, found: &Found<D::File>, mut part: SummaryPart) -> Result {
    let segment = store
        .segments
        .add(found.sequence, found.file.geometry, Lane::Main)?;
    segment.state.lock().file = Some((found.file, found.handle.clone()));
    loop {
        let (entries, next) = part;
        entries
            .iter()
            .try_for_each(|entry| restore(store, &segment, entry))?;
        cond_resched();
        let Some(next) = next else { break };
        part = found.read_summary(next, LATER_SUMMARY_READS)?;
    }
    store.policy.with(|policy| policy.sealed(segment.number));
    Ok(())
}

fn restore<D: Disk>(store: &Store<D>, segment: &Segment<D::File>, entry: &SummaryEntry) -> Result {
    store.common.skip_ids_to(entry.object);
    let object = store.index.object_in(entry.slot);
    let Some(object) = object.filter(|object| object.id == entry.object) else {
        return Ok(());
    };
    let Some(len) = entry.length(object.size(), segment.geometry) else {
        return Ok(());
    };
    let end = (entry.position + len).next_multiple_of(BLOCK);
    segment.written.store(segment.written().max(end), Release);
    let (slot, chunk) = (entry.slot, entry.chunk);
    store.segments.add_member(segment, Member { slot, chunk })?;
    let added = (store.index.extents).add(&object, Extent::new(entry, segment.number), false);
    added.map_or(Err(ENOMEM), |_| Ok(()))
}

/// Reads up to `count` summary pages from page `first` on. They come in reverse order.
fn read_pages(file: &impl DiskFile, geometry: Geometry, first: u32, count: u32) -> Result<Bytes> {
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
