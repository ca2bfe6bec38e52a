// SPDX-License-Identifier: GPL-2.0

//! The module's store with many threads at once, in the orders that `shuttle` picks from a seed.

#[path = "../../../rust"]
#[allow(dead_code, unused_imports, reason = "the rest of the module uses more")]
mod module {
    pub(crate) mod store;
    pub(crate) mod testing;
}
mod platform;

use module::{store, testing};
use platform::{machine, prelude::*, SECOND};
use shuttle::{
    self as runtime,
    rand::{thread_rng, Rng},
    scheduler::{PctScheduler, RandomScheduler, Scheduler},
    thread,
};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use store::{
    disk::{Disk, Job, Mode, Space, Task, Transfer},
    fill,
    format::{FileName, Holder, PathHashes, BLOCK},
    limits::{Settings, MIB, MIN_MEMORY},
    metrics::Count,
    policy::types::Lane,
    FileId, Mount, Parts, ReadError, Store, Writer,
};
use testing::{
    disk::{Medium, SimulatedDisk, SimulatedFile},
    rig::{filled, insert, open, settings, File},
};

const FILES: usize = 8;
const ACTIONS: usize = 16;
/// What is stored of each file. A few dozen fills make the cache evict.
const LEN: u64 = 256 << 10;

/// A simulated disk whose every job has a thread of its own.
#[derive(Clone)]
struct Threaded {
    medium: Arc<Medium>,
    /// Whether its cache is to have several logs.
    is_wide: bool,
    /// Under `std`'s lock, as `shuttle` runs one thread at a time and never switches within it.
    workers: Arc<std::sync::Mutex<std::vec::Vec<thread::JoinHandle<()>>>>,
}

impl Threaded {
    fn new() -> Self {
        Self {
            medium: Medium::new(0).unwrap(),
            is_wide: false,
            workers: Arc::default(),
        }
    }

    fn limits(&self, mib: u64) -> Settings {
        match self.is_wide {
            true => settings((mib + 4) * MIB, 4 * MIN_MEMORY),
            false => settings(mib * MIB, MIN_MEMORY),
        }
    }

    fn plain(&self) -> SimulatedDisk {
        SimulatedDisk(self.medium.clone())
    }

    fn spawn(&self, job: impl FnOnce(SimulatedDisk) + Send + 'static) {
        let disk = self.plain();
        let worker = thread::spawn(|| job(disk));
        self.workers.lock().unwrap().push(worker);
    }

    fn drain(&self) {
        let next = || self.workers.lock().unwrap().pop();
        std::iter::from_fn(next).for_each(|worker| worker.join().unwrap());
    }
}

impl Disk for Threaded {
    type File = SimulatedFile;
    type Pages = Bytes;

    fn open(&self, name: FileName, mode: Mode) -> Result<SimulatedFile> {
        self.plain().open(name, mode)
    }

    fn remove(&self, name: FileName) -> Result {
        self.plain().remove(name)
    }

    fn list(&self) -> Result<Vec<FileName>> {
        self.plain().list()
    }

    fn space(&self) -> Result<Space> {
        self.plain().space()
    }

    fn is_frozen(&self) -> bool {
        false
    }

    fn defer<J: Job>(&self, task: Task<J>) {
        self.spawn(|disk| disk.defer(task));
    }

    fn transfer<J: Job<Pages = Bytes>>(
        &self,
        task: Task<J>,
        transfers: Vec<Transfer<SimulatedFile>>,
        nowait: bool,
    ) {
        self.spawn(move |disk| disk.transfer(task, transfers, nowait));
    }
}

/// What all the runs of one test did, to show that they met what they are for.
#[derive(Default)]
struct PinTotals {
    hits: AtomicU64,
    evictions: AtomicU64,
    carried: AtomicU64,
    stops_checked: AtomicU64,
}

/// One version of a file, and the byte that fills it. Odd files are large, and even ones packed.
fn version_of(number: usize, version: usize) -> (File, u8) {
    let size = if number % 2 == 1 { MIB } else { LEN - 100 };
    (
        File::new(number, version, size),
        (1 + 2 * number + version) as u8,
    )
}

