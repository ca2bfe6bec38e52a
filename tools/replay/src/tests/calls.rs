// SPDX-License-Identifier: GPL-2.0

//! What the policy promises the store, call by call.

use crate::store::{
    policy::{Access, Lane, Limits, Memory, Policy},
    shared_policy::Heap,
};
use std::collections::{BTreeMap, BTreeSet};

const CHUNK: u32 = 1 << 20;
const CHUNKS_PER_SEGMENT: u32 = 8;
const SEGMENTS: u32 = 16;
const FULL: Limits = Limits {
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

fn part(chunk: u64, first_block: u16, blocks: u16) -> Access {
    Access {
        chunk,
        first_block,
        blocks,
        bytes: u32::from(blocks) * 4096,
    }
}

fn whole(chunk: u64) -> Access {
    part(chunk, 0, 256)
}

fn configure<M: Memory>(policy: &mut Policy<M>, limits: Limits) {
    policy.configure(limits);
    while policy.fit() {}
}

fn load<M: Memory>(policy: &mut Policy<M>, segment: u32, lane: Lane) {
    assert!(policy.add_segment(segment, lane).is_ok());
    chunks_of(segment).for_each(|chunk| policy.stored(segment, chunk, CHUNK, false));
    policy.sealed(segment);
}

/// A full cache as it is found at start-up, after which a scan has let it age.
fn idle_cache<M: Memory>() -> Policy<M> {
    let mut policy = Policy::new();
    configure(&mut policy, FULL);
    (0..SEGMENTS).for_each(|segment| load(&mut policy, segment, Lane::Main));
    for index in 0..500 {
        assert!(!policy.miss(whole(chunk_id(1000, index))));
    }
    policy
}

/// Lets fills of so many chunks pay for carrying.
fn fill(policy: &mut Policy<Heap>, chunks: u64) {
    assert!(policy.add_segment(SEGMENTS, Lane::Main).is_ok());
    for chunk in (0..chunks).map(|index| chunk_id(SEGMENTS, index)) {
        policy.insist(chunk);
        assert!(policy.placement(chunk) == Some(Lane::Main));
        policy.stored(SEGMENTS, chunk, CHUNK, false);
    }
}

fn carried(policy: &mut Policy<Heap>, victim: u32) -> Vec<u64> {
    assert_eq!(policy.victim(), Some(victim));
    let chunks = chunks_of(victim);
    chunks.filter(|&c| policy.carry(victim, c, CHUNK)).collect()
}

#[test]
fn requests_of_one_pass_are_one_visit() {
    let read_ahead = [(0, 4), (4, 8), (12, 16), (28, 32), (60, 32), (92, 164)];
    let backwards = [(200, 56), (100, 100), (0, 100)];
    let single_blocks: Vec<_> = (0..256).map(|block| (block, 1)).collect();
    for requests in [&read_ahead[..], &backwards, &single_blocks] {
        let mut policy = idle_cache::<Heap>();
        let chunk = chunk_id(2000, 0);
        for wanted in [false, true] {
            for &(first, blocks) in requests {
                assert_eq!(policy.miss(part(chunk, first, blocks)), wanted);
            }
            assert_eq!(policy.placement(chunk).is_some(), wanted);
        }
    }
}

#[test]
fn aligned_random_reads_are_judged_one_by_one_and_others_by_the_chunk() {
    let chunk = chunk_id(2000, 0);
    for (start, neighbour_is_wanted) in [(64, false), (65, true)] {
        let mut policy = idle_cache::<Heap>();
        let mut read = |first| {
            let wanted = policy.miss(part(chunk, first, 4));
            let unit = policy.unit_at(chunk, first);
            assert_eq!(policy.placement(unit).is_some(), wanted);
            wanted
        };
        assert!(!read(start));
        assert!(read(start));
        assert_eq!(read(start + 8), neighbour_is_wanted);
    }
}

#[test]
fn a_segment_is_renewed_by_reading_most_of_it_not_by_one_hot_chunk() {
    let mut policy = idle_cache::<Heap>();
    chunks_of(0).for_each(|chunk| policy.hit(whole(chunk), 0));
    (0..100).for_each(|_| policy.hit(whole(chunk_id(1, 3)), 1));
    fill(&mut policy, 8);
    assert_eq!(carried(&mut policy, 1), [chunk_id(1, 3)]);
}

#[test]
fn two_bytes_filled_pay_for_one_carried_and_start_up_pays_for_none() {
    for (filled, expected) in [(0, 0), (5, 2), (6, 3)] {
        let mut policy = idle_cache::<Heap>();
        chunks_of(0).take(4).for_each(|c| policy.hit(whole(c), 0));
        fill(&mut policy, filled);
        assert_eq!(carried(&mut policy, 0).len(), expected);
    }
}

#[test]
fn dead_space_is_room_and_goes_first() {
    let mut policy = idle_cache::<Heap>();
    fill(&mut policy, 8);
    policy.released(5, 6 * CHUNK);
    assert_eq!(policy.empty_segment(), None);
    assert!(policy.miss(whole(chunk_id(2000, 0))));

    policy.released(9, 8 * CHUNK);
    assert_eq!(policy.empty_segment(), Some(9));
    assert_eq!(policy.victim(), Some(9));
    policy.remove_segment(9);
    assert_eq!(policy.victim(), Some(5));
    assert!(policy.carry(5, chunk_id(5, 0), CHUNK));
    policy.remove_segment(5);

    assert!(!policy.miss(whole(chunk_id(2000, 1))));
    assert_eq!(policy.victim(), Some(0));
}

#[test]
fn a_spared_segment_waits_for_all_others() {
    let mut policy = idle_cache::<Heap>();
    load(&mut policy, SEGMENTS, Lane::Probation);
    policy.released(7, 6 * CHUNK);
    for _round in 0..2 {
        let mut offered = BTreeSet::new();
        for _ in 0..=SEGMENTS {
            let victim = policy.victim().unwrap();
            assert!(offered.insert(victim));
            policy.spare(victim);
            policy.released(victim, 1);
        }
    }
}

#[test]
fn memory_follows_what_is_resident_and_obeys_the_limit() {
    let mut policy = Policy::<Heap>::new();
    assert_eq!(policy.memory(), 0);
    let mut limits = Limits {
        capacity: 64 << 40,
        ..FULL
    };
    configure(&mut policy, limits);
    let when_empty = policy.memory();
    assert!(when_empty < 130 << 10);

    for segment in 0..100 {
        assert!(policy.add_segment(segment, Lane::Main).is_ok());
        for index in 0..2000 {
            policy.stored(segment, chunk_id(segment, index / 2), 4096, false);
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
    let mut policy = idle_cache::<Heap>();
    let before = policy.memory();
    chunks_of(2000).for_each(|chunk| assert!(!policy.miss(whole(chunk))));
    let tight = Limits {
        memory_limit: before / 3,
        ..FULL
    };
    configure(&mut policy, tight);
    assert!(policy.memory() <= before / 3);
    configure(&mut policy, FULL);
    assert_eq!(policy.memory(), before);
    chunks_of(2000).for_each(|chunk| assert!(policy.miss(whole(chunk))));
}

// Readers wait for each step.
#[test]
fn history_is_resized_in_small_steps_that_keep_it_whole() {
    let mut policy = idle_cache::<Heap>();
    chunks_of(2000).for_each(|chunk| assert!(!policy.miss(whole(chunk))));
    let resize = |policy: &mut Policy<Heap>| {
        let mut before = policy.memory();
        while policy.fit() {
            assert!(policy.memory().abs_diff(before) <= 40 << 10);
            before = policy.memory();
        }
        before
    };
    // Stored over and over, these make the cache look large and push nothing out of the history.
    assert!(policy.add_segment(SEGMENTS, Lane::Main).is_ok());
    let chunk = chunk_id(SEGMENTS, 0);
    for _ in 0..100_000 {
        policy.stored(SEGMENTS, chunk, 1, false);
        policy.carry(SEGMENTS, chunk, 1);
    }
    assert!(resize(&mut policy) > 4 << 20);
    (chunks_of(2000).take(4)).for_each(|chunk| assert!(policy.miss(whole(chunk))));
    policy.remove_segment(SEGMENTS);
    assert!(resize(&mut policy) < 1 << 18);
    (chunks_of(2000).skip(4)).for_each(|chunk| assert!(policy.miss(whole(chunk))));
}

/// Has room for a table of a few segments, and none for a history.
struct Scarce;

impl Memory for Scarce {
    type Array<T> = Vec<T>;

    fn array<T: Default>(len: usize) -> Option<Vec<T>> {
        (len < 100).then(|| std::iter::repeat_with(T::default).take(len).collect())
    }
}

#[test]
fn eviction_works_when_allocation_fails() {
    let mut policy = idle_cache::<Scarce>();
    assert!(policy.add_segment(100, Lane::Main).is_err());
    chunks_of(0).for_each(|chunk| policy.hit(whole(chunk), 0));
    assert_eq!(policy.victim(), Some(1));
}

#[test]
fn any_sequence_of_calls_keeps_track_of_the_sealed_segments() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut policy = Policy::<Heap>::new();
        let mut is_sealed = BTreeMap::new();
        for _ in 0..5000 {
            // Small, huge and everything between.
            let [a, b, c] = [(); 3].map(|()| rng.u64(..) >> rng.u32(..64));
            let (segment, chunk) = (rng.u32(..24), chunk_id(0, rng.u64(..50)));
            let lane = [Lane::Main, Lane::Probation][rng.usize(..2)];
            let access = Access {
                chunk,
                first_block: a as u16,
                blocks: b as u16,
                bytes: c as u32,
            };
            match rng.u32(..13) {
                0 => policy.configure(Limits {
                    capacity: a,
                    segment_size: b,
                    full: rng.bool(),
                    memory_limit: c as usize,
                }),
                1 => policy.hit(access, segment),
                2 => _ = policy.miss(access),
                3 => policy.insist(chunk),
                4 => {
                    let unit = policy.unit_at(chunk, access.first_block);
                    policy.placement(unit);
                }
                5 => policy.stored(segment, chunk, access.bytes, rng.bool()),
                6 => policy.released(segment, access.bytes),
                7 => _ = policy.carry(segment, chunk, access.bytes),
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
                _ => match policy.victim() {
                    None => assert!(is_sealed.values().all(|sealed| !sealed)),
                    Some(victim) => {
                        assert!(is_sealed[&victim]);
                        policy.spare(victim);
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
