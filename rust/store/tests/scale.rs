// SPDX-License-Identifier: GPL-2.0

//! Measurements for `make bench`: the real store, with generated files on a simulated disk.

use super::{
    disk::Medium,
    rig::{settings, File, Rig},
    Random,
};
use crate::store::{
    format::BLOCK,
    limits::{Settings, MIB},
    metrics::{Count, Timed},
    Lane, Source,
};
use crate::sys::{
    errno::ENODATA,
    memory::gfp,
    thread::{breathe, now},
};
use kernel::prelude::*;

/// Small, so that a million of them fit in the guest's memory. The index does not care.
const SMALL_FILE: u64 = 200;
const SAMPLES: usize = 50_000;

/// Any amount of one byte. The simulated disk keeps no long runs of zeros.
struct Repeat(u8);

impl Source for Repeat {
    fn copy_to(&self, _offset: usize, len: usize, out: &mut KVVec<u8>) -> Result {
        Ok(out.extend_with(len, self.0, gfp())?)
    }
}

fn report(name: &str, suffix: usize, value: u64) {
    if suffix == 0 {
        pr_info!("larder-bench: {name} {value}\n");
    } else {
        pr_info!("larder-bench: {name}_{suffix} {value}\n");
    }
}

fn thrifty_rig(settings: Settings) -> Result<Rig> {
    let medium = Medium::new(0)?;
    medium.state.lock().thrifty = true;
    Rig::open(medium, settings)
}

fn mean_time(mut action: impl FnMut(usize) -> Result) -> Result<u64> {
    let started = now();
    for sample in 0..SAMPLES {
        action(sample)?;
        breathe();
    }
    Ok((now() - started) / SAMPLES as u64)
}

/// A miss, its fill, and its share of the writer's work.
fn fetch(rig: &mut Rig, file: &File, bytes: core::ops::Range<u64>, source: &Repeat) -> Result {
    rig.store
        .admit(&rig.identity(file).name, bytes.clone(), false);
    rig.fill(file, bytes, Lane::Main, source)?;
    rig.work();
    Ok(())
}

fn small_files(count: usize) -> Result {
    let (roomy, file) = (settings(4096 * MIB, 1024 * MIB), |number| {
        File::new(number, 0, SMALL_FILE)
    });
    let mut rig = thrifty_rig(roomy)?;
    let mut fill = |number| fetch(&mut rig, &file(number), 0..SMALL_FILE, &Repeat(1));
    (0..count - SAMPLES).try_for_each(|number| fill(number).inspect(|()| breathe()))?;
    report(
        "fill_ns",
        count,
        mean_time(|sample| fill(count - SAMPLES + sample))?,
    );
    rig.commit();
    let usage = rig.store.usage();
    if usage.objects != count as u64 {
        return Err(ENOSPC);
    }
    report(
        "bytes_per_small_file",
        count % 1_000_000,
        usage.memory_index_bytes / usage.objects,
    );

    let mut random = Random(6);
    let lookup = |_| {
        let file = file(random.below(count));
        rig.find(&file)
            .and_then(|object| object.cached_run(0..SMALL_FILE))
            .map(drop)
            .ok_or(ENOENT)
    };
    report("lookup_ns", count, mean_time(lookup)?);

    let medium = rig.medium.clone();
    drop(rig);
    medium.state.lock().segment_bytes_read = 0;
    let started = now();
    let mut rig = Rig::open(medium, roomy)?;
    report("start_ns", count, now() - started);
    report(
        "start_segment_bytes",
        count,
        rig.medium.state.lock().segment_bytes_read as u64,
    );
    report(
        "start_data_bytes",
        count % 1_000_000,
        rig.medium.state.lock().data_bytes_read as u64,
    );
    if rig.store.usage().cached_bytes != usage.cached_bytes {
        return Err(ENODATA);
    }

    // The objects file may take an eighth of the size, so the free-space limits stand in for it.
    rig.medium.state.lock().space_to_free = usage.disk_bytes / 4;
    rig.commit();
    let (metrics, evicted) = (
        &rig.store.metrics,
        usage.objects - rig.store.usage().objects,
    );
    if metrics.get(Count::EvictedBytes) != evicted * SMALL_FILE {
        return Err(ENODATA);
    }
    report(
        "evict_ns",
        count,
        metrics
            .latency(Timed::Evict)
            .total
            .checked_div(evicted)
            .ok_or(ENODATA)?,
    );
    Ok(())
}

/// The index's memory for each TB, from its growth while `readers` read large files in `piece`s.
fn bytes_per_tb(readers: u64, piece: u64) -> Result<u64> {
    const STAGE: u64 = 1024 * MIB;
    let mut rig = thrifty_rig(settings(1 << 40, 1024 * MIB))?;
    let mut memory = [0; 3];
    for (stage, memory) in (0..).zip(&mut memory) {
        for index in stage * STAGE / piece..(stage + 1) * STAGE / piece {
            let (file, offset) = (
                File::new((index % readers) as usize, 0, 1 << 36),
                index / readers * piece,
            );
            fetch(&mut rig, &file, offset..offset + piece, &Repeat(0))?;
            breathe();
        }
        rig.commit();
        *memory = rig.store.usage().memory_index_bytes;
    }
    Ok((memory[2] - memory[0]) * 1_000_000_000_000 / (2 * STAGE))
}

/// The time to find a hit in a file of so many extents.
fn hit_time(extents: usize) -> Result<u64> {
    let (mut rig, file) = (
        thrifty_rig(settings(1 << 40, 1024 * MIB))?,
        File::new(0, 0, 1 << 36),
    );
    let block = |index: usize| {
        2 * index as u64 * u64::from(BLOCK)..(2 * index as u64 + 1) * u64::from(BLOCK)
    };
    (0..extents).try_for_each(|index| {
        fetch(&mut rig, &file, block(index), &Repeat(0)).inspect(|()| breathe())
    })?;
    let (object, mut random) = (rig.find(&file).ok_or(ENOENT)?, Random(7));
    mean_time(|_| {
        object
            .cached_run(block(random.below(extents)))
            .map(drop)
            .ok_or(ENOENT)
    })
}

#[kunit_tests(bench_scale)]
mod tests {
    use super::*;

    #[test]
    fn many_small_files() -> Result {
        small_files(100_000)?;
        small_files(1_000_000)
    }

    #[test]
    fn large_files() -> Result {
        report("bytes_per_tb", 0, bytes_per_tb(1, 128 << 10)?);
        report("bytes_per_tb_interleaved", 0, bytes_per_tb(16, 128 << 10)?);
        Ok(())
    }

    #[test]
    fn many_extents() -> Result {
        report("hit_ns_small", 0, hit_time(16)?);
        report("hit_ns", 200_000, hit_time(200_000)?);
        Ok(())
    }
}
