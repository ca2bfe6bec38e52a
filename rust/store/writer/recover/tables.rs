// SPDX-License-Identifier: GPL-2.0

//! Loading the pins and the objects. What is protected and lies beyond a lowered limit is moved.

use crate::platform::{cpus, prelude::*, sort};
use crate::store::{
    disk::{parallel, scan::TableReader, Disk},
    format::{FileName, Holder, ObjectRecord, PathHashes, PinRecord, SummaryEntry},
    memory::collect,
    parts::Parts,
    policy::Claim,
    tenants::volume::Volume,
    writer::{commit::Committer, files::Files, progress::Progress, shrink::SlotReclaimer},
};
use core::ops::Range;

/// The slots that a worker takes at a time, and the most workers.
const SLOTS_PER_TASK: u32 = 1 << 16;
const MOST_TASKS: u32 = 32;
/// So many records are converted or moved between two writes.
const WRITTEN_AT_ONCE: usize = 1024;

/// How many tasks keep the processors busy while some of them wait for the disk.
pub(super) fn task_count() -> usize {
    (2 * cpus()).clamp(1, MOST_TASKS) as usize
}

/// What the workers share, and the slots for one of them.
pub(super) type SlotTask<C> = (Arc<C>, Range<u32>);

/// Has workers do `work` on the slots below `end`, and passes what they return to `finish`. No
/// worker runs meanwhile. Meanwhile the progress moves through `percents`.
pub(super) fn in_parallel<D: Disk, C: Send + Sync + 'static, R: Send + 'static>(
    store: &Parts<D>,
    context: &Arc<C>,
    end: u32,
    (progress, percents): (&Progress, Range<u32>),
    work: fn(SlotTask<C>) -> Result<R>,
    mut finish: impl FnMut(R) -> Result,
) -> Result {
    let mut starts = (0..end).step_by(SLOTS_PER_TASK as usize).peekable();
    while let Some(&done) = starts.peek() {
        progress.report(percents.clone(), done.into(), end.into())?;
        let slots = |start: u32| start..end.min(start.saturating_add(SLOTS_PER_TASK));
        let some = starts.by_ref().take(task_count());
        let tasks = collect(some.map(|start| (context.clone(), slots(start))))?;
        for result in parallel::map(&*store.disk, tasks, work)? {
            finish(result?)?;
        }
    }
    Ok(())
}

/// The ids and slots of the objects that have moved, in the order of their ids.
pub(super) struct Moved(Vec<(u64, u32)>);

impl Moved {
    /// If a crash has left two records of one object, the same one gets all the data.
    pub(super) fn slot_of(&self, entry: &SummaryEntry) -> u32 {
        let found = self
            .0
            .get(self.0.partition_point(|&(id, _)| id < entry.object));
        (found.filter(|&&(id, _)| id == entry.object)).map_or(entry.slot, |&(_, slot)| slot)
    }
}

/// What the workers share.
struct Context<D: Disk> {
    store: Arc<Parts<D>>,
    /// In the order of their ids.
    volumes: Vec<(u64, Arc<Volume>)>,
}

impl<D: Disk> Context<D> {
    fn volume(&self, id: u64) -> Option<&Arc<Volume>> {
        let index = self.volumes.binary_search_by_key(&id, |&(id, _)| id).ok()?;
        Some(&self.volumes.get(index)?.1)
    }

    fn open(&self, name: FileName) -> Result<Option<TableReader<'_, D>>> {
        TableReader::open(&*self.store.disk, name, ObjectRecord::SIZE)
    }
}

/// What was found in some slots of a table.
#[derive(Default)]
struct Loaded {
    /// The slots from here on are free.
    end: u32,
    highest_id: u64,
    unreadable: u32,
    moved: Vec<(u64, u32)>,
}

impl Loaded {
    fn add(&mut self, more: Self) -> Result {
        (self.end, self.highest_id) =
            (self.end.max(more.end), self.highest_id.max(more.highest_id));
        self.unreadable += more.unreadable;
        Ok(self.moved.extend_from_slice(&more.moved)?)
    }

    /// Counts a slot, and returns whether it is free. One that cannot be read is never used again.
    fn is_free(&mut self, slot: u32, is_readable: bool, is_used: bool) -> bool {
        self.unreadable += u32::from(!is_readable);
        if is_used || !is_readable {
            self.end = slot + 1;
        }
        is_readable && !is_used
    }

