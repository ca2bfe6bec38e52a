// SPDX-License-Identifier: GPL-2.0

//! The reads and writes that netfs offers to a cache.
//!
//! C header: `include/linux/netfs.h`

use super::{
    bindings,
    folios::{Folios, Span},
    fscache::Cookie,
    inode::Inode,
    leftovers::Leftovers,
    memory::{gfp, NoFs},
};
use core::{marker::PhantomData, ops::Range};
use kernel::{container_of, page::PAGE_SIZE, prelude::*};

/// One netfs request's use of the cache. It is dropped after all its I/O has completed.
pub(crate) trait Operation: Send + Sync + 'static {
    /// What `prepare_read` remembers between calls.
    type Cursor: Default + Send;

    /// Returns where a window of read-ahead is to end, if that is further on.
    fn widen(&self, window: &ReadAhead) -> Option<u64>;

    /// Decides where the start of what remains of a read comes from.
    fn prepare_read(&self, cursor: &mut Self::Cursor, request: &ReadRequest<'_>) -> Decision;

    /// Serves the hit that was just decided on.
    fn read(&self, cursor: &mut Self::Cursor, folios: Folios);

    /// Takes data that was read from the server, or written locally.
    fn write(&self, request: WriteRequest);

    /// The file was written to, and netfs has no request to show for it.
    fn overwritten(&self, cookie: &Cookie);
}

/// Where the first `len` bytes of a read come from.
#[derive(Clone, Copy)]
pub(crate) enum Decision {
    Hit { len: usize },
    Miss { len: usize, store: bool },
}

/// What reads and writes have in common.
///
/// # Invariants
///
/// The subrequest is in progress, with an operation open on its cookie. Its folios, being locked
/// or marked as under write, keep the inode alive.
pub(crate) struct Request(*mut bindings::netfs_io_subrequest);

impl Request {
    fn parent(&self) -> *mut bindings::netfs_io_request {
        // SAFETY: By the type invariant, the subrequest is valid.
        unsafe { (*self.0).rreq }
    }

    fn origin(&self) -> bindings::netfs_io_origin {
        // SAFETY: A subrequest pins its parent.
        unsafe { (*self.parent()).origin }
    }

    pub(crate) fn offset(&self) -> u64 {
        // SAFETY: By the type invariant, the subrequest is valid.
        unsafe { (*self.0).start }
    }

    pub(crate) fn len(&self) -> usize {
        // SAFETY: By the type invariant, the subrequest is valid.
        unsafe { (*self.0).len }
    }

    /// The range of the read that this is a part of.
    pub(crate) fn whole(&self) -> Range<u64> {
        // SAFETY: A subrequest pins its parent.
        let (start, len) = unsafe { ((*self.parent()).start, (*self.parent()).len) };
        start..start.saturating_add(len)
    }

    /// From here on netfs fills a miss with zeros, and does not ask the server.
    pub(crate) fn zero_point(&self) -> u64 {
        // SAFETY: A subrequest pins its parent, and by the type invariant the inode is alive.
        unsafe { bindings::larder_zero_point(self.parent()) }
    }

    fn has_flag(&self, bit: u32) -> bool {
        // SAFETY: A subrequest pins its parent.
        unsafe { bindings::larder_test_bit(bit, &raw const (*self.parent()).flags) }
    }

    /// Whether a read offers its fills as it ends, rather than leaving them to writeback.
    pub(crate) fn copies_by_itself(&self) -> bool {
        self.has_flag(bindings::NETFS_RREQ_USE_PGPRIV2)
    }

    /// The number by which netfs's own trace events know the request.
    pub(crate) fn id(&self) -> u32 {
        // SAFETY: A subrequest pins its parent.
        unsafe { (*self.parent()).debug_id }
    }

    pub(crate) fn inode(&self) -> &Inode {
        // SAFETY: By the type invariant.
        unsafe { Inode::from_raw((*self.parent()).inode) }
    }

    pub(crate) fn cookie(&self) -> &Cookie {
        // SAFETY: By the type invariant.
        unsafe { Cookie::from_raw((*self.parent()).cache_resources.cache_priv.cast()) }
    }
}

