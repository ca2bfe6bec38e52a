// SPDX-License-Identifier: GPL-2.0

//! The running cache, as reports and requests reach it.
//!
//! A start, stop or resize holds the parameter lock for as long as a server or the disk takes.
//! Nothing here waits for that lock, so reports answer meanwhile.

use super::config::{Config, Text};
use crate::{
    backend::Cache,
    sys::memory::{gfp, no_fs_scope},
};
use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{Arc, CondVar, Mutex},
};

/// A start or a stop that is under way.
#[derive(Clone, Copy)]
pub(super) enum Transition {
    Starting,
    /// The first part of a stop: the reads that have begun must end.
    EndingReads,
    /// The rest of a stop, which needs only the disk.
    Closing,
}

/// What reports say besides the cache's own figures.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub(super) dir: Text,
    pub(super) tag: Text,
    pub(super) transition: Option<Transition>,
}

impl Summary {
    fn new(config: &Config, transition: Option<Transition>) -> Self {
        Self {
            dir: config.dir,
            tag: config.tag,
            transition,
        }
    }
}

struct State {
    cache: Option<Arc<Cache>>,
    summary: Summary,
    requests: usize,
    reports: usize,
}

#[pin_data]
pub(crate) struct Current {
    #[pin]
    state: Mutex<State>,
    #[pin]
    unused: CondVar,
}

impl Current {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let state = State {
            cache: None,
            summary: Summary::new(&Config::new(), None),
            requests: 0,
            reports: 0,
        };
        Arc::pin_init(
            pin_init!(Self { state <- new_mutex!(state), unused <- new_condvar!() }),
            gfp(),
        )
    }

    /// Runs `action` on the cache, which does not stop meanwhile, or fails with `ENODEV`.
    pub(super) fn with<T>(&self, action: impl FnOnce(&Cache) -> Result<T>) -> Result<T> {
        no_fs_scope!();
        let mut state = self.state.lock();
        let cache = match (&state.cache, state.summary.transition) {
            (Some(cache), None) => cache.clone(),
            _ => return Err(ENODEV),
        };
        state.requests += 1;
        drop(state);

        let result = action(&cache);
        drop(cache);
        self.state.lock().requests -= 1;
        self.unused.notify_all();
        result
    }

    /// Lets `report` look at the cache, even one that is stopping.
    pub(super) fn inspect<T>(&self, report: impl FnOnce(&Summary, Option<&Cache>) -> T) -> T {
        no_fs_scope!();
        let mut state = self.state.lock();
        let summary = state.summary;
        let Some(cache) = state.cache.clone() else {
            drop(state);
            return report(&summary, None);
        };
        state.reports += 1;
        drop(state);

        let result = report(&summary, Some(&cache));
        drop(cache);
        self.state.lock().reports -= 1;
        self.unused.notify_all();
        result
    }

    pub(super) fn publish(&self, config: &Config, transition: Option<Transition>) {
        self.state.lock().summary = Summary::new(config, transition);
    }

    /// Enters a part of the stop. Requests are refused from now on, and have ended on return.
    pub(super) fn stop_requests(&self, part: Transition) {
        let mut state = self.state.lock();
        state.summary.transition = Some(part);
        while state.requests > 0 {
            self.unused.wait(&mut state);
        }
    }

    /// Changes the cache, and waits until nobody uses the old one.
    pub(super) fn set(&self, cache: Option<Arc<Cache>>) {
        let mut state = self.state.lock();
        state.cache = None;
        while state.requests + state.reports > 0 {
            self.unused.wait(&mut state);
        }
        state.cache = cache;
    }
}
