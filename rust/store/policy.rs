// SPDX-License-Identifier: GPL-2.0

//! Admission and eviction: what to store when the cache is full, and what to give up for it.
//!
//! - The victim is the segment whose data has been idle longest, on average.
//! - Data that comes back sooner than that is *proven*. It enters the main lane, and is carried
//!   out of a victim with the writes that have been saved over LRU.
//! - Other data goes to the probation lane, for as long as enough of it is read again.
//! - Data that has lain unread for days counts as room.
//! - A restart keeps the order of the segments, and puts those that were never reused on probation.
//! - As the write budget runs low, each of these tests gets harder in proportion.
//!
//! Time is counted in bytes read. `Documentation/eviction.rst` gives the reasons and the figures.
//!
//! Reads and fills seldom take the model's lock. The history is cut into shards, and a miss is judged
//! in its shard by the rules that the model last gave. What the model has to learn waits in buffers
//! until one is full, or until a miss finds that they hold enough bytes to matter.

mod buffers;
mod clock;
mod credit;
pub(crate) mod history;
mod lru;
pub(crate) mod model;
mod probation;
pub(crate) mod rules;
pub(crate) mod types;
mod victims;
mod visit;
mod visits;
mod volume;
pub(crate) mod volumes;

use super::{
    extent::{blocks_of, by_chunk, chunk_of, Address, Extent},
    format::CHUNK_BLOCKS,
    memory::Memory,
    object::{Name, Object},
    tenants::write_budget::WriteBudget,
};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    cond_resched,
    prelude::*,
    wall_seconds,
};
use buffers::{Buffer, Buffers, Flag};
use core::ops::Range;
use history::History;
use model::Model;
use rules::{ReadKind, Rules, SharedRules};
use types::{Access, Declined, Lane, Room, BUDGET_LAST_PART};
use visit::Visit;
use volume::VolumePolicy;
use volumes::{Limited, Placed, VolumePolicies};

/// The rules are made anew once a buffer's events cover this fraction of the cache, or of the write
/// budget.
const SLACK_SHARE: u64 = 256 * SHARDS as u64;

/// Why some data must be stored and kept, whatever its history.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Claim {
    None,
    /// Its volume is below its reserve, so the cache's policy must take it, but the volume's need not.
    Reserve,
    /// It is pinned, or has been asked for as if it were.
    Pin,
}

/// Describes a read within one chunk.
fn access(name: &Name, bytes: &Range<u64>) -> Access {
    let blocks = blocks_of(bytes);
    Access {
        chunk: name.chunk_key(chunk_of(bytes.start)),
        first_block: (blocks.start % u64::from(CHUNK_BLOCKS)) as u8,
        bytes: (bytes.end - bytes.start) as u32,
    }
}

fn access_of(object: &Object, extent: &Extent) -> Access {
    let end = extent.offset() + u64::from(extent.len(object.size()));
    access(&object.name, &(extent.offset()..end))
}

fn placed(object: &Object, extent: &Extent) -> Placed {
    Placed {
        access: access_of(object, extent),
        place: extent.address(),
        number: object.volume,
    }
}

/// The history uses the lowest byte of a chunk's key, and its upper half.
fn shard_of(access: &Access) -> u64 {
    (access.chunk >> 8) % SHARDS as u64
}

/// What has happened to a chunk, other than a hit.
#[derive(Clone, Copy)]
enum Event {
    /// With its length in bytes.
    Miss(Visit, u32),
    /// With the id of its volume.
    Stored(Placed, u64),
    Released {
        segment: u32,
        bytes: u32,
    },
}

struct Models {
    cache: Model,
    /// The memory that all the histories take.
    history_memory: usize,
    volumes: VolumePolicies,
}

impl Models {
    fn memory(&self) -> usize {
        self.cache.memory() + self.history_memory + self.volumes.memory()
    }

    fn fit(&mut self, history: &mut History) -> bool {
        self.history_memory -= history.memory();
        let has_changed = history.fit(self.cache.sizing().divide(SHARDS));
        self.history_memory += history.memory();
        has_changed
    }

    fn learn(&mut self, history: &mut History, events: &[Event]) {
        for &event in events {
            match event {
                Event::Miss(visit, bytes) => self.cache.missed(visit, bytes),
                Event::Stored(extent @ Placed { access, place, .. }, volume) => {
                    (self.cache).stored(history, access, [(place.segment, access.bytes)]);
                    self.volumes.stored(&self.cache, volume, extent, false);
                }
                Event::Released { segment, bytes } => self.cache.released(segment, bytes),
            }
        }
        // The writer does this too, but declined misses do not wake it.
        self.fit(history);
    }

    fn learn_hit(&mut self, history: &mut History, hit: Placed) {
        let (access, place) = (hit.access, hit.place);
        (self.cache).hit(history, access, [(place.segment, access.bytes)]);
        self.volumes.with(hit.number, |own| own.hit(access, place));
    }
}

