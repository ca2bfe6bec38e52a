// SPDX-License-Identifier: GPL-2.0

//! When each piece of a file was last read, whether or not it is in the cache.
//!
//! A *piece* is as much of a chunk as is read in order from its start, or else a single request: a
//! record that is read after a seek says nothing about its neighbours.
//!
//! A piece is filed under its first block. To find those that hold a block, the bits of its number
//! are cleared one by one: 13, 12, 8, 0. That takes at most nine steps. It finds every piece that is
//! aligned to its length, and others in part.

pub(crate) use super::visits::History;

use super::{clock::Clock, types::Access, visit::Visit};

/// Names the piece of `chunk` that starts at block `start`.
fn name(chunk: u64, start: u8) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    chunk.wrapping_add(GOLDEN_RATIO.wrapping_mul(start.into()))
}

impl History {
    /// The latest visit that has covered the first block of `access`, and where its piece starts.
    pub(super) fn latest(&mut self, access: Access, clock: &Clock) -> Option<(u8, Visit)> {
        let without_lowest_bit = |&start: &u8| Some(start & start.checked_sub(1)?);
        let starts = core::iter::successors(Some(access.first_block), without_lowest_bit);
        self.latest_among(starts, access, clock)
    }

    /// Like [`Self::latest`], but tries every block.
    pub(super) fn search(&mut self, access: Access, clock: &Clock) -> Option<(u8, Visit)> {
        self.latest_among((0..=access.first_block).rev(), access, clock)
    }

    fn latest_among(
        &mut self,
        starts: impl Iterator<Item = u8>,
        access: Access,
        clock: &Clock,
    ) -> Option<(u8, Visit)> {
        starts
            .filter_map(|start| Some((start, self.get(name(access.chunk, start))?)))
            .filter(|(_, visit)| visit.last_block >= access.first_block)
            .min_by_key(|(_, visit)| visit.age(clock))
    }

    /// Records a request, and returns its visit as `judge` leaves it. `judge` is told whether the
    /// request begins the visit.
    pub(super) fn record(
        &mut self,
        access: Access,
        clock: &Clock,
        judge: impl FnOnce(&mut Visit, bool),
    ) -> Visit {
        let ongoing = access.first_block.checked_sub(1).and_then(|block| {
            (self.get(name(access.chunk, 0))).filter(|visit| visit.last_block == block)
        });
        // A piece that has a history keeps it, even if it starts where the first one ends.
        let ongoing =
            ongoing.filter(|_| self.get(name(access.chunk, access.first_block)).is_none());
        let (start, mut visit) = match ongoing {
            Some(visit) => (0, visit),
            None => {
                let (_, previous) = self.latest(access, clock).unwrap_or_default();
                (access.first_block, previous.next(clock))
            }
        };
        visit.last_block = access.last_block();
        judge(&mut visit, ongoing.is_none());
        self.put(name(access.chunk, start), visit, clock);
        visit
    }
}
