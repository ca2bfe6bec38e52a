// SPDX-License-Identifier: GPL-2.0

//! The cache's files, the space that they take, and the space that the limits allow them.

use crate::platform::prelude::*;
use crate::store::{
    disk::{Disk, DiskFile, Mode, Space},
    format::{BadSegments, FileName, Geometry, ObjectRecord},
    health::Condition,
    index::Index,
    limits::{geometry_for, Settings},
    parts::Parts,
    policy::types::Room,
    segments::file::SegmentFile,
    tenants::pins::Pins,
};

/// For the superblock, and for the rounding of the small files to the filesystem's clusters.
const SMALL_FILES_ALLOWANCE: u64 = 512 << 10;

/// A small file has a slot, and an entry in the list of its segment.
const SMALL_FILE_MEMORY: usize = Index::SLOT_MEMORY + size_of::<u32>();

/// The objects and the pins may each take this part of the disk.
const TABLE_SHARE: u64 = 8;

/// The segments that stay free for what eviction carries forward.
pub(super) const HEADROOM: u64 = 1;

/// The size of a file with an allowance for its extent tree or indirect blocks. For a segment, that
/// also covers its few bytes of recency.
pub(super) fn with_overhead(size: u64) -> u64 {
    size + size / 128
}

/// The sizes of the tables' files.
#[derive(Clone, Copy, Default)]
pub(super) struct TableSizes {
    pub(super) objects: u64,
    pub(super) pins: u64,
    /// Of each copy.
    pub(super) volumes: u64,
}

impl TableSizes {
    pub(super) fn total(&self) -> u64 {
        self.objects + self.pins + 2 * self.volumes
    }
}

pub(super) struct Files<D: Disk> {
    store: Arc<Parts<D>>,
    /// Segment files that hold nothing.
    spares: Vec<SegmentFile>,
    /// Files with a bad sector. They are kept, or the filesystem would hand that out again.
    bad_segments: BadSegments,
    /// Those of them that hold nothing any more.
    set_aside: Vec<SegmentFile>,
    free_numbers: Vec<u32>,
    next_number: u32,
    segment_bytes: u64,
    pub(super) tables: TableSizes,
    /// The filesystem when it was last measured, and the disk use that the limits allowed then.
    space: Space,
    limit: u64,
    /// A lowered limit has left no headroom, so pinned data may take new files on its way down.
    pub(super) may_overdraw: bool,
    /// The limit by which the current eviction was planned. A resize must not fail it halfway.
    pub(super) planned_limit: u64,
    /// For new segments.
    geometry: Geometry,
}

impl<D: Disk> Files<D> {
    pub(super) fn new(store: &Arc<Parts<D>>, bad_segments: BadSegments) -> Self {
        Self {
            store: store.clone(),
            spares: Vec::new(),
            bad_segments,
            set_aside: Vec::new(),
            free_numbers: Vec::new(),
            next_number: 0,
            segment_bytes: 0,
            tables: TableSizes::default(),
            space: Space::default(),
            limit: 0,
            may_overdraw: false,
            planned_limit: 0,
            geometry: Geometry::MIN,
        }
    }

    fn settings(&self) -> Settings {
        self.store.limits.settings()
    }

    pub(super) fn space(&self) -> Space {
        self.space
    }

    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    pub(super) fn used(&self) -> u64 {
        let tables = with_overhead(self.tables.total());
        self.segment_bytes + tables + self.space.directory + SMALL_FILES_ALLOWANCE
    }

    /// What the segments in use and the small files take, once the tables suit a lowered `size`.
    pub(super) fn needed(&self) -> u64 {
        let most = self.settings().max_size() / TABLE_SHARE;
        let excess =
            self.tables.objects.saturating_sub(most) + self.tables.pins.saturating_sub(most);
        self.used()
            - with_overhead(excess)
            - self.spares.iter().map(|file| file.charge).sum::<u64>()
    }

    /// Whether what eviction carries forward can have a new segment.
    pub(super) fn can_carry(&self, geometry: Geometry) -> bool {
        let limit = self.limit.max(self.planned_limit);
        self.may_overdraw || self.needed() + with_overhead(geometry.size().into()) <= limit
    }

    /// How many bytes eviction can be sure to find room for, leaving some for summaries.
    pub(super) fn room_to_carry(&self) -> u64 {
        let size = u64::from(self.store.limits.geometry().size());
        match self.may_overdraw {
            true => u64::MAX,
            false => {
                self.limit.saturating_sub(self.needed()) / with_overhead(size) * (size / 16 * 15)
            }
        }
    }

