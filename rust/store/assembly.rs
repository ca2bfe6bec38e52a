// SPDX-License-Identifier: GPL-2.0

//! Puts chunks of large files together before they get their place in the log. Placed as they
//! arrive, files that are fetched side by side would alternate on the disk, and every later read
//! of one would take a request for each fill.

use super::{
    common::Common, error::Refusal, format::CHUNK, gauge::Gauge, index::Index, object::Object,
    staged::Staged, streams::Stream,
};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    prelude::*,
};
use core::ops::Range;

/// Bounds the search for one.
const MAX_ASSEMBLIES: usize = 256;
/// Shorter fills are taken for random reads, whose chunks would never be complete.
const MIN_FIRST_PART: u64 = 64 << 10;
/// A fill this soon after cached data is a sequential reader's, even if it has overtaken others.
const LOOK_BEHIND: u64 = 2 * CHUNK as u64;

/// Staged parts of one chunk, which are not in the index yet.
pub(super) struct Assembly {
    pub(super) object: Object,
    /// As bytes of the file.
    chunk: Range<u64>,
    /// In the order of the file.
    pub(super) parts: Vec<(Stream, Staged)>,
}

impl Assembly {
    fn parts(&self) -> impl Iterator<Item = &Staged> {
        self.parts.iter().map(|(_, part)| part)
    }

    fn add(&mut self, stream: Stream, staged: &Staged) -> Result<(), AllocError> {
        let earlier = |part: &&Staged| part.bytes().start < staged.bytes().start;
        let index = self.parts().take_while(earlier).count();
        self.parts.insert(index, (stream, staged.clone()))
    }

    fn is_complete(&self, index: &Index) -> bool {
        let staged: u64 = self.parts().map(Staged::len).sum();
        let resident = index.extents.resident(&self.object, self.chunk.clone());
        staged + resident >= self.chunk.end - self.chunk.start
    }

    pub(super) fn has_any_of(&self, object: &Object, bytes: &Range<u64>) -> bool {
        let overlaps = |part: Range<u64>| part.start < bytes.end && bytes.start < part.end;
        self.object.id == object.id && self.parts().map(Staged::bytes).any(overlaps)
    }

    fn memory(&self) -> u64 {
        self.parts().map(Staged::memory).sum()
    }
}

/// The methods that take `place` call it under the lock, so that whoever misses an assembly here
/// finds its data in the index.
pub(super) struct Assemblies {
    common: Arc<Common>,
    index: Arc<Index>,
    open: Mutex<Vec<Assembly>>,
    /// Their share of staging. While it is 0, a lone reader is spared the lock.
    memory: Gauge,
    /// The id of the object that had the latest fill.
    latest: Atomic<u64>,
}

impl Assemblies {
    pub(super) fn new(common: &Arc<Common>, index: &Arc<Index>) -> Result<Self, AllocError> {
        Ok(Self {
            common: common.clone(),
            index: index.clone(),
            open: new_mutex!(Vec::new())?,
            memory: Gauge::new(),
            latest: Atomic::new(0),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.memory.get() == 0
    }

    /// Keeps a fill that should wait for the rest of its chunk, and returns whether it did.
    pub(super) fn offer(
        &self,
        stream: Stream,
        object: &Object,
        staged: &Staged,
        place: impl Fn(&Assembly),
    ) -> Result<bool, Refusal> {
        let is_interleaved = self.latest.xchg(object.id, Relaxed) != object.id || !self.is_empty();
        if !is_interleaved || !Object::is_large(object.size()) {
            return Ok(false);
        }
        let open = &mut *self.open.lock();
        self.common.health.check_conditions()?;
        let Some(number) = join(&self.index, open, stream, object, staged) else {
            return Ok(false);
        };
        self.memory.add(staged.memory());
        self.common.pending.mark_dirty(staged.len());
        // The other half of staging keeps the writer going.
        let is_due = self.memory.get() > self.common.memory.staging_limit() / 2
            || open
                .get(number)
                .is_some_and(|assembly| assembly.is_complete(&self.index));
        if let Some(done) = is_due.then(|| open.remove(number)).flatten() {
            place(&done);
            self.memory.sub(done.memory());
        }
        Ok(true)
    }

    /// Ends the wait of those that are due.
    pub(super) fn take(&self, is_due: impl Fn(&Assembly) -> bool, place: impl Fn(&Assembly)) {
        self.open.lock().retain(|assembly| {
            let due = is_due(assembly);
            if due {
                place(assembly);
                self.memory.sub(assembly.memory());
            }
            !due
        });
    }
}

/// Adds a fill to the assembly of its chunk, if there is one or should be, and returns its number.
fn join(
    index: &Index,
    open: &mut Vec<Assembly>,
    stream: Stream,
    object: &Object,
    staged: &Staged,
) -> Option<usize> {
    let offset = staged.bytes().start;
    let holds =
        |assembly: &Assembly| assembly.object.id == object.id && assembly.chunk.contains(&offset);
    if let Some(number) = open.iter().position(holds) {
        // The caller must learn if the object has been dropped.
        let assembly = open.get_mut(number).filter(|_| index.is_live(object))?;
        return assembly.add(stream, staged).ok().map(|()| number);
    }
    let number = open.len();
    if number == MAX_ASSEMBLIES || staged.len() < MIN_FIRST_PART {
        return None;
    }
    index
        .extents
        .cached_range(object, offset.saturating_sub(LOOK_BEHIND)..offset)?;
    let start = offset - offset % u64::from(CHUNK);
    let mut assembly = Assembly {
        object: *object,
        chunk: start..object.size().min(start + u64::from(CHUNK)),
        parts: Vec::new(),
    };
    assembly.add(stream, staged).ok()?;
    open.push(assembly).ok().map(|()| number)
}
