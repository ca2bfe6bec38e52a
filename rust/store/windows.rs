// SPDX-License-Identifier: GPL-2.0

//! Read-ahead over the segments. Files that were read together were stored together, so a reader
//! who comes to the end of a window, having used it, gets a larger one.

use super::{
    disk::{Disk, DiskFile},
    format::BLOCK,
    gauge::{Buffer, Charge},
    reader::{ReadError, Wait},
    segment::Segment,
    Store,
};
use crate::sys::{errno::ENODATA, memory::gfp};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};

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
}

/// The least recently used comes first.
pub(super) struct Windows(KVec<Window>);

impl Windows {
    pub(super) fn new() -> Self {
        Self(KVec::new())
    }

    /// The window that holds the start of `wanted`, and where it begins.
    fn serve(&mut self, sequence: u64, wanted: &Range<u32>) -> Option<(u32, Arc<Buffer>)> {
        let holds =
            |window: &Window| window.sequence == sequence && window.range.contains(&wanted.start);
        let mut window = self.0.remove(self.0.iter().rposition(holds)?).ok()?;
        window.served = window
            .served
            .saturating_add(wanted.end.min(window.range.end) - wanted.start);
        let found = (window.range.start, window.buffer.clone());
        _ = self.0.push_within_capacity(window);
        Some(found)
    }

    /// How far to read from `position`, judging by the window that ends just before it.
    fn read_ahead(&self, sequence: u64, position: u32) -> u32 {
        let precedes = |window: &&Window| {
            window.sequence == sequence
                && position
                    .checked_sub(window.range.end)
                    .is_some_and(|gap| gap <= MAX_GAP)
        };
        self.0.iter().rev().find(precedes).map_or(0, |window| {
            let len = window.range.end - window.range.start;
            let paid = window.served >= len / 4;
            if paid {
                (len * 2).next_power_of_two().clamp(SMALL, LARGEST)
            } else {
                len / 4
            }
        })
    }

    fn add(&mut self, window: Window) {
        if self.0.len() == MAX_WINDOWS {
            self.release(1);
        }
        _ = self.0.push(window, gfp());
    }

    /// Drops windows of about `bytes`, and returns how many bytes they had.
    pub(super) fn release(&mut self, bytes: usize) -> usize {
        let mut released = 0;
        while released < bytes {
            let Ok(window) = self.0.remove(0) else { break };
            released += window.buffer.charge.bytes();
        }
        released
    }

    pub(super) fn forget(&mut self, sequence: u64) {
        self.0.retain(|window| window.sequence != sequence);
    }
}

/// The blocks that hold any of `bytes`.
pub(super) fn whole_blocks(bytes: &Range<u32>) -> Range<u32> {
    bytes.start - bytes.start % BLOCK..bytes.end.next_multiple_of(BLOCK)
}

impl<D: Disk> Store<D> {
    /// Passes written bytes of a segment to `take`, verified and in order. Those up to `likely`
    /// will probably be wanted next.
    pub(super) fn read_through_windows(
        &self,
        segment: &Segment<D::File>,
        mut wanted: Range<u32>,
        likely: u32,
        wait: Wait,
        mut take: impl FnMut(&[u8]) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        while !wanted.is_empty() {
            let found = self.windows.lock().serve(segment.sequence, &wanted);
            let (start, buffer) = match found {
                Some(found) => found,
                None => wait
                    .permit()
                    .and_then(|()| self.load_window(segment, &wanted, likely))?,
            };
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

    fn load_window(
        &self,
        segment: &Segment<D::File>,
        wanted: &Range<u32>,
        likely: u32,
    ) -> Result<(u32, Arc<Buffer>), ReadError> {
        let (len, charge) = {
            let mut windows = self.windows.lock();
            let ahead = windows.read_ahead(segment.sequence, wanted.start);
            let blocks =
                whole_blocks(&(wanted.start..wanted.end.max(likely).min(segment.written())));
            let len = (blocks.end - blocks.start)
                .max(ahead - ahead % BLOCK)
                .min(LARGEST);
            let len = len.min(segment.written() - blocks.start);
            let charge = |len: u32, limit| {
                Charge::within(&self.window_memory, len as usize, limit).map(|charge| (len, charge))
            };
            loop {
                match charge(len, self.budget().windows) {
                    Some(granted) => break granted,
                    None if windows.release(1) > 0 => (),
                    // Other readers hold it all. This one still has to be served.
                    None => break charge(len.min(SMALL), u64::MAX).ok_or(ReadError::Memory)?,
                }
            }
        };
        let start = whole_blocks(wanted).start;
        let bytes = segment
            .handle()
            .ok_or(ReadError::Gone)?
            .read(start.into(), len as usize)?;
        if bytes.len() != len as usize {
            return Err(ReadError::Io(ENODATA));
        }
        let buffer = Arc::new(Buffer { bytes, charge }, gfp())?;
        if self.window_memory.get() <= self.budget().windows {
            self.windows.lock().add(Window {
                sequence: segment.sequence,
                range: start..start + len,
                buffer: buffer.clone(),
                served: wanted.end.min(start + len) - wanted.start,
            });
        }
        Ok((start, buffer))
    }
}