    /// Whether fills can have a new segment without evicting.
    pub(super) fn has_room_for_fills(&self, geometry: Geometry) -> bool {
        self.needed() + (1 + HEADROOM) * with_overhead(geometry.size().into()) <= self.limit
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
            is_marked_spare: false,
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

    /// Raises a file's charge if the filesystem has allocated more than that for it.
    pub(super) fn recharge(&mut self, file: &mut SegmentFile, allocated: u64) {
        let excess = allocated
            .min(2 * u64::from(file.geometry.size()))
            .saturating_sub(file.charge);
        file.charge += excess;
        self.segment_bytes += excess;
    }

    /// Short of memory to list it, the file stays charged and unused until the next start.
    pub(super) fn put_back(&mut self, file: SegmentFile) {
        _ = match self.bad_segments.numbers().contains(&file.number) {
            true => self.set_aside.push(file),
            false => self.spares.push(file),
        };
    }

    /// The spare with this number, if there is one.
    pub(super) fn spare(&mut self, number: u32) -> Option<&mut SegmentFile> {
        self.spares.iter_mut().rfind(|file| file.number == number)
    }

    pub(super) fn bad_segments(&self) -> BadSegments {
        self.bad_segments
    }

    /// Whether that many bad segments leave most of a cache of `size`. With more, it is the whole
    /// disk that is failing.
    fn may_set_aside(&self, count: usize, size: u64) -> bool {
        let largest = self.set_aside.iter().map(|file| file.geometry.size()).max();
        let each = u64::from(largest.unwrap_or(0).max(self.geometry.size()));
        count as u64 * each <= (size / 8).max(Geometry::MIN.size().into())
    }

    /// The list of bad segments with one more, unless that would be too many.
    pub(super) fn with_bad_segment(&self, number: u32) -> Option<BadSegments> {
        let list = self.bad_segments.with(number);
        list.filter(|list| self.may_set_aside(list.numbers().len(), self.limit))
    }

    /// Sorts the files that hold nothing into spares and others again.
    pub(super) fn set_bad_segments(&mut self, list: BadSegments) {
        self.bad_segments = list;
        self.set_aside
            .iter_mut()
            .for_each(|file| file.is_marked_spare = false);
        let files = [&mut self.spares, &mut self.set_aside].map(core::mem::take);
        (files.into_iter().flatten()).for_each(|file| self.put_back(file));
        (self.store.limits).set_bad_segments(list.numbers().len() as u32);
    }

    pub(super) fn forget_bad_segments(&mut self, is_gone: impl Fn(u32) -> bool) {
        let mut list = self.bad_segments;
        list.retain(|number| !is_gone(number));
        self.set_bad_segments(list);
    }

    /// Makes spares of the bad segments if they would take too much of a cache of `size`.
    pub(super) fn fit_bad_segments(&mut self, size: u64) {
        if !self.may_set_aside(self.set_aside.len(), size) {
            self.set_bad_segments(BadSegments::NONE);
        }
    }

    /// Finds a file for a new segment, for which there must be room.
    pub(super) fn take(&mut self, geometry: Geometry) -> Result<Option<SegmentFile>> {
        let fits = |file: &SegmentFile| file.geometry == geometry;
        if let Some(index) = self.spares.iter().rposition(fits) {
            return Ok(self.spares.remove(index));
        }
        self.delete_spares(0)?;
        Ok(self.add(geometry))
    }

    pub(super) fn delete_spares(&mut self, keep: usize) -> Result {
        while let Some(&file) = self.spares.last().filter(|_| self.spares.len() > keep) {
            self.free_numbers.reserve(1)?;
            (self.store.health)
                .watch(|| delete(&*self.store.disk, FileName::Segment(file.number)))?;
            self.spares.pop();
            self.segment_bytes -= file.charge;
            self.free_numbers.push(file.number)?;
        }
        Ok(())
    }

    /// Works out how much disk the cache may use, from the filesystem's free space.
    pub(super) fn measure(&mut self) -> Result {
        let space = self.store.health.watch(|| self.store.disk.space())?;
        let settings = self.settings();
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

    /// Until the segments have been found, only these limits on the disk are known.
    pub(super) fn publish_for_loading(&self) {
        (self.store.limits).publish(0, self.most_disk(), self.geometry);
    }

    pub(super) fn most_disk(&self) -> u64 {
        self.settings().max_size().min(self.space.bytes.total)
    }

    /// Passes the disk use, the limit and the segment size to `Limits` and to the policy.
    pub(super) fn publish(&self) {
        let (store, segment_size) = (&self.store, u64::from(self.geometry.size()));
        store.limits.publish(self.used(), self.limit, self.geometry);
        let full = !self.has_room_for_fills(self.geometry)
            || store.index.exceeds(|limit| limit - limit / 8);
        store.policy.configure(Room {
            capacity: if full {
                self.limit.min(self.needed() + 2 * segment_size)
            } else {
                self.limit
            },
            segment_size,
            // Without culling there is no victim to weigh a newcomer against.
            full: full && !self.settings().nocull,
            memory_limit: store.memory.shares().policy() as usize,
        });
    }

    /// Together, the tables may take most of the index.
    fn table_limit(&self, memory_per_slot: usize) -> u32 {
        let memory = self.store.memory.shares().small_files();
        let slots = (self.most_disk() / TABLE_SHARE / ObjectRecord::SIZE as u64)
            .min(memory / memory_per_slot as u64);
        slots.try_into().unwrap_or(u32::MAX)
    }

    pub(super) fn slot_limit(&self) -> u32 {
        self.table_limit(SMALL_FILE_MEMORY)
    }

    pub(super) fn pin_limit(&self) -> u32 {
        self.table_limit(SMALL_FILE_MEMORY + Pins::MEMORY)
    }

    /// Whether the filesystem, rather than `size`, sets the limit.
    fn is_bound_by_filesystem(&self) -> bool {
        self.limit < self.settings().max_size()
    }

    /// Whether no eviction could make room for a new segment.
    fn is_exhausted(&self) -> bool {
        let segments = (1 + HEADROOM) * with_overhead(self.geometry.size().into());
        let kept = self.used() - self.segment_bytes + self.store.index.pins.bytes();
        self.settings().nocull || kept + segments > self.limit
    }

    /// Records whether room was found for a segment that fills needed.
    pub(super) fn note_room(&self, found: bool) {
        self.set_conditions(!found && self.is_bound_by_filesystem(), !found);
    }

    /// Works out whether fills are to be taken, now that the limits have been applied.
    pub(super) fn update_conditions(&self, index_has_room: bool, has_open_segment: bool) {
        let (settings, health) = (self.settings(), &self.store.health);
        let kept = self.store.index.pins.bytes();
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
        let health = &self.store.health;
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
