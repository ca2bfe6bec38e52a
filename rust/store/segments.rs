// SPDX-License-Identifier: GPL-2.0

//! The table of segments, and the *clean* ones: those that have a file and wait for a log to fill them.

mod chunks;
pub(crate) mod file;
pub(crate) mod segment;

use super::{
    format::{block_key, Algorithm, Checksummer, Geometry, Secret},
    ids::Ids,
    memory::{collect, Memory},
    policy::{types::Lane, Policy},
};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    prelude::*,
};
use core::ops::Range;
use file::SegmentFile;
use segment::Segment;

/// The memory of a segment and its open file, inode and dentry, roughly.
const SEGMENT_MEMORY: u64 = 2048;

/// The numbers that have been given out.
struct Numbers {
    end: u32,
    /// Has room for every number, so that freeing one cannot fail.
    free: Vec<u32>,
}

/// The segments whose numbers leave one remainder when divided by [`SHARDS`].
#[repr(align(64))]
struct Shard<F>(Vec<Option<Arc<Segment<F>>>>);

pub(crate) struct Segments<F> {
    secret: Secret,
    key: Arc<Vec<u64>>,
    ids: Arc<Ids>,
    memory: Arc<Memory>,
    policy: Arc<Policy>,
    numbers: Mutex<Numbers>,
    shards: Shards<Shard<F>>,
    /// Oldest first.
    clean: Mutex<Vec<Arc<Segment<F>>>>,
    started: Atomic<u64>,
}

impl<F> Segments<F> {
    pub(crate) fn new(
        secret: Secret,
        ids: &Arc<Ids>,
        memory: &Arc<Memory>,
        policy: &Arc<Policy>,
    ) -> Result<Arc<Self>, AllocError> {
        let numbers = Numbers {
            end: 0,
            free: Vec::new(),
        };
        new_arc(Self {
            secret,
            key: new_arc(collect(block_key(secret))?)?,
            ids: ids.clone(),
            memory: memory.clone(),
            policy: policy.clone(),
            numbers: new_mutex!(numbers)?,
            shards: new_shards!(Shard(Vec::new()))?,
            clean: new_mutex!(Vec::new())?,
            started: Atomic::new(0),
        })
    }

    /// The key for the digests of blocks.
    pub(crate) fn key(&self) -> &[u64] {
        &self.key
    }

    pub(crate) fn count(&self) -> u32 {
        let numbers = self.numbers.lock();
        numbers.end - numbers.free.len() as u32
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Arc<Segment<F>>> + '_ {
        let numbers: Range<u32> = 0..self.numbers.lock().end;
        numbers.filter_map(|number| self.get(number))
    }

    pub(crate) fn get(&self, number: u32) -> Option<Arc<Segment<F>>> {
        let shard = self.shards.lock(number.into());
        shard.0.get(number as usize / SHARDS)?.clone()
    }

    fn take_number(&self) -> Result<u32, AllocError> {
        let mut numbers = self.numbers.lock();
        if let Some(number) = numbers.free.pop() {
            return Ok(number);
        }
        let number = numbers.end;
        numbers.free.reserve(number as usize + 1)?;
        self.shards.lock(number.into()).0.push(None)?;
        numbers.end += 1;
        Ok(number)
    }

    /// Puts a segment at a number that was taken, or else frees that number.
    fn set(&self, number: u32, segment: Option<Arc<Segment<F>>>) {
        let is_free = segment.is_none();
        let mut shard = self.shards.lock(number.into());
        if let Some(place) = shard.0.get_mut(number as usize / SHARDS) {
            *place = segment;
        }
        drop(shard);
        if is_free {
            _ = self.numbers.lock().free.push(number);
        }
    }

    /// Adds a segment that is on the disk, or is about to be.
    pub(crate) fn add(
        &self,
        sequence: u64,
        geometry: Geometry,
        algorithm: Algorithm,
    ) -> Result<Arc<Segment<F>>, AllocError> {
        let number = self.take_number()?;
        let checksummer = Checksummer::new(self.secret, sequence, algorithm);
        let segment = Segment::new(
            number,
            sequence,
            geometry,
            checksummer,
            &self.key,
            &self.memory,
        );
        let is_tracked = || {
            self.policy
                .with(|model| model.add_segment(number, Lane::Main).is_ok())
        };
        let segment = segment.ok().filter(|_| is_tracked());
        self.set(number, segment.clone());
        segment
            .inspect(|_| self.memory.index.add(SEGMENT_MEMORY))
            .ok_or(AllocError)
    }

    pub(crate) fn create(&self, geometry: Geometry) -> Result<Arc<Segment<F>>, AllocError> {
        self.add(self.ids.next(), geometry, Algorithm::Nh)
    }

    /// A segment for a log to fill. If it `may_take` a clean one, its writes need not wait for a file.
    pub(crate) fn start(
        &self,
        log: u32,
        lane: Lane,
        geometry: Geometry,
        may_take: bool,
    ) -> Result<Arc<Segment<F>>, AllocError> {
        let take = || {
            self.started.add(1, Relaxed);
            let clean = &mut *self.clean.lock();
            clean
                .first()
                .filter(|segment| segment.geometry == geometry)?;
            clean.remove(0)
        };
        let segment = (may_take.then(take).flatten()).map_or_else(|| self.create(geometry), Ok)?;
        segment.set_log(log);
        self.policy
            .with(|model| model.set_lane(segment.number, lane));
        Ok(segment)
    }

    /// How many segments the logs have started, other than the carry log.
    pub(crate) fn started(&self) -> u64 {
        self.started.load(Relaxed)
    }

    pub(crate) fn clean_count(&self) -> u64 {
        self.clean.lock().len() as u64
    }

    pub(crate) fn has_clean_unlike(&self, geometry: Geometry) -> bool {
        (self.clean.lock().iter()).any(|segment| segment.geometry != geometry)
    }

    pub(crate) fn add_clean(&self, segment: &Arc<Segment<F>>) -> Result<(), AllocError> {
        self.clean.lock().push(segment.clone())
    }

    pub(crate) fn take_clean(&self) -> Option<Arc<Segment<F>>> {
        self.clean.lock().pop()
    }

    /// Frees a segment that no extent points to any more, and returns its file.
    pub(crate) fn remove(&self, segment: &Segment<F>) -> Option<SegmentFile> {
        let file = segment.clear();
        self.policy.remove_segment(segment.number);
        self.set(segment.number, None);
        self.memory.index.sub(SEGMENT_MEMORY);
        file
    }
}
