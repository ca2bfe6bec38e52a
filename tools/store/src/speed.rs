// SPDX-License-Identifier: GPL-2.0

//! The store's speed on real files, beside fio's on the same disk.

use crate::driver::{median, seconds, Cache, Row, GIB};
use crate::platform::{machine, prelude::Bytes, SECOND};
use crate::real_disk::RealDisk;
use crate::store::{self, disk::Disk, limits::MIB, read, Object, Store};
use crate::testing::{
    disk::{Medium, SimulatedDisk},
    rig::{filled, File},
};
use serde_json::Value;
use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::sync::{mpsc, Arc};
use std::{fs, thread};

pub(crate) type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// What is written and read on the real disk, in each round.
const DATA: u64 = 512 * MIB;
const ROUNDS: usize = 7;
/// The hits of 1 MiB that are under way at once, and the most writes of 2 MiB that the store has.
const READ_DEPTH: usize = 16;
const WRITE_DEPTH: usize = 128;
const SMALL_FILE: u64 = 16 << 10;

/// A thread's own count of references to the store, as each open file has in the module.
struct Own<D: Disk>(Arc<Store<D>>);

impl<D: Disk> read::Handle<D> for Arc<Own<D>> {
    fn store(&self) -> &Store<D> {
        &self.0
    }
}

impl Cache<RealDisk> {
    fn fill_whole(&self, file: &File, source: &Bytes) {
        let wait = |seen| {
            _ = self
                .store
                .common
                .pending
                .progress
                .wait(seen, Some(SECOND / 10))
        };
        store::by_chunk(0..file.size).for_each(|bytes| self.fill(file, bytes, source, wait));
    }

    /// Reads the first `len` bytes at each place, with `depth` hits under way.
    fn hit_each(&self, places: impl Iterator<Item = (Object, u64)>, len: u64, depth: usize) {
        let (own, (free, buffers)) = (Arc::new(Own(self.store.clone())), mpsc::channel());
        (0..depth).for_each(|_| _ = free.send(filled(0, len as usize).ok()));
        let next = || buffers.recv().ok().flatten().expect("every hit succeeds");
        for (object, offset) in places {
            let free = free.clone();
            let done = move |_: &_, pages: &mut Bytes, result: std::result::Result<(), _>, _| {
                _ = free.send(result.ok().map(|()| std::mem::take(pages)));
            };
            read::start(own.clone(), object, offset, next(), machine::now(), done);
        }
        (0..depth).for_each(|_| drop(next()));
    }
}

/// Runs `action` with a new cache and its writer, and removes the cache afterwards.
fn with_cache<T>(directory: &Path, action: impl FnOnce(&Cache<RealDisk>) -> T) -> Result<T> {
    let place = directory.join("bench-store");
    fs::create_dir(&place).map_err(|error| format!("{}: {error}", place.display()))?;
    let (cache, mut writer) = Cache::open(RealDisk::new(&place), 4 * GIB, 2 * GIB);
    let writer = thread::spawn(move || writer.run());
    let result = action(&cache);
    cache.store.finish();
    writer.join().map_err(|_| "the writer has panicked")?;
    fs::remove_dir_all(place)?;
    Ok(result)
}

fn on_threads(count: usize, action: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        for index in 0..count {
            let action = &action;
            scope.spawn(move || {
                machine::set_cpu(index);
                action(index);
            });
        }
    });
}

/// The seconds that storing and committing [`DATA`] takes on so many threads, and then reading it.
fn large_files(directory: &Path, threads: usize) -> Result<(f64, f64)> {
    let source = filled(1, MIB as usize).expect("there is memory");
    let file = |number| File::new(number, 0, DATA / threads as u64);
    with_cache(directory, |cache| {
        let filling = seconds(|| {
            on_threads(threads, |number| cache.fill_whole(&file(number), &source));
            cache.store.sync().expect("the disk works");
        });
        let places = (0..threads)
            .map(|number| cache.object(&file(number)))
            .flat_map(|object| {
                let offsets = (0..object.size()).step_by(MIB as usize);
                offsets.map(move |offset| (object, offset))
            });
        (filling, seconds(|| cache.hit_each(places, MIB, READ_DEPTH)))
    })
}

