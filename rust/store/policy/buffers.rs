// SPDX-License-Identifier: GPL-2.0

//! Buffers for what the model has yet to learn, with a lock each.

use crate::platform::{
    atomic::{Atomic, Relaxed},
    prelude::*,
};
use crate::store::memory::collect;

const CAPACITY: usize = 32;

#[repr(align(64))]
pub(super) struct Flag(Atomic<u32>);

impl Flag {
    pub(super) fn new(value: bool) -> Self {
        Self(Atomic::new(value.into()))
    }

    pub(super) fn get(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Writes only if it has to, as other processors are reading.
    pub(super) fn set(&self, value: bool) {
        if self.get() != value {
            self.0.store(value.into(), Relaxed);
        }
    }
}

#[repr(align(64))]
pub(super) struct Buffer<E> {
    /// It has room for all that it will hold.
    events: Vec<E>,
    bytes: u64,
}

impl<E> Buffer<E> {
    pub(super) fn new() -> Self {
        let events = Vec::new();
        Self { events, bytes: 0 }
    }
}

pub(super) struct Buffers<E> {
    buffers: Shards<Buffer<E>>,
    /// Whether each buffer has events, so that an empty one need not be locked.
    is_used: Vec<Flag>,
}

impl<E: Copy> Buffers<E> {
    pub(super) fn new(buffers: Shards<Buffer<E>>) -> Result<Self, AllocError> {
        for key in 0..SHARDS as u64 {
            buffers.lock(key).events.reserve(CAPACITY)?;
        }
        let is_used = collect((0..SHARDS).map(|_| Flag::new(false)))?;
        Ok(Self { buffers, is_used })
    }

    /// Adds an event that covers `bytes`. Returns the bytes that all events in its buffer cover, or
    /// `None` if that is full. Events with the same key stay in their order.
    pub(super) fn push(&self, key: u64, event: E, bytes: u32) -> Option<u64> {
        let buffer = &mut *self.buffers.lock(key);
        (buffer.events.len() < CAPACITY)
            .then(|| buffer.events.push(event))?
            .ok()?;
        self.is_used.get(key as usize % SHARDS)?.set(true);
        buffer.bytes += u64::from(bytes);
        Some(buffer.bytes)
    }

    /// Empties the buffers, and passes the events of each to `learn`.
    pub(super) fn drain(&self, mut learn: impl FnMut(u64, &[E])) {
        for (key, is_used) in (0..).zip(&self.is_used).filter(|(_, flag)| flag.get()) {
            let buffer = &mut *self.buffers.lock(key);
            learn(key, &buffer.events);
            buffer.events.clear();
            buffer.bytes = 0;
            is_used.set(false);
        }
    }
}
