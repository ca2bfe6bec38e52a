// SPDX-License-Identifier: GPL-2.0

//! Inodes, local and remote.

use super::{bindings, series::prelude::*};
use core::mem::MaybeUninit;
use kernel::{error::to_result, types::Opaque};

/// What a client believed of a file at one moment.
pub(crate) struct Attributes {
    /// The modification time and the change time, as seconds and nanoseconds.
    pub(crate) times: [(i64, u32); 2],
    pub(crate) size: u64,
    pub(crate) links: u32,
    /// The change attribute of NFS 4 or Ceph, or 0.
    pub(crate) change: u64,
    /// The space that an NFS file takes on the server, or 0.
    pub(crate) blocks: u64,
    /// Whether an NFS server has asked that the file's data not be cached.
    pub(crate) is_uncacheable: bool,
    /// Whether NFS has marked them as possibly out of date, and has yet to ask the server.
    pub(crate) in_doubt: bool,
}

impl Attributes {
    pub(crate) fn has_one_time(&self) -> bool {
        self.times[0] == self.times[1]
    }

    /// Whether both times are the same whole second, as in an archive or an image.
    pub(crate) fn has_one_whole_second(&self) -> bool {
        self.has_one_time() && self.times[0].1 == 0
    }
}

/// A path within a filesystem that needs no allocation, or an empty one.
pub(crate) struct ShortPath {
    bytes: [u8; ShortPath::CAPACITY],
    len: usize,
}

impl ShortPath {
    /// Small enough for the stack.
    const CAPACITY: usize = 448;

    pub(crate) fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }
}

/// A `struct inode`. Its attributes can change at any time, so each read is a snapshot.
#[repr(transparent)]
pub(crate) struct Inode(Opaque<bindings::inode>);

impl Inode {
    /// # Safety
    ///
    /// `inode` must stay valid for `'a`.
    pub(super) unsafe fn from_raw<'a>(inode: *mut bindings::inode) -> &'a Self {
        // SAFETY: The type is transparent, and the caller vouches for the lifetime.
        unsafe { &*inode.cast() }
    }

    pub(super) fn as_raw(&self) -> *mut bindings::inode {
        self.0.get()
    }

    pub(super) fn superblock(&self) -> *mut bindings::super_block {
        // SAFETY: The inode is valid, and this field never changes.
        unsafe { (*self.as_raw()).i_sb }
    }

    pub(super) fn filesystem_magic(&self) -> usize {
        // SAFETY: A superblock outlives its inodes, and this field never changes.
        unsafe { (*self.superblock()).s_magic }
    }

    pub(super) fn filesystem_name(&self) -> &CStr {
        // SAFETY: A superblock outlives its inodes and pins its type, whose name is constant.
        unsafe { CStr::from_char_ptr((*(*self.superblock()).s_type).name) }
    }

    /// The kernel's `dev_t` of the filesystem.
    pub(crate) fn device(&self) -> u32 {
        // SAFETY: A superblock outlives its inodes, and this field never changes.
        unsafe { (*self.superblock()).s_dev }
    }

    #[allow(clippy::unnecessary_cast)] // Older kernels have an `unsigned long` here.
    pub(crate) fn number(&self) -> u64 {
        // SAFETY: The inode is valid, and this field is set before anyone else can reach it.
        unsafe { (*self.as_raw()).i_ino as u64 }
    }

    pub(super) fn mode(&self) -> u32 {
        // SAFETY: The inode is valid.
        unsafe { bindings::larder_inode_mode(self.as_raw()) }.into()
    }

    pub(super) fn is_regular(&self) -> bool {
        self.mode() & bindings::S_IFMT == bindings::S_IFREG
    }

    pub(super) fn is_roots(&self) -> bool {
        // SAFETY: The inode is valid.
        unsafe { bindings::larder_inode_is_roots(self.as_raw()) }
    }

    /// Whether the calling task owns it.
    pub(crate) fn is_callers(&self) -> bool {
        // SAFETY: The inode is valid.
        unsafe { bindings::larder_inode_is_callers(self.as_raw()) }
    }

    /// A hash of one of its paths within its filesystem.
    pub(crate) fn path_hash(&self) -> Result<u64> {
        let mut hash = 0;
        // SAFETY: The inode is valid.
        to_result(unsafe { bindings::larder_inode_path_hash(self.as_raw(), &mut hash) })?;
        Ok(hash)
    }

    /// Its path, unless that is long or the client knows of several. It does not sleep.
    pub(crate) fn only_path(&self) -> ShortPath {
        let mut path = ShortPath {
            bytes: [0; ShortPath::CAPACITY],
            len: 0,
        };
        let (buffer, size) = (path.bytes.as_mut_ptr(), path.bytes.len());
        // SAFETY: The inode is valid, and the buffer has that size.
        path.len = unsafe { bindings::larder_inode_only_path(self.as_raw(), buffer, size) };
        path
    }

    /// The change time of a directory that it is in, if the client knows of one.
    pub(crate) fn directory_change_time(&self) -> Option<(i64, u32)> {
        let mut time = bindings::timespec64::default();
        // SAFETY: The inode is valid.
        let is_known = unsafe { bindings::larder_inode_directory_ctime(self.as_raw(), &mut time) };
        is_known.then_some((time.tv_sec, time.tv_nsec as u32))
    }

    /// Whether this is a regular file whose page cache holds what the server holds.
    pub(crate) fn is_plain_file(&self) -> bool {
        self.is_regular() && !self.is_encrypted()
    }

    pub(crate) fn size(&self) -> u64 {
        // SAFETY: The inode is valid.
        unsafe { bindings::larder_inode_size(self.as_raw()) }.unsigned_abs()
    }

    pub(super) fn is_encrypted(&self) -> bool {
        // SAFETY: The inode is valid.
        unsafe { bindings::larder_inode_is_encrypted(self.as_raw()) }
    }

    pub(crate) fn attributes(&self) -> Attributes {
        let mut raw = MaybeUninit::uninit();
        // SAFETY: The inode is valid, and the shim sets every field.
        let raw = unsafe {
            bindings::larder_inode_attributes(self.as_raw(), raw.as_mut_ptr());
            raw.assume_init()
        };
        Attributes {
            times: [raw.mtime, raw.ctime].map(|time| (time.tv_sec, time.tv_nsec as u32)),
            size: raw.size.unsigned_abs(),
            links: raw.links,
            change: raw.change,
            blocks: raw.blocks,
            is_uncacheable: raw.uncacheable,
            in_doubt: raw.in_doubt,
        }
    }

    pub(crate) fn has_writer(&self) -> bool {
        // SAFETY: The inode is valid.
        unsafe { bindings::larder_inode_has_writer(self.as_raw()) }
    }

    /// Whether any program has it mapped into memory.
    pub(crate) fn is_mapped(&self) -> bool {
        // SAFETY: The inode is valid.
        unsafe { bindings::larder_inode_is_mapped(self.as_raw()) }
    }

    /// Whether any of its folios is dirty or under writeback.
    pub(crate) fn is_unclean(&self) -> bool {
        // SAFETY: The inode is valid.
        unsafe { bindings::larder_inode_is_unclean(self.as_raw()) }
    }
}
