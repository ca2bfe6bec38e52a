// SPDX-License-Identifier: GPL-2.0

//! What a volume is known by on the disk.
//!
//! A client's key also tells apart mounts that read the very same files. The NFS client, for one,
//! puts its mount options in it. Such fields are emptied, so that those mounts share their data.
//!
//! The SMB client uses creation times to tell volumes and files apart. Samba computes those from
//! the other times, so they move while the volume or the file stays the same.

use core::ops::{Deref, Range};

/// Where the creation time is in `struct cifs_fscache_volume_coherency_data`.
const SMB_VOLUME_CREATED: Range<usize> = 8..16;
/// The bytes of the file's number, with which `struct cifs_fscache_inode_key` starts.
const SMB_FILE_NUMBER: usize = 8;

/// Starts a name by which the administrator vouches for a server, whatever its address.
const NAMED: &[u8] = b"volume:";

/// A client's key, without what does not decide which files it leads to. Made from its own bytes,
/// it comes out the same.
pub(crate) struct VolumeKey {
    bytes: [u8; u8::MAX as usize],
    len: usize,
}

impl VolumeKey {
    /// Returns `None` if the client's key is too long. One that is not understood is kept whole.
    pub(crate) fn of(client_key: &[u8]) -> Option<Self> {
        Self::of_nfs(client_key)
            .or_else(|| Self::of_9p(client_key))
            .or_else(|| Self::joined(&[client_key]))
    }

    fn of_nfs(key: &[u8]) -> Option<Self> {
        const OPTIONS: usize = 8;
        let [protocol, address, fsid, rest] = nfs_fields(key)?;
        let (_, flavour_and_name) = take_fields(rest, OPTIONS)?;
        let name = take_fields(flavour_and_name, 1).map(|(_, name)| name);
        let address = if name.is_some_and(is_named) {
            b",,"
        } else {
            address
        };
        Self::joined(&[protocol, address, fsid, &[b','; OPTIONS], flavour_and_name])
    }

    /// The two halves of an NFS volume's `fsid`, joined by exclusive or. For versions 3 and 4 of
    /// a Linux server's export that is the same, or the same with its bytes reversed.
    pub(crate) fn nfs_filesystem(key: &[u8]) -> Option<u64> {
        let [_, _, fsid, _] = nfs_fields(key)?;
        let mut halves = core::str::from_utf8(fsid).ok()?.split(',').take(2);
        halves.try_fold(0, |joined, half| match half {
            "" => Some(joined),
            _ => Some(joined ^ u64::from_str_radix(half, 16).ok()?),
        })
    }

    pub(crate) fn is_smb(key: &[u8]) -> bool {
        key.starts_with(b"cifs,")
    }

    /// The key is `9p,DEVICE,TAG`.
    fn of_9p(key: &[u8]) -> Option<Self> {
        let (_, tag) = take_fields(key.strip_prefix(b"9p,")?, 1)?;
        Self::joined(&[b"9p,,", is_named(tag).then_some(tag)?])
    }

    fn joined(parts: &[&[u8]]) -> Option<Self> {
        let (mut bytes, mut len) = ([0; u8::MAX as usize], 0);
        for part in parts {
            bytes.get_mut(len..len + part.len())?.copy_from_slice(part);
            len += part.len();
        }
        Some(Self { bytes, len })
    }
}

impl Deref for VolumeKey {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// A volume's coherency data, read in the light of its key.
#[derive(Clone, Copy)]
pub(crate) struct Coherency<'a> {
    /// The data before and after the creation time.
    lasting: [&'a [u8]; 2],
    /// Whether the server may be Samba, which computes its creation and change times. It is taken
    /// for ksmbd if it gives no creation time for the volume, though an old Samba gives none either.
    pub(crate) may_compute_times: bool,
}

impl<'a> Coherency<'a> {
    pub(crate) fn new(key: &[u8], data: &'a [u8]) -> Self {
        match data.get(SMB_VOLUME_CREATED) {
            Some(created) if VolumeKey::is_smb(key) => Self {
                lasting: [
                    &data[..SMB_VOLUME_CREATED.start],
                    &data[SMB_VOLUME_CREATED.end..],
                ],
                may_compute_times: created.iter().any(|&byte| byte != 0),
            },
            _ => Self {
                lasting: [data, &[]],
                may_compute_times: false,
            },
        }
    }

    /// Whether data that was stored under `self` still holds under `other`.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        self.lasting == other.lasting && self.may_compute_times == other.may_compute_times
    }
}

/// An SMB file's key, without its creation time.
pub(crate) fn smb_file_number(key: &[u8]) -> &[u8] {
    key.get(..SMB_FILE_NUMBER).unwrap_or(key)
}

/// The protocol, the address, the `fsid` and the rest. See `nfs_fscache_get_super_cookie()`.
fn nfs_fields(key: &[u8]) -> Option<[&[u8]; 4]> {
    let (protocol, rest) = take_fields(key.starts_with(b"nfs,").then_some(key)?, 2)?;
    // The family, the port, and the address in words of 32 bits. A named volume has none.
    let (address, rest) = match take_fields(rest, 1)?.0 {
        b"2," => take_fields(rest, 3)?,
        b"a," => take_fields(rest, 6)?,
        b"," => take_fields(rest, 2)?,
        _ => return None,
    };
    let (fsid, rest) = take_fields(rest, 2)?;
    Some([protocol, address, fsid, rest])
}

fn is_named(name: &[u8]) -> bool {
    name.len() > NAMED.len() && name.starts_with(NAMED)
}

/// Splits off `count` fields, each with the comma that ends it.
fn take_fields(text: &[u8], count: usize) -> Option<(&[u8], &[u8])> {
    let mut commas = (1..).zip(text).filter(|&(_, &byte)| byte == b',');
    text.split_at_checked(commas.nth(count - 1)?.0)
}
