// SPDX-License-Identifier: GPL-2.0

//! Replaying the segments' summaries into the index, several at a time.
//!
//! A later entry overrides an earlier one, so their order counts, but only within an object. Workers
//! therefore first read a summary each, and sort its entries by the shard of their object. Then
//! they take some shards each, and go through the summaries in order.

use super::{
    found::{find_files, FoundFile, Position, DEPTH},
    tables::{task_count, Moved},
};
use crate::platform::{cond_resched, prelude::*};
use crate::store::{
    disk::{parallel, Disk},
    format::{SummaryEntry, BLOCK},
    index::extents::Replayed,
    memory::collect,
    object::ChunkRef,
    parts::Parts,
    segments::segment::Segment,
    writer::{progress::Progress, recency::Saved, reclaim::Reclaim},
};
use core::ops::Range;

/// What the workers share.
struct Context<D: Disk> {
    store: Arc<Parts<D>>,
    files: Vec<FoundFile<D::File>>,
    moved: Moved,
    /// How much of a summary is held in memory at once.
    pages: u32,
}

impl<D: Disk> Context<D> {
    fn has_segment(&self, sequence: u64) -> bool {
        let order = |file: &FoundFile<D::File>| file.usage.order();
        self.files.binary_search_by_key(&sequence, order).is_ok()
    }
}

/// A segment whose summary is being replayed.
struct Replay<F> {
    /// Its place among the files.
    index: usize,
    segment: Arc<Segment<F>>,
    /// Where reading goes on, unless all has been read.
    next: Option<Position>,
    /// What has been read and not yet replayed, for each shard. It is empty if there is nothing.
    entries: Vec<Vec<SummaryEntry>>,
    highest_id: u64,
}

#[inline(never)]
pub(super) fn replay<D: Disk>(
    reclaim: &mut Reclaim<'_, D>,
    moved: Moved,
    saved: &Saved,
    progress: &Progress,
) -> Result {
    let store = reclaim.store;
    let files = find_files(store, reclaim.files, progress)?;
    reclaim.files.measure()?;
    // A page's entries take about two blocks of memory, and all may have an eighth of the index's.
    let pages = store.memory.shares().index / 8 / (2 * u64::from(BLOCK)) / DEPTH as u64;
    let pages = pages.clamp(24, 256) as u32;
    let context = new_arc(Context {
        store: store.clone(),
        files,
        moved,
        pages,
    })?;
    let (mut unstarted, mut window) = (context.files.iter().enumerate(), Vec::new());
    loop {
        for (index, found) in unstarted.by_ref().take(DEPTH - window.len()) {
            let (usage, geometry) = (found.usage, found.file.geometry);
            let segment = store
                .segments
                .add(usage.sequence, geometry, usage.algorithm)?;
            segment.attach(found.file, found.handle.clone(), Bytes::new());
            let (next, entries) = (Some(Position::default()), Vec::new());
            window.push(Replay {
                index,
                segment,
                next,
                entries,
                highest_id: 0,
            })?;
        }
        let Some(first) = window.first() else {
            return Ok(());
        };
        progress.report(70..90, first.index as u64, context.files.len() as u64)?;
        window = read_and_replay(&context, window, saved)?;
        reclaim.files.publish();
        reclaim.shed_index()?;
    }
}

