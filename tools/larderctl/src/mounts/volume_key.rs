// SPDX-License-Identifier: GPL-2.0

//! Which volume key a client makes for a mount. The kernel does not link the two until the mount
//! has read something.

use super::table::{Client, Mount};
use std::net::IpAddr;

/// An NFS superblock, from `/proc/fs/nfsfs/volumes`.
pub struct NfsSuperblock {
    pub dev: String,
    fsid: String,
    pub has_volume: bool,
}

impl NfsSuperblock {
    pub fn parse_all(text: &str) -> Vec<Self> {
        let parse = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [.., dev, fsid, cached] => Some(Self {
                dev: dev.to_owned(),
                fsid: fsid.to_owned(),
                has_volume: cached == "yes",
            }),
            _ => None,
        };
        text.lines().skip(1).filter_map(parse).collect()
    }
}

/// Whether `key` agrees with all that can be seen of the mount.
pub fn fits(key: &str, mount: &Mount, superblock: Option<&NfsSuperblock>) -> bool {
    let options = &mount.options;
    let fits = match mount.client {
        Client::Nfs => superblock.and_then(|superblock| fits_nfs(key, mount, superblock)),
        Client::Smb => fits_smb(key, mount),
        Client::Plan9 => {
            let name = options
                .get("cachetag")
                .or(options.get("aname"))
                .unwrap_or_default();
            Some(key == format!("9p,{},{name}", mount.source).replace('/', ";"))
        }
        Client::Ceph => Some(key.starts_with("ceph,")),
        Client::Afs => Some(key.starts_with("afs,")),
    };
    fits == Some(true)
}

fn address(mount: &Mount) -> Option<IpAddr> {
    mount.options.get("addr")?.split('%').next()?.parse().ok()
}

/// The name of the share in `//server/share/subdirectory`.
pub fn smb_share(mount: &Mount) -> Option<&str> {
    mount.source.split('/').nth(3)
}

/// The key is `cifs,ADDRESS:PORT,SHARE`.
fn fits_smb(key: &str, mount: &Mount) -> Option<bool> {
    let (server, share) = key.strip_prefix("cifs,")?.split_once(',')?;
    let host = server.rsplit_once(':')?.0.trim_matches(['[', ']']);
    Some(host.parse().ok() == address(mount) && share == smb_share(mount)?)
}

/// The key is `nfs,VERSION`, then numbers in hex with 0 left empty, then the value of `fsc=`.
fn fits_nfs(key: &str, mount: &Mount, superblock: &NfsSuperblock) -> Option<bool> {
    const READ_ONLY: u64 = 1;
    const TIMEOUTS_AND_FLAVOUR: usize = 5;
    let options = &mount.options;
    let mut fields = key.strip_prefix("nfs,")?.split(',');
    let version = fields.next()?;
    let mut number = || match fields.next()? {
        "" => Some(0),
        digits => u64::from_str_radix(digits, 16).ok(),
    };
    let (_family, _port) = (number()?, number()?);
    let octets = match address(mount)? {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    for word in octets.chunks(4) {
        if number()? != u64::from(u32::from_ne_bytes(word.try_into().ok()?)) {
            return None;
        }
    }
    let fsid = format!("{:x}:{:x}", number()?, number()?);
    let (superblock_flags, _nfs_flags, rsize, wsize) = (number()?, number()?, number()?, number()?);
    let uniquifier: Vec<_> = fields.skip(TIMEOUTS_AND_FLAVOUR).collect();
    Some(
        version.trim_end_matches(".0") == options.get("vers")?.trim_end_matches(".0")
            && fsid == superblock.fsid
            && (superblock_flags & READ_ONLY != 0) == options.has("ro")
            && rsize.to_string() == options.get("rsize")?
            && wsize.to_string() == options.get("wsize")?
            && uniquifier.join(",") == options.get("fsc")?,
    )
}
