// SPDX-License-Identifier: GPL-2.0

//! Keeping within the limits on disk space and memory.

use super::{evict::Goal, Writer};
use crate::platform::{atomic::Relaxed, cond_resched, prelude::*};
use crate::store::{
    catalog::Catalog,
    disk::{Disk, DiskFile, Mode, Space},
    format::{FileName, Geometry, ObjectRecord},
    health::Condition,
    limits::{geometry_for, high_water, Settings},
    log::Stream,
    metrics::Count,
    policy,
    segment::SegmentFile,
};

/// For the superblock, and for the rounding of the small files to the filesystem's clusters.
const SMALL_FILES_ALLOWANCE: u64 = 512 << 10;

/// The size of a file with an allowance for its extent tree or indirect blocks.
fn with_overhead(size: u64) -> u64 {
    size + size / 128
}

/// The cache's files and the space that they take.
pub(super) struct Files {
    /// Segment files that hold nothing.
    spares: Vec<SegmentFile>,
    free_numbers: Vec<u32>,
    next_number: u32,
    segment_bytes: u64,
    pub(super) objects_size: u64,
    pub(super) volumes_size: u64,
    /// The filesystem when it was last measured, and the disk use that the limits allowed then.
    space: Space,
    limit: u64,
    /// A lowered `size` does not hold yet, so pinned data may take new files on its way down.
    shrinking: bool,
    /// For new segments.
    geometry: Geometry,
}

impl Files {
    pub(super) fn new() -> Self {
        Self {
            spares: Vec::new(),
            free_numbers: Vec::new(),
            next_number: 0,
            segment_bytes: 0,
            objects_size: 0,
            volumes_size: 0,
            space: Space::default(),
            limit: 0,
            shrinking: false,
            geometry: Geometry::MIN,
        }
    }

    fn used(&self) -> u64 {
        let tables = with_overhead(self.objects_size + self.volumes_size);
        self.segment_bytes + tables + self.space.directory + SMALL_FILES_ALLOWANCE
    }

    /// What the segments in use and the small files take.
    fn needed(&self) -> u64 {
        self.used() - self.spares.iter().map(|file| file.charge).sum::<u64>()
    }

    /// Whether `count` more segments fit without evicting.
    fn has_room(&self, geometry: Geometry, count: u64) -> bool {
        self.needed() + count * with_overhead(geometry.size().into()) <= self.limit
    }

    /// Whether what eviction carries forward can have a new segment.
    pub(super) fn can_carry(&self, geometry: Geometry) -> bool {
        self.shrinking || self.has_room(geometry, 1)
    }

    fn count(&self) -> u64 {
        u64::from(self.next_number) - self.free_numbers.len() as u64
    }

    fn charge(&mut self, number: u32, geometry: Geometry) -> SegmentFile {
        let charge = with_overhead(geometry.size().into());
        self.segment_bytes += charge;
        SegmentFile {
            number,
            geometry,
            charge,
        }
    }

    /// Takes on a file that was found at the start. They must come in the order of their numbers.
    pub(super) fn adopt(
        &mut self,
        number: u32,
        geometry: Geometry,
        allocated: u64,
    ) -> Result<SegmentFile> {
        for gap in self.next_number..number {
            self.free_numbers.push(gap)?;
        }
        self.next_number = number + 1;
        let mut file = self.charge(number, geometry);
        self.recharge(&mut file, allocated);
        Ok(file)
    }

    fn add(&mut self, geometry: Geometry) -> Option<SegmentFile> {
        let number = self.free_numbers.pop().unwrap_or(self.next_number);
        if number >= FileName::MAX_SEGMENTS {
            return None;
        }
        self.next_number = self.next_number.max(number + 1);
        Some(self.charge(number, geometry))
    }

