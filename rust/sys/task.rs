// SPDX-License-Identifier: GPL-2.0

//! Jobs that move between their caller, a workqueue and asynchronous direct reads.

use super::{
    bindings,
    errno::ENODATA,
    file::File,
    folios::Folios,
    memory::{gfp, NoFs},
};
use core::{mem::MaybeUninit, ptr::NonNull};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc,
    },
};

/// Work that fills some pages, in steps.
pub(crate) trait Job: Send + Sized + 'static {
    type Pages: Send;

    /// Continues on a worker, with the outcome of the transfers if there were any.
    fn resume(task: Task<Self>, transferred: Result);
}

/// A part of a file to read into a part of the pages.
pub(crate) struct Transfer<F> {
    pub(crate) file: Arc<F>,
    pub(crate) position: u64,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

/// What the completion of a transfer, which may run in an interrupt, needs of its task.
#[repr(C)]
struct Header {
    work: MaybeUninit<bindings::work_struct>,
    queue: *mut bindings::workqueue_struct,
    run: bindings::work_func_t,
    /// Transfers under way, and one for the submitter.
    pending: Atomic<usize>,
    errno: Atomic<i32>,
}

#[repr(C)]
struct Request {
    iocb: MaybeUninit<bindings::kiocb>,
    header: *mut Header,
    transfer: Transfer<File>,
}

#[repr(C)]
struct Inner<J: Job> {
    header: Header,
    requests: KVec<Request>,
    job: J,
    pages: J::Pages,
}

/// A job and its pages, with the memory that handing them to a [`Queue`] needs.
pub(crate) struct Task<J: Job>(KBox<Inner<J>>);

impl<J: Job> Task<J> {
    /// Gives the arguments back if there is no memory.
    pub(crate) fn new(job: J, pages: J::Pages) -> Result<Self, (J, J::Pages)> {
        let Ok(place) = KBox::new_uninit(gfp()) else {
            return Err((job, pages));
        };
        let header = Header {
            work: MaybeUninit::uninit(),
            queue: core::ptr::null_mut(),
            run: Some(Self::run_callback),
            pending: Atomic::new(0),
            errno: Atomic::new(0),
        };
        Ok(Self(KBox::write(
            place,
            Inner {
                header,
                requests: KVec::new(),
                job,
                pages,
            },
        )))
    }

    pub(crate) fn parts(&mut self) -> (&mut J, &mut J::Pages) {
        let inner = &mut *self.0;
        (&mut inner.job, &mut inner.pages)
    }

    pub(crate) fn into_parts(self) -> (J, J::Pages) {
        let inner = KBox::into_inner(self.0);
        (inner.job, inner.pages)
    }

    /// Leaks the task with one count pending, which the caller must give to `finish_one`.
    fn launch(mut self, queue: &Queue) -> *mut Inner<J> {
        self.0.header.queue = queue.0.as_ptr();
        self.0.header.pending = Atomic::new(1);
        self.0.header.errno = Atomic::new(0);
        KBox::into_raw(self.0)
    }

