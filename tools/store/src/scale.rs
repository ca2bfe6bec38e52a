// SPDX-License-Identifier: GPL-2.0

//! What very large caches cost, on a disk that keeps no data.

use crate::driver::{median, seconds, Cache, Row, GIB};
use crate::generated::Population;
use crate::hollow::{HollowDisk, Zeros};
use crate::platform::machine;
use crate::store::{limits::MIB, metrics::Timed, Store, Writer};
use crate::testing::{rig::File, Random};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

const TB: f64 = 1e12;
const SMALL_FILE: u64 = 16 << 10;
/// The two sizes take turns, so that a busy host slows both alike.
const TURNS: usize = 9;
const HITS_PER_TURN: u64 = 20_000;

/// A full cache, in which each new segment takes the place of the oldest.
struct Full {
    cache: Cache<HollowDisk>,
    writer: Box<Writer<HollowDisk>>,
    population: Population,
    /// The extents that have been added since the start.
    added: u64,
    random: Random,
    index_bytes: f64,
    start_seconds: f64,
    start_reads: f64,
    start_bytes: f64,
}

impl Full {
    fn start(population: Population, memory: u64) -> Self {
        let (disk, mut opened) = (population.disk(), None);
        let start_seconds = seconds(|| {
            opened = Some(Cache::open(disk.clone(), population.full_size(), memory));
        });
        let (cache, writer) = opened.expect("it has been opened");
        let usage = cache.store.usage();
        assert_eq!(usage.cached_bytes, population.files * population.file_size);
        Self {
            cache,
            writer,
            population,
            added: 0,
            random: Random(1),
            index_bytes: usage.memory_index_bytes as f64,
            start_seconds,
            start_reads: disk.traffic.reads.load(Relaxed) as f64,
            start_bytes: disk.traffic.bytes_read.load(Relaxed) as f64,
        }
    }

    /// The seconds that it takes to find a random file, and to read a block of it.
    fn hit(&mut self) -> f64 {
        // The older half may have been evicted.
        let (half, store) = (self.population.extents() / 2, self.cache.store.clone());
        let hit = |_| {
            let (file, bytes) = self.population.extent(half + self.random.next() % half);
            let (object, pages) = (self.cache.object(&file), Zeros(4096));
            let done = |_: &_, _: &mut _, result, _| assert_eq!(result, Ok(()));
            Store::read(
                store.clone(),
                object,
                bytes.start,
                pages,
                machine::now(),
                done,
            );
        };
        seconds(|| (0..HITS_PER_TURN).for_each(hit)) / HITS_PER_TURN as f64
    }

    /// The seconds that it takes to store an extent, and to evict one.
    fn fill_and_evict(&mut self) -> (f64, f64) {
        let store = self.cache.store.clone();
        let evicting = || store.metrics().latency(Timed::Evict).total as f64 / 1e9;
        let count = 20_000u64.next_multiple_of(self.population.extents_per_segment());
        let (first, before) = (self.population.extents() + self.added, evicting());
        let fills = (first..first + count).map(|number| self.population.extent(number));
        let total = seconds(|| fill_all(&self.cache, &mut self.writer, fills));
        self.added += count;
        let evicted = evicting() - before;
        ((total - evicted) / count as f64, evicted / count as f64)
    }
}

fn fill_all(
    cache: &Cache<HollowDisk>,
    writer: &mut Writer<HollowDisk>,
    fills: impl Iterator<Item = (File, Range<u64>)>,
) {
    for (file, bytes) in fills {
        cache.fill(&file, bytes, &Zeros(0), |_| _ = writer.step(true));
    }
    writer.step(true);
}

