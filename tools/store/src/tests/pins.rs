// SPDX-License-Identifier: GPL-2.0

//! Pins and pinned data when the store is in trouble.

use crate::platform::prelude::*;
use crate::store::{
    limits::{MIB, MIN_MEMORY},
    metrics::Count,
    Lane, Refusal,
};
use crate::testing::{
    disk::Medium,
    rig::{filled, settings, File, Rig},
};

const LEN: u64 = 100_000;

fn holds(rig: &Rig, file: &File, content: &[u8]) -> bool {
    let read = rig.find(file).map(|object| rig.read(&object, &(0..LEN)));
    matches!(read, Some(Ok(bytes)) if bytes.starts_with(content))
}

/// Whether a pin passes to a file's next version when other files can no longer be added.
fn pin_outlasts_a_storm(size: u64, memory: u64) -> Result<bool> {
    let rig = Rig::open(Medium::new(0)?, settings(size, memory))?;
    let (old, new) = (File::new(0, 0, 1), File::new(0, 1, 1));
    rig.store.index.pin(rig.identity(&old), old.version())?;
    let mut others = (1..10_000).map(|number| File::new(number, 0, 1));
    let refusal = others.find_map(|file| {
        rig.store
            .index
            .ensure(rig.identity(&file), file.version())
            .err()
    });
    rig.store.index.lookup(rig.identity(&new), new.version());
    Ok(refusal == Some(Refusal::Busy) && rig.is_pinned(&new))
}

#[test]
fn a_write_error_leaves_pinned_data_where_it_was() -> Result {
    let mut rig = Rig::open(Medium::new(0)?, settings(12 * MIB, MIN_MEMORY))?;
    let content = filled(7, LEN as usize)?;
    let pinned = File::new(0, 0, LEN);
    rig.store
        .index
        .pin(rig.identity(&pinned), pinned.version())?;
    for number in 0..70 {
        rig.fill(&File::new(number, 0, LEN), 0..LEN, Lane::Main, &content)?;
    }
    rig.commit();

    let smaller = settings(6 * MIB, MIN_MEMORY);
    rig.store.configure(smaller)?;
    rig.medium.state.lock().failing = true;
    rig.commit();
    assert_eq!(rig.store.common.health.state(), "failing");
    assert!(holds(&rig, &pinned, &content));

    rig.medium.state.lock().failing = false;
    rig.commit();
    // The failure sent its segment to the back of the queue.
    for number in 70..140 {
        rig.fill(&File::new(number, 0, LEN), 0..LEN, Lane::Main, &content)?;
    }
    rig.commit();
    assert!(rig.store.common.metrics.get(Count::CarriedBytes) >= LEN);
    let remains = rig.medium.state.lock().cut()?;
    assert!(holds(&Rig::open(remains, smaller)?, &pinned, &content));
    Ok(())
}

#[test]
fn a_pin_passes_on_while_records_await_a_commit() -> Result {
    assert!(pin_outlasts_a_storm(64 * MIB, MIN_MEMORY)?);
    Ok(())
}

#[test]
fn a_pin_passes_on_while_slots_run_out() -> Result {
    assert!(pin_outlasts_a_storm(4 * MIB, 4 * MIN_MEMORY)?);
    Ok(())
}
