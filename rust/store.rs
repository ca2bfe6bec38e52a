// SPDX-License-Identifier: GPL-2.0

//! File data in a log of segment files, found through an index in memory.
//!
//! Any thread may look up, fill and read. One [`Writer`] decides all that changes the disk.
//! `Documentation/design.rst` follows a fill and a hit through the parts.
//!
//! Each part keeps its locks to itself, and calls only the parts that are listed after it here.
//! So locks nest in this order. None is held across I/O, or a copy or checksum of file data.
//!
//! 1. `log`: one log, then the queue of writes or the list of old copies
//! 2. `block_cache`, or the volumes of `tenants`
//! 3. `index`: a name's lock, then the pins, then the rest of `table`, then the volumes' numbers
//! 4. `segments`: their table, or one segment's state
//! 5. `policy`: the models, then one buffer, then one shard of the history; or the write budget

// The two paths through the store, and the thread that decides what changes on the disk.
pub(crate) mod fill;
pub(crate) mod read;
mod writer;

// The parts, and what wires them together.
mod block_cache;
pub(crate) mod index;
pub(crate) mod log;
mod parts;
pub(crate) mod policy;
mod segments;
mod stored;
mod table;
mod tenants;

// What they are built on.
pub(crate) mod disk;
mod error;
pub(crate) mod extent;
pub(crate) mod format;
pub(crate) mod health;
mod ids;
pub(crate) mod limits;
pub(crate) mod memory;
pub(crate) mod metrics;
mod object;
mod pending;

pub(crate) use disk::Source;
pub(crate) use error::{ReadError, Refusal};
pub(crate) use extent::by_chunk;
pub(crate) use fill::{Admitted, Candidate};
pub(crate) use index::{
    identity::{FileId, Version},
    Lookup,
};
pub(crate) use log::affinity;
pub(crate) use memory::gauge;
pub(crate) use object::{Name, Object};
pub(crate) use parts::Parts;
pub(crate) use stored::Stored;
pub(crate) use tenants::{
    pins::Pin,
    requests::{PathFilter, PinRequests, Selection, VolumeRequests},
    volume::{Mount, Volume},
};
pub(crate) use writer::{Opening, Progress, Writer};

use crate::platform::{now, prelude::*, Reclaimable, Signal, SECOND};
use disk::Disk;
use health::{Condition, Health};
use limits::Settings;
use metrics::Metrics;
use policy::types::Declined;

/// How much the store holds.
#[derive(Default)]
pub(crate) struct Usage {
    /// What the servers have been spared since the cache was made.
    pub(crate) total_hit_bytes: u64,
    pub(crate) total_hits: u64,
    pub(crate) objects: u64,
    pub(crate) segments: u64,
    pub(crate) cached_bytes: u64,
    pub(crate) pending_bytes: u64,
    pub(crate) pinned_bytes: u64,
    /// The part of the pinned files that is not cached.
    pub(crate) pinned_missing_bytes: u64,
    pub(crate) pinned_limit: u64,
    pub(crate) reserved_bytes: u64,
    pub(crate) bad_segments: u64,
    pub(crate) write_budget: u64,
    pub(crate) write_budget_used: u64,
    pub(crate) disk_bytes: u64,
    pub(crate) disk_limit: u64,
    pub(crate) memory_bytes: u64,
    pub(crate) memory_index_bytes: u64,
    pub(crate) memory_limit: u64,
}

/// One cache, as the rest of the module sees it.
pub(crate) struct Store<D: Disk>(Arc<Parts<D>>);

/// Keeps a store alive for a hit. If each file has its own, hits share no reference count.
pub(crate) trait Handle<D: Disk>: Clone + Send + 'static {
    fn store(&self) -> &Store<D>;
}

impl<D: Disk> Handle<D> for Arc<Store<D>> {
    fn store(&self) -> &Store<D> {
        self
    }
}

/// Lets `read`, which cannot name [`Store`], use a [`Handle`].
#[derive(Clone)]
struct Held<H>(H);

impl<D: Disk, H: Handle<D>> read::PartsRef<D> for Held<H> {
    fn parts(&self) -> &Parts<D> {
        &self.0.store().0
    }
}

impl<D: Disk> Store<D> {
    /// Opens the cache on `disk`, or makes one there. `on_cull` is called for each eviction.
    pub(crate) fn open(disk: D, settings: Settings, on_cull: fn()) -> Result<Opening<D>> {
        Opening::new(disk, settings, on_cull)
    }

    /// The store that a writer works for.
    pub(crate) fn of(writer: &Writer<D>) -> Result<Arc<Self>> {
        Ok(new_arc(Self(writer.parts().clone()))?)
    }

    pub(crate) fn name(&self, volume: &Volume, key: &[u8]) -> Name {
        self.0.index.name(volume, key)
    }

    /// The object of a file, whatever its version.
    pub(crate) fn find(&self, name: &Name) -> Option<Object> {
        self.0.index.find(name)
    }

    /// The object of exactly this version.
    pub(crate) fn find_version(&self, file: FileId<'_>, version: Version<'_>) -> Option<Object> {
        self.0.index.find_version(file, version)
    }

    /// Finds one version of a file, and drops any other.
    pub(crate) fn lookup(&self, file: FileId<'_>, version: Version<'_>) -> Lookup {
        self.0.index.lookup(file, version)
    }

    /// Drops whatever is stored of a file, and returns whether there was anything.
    pub(crate) fn invalidate(&self, file: FileId<'_>) -> bool {
        self.0.index.invalidate(file)
    }

    pub(crate) fn stored<'a>(&'a self, object: &'a Object) -> Stored<'a, D> {
        let parts = &*self.0;
        Stored { parts, object }
    }

