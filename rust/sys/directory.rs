// SPDX-License-Identifier: GPL-2.0

//! The directory that holds the cache's files.

use super::{bindings, cred::Credentials, file::File, inode::Inode, memory::gfp};
use core::mem::MaybeUninit;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
};

/// A directory found by name, before anything is done to it.
///
/// # Invariants
///
/// The path holds references to its mount and to a positive dentry.
pub(crate) struct Location(bindings::path);

impl Location {
    /// Resolves `path` as the calling task sees it.
    pub(crate) fn find(path: &CStr) -> Result<Self> {
        let mut found = bindings::path::default();
        let flags = bindings::LARDER_LOOKUP_DIRECTORY;
        // SAFETY: `path` is a C string, and `found` is writable.
        to_result(unsafe { bindings::kern_path(path.as_char_ptr(), flags, &mut found) })?;
        Ok(Self(found))
    }

    fn inode(&self) -> &Inode {
        // SAFETY: By the type invariant, the dentry pins an inode.
        unsafe { Inode::from_raw((*self.0.dentry).d_inode) }
    }

    pub(crate) fn filesystem_name(&self) -> &CStr {
        self.inode().filesystem_name()
    }

    /// Whether the filesystem is ext2, ext3 or ext4, which share a magic number.
    pub(crate) fn is_on_ext(&self) -> bool {
        self.inode().filesystem_magic() == bindings::EXT4_SUPER_MAGIC as usize
    }

    pub(crate) fn is_read_only(&self) -> bool {
        // SAFETY: By the type invariant, the mount is valid.
        unsafe { bindings::__mnt_is_readonly(self.0.mnt) }
    }

    pub(crate) fn is_frozen(&self) -> bool {
        is_frozen(self.inode())
    }

    /// Makes the credentials for a cache here.
    pub(crate) fn credentials(&self, label: &[u8]) -> Result<Arc<Credentials>> {
        Ok(Arc::new(Credentials::new(label, self.inode())?, gfp())?)
    }

    /// Opens the subdirectory `name`, making it if it is missing. A symlink is `ENOTDIR`.
    pub(crate) fn enter(&self, name: &CStr, credentials: &Arc<Credentials>) -> Result<Directory> {
        // SAFETY: By the type invariant, the path is valid.
        let open = || unsafe { File::open(&self.0, name, bindings::O_DIRECTORY, credentials) };
        match open() {
            Err(error) if error == ENOENT => credentials.apply(|| self.make_directory(name))?,
            opened => return opened.map(Directory),
        }
        open().map(Directory)
    }

    fn make_directory(&self, name: &CStr) -> Result {
        // SAFETY: The path is valid. `vfs_mkdir` gets a locked parent and its child, and returns
        // the dentry to finish with; on failure it has finished already.
        unsafe {
            change_entry(&self.0, name, |idmap, parent, name| {
                let child = from_err_ptr(bindings::start_creating(idmap, parent, name))?;
                let none = core::ptr::null_mut();
                let child = bindings::vfs_mkdir(idmap, (*parent).d_inode, child, 0o700, none);
                bindings::larder_end_dirop(from_err_ptr(child)?);
                Ok(())
            })
        }
    }
}

impl Drop for Location {
    fn drop(&mut self) {
        // SAFETY: By the type invariant we own the references.
        unsafe { bindings::path_put(&self.0) }
    }
}

fn is_frozen(inode: &Inode) -> bool {
    // SAFETY: A superblock outlives its inodes.
    unsafe { bindings::larder_is_frozen(inode.superblock()) }
}

/// Runs `change` with write access to the mount of `directory`.
///
/// # Safety
///
/// `directory` must be valid.
unsafe fn change_entry(
    directory: *const bindings::path,
    name: &CStr,
    change: impl FnOnce(*mut bindings::mnt_idmap, *mut bindings::dentry, *mut bindings::qstr) -> Result,
) -> Result {
    // SAFETY: The caller vouches for `directory`, and `name` outlives the `qstr` made of it.
    unsafe {
        let bindings::path { mnt, dentry } = *directory;
        let mut name = bindings::larder_qstr(name.as_char_ptr());
        to_result(bindings::mnt_want_write(mnt))?;
        let result = change(bindings::larder_mnt_idmap(mnt), dentry, &mut name);
        bindings::mnt_drop_write(mnt);
        result
    }
}

/// How much of something a filesystem has, and how much of it ordinary users can still take.
#[derive(Clone, Copy, Default)]
pub(crate) struct Supply {
    pub(crate) total: u64,
    pub(crate) free: u64,
}

/// An open directory.
pub(crate) struct Directory(File);

impl Directory {
    /// Whether root owns it and nobody else has any access.
    pub(crate) fn is_private_to_root(&self) -> bool {
        self.0.inode().is_roots() && self.0.inode().mode() & 0o077 == 0
    }

