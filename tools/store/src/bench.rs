// SPDX-License-Identifier: GPL-2.0

//! `bench-store DIRECTORY [JSON]`: the module's store on real files, beside fio on the same disk.

mod hollow;
#[path = "../../../rust"]
#[allow(dead_code, unused_imports, reason = "the rest of the module uses more")]
mod module {
    pub(crate) mod store;
    pub(crate) mod testing;
}
mod platform;
mod real_disk;

use hollow::{HollowDisk, Zeros};
use module::{store, testing};
use platform::{machine, prelude::Bytes, SECOND};
use real_disk::RealDisk;
use serde_json::{json, Value};
use std as runtime;
use std::error::Error;
use std::ops::Range;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::{atomic::Ordering::Relaxed, mpsc, Arc};
use std::time::Instant;
use std::{env, fs, thread};
use store::{
    disk::Disk, fill, limits::MIB, read, Lane, Mount, Object, Refusal, Source, Store, Writer,
};
use testing::rig::{filled, settings, File};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const GIB: u64 = 1024 * MIB;
/// What is written and read on the real disk, in each round.
const DATA: u64 = 512 * MIB;
const ROUNDS: usize = 3;
/// The hits of 1 MiB that are under way at once, and the most writes of 2 MiB that the store has.
const READ_DEPTH: usize = 16;
const WRITE_DEPTH: usize = 128;
const SMALL_FILE: u64 = 16 << 10;

/// A store and one volume.
struct Cache<D: Disk> {
    store: Arc<Store<D>>,
    mount: Mount,
}

/// A thread's own count of references to the store, as each open file has in the module.
struct Own<D: Disk>(Arc<Store<D>>);

impl<D: Disk> read::Handle<D> for Arc<Own<D>> {
    fn store(&self) -> &Store<D> {
        &self.0
    }
}

impl<D: Disk> Cache<D> {
    fn open(disk: D, size: u64, memory: u64) -> (Self, Writer<D>) {
        let writer = Writer::open(disk, settings(size, memory), || ()).expect("the cache opens");
        let store = writer.store().clone();
        let mount = store.mount(b"volume", b"").expect("there is room");
        (Self { store, mount }, writer)
    }

    /// Calls `wait` for as long as there is no room in memory.
    fn fill(
        &self,
        file: &File,
        bytes: Range<u64>,
        source: &impl Source,
        mut wait: impl FnMut(u64),
    ) {
        let (store, identity) = (&*self.store, file.identity(&self.store, &self.mount));
        store.policy.admit(&identity.name, bytes.clone(), false);
        loop {
            let seen = store.common.pending.progress.count();
            let staged = fill::stage(store, source, 0, bytes.clone(), file.size);
            let insert =
                |staged| fill::insert(store, identity, file.version(), None, Lane::Main, &staged);
            match staged.and_then(insert) {
                Err(Refusal::Busy) => wait(seen),
                result => return drop(result.expect("the fill is stored")),
            }
        }
    }

    fn object(&self, file: &File) -> Arc<Object> {
        let name = file.identity(&self.store, &self.mount).name;
        let object = self.store.index.find_version(&name, file.version());
        object.expect("the file is cached")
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
    fn hit_each(&self, places: impl Iterator<Item = (Arc<Object>, u64)>, len: u64, depth: usize) {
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
    let (cache, writer) = Cache::open(RealDisk::new(&place), 4 * GIB, 2 * GIB);
    let writer = thread::spawn(|| writer.run());
    let result = action(&cache);
    cache.store.finish();
    writer.join().map_err(|_| "the writer has panicked")?;
    fs::remove_dir_all(place)?;
    Ok(result)
}

fn seconds(action: impl FnOnce()) -> f64 {
    let started = Instant::now();
    action();
    started.elapsed().as_secs_f64()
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
                offsets.map(move |offset| (object.clone(), offset))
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
                cache.hit_each(places.map(|object| (object.clone(), 0)), SMALL_FILE, 1);
            };
            on_threads(2, hits);
            2.0 * seconds(|| on_threads(1, hits)) / seconds(|| on_threads(2, hits))
        })
    })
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

/// The index's bytes and the reads of a start, after `fills` on a disk that keeps no data.
fn footprint(fills: impl Iterator<Item = (File, Range<u64>)> + Send) -> (f64, f64) {
    let open = |disk: &HollowDisk| Cache::open(disk.clone(), 1024 * GIB, 4 * GIB);
    let measure = || {
        let disk = HollowDisk::new();
        let (cache, mut writer) = open(&disk);
        for (file, bytes) in fills {
            cache.fill(&file, bytes, &Zeros(0), |_| _ = writer.step(true));
        }
        writer.step(true);
        drop((cache, writer));
        let before = disk.traffic.reads.load(Relaxed);
        let memory = open(&disk).0.store.usage().memory_index_bytes;
        (
            memory as f64,
            (disk.traffic.reads.load(Relaxed) - before) as f64,
        )
    };
    // A hollow disk turns off its thread's checksums.
    thread::scope(|scope| scope.spawn(measure).join().expect("the disk cannot fail"))
}

/// Each figure with its target, if it has one.
fn measure(directory: &Path) -> Result<Vec<(&'static str, f64, &'static str)>> {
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
            ("Hits from memory, 2 threads over 1", apart, ">= 1.8"),
            ("The same, within one segment", together, ">= 1.8"),
        ]);
    }
    let mut median = |row: usize| {
        rounds.sort_by(|left, right| left[row].1.total_cmp(&right[row].1));
        rounds[ROUNDS / 2][row]
    };
    let mut rows: Vec<_> = (0..7).map(&mut median).collect();

    const FILES: usize = 1_000_000;
    let (memory, reads) = footprint((0..FILES).map(|number| (File::new(number, 0, 200), 0..200)));
    rows.push((
        "Index bytes a small file, of a million",
        memory / FILES as f64,
        "<= 64",
    ));
    rows.push(("Reads to start with those", reads, ""));

    // The default read-ahead of NFS.
    const PIECE: u64 = 128 << 10;
    const READERS: usize = 64;
    let turns = (0..GIB).step_by(PIECE as usize).flat_map(|offset| {
        (0..READERS).map(move |number| (File::new(number, 0, GIB), offset..offset + PIECE))
    });
    let (memory, reads) = footprint(turns);
    let terabytes = (READERS as u64 * GIB) as f64 / 1e12;
    rows.push((
        "Index MiB a TB, 64 readers interleaved",
        memory / MIB as f64 / terabytes,
        "<= 100",
    ));
    rows.push(("Reads a TB to start with those", reads / terabytes, ""));
    Ok(rows)
}

fn run() -> Result {
    let mut arguments = env::args_os().skip(1);
    let directory = arguments
        .next()
        .ok_or("usage: bench-store DIRECTORY [JSON]")?;
    let rows = measure(directory.as_ref())?;
    println!("{:42}{:>10}  Target", "Work", "Figure");
    for (work, figure, target) in &rows {
        println!("{work:42}{figure:10.2}  {target}");
    }
    let object = |(work, figure, target)| json!({"work": work, "figure": figure, "target": target});
    let json: Value = rows.into_iter().map(object).collect();
    Ok(arguments
        .next()
        .map_or(Ok(()), |path| fs::write(path, format!("{json:#}\n")))?)
}

fn main() -> ExitCode {
    let report = |error| eprintln!("bench-store: {error}");
    run()
        .map_err(report)
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
