// SPDX-License-Identifier: GPL-2.0

//! Measurements for `make bench`: the real store, with generated files on a simulated disk.
//!
//! Whatever is compared takes turns, so that a busy host slows both sides alike.

use crate::platform::{cond_resched, now, prelude::*, sort};
use crate::store::{
    disk::{Disk, DiskFile, Mode},
    format::{FileName, Geometry, SummaryEntry, SummaryPage, BLOCK, CHUNK},
    limits::{Settings, MIB},
    metrics::Timed,
    streams::Stream,
};
use crate::testing::{
    disk::{Medium, SimulatedDisk},
    rig::{filled, settings, File, Rig},
    Random,
};
use core::ops::Range;
use kernel::{fmt::Display, prelude::kunit_tests};

/// Small, so that a million of them fit in the guest's memory. The index does not care.
const SMALL_FILE: u64 = 200;
/// The operations in one turn, and the small files in one segment.
const TURN: usize = 10_000;
const TURNS: usize = 15;
const STARTS: usize = 3;

const GIB: u64 = 1024 * MIB;
const TB: u64 = 1_000_000_000_000;
const LARGE_FILES: u64 = 64;

fn roomy() -> Settings {
    settings(1024 * GIB, GIB)
}

fn report(name: &str, case: impl Display, value: u64) {
    pr_info!("larder-bench: {name}_{case} {value}\n");
}

fn thrifty_rig() -> Result<Rig> {
    let medium = Medium::new(0)?;
    medium.state.lock().thrifty = true;
    Rig::open(medium, roomy())
}

/// Measures each of two cases in turn, and returns their medians.
fn compare<T>(
    cases: &mut [T; 2],
    turns: usize,
    mut measure: impl FnMut(&mut T) -> Result<u64>,
) -> Result<[u64; 2]> {
    let mut figures = [Vec::new(), Vec::new()];
    for _ in 0..turns {
        for (case, figures) in cases.iter_mut().zip(&mut figures) {
            figures.push(measure(case)?)?;
        }
    }
    Ok(figures.map(|mut figures| {
        sort::by_key(&mut figures, |&figure| figure);
        figures[turns / 2]
    }))
}

fn mean_time(mut action: impl FnMut() -> Result) -> Result<u64> {
    let started = now();
    (0..TURN).try_for_each(|_| action())?;
    let time = now() - started;
    cond_resched();
    Ok(time / TURN as u64)
}

/// Starts a store, which must find `bytes` of data. Returns it with the time that it took.
fn start(medium: &Arc<Medium>, bytes: u64) -> Result<(Rig, u64)> {
    let started = now();
    let rig = Rig::open(medium.clone(), roomy())?;
    let time = now() - started;
    (rig.store.usage().cached_bytes == bytes)
        .then_some((rig, time))
        .ok_or(ENODATA)
}

/// A cache of small files, which come and go in the order of their numbers.
struct Crowd {
    rig: Rig,
    numbers: Range<usize>,
    random: Random,
}

impl Crowd {
    fn new(count: usize) -> Result<Self> {
        let mut crowd = Self {
            rig: thrifty_rig()?,
            numbers: 0..0,
            random: Random(6),
        };
        while crowd.numbers.len() < count {
            crowd.fill()?;
        }
        Ok(crowd)
    }

    /// Adds a segment of files. Each costs its miss, its fill and its share of the writer's work.
    fn fill(&mut self) -> Result<u64> {
        let source = filled(1, SMALL_FILE as usize)?;
        let (rig, started) = (&mut self.rig, now());
        for number in self.numbers.end..self.numbers.end + TURN {
            let file = File::new(number, 0, SMALL_FILE);
            let name = rig.identity(&file).name;
            rig.store.policy.admit(&name, 0..SMALL_FILE, false);
            let lane = rig.store.policy.placement(&name, 0).ok_or(ENOSPC)?;
            rig.fill(&file, 0..SMALL_FILE, lane, &source)?;
            rig.work();
            cond_resched();
        }
        rig.store.log.seal(Stream::Main);
        rig.commit();
        self.numbers.end += TURN;
        Ok((now() - started) / TURN as u64)
    }

