// SPDX-License-Identifier: GPL-2.0

//! What a volume is known by on the disk.
//!
//! A client's key also tells apart mounts that read the very same files. The NFS client, for one,
//! puts its mount options in it. Such fields are emptied, so that those mounts share their data.

use core::ops::Deref;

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
        (Self::of_nfs(client_key))
            .or_else(|| Self::of_9p(client_key))
            .or_else(|| Self::joined(&[client_key]))
    }

    /// See `nfs_fscache_get_super_cookie()`.
    fn of_nfs(key: &[u8]) -> Option<Self> {
        const OPTIONS: usize = 8;
        let (protocol, rest) = take_fields(key.starts_with(b"nfs,").then_some(key)?, 2)?;
        // The family, the port, and the address in words of 32 bits.
        let (address, rest) = match take_fields(rest, 1)?.0 {
            b"2," => take_fields(rest, 3)?,
            b"a," => take_fields(rest, 6)?,
            _ => return None,
        };
        let (fsid, rest) = take_fields(rest, 2)?;
        let (_, flavour_and_name) = take_fields(rest, OPTIONS)?;
        let name = take_fields(flavour_and_name, 1).map(|(_, name)| name);
        let address = if name.is_some_and(is_named) {
            b",,"
        } else {
            address
        };
        Self::joined(&[protocol, address, fsid, &[b','; OPTIONS], flavour_and_name])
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

fn is_named(name: &[u8]) -> bool {
    name.len() > NAMED.len() && name.starts_with(NAMED)
}

/// Splits off `count` fields, each with the comma that ends it.
fn take_fields(text: &[u8], count: usize) -> Option<(&[u8], &[u8])> {
    let mut commas = (1..).zip(text).filter(|&(_, &byte)| byte == b',');
    text.split_at_checked(commas.nth(count - 1)?.0)
}
