// SPDX-License-Identifier: GPL-2.0

//! What tells one version of a file from another.

use crate::{
    store::Version,
    sys::{fscache::Cookie, inode::Inode},
};

/// NFS has the most, with 40 bytes.
const MAX_AUX: usize = 64;
/// Two times, each of seconds and nanoseconds.
const TIMES: usize = 2 * (8 + 4);

/// The inode's size and times with the cookie's auxiliary data. Neither is enough alone: clients
/// leave the auxiliary data unchanged by some writes, and a server's times can be coarse.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Stamp {
    bytes: [u8; TIMES + MAX_AUX],
    len: usize,
    pub(super) size: u64,
    /// Catches changes that leave all else alike. It means nothing beyond this cookie's life.
    invalidations: u32,
}

impl Stamp {
    /// Returns `None` for a file that cannot be cached.
    pub(super) fn take(cookie: &Cookie, inode: &Inode) -> Option<Self> {
        let mut aux = [0; MAX_AUX];
        let aux = aux.get_mut(..cookie.aux_len())?;
        let invalidations = cookie.read_aux(aux);
        let stamp = Self::new(aux, inode.times(), inode.size(), invalidations)?;
        (inode.is_plain_file() && stamp.version().fits(cookie.key())).then_some(stamp)
    }

    pub(super) fn new(
        aux: &[u8],
        times: [(i64, u32); 2],
        size: u64,
        invalidations: u32,
    ) -> Option<Self> {
        let mut bytes = [0; TIMES + MAX_AUX];
        for (out, (seconds, nanoseconds)) in bytes.chunks_exact_mut(TIMES / 2).zip(times) {
            out[..8].copy_from_slice(&seconds.to_le_bytes());
            out[8..].copy_from_slice(&nanoseconds.to_le_bytes());
        }
        let len = TIMES + aux.len();
        bytes.get_mut(TIMES..len)?.copy_from_slice(aux);
        Some(Self {
            bytes,
            len,
            size,
            invalidations,
        })
    }

    pub(super) fn version(&self) -> Version<'_> {
        Version {
            stamp: self.bytes.get(..self.len).unwrap_or_default(),
            size: self.size,
        }
    }
}
