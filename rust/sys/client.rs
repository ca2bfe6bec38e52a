// SPDX-License-Identifier: GPL-2.0

//! What has to be asked of one network filesystem in particular.

use super::{bindings, inode::Inode, netfs::ReadRequest};
use kernel::{error::to_result, prelude::*};

/// The clients that need special treatment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Client {
    Nfs,
    Smb,
    NineP,
    Ceph,
}

impl Inode {
    pub(crate) fn client(&self) -> Option<Client> {
        match u32::try_from(self.filesystem_magic()).ok()? {
            bindings::NFS_SUPER_MAGIC => Some(Client::Nfs),
            bindings::CIFS_SUPER_MAGIC | bindings::SMB2_SUPER_MAGIC => Some(Client::Smb),
            bindings::V9FS_MAGIC => Some(Client::NineP),
            bindings::CEPH_SUPER_MAGIC => Some(Client::Ceph),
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

impl ReadRequest<'_> {
    /// Whether the server would answer with another file's data. 9p opens by name, and does not
    /// notice if that name has passed to another file.
    pub(crate) fn is_misdirected(&self) -> bool {
        let request = self.request();
        if request.inode().client() != Some(Client::NineP) {
            return false;
        }
        // SAFETY: The request is a 9p read.
        let opened = unsafe { bindings::larder_9p_opened_path(request.parent()) };
        request.cookie().key() != opened.to_le_bytes()
    }

    /// Returns `None` unless the client is SMB.
    pub(crate) fn smb(&self) -> Option<SmbRead<'_>> {
        (self.request().inode().client() == Some(Client::Smb)).then_some(SmbRead(self))
    }
}

/// # Invariants
///
/// The read is on an SMB inode.
pub(crate) struct SmbRead<'a>(&'a ReadRequest<'a>);

impl SmbRead<'_> {
    /// Whether the client may have emptied the file's page cache since this was last asked, as it
    /// does when it loses its lease.
    pub(crate) fn was_purged(&self) -> bool {
        // SAFETY: By the type invariant, the inode is a `struct netfs_inode`.
        unsafe { bindings::larder_smb_was_purged(self.0.request().inode().as_raw()) }
    }

    /// Brings the inode's attributes up to date, as `stat` would. Unless `forced`, the client asks
    /// the server only if it has no lease and `actimeo` has passed.
    pub(crate) fn revalidate(&self, forced: bool) -> Result {
        // SAFETY: By the type invariant it is an SMB read, and we are its issuing task.
        to_result(unsafe { bindings::larder_smb_revalidate(self.0.request().parent(), forced) })
    }
}