/// The policies of one cache: its own, and one for each volume that has a `max`.
pub(crate) struct Policy {
    memory: Arc<Memory>,
    write_budget: Arc<WriteBudget>,
    models: Mutex<Models>,
    histories: Shards<History>,
    /// By shard.
    events: Buffers<Event>,
    /// By file, as the model follows the order of its reads.
    hits: Buffers<Placed>,
    rules: SharedRules,
    are_rules_stale: Flag,
    /// The rules are stale once a buffer's events cover this many bytes.
    slack: Atomic<u64>,
}

impl Policy {
    pub(crate) fn new(
        memory: &Arc<Memory>,
        write_budget: &Arc<WriteBudget>,
    ) -> Result<Arc<Self>, AllocError> {
        new_arc(Self {
            memory: memory.clone(),
            write_budget: write_budget.clone(),
            models: new_mutex!(Models {
                cache: Model::new(),
                history_memory: 0,
                volumes: VolumePolicies::default(),
            })?,
            histories: new_shards!(History::new())?,
            events: Buffers::new(new_shards!(Buffer::new())?)?,
            hits: Buffers::new(new_shards!(Buffer::new())?)?,
            rules: SharedRules::new(),
            are_rules_stale: Flag::new(true),
            slack: Atomic::new(0),
        })
    }

