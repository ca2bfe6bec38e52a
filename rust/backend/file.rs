// SPDX-License-Identifier: GPL-2.0

//! A file that fscache has looked up, and the coherency of what is stored of it.

use super::{
    cache::Cache,
    generation::{Epoch, Generation},
    lease::Purges,
    mounts::MountCounters,
    stamp::Stamp,
    streak::{Streak, NARROWEST},
};
use crate::{
    local_disk::LocalDisk,
    store::{
        fill, read::Handle, Identity, Lane, Lookup, Name, Object, Refusal, Staged, Store, Volume,
    },
    sys::{
        client::Client,
        cookie::Cookie,
        errno::ESTALE,
        memory::gfp,
        netfs::{ReadAhead, ReadRequest, Request},
        thread::now,
        trace::{self, Span},
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

/// Up to this size a cached file is read in one request, as each costs more than its copying.
const SMALL_FILE: u64 = 128 << 10;

struct State {
    generation: Generation,
    /// The generation's object, unless eviction has taken it since.
    object: Option<Object>,
    /// The file for trace events, once a read has shown its inode.
    whole: Span,
    purges: Purges,
    streak: Streak,
}

impl State {
    /// Gives up what is on its way. Whether what is stored still holds, the next lookup decides.
    fn end_generation(&mut self) {
        self.generation.end();
        self.object = None;
    }
}

#[pin_data]
pub(crate) struct CachedFile {
    pub(super) cache: Arc<Cache>,
    pub(super) volume: Arc<Volume>,
    pub(super) counters: Arc<MountCounters>,
    pub(super) name: Name,
    #[pin]
    state: Mutex<State>,
}

impl Handle<LocalDisk> for Arc<CachedFile> {
    fn store(&self) -> &Store<LocalDisk> {
        &self.cache.store
    }
}

/// Shows that a read is open, and so may yet deliver a fill.
pub(super) struct Ticket {
    file: Arc<CachedFile>,
    epoch: Epoch,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.file.state.lock().generation.close_read(self.epoch);
    }
}

/// What a read may use and ask for.
pub(super) struct View {
    pub(super) object: Option<Object>,
    pub(super) may_fill: bool,
}

impl CachedFile {
    pub(super) fn new(
        cache: &Arc<Cache>,
        volume: &Arc<Volume>,
        counters: &Arc<MountCounters>,
        cookie: &Cookie,
    ) -> Result<Arc<Self>> {
        let state = State {
            generation: Generation::new(),
            object: None,
            whole: Span::unknown(),
            purges: Purges::default(),
            streak: Streak::default(),
        };
        let file = pin_init!(Self {
            cache: cache.clone(),
            volume: volume.clone(),
            counters: counters.clone(),
            name: cache.store.index.name(volume, cookie.key()),
            state <- new_mutex!(state),
        });
        Arc::pin_init(file, gfp())
    }

    fn identity<'a>(&'a self, cookie: &'a Cookie) -> Identity<'a> {
        Identity {
            volume: &self.volume,
            key: cookie.key(),
            name: self.name,
        }
    }

    /// Drops all that is stored of the file, and all that is on its way.
    pub(super) fn invalidate(&self, cookie: &Cookie, reason: &'static CStr) {
        self.drop_data(&mut self.state.lock(), cookie, reason);
    }

    fn drop_data(&self, state: &mut State, cookie: &Cookie, reason: &'static CStr) {
        state.end_generation();
        if self.cache.store.index.invalidate(self.identity(cookie)) {
            trace::drop(|| (state.whole, reason));
        }
    }

    /// Ends the generation if the file may have changed, and returns the stamp for a read now, or
    /// else why there is none. Taking it under the lock keeps a thread that has an old one from
    /// ending a newer generation.
    fn check(&self, state: &mut State, request: &Request) -> Result<Stamp, &'static CStr> {
        let (cookie, inode) = (request.cookie(), request.inode());
        if cookie.take_retired() {
            self.drop_data(state, cookie, c"changed");
        }
        // NFS does not show its writes to the cache, but each leaves the attributes changed or in
        // doubt once the writer has gone and its pages are clean. So that is looked at first.
        let is_nfs = inode.client() == Some(Client::Nfs);
        if is_nfs && cookie.take_write_open() {
            state.end_generation();
        }
        let is_written = |state: &State| {
            is_nfs && !state.generation.has_begun() && (inode.has_writer() || inode.is_unclean())
        };
        let was_written = is_written(state);
        let attributes = inode.attributes();
        let stamp = Stamp::take(cookie, inode, &attributes, self.cache.instance);
        if state.generation.was_invalidated(stamp.as_ref()) {
            self.drop_data(state, cookie, c"changed");
        } else if state.generation.is_outdated(stamp.as_ref()) {
            state.end_generation();
        }
        let stamp = stamp.ok_or(c"unsupported")?;
        // A lock puts the attributes in doubt too, but is no reason to end a generation: if the
        // server then reports a change, the client drops what was read meanwhile.
        let is_unsure = was_written
            || is_written(state)
            || attributes.in_doubt && !state.generation.has_begun();
        (!is_unsure).then_some(stamp).ok_or(c"unconfirmed")
    }

    /// Makes sure that the client's idea of the file still holds, where the client itself does not.
    /// It may wait for the server.
    pub(super) fn confirm(&self, read: &ReadRequest<'_>) -> Result {
        if read.is_misdirected() {
            return Err(ESTALE);
        }
        let Some(smb) = read.smb() else {
            return Ok(());
        };
        let question = self.state.lock().purges.note(smb.was_purged());
        // With nothing to serve, the question can wait.
        let question = question.filter(|_| self.cache.store.index.find(&self.name).is_some());
        match (smb.revalidate(question.is_some()), question) {
            (Ok(()), Some(question)) => self.state.lock().purges.answer(question),
            (Ok(()), None) => (),
            (Err(error), _) => {
                // A reconnect opens the file again by name, and has got another.
                if error == ESTALE {
                    self.invalidate(read.request().cookie(), c"changed");
                }
                return Err(error);
            }
        }
        Ok(())
    }

    /// Brings the generation up to date for a read of a file of `size`. Fails with the reason if
    /// the read has to bypass the cache.
    pub(super) fn view(
        this: &Arc<Self>,
        request: &Request,
        size: u64,
        ticket: &mut Option<Ticket>,
    ) -> Result<View, &'static CStr> {
        let (store, inode) = (&this.cache.store, request.inode());
        let state = &mut *this.state.lock();
        let stamp = this.check(state, request)?;
        let first = state.generation.begin(&stamp);
        if first
            || !state
                .object
                .is_some_and(|object| store.index.is_current(&object))
        {
            let file = this.identity(request.cookie());
            let reason;
            (state.object, reason) = match store.index.lookup(file, stamp.version()) {
                Lookup::Found(object) => (Some(object), c"found"),
                Lookup::Absent => (None, c"absent"),
                Lookup::Changed => (None, c"changed"),
            };
            if first {
                state.whole = Span::new(inode, request.id(), 0, stamp.size);
                trace::lookup(|| (state.whole, reason));
            }
        }
        if let Some(object) = state.object.filter(|_| this.volume.settings().max_age != 0) {
            store.index.set_read(&object, true);
        }
        let settled = state.generation.settle(|| !inode.is_unclean());
        if ticket.is_none() {
            *ticket = Some(Ticket {
                file: this.clone(),
                epoch: state.generation.open_read(),
            });
        }
        // The size changed after netfs had shaped the read.
        let agrees = stamp.size == size;
        Ok(View {
            object: state
                .object
                .filter(|_| agrees && !state.purges.are_pending()),
            may_fill: settled && agrees,
        })
    }

    /// Returns a later end for a window, if there is to be one. A mistake costs only reading, so
    /// the stamp is not checked.
    pub(super) fn widen(&self, window: &ReadAhead) -> Option<u64> {
        let (bytes, size) = (window.bytes(), window.inode().size());
        let opens_small_file = bytes.start == 0 && (bytes.end + 1..=SMALL_FILE).contains(&size);
        let is_candidate = if opens_small_file {
            size <= window.limit() && window.has_successor()
        } else {
            bytes.end - bytes.start >= NARROWEST && window.is_sequential()
        };
        // Long misses of single pages would expose netfs's fault: see `larder_folioq_step`.
        if !is_candidate || !window.has_large_folios() {
            return None;
        }
        // What is cached would not be served.
        if window.inode().has_writer() || self.cache.store.common.health.is_stalled(now()) {
            return None;
        }
        let index = &self.cache.store.index;
        if opens_small_file {
            let object = index.find(&self.name)?;
            let is_whole =
                object.size() == size && index.extents.first_hole(&object, 0..size).is_none();
            return is_whole.then_some(size);
        }
        let State { streak, object, .. } = &mut *self.state.lock();
        let object = object.as_ref()?;
        streak.follow(bytes, object.size(), |ahead| {
            index.extents.first_hole(object, ahead)
        })
    }

    /// The generation that a fill arriving now is of, and the size of the file.
    pub(super) fn generation_of_fill(&self, request: &Request) -> Option<(Epoch, u64)> {
        let state = &mut *self.state.lock();
        _ = self.check(state, request);
        let (epoch, stamp) = state.generation.for_fill()?;
        (!request.inode().has_writer()).then_some((epoch, stamp.size))
    }

    /// Stores a copy made for `epoch`, unless the file may have changed before it was complete.
    pub(super) fn insert(
        &self,
        request: &Request,
        epoch: Epoch,
        lane: Lane,
        staged: &Staged,
    ) -> Result<(), Refusal> {
        let state = &mut *self.state.lock();
        _ = self.check(state, request);
        let current = state
            .generation
            .for_fill()
            .filter(|&(current, _)| current == epoch);
        let (_, stamp) = current
            .filter(|_| !request.inode().has_writer())
            .ok_or(Refusal::Stale)?;
        let (file, known) = (self.identity(request.cookie()), state.object.as_ref());
        state.object = Some(fill::insert(
            &self.cache.store,
            file,
            stamp.version(),
            known,
            lane,
            staged,
        )?);
        Ok(())
    }

    pub(super) fn is_stored(&self) -> bool {
        self.state.lock().object.is_some()
    }
}
