// SPDX-License-Identifier: GPL-2.0

//! LRU, S3-FIFO and the optimum, for an ideal cache that has no segments and no metadata.

use crate::s3_fifo::S3Fifo;
use crate::trace::{Read, Trace};
use std::collections::BTreeMap;
use std::ops::Range;

/// A trace cut at every border of every read, so that the blocks of a piece are always read
/// together. Replaying pieces gives the result of replaying blocks at a fraction of the cost.
pub(crate) struct Pieces {
    /// The blocks in each piece.
    sizes: Vec<u64>,
    /// The pieces in the order in which they are read.
    reads: Vec<usize>,
    /// The part of `reads` that each phase covers.
    phases: Vec<Range<usize>>,
}

impl Pieces {
    pub(crate) fn new(trace: &Trace) -> Self {
        let ends = |read: &Read| [(read.file, read.blocks.start), (read.file, read.blocks.end)];
        let mut borders: Vec<_> = trace.reads().flat_map(ends).collect();
        borders.sort_unstable();
        borders.dedup();

        let (mut reads, mut phases) = (Vec::new(), Vec::new());
        for phase in &trace.phases {
            let start = reads.len();
            for read in &phase.reads {
                let [first, end] = ends(read).map(|at| borders.partition_point(|&b| b < at));
                reads.extend(first..end);
            }
            phases.push(start..reads.len());
        }
        // A piece that reaches from one file into the next is never read.
        let sizes = borders.windows(2).map(|b| b[1].1.saturating_sub(b[0].1));
        Self {
            sizes: sizes.collect(),
            reads,
            phases,
        }
    }

    /// Returns the blocks that LRU hits in each phase.
    pub(crate) fn lru(&self, capacity: u64) -> Vec<u64> {
        self.replay(capacity, false, |time| time)
    }

    /// Returns the blocks that S3-FIFO hits in each phase.
    pub(crate) fn s3_fifo(&self, capacity: u64) -> Vec<u64> {
        let mut cache = S3Fifo::new(&self.sizes, capacity);
        self.sum_by_phase(|time| cache.read(self.reads[time]))
    }

    /// Returns the blocks hit in each phase by a cache that knows the future and keeps what is
    /// needed soonest. No policy hits more over the whole trace; in one phase, one may.
    pub(crate) fn optimum(&self, capacity: u64) -> Vec<u64> {
        let len = self.reads.len();
        let mut next_read = vec![len; self.sizes.len()];
        let mut urgency = vec![0; len];
        for (time, &piece) in self.reads.iter().enumerate().rev() {
            urgency[time] = len - std::mem::replace(&mut next_read[piece], time);
        }
        self.replay(capacity, true, |time| urgency[time])
    }

    /// Replays through a cache that evicts the piece whose latest read has the lowest `rank`.
    fn replay(&self, capacity: u64, keep_parts: bool, rank: impl Fn(usize) -> usize) -> Vec<u64> {
        let mut ranks = vec![0; self.sizes.len()];
        let mut held = BTreeMap::new();
        let mut used = 0;
        self.sum_by_phase(|time| {
            let piece = self.reads[time];
            let hit = held.remove(&(ranks[piece], piece)).unwrap_or(0);
            ranks[piece] = rank(time);
            held.insert((ranks[piece], piece), self.sizes[piece]);
            used += self.sizes[piece] - hit;
            while let Some(mut lowest) = held.first_entry().filter(|_| used > capacity) {
                if keep_parts && *lowest.get() > used - capacity {
                    *lowest.get_mut() -= used - capacity;
                    used = capacity;
                } else {
                    used -= lowest.remove();
                }
            }
            hit
        })
    }

    fn sum_by_phase(&self, mut read: impl FnMut(usize) -> u64) -> Vec<u64> {
        let phases = self.phases.iter().cloned();
        phases.map(|times| times.map(&mut read).sum()).collect()
    }
}
