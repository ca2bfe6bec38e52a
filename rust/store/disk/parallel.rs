// SPDX-License-Identifier: GPL-2.0

//! Lets the writer do several things at once, each on a worker.

use super::{Disk, Job, Task};
use crate::platform::prelude::*;
use crate::store::memory::collect;

struct Outcomes<R> {
    results: Vec<Result<R>>,
    missing: usize,
}

struct Completion<R> {
    outcomes: Mutex<Outcomes<R>>,
    complete: Condvar,
}

struct Work<T, R> {
    input: T,
    function: fn(T) -> Result<R>,
    index: usize,
    completion: Arc<Completion<R>>,
}

impl<T, R> Work<T, R> {
    fn run(self) {
        let result = (self.function)(self.input);
        let mut outcomes = self.completion.outcomes.lock();
        if let Some(place) = outcomes.results.get_mut(self.index) {
            *place = result;
        }
        outcomes.missing -= 1;
        if outcomes.missing == 0 {
            self.completion.complete.notify_all();
        }
    }
}

impl<T: Send + 'static, R: Send + 'static> Job for Work<T, R> {
    type Pages = ();

    fn resume(task: Task<Self>, _: Result) {
        task.into_parts().0.run();
    }
}

/// Calls `function` with all the inputs at once, and returns the results in their order. By then
/// the inputs have been dropped.
pub(crate) fn map<T: Send + 'static, R: Send + 'static>(
    disk: &impl Disk,
    inputs: Vec<T>,
    function: fn(T) -> Result<R>,
) -> Result<Vec<Result<R>>, AllocError> {
    let count = inputs.len();
    let results = collect((0..count).map(|_| Err(EAGAIN)))?;
    let completion = new_arc(Completion {
        outcomes: new_mutex!(Outcomes {
            results,
            missing: count
        })?,
        complete: Condvar::new()?,
    })?;
    for (index, input) in inputs.into_iter().enumerate() {
        let work = Work {
            input,
            function,
            index,
            completion: completion.clone(),
        };
        // This thread would only wait, so it does the last itself.
        if index + 1 == count {
            work.run();
            break;
        }
        match Task::new(work, ()) {
            Ok(task) => disk.defer_for_writer(task),
            Err((work, ())) => work.run(),
        }
    }
    let mut outcomes = completion.outcomes.lock();
    while outcomes.missing > 0 {
        outcomes = completion.complete.wait(outcomes);
    }
    Ok(core::mem::take(&mut outcomes.results))
}