/// Replays as much as can be, and returns the segments that have more.
fn read_and_replay<D: Disk>(
    context: &Arc<Context<D>>,
    window: Vec<Replay<D::File>>,
    saved: &Saved,
) -> Result<Vec<Replay<D::File>>> {
    let store = &context.store;
    let tasks = collect(window.into_iter().map(|replay| (context.clone(), replay)))?;
    let (mut window, mut due) = (Vec::with_capacity(DEPTH)?, Vec::with_capacity(DEPTH)?);
    let mut is_due = true;
    for replay in parallel::map(&*store.disk, tasks, read)? {
        let mut replay = replay?;
        store.ids.skip_to(replay.highest_id);
        // Later segments must wait until a long summary has been replayed to its end.
        if is_due {
            due.push((replay.segment.clone(), core::mem::take(&mut replay.entries)))?;
            is_due = replay.next.is_none();
        }
        window.push(replay)?;
    }
    for (found, replay) in add_to_index(store, due)?.into_iter().zip(&window) {
        let segment = &replay.segment;
        segment.note_found(found.end.next_multiple_of(BLOCK), found.volumes);
        store.policy.with(|model| {
            model.found(segment.number, found.bytes, found.chunks);
            if replay.next.is_none() {
                model.sealed(segment.number);
                (saved.of(segment.sequence))
                    .inspect(|&recency| model.recall(segment.number, recency));
            }
        });
    }
    window.retain(|replay| replay.next.is_some() || !replay.entries.is_empty());
    Ok(window)
}

/// Reads on in a summary, unless what was read of it last is still waiting.
fn read<D: Disk>(
    (context, mut replay): (Arc<Context<D>>, Replay<D::File>),
) -> Result<Replay<D::File>> {
    let Some(position) = replay.next.filter(|_| replay.entries.is_empty()) else {
        return Ok(replay);
    };
    let (file, mut chunks) = (context.files.get(replay.index).ok_or(EINVAL)?, Vec::new());
    replay.entries = collect((0..SHARDS).map(|_| Vec::new()))?;
    replay.next = file.read_summary(position, context.pages, |entry, source| {
        replay.highest_id = replay.highest_id.max(entry.object).max(source);
        // An eviction that was interrupted is undone, which gives back the room that it took.
        if source == 0 || !context.has_segment(source) {
            let (slot, chunk) = (context.moved.slot_of(&entry), entry.chunk);
            chunks.push(ChunkRef { slot, chunk })?;
            let shard = replay
                .entries
                .get_mut(slot as usize % SHARDS)
                .ok_or(EINVAL)?;
            shard.push(SummaryEntry { slot, ..entry })?;
        }
        Ok(())
    })?;
    replay.segment.add_chunks(0, chunks)?;
    Ok(replay)
}

/// Segments in order, each with its entries for each shard.
type Summaries<F> = Vec<(Arc<Segment<F>>, Vec<Vec<SummaryEntry>>)>;

/// Returns what was found in each segment.
fn add_to_index<D: Disk>(
    store: &Arc<Parts<D>>,
    summaries: Summaries<D::File>,
) -> Result<Vec<Replayed>> {
    let summaries = new_arc(summaries)?;
    // Not `div_ceil`, whose panic objtool can take for a fall-through.
    let step = (SHARDS - 1).checked_div(task_count()).unwrap_or(0) + 1;
    let task = |first| (store.clone(), summaries.clone(), first..first + step);
    let tasks = collect((0..SHARDS).step_by(step).map(task))?;
    let mut total = nothing_found(summaries.len())?;
    for found in parallel::map(&*store.disk, tasks, add_shards)? {
        (total.iter_mut().zip(found?)).for_each(|(total, more)| total.add(more));
    }
    Ok(total)
}

type ShardTask<D> = (
    Arc<Parts<D>>,
    Arc<Summaries<<D as Disk>::File>>,
    Range<usize>,
);

fn add_shards<D: Disk>((store, summaries, shards): ShardTask<D>) -> Result<Vec<Replayed>> {
    let mut all = nothing_found(summaries.len())?;
    for shard in shards {
        for ((segment, entries), found) in summaries.iter().zip(&mut all) {
            let entries = entries.get(shard).map_or(&[][..], |entries| entries);
            (store.index.extents).load(segment.number, segment.geometry, entries, found)?;
            cond_resched();
        }
    }
    Ok(all)
}

fn nothing_found(count: usize) -> Result<Vec<Replayed>, AllocError> {
    collect((0..count).map(|_| Replayed::default()))
}
