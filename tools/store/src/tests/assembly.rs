// SPDX-License-Identifier: GPL-2.0

//! Large files whose fills arrive in turns, or in random pieces.

use crate::platform::prelude::*;
use crate::store::{
    fill,
    limits::{MIB, MIN_MEMORY},
    log::Destination,
    metrics::{Count, Flow},
    policy::types::Lane,
    Object, Refusal, Source,
};
use crate::testing::{
    disk::Medium,
    rig::{settings, File, Rig},
};
use core::ops::Range;

const PIECE: u64 = 128 << 10;
/// Two chunks and a short one.
const SIZE: u64 = 2 * MIB + PIECE + 1234;
const MEMORY: u64 = 64 * MIB;

struct Readers {
    rig: Rig,
    count: usize,
    /// File `n` holds this from byte `n` on.
    noise: Bytes,
}

struct Shifted<'a>(&'a [u8]);

impl Source for Shifted<'_> {
    fn copy_to(&self, offset: usize, len: usize, out: &mut Bytes) -> Result {
        Ok(out.extend_from_slice(&self.0[offset..offset + len])?)
    }
}

fn file(number: usize) -> File {
    File::new(number, 0, SIZE)
}

impl Readers {
    fn new(count: usize, memory: u64) -> Result<Self> {
        // An odd length puts different bytes in every block.
        let period: [u8; 251] = core::array::from_fn(|index| index as u8);
        let mut noise = Bytes::new();
        while noise.len() < SIZE as usize + count {
            noise.extend_from_slice(&period)?;
        }
        let rig = Rig::open(Medium::new(0)?, settings(4096 * MIB, memory))?;
        Ok(Self { rig, count, noise })
    }

    /// Gives each file these pieces, one file after another for each.
    fn fill(&mut self, pieces: impl IntoIterator<Item = u64>) -> Result {
        for piece in pieces {
            let bytes = piece * PIECE..SIZE.min((piece + 1) * PIECE);
            for number in 0..self.count {
                let source = Shifted(&self.noise[number..]);
                self.rig
                    .fill(&file(number), bytes.clone(), Lane::Main, &source)?;
            }
        }
        Ok(())
    }

    fn object(&self, number: usize) -> Result<Object> {
        self.rig.find(&file(number)).ok_or(ENOENT)
    }

    fn extents(&self, number: usize) -> Result<usize> {
        let object = self.object(number)?;
        let extents = &self.rig.parts.index.extents;
        (extents.read(&object, |map| map.within(0..u64::MAX).count())).ok_or(ENOENT)
    }

    fn holds(&self, number: usize, bytes: Range<u64>) -> Result<bool> {
        let wanted = &self.noise[number..][bytes.start as usize..bytes.end as usize];
        let got = self.rig.read(&self.object(number)?, &bytes);
        Ok(got.is_ok_and(|got| got.starts_with(wanted)))
    }

    fn cached(&self) -> u64 {
        self.rig.store.usage().cached_bytes
    }
}

#[test]
fn each_chunk_lies_together_in_whatever_order_it_came() -> Result {
    let mut readers = Readers::new(3, MEMORY)?;
    readers.fill([0, 1, 2, 3, 4, 5, 6, 9, 7, 8, 11, 10, 12, 13, 15, 14, 16, 17])?;
    assert_eq!(readers.cached(), 3 * SIZE);
    for number in 0..3 {
        // A file's first fill does not wait.
        assert_eq!(readers.extents(number)?, 4);
        assert!(readers.holds(number, 0..SIZE)?);
    }
    readers.rig.commit();
    assert_eq!(readers.rig.store.usage().pending_bytes, 0);
    Ok(())
}

#[test]
fn a_lone_reader_does_not_wait() -> Result {
    let mut readers = Readers::new(1, MEMORY)?;
    readers.fill(0..3)?;
    assert_eq!(readers.cached(), 3 * PIECE);
    Ok(())
}

#[test]
fn a_lone_readers_fills_are_put_in_order_if_they_overtake_each_other() -> Result {
    let mut readers = Readers::new(1, MEMORY)?;
    readers.fill([0, 1, 3, 2, 4, 5, 6, 8, 7, 9, 10, 12, 11, 13, 14, 15, 16, 17])?;
    assert_eq!((readers.cached(), readers.extents(0)?), (SIZE, 3));
    assert!(readers.holds(0, 0..SIZE)?);
    Ok(())
}

