// SPDX-License-Identifier: GPL-2.0

//! An object as the table keeps it. Most small files need nothing beyond its 40 bytes.

use super::extent_map::ExtentMap;
use crate::platform::prelude::*;
use crate::store::{
    extent::Extent,
    memory::gauge::footprint,
    object::{Name, Object},
    table::slots::Named,
};

/// What can be switched on and off without allocating.
#[derive(Clone, Copy)]
pub(super) struct Flags {
    /// Whether the file has pins, with room for this version.
    pub(super) pinned: bool,
    /// Whether it was read since its record was last brought up to date.
    pub(super) read: bool,
}

pub(super) struct Details {
    size: u64,
    volume: u16,
    pub(super) flags: Flags,
    pub(super) extents: ExtentMap,
}

/// The details of a small file of which only a start is cached, in one piece.
#[derive(Clone, Copy)]
struct Packed {
    volume: u16,
    flags: Flags,
    /// The number of blocks that are cached, above the bits of the size.
    blocks_and_size: u32,
    segment: u32,
    position: u32,
}

impl Packed {
    const SIZE_BITS: u32 = Object::LARGE.ilog2();

    fn new(details: &Details) -> Option<Self> {
        let (blocks, segment, position) = match details.extents {
            _ if Object::is_large(details.size) => return None,
            ExtentMap::Empty => (0, 0, 0),
            ExtentMap::One(extent) if extent.start() == 0 => {
                (extent.blocks, extent.segment, extent.position)
            }
            _ => return None,
        };
        Some(Self {
            volume: details.volume,
            flags: details.flags,
            blocks_and_size: (u32::from(blocks) << Self::SIZE_BITS) | details.size as u32,
            segment,
            position,
        })
    }

    fn unpack(&self) -> Details {
        let extents = match (self.blocks_and_size >> Self::SIZE_BITS) as u16 {
            0 => ExtentMap::Empty,
            blocks => ExtentMap::One(Extent {
                chunk: 0,
                segment: self.segment,
                position: self.position,
                first_block: 0,
                blocks,
            }),
        };
        Details {
            size: u64::from(self.blocks_and_size) % Object::LARGE,
            volume: self.volume,
            flags: self.flags,
            extents,
        }
    }
}

enum Body {
    Packed(Packed),
    Boxed(Box<Details>),
}

impl Body {
    /// Takes the extents out of `details` only if it succeeds.
    fn new(details: &mut Details) -> Result<Self, AllocError> {
        match Packed::new(details) {
            Some(packed) => Ok(Self::Packed(packed)),
            None => Self::boxed(details),
        }
    }

    fn boxed(details: &mut Details) -> Result<Self, AllocError> {
        let mut boxed = new_box(Details {
            extents: ExtentMap::Empty,
            ..*details
        })?;
        core::mem::swap(&mut boxed.extents, &mut details.extents);
        Ok(Self::Boxed(boxed))
    }
}

pub(crate) struct Entry {
    name: Name,
    pub(super) check: u64,
    pub(super) id: u64,
    body: Body,
}

const _: () = assert!(size_of::<Option<Entry>>() <= 40);

impl Named for Entry {
    fn name(&self) -> Name {
        self.name
    }

    fn memory(&self) -> usize {
        match &self.body {
            Body::Packed(_) => 0,
            Body::Boxed(details) => footprint(size_of::<Details>()) + details.extents.memory(),
        }
    }
}

impl Entry {
    pub(super) fn new(object: &Object, pinned: bool) -> Result<Self, AllocError> {
        let mut details = Details {
            size: object.size,
            volume: object.volume,
            flags: Flags {
                pinned,
                read: false,
            },
            extents: ExtentMap::Empty,
        };
        Ok(Self {
            name: object.name,
            check: object.check,
            id: object.id,
            body: Body::new(&mut details)?,
        })
    }

    pub(super) fn object(&self, slot: u32) -> Object {
        self.read(|details| Object {
            name: self.name,
            check: self.check,
            id: self.id,
            size: details.size,
            slot,
            volume: details.volume,
        })
    }

    pub(super) fn read<T>(&self, action: impl FnOnce(&Details) -> T) -> T {
        match &self.body {
            Body::Packed(packed) => action(&packed.unpack()),
            Body::Boxed(details) => action(details),
        }
    }

    pub(super) fn flags(&mut self) -> &mut Flags {
        match &mut self.body {
            Body::Packed(packed) => &mut packed.flags,
            Body::Boxed(details) => &mut details.flags,
        }
    }

    /// Makes sure that the next change does not lose the extents that are there now.
    pub(super) fn reserve(&mut self) -> Result<(), AllocError> {
        if let Body::Packed(packed) = &self.body {
            let mut details = packed.unpack();
            if !details.extents.is_empty() {
                self.body = Body::boxed(&mut details)?;
            }
        }
        Ok(())
    }

    /// Changes the extents. If there is no memory to keep them, they are all lost, and are returned
    /// beside the result.
    pub(super) fn change<T>(
        &mut self,
        action: impl FnOnce(&mut ExtentMap) -> T,
    ) -> (T, Option<ExtentMap>) {
        match &mut self.body {
            Body::Boxed(details) => {
                let result = action(&mut details.extents);
                if let Some(packed) = Packed::new(details) {
                    self.body = Body::Packed(packed);
                }
                (result, None)
            }
            Body::Packed(packed) => {
                let mut details = packed.unpack();
                let result = action(&mut details.extents);
                let Ok(body) = Body::new(&mut details) else {
                    packed.blocks_and_size = details.size as u32;
                    return (result, Some(details.extents));
                };
                self.body = body;
                (result, None)
            }
        }
    }
}
