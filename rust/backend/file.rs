// SPDX-License-Identifier: GPL-2.0

//! A file that fscache has looked up, and the coherency of what is stored of it.

use super::{
    cache::Cache,
    coherency::{
        generation::{Epoch, Generation},
        lease::Purges,
        local_writes::LocalWrites,
        sample,
        stamp::{Scope, Stamp},
    },
    mounts::MountCounters,
    read_ahead::{ReadAheadState, NARROWEST},
};
use crate::{
    disk::LocalDisk,
    store::{Admitted, FileId, Handle, Lookup, Name, Object, Refusal, Store, Volume},
    sys::{
        clients::{smb_connects, Bypass, Client},
        cookie::Cookie,
        errno::ESTALE,
        inode::Attributes,
        memory::gfp,
        netfs::{ReadAhead, ReadRequest, Request},
        series::prelude::*,
        thread::now,
        trace::{self, Span},
    },
};
use kernel::{
    new_mutex,
    sync::{atomic::Atomic, Arc, Mutex},
};

/// Up to this size a cached file is read in one request, as each costs more than its copying.
const SMALL_FILE: u64 = 128 << 10;

struct State {
    generation: Generation,
    /// The generation's object, unless eviction has taken it since.
    object: Option<Object>,
    /// Whether the volume trusted the modification time when `object` was found.
    trusted_mtime: bool,
    /// The id of the object that is known to have the server's bytes. See `sample.rs`.
    proven: Option<u64>,
    /// See [`Scope::path_of`].
    path: Option<u64>,
    /// The number of the last local write that has been checked against this file.
    writes_seen: u64,
    /// Whether SMB has found that the file's name now leads to another file. After a reconnect, its
    /// open handles may read that other file, so nothing more is stored.
    has_lost_name: bool,
    /// The file for trace events, once a read has shown its inode.
    whole: Span,
    purges: Purges,
    read_ahead: ReadAheadState,
}

impl State {
    /// Discards the fills that are in flight. Stored data stays until the next lookup has checked
    /// its stamp.
    fn end_generation(&mut self) {
        self.generation.end();
        (self.object, self.proven) = (None, None);
    }
}

#[pin_data]
pub(crate) struct CachedFile {
    pub(super) cache: Arc<Cache>,
    pub(super) volume: Arc<Volume>,
    pub(super) counters: Arc<MountCounters>,
    pub(super) name: Name,
    /// The job that had its latest miss.
    pub(super) job: Atomic<u32>,
    /// [`smb_connects`] when the file was looked up.
    smb_connects: u32,
    #[pin]
    state: Mutex<State>,
}

impl Handle<LocalDisk> for Arc<CachedFile> {
    fn store(&self) -> &Store<LocalDisk> {
        &self.cache.store
    }
}

/// Held while a read is open, and so may yet deliver a fill.
pub(super) struct ReadGuard {
    file: Arc<CachedFile>,
    epoch: Epoch,
}

impl Drop for ReadGuard {
    fn drop(&mut self) {
        self.file.state.lock().generation.close_read(self.epoch);
    }
}

/// What a read may use and ask for.
pub(super) struct View {
    pub(super) object: Option<Object>,
    pub(super) may_fill: bool,
    /// Whether the file changed too recently to be stored.
    pub(super) is_recent: bool,
    /// Whether `object` must be compared with the server before it is used or added to.
    is_unproven: bool,
}

impl CachedFile {
    pub(super) fn new(
        cache: &Arc<Cache>,
        volume: &Arc<Volume>,
        counters: &Arc<MountCounters>,
        cookie: &Cookie,
        smb_connects: u32,
    ) -> Result<Arc<Self>> {
        let state = State {
            generation: Generation::new(),
            object: None,
            trusted_mtime: false,
            proven: None,
            path: None,
            writes_seen: cache.local_writes.reported.last(),
            has_lost_name: false,
            whole: Span::unknown(),
            purges: Purges::default(),
            read_ahead: ReadAheadState::default(),
        };
        let file = pin_init!(Self {
            cache: cache.clone(),
            volume: volume.clone(),
            counters: counters.clone(),
            name: cache.store.name(volume, cookie.key()),
            job: Atomic::new(0),
            smb_connects,
            state <- new_mutex!(state),
        });
        Arc::pin_init(file, gfp())
    }

