// SPDX-License-Identifier: GPL-2.0

//! The parts of a running cache, in the order in which they start and stop.

use super::{
    config::Config,
    current::{Current, Transition},
    plan::Plan,
};
use crate::{
    backend::{Backend, Cache, CacheSlot, QUEUES},
    disk::LocalDisk,
    store::{Store, Writer},
    sys::{
        errno::Cause,
        file,
        fscache::{Claim, Registration},
        last_error::{explain, Explanation},
        location::Location,
        memory::{no_fs_scope, Shrinker},
        superblocks::Superblock,
        thread::Thread,
    },
};
use kernel::{prelude::*, sync::Arc};

/// The log of changes may take this part of `memory`. Staging has it after the start.
const CHANGE_LOG_DIVISOR: u64 = 4;

fn resume_open_files() {
    let resume = |all: KVVec<Superblock>| all.iter().try_for_each(Superblock::resume_open_files);
    if let Err(error) = Superblock::list().and_then(resume) {
        pr_warn!(
            "cannot find the files that are open: {}; they are cached from their next open\n",
            format_args!("{}", Cause(error))
        );
    }
}

/// The cache and its threads. Dropping this commits, and ends them.
struct Workers {
    cache: Arc<Cache>,
    writer: Option<Thread>,
    feeders: [Option<Thread>; QUEUES],
    _shrinker: Shrinker<Store<LocalDisk>>,
}

impl Workers {
    fn spawn(cache: &Arc<Cache>, mut writer: KBox<Writer<LocalDisk>>) -> Result<Self> {
        let mut this = Self {
            _shrinker: Shrinker::register(c"larder", cache.store.clone())?,
            cache: cache.clone(),
            writer: None,
            feeders: Default::default(),
        };
        this.writer = Some(Thread::spawn(c"larder-write", move || writer.run())?);
        for (queue, feeder) in this.feeders.iter_mut().enumerate() {
            let fed = cache.clone();
            *feeder = Some(Thread::spawn(c"larder-fill", move || {
                fed.backlog.run(queue, fed.store.progress());
            })?);
        }
        Ok(this)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.cache.backlog.close();
        self.feeders = Default::default();
        self.cache.store.disk().drain();
        self.cache.store.finish();
        self.writer = None;
    }
}

/// Lets the filesystem be unmounted as soon as the cache has stopped.
struct Closer;

impl Drop for Closer {
    fn drop(&mut self) {
        file::finish_closing();
    }
}

/// A registered backend, and its cache once that has been read. Dropping this stops both.
pub(super) struct Running {
    current: Arc<Current>,
    slot: Arc<CacheSlot>,
    registration: Option<Registration<Backend>>,
    workers: Option<Workers>,
    /// Last, so that it comes after the store's own files.
    _closer: Closer,
}

impl Running {
    /// From now on changes to files are noted. Reads go to the servers until [`Self::serve`].
    pub(super) fn register(plan: &Plan, claim: Claim, current: &Arc<Current>) -> Result<Self> {
        let slot = CacheSlot::new(plan.settings.memory / CHANGE_LOG_DIVISOR)?;
        let registration = Registration::new(claim, Backend::new(slot.clone())?)?;
        resume_open_files();
        Ok(Self {
            current: current.clone(),
            slot,
            registration: Some(registration),
            workers: None,
            _closer: Closer,
        })
    }

    /// Starts the threads, and begins to serve reads from the store that `writer` has loaded.
    pub(super) fn serve(&mut self, plan: &Plan, writer: KBox<Writer<LocalDisk>>) -> Result {
        let writes = self.slot.writes.clone();
        let cache = Cache::new(Store::of(&writer)?, writes, plan.config.settle)?;
        (cache.members).configure(plan.config.group, plan.settings.quota);
        self.workers = Some(Workers::spawn(&cache, writer)?);
        self.slot.fill(&cache)?;

        let usage = cache.store.usage();
        pr_info!(
            "caching in {}: {} files and {} MiB found, up to {} MiB\n",
            plan.config.dir.as_str(),
            usage.objects,
            usage.cached_bytes >> 20,
            usage.disk_limit >> 20
        );
        self.current.end_start(cache);
        Ok(())
    }

    fn cache(&self) -> Result<&Cache> {
        Ok(&self.workers.as_ref().ok_or(ENODEV)?.cache)
    }

    /// Whether `location`, which `dir` names now, is not where the cache is.
    pub(super) fn must_move(&self, config: &Config, location: &Location) -> bool {
        let is_elsewhere = |cache: &&Cache| !cache.store.disk().dir.is_at(location);
        let Some(cache) = self.cache().ok().filter(is_elsewhere) else {
            return false;
        };
        pr_info!(
            "{} is another directory now; leaving {} MiB in the old one\n",
            config.dir.as_str(),
            cache.store.usage().disk_bytes >> 20
        );
        true
    }

    /// An error means that nothing has changed.
    pub(super) fn reconfigure(&self, config: &Config) -> Result<(), Explanation> {
        no_fs_scope!();
        let (cache, settings) = (self.cache()?, config.settings()?);
        // A segment that is still only in memory has the old cache's size. Finding room for it in a
        // much smaller one would evict most of what that could keep.
        if (1..cache.store.usage().disk_limit).contains(&settings.size) {
            _ = cache.store.sync();
        }
        cache.store.configure(settings).map_err(|error| {
            explain!(error, "cannot lower size: the pinned files and the reserves would not fit; release some first")
        })?;
        cache.settle.set_seconds(config.settle);
        cache.members.configure(config.group, settings.quota);
        Ok(())
    }

    /// Waits until the cache is within its limits.
    pub(super) fn await_limits(&self) -> Result {
        no_fs_scope!();
        self.cache()?.store.sync()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        no_fs_scope!();
        self.current.stop_requests(Transition::EndingReads);
        // This waits for reads and fills, which need the workers.
        self.registration = None;
        self.current.stop_requests(Transition::Closing);
        self.workers = None;
        self.current.release_cache();
    }
}