    /// Follows a file that has turned out to take more than its allowance.
    pub(super) fn recharge(&mut self, file: &mut SegmentFile, allocated: u64) {
        let excess = allocated
            .min(2 * u64::from(file.geometry.size()))
            .saturating_sub(file.charge);
        file.charge += excess;
        self.segment_bytes += excess;
    }

    /// Short of memory to list it, the file stays charged and unused until the next start.
    pub(super) fn put_back(&mut self, file: SegmentFile) {
        _ = self.spares.push(file);
    }
}

impl<D: Disk> Writer<D> {
    fn settings(&self) -> Settings {
        *self.store.settings.lock()
    }

    /// The segments that stay free for what eviction carries forward. A crash while it does can use
    /// one up, and with pinned data in every other there would be no way to get it back.
    fn reserve(&self) -> u64 {
        1 + u64::from(self.store.pinned.get() > 0)
    }

    fn has_room_for_fills(&self, geometry: Geometry) -> bool {
        self.files.has_room(geometry, 1 + self.reserve())
    }

    /// Works out how much disk the cache may use, from the filesystem's free space.
    pub(super) fn measure(&mut self) -> Result {
        let (settings, space) = (self.settings(), self.store.disk.space()?);
        self.files.space = space;
        let floor = settings.blocks.floor(space.bytes, settings.nocull);
        let used = self.files.used();
        let limit = used.saturating_add(space.bytes.free).saturating_sub(floor);
        let limit = limit.min(settings.max_size());
        // Inodes play no part in this: smaller segments would only need more of them.
        self.files.geometry = geometry_for(limit);
        let floor = settings.inodes.floor(space.inodes, settings.nocull);
        let files = space.inodes.free.saturating_sub(floor);
        let growth = files.saturating_mul(with_overhead(self.files.geometry.size().into()));
        self.files.limit = limit.min(used.saturating_add(growth));
        Ok(())
    }

    /// Tells the rest of the store how things stand.
    pub(super) fn publish(&self) {
        let (store, limit, geometry) = (&self.store, self.files.limit, self.files.geometry);
        store.disk_bytes.store(self.files.used(), Relaxed);
        store.disk_limit.store(limit, Relaxed);
        store.segment_size.store(geometry.size(), Relaxed);
        let full =
            !self.has_room_for_fills(geometry) || self.index_exceeds(|limit| limit - limit / 8);
        let limits = policy::Limits {
            capacity: if full {
                limit.min(self.files.needed() + 2 * u64::from(geometry.size()))
            } else {
                limit
            },
            segment_size: geometry.size().into(),
            // Without culling there is no victim to weigh a newcomer against.
            full: full && !self.settings().nocull,
            memory_limit: (store.budget().index / 6) as usize,
        };
        store.policy.lock().configure(limits);
        while store.resizing_policy(policy::Policy::fit) {
            cond_resched();
        }
    }

    /// Whether the index's memory or slots are beyond a `mark` derived from their limits.
    fn index_exceeds(&self, mark: fn(u64) -> u64) -> bool {
        let catalog = self.store.catalog.lock();
        self.store.index_memory.get() > mark(self.store.budget().index)
            || u64::from(catalog.objects()) > mark(catalog.limit().into())
    }

    pub(super) fn is_index_crowded(&self) -> bool {
        self.index_exceeds(high_water) && !self.store.health.is(Condition::NoRoom)
    }

    /// The objects file may take an eighth of the disk, and the objects most of the index.
    pub(super) fn slot_limit(&self) -> u32 {
        let disk = self.settings().max_size().min(self.files.space.bytes.total) / 8;
        let slots = (disk / ObjectRecord::SIZE as u64)
            .min(self.store.budget().index / Catalog::slot_memory() as u64);
        slots.try_into().unwrap_or(u32::MAX)
    }

    /// Evicts until `bytes` more fit, and returns whether they do.
    fn make_room(&mut self, bytes: u64) -> Result<bool> {
        let goal = if self.settings().nocull {
            Goal::Tidy
        } else {
            Goal::Room
        };
        self.evict_until(goal, |writer| {
            writer.files.needed() + bytes <= writer.files.limit
        })
    }

