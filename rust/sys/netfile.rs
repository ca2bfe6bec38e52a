// SPDX-License-Identifier: GPL-2.0

//! Files of network filesystems that user space names by descriptor.

use super::{
    bindings, caller,
    cookie::Cookie,
    errno::EOPNOTSUPP,
    file::to_count,
    inode::Inode,
    netfs::compare::{are_alike, Run},
    series::prelude::*,
};
use core::{ops::Range, ptr::NonNull};
use kernel::{error::to_result, fs::LocalFile, page::PAGE_SHIFT, sync::aref::ARef};

/// Filesystems whose regular inodes are all a `struct netfs_inode`.
const NETFS_TYPES: &[&CStr] = &[
    #[cfg(CONFIG_NFS_FSCACHE)]
    c"nfs",
    #[cfg(CONFIG_NFS_FSCACHE)]
    c"nfs4",
    c"9p",
    c"afs",
    c"ceph",
    c"cifs",
    c"smb3",
];

fn is_netfs(inode: &Inode) -> bool {
    inode.is_plain_file() && NETFS_TYPES.contains(&inode.filesystem_name())
}

/// Returns `None` unless it is a regular file on a mount that uses fscache.
pub(super) fn cookie_of(inode: &Inode) -> Option<&Cookie> {
    // SAFETY: It is a `struct netfs_inode`. Clients keep the cookie until the inode is evicted.
    is_netfs(inode).then(|| unsafe {
        let cookie = bindings::larder_inode_cookie(inode.as_raw());
        (!cookie.is_null()).then(|| Cookie::from_raw(cookie))
    })?
}

/// A regular file of a netfs filesystem, or of an overlay that has it from one. It is open for
/// buffered reading, or with `O_PATH`, which costs its server nothing.
///
/// # Invariants
///
/// `inode` is a `struct netfs_inode`, which `file` keeps alive.
pub(crate) struct NetFile {
    file: ARef<LocalFile>,
    inode: *mut bindings::inode,
}

impl NetFile {
    pub(crate) fn from_descriptor(fd: i32) -> Result<Self> {
        // SAFETY: Callable with any number.
        let raw = unsafe { bindings::fget_raw(u32::try_from(fd).map_err(|_| EBADF)?) };
        // SAFETY: We own the reference that was taken, and `LocalFile` is transparent.
        let file = unsafe { ARef::<LocalFile>::from_raw(NonNull::new(raw).ok_or(EBADF)?.cast()) };
        // SAFETY: The file is valid, and its dentry holds that inode.
        let inode = unsafe { Inode::from_raw(bindings::larder_file_real_inode(raw)) };
        if !is_netfs(inode) {
            return Err(EOPNOTSUPP);
        }
        let (flags, inode) = (file.flags(), inode.as_raw());
        let this = Self { file, inode };
        match flags & bindings::O_PATH {
            0 if flags & bindings::O_DIRECT != 0 => return Err(EBADF),
            0 => this.check_open()?,
            _ if caller::is_admin() => (),
            // SAFETY: The file is valid.
            _ if unsafe { bindings::larder_file_mode_permits_reading(raw) } => (),
            _ => return Err(EACCES),
        }
        Ok(this)
    }

    /// Fails unless the file's server has let the caller read it.
    pub(crate) fn check_open(&self) -> Result {
        // SAFETY: The file is valid.
        let is_readable = unsafe { bindings::larder_file_is_readable(self.file.as_ptr()) };
        is_readable.then_some(()).ok_or(EBADF)
    }

    /// The open file as its client knows it. An overlay keeps that to itself.
    fn clients_own(&self) -> Result<*mut bindings::file> {
        self.check_open()?;
        // SAFETY: The file is valid, and this field never changes.
        let is_own = unsafe { (*self.file.as_ptr()).f_inode } == self.inode;
        is_own.then_some(self.file.as_ptr()).ok_or(EXDEV)
    }

    pub(crate) fn inode(&self) -> &Inode {
        // SAFETY: By the type invariant.
        unsafe { Inode::from_raw(self.inode) }
    }

    /// Returns `None` if the mount does not use fscache.
    pub(crate) fn cookie(&self) -> Option<&Cookie> {
        cookie_of(self.inode())
    }

    /// Declares the file's cached data void, with all that is on its way to the cache.
    pub(crate) fn retire_data(&self) {
        // SAFETY: By the type invariant. Clients keep the cookie until the inode is evicted.
        unsafe {
            let cookie = bindings::larder_inode_cookie(self.inode().as_raw());
            if !cookie.is_null() {
                bindings::larder_retire_data(cookie);
            }
        }
    }

    /// Whether the server has the bytes that are cached for `run`. It fails with `EAGAIN` if the
    /// cache did not supply them all.
    pub(crate) fn cache_agrees(&self, run: &Run) -> Result<bool> {
        let (file, run) = (self.clients_own()?, core::ptr::from_ref(run).cast());
        // SAFETY: The file is a netfs file that is open for reading, and `Run` is transparent.
        are_alike(unsafe { bindings::larder_compare(file, run, 1) })
    }

    /// Has a run fetched and stored without the page cache, and waits for that.
    pub(crate) fn fetch_aside(&self, run: &Run) -> Result {
        let (file, run) = (self.clients_own()?, core::ptr::from_ref(run).cast());
        // SAFETY: The file is a netfs file that is open for reading, and `Run` is transparent.
        to_result(unsafe { bindings::larder_fetch_aside(file, run) })
    }

    /// Hands a range's pending fills to the cache, waits for them, and drops the folios that no
    /// program maps.
    pub(crate) fn flush(&self, range: &Range<u64>) -> Result {
        let (first, last) = (range.start, range.end.checked_sub(1).ok_or(EINVAL)?);
        let index = |offset: u64| usize::try_from(offset >> PAGE_SHIFT);
        // SAFETY: By the type invariant the inode is valid, and so is its mapping.
        unsafe {
            let mapping = (*self.inode).i_mapping;
            to_result(bindings::larder_finish_fills(
                mapping,
                first.try_into()?,
                last.try_into()?,
            ))?;
            // A folio that is busy stays, and the caller finds that it was not stored. The first
            // call passes over more of them, such as those that are being read.
            if self.inode().is_mapped() {
                bindings::invalidate_mapping_pages(mapping, index(first)?, index(last)?);
            } else {
                bindings::invalidate_inode_pages2_range(mapping, index(first)?, index(last)?);
            }
        }
        Ok(())
    }

    /// Drops all its folios, even those that a program maps.
    pub(crate) fn drop_pages(&self) -> Result {
        // SAFETY: By the type invariant the inode is valid, and so is its mapping.
        unsafe {
            let mapping = (*self.inode).i_mapping;
            to_result(bindings::filemap_write_and_wait_range(mapping, 0, i64::MAX))?;
            bindings::invalidate_inode_pages2(mapping);
        }
        Ok(())
    }

    /// Reads through the page cache, and returns how many bytes there were.
    pub(crate) fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.check_open()?;
        let (file, mut offset) = (self.file.as_ptr(), i64::try_from(offset)?);
        let (start, len) = (buffer.as_mut_ptr().cast(), buffer.len());
        // SAFETY: The file is valid, and the buffer is a slice of that length.
        to_count(unsafe { bindings::kernel_read(file, start, len, &mut offset) })
    }
}