/// The rate of hits from memory on two threads over that on one: in different segments, and in
/// the same.
fn scaling_of_hits(directory: &Path) -> Result<[f64; 2]> {
    const FILES: usize = 4096;
    const PASSES: usize = 16;
    let source = filled(1, SMALL_FILE as usize).expect("there is memory");
    with_cache(directory, |cache| {
        let files = (0..2 * FILES).map(|number| File::new(number, 0, SMALL_FILE));
        files
            .clone()
            .for_each(|file| cache.fill_whole(&file, &source));
        cache.store.sync().expect("the disk works");
        let objects: Vec<_> = files.map(|file| cache.object(&file)).collect();
        [(FILES, 1), (1, 2)].map(|(offset, step)| {
            let hits = |thread: usize| {
                let own = objects[thread * offset..].iter().step_by(step).take(FILES);
                let places = own.cycle().take(PASSES * FILES);
                cache.hit_each(places.map(|object| (*object, 0)), SMALL_FILE, 1);
            };
            on_threads(2, hits);
            2.0 * seconds(|| on_threads(1, hits)) / seconds(|| on_threads(2, hits))
        })
    })
}

/// The rate of fills on two threads over that on one, while staging has room. No disk and no
/// worker takes part.
fn scaling_of_fills() -> f64 {
    const EACH: u64 = 24 * MIB;
    let source = filled(1, MIB as usize).expect("there is memory");
    let turn = |threads| {
        let disk = SimulatedDisk(Medium::new(0).expect("there is memory"));
        let (cache, _writer) = Cache::open(disk, 64 * GIB, 2 * GIB);
        let fill = |number| {
            let (file, wait) = (File::new(number, 0, EACH), |_| panic!("staging is full"));
            store::by_chunk(0..EACH).for_each(|bytes| cache.fill(&file, bytes, &source, wait));
        };
        seconds(|| on_threads(threads, fill))
    };
    median((0..31).map(|_| 2.0 * turn(1) / turn(2)).collect())
}

/// The seconds that fio takes to write [`DATA`], and then to read it.
fn fio(directory: &Path) -> Result<(f64, f64)> {
    let file = directory.join("bench-store.fio");
    let run = |direction: &str, block: &str, depth: usize| -> Result<f64> {
        let output = Command::new("fio")
            .args([
                "--name=store",
                "--direct=1",
                "--ioengine=libaio",
                "--end_fsync=1",
            ])
            .args([format!("--rw={direction}"), format!("--bs={block}")])
            .args([format!("--size={DATA}"), format!("--iodepth={depth}")])
            .args([
                "--output-format=json".as_ref(),
                "--filename".as_ref(),
                file.as_os_str(),
            ])
            .output()
            .map_err(|error| format!("cannot run fio: {error}"))?;
        let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let milliseconds = report["jobs"][0][direction]["runtime"].as_f64();
        let failure = || format!("fio failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(milliseconds
            .filter(|_| output.status.success())
            .ok_or_else(failure)?
            / 1000.0)
    };
    let times = (
        run("write", "2M", WRITE_DEPTH)?,
        run("read", "1M", READ_DEPTH)?,
    );
    fs::remove_file(file)?;
    Ok(times)
}

pub(crate) fn measure(directory: &Path) -> Result<Vec<Row>> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let (fio, one, two) = (
            fio(directory)?,
            large_files(directory, 1)?,
            large_files(directory, 2)?,
        );
        let [apart, together] = scaling_of_hits(directory)?;
        let rate = |seconds: f64| (DATA / MIB) as f64 / seconds;
        rounds.push([
            ("Large hits, MiB/s", rate(one.1), ""),
            ("Large hits, over fio", fio.1 / one.1, ">= 0.9"),
            ("Fills, MiB/s", rate(one.0), ""),
            ("Fills, over fio", fio.0 / one.0, ">= 0.8"),
            ("Fills, 2 threads over 1", one.0 / two.0, ">= 1.8"),
            ("The same, as far as staging", scaling_of_fills(), ">= 1.8"),
            ("Hits from memory, 2 threads over 1", apart, ">= 1.8"),
            ("The same, within one segment", together, ">= 1.8"),
        ]);
    }
    let row = |index: usize| {
        let (work, _, target) = rounds[0][index];
        let figures = rounds.iter().map(|round| round[index].1).collect();
        (work.into(), figures, target)
    };
    Ok((0..rounds[0].len()).map(row).collect())
}
