// SPDX-License-Identifier: GPL-2.0

//! Keeping the order of eviction across a restart.

use crate::platform::{prelude::*, sort};
use crate::store::{
    disk::{scan::TableReader, Disk},
    format::{FileName, Recency, RecencySector, Timeline, SECTOR},
    memory::collect,
    parts::Parts,
};

/// The sectors that follow the state in the superblock's file.
pub(super) fn encode<D: Disk>(store: &Parts<D>) -> Result<Bytes> {
    let segments = collect(store.segments.iter().filter_map(|segment| {
        let (used, is_reused) = store.policy.with(|model| model.recency(segment.number))?;
        Some(Recency {
            sequence: segment.sequence,
            used,
            is_reused,
        })
    }))?;
    if segments.is_empty() {
        return Ok(Bytes::new());
    }
    let (secret, timeline) = (store.secret, store.policy.with(|policy| policy.timeline()));
    let mut bytes = Bytes::zeros((1 + segments.len().div_ceil(RecencySector::CAPACITY)) * SECTOR)?;
    let mut shares = segments.chunks(RecencySector::CAPACITY);
    for (number, out) in (RecencySector::FIRST..).zip(bytes.chunks_exact_mut(SECTOR)) {
        let sector = RecencySector { secret, number };
        let encoded = match number {
            RecencySector::FIRST => sector.encode_timeline(out, &timeline),
            _ => sector.encode_segments(out, shares.next().unwrap_or_default()),
        };
        encoded.ok_or(EINVAL)?;
    }
    Ok(bytes)
}

/// What the last run has saved.
#[derive(Default)]
pub(super) struct Saved {
    pub(super) timeline: Option<Timeline>,
    /// In the order of their sequence numbers.
    segments: Vec<Recency>,
    /// Whether either of the files needs mending.
    pub(super) is_damaged: bool,
}

impl Saved {
    /// Takes whatever is sound in either file.
    pub(super) fn load<D: Disk>(store: &Parts<D>) -> Result<Self> {
        let (mut saved, secret) = (Self::default(), store.secret);
        for name in FileName::SUPERBLOCKS {
            if let Some(reader) = TableReader::open(&*store.disk, name, SECTOR)? {
                reader.scan(RecencySector::FIRST..RecencySector::END, |number, bytes| {
                    saved.add(RecencySector { secret, number }, bytes.unwrap_or_default())
                })?;
            }
        }
        sort::by_key(&mut saved.segments, |segment| segment.sequence);
        Ok(saved)
    }

    fn add(&mut self, sector: RecencySector, bytes: &[u8]) -> Result {
        self.is_damaged |= !sector.is_sound(bytes);
        if sector.number == RecencySector::FIRST {
            self.timeline = self.timeline.or(sector.parse_timeline(bytes));
            return Ok(());
        }
        let mut segments = sector.parse_segments(bytes).into_iter().flatten();
        Ok(segments.try_for_each(|segment| self.segments.push(segment))?)
    }

    /// When a segment was last read, and whether it has been reused.
    pub(super) fn of(&self, sequence: u64) -> Option<(u64, bool)> {
        let index = (self.segments).binary_search_by_key(&sequence, |segment| segment.sequence);
        let segment = self.timeline.and(self.segments.get(index.ok()?))?;
        Some((segment.used, segment.is_reused))
    }
}