    /// # Safety
    ///
    /// `work` must be that of a launched `Task<J>` with nothing pending.
    unsafe extern "C" fn run_callback(work: *mut bindings::work_struct) {
        let _nofs = NoFs::enter();
        // SAFETY: The work is the first field of the leaked box, which is now ours again.
        let mut task = Self(unsafe { KBox::from_raw(work.cast()) });
        task.0.requests.clear();
        let result = kernel::error::to_result(task.0.header.errno.load(Relaxed));
        J::resume(task, result);
    }
}

/// Gives up one pending count, and queues the task after the last.
///
/// # Safety
///
/// `header` must be that of a launched task, and the caller must own one of its counts.
unsafe fn finish_one(header: *mut Header, result: Result) {
    // SAFETY: The count keeps the task alive, and after the last one nobody else touches it.
    // The queue is alive, as `Queue::drop` demands of its owner.
    unsafe {
        if let Err(error) = result {
            (*header).errno.store(error.to_errno(), Relaxed);
        }
        if (*header).pending.fetch_sub(1, Full) == 1 {
            bindings::larder_work_queue((*header).queue, header.cast(), (*header).run);
        }
    }
}

/// # Safety
///
/// `iocb` must be that of a submitted `Request`, which this completes.
unsafe extern "C" fn complete_callback(iocb: *mut bindings::kiocb, result: c_long) {
    let request = iocb.cast::<Request>();
    // SAFETY: The `kiocb` is the first field of the request, which owns a pending count.
    unsafe {
        let result = super::file::to_count(result).and_then(|count| {
            (count == (*request).transfer.len)
                .then_some(())
                .ok_or(ENODATA)
        });
        finish_one((*request).header, result);
    }
}

/// A workqueue that makes progress under memory pressure.
///
/// # Invariants
///
/// The pointer is an owned workqueue.
pub(crate) struct Queue(NonNull<bindings::workqueue_struct>);

// SAFETY: A workqueue can be used and destroyed from any thread.
unsafe impl Send for Queue {}
// SAFETY: Workqueues lock for themselves.
unsafe impl Sync for Queue {}

impl Queue {
    pub(crate) fn new(name: &CStr) -> Result<Self> {
        // SAFETY: `name` is a C string, which is copied.
        let queue = unsafe { bindings::larder_workqueue_alloc(name.as_char_ptr()) };
        NonNull::new(queue).map(Self).ok_or(ENOMEM)
    }

    /// Resumes `task` on a worker.
    pub(crate) fn defer<J: Job>(&self, task: Task<J>) {
        // SAFETY: `launch` gives us the count, and the header is the task's first field.
        unsafe { finish_one(task.launch(self).cast(), Ok(())) }
    }

    /// Starts the transfers, and resumes `task` on a worker after the last. With `nowait`, a
    /// transfer fails rather than wait for a lock. The job must keep this queue alive.
    pub(crate) fn transfer<J: Job<Pages = Folios>>(
        &self,
        task: Task<J>,
        transfers: KVec<Transfer<File>>,
        nowait: bool,
    ) {
        let inner = task.launch(self);
        let header = inner.cast::<Header>();
        // SAFETY: Our count keeps the task alive and off the queue, and completions touch only
        // the header and their own request.
        let (requests, pages) = unsafe { (&mut (*inner).requests, &(*inner).pages) };
        // All the room comes first, so that no request moves once it is submitted.
        let reserved = requests.reserve(transfers.len(), gfp());
        for transfer in transfers {
            let mut iter = pages.span.part(transfer.offset, transfer.len);
            let request = requests.spare_capacity_mut().as_mut_ptr().cast::<Request>();
            let iocb = MaybeUninit::uninit();
            if requests
                .push_within_capacity(Request {
                    iocb,
                    header,
                    transfer,
                })
                .is_err()
            {
                break;
            }
            // SAFETY: `request` is the element just pushed. It, its file and the pages belong to
            // the task, which the added count keeps untouched until the one completion.
            unsafe {
                let (iocb, transfer) = (request.cast::<bindings::kiocb>(), &(*request).transfer);
                let file = transfer.file.as_raw();
                bindings::larder_kiocb_init(iocb, file, transfer.position as i64, nowait);
                (*iocb).ki_complete = Some(complete_callback);
                (*header).pending.add(1, Relaxed);
                let credentials = &transfer.file.credentials;
                // Such a disk, like dm-crypt, would fail the read as unsupported.
                let result = if nowait && !bindings::larder_disk_takes_nowait(file) {
                    EAGAIN.to_errno() as isize
                } else {
                    credentials.apply(|| bindings::vfs_iocb_iter_read(file, iocb, &mut iter))
                };
                if result != -(bindings::EIOCBQUEUED as isize) {
                    complete_callback(iocb, result);
                }
            }
        }
        // SAFETY: This gives up the count from `launch`.
        unsafe { finish_one(header, reserved.map_err(Error::from)) }
    }

    /// Waits for the tasks that are queued or running.
    pub(crate) fn drain(&self) {
        // SAFETY: By the type invariant, the queue is valid.
        unsafe { bindings::drain_workqueue(self.0.as_ptr()) }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the queue is ours. Jobs with transfers under way keep it
        // alive, and this waits for the rest.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) }
    }
}
