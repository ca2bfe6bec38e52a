// SPDX-License-Identifier: GPL-2.0

//! Which network filesystem an inode is of.

use super::{bindings, inode::Inode};

/// The clients that need special treatment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Client {
    Nfs,
    Smb,
    NineP,
    Ceph,
    Afs,
}

impl Inode {
    pub(crate) fn client(&self) -> Option<Client> {
        match u32::try_from(self.filesystem_magic()).ok()? {
            bindings::NFS_SUPER_MAGIC => Some(Client::Nfs),
            bindings::CIFS_SUPER_MAGIC | bindings::SMB2_SUPER_MAGIC => Some(Client::Smb),
            bindings::V9FS_MAGIC => Some(Client::NineP),
            bindings::CEPH_SUPER_MAGIC => Some(Client::Ceph),
            bindings::AFS_FS_MAGIC => Some(Client::Afs),
            _ => None,
        }
    }

    /// Whether its cookie's key may mean another file once the client has forgotten this inode.
    /// Without `serverino`, SMB numbers the inodes itself, and keeps none that is not in use.
    pub(crate) fn has_temporary_key(&self) -> bool {
        // SAFETY: The inode is valid, and SMB's `drop_inode` changes nothing.
        self.client() == Some(Client::Smb) && unsafe { bindings::larder_would_drop(self.as_raw()) }
    }
}
