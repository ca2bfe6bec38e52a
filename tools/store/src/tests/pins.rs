// SPDX-License-Identifier: GPL-2.0

//! Pins: who holds them, and what they outlast.

use crate::platform::{machine::set_time, prelude::*, SECOND};
use crate::store::{
    format::{Holder, PathHashes},
    limits::{Settings, MIB, MIN_MEMORY},
    metrics::Count,
    policy::types::Lane,
    PathFilter, Selection,
};
use crate::testing::{
    disk::Medium,
    rig::{filled, settings, File, Rig},
    Random,
};

const LEN: u64 = 100_000;

fn holds(rig: &Rig, file: &File, content: &[u8]) -> bool {
    let read = rig.find(file).map(|object| rig.read(&object, &(0..LEN)));
    matches!(read, Some(Ok(bytes)) if bytes.starts_with(content))
}

#[test]
fn a_write_error_leaves_pinned_data_where_it_was() -> Result {
    let mut rig = Rig::open(Medium::new(0)?, settings(12 * MIB, MIN_MEMORY))?;
    let content = filled(7, LEN as usize)?;
    let pinned = File::new(0, 0, LEN);
    rig.pin(&pinned)?;
    for number in 0..70 {
        rig.fill(&File::new(number, 0, LEN), 0..LEN, Lane::Main, &content)?;
    }
    rig.commit();

    let smaller = settings(6 * MIB, MIN_MEMORY);
    rig.store.configure(smaller)?;
    rig.medium.state.lock().failing = true;
    rig.commit();
    assert_eq!(rig.parts.health.state(), "failing");
    assert!(holds(&rig, &pinned, &content));

    rig.medium.state.lock().failing = false;
    rig.commit();
    // The failure sent its segment to the back of the queue.
    for number in 70..140 {
        rig.fill(&File::new(number, 0, LEN), 0..LEN, Lane::Main, &content)?;
    }
    rig.commit();
    assert!(rig.parts.metrics.get(Count::CarriedBytes) >= LEN);
    let remains = rig.medium.state.lock().cut()?;
    assert!(holds(&Rig::open(remains, smaller)?, &pinned, &content));
    Ok(())
}

#[test]
fn pins_outlast_any_number_of_changed_files() -> Result {
    const FILES: usize = 5000;
    let small = settings(64 * MIB, MIN_MEMORY);
    let mut rig = Rig::open(Medium::new(0)?, small)?;
    let (source, versions) = (filled(1, 2)?, |version| {
        (0..FILES).map(move |number| File::new(number, version, version as u64))
    });
    for file in versions(1) {
        while rig.pin(&file) == Err(EAGAIN) {
            rig.commit();
        }
        rig.fill(&file, 0..1, Lane::Main, &source)?;
    }
    rig.commit();
    // With no commit in between.
    versions(2).for_each(|file| _ = rig.parts.index.lookup(rig.identity(&file), file.version()));
    assert_eq!(rig.store.usage().pinned_bytes, 2 * FILES as u64);
    let remains = rig.medium.state.lock().cut()?;
    for mut rig in [rig, Rig::open(remains, small)?] {
        versions(2).try_for_each(|file| rig.fill(&file, 0..2, Lane::Main, &source))?;
        assert!(versions(2).all(|file| rig.is_pinned(&file)));
    }
    Ok(())
}

#[test]
fn a_file_that_outgrows_the_room_keeps_its_pin_for_when_it_fits() -> Result {
    let mut rig = Rig::open(Medium::new(0)?, settings(64 * MIB, MIN_MEMORY))?;
    let (source, [small, huge, fitting]) = (
        filled(1, 4096)?,
        [1, 60, 2].map(|size| File::new(0, size, size as u64 * MIB)),
    );
    rig.pin(&small)?;
    rig.fill(&huge, 0..4096, Lane::Main, &source)?;
    assert!(!rig.is_pinned(&huge) && rig.store.usage().pinned_bytes == MIB);
    rig.fill(&fitting, 0..4096, Lane::Main, &source)?;
    assert!(rig.is_pinned(&fitting) && rig.store.usage().pinned_bytes == 2 * MIB);
    Ok(())
}

fn pin_at(rig: &Rig, file: &File, holder: Holder, path: &str) -> Result {
    let path = PathHashes::of(path.as_bytes(), rig.parts.secret);
    (rig.parts.index).pin(rig.identity(file), file.version(), holder, path)
}

