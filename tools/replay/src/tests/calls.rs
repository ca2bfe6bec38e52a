// SPDX-License-Identifier: GPL-2.0

//! What the policy promises the store, call by call.

use crate::platform::machine::fail_allocations;
use crate::store::policy::{
    history::History,
    model::Model,
    rules::ReadKind,
    types::{Access, Declined, Lane, Room, Share},
};
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};

/// A model with one history, which learns of each read at once.
struct Policy(Model, History);

impl Policy {
    fn new() -> Self {
        Self(Model::new(), History::new())
    }

    fn read(&mut self, access: Access, kind: ReadKind) -> Result<Lane, Declined> {
        let visit = self.0.rules().proof.record(&mut self.1, access, kind);
        self.0.missed(visit, access.bytes);
        self.0.rules().lane_for(&visit)
    }

    fn miss(&mut self, access: Access) -> Result<Lane, Declined> {
        self.read(access, ReadKind::Miss)
    }

    fn insist(&mut self, access: Access) {
        _ = self.read(access, ReadKind::Claimed);
    }

    fn placement(&mut self, access: Access) -> Result<Lane, Declined> {
        self.0.rules().placement(&mut self.1, access)
    }

    fn hit(&mut self, access: Access, segment: u32) {
        self.0.hit(&mut self.1, access, [(segment, access.bytes)]);
    }

    fn stored(&mut self, segment: u32, access: Access) {
        self.0
            .stored(&mut self.1, access, [(segment, access.bytes)]);
    }

    fn carry(&mut self, segment: u32, access: Access) -> bool {
        self.0.carry(&mut self.1, segment, access)
    }

    fn fit(&mut self) -> bool {
        self.1.fit(self.0.sizing())
    }

    fn memory(&self) -> usize {
        self.0.memory() + self.1.memory()
    }
}

impl Deref for Policy {
    type Target = Model;

    fn deref(&self) -> &Model {
        &self.0
    }
}

impl DerefMut for Policy {
    fn deref_mut(&mut self) -> &mut Model {
        &mut self.0
    }
}

const CHUNK: u32 = 1 << 20;
const CHUNKS_PER_SEGMENT: u32 = 8;
const SEGMENTS: u32 = 16;
const FULL: Room = Room {
    capacity: (SEGMENTS * CHUNKS_PER_SEGMENT * CHUNK) as u64,
    segment_size: (CHUNKS_PER_SEGMENT * CHUNK) as u64,
    full: true,
    memory_limit: usize::MAX,
};

/// Stands for chunk `index` of `file`.
fn chunk_id(file: u32, index: u64) -> u64 {
    let mix = |value| fastrand::Rng::with_seed(value).u64(..);
    mix(mix(file.into()) ^ index)
}

fn chunks_of(segment: u32) -> impl Iterator<Item = u64> {
    (0..CHUNKS_PER_SEGMENT).map(move |index| chunk_id(segment, index.into()))
}

fn part(chunk: u64, first_block: u8, blocks: u32) -> Access {
    Access {
        chunk,
        first_block,
        bytes: blocks * 4096,
    }
}

fn whole(chunk: u64) -> Access {
    part(chunk, 0, 256)
}

fn rank(policy: &Policy, segment: u32) -> u64 {
    policy.recency(segment).unwrap().0
}

fn configure(policy: &mut Policy, limits: Room) {
    policy.configure(limits);
    while policy.fit() {}
}

fn load(policy: &mut Policy, segment: u32, lane: Lane) {
    assert!(policy.add_segment(segment, lane).is_ok());
    chunks_of(segment).for_each(|chunk| policy.stored(segment, whole(chunk)));
    policy.sealed(segment);
}

/// A full cache as it is found at start-up, after which a scan has let it age.
fn idle_cache() -> Policy {
    let mut policy = Policy::new();
    configure(&mut policy, FULL);
    (0..SEGMENTS).for_each(|segment| load(&mut policy, segment, Lane::Main));
    for index in 0..500 {
        assert!(policy.miss(whole(chunk_id(1000, index))).is_err());
    }
    policy
}

/// Reads enough new data to end a burst.
fn pass_time(policy: &mut Policy) {
    thread_local!(static NEXT: Cell<u64> = const { Cell::new(0) });
    for _ in 0..16 {
        _ = policy.miss(whole(chunk_id(3000, NEXT.replace(NEXT.get() + 1))));
    }
}

