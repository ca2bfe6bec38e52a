// SPDX-License-Identifier: GPL-2.0

//! Atomic integers, under the names of the kernel's memory model.

use super::machine::{count, Event};
use crate::runtime::sync::atomic::AtomicU64;
use std::{marker::PhantomData, sync::atomic::Ordering};

pub(crate) use Ordering::{Acquire, Relaxed, Release, SeqCst as Full};

pub(crate) trait Integer: Copy {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

// Values are kept in the top bits, so that arithmetic wraps as theirs would.
macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Integer for $type {
            #[allow(clippy::cast_lossless, reason = "`From` does not take all of these types")]
            fn to_bits(self) -> u64 {
                (self as u64) << (u64::BITS - Self::BITS)
            }

            fn from_bits(bits: u64) -> Self {
                (bits >> (u64::BITS - Self::BITS)) as Self
            }
        }
    )*};
}
integers!(u32, u64, i64, usize);

pub(crate) struct Atomic<T>(AtomicU64, PhantomData<T>);

impl<T: Integer> Atomic<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(AtomicU64::new(value.to_bits()), PhantomData)
    }

    pub(crate) fn load(&self, ordering: Ordering) -> T {
        T::from_bits(self.0.load(ordering))
    }

    fn for_writing(&self) -> &AtomicU64 {
        count(Event::AtomicWrite, self);
        &self.0
    }

    pub(crate) fn store(&self, value: T, ordering: Ordering) {
        self.for_writing().store(value.to_bits(), ordering);
    }

    pub(crate) fn xchg(&self, value: T, ordering: Ordering) -> T {
        T::from_bits(self.for_writing().swap(value.to_bits(), ordering))
    }

    pub(crate) fn cmpxchg(&self, old: T, new: T, ordering: Ordering) -> Result<T, T> {
        self.for_writing()
            .compare_exchange(old.to_bits(), new.to_bits(), ordering, Relaxed)
            .map(T::from_bits)
            .map_err(T::from_bits)
    }

    pub(crate) fn add(&self, amount: T, ordering: Ordering) {
        self.fetch_add(amount, ordering);
    }

    pub(crate) fn fetch_add(&self, amount: T, ordering: Ordering) -> T {
        T::from_bits(self.for_writing().fetch_add(amount.to_bits(), ordering))
    }

    pub(crate) fn fetch_sub(&self, amount: T, ordering: Ordering) -> T {
        T::from_bits(self.for_writing().fetch_sub(amount.to_bits(), ordering))
    }
}
