// SPDX-License-Identifier: GPL-2.0

//! The cap on memory, which takes more files to reach than a guest test can read.

use crate::platform::{cond_resched, prelude::*};
use crate::store::{
    limits::{Budget, MIB, MIN_MEMORY},
    Lane,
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
    usage.memory_index_bytes <= Budget::new(MIN_MEMORY).index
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
fn a_small_file_takes_less_than_64_bytes_beside_its_history() -> Result {
    let mut rig = Rig::open(Medium::new(0)?, settings(SIZE, 16 * MIN_MEMORY))?;
    fill(&mut rig)?;
    let history = rig.store.policy.with(|policy| policy.memory()) as u64;
    let bytes = rig.store.usage().memory_index_bytes - history;
    assert!(bytes / FILES as u64 <= 56, "{bytes} bytes");
    Ok(())
}

#[test]
fn dropped_files_give_their_memory_back() -> Result {
    let mut rig = Rig::open(Medium::new(0)?, settings(SIZE, 16 * MIN_MEMORY))?;
    fill(&mut rig)?;
    let before = rig.store.usage().memory_index_bytes;
    rig.store.mount(b"volume", b"changed")?;
    let freed = before - rig.store.usage().memory_index_bytes;
    assert!(freed / FILES as u64 >= 40, "{freed} bytes");
    Ok(())
}