fn release(rig: &mut Rig, holder: Holder, within: &str, before: u64) -> Result<u64> {
    rig.commit();
    let mut paths = PathFilter::default();
    paths.include(&rig.store.pins().hash_path(within.as_bytes()))?;
    let selection = Selection {
        user: Some(holder.user),
        set: Some(holder.set),
        volume: None,
        paths,
        pathless: false,
        before,
    };
    Ok(rig.store.pins().release(selection)?.files)
}

#[test]
fn a_release_takes_only_unwanted_pins_of_its_holder_below_its_path() -> Result {
    let (limits, plain, dataset) = (
        settings(64 * MIB, MIN_MEMORY),
        Holder::default(),
        Holder { user: 0, set: 7 },
    );
    let [gone, kept, beside, shared] = [0, 1, 2, 3].map(|number| File::new(number, 0, LEN));
    set_time(SECOND);
    let mut rig = Rig::open(Medium::new(0)?, limits)?;
    for (file, path) in [
        (gone, "/a/b/c/gone"),
        (kept, "/a/b/kept"),
        (beside, "/a/bb"),
        (shared, "/a/b/shared"),
    ] {
        pin_at(&rig, &file, plain, path)?;
    }
    pin_at(&rig, &shared, dataset, "/a/b/shared")?;
    rig.commit();
    let mut rig = Rig::open(rig.medium.state.lock().cut()?, limits)?;
    assert_eq!(rig.store.usage().pinned_bytes, 4 * LEN);

    set_time(2 * SECOND);
    pin_at(&rig, &kept, plain, "/a/b/kept")?;
    assert_eq!(release(&mut rig, plain, "/a/b", 2 * SECOND)?, 1);
    assert_eq!(
        [gone, kept, beside, shared].map(|file| rig.is_pinned(&file)),
        [false, true, true, true]
    );
    assert_eq!(rig.store.pins().held_by(dataset).size, LEN);
    assert_eq!(release(&mut rig, dataset, "/", u64::MAX)?, 1);
    rig.commit();
    let rig = Rig::open(rig.medium.state.lock().cut()?, limits)?;
    assert_eq!(rig.store.usage().pinned_bytes, 2 * LEN);
    Ok(())
}

#[test]
fn each_user_has_a_quota_of_their_own() -> Result {
    let limits = Settings {
        quota: 2 * LEN,
        ..settings(64 * MIB, MIN_MEMORY)
    };
    let mut rig = Rig::open(Medium::new(0)?, limits)?;
    let ([one, other], files) = (
        [1, 2].map(|user| Holder { user, set: 0 }),
        [0, 1, 2].map(|number| File::new(number, 0, LEN)),
    );
    assert_eq!(
        files.map(|file| pin_at(&rig, &file, one, "/")),
        [Ok(()), Ok(()), Err(EDQUOT)]
    );
    pin_at(&rig, &files[2], other, "/")?;
    rig.commit();
    let mut rig = Rig::open(rig.medium.state.lock().cut()?, limits)?;
    assert_eq!([1, 2].map(|user| rig.parts.index.pins.room(user)), [0, LEN]);
    assert_eq!(release(&mut rig, one, "/", u64::MAX)?, 2);
    assert_eq!(
        [1, 2].map(|user| rig.parts.index.pins.room(user)),
        [2 * LEN, LEN]
    );
    Ok(())
}

#[test]
fn a_file_that_outgrew_its_holders_quota_is_kept_once_there_is_room() -> Result {
    let quota = |quota| Settings {
        quota,
        ..settings(64 * MIB, MIN_MEMORY)
    };
    let (member, content) = (Holder { user: 1, set: 0 }, filled(7, LEN as usize)?);
    for is_pinned_again in [false, true] {
        let mut rig = Rig::open(Medium::new(0)?, quota(LEN / 2))?;
        pin_at(&rig, &File::new(0, 0, 1), member, "/")?;
        let grown = File::new(0, 1, LEN);
        rig.fill(&grown, 0..LEN, Lane::Main, &content)?;
        let (index, object) = (&rig.parts.index, rig.find(&grown).ok_or(ENOENT)?);
        assert!(!index.is_pinned(&object));
        if is_pinned_again {
            rig.pin(&grown)?;
        } else {
            rig.store.configure(quota(LEN))?;
            assert!(index.protect(rig.identity(&grown).name, LEN));
        }
        assert!(index.is_pinned(&object));
    }
    Ok(())
}