#[test]
fn short_fills_do_not_wait() -> Result {
    const SHORT: u64 = PIECE / 8;
    let mut readers = Readers::new(2, MEMORY)?;
    readers.fill(0..1)?;
    let (bytes, source) = (PIECE..PIECE + SHORT, Shifted(&readers.noise));
    readers.rig.fill(&file(0), bytes, Lane::Main, &source)?;
    assert_eq!(readers.cached(), 2 * PIECE + SHORT);
    Ok(())
}

#[test]
fn only_a_read_of_what_waits_ends_the_wait() -> Result {
    let mut readers = Readers::new(2, MEMORY)?;
    readers.fill(0..3)?;
    assert!(readers.holds(0, 0..PIECE)?);
    assert!(!readers.holds(0, 3 * PIECE..4 * PIECE)?);
    assert_eq!(readers.cached(), 2 * PIECE);
    assert!(readers.holds(0, 2 * PIECE..3 * PIECE)?);
    assert_eq!(readers.cached(), 4 * PIECE);
    Ok(())
}

#[test]
fn an_incomplete_chunk_is_committed() -> Result {
    let mut readers = Readers::new(2, MEMORY)?;
    readers.fill(0..1)?;
    readers.rig.commit();
    readers.fill(1..3)?;
    assert_eq!(readers.rig.store.usage().pending_bytes, 4 * PIECE);
    readers.rig.commit();
    let remains = readers.rig.medium.state.lock().cut()?;
    readers.rig = Rig::open(remains, settings(4096 * MIB, MEMORY))?;
    assert!(readers.holds(0, 0..3 * PIECE)? && readers.holds(1, 0..3 * PIECE)?);
    Ok(())
}

#[test]
fn what_waits_is_dropped_with_its_file() -> Result {
    let mut readers = Readers::new(2, MEMORY)?;
    readers.fill(0..3)?;
    let (dropped, file) = (readers.object(0)?, file(0));
    let (store, source) = (&readers.rig.parts, Shifted(&readers.noise));
    store.index.invalidate(readers.rig.identity(&file));
    let late = fill::stage(store, &source, 0, 3 * PIECE..4 * PIECE, SIZE)?;
    let accepted = store.logs.add(
        Destination {
            log: 0,
            lane: Lane::Main,
            volume: readers.rig.mount.volume(),
            object: &dropped,
        },
        &late,
    );
    assert_eq!(accepted, Err(Refusal::Stale));
    drop(late);
    readers.rig.commit();
    assert_eq!(readers.cached(), 3 * PIECE);
    assert_eq!(readers.rig.parts.memory.staging.get(), 0);
    let dropped = readers.rig.parts.metrics.flows.get(Flow::DroppedStale);
    assert_eq!(dropped, (2 * PIECE, 2));
    Ok(())
}

#[test]
fn a_disk_that_keeps_up_lets_many_chunks_wait() -> Result {
    // Their chunks take more than half of staging's own share.
    let mut readers = Readers::new(24, 2 * MEMORY)?;
    for piece in 0..16 {
        readers.fill([piece])?;
        readers.rig.work();
    }
    for number in 0..readers.count {
        assert_eq!(readers.extents(number)?, 3);
    }
    Ok(())
}

#[test]
fn half_of_staging_stays_for_the_writer() -> Result {
    let mut readers = Readers::new(8, MIN_MEMORY)?;
    for piece in 0..4 {
        let staging = readers.rig.parts.memory.staging_limit();
        readers.fill([piece])?;
        readers.rig.work();
        let waiting = 8 * (piece + 1) * PIECE - readers.cached();
        assert!(waiting <= staging / 2);
    }
    Ok(())
}

#[test]
fn random_pieces_are_put_in_order_by_a_long_read() -> Result {
    const SHORT: u64 = PIECE / 8;
    let mut readers = Readers::new(1, MEMORY)?;
    // An odd stride meets every piece once, and none after its neighbour.
    for offset in (0..MIB / SHORT).map(|index| index * 37 * SHORT % MIB) {
        let (bytes, source) = (offset..offset + SHORT, Shifted(&readers.noise));
        readers.rig.fill(&file(0), bytes, Lane::Main, &source)?;
    }
    readers.rig.commit();
    assert!(readers.holds(0, 0..PIECE / 2)?);
    assert_eq!(readers.extents(0)?, 64);
    for _ in 0..2 {
        assert!(readers.holds(0, 0..MIB)?);
        readers.rig.commit();
        assert_eq!(readers.extents(0)?, 1);
        assert_eq!(readers.rig.parts.metrics.get(Count::RewrittenBytes), MIB);
    }
    Ok(())
}