    /// Runs `action` on the cache's model, after passing it all buffered events.
    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut Model) -> T) -> T {
        self.with_all(|models| action(&mut models.cache))
    }

    fn with_all<T>(&self, action: impl FnOnce(&mut Models) -> T) -> T {
        self.memory
            .index
            .track(&mut *self.models.lock(), Models::memory, |models| {
                self.are_rules_stale.set(true);
                // What is staged is as good as written.
                (models.cache).set_budget(self.write_budget.left(self.memory.staging.get()));
                models.cache.set_date(wall_seconds());
                self.events
                    .drain(|shard, events| models.learn(&mut self.histories.lock(shard), events));
                self.hits.drain(|_, hits| {
                    for &hit in hits {
                        models.learn_hit(&mut self.histories.lock(shard_of(&hit.access)), hit);
                    }
                });
                action(models)
            })
    }

    /// The bytes that the cache's own policy takes.
    #[allow(dead_code, reason = "the tools report it")]
    pub(crate) fn memory(&self) -> usize {
        self.with_all(|models| models.cache.memory() + models.history_memory)
    }

    /// The rules by which to judge some data.
    fn rules(&self, access: &Access) -> Rules {
        if !self.are_rules_stale.get() && u64::from(access.bytes) < self.slack.load(Relaxed) {
            return self.rules.get();
        }
        self.with(|model| {
            let (rules, budget) = (model.rules(), self.write_budget.limit());
            let scale = model
                .cache_size()
                .min(if budget == 0 { u64::MAX } else { budget });
            self.rules.set(&rules);
            self.slack.store(scale / SLACK_SHARE, Relaxed);
            self.are_rules_stale.set(false);
            rules
        })
    }

    fn note<E: Copy>(&self, buffers: &Buffers<E>, key: u64, event: E, bytes: u32) {
        let waiting = loop {
            match buffers.push(key, event, bytes) {
                Some(waiting) => break waiting,
                None => self.with(|_| ()),
            }
        };
        if waiting >= self.slack.load(Relaxed) {
            self.are_rules_stale.set(true);
        }
    }

    fn note_event(&self, access: &Access, event: Event) {
        self.note(&self.events, shard_of(access), event, access.bytes);
    }

    /// Records a read that was served from a place.
    pub(crate) fn hit(&self, object: &Object, bytes: Range<u64>, mut place: Address) {
        for access in by_chunk(bytes).map(|part| access(&object.name, &part)) {
            let number = object.volume;
            let hit = Placed {
                access,
                place,
                number,
            };
            self.note(&self.hits, object.name.spread(), hit, access.bytes);
            place.position += access.bytes;
        }
    }

    /// Records a miss, and returns whether any of it is worth storing.
    pub(crate) fn miss(
        &self,
        name: &Name,
        bytes: Range<u64>,
        claim: Claim,
    ) -> Result<(), Declined> {
        judge_each(name, bytes, claim != Claim::None, |access, kind| {
            let proof = self.rules(&access).proof;
            let visit = proof.record(&mut self.histories.lock(shard_of(&access)), access, kind);
            self.note_event(&access, Event::Miss(visit, access.bytes));
            self.rules(&access).lane_for(&visit)
        })
    }

    /// The same for a volume's own policy. Returns `None` if the writer has yet to make that.
    pub(crate) fn miss_in_volume(
        &self,
        limited: Limited<'_>,
        name: &Name,
        bytes: Range<u64>,
        claim: Claim,
    ) -> Option<Result<(), Declined>> {
        self.with_volume(limited, |own| {
            judge_each(name, bytes, claim == Claim::Pin, |access, kind| {
                own.miss(access, kind)
            })
        })
    }

    /// The lane for a fill within one chunk, and whether to tell [`WriteBudget::note_choice`] of it.
    pub(crate) fn lane(
        &self,
        name: &Name,
        bytes: &Range<u64>,
        claim: Claim,
        limited: Option<Limited<'_>>,
    ) -> Result<(Lane, bool), Declined> {
        let (access, limited) = (access(name, bytes), limited.filter(|_| claim != Claim::Pin));
        let own =
            limited.and_then(|limited| self.with_volume(limited, |own| own.placement(access)));
        let (own, rules) = (own.unwrap_or(Ok(Lane::Main))?, self.rules(&access));
        let history = &mut self.histories.lock(shard_of(&access));
        // The history can forget a claim, and a warm can end before its fills come. So either
        // counts.
        if claim != Claim::None || rules.was_claimed(history, access) {
            return Ok((own, false));
        }
        // Data goes on probation if either policy says so.
        let lane = match (own, rules.placement(history, access)?) {
            (Lane::Main, lane) => lane,
            (Lane::Probation, _) => own,
        };
        // Only choices in the last part of the budget count. Before that, its lock is not taken.
        let budget = self.write_budget.limit();
        let left = rules.budget.of(budget).saturating_sub(access.bytes.into());
        Ok((lane, left <= budget / BUDGET_LAST_PART * 2))
    }

    /// Whether to copy an extent out of its segment, which is the victim.
    pub(crate) fn carry(&self, object: &Object, extent: &Extent) -> bool {
        let access = access_of(object, extent);
        let is_wanted = self.with(|model| {
            let history = &mut self.histories.lock(shard_of(&access));
            model.carry(history, extent.segment, access)
        });
        if is_wanted {
            (self.write_budget).note_choice(access.bytes.into(), self.memory.staging.get());
        }
        is_wanted
    }

    /// Records that an extent of the volume with this id has entered the index.
    pub(crate) fn stored(&self, volume: u64, object: &Object, extent: &Extent) {
        let extent = placed(object, extent);
        self.note_event(&extent.access, Event::Stored(extent, volume));
    }

    /// Records that an extent has left the index.
    pub(crate) fn released(&self, object: &Object, extent: &Extent) {
        let (access, segment) = (access_of(object, extent), extent.segment);
        let bytes = access.bytes;
        self.note_event(&access, Event::Released { segment, bytes });
    }

    pub(crate) fn remove_segment(&self, segment: u32) {
        self.with_all(|Models { cache, volumes, .. }| {
            cache.remove_segment(segment);
            for number in volumes.numbers() {
                volumes.with(number, |own| own.forget(segment, 0..u32::MAX));
            }
        });
    }

    /// Sets the room, and fits the history to it a step at a time.
    pub(crate) fn configure(&self, mut room: Room) {
        self.with_all(|Models { cache, volumes, .. }| {
            room.memory_limit -= volumes.memory().min(room.memory_limit / 2);
            cache.configure(room);
        });
        let fit_each = |models: &mut Models| {
            let mut has_changed = false;
            for shard in 0..SHARDS as u64 {
                has_changed |= models.fit(&mut self.histories.lock(shard));
            }
            has_changed
        };
        while self.with_all(fit_each) {
            cond_resched();
        }
    }

    /// Runs `action` on a volume's policy, if it has one that suits its `max`.
    pub(crate) fn with_volume<T>(
        &self,
        limited: Limited<'_>,
        action: impl FnOnce(&mut VolumePolicy) -> T,
    ) -> Option<T> {
        // Together they may take half of what the policies have.
        let memory = self.memory.shares().policy() as usize / 2;
        self.with_all(|models| models.volumes.ask(limited, memory, action))
    }

    /// Gives a volume a new policy. All that it has cached must then be passed to [`Self::adopt`].
    pub(crate) fn add_volume(
        &self,
        Limited { volume, number }: Limited<'_>,
    ) -> Result<(), AllocError> {
        self.with_all(|Models { cache, volumes, .. }| {
            let own = VolumePolicy::new(volume.id, volume.settings().max, cache.timeline());
            volumes.insert(number, new_box(own)?)
        })
    }

    pub(crate) fn adopt(&self, volume: u64, object: &Object, extent: &Extent) {
        self.with_all(|Models { cache, volumes, .. }| {
            volumes.stored(cache, volume, placed(object, extent), true)
        });
    }

    /// Drops each volume's policy unless `keep` returns true for the volume's number.
    pub(crate) fn retain_volumes(&self, keep: impl Fn(u16) -> bool) {
        self.with_all(|Models { volumes, .. }| {
            for number in volumes.numbers().filter(|&number| !keep(number)) {
                volumes.remove(number);
            }
        });
    }
}

/// Has `judge` record each chunk of a miss. It is worth storing if any of them is.
fn judge_each(
    name: &Name,
    bytes: Range<u64>,
    has_claim: bool,
    mut judge: impl FnMut(Access, ReadKind) -> Result<Lane, Declined>,
) -> Result<(), Declined> {
    let kind = if has_claim {
        ReadKind::Claimed
    } else {
        ReadKind::Miss
    };
    let verdicts = by_chunk(bytes).map(|part| judge(access(name, &part), kind).map(drop));
    verdicts.fold(Err(Declined::Unwanted), Result::or)
}
