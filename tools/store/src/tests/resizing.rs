// SPDX-License-Identifier: GPL-2.0

//! What a lowered `size` or `memory` must keep, whether the cache is running or stopped.

use crate::platform::{machine, now, prelude::*, SECOND};
use crate::store::{
    by_chunk, fill,
    limits::{Settings, MIB, MIN_MEMORY},
    memory::Shares,
    policy::types::Lane,
    Parts, Progress, Store,
};
use crate::testing::{
    disk::{Medium, SimulatedDisk},
    rig::{filled, insert, settings, File, Rig},
};
use std::cell::{Cell, RefCell};

fn store(rig: &mut Rig, file: &File) -> Result {
    let content = filled(file.key[0], file.size as usize)?;
    Ok(rig.fill(file, 0..file.size, Lane::Main, &content)?)
}

fn pin(rig: &mut Rig, file: &File) -> Result {
    if rig.pin(file) == Err(EAGAIN) {
        rig.commit();
    }
    rig.pin(file)
}

fn holds(rig: &Rig, file: &File) -> bool {
    let read = rig
        .find(file)
        .map(|object| rig.read(&object, &(0..file.size)));
    matches!(read, Some(Ok(bytes)) if bytes[..file.size as usize].iter().all(|&byte| byte == file.key[0]))
}

/// Lowers the limits of a copy of a stopped cache. The power is cut after so many actions, and the
/// cache is then started again.
fn lowered(
    stopped: &Medium,
    [old, new]: [Settings; 2],
    is_running: bool,
    actions: Option<usize>,
) -> Result<(Rig, bool)> {
    let medium = stopped.state.lock().cut()?;
    let rig = if is_running {
        let mut rig = Rig::open(medium.clone(), old)?;
        medium.state.lock().countdown = actions;
        rig.store.configure(new)?;
        rig.commit();
        rig
    } else {
        medium.state.lock().countdown = actions;
        Rig::open(medium.clone(), new)?
    };
    let remains = medium.state.lock().remains.take();
    let (rig, was_cut) = match remains {
        Some((_, remains)) => (Rig::open(remains, new)?, true),
        None => (rig, false),
    };
    assert!(rig.medium.state.lock().used() <= new.size);
    assert!(rig.store.usage().memory_index_bytes <= Shares::new(new.memory).index);
    Ok((rig, was_cut))
}

/// A cache whose `kept` files have their pins and objects behind so many others.
fn behind_a_crowd(limits: Settings, crowd: usize, kept: &[File]) -> Result<Arc<Medium>> {
    let mut rig = Rig::open(Medium::new(0)?, limits)?;
    let crowd = (1000..1000 + crowd).map(|number| File::new(number, 0, 1));
    for file in crowd.clone().chain(kept.iter().copied()) {
        pin(&mut rig, &file)?;
        store(&mut rig, &file)?;
    }
    crowd.for_each(|file| rig.parts.index.unpin(rig.identity(&file).name, |_| true));
    rig.close();
    Ok(rig.medium)
}

#[test]
fn pins_and_their_data_move_out_of_the_tables_ends_wherever_the_power_is_cut() -> Result {
    let limits = [
        settings(32 * MIB, MIN_MEMORY),
        settings(8 * MIB, MIN_MEMORY),
    ];
    let kept = [(1, 1), (2, 5000), (3, MIB + 1)].map(|(number, size)| File::new(number, 0, size));
    let stopped = behind_a_crowd(limits[0], 4200, &kept)?;
    for is_running in [false, true] {
        for actions in 0.. {
            let (mut rig, was_cut) = lowered(&stopped, limits, is_running, Some(actions))?;
            // With the old limits, a record that was left in the end would count again.
            for _ in 0..2 {
                assert!(
                    kept.iter()
                        .all(|file| rig.is_pinned(file) && holds(&rig, file)),
                    "{actions}"
                );
                assert_eq!(rig.store.usage().pinned_missing_bytes, 0);
                rig.close();
                rig = Rig::open(rig.medium.clone(), limits[0])?;
            }
            if !was_cut {
                assert!(actions > 5);
                break;
            }
        }
    }
    Ok(())
}

#[test]
fn a_lower_memory_keeps_pins_and_their_data() -> Result {
    let limits = [4, 1].map(|times| settings(512 * MIB, times * MIN_MEMORY));
    let kept = std::vec::Vec::from_iter((100_000..103_000).map(|number| File::new(number, 0, 100)));
    let stopped = behind_a_crowd(limits[0], 64_000, &kept)?;
    for is_running in [false, true] {
        let (mut rig, _) = lowered(&stopped, limits, is_running, None)?;
        for _ in 0..2 {
            assert!(kept
                .iter()
                .all(|file| rig.is_pinned(file) && holds(&rig, file)));
            let remains = rig.medium.state.lock().cut()?;
            rig = Rig::open(remains, limits[1])?;
        }
    }
    Ok(())
}

