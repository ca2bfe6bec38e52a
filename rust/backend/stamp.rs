// SPDX-License-Identifier: GPL-2.0

//! What tells one version of a file from another.

use crate::{
    store::Version,
    sys::{
        client::Client,
        cookie::Cookie,
        hash::xxh64,
        inode::{Attributes, Inode},
    },
};

/// NFS has the most, with 40 bytes.
const MAX_AUX: usize = 64;
/// The start of 1981. Reproducible images give every file of every build one time before that.
const EARLIEST_REAL_TIME: i64 = 347_155_200;
/// Two times, each of seconds and nanoseconds.
const TIMES: usize = 2 * (8 + 4);

/// The inode's size and times, with the client's own number for the version if it has one.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Stamp {
    bytes: [u8; TIMES + MAX_AUX],
    len: usize,
    pub(super) size: u64,
    /// Catches changes that leave all else alike. It means nothing beyond this cookie's life.
    pub(super) invalidations: u32,
}

impl Stamp {
    /// Returns `None` for a file that cannot be cached. `instance` stands for this start of the cache.
    pub(super) fn take(
        cookie: &Cookie,
        inode: &Inode,
        attributes: &Attributes,
        instance: u64,
    ) -> Option<Self> {
        let times @ [(modified, modified_ns), (changed, changed_ns)] = attributes.times;
        let mut stamp = Self::new(&[], times, attributes.size, 0)?;
        // The auxiliary data of NFS and SMB is a copy of the inode's attributes, made now and then.
        // Their stamps have what that copy would be if it were made now.
        match inode.client() {
            // It also invalidates for a mere lock or open, so its count means nothing.
            Some(Client::Nfs) => {
                let change = attributes.change as i64;
                let fields = [
                    modified,
                    modified_ns.into(),
                    changed,
                    changed_ns.into(),
                    change,
                ];
                fields
                    .iter()
                    .try_for_each(|field| stamp.push(&field.to_le_bytes()))?;
            }
            Some(Client::Smb) => {
                stamp.invalidations = cookie.read_aux(&mut []);
                stamp.push([modified, changed].map(i64::to_le_bytes).as_flattened())?;
                stamp.push(
                    [modified_ns, changed_ns]
                        .map(u32::to_le_bytes)
                        .as_flattened(),
                )?;
            }
            // Its auxiliary data is the version of the server's record of the inode. That moves
            // without a change to the file, and the client learns of it only at its next lookup.
            Some(Client::Ceph) => {
                stamp.invalidations = cookie.read_aux(&mut []);
                stamp.push(&attributes.change.to_le_bytes())?;
            }
            _ => {
                stamp.len += cookie.aux_len();
                stamp.invalidations = cookie.read_aux(stamp.bytes.get_mut(TIMES..stamp.len)?);
            }
        }
        // Another file could come to look just like this one, so its data must go with its inode.
        if changed < EARLIEST_REAL_TIME || inode.has_temporary_key() {
            stamp.confine(xxh64(&cookie.serial().to_le_bytes(), instance));
        }
        (inode.is_plain_file() && stamp.version().fits(cookie.key())).then_some(stamp)
    }

    /// Makes it match only within `scope`. That goes into the modification time, which is compared
    /// whatever the volume trusts.
    fn confine(&mut self, scope: u64) {
        let seconds = xxh64(&self.bytes[..8], scope);
        self.bytes[..8].copy_from_slice(&seconds.to_le_bytes());
    }

    pub(super) fn new(
        aux: &[u8],
        times: [(i64, u32); 2],
        size: u64,
        invalidations: u32,
    ) -> Option<Self> {
        let mut stamp = Self {
            bytes: [0; TIMES + MAX_AUX],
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
