// SPDX-License-Identifier: GPL-2.0

//! Keeps bytes that the server never sent out of the cache.
//!
//! Netfs pads a short reply with zeros, and offers the result to the cache as if it were whole. The
//! true count shows only in the `netfs_sreq` tracepoint, just before that happens.

use super::request::Request;
use crate::sys::{bindings, client::Client};
use kernel::{error::to_result, prelude::*};

/// While this exists, the downloads of requests that use this module's caches are checked.
pub(in crate::sys) struct DownloadCheck(());

impl DownloadCheck {
    pub(in crate::sys) fn register() -> Result<Self> {
        // SAFETY: The callback is for exactly this use, and `drop` unregisters it.
        to_result(unsafe { bindings::larder_watch_downloads(Some(download_callback)) })?;
        Ok(Self(()))
    }
}

impl Drop for DownloadCheck {
    fn drop(&mut self) {
        // SAFETY: It is registered. This waits for running callbacks.
        unsafe { bindings::larder_unwatch_downloads(Some(download_callback)) }
    }
}

/// It does not sleep.
///
/// # Safety
///
/// `subrequest` must be a download that its client has finished with and that is still marked as in
/// progress, of a request with a cache operation open.
unsafe extern "C" fn download_callback(subrequest: *mut bindings::netfs_io_subrequest) {
    // SAFETY: By the function's requirements. Only the caller changes these fields now.
    let (request, received, failed) = unsafe {
        let failed = (*subrequest).error != 0;
        (
            Request::from_raw(subrequest),
            (*subrequest).transferred,
            failed,
        )
    };
    // SAFETY: The subrequest holds its parent.
    let size = unsafe { (*request.parent()).i_size };
    // The retry of a hit runs to the end of a folio, which can be past the end of the file.
    let is_whole = received >= request.len() || request.offset() + received as u64 >= size;
    if !request.is_for_reader() || !failed && is_whole {
        return;
    }
    // SAFETY: The subrequest is valid.
    let has_flag = |bit| unsafe { bindings::larder_test_bit(bit, &raw const (*subrequest).flags) };
    let is_padded = !failed
        && (has_flag(bindings::NETFS_SREQ_CLEAR_TAIL) || has_flag(bindings::NETFS_SREQ_HIT_EOF));

    let client = request.inode().client();
    // SAFETY: The folios that the download has not yet completed are locked. Netfs reads the count
    // afresh once the subrequest is no longer in progress. The open operation holds the cookie.
    unsafe {
        match client {
            // Ceph sends nothing for a hole, so its zeros are right.
            Some(Client::Ceph) => return,
            // NFS fills and marks the folios itself, and undercounts when the server sends less
            // than was asked. The padding would then overwrite good data.
            Some(Client::Nfs) if bindings::larder_download_is_uptodate(subrequest) => {
                if is_padded {
                    bindings::larder_complete_download(subrequest);
                }
            }
            // Its count is the sum of the good replies, which netfs can take for a good start
            // before it sees the error.
            Some(Client::Nfs) if failed && received > 0 => {
                bindings::larder_retire_data((*request.parent()).cache_resources.cache_priv.cast());
            }
            _ => (),
        }
        if is_padded {
            bindings::larder_cancel_caching(request.parent());
        }
    }
}
