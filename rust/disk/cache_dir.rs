// SPDX-License-Identifier: GPL-2.0

//! The cache's directory, kept where the next start will look for it.
//!
//! Anything in it, or on the way to it, may be removed, renamed or replaced while the cache runs.
//! [`CacheDir::restore`] then makes the directories again, and copies the tables back from their
//! open files. Segments are given up instead, as whoever removed them wants the space.

use super::{
    dir_ops::{is_entry, text, DirOps, HeldFile},
    dir_path::DirPath,
    segment_files::SegmentFiles,
};
use crate::{
    store::format::{FileName, DIRECTORY},
    sys::{
        cred::Credentials,
        directory::Directory,
        errno::{EDQUOT, ESTALE},
        file::File,
        last_error::{Explanation, LastError},
        location::{Location, Supply},
        memory::gfp,
        removals::DirectoryWatch,
        series::{prelude::*, CString},
        thread::cond_resched,
    },
};
use kernel::{
    new_mutex,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

const COPY_STEP: usize = 256 << 10;

fn copy(from: &File, to: &File) -> Result {
    for position in (0..from.size()).step_by(COPY_STEP) {
        to.write(position, &[&from.read(position, COPY_STEP)?])?;
        cond_resched();
    }
    Ok(())
}

struct State {
    /// Tells `CacheDir::segments` what leaves `directory`.
    watch: Option<DirectoryWatch<SegmentFiles>>,
    /// `None` while there has been no space to make it.
    directory: Option<Arc<Directory>>,
    /// Those of [`FileName::TABLES`] that the store has opened, in that order.
    tables: [Option<HeldFile>; FileName::TABLES.len()],
    tag: Option<HeldFile>,
}

impl State {
    fn table(&mut self, name: FileName) -> Option<&mut Option<HeldFile>> {
        let index = FileName::TABLES.iter().position(|&table| table == name)?;
        self.tables.get_mut(index)
    }
}

#[pin_data]
pub(crate) struct CacheDir {
    path: DirPath,
    ops: DirOps,
    segments: Arc<SegmentFiles>,
    hidden: Atomic<u32>,
    was_encrypted: bool,
    /// Held across I/O on the tables and during a repair, but not while a segment is opened.
    #[pin]
    state: Mutex<State>,
}

impl CacheDir {
    /// Takes the cache's directory in `dir`, which is at `location`. `last_error` explains a refusal.
    pub(crate) fn open(
        dir: &CStr,
        location: &Location,
        credentials: Arc<Credentials>,
        last_error: &Arc<LastError>,
    ) -> Result<Arc<Self>> {
        let ops = DirOps {
            dir: CString::try_from(dir)?,
            credentials,
            last_error: last_error.clone(),
        };
        let path = DirPath::of(location)
            .map_err(|error| last_error.cannot("look up", ops.dir(), error))?;
        let directory = match ops.enter(location) {
            Err(error) if error == ENOSPC || error == EDQUOT => None,
            entered => Some(Arc::new(entered?, gfp())?),
        };
        let was_encrypted = directory.as_deref().is_some_and(Directory::is_encrypted);
        let segments = SegmentFiles::new()?;
        let watch = |directory| DirectoryWatch::register(directory, segments.clone());
        let state = State {
            watch: directory.as_deref().map(watch).transpose()?,
            directory,
            tables: Default::default(),
            tag: None,
        };
        let this = pin_init!(Self {
            path,
            ops,
            segments,
            hidden: Atomic::new(0),
            was_encrypted,
            state <- new_mutex!(state),
        });
        Arc::pin_init(this, gfp())
    }

    /// Whether `location` is the `dir` that this is in, or would be restored in.
    pub(crate) fn is_at(&self, location: &Location) -> bool {
        let is_covered = |name: CString| location.child(&name).err() == Some(EXDEV);
        self.path.leads_to(location.clone()) && !text(DIRECTORY).is_ok_and(is_covered)
    }

    /// Whether the last [`Self::restore`] found something mounted over the directory.
    pub(crate) fn is_hidden(&self) -> bool {
        self.hidden.load(Relaxed) != 0
    }

    /// As found at the start. An encrypted directory is never replaced by one that is not.
    pub(crate) fn is_encrypted(&self) -> bool {
        self.was_encrypted
    }

    pub(crate) fn is_frozen(&self) -> bool {
        self.path.top().is_frozen()
    }

    pub(crate) fn explain(&self, error: Error) -> Explanation {
        self.ops.last_error.explain(error)
    }

    fn directory(&self) -> Option<Arc<Directory>> {
        self.state.lock().directory.clone()
    }

    /// The filesystem's bytes and inodes, and the space that the directory itself takes.
    pub(crate) fn supplies(&self) -> Result<([Supply; 2], u64)> {
        // With a project quota, the answer depends on the directory.
        let (place, allocated) = match self.directory() {
            Some(directory) => (directory.location(), directory.allocated()),
            None => (self.path.top().clone(), 0),
        };
        match place.supplies(&self.ops.credentials) {
            Ok(supplies) => Ok((supplies, allocated)),
            Err(error) => Err(self.ops.cannot("measure the free space for", "", error)),
        }
    }

    /// For writing, a file is created if it is missing. One that has gone since it was first
    /// opened is `ESTALE`, as the store would mistake a new one for it.
    pub(crate) fn open_file(&self, name: FileName, write: bool, direct: bool) -> Result<File> {
        let directory = (self.directory()).ok_or(if write { ENOSPC } else { ENOENT })?;
        let file = self.ops.open(&directory, name, write, direct)?;
        let is_known_file = match name {
            FileName::Segment(number) => self.track_segment(number, &file)?,
            _ => self.track_table(name, &file)?,
        };
        (is_known_file.then_some(file)).ok_or_else(|| self.ops.cannot("open", name, ESTALE))
    }

    /// Returns whether `file` is the one that the store has known by this number, if any.
    fn track_segment(&self, number: u32, file: &File) -> Result<bool> {
        let name = text(FileName::Segment(number))?;
        match self.segments.add(number) {
            Err(error) if error == ESTALE => return Ok(false),
            added => added?,
        }
        // If it has gone since it was opened, the report of that may have come too early.
        let is_there = (self.directory())
            .is_some_and(|directory| is_entry(&file.location(), &directory.location(), &name));
        if !is_there {
            self.segments.lose(number..number + 1);
        }
        Ok(is_there)
    }

    /// Returns whether `file` is the one that the store has known by this name, if any.
    fn track_table(&self, name: FileName, file: &File) -> Result<bool> {
        let state = &mut *self.state.lock();
        let directory = state.directory.clone().ok_or(ENOENT)?;
        let held = match state.table(name).ok_or(EINVAL)? {
            Some(held) => held,
            unknown => unknown.insert(self.ops.hold(&directory, name)?),
        };
        Ok(held.file.location().is(&file.location()))
    }

    pub(crate) fn remove(&self, name: FileName) -> Result {
        let FileName::Segment(number) = name else {
            let state = &mut *self.state.lock();
            (self.ops).remove(state.directory.as_deref().ok_or(ENOENT)?, name)?;
            *state.table(name).ok_or(EINVAL)? = None;
            return Ok(());
        };
        let directory = self.directory().ok_or(ENOENT)?;
        // First, so that the report of this removal is not taken for a loss.
        let was_present = self.segments.forget(number);
        self.ops.remove(&directory, name).inspect_err(|_| {
            if was_present {
                _ = self.segments.add(number);
            }
        })
    }

    pub(crate) fn list(&self) -> Result<KVVec<FileName>> {
        match self.directory() {
            Some(directory) => self.ops.list(&directory),
            None => Ok(KVVec::new()),
        }
    }

    /// The numbers of the segments that have gone since the last call, in order.
    pub(crate) fn take_lost_segments(&self) -> Result<KVVec<u32>> {
        self.segments.take_lost()
    }

    /// Puts back all but the segments. While nothing has gone, it does no I/O.
    pub(crate) fn restore(&self) -> Result {
        let state = &mut *self.state.lock();
        let restored = self.restore_directory(state);
        self.hidden.store((restored == Err(EXDEV)).into(), Relaxed);
        restored?;

        let (ops, directory) = (&self.ops, state.directory.as_deref().ok_or(ENOENT)?);
        for (name, table) in FileName::TABLES.into_iter().zip(&mut state.tables) {
            if let Some(old) = table.as_mut().filter(|old| !old.is_in(directory)) {
                *old = ops.replace(directory, name, |new| copy(&old.file, new))?;
                pr_warn!(
                    "{} was removed or replaced; put it back\n",
                    format_args!("{}/{DIRECTORY}/{name}", ops.dir())
                );
            }
        }
        if !state.tag.as_ref().is_some_and(|tag| tag.is_in(directory)) {
            state.tag = Some(ops.find_or_write_tag(directory)?);
        }
        Ok(())
    }

    fn is_in_place(&self, directory: &Directory) -> bool {
        let (place, mut buffer) = (directory.location(), [0; 256]);
        let name = place.name(&mut buffer);
        name.is_some_and(|name| name.to_bytes() == DIRECTORY.as_bytes())
            && !place.is_covered()
            && place.parent().is_some_and(|dir| self.path.leads_to(dir))
    }

    fn restore_directory(&self, state: &mut State) -> Result {
        let (ops, dir) = (&self.ops, self.ops.dir());
        let old = state.directory.as_deref();
        if old.is_some_and(|old| self.is_in_place(old)) {
            return Ok(());
        }
        let parent = self.path.rebuild().map_err(|error| match error {
            _ if error == EXDEV => ops.last_error.note(
                error,
                format_args!("a mount hides {dir}, and `larderctl start` switches to that mount"),
            ),
            _ => ops.last_error.cannot("find or create", dir, error),
        })?;
        let directory = ops.enter(&parent)?;
        if old.is_some_and(Directory::is_encrypted) && !directory.is_encrypted() {
            return Err(ops.last_error.note(
                EPERM,
                format_args!("the encrypted directory {dir}/{DIRECTORY} has gone; stop the cache and start it again"),
            ));
        }
        let directory = Arc::new(directory, gfp())?;
        // If it is not a new one, its files would take space that nothing accounts for.
        for name in ops.list(&directory)? {
            let held = state.table(name).and_then(|table| table.as_ref());
            if !held.is_some_and(|held| held.is_in(&directory)) {
                ops.remove(&directory, name)?;
            }
        }
        state.watch = Some(DirectoryWatch::register(&directory, self.segments.clone())?);
        self.segments.lose(0..FileName::MAX_SEGMENTS);
        if state.directory.replace(directory).is_some() {
            pr_warn!("{dir}/{DIRECTORY} was removed or replaced; made it again\n");
        }
        Ok(())
    }
}
