// SPDX-License-Identifier: GPL-2.0

//! How far the disk is read ahead of a reader.

use crate::platform::prelude::*;
use crate::store::{limits::MIB, run::Run, Lane};
use crate::testing::{
    disk::Medium,
    rig::{filled, settings, File, Rig},
};

const FILES: usize = 200;
const LEN: usize = 16 << 10;
const WINDOW: usize = 512 << 10;

fn file(number: usize) -> File {
    File::new(number, 0, LEN as u64)
}

fn full_rig() -> Result<Rig> {
    let mut rig = Rig::open(Medium::new(0)?, settings(1024 * MIB, 64 * MIB))?;
    let source = filled(1, LEN)?;
    for number in 0..FILES {
        rig.fill(&file(number), 0..LEN as u64, Lane::Main, &source)?;
    }
    rig.commit();
    // The checksums of an open segment would always be in memory.
    let medium = rig.medium.clone();
    drop(rig);
    Rig::open(medium, settings(1024 * MIB, 64 * MIB))
}

/// Reads a file, and returns how much data has come from the disk so far.
fn read(rig: &Rig, number: usize) -> Result<usize> {
    let object = rig.find(&file(number)).ok_or(ENOENT)?;
    let bytes = rig.read(&object, &(0..LEN as u64)).map_err(|_| EIO)?;
    let intact = bytes.iter().all(|&byte| byte == 1);
    let total = rig.medium.state.lock().data_bytes_read;
    intact.then_some(total).ok_or(EIO)
}

#[test]
fn the_next_window_is_loaded_before_it_is_needed() -> Result {
    for keeps_checksums in [true, false] {
        let rig = full_rig()?;
        for number in 0..FILES {
            if !keeps_checksums {
                rig.store.checksums.lock().release(usize::MAX);
            }
            let ahead = read(&rig, number)? - (number + 1) * LEN;
            assert!(ahead <= 2 * WINDOW);
            if (FILES / 4..FILES * 3 / 4).contains(&number) {
                assert!(ahead >= WINDOW / 2);
            }
        }
        assert_eq!(read(&rig, FILES - 1)?, FILES * LEN);
    }
    Ok(())
}

#[test]
fn another_order_reads_nothing_ahead() -> Result {
    let rig = full_rig()?;
    for (count, number) in (0..FILES).rev().enumerate() {
        assert_eq!(read(&rig, number)?, (count + 1) * LEN);
    }
    Ok(())
}

#[test]
fn the_next_checksums_are_loaded_half_way_through_the_last() -> Result {
    // One page of checksums covers 8 MiB, and the first of two segments is complete.
    const PAGE: u64 = 16 << 10;
    let mut rig = Rig::open(Medium::new(0)?, settings(1024 * MIB, 64 * MIB))?;
    let file = File::new(0, 0, 17 * MIB);
    let source = filled(1, file.size as usize)?;
    rig.fill(&file, 0..file.size, Lane::Main, &source)?;
    rig.commit();
    let object = rig.find(&file).ok_or(ENOENT)?;
    for (chunk, pages) in (0..).zip([1, 1, 1, 2, 2, 2, 2, 2, 2]) {
        let bytes = rig.read(&object, &(chunk * MIB..(chunk + 1) * MIB));
        assert!(bytes.is_ok_and(|bytes| bytes.iter().all(|&byte| byte == 1)));
        assert_eq!(rig.store.checksum_memory.get() / PAGE, pages);
    }
    Ok(())
}

/// The job might run after the file has been opened, and keep a page of its blank table.
#[test]
fn no_checksums_are_loaded_for_a_segment_that_is_only_staged() -> Result {
    let mut rig = Rig::open(Medium::new(0)?, settings(1024 * MIB, 64 * MIB))?;
    let source = filled(1, LEN)?;
    rig.fill(&file(0), 0..LEN as u64, Lane::Main, &source)?;
    let object = rig.find(&file(0)).ok_or(ENOENT)?;
    let runs = Run::plan(&rig.store, &object, &(0..LEN as u64)).map_err(|_| EIO)?;
    runs.first().ok_or(ENOENT)?.prefetch_checksums(&rig.store);
    assert_eq!(rig.medium.state.lock().jobs_deferred, 0);
    Ok(())
}