    fn look_up(&mut self) -> Result<u64> {
        mean_time(|| {
            let number = self.numbers.start + self.random.below(self.numbers.len());
            find_hit(&self.rig, &File::new(number, 0, SMALL_FILE), 0..SMALL_FILE)
        })
    }

    /// Has the oldest segment culled.
    fn evict(&mut self) -> Result<u64> {
        let spent = |rig: &Rig| rig.store.common.metrics.latency(Timed::Evict).total;
        let before = spent(&self.rig);
        self.rig.medium.state.lock().space_to_free = Geometry::MAX.size().into();
        self.rig.commit();
        self.numbers.start += TURN;
        if self.rig.store.usage().objects != self.numbers.len() as u64 {
            return Err(ENODATA);
        }
        Ok((spent(&self.rig) - before) / TURN as u64)
    }
}

fn find_hit(rig: &Rig, file: &File, bytes: Range<u64>) -> Result {
    let run = rig.find(file).and_then(|object| object.cached_run(bytes));
    run.map(drop).ok_or(ENOENT)
}

fn measure_small_files(counts: [usize; 2]) -> Result {
    let report_both = |name, figures: [u64; 2]| {
        (counts.iter().zip(figures)).for_each(|(count, figure)| report(name, count, figure))
    };
    let mut crowds = [Crowd::new(counts[0])?, Crowd::new(counts[1])?];
    let memory = |crowd: &mut Crowd| {
        Ok(crowd.rig.store.usage().memory_index_bytes / crowd.numbers.len() as u64)
    };
    report_both("bytes_per_file", compare(&mut crowds, 1, memory)?);
    report_both("lookup_ns", compare(&mut crowds, TURNS, Crowd::look_up)?);
    // Each undoes the other, so that the number of files stays.
    let fill = |crowd: &mut Crowd| crowd.evict().and_then(|_| crowd.fill());
    report_both("fill_ns", compare(&mut crowds, TURNS, fill)?);
    let evict = |crowd: &mut Crowd| crowd.fill().and_then(|_| crowd.evict());
    report_both("evict_ns", compare(&mut crowds, TURNS, evict)?);

    let mut disks = crowds.map(|crowd| (crowd.rig.medium.clone(), crowd.numbers.len() as u64));
    let start = |(medium, files): &mut (Arc<Medium>, u64)| {
        Ok(start(medium, *files * SMALL_FILE)?.1 / *files)
    };
    report_both("start_ns", compare(&mut disks, STARTS, start)?);
    let data_read = disks.map(|(medium, _)| medium.state.lock().data_bytes_read as u64);
    report_both("start_data_bytes", data_read);
    Ok(())
}

/// The disk of a cache that was filled with `count` pieces of large files, each `len` long and at
/// the file and offset that `place` gives. Only the summaries are written: hashing the data of a
/// large cache would take hours, and the index is built from them just as it is from fills.
fn disk_with(count: u64, len: u32, place: impl Fn(u64) -> (u64, u64)) -> Result<Arc<Medium>> {
    let (mut rig, mut objects) = (thrifty_rig()?, Vec::new());
    for file in (0..LARGE_FILES).map(large_file) {
        let object = rig
            .store
            .index
            .ensure(rig.identity(&file), file.version())?;
        objects.push(object)?;
    }
    rig.commit();

    let geometry = Geometry::MAX;
    let entry = |index, position| {
        let (file, offset) = place(index);
        let object = &objects[file as usize];
        SummaryEntry {
            object: object.id,
            slot: object.slot,
            chunk: (offset / u64::from(CHUNK)) as u32,
            first_block: (offset % u64::from(CHUNK) / u64::from(BLOCK)) as u16,
            blocks: (len / BLOCK) as u16,
            position,
        }
    };
    // The rest is for the checksums and the summary.
    let per_segment = geometry.size() / 100 * 99 / len;
    let mut bytes = Bytes::zeros(BLOCK as usize)?;
    for (number, first) in (0..).zip((0..count).step_by(per_segment as usize)) {
        let mut entries = Vec::new();
        for (nth, index) in (0..per_segment).zip(first..count) {
            entries.push(entry(index, geometry.data_start() + nth * len))?;
        }
        let file =
            SimulatedDisk(rig.medium.clone()).open(FileName::Segment(number), Mode::Write)?;
        file.allocate(geometry.size().into())?;
        let (secret, sequence) = (rig.store.common.secret, rig.store.common.new_id());
        for (page, entries) in (0..).zip(entries.chunks(SummaryPage::CAPACITY)) {
            SummaryPage::encode(&mut bytes, secret, geometry, page, sequence, entries)
                .ok_or(EINVAL)?;
            let position = geometry.summary_position(page).ok_or(EINVAL)?;
            file.write(position.into(), &[&bytes])?;
        }
        cond_resched();
    }
    Ok(rig.medium.clone())
}

