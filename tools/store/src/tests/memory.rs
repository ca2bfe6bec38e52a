// SPDX-License-Identifier: GPL-2.0

//! The cap on memory, which takes more files to reach than a guest test can read.

use crate::platform::{cond_resched, prelude::*};
use crate::store::{
    format::ObjectRecord,
    limits::{MIB, MIN_MEMORY},
    memory::Shares,
    policy::types::Lane,
};
use crate::testing::{
    disk::Medium,
    rig::{filled, settings, File, Rig},
};

/// More than the smallest index holds, and far less than the disk does.
const FILES: usize = 96_000;
const SIZE: u64 = 512 * MIB;

/// Stores one byte each of `FILES` files, and returns the most memory that was in use.
fn fill(rig: &mut Rig) -> Result<u64> {
    let source = filled(1, 1)?;
    let mut peak = 0;
    for number in 0..FILES {
        rig.fill(&File::new(number, 0, 1), 0..1, Lane::Main, &source)?;
        if number % 64 == 0 {
            peak = peak.max(rig.store.usage().memory_bytes);
            rig.work();
            cond_resched();
        }
    }
    rig.commit();
    Ok(peak)
}

/// Whether the index is within the smallest cap, and still holds a fair share of the files.
fn is_full(rig: &Rig) -> bool {
    let usage = rig.store.usage();
    usage.memory_index_bytes <= Shares::new(MIN_MEMORY).index
        && (FILES / 2..FILES).contains(&(usage.objects as usize))
}

#[test]
fn reaching_the_cap_evicts_the_oldest_files() -> Result {
    let mut rig = Rig::open(Medium::new(0)?, settings(SIZE, MIN_MEMORY))?;
    assert!(fill(&mut rig)? <= MIN_MEMORY);
    assert!(is_full(&rig));
    assert!(rig.find(&File::new(0, 0, 1)).is_none());
    assert!(rig.find(&File::new(FILES - 1, 0, 1)).is_some());
    Ok(())
}

#[test]
fn lowering_the_cap_evicts() -> Result {
    let mut rig = Rig::open(Medium::new(0)?, settings(SIZE, 2 * MIN_MEMORY))?;
    fill(&mut rig)?;
    assert_eq!(rig.store.usage().objects, FILES as u64);
    rig.store.configure(settings(SIZE, MIN_MEMORY))?;
    rig.commit();
    assert!(is_full(&rig));
    Ok(())
}

#[test]
fn a_small_file_takes_at_most_56_bytes_beside_its_history() -> Result {
    let mut rig = Rig::open(Medium::new(0)?, settings(SIZE, 16 * MIN_MEMORY))?;
    fill(&mut rig)?;
    let history = rig.parts.policy.memory() as u64;
    let bytes = rig.store.usage().memory_index_bytes - history;
    assert!(bytes / FILES as u64 <= 56, "{bytes} bytes");
    Ok(())
}

#[test]
fn dropped_files_give_their_memory_back() -> Result {
    let mut rig = Rig::open(Medium::new(0)?, settings(SIZE, 16 * MIN_MEMORY))?;
    fill(&mut rig)?;
    let before = rig.store.usage().memory_index_bytes;
    rig.store.volumes().mount(b"volume", b"changed")?;
    let freed = before - rig.store.usage().memory_index_bytes;
    assert!(freed / FILES as u64 >= 40, "{freed} bytes");
    Ok(())
}

#[test]
fn scattered_pins_do_not_make_eviction_empty_the_cache() -> Result {
    let mut rig = Rig::open(Medium::new(0)?, settings(SIZE, MIN_MEMORY))?;
    let (source, mut fewest) = (filled(1, 1)?, u64::MAX);
    for number in 0..2 * FILES {
        let file = File::new(number, 0, 1);
        rig.fill(&file, 0..1, Lane::Main, &source)?;
        if number % 97 == 0 {
            rig.work();
            _ = rig.pin(&file);
        }
        if number > FILES {
            fewest = fewest.min(rig.store.usage().objects);
        }
    }
    assert!(fewest > FILES as u64 / 2, "it fell to {fewest} files");
    assert!(rig.is_pinned(&File::new(0, 0, 1)));
    Ok(())
}

/// The index's memory once a cache of `count` pinned files has been cut to 1,000 slots.
fn memory_after_a_cut(count: usize) -> Result<u64> {
    let mut rig = Rig::open(Medium::new(0)?, settings(4096 * MIB, 16 * MIN_MEMORY))?;
    for file in (0..count).map(|number| File::new(number, 0, 1)) {
        while rig.pin(&file) == Err(EAGAIN) {
            rig.commit();
        }
        rig.parts
            .index
            .ensure(rig.identity(&file), file.version(), 0)?;
        rig.work();
    }
    rig.commit();
    let index = &rig.parts.index;
    index.table().set_limit(1000);
    index.truncate_objects();
    index.pins.table().set_limit(1000);
    index.truncate_pins();
    Ok(rig.store.usage().memory_index_bytes)
}

#[test]
fn a_table_that_was_cut_keeps_nothing_of_its_former_size() -> Result {
    let (small, large) = (memory_after_a_cut(40_000)?, memory_after_a_cut(160_000)?);
    assert!(large <= small + 8192, "{large} bytes against {small}");
    Ok(())
}

#[test]
fn records_of_large_files_are_loaded_only_while_they_fit() -> Result {
    const COUNT: usize = 60_000;
    let rig = Rig::open(Medium::new(0)?, settings(SIZE, MIN_MEMORY))?;
    let (index, volume) = (&rig.parts.index, rig.mount.volume());
    let files = std::vec::Vec::from_iter((0..COUNT).map(|number| File::new(number, 0, MIB)));
    index.table().begin_loading(COUNT as u32)?;
    for (first, files) in (0..).step_by(1000).zip(files.chunks(1000)) {
        rig.pin(&files[999])?;
        let records = (first..).zip(files).map(|(slot, file)| {
            let record = ObjectRecord {
                id: 1000 + u64::from(slot),
                volume: volume.id,
                size: file.size,
                pinned: false,
                moved: false,
                key: &file.key,
                stamp: file.version().stamp,
                last_read: 0,
            };
            Some((volume, record))
        });
        index.load(first, &std::vec::Vec::from_iter(records))?;
    }
    let usage = rig.store.usage();
    assert!(usage.memory_index_bytes <= Shares::new(MIN_MEMORY).index);
    assert!(usage.objects > 30_000 && usage.pinned_bytes == 60 * MIB);
    assert!((files.iter().skip(999).step_by(1000)).all(|file| rig.find(file).is_some()));
    Ok(())
}
