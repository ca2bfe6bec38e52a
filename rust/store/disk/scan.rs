// SPDX-License-Identifier: GPL-2.0

//! Reading the slots of a table's file, some of which may be unreadable.

use super::{Disk, DiskFile, Mode};
use crate::platform::{cond_resched, prelude::*};
use crate::store::format::{FileName, BLOCK};
use core::{num::NonZeroUsize, ops::Range};

/// How much one read takes.
const LONG_READ: usize = 256 << 10;

/// Turns a failure into an absence, unless it is one that says nothing about the file.
pub(crate) fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if [ENOMEM, EACCES, EPERM, ENFILE, EINTR].contains(&error) => Err(error),
        result => Ok(result.ok()),
    }
}

/// Some consecutive slots of a file.
pub(crate) struct Slice {
    pub(crate) slots: Range<u32>,
    bytes: Bytes,
    slot_size: NonZeroUsize,
    /// In order.
    unreadable: Vec<u32>,
}

impl Slice {
    /// Each slot, with its bytes if they could be read.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, Option<&[u8]>)> {
        let is_readable = |slot| self.unreadable.binary_search(&slot).is_err();
        let contents = self.bytes.chunks_exact(self.slot_size.get());
        let all = self.slots.clone().zip(contents);
        all.map(move |(slot, bytes)| (slot, is_readable(slot).then_some(bytes)))
    }
}

pub(crate) struct TableReader<'a, D: Disk> {
    disk: &'a D,
    name: FileName,
    file: D::File,
    slot_size: NonZeroUsize,
}

impl<'a, D: Disk> TableReader<'a, D> {
    /// Returns `None` if there is no such file.
    pub(crate) fn open(disk: &'a D, name: FileName, slot_size: usize) -> Result<Option<Self>> {
        let slot_size = NonZeroUsize::new(slot_size).ok_or(EINVAL)?;
        let reader = |file| Self {
            disk,
            name,
            file,
            slot_size,
        };
        Ok(unless_damaged(disk.open(name, Mode::Read))?.map(reader))
    }

    pub(crate) fn size(&self) -> u64 {
        self.file.size()
    }

    /// The slots that the file has.
    pub(crate) fn slots(&self) -> u32 {
        (self.size() / self.slot_size.get() as u64)
            .try_into()
            .unwrap_or(u32::MAX)
    }

    /// Reads those of `slots` that the file has, some at a time.
    pub(crate) fn slices(&self, slots: Range<u32>) -> impl Iterator<Item = Result<Slice>> + '_ {
        let end = slots.end.min(self.slots());
        let step = (LONG_READ / self.slot_size).max(1);
        let read = move |start: u32| self.read(start..end.min(start.saturating_add(step as u32)));
        (slots.start..end)
            .step_by(step)
            .inspect(|_| cond_resched())
            .map(read)
    }

    /// Calls `visit` with each of `slots` that the file has, and its bytes if they can be read.
    pub(crate) fn scan(
        &self,
        slots: Range<u32>,
        mut visit: impl FnMut(u32, Option<&[u8]>) -> Result,
    ) -> Result {
        self.slices(slots).try_for_each(|slice| {
            slice?
                .iter()
                .try_for_each(|(slot, bytes)| visit(slot, bytes))
        })
    }

    fn position(&self, slot: u32) -> u64 {
        u64::from(slot) * self.slot_size.get() as u64
    }

    fn read(&self, slots: Range<u32>) -> Result<Slice> {
        let (len, mut unreadable) = (slots.len() * self.slot_size.get(), Vec::new());
        let bytes = match unless_damaged(self.file.read(self.position(slots.start), len))? {
            Some(bytes) if bytes.len() == len => bytes,
            _ => self.salvage(slots.clone(), &mut unreadable)?,
        };
        Ok(Slice {
            slots,
            bytes,
            slot_size: self.slot_size,
            unreadable,
        })
    }

    /// Reads block by block, and past the page cache, where one bad sector fails a whole folio.
    fn salvage(&self, slots: Range<u32>, unreadable: &mut Vec<u32>) -> Result<Bytes> {
        let file = self.disk.open(self.name, Mode::ReadUncached)?;
        let mut bytes = Bytes::with_capacity(slots.len() * self.slot_size.get())?;
        let mut block = None;
        for slot in slots.clone() {
            let offset = (self.position(slot) % u64::from(BLOCK)) as usize;
            if offset == 0 || slot == slots.start {
                block =
                    unless_damaged(file.read(self.position(slot) - offset as u64, BLOCK as usize))?;
            }
            let size = self.slot_size.get();
            match block.as_ref().and_then(|it| it.get(offset..offset + size)) {
                Some(record) => bytes.extend_from_slice(record)?,
                None => {
                    unreadable.push(slot)?;
                    bytes.pad_to(bytes.len() + size)?;
                }
            }
        }
        Ok(bytes)
    }
}