/// Reads chunks of segment 0 twice, so that they are known to be read again.
fn reuse(policy: &mut Policy, chunks: usize) {
    for _ in 0..2 {
        (chunks_of(0).take(chunks)).for_each(|chunk| policy.hit(whole(chunk), 0));
        pass_time(policy);
    }
}

/// Evicts up to `segment`, and returns what is carried out of it.
fn carried(policy: &mut Policy, segment: u32) -> Vec<u64> {
    while let Some(other) = policy.victim().filter(|&victim| victim != segment) {
        policy.remove_segment(other);
    }
    let chunks = chunks_of(segment);
    chunks
        .filter(|&c| policy.carry(segment, whole(c)))
        .collect()
}

#[test]
fn requests_of_one_pass_are_one_visit() {
    let read_ahead = [(0, 4), (4, 8), (12, 16), (28, 32), (60, 32), (92, 164)];
    let backwards = [(200, 56), (100, 100), (0, 100)];
    let single_blocks: Vec<_> = (0..=255).map(|block| (block, 1)).collect();
    for requests in [
        &read_ahead[..],
        &backwards,
        &single_blocks,
        &single_blocks[25..121],
    ] {
        let mut policy = idle_cache();
        let chunk = chunk_id(2000, 0);
        for verdict in [Err(Declined::Unwanted), Ok(Lane::Main)] {
            for &(first, blocks) in requests {
                assert_eq!(policy.miss(part(chunk, first, blocks)), verdict);
            }
            // Fills can be cut anywhere.
            for block in 25..121 {
                assert_eq!(policy.placement(part(chunk, block, 1)), verdict);
            }
            pass_time(&mut policy);
        }
    }
}

#[test]
fn random_reads_are_judged_one_by_one() {
    let chunk = chunk_id(2000, 0);
    for start in [0, 64, 65] {
        let mut policy = idle_cache();
        assert!(policy.miss(part(chunk, start, 4)).is_err());
        pass_time(&mut policy);
        assert!(policy.miss(part(chunk, start, 4)).is_ok());
        assert!(policy.miss(part(chunk, start + 8, 4)).is_err());
    }
}

#[test]
fn a_segment_is_as_old_as_its_data_on_average() {
    let mut policy = idle_cache();
    chunks_of(0).for_each(|chunk| policy.hit(whole(chunk), 0));
    (chunks_of(1).take(4)).for_each(|chunk| policy.hit(whole(chunk), 1));
    (0..100).for_each(|_| policy.hit(whole(chunk_id(2, 3)), 2));
    let victims: Vec<_> = std::iter::from_fn(|| policy.victim()).collect();
    assert_eq!(victims, Vec::from_iter((3..SEGMENTS).chain([2, 1, 0])));
}

#[test]
fn data_found_at_the_start_is_as_fresh_as_any_once_it_is_read() {
    let mut policy = idle_cache();
    // Segment 1 gets a history, and is last read before segment 0.
    for segment in [1, 1, 1, 0] {
        chunks_of(segment).for_each(|chunk| policy.hit(whole(chunk), segment));
    }
    assert!(rank(&policy, 0) > rank(&policy, 1));
    assert!(rank(&policy, 0) > 500 * u64::from(CHUNK));
}

#[test]
fn a_share_of_the_largest_budget_is_right() {
    assert_eq!(Share::new(u64::MAX, u64::MAX), Share::ALL);
    assert!((Share::new(1, 5)..=Share::new(1, 4)).contains(&Share::new(1 << 61, 1 << 63)));
}

#[test]
fn victims_come_in_order_of_rank_among_many_segments() {
    let (mut policy, mut rng) = (idle_cache(), fastrand::Rng::with_seed(1));
    (SEGMENTS..3000).for_each(|segment| load(&mut policy, segment, Lane::Main));
    for _ in 0..20_000 {
        let segment = rng.u32(..3000);
        policy.hit(whole(chunk_id(segment, rng.u64(..8))), segment);
    }
    let victims: Vec<_> = std::iter::from_fn(|| policy.victim()).collect();
    assert_eq!(victims.len(), 3000);
    assert!(victims.is_sorted_by_key(|&victim| rank(&policy, victim)));
}

