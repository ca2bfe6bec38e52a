// SPDX-License-Identifier: GPL-2.0

//! The real disk: a directory on a local filesystem.

use crate::{
    platform::prelude::*,
    store::{
        disk::{Disk, DiskFile, Job, Mode, Pages, Space, Task, Transfer},
        format::FileName,
        Source,
    },
    sys::{
        directory::Directory, errno::EOPNOTSUPP, file::File, folios::Folios, netfs::WriteRequest,
        task::Queue,
    },
};
use kernel::str::CString;

pub(crate) struct LocalDisk {
    directory: Directory,
    readers: Queue,
}

impl LocalDisk {
    pub(crate) fn new(directory: Directory) -> Result<Self> {
        let readers = Queue::new(c"larder-read")?;
        Ok(Self { directory, readers })
    }

    /// Waits for workers that have completed their reads to let go of the store.
    pub(crate) fn drain(&self) {
        self.readers.drain();
    }
}

fn text(name: FileName) -> Result<CString> {
    CString::try_from_fmt(format_args!("{name}"))
}

impl Disk for LocalDisk {
    type File = File;
    type Pages = Folios;

    fn open(&self, name: FileName, mode: Mode) -> Result<File> {
        // The small tables change a slot at a time, which the page cache gathers.
        let direct = matches!(name, FileName::Segment(_));
        self.directory
            .open(&text(name)?, mode == Mode::Write, direct)
    }

    fn remove(&self, name: FileName) -> Result {
        self.directory.remove(&text(name)?)
    }

    fn list(&self) -> Result<Vec<FileName>> {
        let mut names = Vec::new();
        self.directory.list(|name| match FileName::parse(name) {
            Some(name) => Ok(names.push(name)?),
            None => Ok(()),
        })?;
        Ok(names)
    }

    fn space(&self) -> Result<Space> {
        let [bytes, inodes] = self.directory.supplies()?;
        let directory = self.directory.allocated();
        Ok(Space {
            bytes,
            inodes,
            directory,
        })
    }

    fn is_frozen(&self) -> bool {
        self.directory.is_frozen()
    }

    fn defer<J: Job>(&self, task: Task<J>) {
        self.readers.defer(task);
    }

    fn transfer<J: Job<Pages = Folios>>(
        &self,
        task: Task<J>,
        transfers: Vec<Transfer<File>>,
        nowait: bool,
    ) {
        self.readers.transfer(task, transfers.0, nowait);
    }
}

impl DiskFile for File {
    fn size(&self) -> u64 {
        self.size()
    }

    fn allocated(&self) -> u64 {
        self.allocated()
    }

    fn read(&self, position: u64, len: usize) -> Result<Bytes> {
        self.read(position, len).map(Vec)
    }

    fn write(&self, position: u64, parts: &[&[u8]]) -> Result {
        self.write(position, parts)
    }

    fn set_size(&self, size: u64) -> Result {
        self.set_size(size)
    }

    fn allocate(&self, size: u64) -> Result {
        match self.preallocate(size) {
            // ext2 and ext3 cannot reserve, and get a sparse file.
            Err(error) if error != EOPNOTSUPP => Err(error),
            _ if self.size() == size => Ok(()),
            _ => self.set_size(size),
        }
    }

    fn sync(&self) -> Result {
        self.sync()
    }
}

impl Source for Folios {
    fn copy_to(&self, offset: usize, len: usize, out: &mut Bytes) -> Result {
        self.copy_to(offset, len, &mut out.0)
    }
}

impl Source for WriteRequest {
    fn copy_to(&self, offset: usize, len: usize, out: &mut Bytes) -> Result {
        self.copy_to(offset, len, &mut out.0)
    }
}

impl Pages for Folios {
    fn len(&self) -> usize {
        self.len()
    }

    fn visit(&mut self, offset: usize, len: usize, visit: impl FnMut(&mut [u8])) {
        self.visit(offset, len, visit);
    }
}