#[derive(Clone)]
struct Client {
    store: Arc<Store<Threaded>>,
    parts: Arc<Parts<Threaded>>,
    mount: Arc<Mount>,
    tally: Arc<PinTotals>,
}

impl Client {
    fn open(disk: &Threaded, tally: &Arc<PinTotals>) -> (Self, Box<Writer<Threaded>>) {
        let writer = open(disk.clone(), disk.limits(6)).unwrap();
        let (store, parts) = (Store::of(&writer).unwrap(), writer.parts().clone());
        if disk.is_wide {
            parts.limits.segments_per_log.store(3, Relaxed);
        }
        let mount = Arc::new(store.volumes().mount(b"volume", b"").unwrap());
        let tally = tally.clone();
        (
            Self {
                store,
                parts,
                mount,
                tally,
            },
            writer,
        )
    }

    fn identity<'a>(&'a self, file: &'a File) -> FileId<'a> {
        file.identity(&self.store, &self.mount)
    }

    fn fill(&self, file: &File, byte: u8) {
        let (store, source) = (&*self.parts, filled(byte, LEN as usize).unwrap());
        let lane = [Lane::Main, Lane::Probation][thread_rng().gen_range(0..2)];
        if let Ok(staged) = fill::stage(store, &source, 0, 0..LEN.min(file.size), file.size) {
            _ = insert(store, self.identity(file), file.version(), lane, &staged);
        }
    }

    /// Starts a hit, which may fail only because the data has gone.
    fn read(&self, file: &File, byte: u8) {
        let store = &self.parts;
        let Some(object) = store
            .index
            .find_version(self.identity(file), file.version())
        else {
            return;
        };
        let offset = thread_rng().gen_range(0..LEN / u64::from(BLOCK) - 2) * u64::from(BLOCK);
        let (pages, tally) = (
            filled(0xa5, 2 * BLOCK as usize).unwrap(),
            self.tally.clone(),
        );
        let done = move |_: &_, pages: &mut Bytes, result, _| match result {
            Ok(()) => {
                assert!(pages.iter().all(|&got| got == byte), "a wrong byte");
                tally.hits.fetch_add(1, Relaxed);
            }
            Err(error) => assert_eq!(error, ReadError::Gone),
        };
        store.logs.flush_assemblies(&object, &(0..LEN));
        Store::read(self.store.clone(), object, offset, pages, SECOND, done);
    }

    fn act(&self, disk: &Threaded) {
        let (mut random, store) = (thread_rng(), &self.parts);
        let number = random.gen_range(0..FILES);
        let (file, byte) = version_of(number, usize::from(random.gen_ratio(1, 8)));
        match random.gen_range(0..20) {
            0 => _ = store.index.invalidate(self.identity(&file)),
            1 if number % 4 == 0 => {
                _ = store.index.pin(
                    self.identity(&file),
                    file.version(),
                    Holder::default(),
                    PathHashes::NONE,
                )
            }
            2 | 3 => self.store.sync().unwrap(),
            4 => _ = self.store.configure(disk.limits(random.gen_range(5..8))),
            5..=12 => self.fill(&file, byte),
            _ => self.read(&file, byte),
        }
    }

    /// The bytes that each version of each file has in the cache.
    fn residents(&self) -> std::vec::Vec<u64> {
        let resident = |(file, _): (File, u8)| {
            let index = &self.parts.index;
            let object = index.find_version(self.identity(&file), file.version());
            object.map_or(0, |object| index.extents.resident(&object, 0..file.size))
        };
        (0..2 * FILES)
            .map(|index| resident(version_of(index / 2, index % 2)))
            .collect()
    }
}

