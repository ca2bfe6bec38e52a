// SPDX-License-Identifier: GPL-2.0

//! Learning from fanotify which files the job opens.
//!
//! An event names a process that may be long gone, so its ancestors cannot be looked up. Instead
//! the job gets its own copies of the mounts, in a new namespace, and only those are watched.
//! Whatever is opened through them is the job's.

use crate::kernel::counters::Stats;
use crate::mounts::Mounts;
use crate::output::{counted, notice, printable};
use crate::scratch::{Seen, Spool};
use crate::user::as_caller;
use anyhow::{anyhow, Context, Error, Result};
use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sched::{unshare, CloneFlags};
use nix::sys::fanotify::{EventFFlags, Fanotify, FanotifyEvent, InitFlags, MarkFlags, MaskFlags};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};

/// Reads through a mapping make no events, so opening a file for reading counts as reading it.
const EVENTS: MaskFlags = MaskFlags::FAN_OPEN.union(MaskFlags::FAN_CLOSE);

/// Without it, an event whose file cannot be opened again is dropped in silence.
const REPORT_FD_ERROR: InitFlags = InitFlags::from_bits_retain(0x2000);

#[derive(Hash)]
enum Use {
    Opened,
    Read,
    Written,
}

#[derive(Default)]
pub struct Watch {
    group: Option<Fanotify>,
    /// The mount points that have been dealt with, once the job has started.
    points: Option<BTreeSet<PathBuf>>,
    /// In order of first use.
    opened: Spool<OsString>,
    uses: Seen,
    /// How many events came without a file, and the last one's cause.
    unnamed: Option<(u64, Errno)>,
    gaps: BTreeSet<String>,
}

impl Watch {
    /// Moves this process, which must have one thread, to the new namespace.
    pub fn new() -> Result<Self> {
        // With a limit, the queue would overflow whenever a parallel job outruns one thread.
        let flags = InitFlags::FAN_CLASS_NOTIF | InitFlags::FAN_UNLIMITED_QUEUE | REPORT_FD_ERROR;
        let group = Fanotify::init(
            flags | InitFlags::FAN_CLOEXEC | InitFlags::FAN_NONBLOCK,
            EventFFlags::O_RDONLY
                | EventFFlags::O_LARGEFILE
                | EventFFlags::O_CLOEXEC
                | EventFFlags::O_NONBLOCK,
        );
        let group = group.map_err(|errno| match errno {
            Errno::ENOSYS => anyhow!("record needs a kernel with CONFIG_FANOTIFY"),
            Errno::EPERM => anyhow!(
                "permission denied: record needs root (CAP_SYS_ADMIN); --user runs the job as you"
            ),
            _ => Error::new(errno).context("cannot use fanotify"),
        })?;
        unshare(CloneFlags::CLONE_NEWNS).context("cannot give the job a mount namespace")?;
        Ok(Self {
            group: Some(group),
            ..Default::default()
        })
    }

    fn group(&self) -> Result<&Fanotify> {
        self.group.as_ref().context("the watch has ended")
    }

