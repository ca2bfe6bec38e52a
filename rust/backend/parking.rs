// SPDX-License-Identifier: GPL-2.0

//! Fills that wait for room in staging. Reclaim and unmount can wait for their folios, so none
//! waits long.

use crate::{
    platform::Signal,
    store::{gauge::Gauge, Refusal},
    sys::{
        memory::gfp,
        thread::{cond_resched, now, SECOND},
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Mutex,
    },
};

/// Long enough for the burst in which writeback delivers a client's fills. If the disk stalls,
/// they are dropped much sooner.
const DEADLINE: u64 = 20 * SECOND;
/// While a fill has waited this long, no more are asked for.
const BACKLOG: u64 = 5 * SECOND;
/// A stall raises no signal, and nor does a reader that lets go of staged data.
const POLL: u64 = SECOND / 10;

/// A fill that may be done in several goes. Dropping it gives its folios back.
pub(super) trait Parked: Send + 'static {
    fn started(&self) -> u64;

    /// The bytes that have yet to be stored.
    fn remaining(&self) -> u64;

    /// Stores as much as there is room for.
    fn advance(&mut self, time: u64) -> Result<(), Refusal>;

    /// Counts what was stored, and what remains as dropped.
    fn finish(&mut self, result: Result<(), Refusal>);
}

#[pin_data]
pub(crate) struct Parking {
    /// Oldest first, and `None` once closed.
    #[pin]
    arrivals: Mutex<Option<KVVec<KBox<dyn Parked>>>>,
    arrived: Signal,
    bytes: Gauge,
    /// When the fill at the front arrived, or 0.
    front_since: Atomic<u64>,
}

impl Parking {
    pub(super) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            arrivals <- new_mutex!(Some(KVVec::new())),
            arrived: Signal::new()?,
            bytes: Gauge::new(),
            front_since: Atomic::new(0),
        })
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.get()
    }

    pub(super) fn is_backlogged(&self, time: u64) -> bool {
        let since = self.front_since.load(Relaxed);
        since != 0 && time.saturating_sub(since) > BACKLOG
    }

    pub(super) fn park<F: Parked>(&self, mut fill: F) {
        let place = KBox::<F>::new_uninit(gfp());
        let mut arrivals = self.arrivals.lock();
        let room = (*arrivals)
            .as_mut()
            .and_then(|queue| queue.reserve(1, gfp()).ok().map(|()| queue));
        let (Some(queue), Ok(place)) = (room, place) else {
            drop(arrivals);
            return fill.finish(Err(Refusal::Memory));
        };
        self.bytes.add(fill.remaining());
        let fill: KBox<F> = KBox::write(place, fill);
        _ = queue.push_within_capacity(fill);
        self.arrived.raise();
    }

    /// Makes `run` return. No fills may be left.
    pub(crate) fn close(&self) {
        *self.arrivals.lock() = None;
        self.arrived.raise();
    }

    /// Feeds parked fills to the store, whose `progress` makes room.
    pub(crate) fn run(&self, progress: &Signal) {
        loop {
            let seen = self.arrived.count();
            let Some(fills) = (*self.arrivals.lock()).as_mut().map(core::mem::take) else {
                return;
            };
            for fill in fills {
                self.feed(fill, progress);
            }
            self.front_since.store(0, Relaxed);
            _ = self.arrived.wait(seen, None);
        }
    }

    fn feed(&self, mut fill: KBox<dyn Parked>, progress: &Signal) {
        let bytes = fill.remaining();
        self.front_since.store(fill.started(), Relaxed);
        let result = loop {
            let (seen, time) = (progress.count(), now());
            match fill.advance(time) {
                Err(Refusal::Busy) if time < fill.started() + DEADLINE => {
                    _ = progress.wait(seen, Some(POLL))
                }
                result => break result,
            }
        };
        fill.finish(result);
        drop(fill);
        self.bytes.sub(bytes);
        cond_resched();
    }
}