    fn identity<'a>(&'a self, cookie: &'a Cookie) -> FileId<'a> {
        FileId {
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
        if self.cache.local_writes.drop_changed(self.identity(cookie)) {
            trace::drop(|| (state.whole, reason));
        }
    }

    /// Ends the generation if the file may have changed. Returns the file's current stamp, or the
    /// reason why it has none. The stamp is taken under the file's lock, as a thread with an older
    /// stamp could otherwise end a newer generation.
    fn check(&self, state: &mut State, request: &Request) -> Result<(Stamp, Attributes), Bypass> {
        let (cookie, inode) = (request.cookie(), request.inode());
        if cookie.take_retired() {
            self.drop_data(state, cookie, c"changed");
        }
        let is_nfs = inode.client() == Some(Client::Nfs);
        if self.was_written(state, cookie) | (is_nfs && cookie.take_write_open()) {
            state.end_generation();
        }
        (self.cache.local_writes).catch_up(&self.volume, cookie.key());
        // After a write to NFS, the attributes can be trusted only once the writer has closed the
        // file and its pages are clean. So check for that both before and after reading them.
        let is_written = |state: &State| {
            is_nfs && !state.generation.has_begun() && (inode.has_writer() || inode.is_unclean())
        };
        let was_written = is_written(state);
        let attributes = inode.attributes();
        let scope = Scope {
            instance: self.cache.instance,
            path: state.path,
        };
        let stamp = Stamp::take(cookie, inode, &attributes, scope);
        if state.generation.was_invalidated(stamp.as_ref()) || attributes.is_uncacheable {
            self.drop_data(state, cookie, c"changed");
        } else if state.generation.is_outdated(stamp.as_ref()) {
            state.end_generation();
        }
        let stamp = stamp.ok_or(Bypass::Unsupported)?;
        // A lock puts the attributes in doubt too, but is no reason to end a generation: if the
        // server then reports a change, the client drops what was read meanwhile.
        let is_unsure = was_written
            || is_written(state)
            || attributes.in_doubt && !state.generation.has_begun();
        (!is_unsure)
            .then_some((stamp, attributes))
            .ok_or(Bypass::Unconfirmed)
    }

    /// Whether any mount has written to the file since this was last asked.
    fn was_written(&self, state: &mut State, cookie: &Cookie) -> bool {
        let writes = &self.cache.local_writes.reported;
        let seen = core::mem::replace(&mut state.writes_seen, writes.last());
        LocalWrites::key_of(&self.volume, cookie.key())
            .is_some_and(|key| writes.was_written_after(key, seen))
    }

    /// Revalidates the file in the cases where its client fails to. It may wait for the server.
    pub(super) fn confirm(&self, read: &ReadRequest<'_>) -> Result {
        if read.is_misdirected() {
            return Err(ESTALE);
        }
        let (Some(smb), inode) = (read.smb(), read.request().inode()) else {
            return Ok(());
        };
        let pending = self.state.lock().purges.note(smb.was_purged()?);
        // With nothing to serve, the server need not be asked yet.
        let pending = pending.filter(|_| self.cache.store.find(&self.name).is_some());
        // Where change times are in doubt, the answers are needed to show that they are real.
        let has_change_times =
            !self.volume.may_compute_times() || self.counters.change_times.are_real();
        // A reconnect can bring a lease without attributes.
        let is_leased = || smb.has_read_lease() && !self.has_reconnected(read);
        let must_ask = pending.is_some() && !(has_change_times && is_leased());
        (smb.revalidate(must_ask)).inspect_err(|&error| self.note_failure(read, error))?;
        // Two different times show that the server has a real change time, but only if they have
        // just come from it: the client also sets the change time itself.
        if must_ask && !inode.attributes().has_one_time() {
            self.counters.change_times.note(self.name);
        }
        let path = Scope::path_of(inode)?;
        let state = &mut *self.state.lock();
        state.path = path;
        if let Some(pending) = pending {
            state.purges.answer(pending);
            state.proven = None;
        }
        Ok(())
    }

    pub(super) fn has_reconnected(&self, read: &ReadRequest<'_>) -> bool {
        read.smb().is_some() && self.smb_connects != smb_connects()
    }

    /// Whether what the server sends for a read will be this file's data. A reconnect has SMB open
    /// the file again by its name. It may wait for the server.
    pub(super) fn is_fetched_rightly(&self, read: &ReadRequest<'_>) -> bool {
        let smb = read.smb().filter(|_| self.has_reconnected(read));
        smb.is_none_or(|smb| {
            let answer = smb.check_name();
            answer
                .inspect_err(|&error| self.note_failure(read, error))
                .is_ok()
        })
    }

    fn note_failure(&self, read: &ReadRequest<'_>, error: Error) {
        if error == ESTALE {
            let state = &mut *self.state.lock();
            state.has_lost_name = true;
            self.drop_data(state, read.request().cookie(), c"changed");
        }
    }

    /// Brings the generation up to date for a read. Fails with the reason if the read has to bypass
    /// the cache. It may wait for the server.
    pub(super) fn view(
        this: &Arc<Self>,
        read: &ReadRequest<'_>,
        guard: &mut Option<ReadGuard>,
    ) -> Result<View, Bypass> {
        let mut view = Self::look(this, read, guard)?;
        if let Some(object) = view.object.filter(|_| view.is_unproven) {
            let epoch = this.state.lock().generation.epoch();
            match this.agrees_with_server(read, &object) {
                Ok(true) => {
                    let state = &mut *this.state.lock();
                    state.proven = (state.generation.epoch() == epoch).then_some(object.id);
                }
                // Only the stored data was wrong. The generation goes on, so this read can store
                // the new bytes.
                Ok(false) => {
                    this.cache.store.stored(&object).discard();
                    trace::drop(|| (this.state.lock().whole, c"changed"));
                }
                Err(_) => (),
            }
            view = Self::look(this, read, guard)?;
        }
        (!view.is_unproven)
            .then_some(view)
            .ok_or(Bypass::Unconfirmed)
    }

    fn agrees_with_server(&self, read: &ReadRequest<'_>, object: &Object) -> Result<bool> {
        let store = &self.cache.store;
        let has_change_times = self.counters.change_times.are_real();
        if !sample::is_needed(read.request().inode(), has_change_times) {
            return Ok(true);
        }
        if store.health().is_stalled(now()) {
            return Err(EAGAIN);
        }
        store.stored(object).flush(&(0..object.size()));
        let cached_range = |bytes| store.stored(object).cached_range(bytes);
        let runs = sample::choose(object.size(), cached_range)?;
        // An object with no page to compare counts as different.
        Ok(!runs.is_empty() && read.cache_agrees(&runs)?)
    }

    fn look(
        this: &Arc<Self>,
        read: &ReadRequest<'_>,
        guard: &mut Option<ReadGuard>,
    ) -> Result<View, Bypass> {
        let (store, request) = (&this.cache.store, read.request());
        let (inode, settings) = (request.inode(), this.volume.settings());
        let state = &mut *this.state.lock();
        let (stamp, attributes) = this.check(state, request)?;
        let first = state.generation.begin(&stamp);
        let is_current = state.trusted_mtime == settings.trusts_mtime
            && (state.object).is_some_and(|object| store.stored(&object).is_current());
        if first || !is_current {
            let file = this.identity(request.cookie());
            let reason;
            (state.object, reason) = match store.lookup(file, stamp.version()) {
                Lookup::Found(object) => (Some(object), c"found"),
                Lookup::Absent => (None, c"absent"),
                Lookup::Changed => (None, c"changed"),
            };
            state.trusted_mtime = settings.trusts_mtime;
            if first {
                state.whole = Span::new(inode, request.id(), 0, stamp.size);
                trace::lookup(|| (state.whole, reason));
            }
        }
        if let Some(object) = state.object.filter(|_| settings.max_age != 0) {
            store.stored(&object).note_read();
        }
        let drained = state.generation.check_drained(|| !inode.is_unclean());
        if guard.is_none() {
            *guard = Some(ReadGuard {
                file: this.clone(),
                epoch: state.generation.open_read(),
            });
        }
        // The size may have changed since netfs set up the read.
        let agrees = stamp.size == read.file_size();
        let is_unproven = |object: Object| {
            state.proven != Some(object.id) && sample::is_suspect(&this.volume, &attributes)
        };
        Ok(View {
            object: (state.object).filter(|_| agrees && !state.purges.are_pending()),
            may_fill: drained && agrees && !state.has_lost_name,
            is_recent: this.cache.is_recent(&this.volume, this.name, &attributes),
            is_unproven: state.object.is_some_and(is_unproven),
        })
    }

    /// Returns a later end for a read-ahead window, if it should be widened. The stamp is not
    /// checked, as a wrong answer only makes the client read more.
    pub(super) fn widen(&self, window: &ReadAhead) -> Option<u64> {
        let (bytes, size) = (window.bytes(), window.inode().size());
        let opens_small_file = bytes.start == 0 && (bytes.end + 1..=SMALL_FILE).contains(&size);
        let is_candidate = if opens_small_file {
            size <= window.limit() && window.has_successor()
        } else {
            bytes.end - bytes.start >= NARROWEST && window.is_sequential()
        };
        // Long misses of single pages would expose netfs's fault: see `step_in_queue()`.
        if !is_candidate || !window.has_large_folios() {
            return None;
        }
        // In these cases the read will go to the server, even if the data is cached.
        if window.inode().has_writer() || self.cache.store.health().is_stalled(now()) {
            return None;
        }
        let store = &self.cache.store;
        if opens_small_file {
            let object = store.find(&self.name)?;
            let is_whole =
                object.size() == size && store.stored(&object).first_hole(0..size).is_none();
            return is_whole.then_some(size);
        }
        let State {
            read_ahead, object, ..
        } = &mut *self.state.lock();
        let object = object.as_ref()?;
        read_ahead.follow(bytes, object.size(), window.inode().is_mapped(), |ahead| {
            store.stored(object).first_hole(ahead)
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
        data: &Admitted,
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
        let object = self.cache.store.fill(file, stamp.version(), known, data)?;
        // An object that this generation's own fills created need not be compared with the server.
        if known.is_none_or(|known| state.proven == Some(known.id)) {
            state.proven = Some(object.id);
        }
        state.object = Some(object);
        // A local write may have dropped the file's data just before this insertion, and so missed
        // it.
        if self.was_written(state, request.cookie()) {
            self.drop_data(state, request.cookie(), c"written");
        }
        Ok(())
    }

    pub(super) fn is_stored(&self) -> bool {
        self.state.lock().object.is_some()
    }
}