#[test]
fn what_was_read_again_is_carried_up_to_a_third_of_the_victim() {
    for (reused, expected) in [(0, 0), (1, 1), (2, 2), (4, 2)] {
        let mut policy = idle_cache();
        reuse(&mut policy, reused);
        let expected: Vec<_> = chunks_of(0).take(expected).collect();
        assert_eq!(carried(&mut policy, 0), expected);
    }
}

#[test]
fn carrying_needs_saved_writes_and_budget() {
    let mut policy = idle_cache();
    reuse(&mut policy, 2);
    (SEGMENTS..2 * SEGMENTS).for_each(|segment| load(&mut policy, segment, Lane::Main));
    assert_eq!(carried(&mut policy, 0), []);
    assert!(!policy.may_rewrite());

    let mut policy = idle_cache();
    reuse(&mut policy, 2);
    assert!(policy.may_rewrite());
    policy.set_budget(Share::NONE);
    assert_eq!(carried(&mut policy, 0), []);
    assert!(!policy.may_rewrite());
}

#[test]
fn a_low_budget_asks_for_a_shorter_gap_but_lets_the_operator_insist() {
    let chunk = whole(chunk_id(2000, 0));
    for (left, verdict) in [
        (Share::new(1, 8), Ok(Lane::Main)),
        (Share::new(1, 64), Err(Declined::OverBudget)),
        (Share::NONE, Err(Declined::OverBudget)),
    ] {
        let mut policy = idle_cache();
        policy.set_budget(left);
        assert_eq!(policy.miss(chunk), Err(Declined::Unwanted));
        pass_time(&mut policy);
        assert_eq!(policy.miss(chunk), verdict);
        policy.insist(chunk);
        assert_eq!(policy.placement(chunk), Ok(Lane::Main));
    }
}

#[test]
fn dead_space_is_room_and_goes_first() {
    let mut policy = idle_cache();
    policy.released(5, 6 * CHUNK);
    assert_eq!(policy.empty_segment(), None);
    assert!(policy.miss(whole(chunk_id(2000, 0))).is_ok());

    policy.released(9, 8 * CHUNK);
    assert_eq!(policy.empty_segment(), Some(9));
    assert_eq!(policy.victim(), Some(9));
    policy.remove_segment(9);
    assert_eq!(policy.victim(), Some(5));
    assert!(policy.carry(5, whole(chunk_id(5, 0))));
    policy.remove_segment(5);

    assert!(policy.miss(whole(chunk_id(2000, 1))).is_err());
    assert_eq!(policy.victim(), Some(0));
}

#[test]
fn a_spared_segment_waits_for_all_others() {
    let mut policy = idle_cache();
    load(&mut policy, SEGMENTS, Lane::Probation);
    policy.released(7, 6 * CHUNK);
    for _round in 0..2 {
        let mut offered = BTreeSet::new();
        for _ in 0..=SEGMENTS {
            let victim = policy.victim().unwrap();
            assert!(offered.insert(victim));
            policy.requeue(victim);
            policy.released(victim, 1);
        }
    }
}

#[test]
fn memory_follows_what_is_resident_and_obeys_the_limit() {
    let mut policy = Policy::new();
    assert_eq!(policy.memory(), 0);
    let mut limits = Room {
        capacity: 64 << 40,
        ..FULL
    };
    configure(&mut policy, limits);
    let when_empty = policy.memory();
    assert!(when_empty < 130 << 10);

    for segment in 0..100 {
        assert!(policy.add_segment(segment, Lane::Main).is_ok());
        for index in 0..2000 {
            policy.stored(
                segment,
                part(chunk_id(segment, index / 2), index as u8 % 2, 1),
            );
        }
    }
    configure(&mut policy, limits);
    assert!((45..=50).contains(&(policy.memory() / 100_000)));

    limits.memory_limit = 1 << 20;
    configure(&mut policy, limits);
    assert!((limits.memory_limit / 2..=limits.memory_limit).contains(&policy.memory()));

    (0..100).for_each(|segment| policy.remove_segment(segment));
    configure(&mut policy, limits);
    assert!(policy.memory() < 2 * when_empty);
}

