// SPDX-License-Identifier: GPL-2.0

//! Starts of large caches, and of those that earlier versions wrote.

use crate::generated::Population;
use crate::hollow::HollowDisk;
use crate::platform::{machine::set_time, prelude::*, SECOND};
use crate::store::{
    disk::{Disk, DiskFile, Mode},
    format::{Algorithm, Checksummer, FileName, Geometry, Secret, Superblock, BLOCK, VERSION},
    limits::{MAX_SIZE, MIB, MIN_MEMORY},
    metrics::Flow,
    policy::types::Lane,
    Progress, Store,
};
use crate::testing::{
    disk::{Medium, SimulatedDisk},
    rig::{filled, open, settings, File, Rig},
};
use std::sync::atomic::Ordering::Relaxed;

#[test]
fn summaries_that_are_too_long_for_one_round_are_replayed_whole() -> Result {
    // Each summary has 406 pages, and there are more slots than one worker takes.
    let population = Population {
        files: 200_000,
        file_size: 4096,
    };
    let writer = open(population.disk(), settings(64 << 30, 64 * MIB))?;
    let store = Store::of(&writer)?;
    let (mount, usage) = (store.volumes().mount(b"volume", b"")?, store.usage());
    assert_eq!(
        [
            usage.objects,
            usage.cached_bytes,
            mount.volume().cached.get()
        ],
        [200_000, 200_000 * 4096, 200_000 * 4096]
    );
    for (file, bytes) in (0..population.files).map(|number| population.extent(number)) {
        let object =
            (store.find_version(file.identity(&store, &mount), file.version())).ok_or(ENOENT)?;
        assert_eq!(store.stored(&object).first_hole(bytes), None);
    }
    Ok(())
}

#[test]
fn a_start_can_be_cancelled_and_loses_nothing() -> Result {
    let population = Population {
        files: 1000,
        file_size: 4096,
    };
    let (disk, limits, progress) = (
        population.disk(),
        settings(64 << 30, 64 * MIB),
        Progress::new(),
    );
    progress.cancel();
    let cancelled = Store::open(disk.clone(), limits, || ())?.recover(&progress);
    assert_eq!(cancelled.err(), Some(EINTR));
    assert_eq!(Store::of(&*open(disk, limits)?)?.usage().objects, 1000);
    Ok(())
}

#[test]
fn a_cache_can_have_the_segments_of_a_pebibyte() -> Result {
    let (disk, last) = (
        HollowDisk::new(),
        (MAX_SIZE / u64::from(Geometry::MAX.size())) as u32,
    );
    let name = FileName::Segment(last);
    assert_eq!(FileName::parse(name.to_string().as_bytes()), Some(name));
    let writer = open(disk, settings(1 << 50, 1024 * MIB))?;
    assert_eq!(Store::of(&writer)?.usage().disk_limit, 1 << 50);
    Ok(())
}

#[test]
fn a_stop_reads_only_the_records_of_files_that_were_read() -> Result {
    set_time(SECOND);
    let population = Population {
        files: 100_000,
        file_size: 4096,
    };
    let disk = population.disk();
    let mut writer = open(disk.clone(), settings(64 << 30, 64 * MIB))?;
    let store = Store::of(&writer)?;
    let mount = store.volumes().mount(b"volume", b"")?;
    (store.volumes()).configure(mount.volume(), |volume| volume.max_age = 1 << 20)?;
    while writer.step(true) == Some(0) {}
    let (file, _) = population.extent(70_000);
    let object =
        (store.find_version(file.identity(&store, &mount), file.version())).ok_or(ENOENT)?;
    store.stored(&object).note_read();
    let before = disk.traffic.bytes_read.load(Relaxed);
    writer.close();
    let read = disk.traffic.bytes_read.load(Relaxed) - before;
    assert!((1..=64 << 10).contains(&read), "{read} bytes");
    Ok(())
}

#[test]
fn the_totals_of_hits_outlast_a_restart() -> Result {
    let (limits, file) = (settings(64 * MIB, MIN_MEMORY), File::new(0, 0, 100));
    let mut rig = Rig::open(Medium::new(0)?, limits)?;
    for starts in 1..=2 {
        rig.fill(&file, 0..100, Lane::Main, &filled(1, 100)?)?;
        rig.store.metrics().flows.add(Flow::Hit, 100);
        rig.close();
        rig = Rig::open(rig.medium.clone(), limits)?;
        let usage = rig.store.usage();
        assert_eq!(
            [usage.total_hits, usage.total_hit_bytes],
            [starts, 100 * starts]
        );
    }
    Ok(())
}

