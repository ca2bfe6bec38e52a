// SPDX-License-Identifier: GPL-2.0

//! The files that an operator is warming, which are stored whatever the policy thinks.

use crate::{
    store::{gauge::Gauge, Name},
    sys::memory::{gfp, no_fs_scope},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

#[pin_data]
pub(super) struct Warming {
    #[pin]
    names: Mutex<KVec<Name>>,
    /// Spares the hot paths the lock.
    count: Gauge,
}

impl Warming {
    pub(super) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { names <- new_mutex!(KVec::new()), count: Gauge::new() }),
            gfp(),
        )
    }

    pub(super) fn includes(&self, name: &Name) -> bool {
        self.count.get() > 0 && self.names.lock().contains(name)
    }
}

/// Has a file stored until this is dropped. It does not keep the cache from stopping.
pub(crate) struct WarmGuard {
    warming: Arc<Warming>,
    name: Name,
}

impl WarmGuard {
    pub(super) fn new(warming: &Arc<Warming>, name: Name) -> Result<Self> {
        no_fs_scope!();
        warming.names.lock().push(name, gfp())?;
        warming.count.add(1);
        Ok(Self {
            warming: warming.clone(),
            name,
        })
    }
}

impl Drop for WarmGuard {
    fn drop(&mut self) {
        let mut names = self.warming.names.lock();
        if let Some(index) = names.iter().position(|name| *name == self.name) {
            _ = names.remove(index);
        }
        self.warming.count.sub(1);
    }
}
