// SPDX-License-Identifier: GPL-2.0

//! The cache's files, the space that they take, and the space that the limits allow them.

use crate::platform::prelude::*;
use crate::store::{
    disk::{Disk, DiskFile, Mode, Space},
    format::{FileName, Geometry, ObjectRecord},
    health::Condition,
    limits::{geometry_for, Settings},
    parts::Store,
    policy,
    segments::SegmentFile,
    table::Table,
};

/// For the superblock, and for the rounding of the small files to the filesystem's clusters.
const SMALL_FILES_ALLOWANCE: u64 = 512 << 10;

/// The size of a file with an allowance for its extent tree or indirect blocks.
pub(super) fn with_overhead(size: u64) -> u64 {
    size + size / 128
}

pub(super) struct Files<D: Disk> {
    store: Arc<Store<D>>,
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
    pub(super) shrinking: bool,
    /// For new segments.
    geometry: Geometry,
}

impl<D: Disk> Files<D> {
    pub(super) fn new(store: &Arc<Store<D>>) -> Self {
        Self {
            store: store.clone(),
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

    fn settings(&self) -> Settings {
        self.store.common.allowance.settings()
    }

    pub(super) fn space(&self) -> Space {
        self.space
    }

    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    pub(super) fn used(&self) -> u64 {
        let tables = with_overhead(self.objects_size + self.volumes_size);
        self.segment_bytes + tables + self.space.directory + SMALL_FILES_ALLOWANCE
    }

    /// What the segments in use and the small files take.
    pub(super) fn needed(&self) -> u64 {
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

    /// The segments that stay free for what eviction carries forward. A crash while it does can use
    /// one up, and with pinned data in every other there would be no way to get it back.
    pub(super) fn reserve(&self) -> u64 {
        1 + u64::from(self.store.index.pinned_bytes() > 0)
    }

    /// Whether fills can have a new segment without evicting.
    pub(super) fn has_room_for_fills(&self, geometry: Geometry) -> bool {
        self.has_room(geometry, 1 + self.reserve())
    }

    pub(super) fn spares(&self) -> u64 {
        self.spares.len() as u64
    }

    /// The segment files, in use or spare.
    pub(super) fn count(&self) -> u64 {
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

    /// Finds a file for a new segment, for which there must be room.
    pub(super) fn take(&mut self, geometry: Geometry) -> Result<Option<SegmentFile>> {
        if let Some(index) = self
            .spares
            .iter()
            .rposition(|file| file.geometry == geometry)
        {
            return Ok(self.spares.remove(index));
        }
        self.delete_spares(0)?;
        Ok(self.add(geometry))
    }

    pub(super) fn delete_spares(&mut self, keep: usize) -> Result {
        while let Some(&file) = self.spares.last().filter(|_| self.spares.len() > keep) {
            self.store.common.health.writer_is_working();
            self.free_numbers.reserve(1)?;
            delete(&self.store.disk, FileName::Segment(file.number))?;
            self.spares.pop();
            self.segment_bytes -= file.charge;
            self.free_numbers.push(file.number)?;
        }
        Ok(())
    }

    /// Works out how much disk the cache may use, from the filesystem's free space.
    pub(super) fn measure(&mut self) -> Result {
        let (settings, space) = (self.settings(), self.store.disk.space()?);
        self.space = space;
        let floor = settings.blocks.floor(space.bytes, settings.nocull);
        let used = self.used();
        let limit = used.saturating_add(space.bytes.free).saturating_sub(floor);
        let limit = limit.min(settings.max_size());
        // Inodes play no part in this: smaller segments would only need more of them.
        self.geometry = geometry_for(limit);
        let floor = settings.inodes.floor(space.inodes, settings.nocull);
        let files = space.inodes.free.saturating_sub(floor);
        let growth = files.saturating_mul(with_overhead(self.geometry.size().into()));
        self.limit = limit.min(used.saturating_add(growth));
        Ok(())
    }

    /// Tells the rest of the store how things stand.
    pub(super) fn publish(&self) {
        let (store, segment_size) = (&self.store, u64::from(self.geometry.size()));
        (store.common.allowance).publish(self.used(), self.limit, self.geometry);
        let full = !self.has_room_for_fills(self.geometry)
            || store.index.exceeds(|limit| limit - limit / 8);
        store.policy.configure(policy::Limits {
            capacity: if full {
                self.limit.min(self.needed() + 2 * segment_size)
            } else {
                self.limit
            },
            segment_size,
            // Without culling there is no victim to weigh a newcomer against.
            full: full && !self.settings().nocull,
            memory_limit: store.common.memory.budget().policy() as usize,
        });
    }

    /// The objects file may take an eighth of the disk, and the objects most of the index.
    pub(super) fn slot_limit(&self) -> u32 {
        let disk = self.settings().max_size().min(self.space.bytes.total) / 8;
        let memory = self.store.common.memory.budget().small_files();
        // A small file is also a member of its segment.
        let per_file = (Table::SLOT_MEMORY + size_of::<u32>()) as u64;
        let slots = (disk / ObjectRecord::SIZE as u64).min(memory / per_file);
        slots.try_into().unwrap_or(u32::MAX)
    }

    /// Whether the filesystem, rather than `size`, sets the limit.
    fn is_bound_by_filesystem(&self) -> bool {
        self.limit < self.settings().max_size()
    }

    /// Whether no eviction could make room for a new segment.
    fn is_exhausted(&self) -> bool {
        let segments = (1 + self.reserve()) * with_overhead(self.geometry.size().into());
        let kept = self.used() - self.segment_bytes + self.store.index.pinned_bytes();
        self.settings().nocull || kept + segments > self.limit
    }

    /// Records whether the segment that fills needed was to be had.
    pub(super) fn note_room(&self, found: bool) {
        self.set_conditions(!found && self.is_bound_by_filesystem(), !found);
    }

    /// Works out whether fills are to be taken, now that the limits have been applied.
    pub(super) fn judge_room(&self, index_has_room: bool, has_open_segment: bool) {
        let (settings, health) = (self.settings(), &self.store.common.health);
        let kept = self.store.index.pinned_bytes();
        let can_recycle =
            !settings.nocull && kept + 8 * u64::from(self.geometry.size()) <= self.limit;
        let forbidden = settings.blocks.forbids_storing(self.space.bytes)
            || settings.inodes.forbids_storing(self.space.inodes);
        // A full cache without culling finds out when it next needs a segment.
        let bound = self.is_bound_by_filesystem();
        let untried =
            !(health.is(Condition::NoRoom) || bound && !has_open_segment && self.is_exhausted());
        let disk_has_room = untried || can_recycle || self.has_room_for_fills(self.geometry);
        self.set_conditions(
            forbidden || bound && !disk_has_room,
            forbidden || !index_has_room || !disk_has_room,
        );
    }

    fn set_conditions(&self, full: bool, no_room: bool) {
        let health = &self.store.common.health;
        health.set(Condition::Full, full);
        match (health.set(Condition::NoRoom, no_room), no_room) {
            (true, true) if full => {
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
}

fn delete(disk: &impl Disk, name: FileName) -> Result {
    // Unlinking alone frees nothing until the last handle is closed, which happens later.
    _ = disk
        .open(name, Mode::Write)
        .and_then(|file| file.set_size(0));
    disk.remove(name)
        .or_else(|error| if error == ENOENT { Ok(()) } else { Err(error) })
}
