// SPDX-License-Identifier: GPL-2.0

//! What was read through each key that a client has. Several of those can share one volume.

use super::{bypassers::Bypassers, coherency::sample::ChangeTimes};
use crate::{
    platform::{now, prelude::*},
    store::{
        gauge::Gauge,
        metrics::{Flow, Flows},
    },
};

/// Counters outlast their mount, so that they go on after a remount, until there are this many.
const REMEMBERED: usize = 1024;

pub(crate) struct MountCounters {
    key: Vec<u8>,
    /// When the key was first seen.
    added: u64,
    pub(super) mounts: Gauge,
    pub(crate) flows: Flows<{ 2 * (Flow::Verified as usize + 1) }>,
    pub(crate) bypassers: Bypassers,
    pub(super) change_times: ChangeTimes,
}

fn search(list: &[Arc<MountCounters>], key: &[u8]) -> Result<usize, usize> {
    list.binary_search_by(|known| (*known.key).cmp(key))
}

/// Sorted by key.
pub(crate) struct Mounts(Mutex<Vec<Arc<MountCounters>>>);

impl Mounts {
    pub(super) fn new() -> Result<Self> {
        Ok(Self(new_mutex!(Vec::new())?))
    }

    pub(crate) fn find(&self, key: &[u8]) -> Option<Arc<MountCounters>> {
        let list = self.0.lock();
        list.get(search(&list, key).ok()?).cloned()
    }

    /// Finds or adds the counters for a key, and counts a mount. fscache lets only one volume at a
    /// time have a key.
    pub(super) fn mount(&self, key: &[u8]) -> Result<Arc<MountCounters>> {
        let list = &mut *self.0.lock();
        if let Some(known) = search(list, key).ok().and_then(|index| list.get(index)) {
            known.mounts.add(1);
            known.change_times.forget();
            return Ok(known.clone());
        }
        let mut counters = MountCounters {
            key: Vec::new(),
            added: now(),
            mounts: Gauge::new(),
            flows: Flows::new()?,
            bypassers: Bypassers::new()?,
            change_times: ChangeTimes::new(),
        };
        counters.key.extend_from_slice(key)?;
        counters.mounts.add(1);
        if list.len() >= REMEMBERED {
            let idle = list
                .iter()
                .enumerate()
                .filter(|(_, it)| it.mounts.get() == 0);
            if let Some((oldest, _)) = idle.min_by_key(|(_, it)| it.added) {
                list.remove(oldest);
            }
        }
        let counters = new_arc(counters)?;
        let (Ok(index) | Err(index)) = search(list, key);
        list.insert(index, counters.clone())?;
        Ok(counters)
    }
}
