// SPDX-License-Identifier: GPL-2.0

//! Jobs that move between their caller and a disk's workers.

use super::error::Result;
use std::sync::Arc;

/// Work that fills some pages, in steps.
pub(crate) trait Job: Send + Sized + 'static {
    type Pages: Send;

    /// Does what need not delay the disk. It is called once the transfers have been started.
    fn while_transferring(&mut self) {}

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

impl<F> Transfer<F> {
    pub(crate) fn new(file: Arc<F>, position: u64, offset: usize, len: usize) -> Self {
        Self {
            file,
            position,
            offset,
            len,
        }
    }
}

/// A job and its pages.
pub(crate) struct Task<J: Job>(J, J::Pages);

impl<J: Job> Task<J> {
    pub(crate) fn new(job: J, pages: J::Pages) -> Result<Self, (J, J::Pages)> {
        Ok(Self(job, pages))
    }

    pub(crate) fn parts(&mut self) -> (&mut J, &mut J::Pages) {
        (&mut self.0, &mut self.1)
    }

    pub(crate) fn into_parts(self) -> (J, J::Pages) {
        (self.0, self.1)
    }
}
