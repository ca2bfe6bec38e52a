// SPDX-License-Identifier: GPL-2.0

//! Reading the slots of a table's file, some of which may be unreadable.

use super::{
    disk::{Disk, DiskFile, Mode},
    format::{FileName, BLOCK},
};
use crate::platform::{cond_resched, prelude::*};
use core::ops::Range;

/// How much one read takes.
const LONG_READ: u64 = 256 << 10;

/// Turns a failure into an absence, unless it is one that says nothing about the file.
pub(super) fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if [ENOMEM, EACCES, EPERM, ENFILE, EINTR].contains(&error) => Err(error),
        result => Ok(result.ok()),
    }
}

pub(super) struct TableReader<'a, D: Disk> {
    disk: &'a D,
    name: FileName,
    file: D::File,
    slot_size: usize,
}

impl<'a, D: Disk> TableReader<'a, D> {
    /// Returns `None` if there is no such file.
    pub(super) fn open(disk: &'a D, name: FileName, slot_size: usize) -> Result<Option<Self>> {
        let reader = |file| Self {
            disk,
            name,
            file,
            slot_size,
        };
        Ok(unless_damaged(disk.open(name, Mode::Read))?.map(reader))
    }

    pub(super) fn size(&self) -> u64 {
        self.file.size()
    }

    /// Calls `visit` with each of `slots` that the file has, and its bytes if they can be read.
    pub(super) fn scan(
        &self,
        slots: Range<u32>,
        mut visit: impl FnMut(u32, Option<&[u8]>) -> Result,
    ) -> Result {
        let size = self.slot_size as u64;
        let end = u64::from(slots.end).min(self.size() / size) * size;
        for start in (u64::from(slots.start) * size..end).step_by(LONG_READ as usize) {
            let wanted = start..end.min(start + LONG_READ);
            let len = (wanted.end - start) as usize;
            match unless_damaged(self.file.read(start, len))?.filter(|bytes| bytes.len() == len) {
                Some(bytes) => ((start / size) as u32..)
                    .zip(bytes.chunks_exact(self.slot_size))
                    .try_for_each(|(slot, bytes)| visit(slot, Some(bytes)))?,
                None => self.salvage(wanted, &mut visit)?,
            }
            cond_resched();
        }
        Ok(())
    }

    /// Reads block by block, and past the page cache, where one bad sector fails a whole folio.
    fn salvage(
        &self,
        bytes: Range<u64>,
        visit: &mut impl FnMut(u32, Option<&[u8]>) -> Result,
    ) -> Result {
        let file = self.disk.open(self.name, Mode::ReadUncached)?;
        let mut block = None;
        for position in bytes.clone().step_by(self.slot_size) {
            let offset = position % u64::from(BLOCK);
            if offset == 0 || position == bytes.start {
                block = unless_damaged(file.read(position - offset, BLOCK as usize))?;
            }
            let slot = offset as usize..offset as usize + self.slot_size;
            let number = (position / self.slot_size as u64) as u32;
            visit(number, block.as_ref().and_then(|block| block.get(slot)))?;
        }
        Ok(())
    }
}
