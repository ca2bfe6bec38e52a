// SPDX-License-Identifier: GPL-2.0

//! Which segment files the store counts on, and which of those have gone.
//!
//! A cache can have millions, so none is held open or looked for. The kernel reports each name that
//! leaves the directory instead.

use crate::{
    store::format::FileName,
    sys::{errno::ESTALE, memory::gfp, removals::NameHandler, series::prelude::*},
};
use core::ops::Range;
use kernel::{
    new_mutex,
    sync::{Arc, Mutex},
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Unused,
    Present,
    /// Removed or replaced by something else, and the store has yet to hear of it.
    Lost,
}

struct State {
    by_number: KVVec<Status>,
    /// Spares [`SegmentFiles::take_lost`] its search.
    is_any_lost: bool,
}

#[pin_data]
pub(super) struct SegmentFiles {
    /// Taken inside the directory's lock, and so never held across an operation on a file.
    #[pin]
    state: Mutex<State>,
}

impl SegmentFiles {
    pub(super) fn new() -> Result<Arc<Self>> {
        let state = State {
            by_number: KVVec::new(),
            is_any_lost: false,
        };
        Arc::pin_init(pin_init!(Self { state <- new_mutex!(state) }), gfp())
    }

    /// Counts on a file from now on. Fails with `ESTALE` if it is lost.
    pub(super) fn add(&self, number: u32) -> Result {
        let by_number = &mut self.state.lock().by_number;
        let missing = (number as usize + 1).saturating_sub(by_number.len());
        by_number.extend_with(missing, Status::Unused, gfp())?;
        let status = by_number.get_mut(number as usize);
        *status.filter(|it| **it != Status::Lost).ok_or(ESTALE)? = Status::Present;
        Ok(())
    }

    /// Stops counting on a file, and returns whether it was present.
    pub(super) fn forget(&self, number: u32) -> bool {
        let by_number = &mut self.state.lock().by_number;
        (by_number.get_mut(number as usize))
            .is_some_and(|status| core::mem::replace(status, Status::Unused) == Status::Present)
    }

    /// Notes that the files with these numbers have gone.
    pub(super) fn lose(&self, numbers: Range<u32>) {
        let state = &mut *self.state.lock();
        let all = state.by_number.iter_mut();
        for status in all.skip(numbers.start as usize).take(numbers.len()) {
            if *status == Status::Present {
                (*status, state.is_any_lost) = (Status::Lost, true);
            }
        }
    }

    /// Forgets the lost files, and returns their numbers in order.
    pub(super) fn take_lost(&self) -> Result<KVVec<u32>> {
        let (state, mut lost) = (&mut *self.state.lock(), KVVec::new());
        if state.is_any_lost {
            for (number, status) in (0..).zip(state.by_number.iter()) {
                if *status == Status::Lost {
                    lost.push(number, gfp())?;
                }
            }
            let all = state.by_number.iter_mut().filter(|it| **it == Status::Lost);
            all.for_each(|status| *status = Status::Unused);
            state.is_any_lost = false;
        }
        Ok(lost)
    }
}

impl NameHandler for SegmentFiles {
    fn name_lost(&self, name: &[u8]) {
        if let Some(FileName::Segment(number)) = FileName::parse(name) {
            self.lose(number..number + 1);
        }
    }
}

#[cfg(larder_kunit)]
#[kunit_tests(larder_segment_files)]
mod tests {
    use super::*;

    #[test]
    fn only_files_in_use_are_lost_and_only_once() -> Result {
        let (files, last) = (SegmentFiles::new()?, FileName::MAX_SEGMENTS - 1);
        [1, 2, 3, last].into_iter().try_for_each(|n| files.add(n))?;
        assert!(files.forget(2));
        for name in ["segment-0000003", "segment-0000002", "segment-0000009", "x"] {
            files.name_lost(name.as_bytes());
        }
        assert_eq!(files.add(3), Err(ESTALE));
        assert_eq!(*files.take_lost()?, [3]);
        assert!(files.take_lost()?.is_empty());
        files.add(3)?;
        files.lose(0..FileName::MAX_SEGMENTS);
        assert_eq!(*files.take_lost()?, [1, 3, last]);
        Ok(())
    }
}
