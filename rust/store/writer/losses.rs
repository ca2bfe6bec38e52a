// SPDX-License-Identifier: GPL-2.0

//! Carrying on when something else has removed the cache's files.

use super::Writer;
use crate::platform::{cond_resched, prelude::*};
use crate::store::{disk::Disk, format::FileName};

impl<D: Disk> Writer<D> {
    /// Has the disk put back what it can, and forgets the data that it cannot.
    pub(super) fn recover_losses(&mut self) -> Result {
        // Lost segments go even if this fails, as it may need their space.
        let restored = self.store.disk.restore();
        let lost = self.store.disk.take_lost_segments()?;
        let Some(&first) = lost.first() else {
            return restored;
        };
        let bytes = self.forget_segments(&lost);
        pr_warn!(
            "segment files were removed or replaced ({}, from {} on); {} KiB will be fetched again\n",
            lost.len(),
            format_args!("{}", FileName::Segment(first)),
            bytes >> 10
        );
        // Their names may lead to other files now.
        let deleted = self.delete_spares(0).and_then(|()| self.measure());
        self.publish();
        // Another try has their space, and notes its own cause if it fails.
        restored.or_else(|_| self.store.disk.restore()).and(deleted)
    }

    /// Makes spares of the segment files with these numbers, and returns the bytes that they held.
    fn forget_segments(&mut self, files: &[u32]) -> u64 {
        let (store, mut bytes) = (self.store.clone(), 0);
        let numbers = store.segments.lock().numbers();
        for segment in numbers.filter_map(|number| store.segment(number)) {
            let file = segment.file_number();
            if file.is_some_and(|file| files.binary_search(&file).is_ok()) {
                store.health.writer_is_working();
                store.log.lock().abandon(&segment);
                for member in segment.members() {
                    bytes += store.forget_member(member, segment.number, 0);
                    cond_resched();
                }
                self.release_segment(&segment);
            }
        }
        bytes
    }
}
