// SPDX-License-Identifier: GPL-2.0

//! The running cache, as reports and requests reach it.
//!
//! A stop or a resize holds the parameter lock for as long as a server or the disk takes.
//! Nothing here waits for that lock, so reports answer meanwhile.

use super::config::{Config, Text};
use crate::{
    backend::Cache,
    store::Progress,
    sys::{
        last_error::Explanation,
        memory::{gfp, no_fs_scope},
    },
};
use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{Arc, CondVar, Mutex},
};

/// A start or a stop that is under way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transition {
    Starting,
    /// The first part of a stop: the reads that have begun must end.
    EndingReads,
    /// The rest of a stop, which needs only the disk.
    Closing,
}

pub(super) struct FailedStart {
    pub(super) dir: Text,
    pub(super) cause: Explanation,
}

/// What reports say besides the cache's own figures.
#[derive(Clone)]
pub(super) struct Status {
    pub(super) dir: Text,
    pub(super) tag: Text,
    pub(super) transition: Option<Transition>,
    progress: Option<Arc<Progress>>,
    /// Why the latest write to a parameter was refused, if it was.
    pub(super) refusal: Option<Explanation>,
    /// Kept until the next start or stop.
    pub(super) failed_start: Option<Arc<FailedStart>>,
}

impl Status {
    /// How much of the index has been read, while the cache starts.
    pub(super) fn percent(&self) -> Option<u32> {
        (self.transition == Some(Transition::Starting))
            .then(|| self.progress.as_ref().map_or(0, |it| it.percent()))
    }
}

struct State {
    cache: Option<Arc<Cache>>,
    status: Status,
    requests: usize,
    reports: usize,
}

#[pin_data]
pub(crate) struct Current {
    #[pin]
    state: Mutex<State>,
    #[pin]
    unused: CondVar,
    #[pin]
    start_ended: CondVar,
}

impl Current {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let config = Config::new();
        let state = State {
            cache: None,
            status: Status {
                dir: config.dir,
                tag: config.tag,
                transition: None,
                progress: None,
                refusal: None,
                failed_start: None,
            },
            requests: 0,
            reports: 0,
        };
        Arc::pin_init(
            pin_init!(Self { state <- new_mutex!(state), unused <- new_condvar!(), start_ended <- new_condvar!() }),
            gfp(),
        )
    }

    /// Runs `action` on the cache, which does not stop meanwhile, or fails with `ENODEV`.
    pub(super) fn with<T>(&self, action: impl FnOnce(&Cache) -> Result<T>) -> Result<T> {
        no_fs_scope!();
        let mut state = self.state.lock();
        let cache = match (&state.cache, state.status.transition) {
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
    pub(super) fn inspect<T>(&self, report: impl FnOnce(&Status, Option<&Cache>) -> T) -> T {
        no_fs_scope!();
        let mut state = self.state.lock();
        let status = state.status.clone();
        let Some(cache) = state.cache.clone() else {
            drop(state);
            return report(&status, None);
        };
        state.reports += 1;
        drop(state);

        let result = report(&status, Some(&cache));
        drop(cache);
        self.state.lock().reports -= 1;
        self.unused.notify_all();
        result
    }

    /// Shows the parameters after a write, and why that was refused if it was.
    pub(super) fn publish(&self, config: &Config, refusal: Option<Explanation>) {
        let status = &mut self.state.lock().status;
        (status.dir, status.tag, status.refusal) = (config.dir, config.tag, refusal);
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.start_ended.notify_all();
    }

    pub(super) fn begin_start(&self, config: &Config) {
        self.update(|State { status, .. }| {
            (status.dir, status.transition) = (config.dir, Some(Transition::Starting));
            (status.progress, status.failed_start) = (None, None);
        });
    }

    pub(super) fn set_progress(&self, progress: Arc<Progress>) {
        self.state.lock().status.progress = Some(progress);
    }

    /// Lets requests reach `cache`, unless a stop has begun meanwhile.
    pub(super) fn end_start(&self, cache: Arc<Cache>) {
        self.update(|state| {
            state.cache = Some(cache);
            (state.status.transition).take_if(|it| *it == Transition::Starting);
        });
    }

    pub(super) fn fail_start(&self, dir: Text, cause: Explanation) {
        let failure = Arc::new(FailedStart { dir, cause }, gfp()).ok();
        self.update(|State { status, .. }| {
            (status.transition, status.failed_start) = (None, failure);
        });
    }

    pub(super) fn forget_failed_start(&self) {
        self.state.lock().status.failed_start = None;
    }

    /// Turns a start that is under way into a stop.
    pub(super) fn cancel_start(&self) {
        self.update(|State { status, .. }| {
            if status.transition == Some(Transition::Starting) {
                status.transition = Some(Transition::Closing);
            }
        });
    }

    /// Waits until the cache is not starting, or until a signal comes.
    pub(super) fn wait_for_start(&self) -> Result {
        let mut state = self.state.lock();
        while state.status.transition == Some(Transition::Starting) {
            if self.start_ended.wait_interruptible(&mut state) {
                return Err(ERESTARTSYS);
            }
        }
        Ok(())
    }

    /// Enters a part of the stop. Requests are refused from now on, and have ended on return.
    pub(super) fn stop_requests(&self, part: Transition) {
        self.update(|state| state.status.transition = Some(part));
        let mut state = self.state.lock();
        while state.requests > 0 {
            self.unused.wait(&mut state);
        }
    }

    /// Lets go of the cache, and waits until no report uses it.
    pub(super) fn release_cache(&self) {
        let mut state = self.state.lock();
        state.cache = None;
        while state.reports > 0 {
            self.unused.wait(&mut state);
        }
    }

    pub(super) fn end_transition(&self) {
        self.update(|state| state.status.transition = None);
    }
}
