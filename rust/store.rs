// SPDX-License-Identifier: GPL-2.0

//! File data in a log of segment files, found through an index in memory.
//!
//! Any thread may look up, fill and read. One [`Writer`] does all that changes the disk.
//! `Documentation/design.rst` follows a fill and a hit through the parts.
//!
//! Locks nest in this order, and none is held across I/O or a copy or checksum of file data:
//!
//! 1. `assemblies`, then `log`
//! 2. `volumes`, then `catalog`
//! 3. an object's extents
//! 4. any one of `segments`, a segment's state, `policy`, `windows`, `checksums` and `settings`

mod assembly;
mod catalog;
mod checksums;
pub(crate) mod disk;
pub(crate) mod extents;
mod fill;
pub(crate) mod format;
pub(crate) mod gauge;
pub(crate) mod health;
mod index;
pub(crate) mod limits;
mod loads;

pub(crate) mod log;
pub(crate) mod metrics;
mod object;
mod policy;
mod reader;
pub(crate) mod run;
mod segment;

mod volumes;
mod windows;
mod writer;

pub(crate) use fill::{by_chunk, Refusal, Source, Staged};
pub(crate) use index::{Identity, Lookup, Version};
pub(crate) use object::{Name, Object};
pub(crate) use policy::Lane;
pub(crate) use reader::ReadError;
pub(crate) use volumes::{Mount, Volume};
pub(crate) use writer::Writer;

use crate::platform::{
    atomic::{Acquire, Atomic, Full, Relaxed},
    now,
    prelude::*,
    xxh64, KeyedHash, Reclaimable, Signal, SECOND,
};
use assembly::Assemblies;
use catalog::Catalog;
use checksums::ChecksumCache;
use disk::Disk;
use format::{Geometry, Secret};
use gauge::Gauge;
use health::Health;
use limits::{Budget, Settings};
use log::Log;
use metrics::Metrics;
use policy::Policy;
use segment::SegmentTable;

use volumes::Volumes;
use windows::Windows;

/// Gives the policy its tables.
struct Heap;

impl policy::Memory for Heap {
    type Array<T> = Vec<T>;

    fn array<T: Default>(len: usize) -> Option<Vec<T>> {
        let mut array = Vec::with_capacity(len).ok()?;
        (0..len).try_for_each(|_| array.push(T::default()).ok())?;
        Some(array)
    }
}

/// How much the store holds.
#[derive(Default)]
pub(crate) struct Usage {
    pub(crate) objects: u64,
    pub(crate) segments: u64,
    pub(crate) cached_bytes: u64,
    pub(crate) pending_bytes: u64,
    pub(crate) pinned_bytes: u64,
    pub(crate) pinned_limit: u64,
    pub(crate) disk_bytes: u64,
    pub(crate) disk_limit: u64,
    pub(crate) memory_bytes: u64,
    pub(crate) memory_index_bytes: u64,
    pub(crate) memory_limit: u64,
}

/// One cache.
pub(crate) struct Store<D: Disk> {
    pub(crate) disk: D,
    pub(crate) metrics: Metrics,
    pub(crate) health: Health,
    pub(crate) secret: Secret,
    hash: KeyedHash,
    /// For volumes, objects and segment sequence numbers alike.
    next_id: Atomic<u64>,
    /// Called for each segment that is evicted.
    on_cull: fn(),

    settings: Mutex<Settings>,
    /// `Settings::memory`, for the hot paths.
    memory_limit: Atomic<u64>,
    /// The writer's latest findings.
    disk_bytes: Atomic<u64>,
    disk_limit: Atomic<u64>,
    segment_size: Atomic<u32>,

    index_memory: Gauge,
    pub(crate) staging_memory: Arc<Gauge>,
    window_memory: Arc<Gauge>,
    pub(crate) checksum_memory: Arc<Gauge>,
    cached: Gauge,
    pinned: Gauge,
    uncommitted: Gauge,
    /// When the oldest uncommitted change was made, or 0.
    dirty_since: Atomic<u64>,
    syncs_requested: Atomic<u64>,
    syncs_done: Atomic<u64>,

    assemblies: Assemblies,
    pub(crate) log: Mutex<Log<D::File>>,
    volumes: Mutex<Volumes>,
    pub(crate) catalog: Mutex<Catalog>,
    segments: Mutex<SegmentTable<D::File>>,
    policy: Mutex<Policy<Heap>>,
    windows: Mutex<Windows>,
    window_loaded: Condvar,
    pub(crate) checksums: Mutex<ChecksumCache>,
    checksums_loaded: Condvar,

    /// Raised when the writer has something to do.
    work: Signal,
    /// Raised when the writer has done something, which may have made room.
    pub(crate) progress: Signal,
}

