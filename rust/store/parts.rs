// SPDX-License-Identifier: GPL-2.0

//! The parts of one cache, wired together.

use super::{
    block_cache::BlockCache,
    disk::Disk,
    error::ReadError,
    format::{FileName, Secret, State, Totals},
    health::Health,
    ids::Ids,
    index::Index,
    limits::{Limits, Settings},
    log::Logs,
    memory::Memory,
    metrics::{Count, Flow, Metrics},
    pending::Pending,
    policy::Policy,
    segments::{segment::Segment, Segments},
    tenants::{volumes::Volumes, write_budget::WriteBudget},
};
use crate::platform::{prelude::*, Cause};

/// Each part holds references only to the parts that it calls.
pub(crate) struct Parts<D: Disk> {
    pub(crate) logs: Logs<D>,
    pub(crate) block_cache: Arc<BlockCache>,
    pub(crate) volumes: Volumes,
    pub(crate) index: Arc<Index>,
    pub(crate) segments: Arc<Segments<D::File>>,
    pub(crate) policy: Arc<Policy>,
    pub(crate) write_budget: Arc<WriteBudget>,
    pub(crate) limits: Arc<Limits>,
    pub(crate) memory: Arc<Memory>,
    pub(crate) health: Arc<Health>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) pending: Arc<Pending>,
    pub(crate) ids: Arc<Ids>,
    pub(crate) secret: Secret,
    /// The hits before this start.
    earlier_totals: Totals,
    pub(crate) disk: Arc<D>,
}

impl<D: Disk> Parts<D> {
    #[inline(never)]
    pub(crate) fn new(
        disk: D,
        secret: Secret,
        settings: Settings,
        state: &State,
    ) -> Result<Arc<Self>> {
        let disk = new_arc(disk)?;
        let ids = new_arc(Ids::new())?;
        let pending = new_arc(Pending::new()?)?;
        let metrics = new_arc(Metrics::new()?)?;
        let health = new_arc(Health::new()?)?;
        let limits = new_arc(Limits::new(settings)?)?;
        let memory = new_arc(Memory::new(settings.memory)?)?;
        let write_budget = new_arc(WriteBudget::new(
            &metrics,
            settings.write_budget,
            state.budget_use,
        )?)?;
        let policy = Policy::new(&memory, &write_budget)?;
        let segments = Segments::new(secret, &ids, &memory, &policy)?;
        let index = Index::new(secret, &ids, &limits, &memory, &metrics, &pending, &policy)?;
        Ok(new_arc(Self {
            logs: Logs::new(
                &disk, &health, &index, &limits, &memory, &metrics, &pending, &segments,
            )?,
            block_cache: BlockCache::new(&memory)?,
            volumes: Volumes::new(secret, &ids, &limits, &pending)?,
            index,
            segments,
            policy,
            write_budget,
            limits,
            memory,
            health,
            metrics,
            pending,
            ids,
            secret,
            earlier_totals: state.totals,
            disk,
        })?)
    }

    pub(crate) fn totals(&self) -> Totals {
        let (bytes, hits) = self.metrics.flows.get(Flow::Hit);
        Totals {
            hit_bytes: self.earlier_totals.hit_bytes.saturating_add(bytes),
            hits: self.earlier_totals.hits.saturating_add(hits),
        }
    }

    /// Counts and logs a failed read of a segment, unless its eviction explains that.
    pub(crate) fn note_read_error(
        &self,
        segment: &Segment<D::File>,
        error: ReadError,
    ) -> ReadError {
        if !matches!(error, ReadError::Checksum(_) | ReadError::Io(_)) {
            return error;
        }
        let Some(file) = segment.file_number().map(FileName::Segment) else {
            return ReadError::Gone;
        };
        let (metrics, health) = (&self.metrics, &self.health);
        if let ReadError::Io(cause) = error {
            metrics.add(Count::IoErrors, 1);
            if health.read_errors.allows() {
                pr_warn!(
                    "cannot read the cache's {}; fetching from the server instead\n",
                    format_args!("{file}: {}", Cause(cause))
                );
            }
            return error;
        }
        metrics.add(Count::ChecksumFailures, 1);
        // What is in memory may have been misread.
        self.block_cache.forget(segment);
        self.logs.stop_filling(segment);
        if health.damage.allows() {
            pr_warn!(
                "cached data in {} failed its checksum; fetching it from the server instead\n",
                format_args!("{file}")
            );
        }
        error
    }
}
