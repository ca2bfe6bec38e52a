// SPDX-License-Identifier: GPL-2.0

//! File data on its way to the disk.

use super::{
    format::BLOCK,
    gauge::{Buffer, Charge},
    object::Object,
};
use crate::platform::prelude::*;
use core::ops::Range;

/// A private copy of some blocks of one chunk.
#[derive(Clone)]
pub(crate) struct Staged {
    offset: u64,
    len: u32,
    buffer: Arc<Buffer>,
}

impl Staged {
    /// Makes a copy of `bytes` of a file with `copy`, padded if the file is a large one.
    pub(super) fn new<E: From<AllocError>>(
        bytes: Range<u64>,
        file_size: u64,
        charge: impl FnOnce(usize) -> Result<Charge, E>,
        copy: impl FnOnce(usize, &mut Bytes) -> Result<(), E>,
    ) -> Result<Self, E> {
        let (offset, len) = (bytes.start, (bytes.end - bytes.start) as usize);
        let padded = if Object::is_large(file_size) {
            len.next_multiple_of(BLOCK as usize)
        } else {
            len
        };
        let charge = charge(padded)?;
        let mut bytes = Bytes::with_capacity(padded)?;
        copy(len, &mut bytes)?;
        bytes.pad_to(padded)?;
        let buffer = new_arc(Buffer { bytes, charge })?;
        Ok(Self {
            offset,
            len: len as u32,
            buffer,
        })
    }

    pub(super) fn len(&self) -> u64 {
        self.len.into()
    }

    /// Where it belongs in its file.
    pub(super) fn bytes(&self) -> Range<u64> {
        self.offset..self.offset + self.len()
    }

    pub(super) fn buffer(&self) -> &Arc<Buffer> {
        &self.buffer
    }

    pub(super) fn memory(&self) -> u64 {
        self.buffer.charge.bytes() as u64
    }
}