    /// Fills `pages` from `offset` of the file, with zeros beyond its end. Then it tells `done` how
    /// that went, and when it ended. A read that fails has forgotten the bad blocks.
    pub(crate) fn read<H: Handle<D>>(
        handle: H,
        object: Object,
        offset: u64,
        pages: D::Pages,
        started: u64,
        mut done: impl FnMut(&H, &mut D::Pages, Result<(), ReadError>, u64) + Send + 'static,
    ) {
        let done =
            move |held: &Held<H>, pages: &mut _, result, ended| done(&held.0, pages, result, ended);
        read::start(Held(handle), object, offset, pages, started, done);
    }

    /// Records a miss, and says whether to ask for its data. `Ok(true)` means that the policy had
    /// no choice, so the data should not be dropped lightly either.
    pub(crate) fn admit(&self, miss: &Candidate<'_>) -> Result<bool, Declined> {
        miss.admit(&self.0)
    }

    /// Copies data that has come for one chunk, unless it is no longer wanted. It lies `from` bytes
    /// into `source`. Pass the result to [`Self::fill`].
    pub(crate) fn stage(
        &self,
        miss: &Candidate<'_>,
        source: &impl Source,
        from: usize,
    ) -> Result<Option<Admitted>, Refusal> {
        miss.stage(&self.0, source, from)
    }

    /// Adds staged data to a version of a file, and returns its object. From now on readers can have
    /// the data. `known` saves a search if the caller has the object.
    pub(crate) fn fill(
        &self,
        file: FileId<'_>,
        version: Version<'_>,
        known: Option<&Object>,
        data: &Admitted,
    ) -> Result<Object, Refusal> {
        fill::insert(&self.0, file, version, known, data)
    }

    pub(crate) fn pins(&self) -> PinRequests<'_, D> {
        PinRequests::new(&self.0)
    }

    pub(crate) fn volumes(&self) -> VolumeRequests<'_, D> {
        VolumeRequests::new(&self.0)
    }

    /// Changes the limits, unless the pinned files and the reserves would no longer fit.
    pub(crate) fn configure(&self, settings: Settings) -> Result {
        let parts = &*self.0;
        let size = settings.max_size();
        let lowered = size < parts.limits.settings().max_size();
        if lowered && parts.index.protected_bytes() > limits::pinned_limit(size) {
            return Err(ENOSPC);
        }
        parts.limits.set_settings(settings);
        parts.write_budget.set_limit(settings.write_budget);
        if parts.memory.set_limit(settings.memory) {
            parts.block_cache.trim();
        }
        parts.pending.request_sync();
        Ok(())
    }

    /// Waits until the limits hold and all changes so far are on the disk.
    pub(crate) fn sync(&self) -> Result {
        let (pending, health) = (&self.0.pending, self.health());
        let request = pending.request_sync();
        loop {
            let seen = pending.progress.count();
            let done = pending.is_answered(request);
            // A freeze can catch the writer in a commit, from where it answers nothing.
            let is_frozen = health.is(Condition::Frozen) && self.disk().is_frozen();
            if is_frozen || health.is_writer_stalled(now()) || done && health.is_failing() {
                return Err(EIO);
            }
            if done {
                return Ok(());
            }
            pending.progress.wait(seen, Some(SECOND))?;
        }
    }

    /// While it is suspended, the store takes no fills and leaves the disk alone.
    pub(crate) fn set_suspended(&self, is_suspended: bool) {
        self.health().set(Condition::Suspended, is_suspended);
        if is_suspended {
            // A sick disk must not keep the machine awake, and is reported elsewhere.
            _ = self.sync();
        } else {
            self.0.pending.work.raise();
        }
    }

    /// Lets the writer make a last commit and return. Nothing may use the store afterwards.
    pub(crate) fn finish(&self) {
        self.health().set(Condition::Finished, true);
        self.0.pending.request_sync();
    }

    pub(crate) fn usage(&self) -> Usage {
        let parts = &*self.0;
        let (memory, index) = (&parts.memory, &parts.index);
        let totals = parts.totals();
        Usage {
            total_hit_bytes: totals.hit_bytes,
            total_hits: totals.hits,
            objects: index.table().entries(),
            segments: parts.segments.count().into(),
            cached_bytes: index.extents.cached_bytes(),
            pending_bytes: parts.pending.uncommitted(),
            pinned_bytes: index.pins.bytes(),
            pinned_missing_bytes: index
                .pins
                .bytes()
                .saturating_sub(index.extents.pinned_bytes()),
            reserved_bytes: parts.limits.reserved(),
            bad_segments: parts.limits.bad_segments().into(),
            pinned_limit: limits::pinned_limit(parts.limits.disk_limit()),
            write_budget: parts.write_budget.limit(),
            write_budget_used: parts.write_budget.used(),
            disk_bytes: parts.limits.disk_bytes(),
            disk_limit: parts.limits.disk_limit(),
            memory_bytes: memory.used(),
            memory_index_bytes: memory.index.get(),
            memory_limit: memory.limit(),
        }
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    pub(crate) fn health(&self) -> &Health {
        &self.0.health
    }

    pub(crate) fn disk(&self) -> &D {
        &self.0.disk
    }

    /// Raised whenever a fill that was refused as [`Refusal::Busy`] is worth another try.
    pub(crate) fn progress(&self) -> &Signal {
        &self.0.pending.progress
    }
}

impl<D: Disk> Reclaimable for Store<D> {
    fn reclaimable(&self) -> usize {
        self.0.memory.blocks.get() as usize
    }

    fn reclaim(&self, bytes: usize) -> usize {
        self.0.block_cache.release(bytes)
    }
}