/// A window of read-ahead that has yet to be issued.
///
/// # Invariants
///
/// The request is valid, and its folios are locked.
pub(crate) struct ReadAhead(*const bindings::netfs_io_request);

impl ReadAhead {
    pub(crate) fn bytes(&self) -> Range<u64> {
        // SAFETY: By the type invariant.
        let (start, len) = unsafe { ((*self.0).start, (*self.0).len) };
        start..start.saturating_add(len)
    }

    pub(crate) fn inode(&self) -> &Inode {
        // SAFETY: By the type invariant.
        unsafe { Inode::from_raw((*self.0).inode) }
    }

    /// For each page, whether it has the mark that triggers the next window.
    fn marks(&self) -> impl Iterator<Item = bool> + '_ {
        // SAFETY: By the type invariant, and the offset is within the request.
        let mark = |offset| unsafe { bindings::larder_has_readahead_mark(self.0, offset) };
        self.bytes().step_by(PAGE_SIZE).map(mark)
    }

    /// Whether it runs ahead of a reader whom the kernel has found to be sequential.
    pub(crate) fn is_sequential(&self) -> bool {
        self.marks().next() == Some(true)
    }

    /// Whether the kernel means to follow it with another. After random advice it does not.
    pub(crate) fn has_successor(&self) -> bool {
        self.marks().any(|mark| mark)
    }

    /// The mount's `read_ahead_kb`, in bytes.
    pub(crate) fn limit(&self) -> u64 {
        // SAFETY: By the type invariant. A superblock keeps its device while it has inodes.
        unsafe { bindings::larder_readahead_limit(self.0) }
    }

    pub(crate) fn has_large_folios(&self) -> bool {
        // SAFETY: By the type invariant.
        unsafe { bindings::larder_has_large_folios(self.0) }
    }
}

/// What remains of a read.
pub(crate) struct ReadRequest<'a> {
    pub(crate) request: &'a Request,
    /// The size that netfs believes the file to have.
    pub(crate) file_size: u64,
}

impl ReadRequest<'_> {
    /// Whether this fills the page cache for a reader, rather than for a write or a directory.
    pub(crate) fn is_for_reader(&self) -> bool {
        matches!(
            self.request.origin(),
            bindings::NETFS_READAHEAD | bindings::NETFS_READPAGE
        )
    }

    /// The sizes of the remaining folios; none unless the read stands at the start of one. Two that
    /// netfs must not be cut between count as one.
    pub(crate) fn folio_sizes(&self) -> impl Iterator<Item = usize> + '_ {
        let mut slot = 0;
        // SAFETY: The parent's iterator is valid, and only our caller advances it.
        let mut queue = unsafe {
            bindings::larder_iter_folios(&raw const (*self.request.parent()).buffer.iter, &mut slot)
        };
        core::iter::from_fn(move || {
            // SAFETY: The part of the queue that has not been issued yet stays as it is.
            let size = unsafe { bindings::larder_folioq_step(&mut queue, &mut slot) };
            (size > 0).then_some(size)
        })
    }
}

/// Data offered to the cache. Dropping it reports success, whether it was stored or not.
pub(crate) struct WriteRequest {
    request: Request,
    span: Span,
}

// SAFETY: Netfs lets any thread read the folios and complete the write.
unsafe impl Send for WriteRequest {}

impl WriteRequest {
    /// The most that one request carries, which bounds the walk to a place in it.
    const MAX_LEN: usize = 8 << 20;

    pub(crate) fn request(&self) -> &Request {
        &self.request
    }

    /// Whether the data came from the server, with no local change in the request so far.
    pub(crate) fn is_fill(&self) -> bool {
        match self.request.origin() {
            bindings::NETFS_PGPRIV2_COPY_TO_CACHE => true,
            bindings::NETFS_WRITEBACK => {
                !self.request.has_flag(bindings::NETFS_RREQ_UPLOAD_TO_SERVER)
            }
            _ => false,
        }
    }

    /// Appends a copy of a part to `out`, which must have the capacity.
    pub(crate) fn copy_to(&self, offset: usize, len: usize, out: &mut KVVec<u8>) -> Result {
        self.span.copy_to(offset, len, out)
    }
}