    fn report<D: Disk>(&self, store: &Parts<D>, name: FileName) {
        store.ids.skip_to(self.highest_id);
        if self.unreadable > 0 {
            pr_warn!(
                "cannot read {} records in the cache's {}; going on without them\n",
                self.unreadable,
                format_args!("{name}")
            );
        }
    }
}

#[inline(never)]
pub(super) fn load<D: Disk>(
    store: &Arc<Parts<D>>,
    files: &mut Files<D>,
    committer: &mut Committer,
    is_converting: bool,
    progress: &Progress,
) -> Result<Moved> {
    let mut volumes = store.volumes.by_ids()?;
    sort::by_key(&mut volumes, |&(id, _)| id);
    let context = &new_arc(Context {
        store: store.clone(),
        volumes,
    })?;
    let mut loader = Loader {
        store,
        context,
        files,
        committer,
        progress,
        lost_pins: 0,
    };
    if is_converting {
        // A conversion that was interrupted starts again.
        _ = store.disk.remove(FileName::Pins);
    }
    if let Some(reader) = loader.open(FileName::Pins)? {
        loader.load_pins(&reader)?;
        loader.files.tables.pins = note_size(store, &reader, store.index.pins.slots());
    }
    let mut moved = Vec::new();
    if let Some(reader) = loader.open(FileName::Objects)? {
        if is_converting {
            loader.convert_pins(&reader)?;
        }
        moved = loader.load_objects(&reader)?;
        loader.files.tables.objects = note_size(store, &reader, store.index.slots());
    }
    if loader.lost_pins > 0 {
        pr_warn!(
            "size or memory is too small for so many pins; {} have been removed\n",
            loader.lost_pins
        );
    }
    sort::by_key(&mut moved, |&(id, _)| id);
    Ok(Moved(moved))
}

/// Returns the size of a table's file, and has the next commit truncate it if it is longer than its
/// `slots`.
fn note_size<D: Disk>(store: &Parts<D>, reader: &TableReader<'_, D>, slots: u32) -> u64 {
    if reader.size() > u64::from(slots) * ObjectRecord::SIZE as u64 {
        store.pending.mark_dirty(ObjectRecord::SIZE as u64);
    }
    reader.size().min(1 << 48)
}

fn load_some_objects<D: Disk>((context, slots): SlotTask<Context<D>>) -> Result<Loaded> {
    let (store, mut loaded) = (&context.store, Loaded::default());
    let reader = context.open(FileName::Objects)?.ok_or(ENOENT)?;
    for slice in reader.slices(slots) {
        let slice = slice?;
        let (mut records, mut free) = (Vec::with_capacity(slice.slots.len())?, Vec::new());
        for (slot, bytes) in slice.iter() {
            let record = bytes.and_then(|bytes| ObjectRecord::parse(bytes, store.secret, slot));
            let object = record.and_then(|record| {
                loaded.highest_id = loaded.highest_id.max(record.id).max(record.volume);
                Some((context.volume(record.volume)?, record))
            });
            if loaded.is_free(slot, bytes.is_some(), object.is_some()) {
                free.push(slot)?;
            }
            if let Some((_, record)) = object.filter(|(_, record)| record.moved) {
                loaded.moved.push((record.id, slot))?;
            }
            records.push(object)?;
        }
        store.index.load(slice.slots.start, &records)?;
        store.index.table().free_slots(&free);
    }
    Ok(loaded)
}

struct Loader<'a, D: Disk> {
    store: &'a Parts<D>,
    context: &'a Arc<Context<D>>,
    files: &'a mut Files<D>,
    committer: &'a mut Committer,
    progress: &'a Progress,
    lost_pins: u64,
}

