// SPDX-License-Identifier: GPL-2.0

//! The chunks that have had data in a segment.

use crate::platform::prelude::*;
use crate::store::{memory::paged::Paged, object::ChunkRef};

/// A small file has only a first chunk, which takes half the memory.
pub(super) struct ChunkList {
    pub(super) first_chunks: Paged<u32>,
    pub(super) others: Paged<ChunkRef>,
    /// The `volume_bit` of each volume that has had data here.
    pub(super) volumes: u64,
}

impl ChunkList {
    pub(super) fn new() -> Self {
        Self {
            first_chunks: Paged::new(),
            others: Paged::new(),
            volumes: 0,
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.first_chunks.memory() + self.others.memory()
    }

    pub(super) fn add(&mut self, listed: ChunkRef) -> Result<(), AllocError> {
        // Interleaved readers each come back to their chunk a little later.
        fn push_unless_recent<T: PartialEq>(list: &mut Paged<T>, new: T) -> Result<(), AllocError> {
            let mut recent = list.last_page().iter().rev().take(32);
            if recent.any(|old| *old == new) {
                return Ok(());
            }
            list.push(new)
        }
        match listed.chunk {
            0 => push_unless_recent(&mut self.first_chunks, listed.slot),
            _ => push_unless_recent(&mut self.others, listed),
        }
    }
}
