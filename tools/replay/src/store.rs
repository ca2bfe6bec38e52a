// SPDX-License-Identifier: GPL-2.0

//! A model of the module's store: where each block is, and the calls that the policy gets.

use crate::policy::{Access, Lane, Limits, Memory, Policy};
use crate::trace::{Read, Trace, BLOCK, MIB};
use std::collections::{HashMap, VecDeque};
use std::ops::Range;

const BLOCKS_PER_CHUNK: u64 = MIB / BLOCK;

/// Gives the policy its tables.
pub(crate) struct Heap;

impl Memory for Heap {
    type Array<T> = Vec<T>;

    fn array<T: Default>(len: usize) -> Option<Vec<T>> {
        Some(std::iter::repeat_with(T::default).take(len).collect())
    }
}

/// What became of a trace.
#[derive(Default)]
pub(crate) struct Outcome {
    /// The blocks hit in each phase.
    pub(crate) hits: Vec<u64>,
    pub(crate) filled_blocks: u64,
    pub(crate) carried_blocks: u64,
    pub(crate) policy_memory: usize,
}

/// Replays `trace` through an empty cache of `size` bytes.
///
/// A fill arrives once `fill_delay` more bytes have been read, or at the end of its phase.
pub(crate) fn replay(trace: &Trace, size: u64, fill_delay: u64) -> Outcome {
    let mut store = Store::new(size);
    for phase in &trace.phases {
        let mut hits = 0;
        for read in &phase.reads {
            hits += store.read(read);
            store.complete_fills(fill_delay);
        }
        store.complete_fills(0);
        store.outcome.hits.push(hits);
    }
    store.outcome.policy_memory = store.policy.memory();
    store.outcome
}

/// Returns the policy's name for chunk `index` of `file`.
pub(crate) fn chunk_id(file: u32, index: u64) -> u64 {
    let mix = |value| fastrand::Rng::with_seed(value).u64(..);
    mix(mix(file.into()) ^ index)
}

/// Consecutive blocks of one chunk.
struct Run {
    chunk: u64,
    blocks: Range<usize>,
}

fn bytes(blocks: usize) -> u32 {
    (blocks as u64 * BLOCK) as u32
}

/// The three segments that are open at a time.
#[derive(Clone, Copy, PartialEq)]
enum Stream {
    Main,
    Probation,
    Carried,
}

#[derive(Default)]
struct Segment {
    runs: Vec<Run>,
    blocks: usize,
}

struct Store {
    policy: Policy<Heap>,
    segment_size: u64,
    /// The blocks of data that fit in a segment beside its checksums and summary.
    segment_blocks: usize,
    usable_segments: usize,
    segments: Vec<Segment>,
    free: Vec<u32>,
    open: [Option<u32>; 3],
    /// The segment of each block of each chunk.
    places: HashMap<u64, Vec<Option<u32>>>,
    bytes_read: u64,
    /// Fills on their way, each with `bytes_read` at its miss.
    fills: VecDeque<(u64, Run)>,
    outcome: Outcome,
}

impl Store {
    fn new(size: u64) -> Self {
        let segment_size = 1 << (size / 64).clamp(MIB, 256 * MIB).ilog2();
        let mut store = Self {
            policy: Policy::new(),
            segment_size,
            segment_blocks: (segment_size / BLOCK * 127 / 128) as usize,
            // The object list takes its share, and one segment is held in reserve for carrying.
            usable_segments: (size / segment_size * 97 / 100 - 1) as usize,
            segments: Vec::new(),
            free: Vec::new(),
            open: [None; 3],
            places: HashMap::new(),
            bytes_read: 0,
            fills: VecDeque::new(),
            outcome: Outcome::default(),
        };
        store.configure();
        store
    }

    fn is_full(&self) -> bool {
        self.segments.len() - self.free.len() >= self.usable_segments
    }

    fn configure(&mut self) {
        self.policy.configure(Limits {
            capacity: self.usable_segments as u64 * self.segment_size,
            segment_size: self.segment_size,
            full: self.is_full(),
            memory_limit: usize::MAX,
        });
        while self.policy.fit() {}
    }

    /// Splits `blocks` of `chunk` wherever their segment changes.
    fn locate(&self, chunk: u64, blocks: Range<usize>) -> Vec<(Run, Option<u32>)> {
        let places = self.places.get(&chunk).map_or(&[][..], Vec::as_slice);
        let mut runs: Vec<(Run, Option<u32>)> = Vec::new();
        for block in blocks {
            let place = places.get(block).copied().flatten();
            let blocks = block..block + 1;
            match runs.last_mut() {
                Some((run, last)) if *last == place => run.blocks.end = blocks.end,
                _ => runs.push((Run { chunk, blocks }, place)),
            }
        }
        runs
    }

    fn unit(&mut self, run: &Run) -> u64 {
        self.policy.unit_at(run.chunk, run.blocks.start as u16)
    }

