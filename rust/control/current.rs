// SPDX-License-Identifier: GPL-2.0

//! The running cache, as reports and requests reach it.

use crate::{
    backend::Cache,
    sys::memory::{gfp, no_fs_scope},
};
use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{Arc, CondVar, Mutex},
};

struct State {
    cache: Option<Arc<Cache>>,
    users: usize,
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
            users: 0,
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
        let cache = state.cache.clone().ok_or(ENODEV)?;
        state.users += 1;
        drop(state);

        let result = action(&cache);
        drop(cache);
        self.state.lock().users -= 1;
        self.unused.notify_all();
        result
    }

    /// Changes the cache, and waits until nobody uses the old one.
    pub(super) fn set(&self, cache: Option<Arc<Cache>>) {
        let mut state = self.state.lock();
        state.cache = None;
        while state.users > 0 {
            self.unused.wait(&mut state);
        }
        state.cache = cache;
    }
}
