// SPDX-License-Identifier: GPL-2.0

//! A file that an operator has named, found in the store by its cookie's keys.

pub(crate) use super::warming::WarmGuard;
use super::{cache::Cache, stamp::Stamp};
use crate::{
    store::{Identity, Mount, Name, Object, Refusal},
    sys::{
        cookie::Cookie,
        errno::{ENOTUNIQ, EOPNOTSUPP},
        inode::Inode,
        netfile::NetFile,
        thread::{now, SECOND},
    },
};
use core::ops::Range;
use kernel::prelude::*;

/// The file as it is at one moment.
pub(crate) struct Target<'a> {
    cache: &'a Cache,
    cookie: &'a Cookie,
    inode: &'a Inode,
    mount: Mount,
    name: Name,
    stamp: Stamp,
}

impl<'a> Target<'a> {
    pub(crate) fn new(cache: &'a Cache, file: &'a NetFile) -> Result<Self> {
        let cookie = file.cookie().ok_or(ENXIO)?;
        let stamp = Stamp::take(cookie, file.inode(), cache.instance).ok_or(EOPNOTSUPP)?;
        let mount = cache
            .store
            .mount(cookie.volume().key(), &cookie.volume().coherency())?;
        let name = cache.store.index.name(mount.volume(), cookie.key());
        Ok(Self {
            cache,
            cookie,
            inode: file.inode(),
            mount,
            name,
            stamp,
        })
    }

    fn identity(&self) -> Identity<'_> {
        Identity {
            volume: self.mount.volume(),
            key: self.cookie.key(),
            name: self.name,
        }
    }

    fn object(&self) -> Option<Object> {
        let store = &self.cache.store;
        let object = store
            .index
            .find_version(self.identity(), self.stamp.version())?;
        store.log.flush_assemblies(&object, &(0..object.size()));
        Some(object)
    }

    pub(crate) fn size(&self) -> u64 {
        self.stamp.size
    }

    /// Whether it changed too recently to be stored.
    pub(crate) fn is_recent(&self) -> bool {
        self.cache.is_recent(self.cookie, self.inode)
    }

    pub(crate) fn is_pinned(&self) -> bool {
        let index = &self.cache.store.index;
        (index.find(&self.name)).is_some_and(|object| index.is_pinned(&object))
    }

    pub(crate) fn resident(&self, bytes: Range<u64>) -> u64 {
        let extents = &self.cache.store.index.extents;
        (self.object()).map_or(0, |object| extents.resident(&object, bytes))
    }

    /// The first of `bytes` that the file has and the cache has not.
    pub(crate) fn first_missing(&self, bytes: Range<u64>) -> Option<u64> {
        let extents = &self.cache.store.index.extents;
        let run = (self.object()).and_then(|object| extents.cached_range(&object, bytes.clone()));
        let missing = run
            .filter(|run| run.start <= bytes.start)
            .map_or(bytes.start, |run| run.end.max(bytes.start));
        (missing < bytes.end.min(self.size())).then_some(missing)
    }

    /// Fails with the reason why nothing can be stored, if there is one.
    pub(crate) fn check_storing(&self) -> Result {
        Ok(self.cache.store.common.health.check_storing(now())?)
    }

    pub(crate) fn begin_warming(&self) -> Result<WarmGuard> {
        WarmGuard::new(&self.cache.warming, self.name)
    }

    pub(crate) fn pin(&self) -> Result {
        // The pin would hold its room for good, with no way to name it.
        if self.inode.has_temporary_key() {
            return Err(ENOTUNIQ);
        }
        let (store, deadline) = (&self.cache.store, now() + 20 * SECOND);
        loop {
            let seen = store.common.pending.progress.count();
            match store.index.pin(self.identity(), self.stamp.version()) {
                Err(Refusal::Busy | Refusal::Stale) if now() < deadline => {
                    self.check_storing()?;
                    store
                        .common
                        .pending
                        .progress
                        .wait(seen, Some(SECOND / 10))?;
                }
                result => return Ok(result?),
            }
        }
    }

    pub(crate) fn unpin(&self) -> Result {
        Ok(self
            .cache
            .store
            .index
            .unpin(self.identity(), self.stamp.version())?)
    }

    pub(crate) fn evict(&self) {
        if let Some(object) = self.cache.store.index.find(&self.name) {
            self.cache.store.index.discard(&object);
        }
    }
}
