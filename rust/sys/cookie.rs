// SPDX-License-Identifier: GPL-2.0

//! What fscache knows a network volume and a file by.

use super::bindings;
use core::ops::Deref;
use kernel::types::Opaque;

/// A `struct fscache_volume`: one mounted export or share.
#[repr(transparent)]
pub(crate) struct Volume(Opaque<bindings::fscache_volume>);

impl Volume {
    pub(crate) fn key(&self) -> &[u8] {
        // SAFETY: The key is constant, and is a length byte followed by that many bytes.
        unsafe {
            let key = (*self.0.get()).key;
            core::slice::from_raw_parts(key.add(1), key.read().into())
        }
    }

    pub(crate) fn is_nfs(&self) -> bool {
        self.key().starts_with(b"nfs,")
    }

    pub(crate) fn coherency(&self) -> Coherency {
        let mut bytes = [0; u8::MAX as usize];
        // SAFETY: The volume is valid, and its data has a length that fits a byte.
        let len = unsafe { bindings::larder_volume_coherency(self.0.get(), bytes.as_mut_ptr()) };
        Coherency { bytes, len }
    }
}

/// A copy of a volume's coherency data, as SMB rewrites the original when it unmounts.
pub(crate) struct Coherency {
    bytes: [u8; u8::MAX as usize],
    len: u8,
}

impl Deref for Coherency {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

/// A `struct fscache_cookie`: one file of a volume.
#[repr(transparent)]
pub(crate) struct Cookie(Opaque<bindings::fscache_cookie>);

impl Cookie {
    /// # Safety
    ///
    /// `cookie` must stay valid for `'a`.
    pub(super) unsafe fn from_raw<'a>(cookie: *mut bindings::fscache_cookie) -> &'a Self {
        // SAFETY: The type is transparent, and the caller vouches for the lifetime.
        unsafe { &*cookie.cast() }
    }

    pub(crate) fn volume(&self) -> &Volume {
        // SAFETY: A cookie pins its volume, and `Volume` is transparent.
        unsafe { &*(*self.0.get()).volume.cast() }
    }

    pub(crate) fn key(&self) -> &[u8] {
        let cookie = self.0.get();
        // SAFETY: The key is constant and has that length.
        unsafe {
            let key = bindings::larder_cookie_key(cookie).cast();
            core::slice::from_raw_parts(key, (*cookie).key_len.into())
        }
    }

    /// A number that no other cookie has had since the boot, short of four billion of them.
    pub(crate) fn serial(&self) -> u32 {
        // SAFETY: The cookie is valid, and this field never changes.
        unsafe { (*self.0.get()).debug_id }
    }

    pub(crate) fn aux_len(&self) -> usize {
        // SAFETY: The cookie is valid, and this field never changes.
        unsafe { (*self.0.get()).aux_len }.into()
    }

    /// Whether the file has been opened for writing since this was last asked. Clients other than
    /// NFS also give that impression when they offer a fill.
    pub(crate) fn take_write_open(&self) -> bool {
        self.take_flag(bindings::FSCACHE_COOKIE_LOCAL_WRITE)
    }

    /// Whether the file's data has been declared void since this was last asked.
    pub(crate) fn take_retired(&self) -> bool {
        self.take_flag(bindings::FSCACHE_COOKIE_RETIRED)
    }

    fn take_flag(&self, flag: u32) -> bool {
        // SAFETY: The cookie is valid, and both callers name a flag that only the backend reads.
        unsafe { bindings::larder_cookie_take_flag(self.0.get(), flag) }
    }

    /// Copies the auxiliary data to the start of `out`, and returns the count of invalidations.
    pub(crate) fn read_aux(&self, out: &mut [u8]) -> u32 {
        let len = out.len().min(self.aux_len());
        // SAFETY: Both sides have at least `len` bytes.
        unsafe { bindings::larder_cookie_aux(self.0.get(), out.as_mut_ptr(), len) }
    }
}