    /// Makes room for the tables to reach these sizes, and still leave eviction its reserve.
    pub(super) fn grow_tables(&mut self, objects_size: u64, volumes_size: u64) -> Result {
        let growth = (objects_size + volumes_size)
            .saturating_sub(self.files.objects_size + self.files.volumes_size);
        if growth > 0 {
            let reserve = self.reserve() * u64::from(geometry_for(self.files.limit).size());
            self.make_room(with_overhead(growth + reserve))?;
        }
        (self.files.objects_size, self.files.volumes_size) = (objects_size, volumes_size);
        self.enforce_size()
    }

    /// Finds a file for a new segment, evicting if need be. Only what eviction carries forward may
    /// take the reserve, so that it always has somewhere to go.
    pub(super) fn acquire_file(
        &mut self,
        geometry: Geometry,
        stream: Stream,
    ) -> Result<Option<SegmentFile>> {
        self.measure()?;
        let room = if stream == Stream::Carry {
            self.files.can_carry(geometry)
        } else {
            let segments = 1 + self.reserve();
            let room = self.make_room(segments * with_overhead(geometry.size().into()))?;
            let full = !room && self.is_bound_by_filesystem();
            self.store.health.set(Condition::Full, full);
            self.set_no_room(!room);
            room
        };
        if !room {
            return Ok(None);
        }
        if let Some(index) = self
            .files
            .spares
            .iter()
            .rposition(|file| file.geometry == geometry)
        {
            return Ok(self.files.spares.remove(index));
        }
        self.delete_spares(0)?;
        Ok(self.files.add(geometry))
    }

    pub(super) fn delete_spares(&mut self, keep: usize) -> Result {
        while let Some(&file) = self
            .files
            .spares
            .last()
            .filter(|_| self.files.spares.len() > keep)
        {
            self.store.health.writer_is_working();
            self.files.free_numbers.reserve(1)?;
            self.delete(FileName::Segment(file.number))?;
            self.files.spares.pop();
            self.files.segment_bytes -= file.charge;
            self.files.free_numbers.push(file.number)?;
        }
        Ok(())
    }

    pub(super) fn delete(&self, name: FileName) -> Result {
        let disk = &self.store.disk;
        // Unlinking alone frees nothing until the last handle is closed, which happens later.
        _ = disk
            .open(name, Mode::Write)
            .and_then(|file| file.set_size(0));
        disk.remove(name)
            .or_else(|error| if error == ENOENT { Ok(()) } else { Err(error) })
    }

    /// Whether the filesystem, rather than `size`, sets the limit.
    fn is_bound_by_filesystem(&self) -> bool {
        self.files.limit < self.settings().max_size()
    }

    /// Whether the next fill needs a segment that no eviction could make room for.
    fn is_exhausted(&self) -> bool {
        let segments = (1 + self.reserve()) * with_overhead(self.files.geometry.size().into());
        let kept = self.files.used() - self.files.segment_bytes + self.store.pinned.get();
        self.open.is_empty() && (self.settings().nocull || kept + segments > self.files.limit)
    }

    fn set_no_room(&self, no_room: bool) {
        match (self.store.health.set(Condition::NoRoom, no_room), no_room) {
            (true, true) if self.store.health.is(Condition::Full) => {
                pr_warn!(
                    "the cache's filesystem is short of space or inodes; storing nothing for now\n"
                )
            }
            (true, true) => {
                pr_info!("no space left within the cache's limits; storing nothing more for now\n")
            }
            (true, false) => pr_info!("the cache has space again\n"),
            (false, _) => (),
        }
    }