impl<D: Disk> Store<D> {
    fn new(disk: D, secret: Secret, settings: Settings, on_cull: fn()) -> Result<Arc<Self>> {
        let gauge = || new_arc(Gauge::new());
        let store = Self {
            disk,
            metrics: Metrics::new()?,
            health: Health::new(),
            secret,
            hash: KeyedHash::new(),
            next_id: Atomic::new(0),
            on_cull,
            memory_limit: Atomic::new(settings.memory),
            settings: new_mutex!(settings)?,
            disk_bytes: Atomic::new(0),
            disk_limit: Atomic::new(0),
            segment_size: Atomic::new(Geometry::MIN.size()),
            index_memory: Gauge::new(),
            staging_memory: gauge()?,
            window_memory: gauge()?,
            checksum_memory: gauge()?,
            cached: Gauge::new(),
            pinned: Gauge::new(),
            uncommitted: Gauge::new(),
            dirty_since: Atomic::new(0),
            syncs_requested: Atomic::new(0),
            syncs_done: Atomic::new(0),
            assemblies: Assemblies::new()?,
            log: new_mutex!(Log::new())?,
            volumes: new_mutex!(Volumes::new())?,
            catalog: new_mutex!(Catalog::new())?,
            segments: new_mutex!(SegmentTable::new())?,
            policy: new_mutex!(Policy::new())?,
            windows: new_mutex!(Windows::new())?,
            window_loaded: Condvar::new()?,
            checksums: new_mutex!(ChecksumCache::new())?,
            checksums_loaded: Condvar::new()?,
            work: Signal::new()?,
            progress: Signal::new()?,
        };
        Ok(new_arc(store)?)
    }

    fn budget(&self) -> Budget {
        Budget::new(self.memory_limit.load(Relaxed))
    }

    pub(crate) fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// Runs something that may change the size of the policy's tables.
    fn resizing_policy<T>(&self, action: impl FnOnce(&mut Policy<Heap>) -> T) -> T {
        self.index_memory
            .track(&mut *self.policy.lock(), Policy::memory, action)
    }

    /// Has a commit follow a change, which must already be where the writer will find it.
    fn mark_dirty(&self, bytes: u64) {
        self.uncommitted.add(bytes);
        if self.dirty_since.cmpxchg(0, now(), Full).is_ok() {
            self.work.raise();
        }
    }

    /// Asks the writer to apply the limits and commit, and returns the request's number.
    fn request_sync(&self) -> u64 {
        let request = self.syncs_requested.fetch_add(1, Full) + 1;
        self.work.raise();
        request
    }

    /// Waits until the limits hold and all changes so far are on the disk.
    pub(crate) fn sync(&self) -> Result {
        let request = self.request_sync();
        loop {
            let seen = self.progress.count();
            let done = self.syncs_done.load(Acquire) >= request;
            if self.health.is_writer_stalled(now()) || done && self.health.is_failing() {
                return Err(EIO);
            }
            if done {
                return Ok(());
            }
            self.progress.wait(seen, Some(SECOND))?;
        }
    }

    /// Changes the limits, unless the pinned files would no longer fit.
    pub(crate) fn configure(&self, settings: Settings) -> Result {
        let lowered = settings.max_size() < self.settings.lock().max_size();
        if lowered && self.pinned.get() > limits::pinned_limit(settings.max_size()) {
            return Err(ENOSPC);
        }
        *self.settings.lock() = settings;
        if self.memory_limit.xchg(settings.memory, Relaxed) != settings.memory {
            self.reclaim(usize::MAX);
        }
        self.request_sync();
        Ok(())
    }

    /// Lets the writer make a last commit and return. Nothing may use the store afterwards.
    pub(crate) fn finish(&self) {
        self.health.set(health::Condition::Finished, true);
        self.request_sync();
    }

    /// Lets the writer go on after a suspend.
    pub(crate) fn wake_writer(&self) {
        self.work.raise();
    }

    pub(crate) fn usage(&self) -> Usage {
        let disk_limit = self.disk_limit.load(Relaxed);
        let objects = self.catalog.lock().objects().into();
        let segments = self.segments.lock().count().into();
        let index = self.index_memory.get();
        Usage {
            objects,
            segments,
            cached_bytes: self.cached.get(),
            pending_bytes: self.uncommitted.get(),
            pinned_bytes: self.pinned.get(),
            pinned_limit: limits::pinned_limit(disk_limit),
            disk_bytes: self.disk_bytes.load(Relaxed),
            disk_limit,
            memory_bytes: index + self.staging_memory.get() + self.reclaimable() as u64,
            memory_index_bytes: index,
            memory_limit: self.memory_limit.load(Relaxed),
        }
    }
}

impl<D: Disk> Reclaimable for Store<D> {
    fn reclaimable(&self) -> usize {
        (self.window_memory.get() + self.checksum_memory.get()) as usize
    }

    fn reclaim(&self, bytes: usize) -> usize {
        let released = self.windows.lock().release(bytes);
        released
            + self
                .checksums
                .lock()
                .release(bytes.saturating_sub(released))
    }
}