#[test]
fn history_survives_a_resize() {
    let mut policy = idle_cache();
    let before = policy.memory();
    chunks_of(2000).for_each(|chunk| assert!(policy.miss(whole(chunk)).is_err()));
    pass_time(&mut policy);
    let tight = Room {
        memory_limit: before / 3,
        ..FULL
    };
    configure(&mut policy, tight);
    assert!(policy.memory() <= before / 3);
    configure(&mut policy, FULL);
    assert_eq!(policy.memory(), before);
    chunks_of(2000).for_each(|chunk| assert!(policy.miss(whole(chunk)).is_ok()));
}

// Readers wait for each step.
#[test]
fn history_is_resized_in_small_steps_that_keep_it_whole() {
    let mut policy = idle_cache();
    chunks_of(2000).for_each(|chunk| assert!(policy.miss(whole(chunk)).is_err()));
    pass_time(&mut policy);
    let resize = |policy: &mut Policy| {
        let mut before = policy.memory();
        while policy.fit() {
            assert!(policy.memory().abs_diff(before) <= 40 << 10);
            before = policy.memory();
        }
        before
    };
    // As they are never read, these make the cache look large and push nothing out of the history.
    assert!(policy.add_segment(SEGMENTS, Lane::Main).is_ok());
    for index in 0..100_000 {
        policy.stored(SEGMENTS, part(chunk_id(SEGMENTS, index), 0, 1));
    }
    assert!(resize(&mut policy) > 4 << 20);
    (chunks_of(2000).take(4)).for_each(|chunk| assert!(policy.miss(whole(chunk)).is_ok()));
    policy.remove_segment(SEGMENTS);
    assert!(resize(&mut policy) < 1 << 18);
    (chunks_of(2000).skip(4)).for_each(|chunk| assert!(policy.miss(whole(chunk)).is_ok()));
}

#[test]
fn eviction_works_when_allocation_fails() {
    let mut policy = Policy::new();
    (0..SEGMENTS).for_each(|segment| load(&mut policy, segment, Lane::Main));
    fail_allocations(true);
    configure(&mut policy, FULL);
    assert_eq!(policy.1.memory(), 0);
    assert!(policy.add_segment(100, Lane::Main).is_err());
    (0..500).for_each(|index| _ = policy.miss(whole(chunk_id(1000, index))));
    chunks_of(0).for_each(|chunk| policy.hit(whole(chunk), 0));
    assert_eq!(policy.victim(), Some(1));
    fail_allocations(false);
}

#[test]
fn any_sequence_of_calls_keeps_track_of_the_sealed_segments() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut policy = Policy::new();
        let mut is_sealed = BTreeMap::new();
        for _ in 0..5000 {
            // Small, huge and everything between.
            let [a, b, c] = [(); 3].map(|()| rng.u64(..) >> rng.u32(..64));
            let (segment, chunk) = (rng.u32(..60), chunk_id(0, rng.u64(..50)));
            let lane = [Lane::Main, Lane::Probation][rng.usize(..2)];
            let access = Access {
                chunk,
                first_block: a as u8,
                bytes: c as u32,
            };
            match rng.u32(..14) {
                0 => policy.configure(Room {
                    capacity: a,
                    segment_size: b,
                    full: rng.bool(),
                    memory_limit: c as usize,
                }),
                1 => policy.hit(access, segment),
                2 => _ = policy.miss(access),
                3 => policy.insist(access),
                4 => _ = policy.placement(access),
                5 => policy.stored(segment, access),
                6 => policy.released(segment, access.bytes),
                7 => _ = policy.carry(segment, access),
                8 => {
                    assert!(policy.add_segment(segment, lane).is_ok());
                    is_sealed.insert(segment, false);
                }
                9 => {
                    policy.sealed(segment);
                    is_sealed.entry(segment).and_modify(|sealed| *sealed = true);
                }
                10 => {
                    policy.remove_segment(segment);
                    is_sealed.remove(&segment);
                }
                11 => _ = policy.fit(),
                12 => policy.set_budget(Share::new(a, b)),
                _ => match policy.victim() {
                    None => assert!(is_sealed.values().all(|sealed| !sealed)),
                    Some(victim) => {
                        assert!(is_sealed[&victim]);
                        policy.requeue(victim);
                    }
                },
            }
        }
        is_sealed.retain(|_, sealed| *sealed);
        while let Some(victim) = policy.victim() {
            assert_eq!(is_sealed.remove(&victim), Some(true));
            policy.remove_segment(victim);
        }
        assert!(is_sealed.is_empty());
    }
}
