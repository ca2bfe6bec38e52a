// SPDX-License-Identifier: GPL-2.0

//! Puts chunks of large files together before they get their place in the log. Placed as they
//! arrive, files that are fetched side by side would alternate on the disk, and every later read
//! of one would take a request for each fill.

use super::{
    disk::Disk,
    fill::{Refusal, Staged},
    format::CHUNK,
    gauge::Gauge,
    log::Stream,
    object::Object,
    Store,
};
use crate::platform::{
    atomic::{Atomic, Relaxed},
    prelude::*,
    trace::{self, Span},
};
use core::ops::Range;

/// Bounds the search for one.
const MAX_ASSEMBLIES: usize = 256;
/// Shorter fills are taken for random reads, whose chunks would never be complete.
const MIN_FIRST_PART: u64 = 64 << 10;
/// A fill this soon after cached data is a sequential reader's, even if it has overtaken others.
const LOOK_BEHIND: u64 = 2 * CHUNK as u64;

/// Staged parts of one chunk, which are not in the index yet.
struct Assembly {
    object: Arc<Object>,
    /// As bytes of the file.
    chunk: Range<u64>,
    /// In the order of the file.
    parts: Vec<(Stream, Staged)>,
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

    fn is_complete(&self) -> bool {
        let staged: u64 = self.parts().map(Staged::len).sum();
        staged + self.object.resident(self.chunk.clone()) >= self.chunk.end - self.chunk.start
    }

    fn has_any_of(&self, object: &Object, bytes: &Range<u64>) -> bool {
        let overlaps = |part: Range<u64>| part.start < bytes.end && bytes.start < part.end;
        self.object.label.id == object.label.id && self.parts().map(Staged::bytes).any(overlaps)
    }

    fn memory(&self) -> u64 {
        self.parts().map(Staged::memory).sum()
    }
}

pub(super) struct Assemblies {
    open: Mutex<Vec<Assembly>>,
    /// Their share of staging. While it is 0, a lone reader is spared the lock.
    memory: Gauge,
    /// The id of the object that had the latest fill.
    latest: Atomic<u64>,
}

impl Assemblies {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            open: new_mutex!(Vec::new())?,
            memory: Gauge::new(),
            latest: Atomic::new(0),
        })
    }

    /// Notes a fill, and returns whether fills of other files may come between it and the next.
    fn is_interleaved(&self, object: &Object) -> bool {
        let id = object.label.id;
        self.latest.xchg(id, Relaxed) != id || self.memory.get() > 0
    }

    /// Forgets all that has no place yet.
    pub(super) fn abandon(&self) {
        for assembly in core::mem::take(&mut *self.open.lock()) {
            self.memory.sub(assembly.memory());
        }
    }
}

impl<D: Disk> Store<D> {
    /// Takes a fill. It gets its place now, or else with the rest of its chunk.
    pub(crate) fn assemble(
        &self,
        stream: Stream,
        object: &Arc<Object>,
        staged: &Staged,
    ) -> Result<(), Refusal> {
        if self.assemblies.is_interleaved(object) && Object::is_large(object.size()) {
            let open = &mut *self.assemblies.open.lock();
            self.health.check_conditions()?;
            if let Some(index) = join(open, stream, object, staged) {
                self.assemblies.memory.add(staged.memory());
                self.mark_dirty(staged.len());
                // The other half of staging keeps the writer going.
                if self.assemblies.memory.get() > self.budget().staging / 2
                    || open.get(index).is_some_and(Assembly::is_complete)
                {
                    _ = open.remove(index).map(|done| self.place_assembly(&done));
                }
                return Ok(());
            }
        }
        self.append(stream, object, staged)
    }

    /// Has the index show all that has been accepted of `bytes` of an object.
    pub(crate) fn reveal(&self, object: &Object, bytes: &Range<u64>) {
        if Object::is_large(object.size()) && self.assemblies.memory.get() > 0 {
            self.place_assemblies(|assembly| assembly.has_any_of(object, bytes));
        }
    }

    /// Puts all that has been accepted where the writer finds it.
    pub(super) fn reveal_all(&self) {
        self.place_assemblies(|_| true);
    }

    fn place_assemblies(&self, is_due: impl Fn(&Assembly) -> bool) {
        self.assemblies.open.lock().retain(|assembly| {
            let due = is_due(assembly);
            if due {
                self.place_assembly(assembly);
            }
            !due
        });
    }

    /// The assemblies must be locked, so that whoever misses one there finds it in the index.
    fn place_assembly(&self, assembly: &Assembly) {
        let mut log = self.log.lock();
        for (stream, part) in &assembly.parts {
            if let Err(refusal) = self.place(&mut log, *stream, &assembly.object, part, |_| ()) {
                let reason = self.count_drop(refusal, part.len());
                let mut span = Span::unknown();
                (span.offset, span.len) = (part.bytes().start, part.len());
                trace::drop(|| (span, reason));
            }
        }
        self.assemblies.memory.sub(assembly.memory());
    }
}

/// Adds a fill to the assembly of its chunk, if there is one or should be, and returns its index.
fn join(
    open: &mut Vec<Assembly>,
    stream: Stream,
    object: &Arc<Object>,
    staged: &Staged,
) -> Option<usize> {
    let offset = staged.bytes().start;
    let holds = |assembly: &Assembly| {
        assembly.object.label.id == object.label.id && assembly.chunk.contains(&offset)
    };
    if let Some(index) = open.iter().position(holds) {
        // The caller must learn if the object has been dropped.
        let assembly = open.get_mut(index).filter(|_| object.is_live())?;
        return assembly.add(stream, staged).ok().map(|()| index);
    }
    let index = open.len();
    if index == MAX_ASSEMBLIES || staged.len() < MIN_FIRST_PART {
        return None;
    }
    object.cached_run(offset.saturating_sub(LOOK_BEHIND)..offset)?;
    let start = offset - offset % u64::from(CHUNK);
    let mut assembly = Assembly {
        object: object.clone(),
        chunk: start..object.size().min(start + u64::from(CHUNK)),
        parts: Vec::new(),
    };
    assembly.add(stream, staged).ok()?;
    open.push(assembly).ok().map(|()| index)
}