    fn set_place(&mut self, run: &Run, place: Option<u32>) {
        let places = self.places.entry(run.chunk).or_default();
        places.resize(places.len().max(run.blocks.end), None);
        places[run.blocks.clone()].fill(place);
        if places.iter().all(Option::is_none) {
            self.places.remove(&run.chunk);
        }
    }

    /// Serves a request, and returns the blocks that hit.
    fn read(&mut self, read: &Read) -> u64 {
        let Range { start, end } = read.blocks;
        let (mut hits, mut missed, mut wanted) = (0, Vec::new(), false);
        for index in start / BLOCKS_PER_CHUNK..end.div_ceil(BLOCKS_PER_CHUNK) {
            let within = |block: u64| {
                let block = block.saturating_sub(index * BLOCKS_PER_CHUNK);
                block.min(BLOCKS_PER_CHUNK) as usize
            };
            let chunk = chunk_id(read.file, index);
            for (run, place) in self.locate(chunk, within(start)..within(end)) {
                let access = Access {
                    chunk,
                    first_block: run.blocks.start as u16,
                    blocks: run.blocks.len() as u16,
                    bytes: bytes(run.blocks.len()),
                };
                self.bytes_read += u64::from(access.bytes);
                if let Some(segment) = place {
                    self.policy.hit(access, segment);
                    hits += u64::from(access.blocks);
                } else {
                    wanted |= self.policy.miss(access);
                    missed.push((self.bytes_read, run));
                }
            }
        }
        if wanted {
            self.fills.extend(missed);
        }
        hits
    }

    fn complete_fills(&mut self, delay: u64) {
        let now = self.bytes_read;
        let due = self.fills.partition_point(|(at, _)| now - at >= delay);
        for (_, fill) in self.fills.drain(..due).collect::<Vec<_>>() {
            let unit = self.unit(&fill);
            let stream = match self.policy.placement(unit) {
                Some(Lane::Main) => Stream::Main,
                Some(Lane::Probation) => Stream::Probation,
                None => continue,
            };
            for (run, place) in self.locate(fill.chunk, fill.blocks) {
                if place.is_none() {
                    self.outcome.filled_blocks += run.blocks.len() as u64;
                    self.append(stream, run);
                }
            }
        }
    }

    fn append(&mut self, stream: Stream, Run { chunk, mut blocks }: Run) {
        while !blocks.is_empty() {
            let number = self.open[stream as usize].unwrap_or_else(|| self.open_segment(stream));
            let room = self.segment_blocks - self.segments[number as usize].blocks;
            let len = blocks.len().min(room);
            let run = Run {
                chunk,
                blocks: blocks.start..blocks.start + len,
            };
            blocks.start += len;
            let unit = self.unit(&run);
            self.set_place(&run, Some(number));
            let segment = &mut self.segments[number as usize];
            segment.blocks += len;
            segment.runs.push(run);
            let carried = stream == Stream::Carried;
            self.policy.stored(number, unit, bytes(len), carried);
            if len == room {
                self.policy.sealed(number);
                self.open[stream as usize] = None;
            }
        }
    }

    fn open_segment(&mut self, stream: Stream) -> u32 {
        while stream != Stream::Carried && self.is_full() {
            self.evict();
        }
        let number = self.free.pop().unwrap_or_else(|| {
            self.segments.push(Segment::default());
            self.segments.len() as u32 - 1
        });
        let lane = match stream {
            Stream::Main | Stream::Carried => Lane::Main,
            Stream::Probation => Lane::Probation,
        };
        let added = self.policy.add_segment(number, lane);
        assert!(added.is_ok(), "the heap refuses nothing");
        self.open[stream as usize] = Some(number);
        // A segment that is opened in the middle of an eviction says nothing about the room.
        if stream != Stream::Carried {
            self.configure();
        }
        number
    }

    fn evict(&mut self) {
        let victim = self.policy.victim().expect("a full cache has a victim");
        let runs = std::mem::take(&mut self.segments[victim as usize]).runs;
        let mut runs: Vec<_> = runs.into_iter().map(|run| (self.unit(&run), run)).collect();
        runs.sort_by_key(|(_, run)| (run.chunk, run.blocks.start));
        for runs in runs.chunk_by(|a, b| a.0 == b.0) {
            let (unit, chunk) = (runs[0].0, runs[0].1.chunk);
            let len = runs.iter().map(|(_, run)| run.blocks.len()).sum();
            let carry = self.policy.carry(victim, unit, bytes(len));
            for (_, run) in runs {
                self.set_place(run, None);
                if carry {
                    let blocks = run.blocks.clone();
                    self.outcome.carried_blocks += blocks.len() as u64;
                    self.append(Stream::Carried, Run { chunk, blocks });
                }
            }
            self.policy.released(victim, bytes(len));
        }
        self.policy.remove_segment(victim);
        self.free.push(victim);
    }
}
