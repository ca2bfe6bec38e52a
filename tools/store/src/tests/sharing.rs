// SPDX-License-Identifier: GPL-2.0

//! What hits have in common, and so would fight over on many CPUs. Reference counts do not show
//! here, and nor does loading the block cache.

use crate::platform::{
    machine::{self, Event, Events},
    now,
    prelude::*,
};
use crate::store::{limits::MIB, policy::types::Lane, ReadError, Store};
use crate::testing::{
    disk::Medium,
    rig::{filled, settings, File, Rig},
};

const FILES: usize = 32;
const PASSES: usize = 32;

/// The locks and atomic writes for each lookup and hit that every file needs, wherever it lies.
fn cache_wide_events(size: u64) -> Result<f64> {
    // Each file has a segment to itself.
    let mut rig = Rig::open(Medium::new(0)?, settings(256 * MIB, 64 * MIB))?;
    let source = filled(1, size as usize)?;
    let files: [File; FILES] = std::array::from_fn(|number| File::new(number, 0, size));
    for file in &files {
        rig.fill(file, 0..size, Lane::Main, &source)?;
        rig.parts.logs.seal(0);
    }
    rig.commit();
    let hits = |file: &File, count| {
        for _ in 0..count {
            let done = |_: &_, pages: &mut Bytes, result: Result<(), ReadError>, _| {
                assert!(result == Ok(()) && **pages == [1; 4096]);
            };
            let pages = Bytes::zeros(4096).expect("there is memory");
            let object = rig.find(file).expect("the file is cached");
            Store::read(rig.store.clone(), object, 0, pages, now(), done);
        }
    };
    files.iter().for_each(|file| hits(file, 1));
    let of_the_disk = machine::events_of(|| drop(rig.medium.state.lock()));
    let per_file = files
        .iter()
        .map(|file| machine::events_of(|| hits(file, PASSES)));
    let per_file: std::vec::Vec<Events> = per_file.collect();
    let is_cache_wide = |key: &(Event, usize)| {
        let users = per_file.iter().filter(|events| events.contains_key(key));
        key.0 != Event::Allocation && !of_the_disk.contains_key(key) && users.count() > FILES / 4
    };
    let events = per_file
        .iter()
        .flatten()
        .filter(|(key, _)| is_cache_wide(key));
    Ok(events.map(|(_, &count)| count).sum::<u64>() as f64 / (FILES * PASSES) as f64)
}

#[test]
fn hits_in_different_segments_seldom_share_a_lock_or_an_atomic() -> Result {
    for size in [4096, MIB] {
        let events = cache_wide_events(size)?;
        assert!(events < 0.1, "{events} a hit, in files of {size} bytes");
    }
    Ok(())
}

#[test]
fn misses_and_fills_seldom_share_a_lock() {
    let locks = crate::contention::locks_per_fill();
    assert!(locks.iter().all(|&count| count <= 0.5), "{locks:?} a file");
}
