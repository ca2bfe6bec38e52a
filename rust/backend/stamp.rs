// SPDX-License-Identifier: GPL-2.0

//! What tells one version of a file from another.

use crate::{
    store::Version,
    sys::{cookie::Cookie, inode::Inode},
};

/// NFS has the most, with 40 bytes.
const MAX_AUX: usize = 64;
/// An instance of the cache and a cookie's serial number.
const SCOPE: usize = 8 + 4;
/// The start of 1981. Reproducible images give every file of every build one time before that.
const EARLIEST_REAL_TIME: i64 = 347_155_200;
/// Two times, each of seconds and nanoseconds.
const TIMES: usize = 2 * (8 + 4);

/// The inode's size and times with the cookie's auxiliary data. Neither is enough alone: clients
/// leave the auxiliary data unchanged by some writes, and a server's times can be coarse.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Stamp {
    bytes: [u8; TIMES + MAX_AUX + SCOPE],
    len: usize,
    pub(super) size: u64,
    /// Catches changes that leave all else alike. It means nothing beyond this cookie's life.
    invalidations: u32,
}

impl Stamp {
    /// Returns `None` for a file that cannot be cached. `instance` stands for this start of the cache.
    pub(super) fn take(cookie: &Cookie, inode: &Inode, instance: u64) -> Option<Self> {
        let mut aux = [0; MAX_AUX];
        let aux = aux.get_mut(..cookie.aux_len())?;
        let invalidations = cookie.read_aux(aux);
        let times @ [_, (changed, _)] = inode.times();
        let mut stamp = Self::new(aux, times, inode.size(), invalidations)?;
        // Another file could come to look just like this one, so its data must go with its inode.
        if changed < EARLIEST_REAL_TIME || inode.has_temporary_key() {
            stamp.push(&instance.to_le_bytes())?;
            stamp.push(&cookie.serial().to_le_bytes())?;
        }
        (inode.is_plain_file() && stamp.version().fits(cookie.key())).then_some(stamp)
    }

    pub(super) fn new(
        aux: &[u8],
        times: [(i64, u32); 2],
        size: u64,
        invalidations: u32,
    ) -> Option<Self> {
        let mut stamp = Self {
            bytes: [0; TIMES + MAX_AUX + SCOPE],
            len: 0,
            size,
            invalidations,
        };
        for (seconds, nanoseconds) in times {
            stamp.push(&seconds.to_le_bytes())?;
            stamp.push(&nanoseconds.to_le_bytes())?;
        }
        stamp.push(aux).map(|()| stamp)
    }

    fn push(&mut self, bytes: &[u8]) -> Option<()> {
        let end = self.len + bytes.len();
        self.bytes.get_mut(self.len..end)?.copy_from_slice(bytes);
        self.len = end;
        Some(())
    }

    pub(super) fn version(&self) -> Version<'_> {
        Version {
            stamp: self.bytes.get(..self.len).unwrap_or_default(),
            size: self.size,
        }
    }
}