#[test]
fn a_limit_that_takes_the_reserve_costs_no_pinned_data() -> Result {
    let mut rig = Rig::open(Medium::new(0)?, settings(13 * MIB, MIN_MEMORY))?;
    let (content, file) = (filled(7, LEN as usize)?, |number| File::new(number, 0, LEN));
    for number in 0..300 {
        if number < 110 && number % 3 == 0 {
            rig.pin(&file(number))?;
        }
        if number == 110 {
            let size = rig.store.usage().disk_bytes;
            rig.store.configure(settings(size, MIN_MEMORY))?;
        }
        rig.fill(&file(number), 0..LEN, Lane::Main, &content)?;
        rig.commit();
        assert!(rig.store.usage().disk_bytes <= rig.store.usage().disk_limit);
    }
    assert!((0..110)
        .step_by(3)
        .chain([299])
        .all(|number| holds(&rig, &file(number), &content)));
    Ok(())
}

// Each segment lists the chunks of the pinned file many times over.
#[test]
fn pinned_data_in_shuffled_records_does_not_freeze_eviction() -> Result {
    const RECORD: u64 = 16 << 10;
    let mut rig = Rig::open(Medium::new(0)?, settings(32 * MIB, 64 * MIB))?;
    let content = filled(7, MIB as usize)?;
    let mut others = (1..).map(|number| File::new(number, 0, 1400));
    let (mut tables, mut random) = (std::vec::Vec::new(), Random(1));
    for number in 0..6 {
        let table = File::new((1 << 20) + number, 0, MIB);
        rig.pin(&table)?;
        let mut records = std::vec::Vec::from_iter(0..table.size / RECORD);
        while !records.is_empty() {
            let start = records.remove(random.below(records.len())) * RECORD;
            rig.fill(&table, start..start + RECORD, Lane::Main, &content)?;
            for other in others.by_ref().take(40) {
                rig.fill(&other, 0..other.size, Lane::Main, &content)?;
            }
        }
        tables.push(table);
        rig.commit();
    }
    let new = (0..18).map(|number| File::new((2 << 20) + number, 0, MIB));
    for file in new.clone() {
        rig.fill(&file, 0..MIB, Lane::Main, &content)?;
        rig.commit();
    }
    let resident = |file: File| Some(rig.parts.index.extents.resident(&rig.find(&file)?, 0..MIB));
    assert!(new.chain(tables).all(|file| resident(file) == Some(MIB)));
    Ok(())
}

#[test]
fn a_volumes_max_binds_the_pins_of_all_but_the_administrator() -> Result {
    let limits = Settings {
        quota: MIB,
        ..settings(64 * MIB, MIN_MEMORY)
    };
    let (rig, member) = (
        Rig::open(Medium::new(0)?, limits)?,
        Holder { user: 1, set: 0 },
    );
    rig.store
        .volumes()
        .configure(rig.mount.volume(), |it| it.max = 2 * LEN)?;
    let files = [0, 1, 2].map(|number| File::new(number, 0, LEN));
    let outcomes = files.map(|file| pin_at(&rig, &file, member, "/"));
    assert_eq!(outcomes, [Ok(()), Ok(()), Err(ENOSPC)]);
    let grown = File::new(0, 1, LEN + 1);
    assert_eq!(pin_at(&rig, &grown, member, "/"), Err(ENOSPC));
    rig.pin(&grown)?;
    rig.pin(&files[2])?;
    assert_eq!(rig.store.usage().pinned_missing_bytes, 3 * LEN + 1);
    Ok(())
}

#[test]
fn a_failed_write_of_a_newer_copy_leaves_the_committed_one() -> Result {
    let mut rig = Rig::open(Medium::new(0)?, settings(12 * MIB, MIN_MEMORY))?;
    let (content, file) = (filled(7, LEN as usize)?, File::new(0, 0, LEN));
    rig.pin(&file)?;
    for is_failing in [false, true] {
        rig.fill(&file, 0..LEN, Lane::Main, &content)?;
        rig.medium.state.lock().failing = is_failing;
        rig.commit();
        assert!(holds(&rig, &file, &content));
    }
    Ok(())
}
