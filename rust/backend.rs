// SPDX-License-Identifier: GPL-2.0

//! Turns fscache's cookies and netfs's requests into calls on the store.
//!
//! A file's state is locked before any of the store's locks.

mod file;
mod fill;
mod generation;
mod lease;
mod parking;
mod read;
pub(crate) mod settle;
mod stamp;
mod streak;
pub(crate) mod target;
mod warming;

use crate::{
    local_disk::LocalDisk,
    store::{health::Condition, Mount, Refusal, Store},
    sys::{
        clock,
        errno::Cause,
        folios::Folios,
        fscache::{self, Cookie},
        hash,
        inode::Inode,
        memory::gfp,
        netfs::{self, Decision, ReadAhead, ReadRequest, WriteRequest},
        power::Sleeper,
        thread::now,
    },
};
use file::CachedFile;
use kernel::{prelude::*, sync::Arc};
use parking::Parking;
use settle::{Clocks, Settle};
use warming::Warming;

/// What all the files of a running cache share.
#[pin_data]
pub(crate) struct Cache {
    pub(crate) store: Arc<Store<LocalDisk>>,
    #[pin]
    pub(crate) parking: Parking,
    pub(crate) settle: Settle,
    warming: Arc<Warming>,
    /// Tells this run of the cache from every other.
    run: u64,
}

impl Cache {
    pub(crate) fn new(store: Arc<Store<LocalDisk>>, settle_seconds: u32) -> Result<Arc<Self>> {
        let (settle, warming) = (Settle::new(settle_seconds), Warming::new()?);
        Arc::pin_init(
            try_pin_init!(Self {
                store,
                parking <- Parking::new(),
                settle,
                warming,
                run: hash::random(),
            }),
            gfp(),
        )
    }

    /// Whether the file changed too recently to be stored.
    fn is_recent(&self, cookie: &Cookie, inode: &Inode) -> bool {
        let clocks = Clocks {
            wall: clock::wall_milliseconds(),
            monotonic: (now() / 1_000_000) as i64,
        };
        self.settle
            .is_recent(cookie.volume().key(), inode.times(), clocks)
    }

    /// Like [`Store::count_drop`], and also counts for fscache.
    fn count_drop(&self, refusal: Refusal, bytes: u64, file_is_stored: bool) -> &'static CStr {
        match refusal {
            Refusal::Space if file_is_stored => fscache::count_no_write_space(),
            Refusal::Space => fscache::count_no_create_space(),
            _ => (),
        }
        self.store.count_drop(refusal, bytes)
    }
}

impl Sleeper for Cache {
    fn set_asleep(&self, asleep: bool) {
        self.store.health.set(Condition::Suspended, asleep);
        if asleep {
            // A sick disk must not keep the machine awake, and is reported elsewhere.
            _ = self.store.sync();
        } else {
            self.store.wake_writer();
        }
    }
}

/// The cache as fscache sees it.
pub(crate) struct Backend(pub(crate) Arc<Cache>);

pub(crate) struct MountedVolume {
    cache: Arc<Cache>,
    mount: Mount,
}

impl fscache::Backend for Backend {
    type Volume = MountedVolume;
    type File = Arc<CachedFile>;
    type Operation = Operation;

    fn open_volume(&self, volume: &fscache::Volume) -> Option<MountedVolume> {
        let mount = self.0.store.mount(volume.key(), &volume.coherency());
        let mount = mount.inspect_err(|&error| {
            let why = "cannot add a mount to the cache's table of volumes";
            if error == ENOSPC {
                pr_warn!("{why}: the table is full; the mount is not cached\n")
            } else {
                pr_warn!(
                    "{why}: {}; the mount is not cached\n",
                    format_args!("{}", Cause(error))
                )
            }
        });
        Some(MountedVolume {
            cache: self.0.clone(),
            mount: mount.ok()?,
        })
    }

    fn open_file(volume: &MountedVolume, cookie: &Cookie) -> Option<Arc<CachedFile>> {
        CachedFile::new(&volume.cache, volume.mount.volume(), cookie).ok()
    }

    fn invalidate(file: &Arc<CachedFile>, cookie: &Cookie) {
        file.invalidate(cookie, c"changed");
    }

    fn begin(file: &Arc<CachedFile>) -> Operation {
        Operation(file.clone())
    }
}

pub(crate) struct Operation(Arc<CachedFile>);

impl netfs::Operation for Operation {
    type Cursor = read::Cursor;

    fn widen(&self, window: &ReadAhead) -> Option<u64> {
        self.0.widen(window)
    }

    fn prepare_read(&self, cursor: &mut read::Cursor, request: &ReadRequest<'_>) -> Decision {
        cursor.prepare(&self.0, request)
    }

    fn read(&self, cursor: &mut read::Cursor, folios: Folios) {
        cursor.serve(&self.0, folios);
    }

    fn write(&self, request: WriteRequest) {
        if request.is_fill() {
            fill::start(&self.0, request);
        } else {
            self.overwritten(request.request().cookie());
        }
    }

    fn overwritten(&self, cookie: &Cookie) {
        self.0.invalidate(cookie, c"written");
    }
}
