// SPDX-License-Identifier: GPL-2.0

//! A store on a simulated disk, with its writer driven by the test.

use super::disk::{Medium, SimulatedDisk};
use crate::platform::{atomic::Relaxed, prelude::*};
use crate::store::{
    affinity, by_chunk,
    disk::Disk,
    fill,
    format::{Holder, ObjectRecord, PathHashes, BLOCK},
    limits::{Settings, Thresholds},
    log::staged::Staged,
    policy::types::Lane,
    Admitted, Candidate, FileId, Mount, Object, Parts, Progress, ReadError, Refusal, Source, Store,
    Version, Writer,
};
use core::ops::Range;

pub(crate) fn settings(size: u64, memory: u64) -> Settings {
    Settings {
        size,
        memory,
        blocks: Thresholds::DEFAULT,
        inodes: Thresholds::DEFAULT,
        nocull: false,
        quota: 0,
        write_budget: 0,
    }
}

pub(crate) fn open<D: Disk>(disk: D, settings: Settings) -> Result<Box<Writer<D>>> {
    Store::open(disk, settings, || ())?.recover(&Progress::new())
}

/// Stores data without asking the policy. The first byte of the file's key stands for its job.
pub(crate) fn insert<D: Disk>(
    store: &Parts<D>,
    file: FileId<'_>,
    version: Version<'_>,
    lane: Lane,
    staged: &Staged,
) -> Result<Object, Refusal> {
    let data = Admitted {
        lane,
        affinity: affinity(file.name, version.size, file.key[0].into()),
        staged: staged.clone(),
    };
    fill::insert(store, file, version, None, &data)
}

pub(crate) fn filled(byte: u8, len: usize) -> Result<Bytes> {
    let mut bytes = Bytes::zeros(len)?;
    bytes.fill(byte);
    Ok(bytes)
}

/// One version of a generated file, with a key and a stamp as long as NFS's.
#[derive(Clone, Copy)]
pub(crate) struct File {
    pub(crate) key: [u8; 36],
    stamp: [u8; 64],
    pub(crate) size: u64,
}

impl File {
    pub(crate) fn new(number: usize, version: usize, size: u64) -> Self {
        let mut file = Self {
            key: [0; 36],
            stamp: [0; 64],
            size,
        };
        file.key[..8].copy_from_slice(&(number as u64).to_le_bytes());
        file.stamp[..8].copy_from_slice(&(version as u64).to_le_bytes());
        file
    }

    /// The same but for its change time.
    pub(crate) fn touched(mut self) -> Self {
        self.stamp[ObjectRecord::MTIME_LEN] += 1;
        self
    }

    pub(crate) fn identity<'a, D: Disk>(
        &'a self,
        store: &Store<D>,
        mount: &'a Mount,
    ) -> FileId<'a> {
        let (volume, key) = (mount.volume(), &self.key);
        let name = store.name(volume, key);
        FileId { volume, key, name }
    }

    pub(crate) fn candidate<'a, D: Disk>(
        &self,
        store: &Store<D>,
        mount: &'a Mount,
        bytes: Range<u64>,
    ) -> Candidate<'a> {
        Candidate {
            volume: mount.volume(),
            name: self.identity(store, mount).name,
            file_size: self.size,
            bytes,
            is_demanded: false,
            job: self.key[0].into(),
        }
    }

    pub(crate) fn version(&self) -> Version<'_> {
        Version {
            stamp: &self.stamp,
            alternative: None,
            size: self.size,
        }
    }
}

pub(crate) struct Rig {
    pub(crate) medium: Arc<Medium>,
    pub(crate) store: Arc<Store<SimulatedDisk>>,
    pub(crate) parts: Arc<Parts<SimulatedDisk>>,
    writer: Box<Writer<SimulatedDisk>>,
    pub(crate) mount: Mount,
}

impl Rig {
    pub(crate) fn open(medium: Arc<Medium>, settings: Settings) -> Result<Self> {
        let writer = open(SimulatedDisk(medium.clone()), settings)?;
        let store = Store::of(&writer)?;
        let mount = store.volumes().mount(b"volume", b"")?;
        Ok(Self {
            medium,
            store,
            parts: writer.parts().clone(),
            writer,
            mount,
        })
    }

    pub(crate) fn identity<'a>(&'a self, file: &'a File) -> FileId<'a> {
        file.identity(&self.store, &self.mount)
    }

    pub(crate) fn find(&self, file: &File) -> Option<Object> {
        self.parts
            .index
            .find_version(self.identity(file), file.version())
    }

    pub(crate) fn pin(&self, file: &File) -> Result {
        let (holder, path) = (Holder::default(), PathHashes::NONE);
        (self.parts.index).pin(self.identity(file), file.version(), holder, path)
    }

    /// Whether it has a pin, which protects what is stored of it.
    pub(crate) fn is_pinned(&self, file: &File) -> bool {
        let index = &self.parts.index;
        index
            .pins
            .find(self.identity(file).name, |_| true)
            .is_some()
            && self
                .find(file)
                .is_none_or(|object| index.is_pinned(&object))
    }

    /// From the next commit on, a small cache has several logs and clean segments, as a large one has.
    pub(crate) fn widen(&self) {
        self.parts.limits.segments_per_log.store(4, Relaxed);
    }

    /// Lets the writer do what it would without being asked to commit.
    pub(crate) fn work(&mut self) {
        while self.writer.step(false) == Some(0) {}
    }

    pub(crate) fn commit(&mut self) {
        self.writer.step(true);
    }

    /// Does what the writer does when the cache stops.
    pub(crate) fn close(&mut self) {
        self.writer.close();
    }

    /// Stores `bytes` of a file from `source`, which is indexed like the file.
    pub(crate) fn fill(
        &mut self,
        file: &File,
        bytes: Range<u64>,
        lane: Lane,
        source: &impl Source,
    ) -> Result<(), Refusal> {
        by_chunk(bytes).try_for_each(|part| {
            let attempt = |rig: &Self| {
                let (store, from) = (&*rig.parts, part.start as usize);
                let staged = fill::stage(store, source, from, part.clone(), file.size)?;
                let identity = rig.identity(file);
                insert(store, identity, file.version(), lane, &staged).map(drop)
            };
            match attempt(self) {
                Err(Refusal::Busy) => {
                    self.commit();
                    attempt(self)
                }
                result => result,
            }
        })
    }

    /// Reads `bytes` into whole blocks, which start out as garbage.
    pub(crate) fn read(&self, object: &Object, bytes: &Range<u64>) -> Result<Bytes, ReadError> {
        type Outcome = Result<Bytes, ReadError>;
        let len = (bytes.end - bytes.start).next_multiple_of(BLOCK.into());
        let pages = filled(0xa5, len as usize)?;
        let outcome: Arc<Mutex<Outcome>> = new_arc(new_mutex!(Err(ReadError::WouldWait))?)?;
        let place = outcome.clone();
        let done = move |_: &_, pages: &mut _, result: Result<(), ReadError>, _| {
            *place.lock() = result.map(|()| core::mem::take(pages))
        };
        self.parts.logs.flush_assemblies(object, bytes);
        Store::read(self.store.clone(), *object, bytes.start, pages, 0, done);
        let mut outcome = outcome.lock();
        core::mem::replace(&mut *outcome, Err(ReadError::Gone))
    }
}
