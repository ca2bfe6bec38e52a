// SPDX-License-Identifier: GPL-2.0

//! Jobs that move between their caller, a workqueue and asynchronous direct reads.

use super::{
    bindings,
    errno::ENODATA,
    file::File,
    folios::Folios,
    leftovers::Leftover,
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

    /// Does what need not delay the disk. It is called once the transfers have been started.
    fn while_transferring(&mut self) {}

    /// Called when all transfers have succeeded, perhaps in an interrupt, so it must be brief and
    /// not sleep. If it returns true the pages are dropped at once, and the job is not resumed.
    fn finish_at_once(&mut self, _pages: &mut Self::Pages) -> bool {
        false
    }

    /// Continues on a worker, with the outcome of the transfers if there were any.
    fn resume(task: Task<Self>, transferred: Result);
}

/// A part of a file to read into a part of the pages.
#[repr(C)]
pub(crate) struct Transfer<F> {
    /// This and `header` are set when it is started.
    iocb: MaybeUninit<bindings::kiocb>,
    header: *mut Header,
    pub(crate) file: Arc<F>,
    pub(crate) position: u64,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

impl<F> Transfer<F> {
    pub(crate) fn new(file: Arc<F>, position: u64, offset: usize, len: usize) -> Self {
        Self {
            iocb: MaybeUninit::uninit(),
            header: core::ptr::null_mut(),
            file,
            position,
            offset,
            len,
        }
    }
}

/// What the completion of a transfer, which may run in an interrupt, needs of its task.
#[repr(C)]
struct Header {
    work: MaybeUninit<bindings::work_struct>,
    queue: *mut bindings::workqueue_struct,
    run: bindings::work_func_t,
    /// Returns true if it has disposed of the task.
    finish_at_once: Option<unsafe fn(*mut Header) -> bool>,
    /// Transfers under way, and one for the submitter.
    pending: Atomic<usize>,
    errno: Atomic<i32>,
}

#[repr(C)]
struct Inner<J: Job> {
    header: Header,
    leftover: Leftover,
    transfers: KVVec<Transfer<File>>,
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
            finish_at_once: None,
            pending: Atomic::new(0),
            errno: Atomic::new(0),
        };
        Ok(Self(KBox::write(
            place,
            Inner {
                header,
                leftover: Leftover::new(Self::free_without_pages),
                transfers: KVVec::new(),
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
    fn launch(
        mut self,
        queue: &Queue,
        finish_at_once: Option<unsafe fn(*mut Header) -> bool>,
    ) -> *mut Inner<J> {
        self.0.header.finish_at_once = finish_at_once;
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
        task.0.transfers.clear();
        let result = kernel::error::to_result(task.0.header.errno.load(Relaxed));
        J::resume(task, result);
    }

    /// # Safety
    ///
    /// `leftover` must be that of a leaked `Task<J>` whose pages have been moved out.
    unsafe fn free_without_pages(leftover: *mut Leftover) {
        // SAFETY: By the function's requirements the box is ours. Forgetting the pages keeps them
        // from being dropped twice.
        let inner = unsafe { KBox::from_raw(kernel::container_of!(leftover, Inner<J>, leftover)) };
        core::mem::forget(KBox::into_inner(inner).pages);
    }
}

impl<J: Job<Pages = Folios>> Task<J> {
    /// # Safety
    ///
    /// `header` must be that of a launched `Task<J>` with nothing pending.
    unsafe fn finish_at_once(header: *mut Header) -> bool {
        let inner = header.cast::<Inner<J>>();
        // SAFETY: The header is the first field of the leaked box, which is ours. Once the pages
        // are moved out, only `free_without_pages` touches it.
        unsafe {
            let finished = (*inner).job.finish_at_once(&mut (*inner).pages);
            if finished {
                let pages = (&raw const (*inner).pages).read();
                pages.end_leaving(&raw mut (*inner).leftover);
            }
            finished
        }
    }
}

/// Gives up one pending count. After the last, the task is finished or queued.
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
        if (*header).pending.fetch_sub(1, Full) != 1 {
            return;
        }
        let finish = (*header).finish_at_once;
        if (*header).errno.load(Relaxed) != 0 || !finish.is_some_and(|finish| finish(header)) {
            bindings::larder_work_queue((*header).queue, header.cast(), (*header).run);
        }
    }
}

/// # Safety
///
/// `iocb` must be that of a started `Transfer<File>`, which this completes.
unsafe extern "C" fn complete_callback(iocb: *mut bindings::kiocb, result: c_long) {
    let transfer = iocb.cast::<Transfer<File>>();
    // SAFETY: The `kiocb` is the first field of the transfer, which owns a pending count.
    unsafe {
        let result = super::file::to_count(result)
            .and_then(|count| (count == (*transfer).len).then_some(()).ok_or(ENODATA));
        finish_one((*transfer).header, result);
    }
}

/// # Safety
///
/// `transfer` and `pages` must belong to the launched task of `header`, and the caller must own one
/// of its counts. A transfer is started only once.
unsafe fn start(header: *mut Header, transfer: *mut Transfer<File>, pages: &Folios, nowait: bool) {
    // SAFETY: The added count keeps the transfer, its file and the pages untouched until the one
    // completion, and the caller's keeps them alive here.
    unsafe {
        let (iocb, file) = (transfer.cast::<bindings::kiocb>(), &(*transfer).file);
        let mut iter = pages.span.part((*transfer).offset, (*transfer).len);
        bindings::larder_kiocb_init(iocb, file.as_raw(), (*transfer).position as i64, nowait);
        (*iocb).ki_complete = Some(complete_callback);
        (*transfer).header = header;
        (*header).pending.add(1, Relaxed);
        // Such a disk, like dm-crypt, would fail the read as unsupported.
        let result = if nowait && !bindings::larder_disk_takes_nowait(file.as_raw()) {
            EAGAIN.to_errno() as isize
        } else {
            let read = || bindings::vfs_iocb_iter_read(file.as_raw(), iocb, &mut iter);
            file.credentials.apply(read)
        };
        if result > 0 {
            _ = file.drop_pages((*transfer).position as i64, (*transfer).len, false);
        }
        if result != -(bindings::EIOCBQUEUED as isize) {
            complete_callback(iocb, result);
        }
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
        unsafe { finish_one(task.launch(self, None).cast(), Ok(())) }
    }

    /// Starts the transfers, and finishes or resumes `task` after the last. With `nowait`, a
    /// transfer fails rather than wait for a lock. The job must keep this queue alive.
    pub(crate) fn transfer<J: Job<Pages = Folios>>(
        &self,
        mut task: Task<J>,
        transfers: KVVec<Transfer<File>>,
        nowait: bool,
    ) {
        task.0.transfers = transfers;
        let inner = task.launch(self, Some(Task::<J>::finish_at_once));
        // SAFETY: The count from `launch` keeps the task alive and in our hands until we give it
        // up. Meanwhile completions touch only the header and their own transfer.
        unsafe {
            let (first, count) = ((*inner).transfers.as_mut_ptr(), (*inner).transfers.len());
            for index in 0..count {
                start(inner.cast(), first.add(index), &(*inner).pages, nowait);
            }
            bindings::larder_flush_plug();
            (*inner).job.while_transferring();
            finish_one(inner.cast(), Ok(()));
        }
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