/// Makes the checksums and the first summary page of segment 0, and the superblock, those of version 2.
fn turn_into_version_2(medium: &Arc<Medium>, secret: Secret, sequence: u64) -> Result {
    let (disk, geometry) = (SimulatedDisk(medium.clone()), Geometry::MIN);
    let segment = disk.open(FileName::Segment(0), Mode::Write)?;
    let mut bytes = segment.read(0, geometry.size() as usize)?;
    let (old, last) = (
        Checksummer::new(secret, sequence, Algorithm::Xxh64),
        geometry.size() - BLOCK,
    );
    for position in (geometry.data_start()..last).step_by(BLOCK as usize) {
        let sum = old.of_block(&[], position, &bytes[position as usize..][..BLOCK as usize]);
        bytes[Geometry::checksum_position(position) as usize..][..8].copy_from_slice(&sum);
    }
    for (number, sector) in (0u64..).zip(bytes[last as usize..].chunks_mut(512)) {
        let place = (u64::from(geometry.size()) << 32) | number;
        sector[25] = 0;
        let sum = crate::platform::xxh64(
            &sector[8..],
            crate::platform::xxh64(&place.to_le_bytes(), secret.0.wrapping_add(5)),
        );
        sector[..8].copy_from_slice(&sum.to_le_bytes());
    }
    segment.write(0, &[&bytes]).and(segment.sync())?;
    let superblock = Superblock {
        version: 2,
        ..Superblock::new(secret)
    };
    FileName::SUPERBLOCKS.into_iter().try_for_each(|name| {
        let file = disk.open(name, Mode::Write)?;
        file.write(0, &[&superblock.encode().ok_or(EINVAL)?])
            .and(file.sync())
    })
}

#[test]
fn version_2_is_taken_over_unmoved_wherever_the_power_is_cut() -> Result {
    const LEN: u64 = 100_000;
    let (limits, content) = (settings(64 * MIB, MIN_MEMORY), filled(7, LEN as usize)?);
    let [old, new] = [0, 1].map(|number| File::new(number, 0, LEN));
    let holds = |rig: &Rig, file| {
        let got = rig.find(file).map(|object| rig.read(&object, &(0..LEN)));
        matches!(got, Some(Ok(bytes)) if bytes.starts_with(&content))
    };
    let mut rig = Rig::open(Medium::new(0)?, limits)?;
    rig.fill(&old, 0..LEN, Lane::Main, &content)?;
    rig.close();
    let sequence = rig.parts.segments.get(0).ok_or(ENOENT)?.sequence;
    turn_into_version_2(&rig.medium, rig.parts.secret, sequence)?;
    let contents = |medium: &Arc<Medium>, name| {
        SimulatedDisk(medium.clone())
            .open(name, Mode::Read)?
            .read(0, MIB as usize)
    };
    let (stopped, mut cuts) = (rig.medium, 0);
    for countdown in (0..16).cycle().take(64) {
        let medium = stopped.state.lock().cut()?;
        medium.state.lock().countdown = Some(countdown);
        let mut rig = Rig::open(medium.clone(), limits)?;
        rig.fill(&new, 0..LEN, Lane::Main, &content)?;
        rig.close();
        let remains = medium
            .state
            .lock()
            .remains
            .take()
            .map(|(_, remains)| remains);
        cuts += usize::from(remains.is_some());
        let rig = Rig::open(remains.clone().unwrap_or(medium), limits)?;
        assert!(holds(&rig, &old) && (remains.is_some() || holds(&rig, &new)));
        assert!(
            *contents(&rig.medium, FileName::Segment(0))?
                == *contents(&stopped, FileName::Segment(0))?
        );
        let superblock = Superblock::parse(&contents(&rig.medium, FileName::Superblock)?);
        assert_eq!(superblock.map(|it| it.version), Some(VERSION));
    }
    assert!(cuts > 32, "{cuts} cuts");
    Ok(())
}