    /// Brings disk use under `size`.
    fn enforce_size(&mut self) -> Result {
        let size = self.settings().max_size();
        if self.files.used() <= size {
            return Ok(());
        }
        self.delete_spares(0)?;
        let reserve = with_overhead(geometry_for(size).size().into());
        self.files.shrinking = self.files.needed() > size;
        let evicted = self.evict_until(Goal::Cap, |writer| writer.files.needed() + reserve <= size);
        self.files.shrinking = false;
        evicted?;
        self.delete_spares(0)
    }

    /// Keeps an index that is being rebuilt under `memory`, without writing anything.
    pub(super) fn shed_index(&mut self) -> Result {
        self.evict_until(Goal::Release, |writer| !writer.index_exceeds(|limit| limit))
            .map(drop)
    }

    /// Brings the index under `memory`, and returns whether it has room to grow.
    fn enforce_memory(&mut self) -> Result<bool> {
        self.evict_until(Goal::Cap, |writer| !writer.index_exceeds(|limit| limit))?;
        let goal = if self.settings().nocull {
            Goal::Tidy
        } else {
            Goal::Index
        };
        self.evict_until(goal, |writer| !writer.index_exceeds(high_water))
    }

    /// Drops the objects whose slots lie beyond a limit that has been lowered.
    fn enforce_slots(&mut self) -> Result {
        let (store, limit) = (&self.store, self.slot_limit());
        let len = store.with_catalog(|catalog| {
            catalog.set_limit(limit);
            catalog.len()
        });
        if len <= limit {
            return Ok(());
        }
        for object in (limit..len).filter_map(|slot| store.object_in(slot)) {
            store.metrics.add(
                Count::EvictedBytes,
                store.remove(&object, |_| true).unwrap_or(0),
            );
            cond_resched();
        }
        store.with_catalog(Catalog::truncate);
        store.mark_dirty(ObjectRecord::SIZE as u64);
        self.commit()
    }

    /// Gives space back to a filesystem that something else is filling.
    pub(super) fn cull(&mut self) -> Result {
        let (settings, space) = (self.settings(), self.files.space);
        let (bytes, inodes) = (
            settings.blocks.shortfall(space.bytes),
            settings.inodes.shortfall(space.inodes),
        );
        if settings.nocull || bytes == 0 && inodes == 0 {
            return Ok(());
        }
        let (bytes, files) = (
            self.files.used().saturating_sub(bytes),
            self.files.count().saturating_sub(inodes),
        );
        self.evict_until(Goal::Release, |writer| {
            writer.files.needed() <= bytes
                && writer.files.count() - writer.files.spares.len() as u64 <= files
        })?;
        self.delete_spares(0)?;
        self.measure()
    }

    pub(super) fn apply_limits(&mut self) -> Result {
        self.measure()?;
        self.publish();
        self.enforce_slots()?;
        self.enforce_size()?;
        let index_has_room = self.enforce_memory()?;
        self.cull()?;
        // A segment emptied by rewriting must stay until the new copy is durable.
        if self.store.uncommitted.get() == 0 {
            self.evict_until(Goal::Tidy, |_| false)?;
        }
        self.delete_spares(1)?;
        self.store.volumes.lock().prune();

        let (settings, space) = (self.settings(), self.files.space);
        let geometry = self.files.geometry;
        let kept = self.store.pinned.get();
        let can_recycle =
            !settings.nocull && kept + 8 * u64::from(geometry.size()) <= self.files.limit;
        let forbidden = settings.blocks.forbids_storing(space.bytes)
            || settings.inodes.forbids_storing(space.inodes);
        // A full cache without culling finds out when it next needs a segment.
        let bound = self.is_bound_by_filesystem();
        let untried = !(self.store.health.is(Condition::NoRoom) || bound && self.is_exhausted());
        let disk_has_room = untried || can_recycle || self.has_room_for_fills(geometry);
        let full = forbidden || bound && !disk_has_room;
        self.store.health.set(Condition::Full, full);
        self.set_no_room(forbidden || !index_has_room || !disk_has_room);
        self.publish();
        Ok(())
    }
}