    /// Whether it is on the same filesystem as `location`.
    pub(crate) fn is_beside(&self, location: &Location) -> bool {
        self.0.inode().superblock() == location.inode().superblock()
    }

    /// Takes an exclusive `flock`, held until this is dropped, or fails with `EAGAIN`.
    pub(crate) fn try_lock(&self) -> Result {
        // SAFETY: The file is valid.
        to_result(unsafe { bindings::larder_try_flock(self.0.as_raw()) })
    }

    pub(crate) fn is_frozen(&self) -> bool {
        is_frozen(self.0.inode())
    }

    /// The disk space that the directory itself takes.
    pub(crate) fn allocated(&self) -> u64 {
        self.0.allocated()
    }

    /// The filesystem's bytes and inodes.
    pub(crate) fn supplies(&self) -> Result<[Supply; 2]> {
        let mut stats = MaybeUninit::<bindings::kstatfs>::zeroed();
        // SAFETY: The path of an open file is valid, and `stats` is writable.
        let statfs = || unsafe { bindings::vfs_statfs(self.0.path(), stats.as_mut_ptr().cast()) };
        to_result(self.0.credentials.apply(statfs))?;
        // SAFETY: The structure is all integers, and was zeroed.
        let stats = unsafe { stats.assume_init() };
        let block = stats.f_bsize.unsigned_abs() as u64;
        let bytes = Supply {
            total: stats.f_blocks.saturating_mul(block),
            free: stats.f_bavail.saturating_mul(block),
        };
        let inodes = Supply {
            total: stats.f_files,
            free: stats.f_ffree,
        };
        Ok([bytes, inodes])
    }

    /// Opens a regular file of root's. For writing, it is created if it is missing.
    pub(crate) fn open(&self, name: &CStr, write: bool, direct: bool) -> Result<File> {
        let access = if write {
            bindings::O_RDWR | bindings::O_CREAT
        } else {
            bindings::O_RDONLY
        };
        let flags = access | if direct { bindings::O_DIRECT } else { 0 };
        // SAFETY: The path of an open file is valid.
        let file = unsafe { File::open(self.0.path(), name, flags, &self.0.credentials) }?;
        let suitable = file.inode().is_regular() && file.inode().is_roots();
        suitable.then_some(file).ok_or(EINVAL)
    }

    /// Removes a file, or an empty directory that has taken its place.
    pub(crate) fn remove(&self, name: &CStr) -> Result {
        // SAFETY: The path is valid. Either call gets a locked parent and its positive child.
        self.0.credentials.apply(|| unsafe {
            change_entry(self.0.path(), name, |idmap, parent, name| {
                let child = from_err_ptr(bindings::start_removing(idmap, parent, name))?;
                let (parent, none) = ((*parent).d_inode, core::ptr::null_mut());
                let mut result = bindings::vfs_unlink(idmap, parent, child, none);
                if result == EISDIR.to_errno() {
                    result = bindings::vfs_rmdir(idmap, parent, child, none);
                }
                bindings::larder_end_dirop(child);
                to_result(result)
            })
        })
    }

    /// Calls `visit` with each name, under the directory's lock, until it fails.
    pub(crate) fn list(&self, mut visit: impl FnMut(&[u8]) -> Result) -> Result {
        // SAFETY: The path of an open file is valid.
        let own = unsafe { File::open(self.0.path(), c".", 0, &self.0.credentials) }?;
        let mut listing = Listing {
            context: bindings::dir_context {
                actor: Some(Listing::actor_callback),
                ..Default::default()
            },
            visit: &mut visit,
            result: Ok(()),
            progressed: true,
        };
        while core::mem::take(&mut listing.progressed) {
            let context = (&raw mut listing).cast();
            // SAFETY: The file is valid and ours alone. `Listing` starts with its context.
            let iterate = || unsafe { bindings::iterate_dir(own.as_raw(), context) };
            to_result(own.credentials.apply(iterate))?;
            listing.result?;
        }
        Ok(())
    }
}

#[repr(C)]
struct Listing<'a> {
    context: bindings::dir_context,
    visit: &'a mut dyn FnMut(&[u8]) -> Result,
    result: Result,
    progressed: bool,
}

impl Listing<'_> {
    /// # Safety
    ///
    /// Only for `iterate_dir` to call on the context of a `Listing`.
    unsafe extern "C" fn actor_callback(
        context: *mut bindings::dir_context,
        name: *const c_char,
        len: c_int,
        _position: bindings::loff_t,
        _inode: u64,
        _kind: c_uint,
    ) -> bool {
        // SAFETY: By the function's requirements, and the name has that length.
        let (listing, name) = unsafe {
            (
                &mut *context.cast::<Self>(),
                core::slice::from_raw_parts(name, len as usize),
            )
        };
        listing.progressed = true;
        listing.result = (listing.visit)(name);
        listing.result.is_ok()
    }
}
