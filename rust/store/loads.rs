// SPDX-License-Identifier: GPL-2.0

//! Parts of segments that are being read into memory, so that others who need them can wait for
//! that instead of asking the disk again.

use crate::platform::prelude::*;
use core::ops::Range;

/// Names one attempt. Whoever waits does so for one only, or readers of a bad block would time out
/// one after another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LoadId(u64);

struct Load {
    id: LoadId,
    sequence: u64,
    range: Range<u32>,
}

pub(super) struct Loads {
    open: Vec<Load>,
    begun: u64,
}

impl Loads {
    pub(super) fn new() -> Self {
        Self {
            open: Vec::new(),
            begun: 0,
        }
    }

    /// A load that will bring `position` of the segment with `sequence`.
    pub(super) fn find(&self, sequence: u64, position: u32) -> Option<LoadId> {
        let holds = |load: &&Load| load.sequence == sequence && load.range.contains(&position);
        self.open.iter().find(holds).map(|load| load.id)
    }

    pub(super) fn is_open(&self, id: LoadId) -> bool {
        self.open.iter().any(|load| load.id == id)
    }

    /// Only for the thread that does the reading: under memory pressure, work that is still queued
    /// may be behind the one who waits for it.
    pub(super) fn begin(&mut self, sequence: u64, range: Range<u32>) -> Result<LoadId, AllocError> {
        self.begun += 1;
        let id = LoadId(self.begun);
        let load = Load {
            id,
            sequence,
            range,
        };
        self.open.push(load)?;
        Ok(id)
    }

    pub(super) fn end(&mut self, id: LoadId) {
        self.open.retain(|load| load.id != id);
    }
}