fn large_file(number: u64) -> File {
    File::new(number as usize, 0, 64 * GIB)
}

/// Reports what a TB would cost, from a cache of `bytes`.
fn measure_large_files(
    case: &str,
    bytes: u64,
    piece: u32,
    place: impl Fn(u64) -> (u64, u64),
) -> Result {
    let medium = disk_with(bytes / u64::from(piece), piece, place)?;
    let (rig, time) = start(&medium, bytes)?;
    let per_tb = |amount: u64| amount * (TB / MIB) / (bytes / MIB);
    let memory = rig.store.usage().memory_index_bytes;
    report("bytes_per_tb", case, per_tb(memory));
    report("start_ms_per_tb", case, per_tb(time) / 1_000_000);
    let read = medium.state.lock().segment_bytes_read;
    report("start_bytes_per_tb", case, per_tb(read as u64));
    Ok(())
}

/// The `index`th of every other block, so that no two join.
fn lone_block(index: u64) -> Range<u64> {
    2 * index * u64::from(BLOCK)..(2 * index + 1) * u64::from(BLOCK)
}

fn measure_hits(few: u64, many: u64) -> Result {
    let place = |index: u64| match index.checked_sub(few) {
        None => (0, lone_block(index).start),
        Some(index) => (1, lone_block(index).start),
    };
    let medium = disk_with(few + many, BLOCK, place)?;
    let (rig, _) = start(&medium, (few + many) * u64::from(BLOCK))?;
    let (mut files, mut random) = ([(large_file(0), few), (large_file(1), many)], Random(7));
    let times = compare(&mut files, TURNS, |(file, extents)| {
        mean_time(|| find_hit(&rig, file, lone_block(random.next() % *extents)))
    })?;
    report("hit_ns", few, times[0]);
    report("hit_ns", many, times[1]);
    Ok(())
}

#[kunit_tests(bench_scale)]
mod tests {
    use super::*;

    #[test]
    fn many_small_files() -> Result {
        measure_small_files([100_000, 1_000_000])
    }

    #[test]
    fn large_files() -> Result {
        const BYTES: u64 = 64 * GIB;
        // The default read-ahead of NFS.
        const PIECE: u32 = 128 << 10;
        for (case, readers) in [("1_reader", 1), ("16_readers", 16), ("64_readers", 64)] {
            let at_once = BYTES / LARGE_FILES / u64::from(PIECE) * readers;
            measure_large_files(case, BYTES, PIECE, |index| {
                let file = index / at_once * readers + index % readers;
                (file, index % at_once / readers * u64::from(PIECE))
            })?;
        }
        // An odd stride meets every piece once, and none after its neighbour.
        const SMALL_PIECE: u32 = 16 << 10;
        measure_large_files("scattered", 4 * GIB, SMALL_PIECE, |index| {
            (0, index * 162_013 * u64::from(SMALL_PIECE) % (4 * GIB))
        })
    }

    #[test]
    fn many_extents() -> Result {
        measure_hits(16, 200_000)
    }
}
