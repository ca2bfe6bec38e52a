// SPDX-License-Identifier: GPL-2.0

//! The requests on `/dev/larder`, as in `include/uapi/linux/larder.h`.

use super::counters::Stats;
use super::NotRunning;
use anyhow::{anyhow, Context, Result};
use rustix::io::{retry_on_intr, Errno};
use rustix::ioctl::{ioctl, opcode, NoArg, Opcode, Setter, Updater};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

const PATH: &str = "/dev/larder";
const MAGIC: u8 = 0xDA;
const FILE_PINNED: u32 = 1;
const FILE_RECENT: u32 = 2;

const RESIDENT: Opcode = opcode::read_write::<FileRequest>(MAGIC, 1);
const WARM: Opcode = opcode::read_write::<FileRequest>(MAGIC, 2);
const PIN: Opcode = opcode::read_write::<FileRequest>(MAGIC, 3);
const UNPIN: Opcode = opcode::read_write::<FileRequest>(MAGIC, 4);
const EVICT: Opcode = opcode::read_write::<FileRequest>(MAGIC, 5);
const EVICT_VOLUME: Opcode = opcode::write::<u64>(MAGIC, 6);
const SYNC: Opcode = opcode::none(MAGIC, 7);

/// A length that reaches the end of any file.
const WHOLE_FILE: u64 = i64::MAX as u64;

#[repr(C)]
#[derive(Default)]
struct FileRequest {
    fd: i32,
    flags: u32,
    offset: u64,
    length: u64,
    size: u64,
    resident: u64,
}

/// How a file stands after a request.
#[derive(Clone, Copy, Default)]
pub struct Residency {
    pub size: u64,
    /// Cached bytes in the range of the request.
    pub resident: u64,
    pub pinned: bool,
    /// It changed too recently to be stored.
    pub recent: bool,
}

impl Residency {
    pub fn missing(&self) -> u64 {
        self.size.saturating_sub(self.resident)
    }
}

pub struct Device(File);

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Device {
    pub fn open() -> Result<Self> {
        Stats::of_running_cache()?;
        let file = File::open(PATH).with_context(|| format!("cannot open {PATH}"))?;
        Ok(Self(file))
    }

    pub fn resident(&self, file: &File) -> Result<Residency, Errno> {
        self.request::<RESIDENT>(file, 0, WHOLE_FILE)
    }

    pub fn warm(&self, file: &File, offset: u64, length: u64) -> Result<Residency, Errno> {
        self.request::<WARM>(file, offset, length)
    }

    pub fn pin(&self, file: &File) -> Result<Residency, Errno> {
        self.request::<PIN>(file, 0, WHOLE_FILE)
    }

    pub fn unpin(&self, file: &File) -> Result<Residency, Errno> {
        self.request::<UNPIN>(file, 0, WHOLE_FILE)
    }

    pub fn evict(&self, file: &File) -> Result<Residency, Errno> {
        self.request::<EVICT>(file, 0, WHOLE_FILE)
    }

    pub fn evict_volume(&self, id: u64) -> Result<()> {
        // SAFETY: This request reads one `u64`.
        retry_on_intr(|| unsafe { ioctl(&self.0, Setter::<EVICT_VOLUME, u64>::new(id)) })
            .map_err(explain)
    }

    pub fn sync(&self) -> Result<()> {
        // SAFETY: This request has no argument.
        retry_on_intr(|| unsafe { ioctl(&self.0, NoArg::<SYNC>::new()) }).map_err(explain)
    }

    fn request<const OPCODE: Opcode>(
        &self,
        file: &File,
        offset: u64,
        length: u64,
    ) -> Result<Residency, Errno> {
        retry_on_intr(|| {
            let mut request = FileRequest {
                fd: file.as_raw_fd(),
                offset,
                length,
                ..Default::default()
            };
            // SAFETY: Every caller passes the opcode of a request that updates a `FileRequest`.
            unsafe { ioctl(&self.0, Updater::<OPCODE, _>::new(&mut request)) }?;
            Ok(Residency {
                size: request.size,
                resident: request.resident,
                pinned: request.flags & FILE_PINNED != 0,
                recent: request.flags & FILE_RECENT != 0,
            })
        })
    }
}

/// What an error from a request means.
pub fn explain(errno: Errno) -> anyhow::Error {
    anyhow!(match errno {
        Errno::NODEV => return NotRunning.into(),
        Errno::PERM => "permission denied: changing the cache needs root (CAP_SYS_ADMIN)",
        Errno::OPNOTSUPP => "not on a network filesystem that Larder can cache",
        Errno::NXIO => "its mount does not use this cache, or another mount has the file",
        Errno::TXTBSY => "it is open for writing, and such files are not cached",
        Errno::NOTUNIQ => "its SMB mount lacks serverino, so no pin could find the file again",
        Errno::NOSPC => "the cache's limits leave no room for it",
        Errno::AGAIN => "the data did not stay: the file keeps changing, or is read past the cache",
        Errno::IO => "I/O error on the cache's disk or from the server; see the kernel log",
        _ => return std::io::Error::from(errno).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    #[test]
    fn definitions_match_the_header() {
        macro_rules! fields {
            ($($field:ident),*) => {[$((
                concat!("offsetof(struct larder_file_request, ", stringify!($field), ")"),
                offset_of!(FileRequest, $field),
            )),*]};
        }
        let constants = [
            (
                "sizeof(struct larder_file_request)",
                size_of::<FileRequest>(),
            ),
            ("LARDER_FILE_PINNED", FILE_PINNED as usize),
            ("LARDER_FILE_RECENT", FILE_RECENT as usize),
            ("LARDER_IOC_RESIDENT", RESIDENT as usize),
            ("LARDER_IOC_WARM", WARM as usize),
            ("LARDER_IOC_PIN", PIN as usize),
            ("LARDER_IOC_UNPIN", UNPIN as usize),
            ("LARDER_IOC_EVICT", EVICT as usize),
            ("LARDER_IOC_EVICT_VOLUME", EVICT_VOLUME as usize),
            ("LARDER_IOC_SYNC", SYNC as usize),
        ];
        let mut source = include_str!("../../../../include/uapi/linux/larder.h").to_owned();
        source += "#include <stddef.h>\n";
        for (c, rust) in constants
            .iter()
            .chain(&fields!(fd, flags, offset, length, size, resident))
        {
            source += &format!("_Static_assert({c} == {rust}UL, \"{c}\");\n");
        }
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-xc", "-"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        compiler
            .stdin
            .take()
            .unwrap()
            .write_all(source.as_bytes())
            .unwrap();
        assert!(compiler.wait().unwrap().success());
    }
}