impl Drop for WriteRequest {
    fn drop(&mut self) {
        let len = self.request.len() as isize;
        // SAFETY: The subrequest is in progress, and this is its one completion.
        unsafe { bindings::netfs_write_subrequest_terminated(self.request.0.cast(), len) }
    }
}

fn is_nfs(inode: &Inode) -> bool {
    inode.filesystem_magic() == bindings::NFS_SUPER_MAGIC as usize
}

struct Context<O: Operation> {
    operation: O,
    cursor: O::Cursor,
    leftovers: Leftovers,
}

/// Attaches `operation` to a netfs request, unless there is no memory.
///
/// # Safety
///
/// `resources` must be those of a `begin_operation` call, which returns what this returns.
pub(super) unsafe fn begin<O: Operation>(
    resources: *mut bindings::netfs_cache_resources,
    operation: O,
) -> bool {
    // SAFETY: By the function's requirements, the resources are ours to set up.
    let resources = unsafe { &mut *resources };
    if resources.cache_priv2.is_null() {
        let context = Context {
            operation,
            cursor: O::Cursor::default(),
            leftovers: Leftovers::new(),
        };
        let Ok(context) = KBox::new(context, gfp()) else {
            return false;
        };
        let ops: &'static bindings::larder_io_ops = &Callbacks::<O>::OPS;
        resources.cache_priv2 = KBox::into_raw(context).cast();
        resources.ops = &ops.netfs;
    }
    true
}

/// The functions are only for netfs to call, on resources set up by `begin::<O>`.
struct Callbacks<O>(PhantomData<O>);

impl<O: Operation> Callbacks<O> {
    const OPS: bindings::larder_io_ops = bindings::larder_io_ops {
        netfs: bindings::netfs_cache_ops {
            end_operation: Some(Self::end_callback),
            expand_readahead: Some(Self::expand_readahead_callback),
            prepare_read: Some(bindings::larder_prepare_read_thunk),
            read: Some(bindings::larder_read_thunk),
            prepare_write_subreq: Some(Self::prepare_write_subreq_callback),
            issue_write: Some(Self::issue_write_callback),
            prepare_write: Some(Self::prepare_write_callback),
            write: Some(Self::write_callback),
            // Which other operations there are depends on the kernel's version.
            // SAFETY: The members are optional function pointers, for which zero is `None`.
            ..unsafe { core::mem::zeroed() }
        },
        prepare_read: Some(Self::prepare_read_callback),
        read: Some(Self::read_callback),
    };

    /// # Safety
    ///
    /// `resources` must have been set up by `begin::<O>`, and not be ended during `'a`.
    unsafe fn operation<'a>(resources: *const bindings::netfs_cache_resources) -> &'a O {
        // SAFETY: By the function's requirements.
        unsafe { &(*(*resources).cache_priv2.cast::<Context<O>>()).operation }
    }

