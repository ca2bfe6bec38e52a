// SPDX-License-Identifier: GPL-2.0

//! Read-ahead over the segments. Files that were read together were stored together, so a reader
//! who comes to the end of a window, having used it, gets a larger one. At full size, the next
//! is loaded while this one is being used.

use super::{
    disk::{Disk, DiskFile, Job, Task},
    format::BLOCK,
    gauge::{Buffer, Charge},
    loads::Loads,
    reader::{ReadError, Wait},
    segment::Segment,
    Store,
};
use crate::platform::prelude::*;
use core::ops::Range;

const MAX_WINDOWS: usize = 64;
/// The first size that reads ahead, and the most that is read when memory is short.
const SMALL: u32 = 64 << 10;
const LARGEST: u32 = 512 << 10;
/// A read this soon after the end of a window continues from it.
const MAX_GAP: u32 = 64 << 10;

struct Window {
    sequence: u64,
    range: Range<u32>,
    buffer: Arc<Buffer>,
    /// The bytes that readers have had from it.
    served: u32,
    /// Whether the next window is to be loaded as soon as this one has paid.
    leads: bool,
}

impl Window {
    fn has_paid(&self) -> bool {
        self.served >= (self.range.end - self.range.start) / 4
    }
}

/// A window in a reader's hands.
struct Found {
    start: u32,
    buffer: Arc<Buffer>,
    /// Where the next window starts, if this reader is to have it loaded.
    next: Option<u32>,
}

pub(super) struct Windows {
    /// The least recently used comes first.
    loaded: Vec<Window>,
    loading: Loads,
}

impl Windows {
    pub(super) fn new() -> Self {
        Self {
            loaded: Vec::new(),
            loading: Loads::new(),
        }
    }

    fn find(&self, sequence: u64, position: u32) -> Option<usize> {
        let holds =
            |window: &Window| window.sequence == sequence && window.range.contains(&position);
        self.loaded.iter().rposition(holds)
    }

    /// The window that holds the start of `wanted`.
    fn serve(&mut self, sequence: u64, wanted: &Range<u32>) -> Option<Found> {
        let index = self.find(sequence, wanted.start)?;
        self.loaded.get_mut(index..)?.rotate_left(1);
        let window = self.loaded.last_mut()?;
        window.served = window
            .served
            .saturating_add(wanted.end.min(window.range.end) - wanted.start);
        let due = window.has_paid() && core::mem::take(&mut window.leads);
        Some(Found {
            start: window.range.start,
            buffer: window.buffer.clone(),
            next: due.then_some(window.range.end),
        })
    }

    /// How far to read from `position`, judging by the window that ends just before it.
    fn read_ahead(&self, sequence: u64, position: u32) -> u32 {
        let precedes = |window: &&Window| {
            window.sequence == sequence
                && position
                    .checked_sub(window.range.end)
                    .is_some_and(|gap| gap <= MAX_GAP)
        };
        self.loaded.iter().rev().find(precedes).map_or(0, |window| {
            let len = window.range.end - window.range.start;
            if window.has_paid() {
                (len * 2).next_power_of_two().clamp(SMALL, LARGEST)
            } else {
                len / 4
            }
        })
    }

    fn add(&mut self, window: Window) {
        if self.loaded.len() == MAX_WINDOWS {
            self.release(1);
        }
        _ = self.loaded.push(window);
    }

    /// Drops windows of about `bytes`, and returns how many bytes they had.
    pub(super) fn release(&mut self, bytes: usize) -> usize {
        let mut released = 0;
        while released < bytes {
            let Some(window) = self.loaded.remove(0) else {
                break;
            };
            released += window.buffer.charge.bytes();
        }
        released
    }

    pub(super) fn forget(&mut self, sequence: u64) {
        self.loaded.retain(|window| window.sequence != sequence);
    }
}

/// The blocks that hold any of `bytes`.
pub(super) fn whole_blocks(bytes: &Range<u32>) -> Range<u32> {
    bytes.start - bytes.start % BLOCK..bytes.end.next_multiple_of(BLOCK)
}

impl<D: Disk> Store<D> {
    /// Passes written bytes of a segment to `take`, verified and in order. Those up to `likely`
    /// will probably be wanted next. Tells `due` where to `prefetch`, if anywhere.
    pub(super) fn read_through_windows(
        &self,
        segment: &Segment<D::File>,
        mut wanted: Range<u32>,
        likely: u32,
        wait: Wait,
        due: impl Fn(u32),
        mut take: impl FnMut(&[u8]) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        while !wanted.is_empty() {
            let Found {
                start,
                buffer,
                next,
            } = self.window(segment, &wanted, likely, wait)?;
            if let Some(next) = next.filter(|&next| next < segment.written()) {
                due(next);
            }
            let part = wanted.start..wanted.end.min(start + buffer.len() as u32);
            let bytes = |range: &Range<u32>| {
                buffer
                    .get((range.start - start) as usize..(range.end - start) as usize)
                    .ok_or(ReadError::Gone)
            };
            let blocks = whole_blocks(&part);
            if !self.checksums(segment, &blocks, wait)?.verify(
                segment,
                blocks.start,
                0,
                bytes(&blocks)?,
            ) {
                return Err(ReadError::Checksum);
            }
            take(bytes(&part)?)?;
            wanted.start = part.end;
        }
        Ok(())
    }