impl<'a, D: Disk> Loader<'a, D> {
    fn open(&self, name: FileName) -> Result<Option<TableReader<'a, D>>> {
        let reader = self.context.open(name)?;
        if reader.is_none() {
            // It may be something other than a file.
            _ = self.store.disk.remove(name);
        }
        Ok(reader)
    }

    fn load_pins(&mut self, reader: &TableReader<'_, D>) -> Result {
        let (store, context, mut loaded) = (self.store, self.context, Loaded::default());
        let (pins, table) = (&store.index.pins, store.index.pins.table());
        let within = reader.slots().min(table.limit());
        table.begin_loading(within)?;
        reader.scan(0..u32::MAX, |slot, bytes| {
            self.progress
                .report(0..5, slot.into(), reader.slots().into())?;
            let record = bytes.and_then(|bytes| PinRecord::parse(bytes, store.secret, slot));
            let pin = record.and_then(|record| {
                loaded.highest_id = loaded.highest_id.max(record.volume);
                Some((context.volume(record.volume)?, record))
            });
            if slot < within && loaded.is_free(slot, bytes.is_some(), pin.is_some()) {
                table.free_slots(&[slot]);
            }
            if slot + 1 == within {
                table.end_loading(loaded.end);
            }
            match pin {
                None => Ok(()),
                Some((volume, record)) if slot >= within => self.adopt_pin(volume, &record),
                Some((volume, record)) => {
                    pins.load(store.index.name(volume, record.key), volume, &record, slot)
                }
            }
        })?;
        loaded.report(store, FileName::Pins);
        Ok(())
    }

    fn adopt_pin(&mut self, volume: &Arc<Volume>, record: &PinRecord<'_>) -> Result {
        let pins = &self.store.index.pins;
        let name = self.store.index.name(volume, record.key);
        self.lost_pins += u64::from(!pins.adopt(name, volume, record)?);
        if pins.table().unwritten_records() % WRITTEN_AT_ONCE == WRITTEN_AT_ONCE - 1 {
            // If this fails they wait in memory, and the writer tries again.
            _ = self.committer.commit_pins(self.store, self.files);
        }
        Ok(())
    }

    /// Calls `visit` with the objects in some slots, one after another.
    fn for_each_object(
        &mut self,
        reader: &TableReader<'_, D>,
        slots: Range<u32>,
        percent: u32,
        mut visit: impl FnMut(&mut Self, &Arc<Volume>, &ObjectRecord<'_>) -> Result,
    ) -> Result {
        let (store, context) = (self.store, self.context);
        reader.scan(slots, |slot, bytes| {
            self.progress.report(percent..percent, 0, 0)?;
            let Some(record) =
                bytes.and_then(|bytes| ObjectRecord::parse(bytes, store.secret, slot))
            else {
                return Ok(());
            };
            store.ids.skip_to(record.id.max(record.volume));
            (context.volume(record.volume)).map_or(Ok(()), |volume| visit(self, volume, &record))
        })
    }

    fn convert_pins(&mut self, reader: &TableReader<'_, D>) -> Result {
        self.for_each_object(reader, 0..u32::MAX, 5, |loader, volume, record| {
            let pin = PinRecord {
                volume: volume.id,
                size: record.size,
                holder: Holder::default(),
                key: record.key,
                path: PathHashes::NONE,
            };
            match record.pinned {
                true => loader.adopt_pin(volume, &pin),
                false => Ok(()),
            }
        })
    }

    /// Returns the ids and slots of those that have moved.
    fn load_objects(&mut self, reader: &TableReader<'_, D>) -> Result<Vec<(u64, u32)>> {
        let (store, index, mut loaded) = (self.store, &self.store.index, Loaded::default());
        let within = reader.slots().min(index.table().limit());
        index.table().begin_loading(within)?;
        in_parallel(
            store,
            self.context,
            within,
            (self.progress, 5..65),
            load_some_objects,
            |more| loaded.add(more),
        )?;
        index.table().end_loading(loaded.end);
        loaded.report(store, FileName::Objects);
        let (mut moved, mut reclaimer) = (loaded.moved, SlotReclaimer::default());
        if !index.protects_anything() {
            return Ok(moved);
        }
        self.for_each_object(reader, within..u32::MAX, 65, |loader, volume, record| {
            let claim = match index.pins.size_of(index.name(volume, record.key)) {
                Some(_) => Claim::Pin,
                None if volume.settings().reserve > 0 => Claim::Reserve,
                None => return Ok(()),
            };
            if let Some(object) =
                reclaimer.make_room(store, claim, || index.adopt(volume, record))?
            {
                moved.push((object.id, object.slot))?;
                if moved.len() % WRITTEN_AT_ONCE == 0 {
                    // If this fails they wait in memory, and the writer tries again.
                    _ = loader.committer.commit_objects(store);
                }
            }
            Ok(())
        })?;
        Ok(moved)
    }
}