    /// # Safety
    ///
    /// As for `operation`, and the caller must be the one task that issues the request's reads.
    unsafe fn cursor<'a>(resources: *const bindings::netfs_cache_resources) -> &'a mut O::Cursor {
        // SAFETY: By the function's requirements.
        unsafe { &mut (*(*resources).cache_priv2.cast::<Context<O>>()).cursor }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn end_callback(resources: *mut bindings::netfs_cache_resources) {
        let _nofs = NoFs::enter();
        // SAFETY: Nothing uses the operation any more. Ending the access comes last, as it lets
        // the cache be withdrawn.
        unsafe {
            let context = (&raw mut (*resources).cache_priv2).replace(core::ptr::null_mut());
            drop(KBox::<Context<O>>::from_raw(context.cast()));
            bindings::larder_end_cookie_access((*resources).cache_priv.cast());
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn expand_readahead_callback(
        resources: *mut bindings::netfs_cache_resources,
        start: *mut u64,
        len: *mut u64,
        _file_size: u64,
    ) {
        let _nofs = NoFs::enter();
        // SAFETY: The resources are those of a read-ahead request, whose length is ours to raise.
        unsafe {
            let request = container_of!(resources, bindings::netfs_io_request, cache_resources);
            if let Some(end) = Self::operation(resources).widen(&ReadAhead(request)) {
                *len = end.saturating_sub(*start).max(*len);
            }
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn prepare_read_callback(
        subrequest: *mut bindings::netfs_io_subrequest,
        file_size: u64,
    ) -> bool {
        let _nofs = NoFs::enter();
        let request = &Request(subrequest);
        let parent = request.parent();
        // SAFETY: We are the issuing task, which holds the parent.
        let (operation, cursor) = unsafe {
            let resources = &raw const (*parent).cache_resources;
            (Self::operation(resources), Self::cursor(resources))
        };
        let decision = operation.prepare_read(cursor, &ReadRequest { request, file_size });
        let (Decision::Hit { len } | Decision::Miss { len, .. }) = decision;
        let len = len.max(1).min(request.len());
        // SAFETY: The subrequest has not been issued, so it and the stream's limit are ours.
        unsafe {
            (*subrequest).len = len;
            let Decision::Miss { store, .. } = decision else {
                return true;
            };
            let flags = &raw mut (*subrequest).flags;
            bindings::larder_assign_bit(bindings::NETFS_SREQ_COPY_TO_CACHE, flags, store);
            // NFS fetches every folio that a subrequest touches and splits at rsize by itself.
            // Were netfs to cut inside a large folio first, it would be fetched once per cut.
            if is_nfs(request.inode()) {
                (*parent).io_streams[0].sreq_max_len = len;
            }
        }
        false
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn read_callback(
        resources: *mut bindings::netfs_cache_resources,
        _offset: bindings::loff_t,
        iter: *mut bindings::iov_iter,
        done: bindings::netfs_io_terminated_t,
        done_data: *mut c_void,
    ) {
        let _nofs = NoFs::enter();
        // SAFETY: We are the issuing task, which holds the request even after the completion.
        // Until then its locked folios keep the inode alive.
        unsafe {
            let leftovers = &(*(*resources).cache_priv2.cast::<Context<O>>()).leftovers;
            let request = container_of!(resources, bindings::netfs_io_request, cache_resources);
            // NFS marks what it fetches itself. 9p's file locks would overlook a locked folio.
            let usable_while_locked = is_nfs(Inode::from_raw((*request).inode));
            let folios = Folios::from_raw(iter, done, done_data, leftovers, usable_while_locked);
            Self::operation(resources).read(Self::cursor(resources), folios);
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn prepare_write_subreq_callback(
        subrequest: *mut bindings::netfs_io_subrequest,
    ) {
        // SAFETY: The subrequest is being set up, and its stream's limits are ours to set.
        unsafe {
            let streams = &raw mut (*(*subrequest).rreq).io_streams;
            let stream = streams.cast::<bindings::netfs_io_stream>();
            (*stream.add((*subrequest).stream_nr.into())).sreq_max_len = WriteRequest::MAX_LEN;
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn issue_write_callback(subrequest: *mut bindings::netfs_io_subrequest) {
        let _nofs = NoFs::enter();
        // SAFETY: Netfs keeps the folios until the completion, and the issuing task holds the
        // parent even after it.
        let (operation, span) = unsafe {
            let operation = Self::operation(&raw const (*(*subrequest).rreq).cache_resources);
            (operation, Span::from_raw(&raw const (*subrequest).io_iter))
        };
        let request = Request(subrequest);
        operation.write(WriteRequest { request, span });
    }

    extern "C" fn prepare_write_callback(
        _resources: *mut bindings::netfs_cache_resources,
        _offset: *mut bindings::loff_t,
        _len: *mut usize,
        _max_len: usize,
        _file_size: bindings::loff_t,
        _unallocated: bool,
    ) -> c_int {
        0
    }

    /// Only Ceph's writeback comes this way, with locally modified data.
    ///
    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn write_callback(
        resources: *mut bindings::netfs_cache_resources,
        _offset: bindings::loff_t,
        iter: *mut bindings::iov_iter,
        done: bindings::netfs_io_terminated_t,
        done_data: *mut c_void,
    ) -> c_int {
        let _nofs = NoFs::enter();
        // SAFETY: The operation is open until the completion, which comes last.
        unsafe {
            let cookie = Cookie::from_raw((*resources).cache_priv.cast());
            Self::operation(resources).overwritten(cookie);
            if let Some(done) = done {
                done(done_data, bindings::larder_iter_count(iter) as isize);
            }
        }
        0
    }
}