    /// Has a worker load the window at `position`. Only for a read that has yet to finish, as
    /// stopping waits for no other to queue work.
    pub(super) fn prefetch(self: &Arc<Self>, segment: &Arc<Segment<D::File>>, position: u32) {
        let job = Prefetch {
            store: self.clone(),
            segment: segment.clone(),
            position,
        };
        if let Ok(task) = Task::new(job, ()) {
            self.disk.defer(task);
        }
    }

    /// Finds, awaits or loads the window that holds the start of `wanted`.
    fn window(
        &self,
        segment: &Segment<D::File>,
        wanted: &Range<u32>,
        likely: u32,
        wait: Wait,
    ) -> Result<Found, ReadError> {
        let (sequence, mut windows) = (segment.sequence, self.windows.lock());
        if let Some(found) = windows.serve(sequence, wanted) {
            return Ok(found);
        }
        wait.permit()?;
        if let Some(id) = windows.loading.find(sequence, wanted.start) {
            while windows.loading.is_open(id) {
                windows = self.window_loaded.wait(windows);
            }
            if let Some(found) = windows.serve(sequence, wanted) {
                return Ok(found);
            }
        }
        let ahead = windows.read_ahead(sequence, wanted.start);
        let blocks = whole_blocks(&(wanted.start..wanted.end.max(likely).min(segment.written())));
        let len = (blocks.end - blocks.start)
            .max(ahead - ahead % BLOCK)
            .min(LARGEST)
            .min(segment.written() - blocks.start);
        let (len, charge) = self.charge_window(&mut windows, len)?;
        let range = blocks.start..blocks.start + len;
        let id = windows.loading.begin(sequence, range.clone())?;
        drop(windows);

        let buffer = read_window(segment, &range, charge);
        let mut windows = self.windows.lock();
        windows.loading.end(id);
        self.window_loaded.notify_all();
        let found = Found {
            start: range.start,
            buffer: buffer?,
            next: None,
        };
        if self.window_memory.get() <= self.budget().windows {
            windows.add(Window {
                sequence,
                served: wanted.end.min(range.end) - wanted.start,
                range,
                buffer: found.buffer.clone(),
                leads: ahead == LARGEST,
            });
        }
        Ok(found)
    }

    /// Makes room for a window of `len` bytes or fewer, and returns how many.
    fn charge_window(&self, windows: &mut Windows, len: u32) -> Result<(u32, Charge), ReadError> {
        let charge = |len: u32, limit| {
            Charge::within(&self.window_memory, len as usize, limit).map(|charge| (len, charge))
        };
        loop {
            match charge(len, self.budget().windows) {
                Some(granted) => return Ok(granted),
                None if windows.release(1) > 0 => (),
                // Other readers hold it all. This one still has to be served.
                None => return charge(len.min(SMALL), u64::MAX).ok_or(ReadError::Memory),
            }
        }
    }
}

fn read_window<F: DiskFile>(
    segment: &Segment<F>,
    range: &Range<u32>,
    charge: Charge,
) -> Result<Arc<Buffer>, ReadError> {
    let file = segment.handle().ok_or(ReadError::Gone)?;
    let bytes = file.read(range.start.into(), range.len())?;
    if bytes.len() != range.len() {
        return Err(ReadError::Io(ENODATA));
    }
    Ok(new_arc(Buffer { bytes, charge })?)
}

/// Loads a window and its checksums before they are needed.
struct Prefetch<D: Disk> {
    store: Arc<Store<D>>,
    segment: Arc<Segment<D::File>>,
    position: u32,
}

impl<D: Disk> Job for Prefetch<D> {
    type Pages = ();

    fn resume(task: Task<Self>, _: Result) {
        let (
            Self {
                store,
                segment,
                position,
            },
            (),
        ) = task.into_parts();
        // A failure is left for the read that needs the data to meet and report.
        if let Ok(found) =
            store.window(&segment, &(position..position), position + 1, Wait::Allowed)
        {
            let blocks = found.start..found.start + found.buffer.len() as u32;
            _ = store.checksums(&segment, &blocks, Wait::Allowed);
        }
    }
}