/// Three clients, the writer and the disk's workers, until a stop. Then a restart.
fn run(tally: &Arc<PinTotals>, is_wide: bool) {
    machine::reset_random();
    machine::set_time(SECOND);
    let disk = Threaded {
        is_wide,
        ..Threaded::new()
    };
    let (client, mut writer) = Client::open(&disk, tally);
    let writer = thread::spawn(move || writer.run());
    let clients = [(); 3].map(|()| (client.clone(), disk.clone()));
    let clients =
        clients.map(|(own, disk)| thread::spawn(move || (0..ACTIONS).for_each(|_| own.act(&disk))));
    clients.into_iter().for_each(|own| own.join().unwrap());
    disk.drain();
    client.store.finish();
    writer.join().unwrap();
    disk.drain();

    let (usage, parts) = (client.store.usage(), &client.parts);
    let residents = client.residents();
    assert_eq!(usage.cached_bytes, residents.iter().sum::<u64>());
    assert_eq!((usage.pending_bytes, parts.memory.staging.get()), (0, 0));
    assert!(disk.medium.state.lock().used() <= usage.disk_limit);
    assert_eq!(parts.metrics.get(Count::IoErrors), 0);
    tally
        .evictions
        .fetch_add(parts.metrics.get(Count::EvictedSegments), Relaxed);
    tally
        .carried
        .fetch_add(parts.metrics.get(Count::CarriedBytes), Relaxed);

    let (again, _writer) = Client::open(&disk, &Arc::default());
    for (file, byte) in (0..2 * FILES).map(|index| version_of(index / 2, index % 2)) {
        again.read(&file, byte);
    }
    disk.drain();
    // A smaller cache evicts as it starts, and a segment that was evicted can come back.
    if again.parts.metrics.get(Count::EvictedSegments) == 0 {
        let mut both = residents.into_iter().zip(again.residents());
        assert!(
            both.all(|(before, after)| before <= after),
            "a stop lost data"
        );
        tally.stops_checked.fetch_add(1, Relaxed);
    }
}

fn config() -> shuttle::Config {
    let mut config = shuttle::Config::new();
    (config.stack_size, config.silence_warnings) = (1 << 20, true);
    config
}

fn explore(scheduler: impl Scheduler + 'static, is_wide: bool) {
    let tally = Arc::new(PinTotals::default());
    let shared = tally.clone();
    shuttle::Runner::new(scheduler, config()).run(move || run(&shared, is_wide));
    for count in [
        &tally.hits,
        &tally.evictions,
        &tally.carried,
        &tally.stops_checked,
    ] {
        assert!(count.load(Relaxed) > 0);
    }
}

#[test]
fn in_random_order() {
    explore(RandomScheduler::new_from_seed(1, 60), false);
}

/// Threads mostly run on until they block, so one can fall far behind the others.
#[test]
fn by_random_priority() {
    explore(PctScheduler::new_from_seed(1, 4, 60), false);
}

#[test]
fn with_several_logs_and_clean_segments() {
    explore(RandomScheduler::new_from_seed(2, 40), true);
    explore(PctScheduler::new_from_seed(2, 4, 40), true);
}

/// Slots and buckets come and go between the searches.
fn search_during_changes() {
    const KEPT: usize = 3;
    machine::reset_random();
    machine::set_time(SECOND);
    let disk = Threaded::new();
    let (client, _writer) = Client::open(&disk, &Arc::default());
    let file = |number| File::new(number, 0, 1);
    let add = move |client: &Client, number| {
        let (file, index) = (file(number), &client.parts.index);
        index
            .ensure(client.identity(&file), file.version(), 0)
            .unwrap()
    };
    let kept: std::vec::Vec<_> = (0..KEPT).map(|number| add(&client, number).id).collect();
    let other = client.clone();
    let changes = thread::spawn(move || {
        for number in KEPT..12 {
            add(&other, number);
            if number % 3 == 0 {
                other.parts.index.invalidate(other.identity(&file(number)));
            }
        }
        assert!(other.parts.index.table().set_limit(KEPT as u32));
        other.parts.index.truncate_objects();
    });
    for number in (0..KEPT).cycle().take(60) {
        let found = client.store.find(&client.identity(&file(number)).name);
        assert_eq!(found.map(|object| object.id), Some(kept[number]));
    }
    changes.join().unwrap();
    assert_eq!(client.store.usage().objects, KEPT as u64);
}

#[test]
fn a_file_is_found_while_others_come_and_go() {
    let scheduler = RandomScheduler::new_from_seed(1, 300);
    shuttle::Runner::new(scheduler, config()).run(search_during_changes);
}