/// Compares a cache with one of a tenth of its size. All figures are for each extent.
fn compare(name: &str, caches: &mut [Full; 2], rows: &mut Vec<Row>) {
    let turn = |full: &mut Full| {
        let (hit, (fill, eviction)) = (full.hit(), full.fill_and_evict());
        [hit, fill, eviction].map(|seconds| seconds * 1e6)
    };
    let turns: Vec<_> = (0..TURNS).map(|_| caches.each_mut().map(turn)).collect();
    let timed =
        |kind: usize| [0, 1].map(|size| median(turns.iter().map(|t| t[size][kind]).collect()));
    let mean = |kind: usize| {
        [0, 1].map(|size| turns.iter().map(|t| t[size][kind]).sum::<f64>() / TURNS as f64)
    };
    let each = |figure: fn(&Full) -> f64| {
        (caches.each_ref()).map(|full| figure(full) / full.population.extents() as f64)
    };
    for (what, [tenth, whole]) in [
        ("index bytes", each(|full| full.index_bytes)),
        (
            "start, reads a thousand",
            each(|full| full.start_reads * 1e3),
        ),
        ("start, bytes read", each(|full| full.start_bytes)),
        ("start, us", each(|full| full.start_seconds * 1e6)),
        ("hit, us", timed(0)),
        ("fill, us", timed(1)),
        // Segments are evicted many at a time, so most turns may have none.
        ("eviction, us", mean(2)),
    ] {
        rows.push((format!("{name}: {what}"), vec![whole], ""));
        rows.push((
            format!("{name}: {what}, over a tenth's"),
            vec![whole / tenth],
            "<= 1.5",
        ));
    }
}

fn small_files(rows: &mut Vec<Row>) {
    let population = |files| Population {
        files,
        file_size: SMALL_FILE,
    };
    // What the manual advises. Given more, the policy keeps a longer history.
    let advised = |files| Full::start(population(files), 80 * files + 120 * MIB);
    let per_file = |full: &Full| full.index_bytes / full.population.files as f64;
    let ample = per_file(&Full::start(population(10_000_000), 16 * GIB));
    let mut caches = [10_000_000, 100_000_000].map(advised);
    let name = "Index bytes a small file, of 10 million";
    rows.push((name.into(), vec![per_file(&caches[0])], "<= 64"));
    rows.push(("The same, with memory to spare".into(), vec![ample], ""));
    compare("100 million files", &mut caches, rows);
}

fn large_files(rows: &mut Vec<Row>) {
    let start = |terabytes: f64| {
        let (files, file_size) = ((terabytes * TB) as u64 / GIB, GIB);
        Full::start(Population { files, file_size }, 16 * GIB)
    };
    compare("30 TB", &mut [3.0, 30.0].map(start), rows);
}

/// The index's MiB for each TB, after `fills`.
fn footprint(fills: impl Iterator<Item = (File, Range<u64>)>) -> f64 {
    let (cache, mut writer) = Cache::open(HollowDisk::new(), 1024 * GIB, 4 * GIB);
    fill_all(&cache, &mut writer, fills);
    let usage = cache.store.usage();
    usage.memory_index_bytes as f64 / MIB as f64 * TB / usage.cached_bytes as f64
}

/// It turns off this thread's checksums.
pub(crate) fn measure(rows: &mut Vec<Row>) {
    // The default read-ahead of NFS.
    const WINDOW: u64 = 128 << 10;
    let turns = (0..GIB).step_by(WINDOW as usize).flat_map(|offset| {
        (0..64).map(move |number| (File::new(number, 0, GIB), offset..offset + WINDOW))
    });
    let name = "Index MiB a TB, 64 readers interleaved";
    rows.push((name.into(), vec![footprint(turns)], "<= 100"));

    // An odd stride meets every piece once, and none after its neighbour.
    let offsets = (0..4 * GIB / SMALL_FILE).map(|index| index * 162_013 * SMALL_FILE % (4 * GIB));
    let pieces = offsets.map(|offset| (File::new(0, 0, 4 * GIB), offset..offset + SMALL_FILE));
    let name = "Index MiB a TB, random 16 KiB pieces";
    rows.push((name.into(), vec![footprint(pieces)], ""));

    small_files(rows);
    large_files(rows);
}