#[test]
fn large_segments_give_up_their_pinned_data_and_their_room() -> Result {
    let limits = [settings(1100 * MIB, 64 * MIB), settings(32 * MIB, 64 * MIB)];
    let file = |number| File::new(number, 0, MIB);
    // With the least, its old segment fits the new size. The last has a reserve that does not fit.
    for (pinned, others, reserve) in [(22, 20, 0), (14, 35, 0), (3, 5, 0), (14, 35, 30 * MIB)] {
        let mut rig = Rig::open(Medium::new(0)?, limits[0])?;
        rig.store
            .volumes()
            .configure(rig.mount.volume(), |it| it.reserve = reserve)?;
        (0..pinned).try_for_each(|number| pin(&mut rig, &file(number)))?;
        (0..pinned + others).try_for_each(|number| store(&mut rig, &file(number)))?;
        rig.close();
        for is_running in [false, reserve == 0] {
            let (mut rig, _) = lowered(&rig.medium, limits, is_running, None)?;
            let new = 100..100 + 26 - pinned;
            for number in (50..100).chain(new.clone()).filter(|_| reserve == 0) {
                store(&mut rig, &file(number))?;
                rig.commit();
            }
            let mut kept = (0..pinned).chain(new.filter(|_| reserve == 0));
            assert_eq!(
                kept.find(|&number| !holds(&rig, &file(number))),
                None,
                "{pinned} pinned"
            );
        }
    }
    Ok(())
}

#[test]
fn time_that_the_writer_spends_away_from_the_disk_is_no_stall() -> Result {
    thread_local! {
        static STORE: RefCell<Option<Arc<Parts<SimulatedDisk>>>> = const { RefCell::new(None) };
        static PAUSES: Cell<u32> = const { Cell::new(0) };
    }
    fn pause() {
        machine::set_time(now() + 60 * SECOND);
        PAUSES.set(PAUSES.get() + 1);
        STORE.with_borrow(|store| assert_eq!(store.as_ref().unwrap().health.state(), "running"));
    }
    let limits = settings(32 * MIB, MIN_MEMORY);
    let mut rig = Rig::open(Medium::new(0)?, limits)?;
    (0..12).try_for_each(|number| store(&mut rig, &File::new(number, 0, MIB)))?;
    rig.close();
    let mut writer =
        Store::open(SimulatedDisk(rig.medium), limits, pause)?.recover(&Progress::new())?;
    STORE.set(Some(writer.parts().clone()));
    Store::of(&writer)?.configure(settings(8 * MIB, MIN_MEMORY))?;
    writer.step(true);
    assert!(PAUSES.get() > 0);
    Ok(())
}

#[test]
fn a_freeze_that_catches_a_commit_shows_and_holds_up_no_stop() -> Result {
    thread_local!(static MEDIUM: RefCell<Option<Arc<Medium>>> = const { RefCell::new(None) });
    fn freeze() {
        MEDIUM.with_borrow(|medium| {
            medium
                .iter()
                .for_each(|it| it.state.lock().is_frozen = true)
        });
    }
    let limits = settings(8 * MIB, MIN_MEMORY);
    let mut rig = Rig::open(Medium::new(0)?, limits)?;
    (0..12).try_for_each(|number| store(&mut rig, &File::new(number, 0, MIB)))?;
    rig.close();
    let disk = SimulatedDisk(rig.medium.clone());
    let mut writer = Store::open(disk, limits, freeze)?.recover(&Progress::new())?;
    let (cache, parts) = (Store::of(&writer)?, writer.parts().clone());
    let (mount, file) = (
        cache.volumes().mount(b"volume", b"")?,
        File::new(99, 0, 4 * MIB),
    );
    for bytes in by_chunk(0..3 * MIB) {
        let staged = fill::stage(&parts, &filled(1, MIB as usize)?, 0, bytes, file.size)?;
        insert(
            &parts,
            file.identity(&cache, &mount),
            file.version(),
            Lane::Main,
            &staged,
        )?;
    }
    // The commit has to evict, which begins the freeze.
    let writer = std::thread::spawn(move || {
        MEDIUM.set(Some(rig.medium));
        writer.step(true);
    });
    while !cache.health().is_failing() {
        assert!(!writer.is_finished());
        std::thread::yield_now();
    }
    assert_eq!(cache.sync(), Err(EIO));
    cache.finish();
    writer.join().map_err(|_| EIO)
}
