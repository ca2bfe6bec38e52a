// SPDX-License-Identifier: GPL-2.0

//! The page-cache memory behind a netfs request.

use super::{
    bindings,
    leftovers::{Leftover, Leftovers},
};
use kernel::prelude::*;

/// A copy of an iterator over kernel memory.
///
/// # Invariants
///
/// The memory, and whatever the iterator walks to find it, outlives this value.
pub(super) struct Span(bindings::iov_iter);

impl Span {
    /// # Safety
    ///
    /// `iter` must be valid, and the caller must uphold the type invariant.
    pub(super) unsafe fn from_raw(iter: *const bindings::iov_iter) -> Self {
        // SAFETY: By the function's requirements. Kernel iterators are plain values.
        Self(unsafe { iter.read() })
    }

    pub(super) fn len(&self) -> usize {
        // SAFETY: The iterator is valid.
        unsafe { bindings::larder_iter_count(&self.0) }
    }

    /// An iterator over a part, cut short at the end of the whole.
    pub(super) fn part(&self, offset: usize, len: usize) -> bindings::iov_iter {
        // SAFETY: Kernel iterators are plain values. By the type invariant the copy can be
        // advanced, which stops at its end.
        unsafe {
            let mut iter = core::ptr::read(&self.0);
            bindings::larder_iter_narrow(&mut iter, offset, len);
            iter
        }
    }

    /// Calls `visit` with the address and length of each piece of a part, a page at most.
    fn visit<F: FnMut(*mut u8, usize)>(&self, offset: usize, len: usize, mut visit: F) {
        /// # Safety
        ///
        /// `visit` must point to an `F` that nothing else uses.
        unsafe extern "C" fn step_callback<F: FnMut(*mut u8, usize)>(
            base: *mut c_void,
            _progress: usize,
            len: usize,
            visit: *mut c_void,
            _unused: *mut c_void,
        ) -> usize {
            // SAFETY: By the function's requirements.
            (unsafe { &mut *visit.cast::<F>() })(base.cast(), len);
            0
        }
        let (mut iter, visit) = (self.part(offset, len), (&raw mut visit).cast());
        // SAFETY: The iterator is valid by the type invariant, and `visit` is an `F`.
        unsafe { bindings::larder_iter_visit(&mut iter, visit, Some(step_callback::<F>)) };
    }

    /// Appends a copy of a part to `out`, which must have the capacity.
    pub(super) fn copy_to(&self, offset: usize, len: usize, out: &mut KVVec<u8>) -> Result {
        let mut iter = self.part(offset, len);
        let room = out.spare_capacity_mut().get_mut(..len).ok_or(EINVAL)?;
        // SAFETY: The iterator is valid by the type invariant, and `room` has `len` bytes. A
        // process may be storing to the source through a mapping, which only C may read.
        let copied =
            unsafe { bindings::larder_iter_read(&mut iter, room.as_mut_ptr().cast(), len) };
        if copied != len {
            return Err(EINVAL);
        }
        // SAFETY: That many bytes of the spare capacity have just been written.
        unsafe { out.inc_len(len) };
        Ok(())
    }
}

/// The locked folios of a hit. Dropping them ends the read, and unless they are filled netfs then
/// asks the server.
///
/// # Invariants
///
/// Until `done` is called with `done_data`, which dropping does, the memory is ours alone and
/// `leftovers` is valid.
pub(crate) struct Folios {
    pub(super) span: Span,
    done: bindings::netfs_io_terminated_t,
    done_data: *mut c_void,
    leftovers: *const Leftovers,
    filled: bool,
    /// Whether the client expects its folios to be up to date before they are unlocked.
    usable_while_locked: bool,
}

// SAFETY: Netfs lets any thread fill the folios and complete the read.
unsafe impl Send for Folios {}

impl Folios {
    /// # Safety
    ///
    /// The arguments must be those of a `read` cache operation, which this takes over.
    /// `leftovers` must last until the operation ends.
    pub(super) unsafe fn from_raw(
        iter: *const bindings::iov_iter,
        done: bindings::netfs_io_terminated_t,
        done_data: *mut c_void,
        leftovers: &Leftovers,
        usable_while_locked: bool,
    ) -> Self {
        Self {
            // SAFETY: Netfs keeps the folios and their queue until the read is completed.
            span: unsafe { Span::from_raw(iter) },
            done,
            done_data,
            leftovers,
            filled: false,
            usable_while_locked,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.span.len()
    }

    /// Calls `visit` with each piece of a part in turn. Pieces end at page boundaries.
    pub(crate) fn visit(&mut self, offset: usize, len: usize, mut visit: impl FnMut(&mut [u8])) {
        self.span.visit(offset, len, |piece, len| {
            // SAFETY: The piece is mapped during its visit, and ours alone by the type invariant.
            visit(unsafe { core::slice::from_raw_parts_mut(piece, len) })
        });
    }

    /// Appends a copy of a part to `out`, which must have the capacity.
    pub(crate) fn copy_to(&self, offset: usize, len: usize, out: &mut KVVec<u8>) -> Result {
        self.span.copy_to(offset, len, out)
    }

    /// Declares that every byte is in place.
    pub(crate) fn set_filled(&mut self) {
        self.filled = true;
    }

    /// Ends the read, and has `leftover` freed when the operation ends.
    ///
    /// # Safety
    ///
    /// As for [`Leftovers::add`].
    pub(super) unsafe fn end_leaving(self, leftover: *mut Leftover) {
        // SAFETY: By the type invariant and the function's requirements.
        unsafe { (*self.leftovers).add(leftover) }
    }
}

impl Drop for Folios {
    fn drop(&mut self) {
        if self.filled && self.usable_while_locked {
            // A reader who is not waiting yet then need not wait for netfs's worker to unlock them.
            // SAFETY: By the type invariant they are still locked, and nothing writes to them now.
            unsafe { bindings::larder_iter_mark_uptodate(&self.span.0) };
        }
        // Never a short count: NFS mishandles the retry of a partial read.
        let result = if self.filled {
            self.len() as isize
        } else {
            EIO.to_errno() as isize
        };
        if let Some(done) = self.done {
            // SAFETY: By the type invariant, this is the read's one completion.
            unsafe { done(self.done_data, result) }
        }
    }
}