    /// Readable when there are events.
    pub fn events(&self) -> Result<BorrowedFd<'_>> {
        Ok(self.group()?.as_fd())
    }

    /// Marks every cached mount. Marking one again does no harm.
    pub fn mark_mounts(&mut self) -> Result<()> {
        let mounts = Mounts::read(&Stats::read()?)?;
        let cached = (mounts.all.iter()).filter(|mount| mounts.why_not_cached(mount).is_none());
        let points: BTreeSet<_> = cached.map(|mount| mount.point.clone()).collect();
        if points.is_empty() && self.points.is_none() {
            notice("no mount is cached, so the list may be empty; see `larderctl status`");
        }
        let flags = MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_MOUNT;
        for point in &points {
            let group = self.group()?;
            // Whoever marks it must be allowed to list its top directory.
            let mark = || group.mark(flags, EVENTS, AT_FDCWD, Some(point));
            let marked = mark().or_else(|_| as_caller(mark));
            if (self.points.as_ref()).is_some_and(|known| known.contains(point)) {
                continue;
            }
            let point = printable(point);
            match marked {
                Err(errno) => notice(format_args!("{point} is not recorded: {}", errno.desc())),
                Ok(()) if self.points.is_none() => (),
                Ok(()) => notice(format_args!(
                    "{point} was mounted during the job, so its first files may not be recorded"
                )),
            }
        }
        self.points = Some(points);
        Ok(())
    }

    /// Takes some of the waiting events, and returns whether there were any.
    pub fn take_events(&mut self) -> Result<bool> {
        let events = match self.group()?.read_events() {
            Err(Errno::EAGAIN) => return Ok(false),
            events => events.context("cannot read from fanotify")?,
        };
        let named: Vec<_> = events.into_iter().map(name).collect();
        for (mask, path) in named {
            match path {
                _ if mask.contains(MaskFlags::FAN_Q_OVERFLOW) => {
                    self.add_gap("the kernel's queue of events overflowed")
                }
                Ok(path) => self.note(mask, path)?,
                // The job has removed the file.
                Err(Errno::ENOENT | Errno::ESTALE) => (),
                Err(errno) => self.unnamed = Some((self.unnamed.map_or(1, |it| it.0 + 1), errno)),
            }
        }
        Ok(true)
    }

    /// Processes that outlive the job are no longer watched, or the queue might never empty.
    pub fn take_last_events(&mut self) -> Result<()> {
        let flags = MarkFlags::FAN_MARK_FLUSH | MarkFlags::FAN_MARK_MOUNT;
        (self.group()?).mark(flags, MaskFlags::empty(), AT_FDCWD, None::<&Path>)?;
        while self.take_events()? {}
        Ok(())
    }

    pub fn note(&mut self, mask: MaskFlags, path: OsString) -> Result<()> {
        if self.uses.insert((Use::Opened, &path))? {
            self.opened.push(&path)?;
        }
        if mask.contains(MaskFlags::FAN_CLOSE_NOWRITE) {
            self.uses.insert((Use::Read, &path))?;
        }
        if mask.contains(MaskFlags::FAN_CLOSE_WRITE) {
            self.uses.insert((Use::Written, &path))?;
        }
        Ok(())
    }

    fn add_gap(&mut self, cause: impl std::fmt::Display) {
        self.gaps.insert(format!("the list is incomplete: {cause}"));
    }

    /// Lets go of the queue, which would otherwise grow for as long as the job runs.
    pub fn stop(&mut self, failure: Option<Error>) {
        self.group = None;
        if let Some(error) = failure {
            self.add_gap(format_args!("{error:#}"));
        }
        if let Some((count, errno)) = self.unnamed {
            let (events, cause) = (counted(count, "event"), errno.desc());
            let remedy = match errno {
                Errno::EACCES => "; give the job's user with --user",
                _ => "",
            };
            self.add_gap(format_args!("{events} named no file: {cause}{remedy}"));
        }
    }

    /// Why files may be missing.
    pub fn gaps(&self) -> Vec<String> {
        self.gaps.iter().cloned().collect()
    }

    /// Leaves out the files that were only ever open for writing.
    pub fn each_file_read(&self, mut visit: impl FnMut(&Path) -> Result<()>) -> Result<()> {
        for path in self.opened.iter() {
            let path = path?;
            let was = |how| self.uses.contains((how, &path));
            if was(Use::Read)? || !was(Use::Written)? {
                visit(path.as_ref())?;
            }
        }
        Ok(())
    }
}

fn name(event: FanotifyEvent) -> (MaskFlags, Result<OsString, Errno>) {
    let (mask, fd) = (event.mask(), event.fd().map_or(-1, |fd| fd.as_raw_fd()));
    if fd < 0 {
        // It holds an error number, which dropping it would try to close.
        std::mem::forget(event);
        return (mask, Err(Errno::from_raw(-fd)));
    }
    let path = fs::read_link(format!("/proc/self/fd/{fd}")).map(PathBuf::into_os_string);
    let errno = |error| Errno::try_from(error).unwrap_or(Errno::EIO);
    (mask, path.map_err(errno))
}
