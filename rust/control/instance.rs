// SPDX-License-Identifier: GPL-2.0

//! One run of the cache, from the write to `dir` that starts it to the one that stops it.
//!
//! Reading the index of a large cache takes minutes, so the thread `larder-start` does it. The
//! caller waits only long enough to hear of a refusal, and to find a small cache running.

use super::{
    config::Config,
    current::Current,
    plan::{find_location, Plan},
    running::Running,
};
use crate::{
    disk::{CacheDir, LocalDisk},
    store::{Progress, Store},
    sys::{
        errno::EPROTO,
        fscache::{self, Claim},
        last_error::{explain, Explanation, LastError},
        memory::gfp,
        power::{Notifier, Sleeper},
        thread::{now, Latch, Thread, SECOND},
    },
};
use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{Arc, CondVar, CondVarTimeoutResult, Mutex},
    time::msecs_to_jiffies,
};

/// A start returns after this long, once the superblock has been read. That leaves its caller time
/// to finish within two seconds.
const CALLER_PATIENCE: u64 = 18 * SECOND / 10;
/// A disk that does not answer keeps the machine awake no longer than this.
const SUSPEND_PATIENCE_MILLISECONDS: u32 = 10_000;

#[derive(Default)]
struct State {
    /// From the caller's checks until the start has ended. The thread takes the claim at once.
    plan: Option<Arc<Plan>>,
    claim: Option<Claim>,
    /// While the thread uses the disk.
    attempt: Option<Arc<Progress>>,
    is_asleep: bool,
    is_stopping: bool,
    outcome: Option<Result<Running, Explanation>>,
}

/// What the thread shares with those who wait for it or interrupt it.
#[pin_data]
struct Starter {
    current: Arc<Current>,
    #[pin]
    state: Mutex<State>,
    #[pin]
    changed: CondVar,
    /// Opens once the superblock has been read, or the caller should stop waiting for that.
    #[pin]
    opened: Latch,
    #[pin]
    ended: Latch,
}

/// Logs why a start has failed, keeps that for reports, and returns the words for its caller.
fn report_failure(current: &Current, config: &Config, cause: Explanation) -> Explanation {
    let failure = explain!(cause.error(), "cannot start: {cause}").logged();
    current.fail_start(config.dir, cause);
    failure
}

fn explain_failure(plan: &Plan, last_error: &LastError, error: Error) -> Explanation {
    if error != EPROTO {
        return last_error.explain(error);
    }
    let dir = plan.config.dir.as_str();
    explain!(
        error,
        "the cache in {dir} has a newer format than this module; upgrade the module or use another directory"
    )
}

impl Starter {
    fn run(&self) {
        let Some((plan, claim)) = self.wait_for_plan() else {
            return;
        };
        let outcome = self.bring_up(&plan, claim);
        // The plan holds the filesystem, which may be unmounted as soon as a failure shows.
        let (mut state, config) = (self.state.lock(), plan.config);
        state.plan = None;
        drop(plan);
        state.outcome = Some(outcome.map_err(|cause| match state.is_stopping {
            true => cause,
            false => report_failure(&self.current, &config, cause),
        }));
        drop(state);
        self.changed.notify_all();
        self.opened.open();
        self.ended.open();
    }

    fn wait_for_plan(&self) -> Option<(Arc<Plan>, Claim)> {
        let mut state = self.state.lock();
        while state.plan.is_none() && !state.is_stopping {
            _ = self.changed.wait_interruptible(&mut state);
        }
        state.plan.clone().zip(state.claim.take())
    }

    /// A suspend cancels the reading of the index, which begins again after it. The backend stays
    /// registered meanwhile, so it misses no change.
    fn bring_up(&self, plan: &Plan, claim: Claim) -> Result<Running, Explanation> {
        let mut running = Running::register(plan, claim, &self.current)?;
        let last_error = LastError::new()?;
        loop {
            let progress = self.begin_attempt()?;
            let result = self.attempt(plan, &last_error, &progress, &mut running);
            self.state.lock().attempt = None;
            self.changed.notify_all();
            match result {
                Err(cause) if cause.error() == EINTR => (),
                result => return result.map(|()| running),
            }
        }
    }

    /// Waits until the machine is awake. Fails with `EINTR` if the cache is to stop.
    fn begin_attempt(&self) -> Result<Arc<Progress>> {
        let progress = Arc::new(Progress::new(), gfp())?;
        let mut state = self.state.lock();
        while state.is_asleep && !state.is_stopping {
            _ = self.changed.wait_interruptible(&mut state);
        }
        if state.is_stopping {
            return Err(EINTR);
        }
        state.attempt = Some(progress.clone());
        self.current.set_progress(progress.clone());
        Ok(progress)
    }

    fn attempt(
        &self,
        plan: &Plan,
        last_error: &Arc<LastError>,
        progress: &Progress,
        running: &mut Running,
    ) -> Result<(), Explanation> {
        let (dir, credentials) = (&plan.config.dir, plan.credentials.clone());
        let with_cause = |error| explain_failure(plan, last_error, error);
        let cache_dir = CacheDir::open(dir.as_cstr(), &plan.location, credentials, last_error);
        let disk = LocalDisk::new(cache_dir.map_err(with_cause)?)?;
        let opening =
            Store::open(disk, plan.settings, fscache::count_culled).map_err(with_cause)?;
        self.opened.open();
        let writer = opening.recover(progress).map_err(with_cause)?;
        Ok(running.serve(plan, writer)?)
    }

    fn interrupt(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        if let Some(attempt) =
            (state.attempt.as_ref()).filter(|_| state.is_asleep || state.is_stopping)
        {
            attempt.cancel();
        }
        self.changed.notify_all();
    }

    fn wait_until_quiet(&self) {
        let mut state = self.state.lock();
        if state.attempt.is_some() {
            pr_info!("interrupting the start for a suspend; it begins again afterwards\n");
        }
        let mut left = msecs_to_jiffies(SUSPEND_PATIENCE_MILLISECONDS);
        while state.attempt.is_some() {
            match self.changed.wait_interruptible_timeout(&mut state, left) {
                CondVarTimeoutResult::Woken { jiffies } => left = jiffies,
                _ => return,
            }
        }
    }
}

impl Sleeper for Starter {
    fn set_asleep(&self, asleep: bool) {
        self.interrupt(|state| state.is_asleep = asleep);
        if asleep {
            // A caller that still waited could not be frozen.
            self.opened.open();
            self.wait_until_quiet();
        }
        self.current.inspect(|_, cache| {
            if let Some(cache) = cache {
                cache.store.set_suspended(asleep);
            }
        });
    }
}

/// A cache that is starting or running. Dropping it stops the cache, or cancels its start.
pub(super) struct Instance {
    starter: Arc<Starter>,
    thread: Option<Thread>,
    notifier: Option<Notifier<Starter>>,
    running: Option<Running>,
}

impl Instance {
    /// Starts the cache in `config.dir`. It may still be starting on return.
    pub(super) fn start(config: &Config, current: &Arc<Current>) -> Result<Self, Explanation> {
        let deadline = now() + CALLER_PATIENCE;
        current.begin_start(config);
        let mut this = Self::launch(config, current)
            .map_err(|cause| report_failure(current, config, cause))?;
        // A caller that is killed leaves the start to go on by itself.
        this.starter.opened.wait(None);
        (this.starter.ended).wait(Some(deadline.saturating_sub(now())));
        this.poll()?;
        Ok(this)
    }

    fn launch(config: &Config, current: &Arc<Current>) -> Result<Self, Explanation> {
        let starter = pin_init!(Starter {
            current: current.clone(),
            state <- new_mutex!(State::default()),
            changed <- new_condvar!(),
            opened <- Latch::new(),
            ended <- Latch::new(),
        });
        let starter = Arc::pin_init(starter, gfp())?;
        let mut this = Self {
            notifier: Some(Notifier::register(starter.clone())?),
            starter: starter.clone(),
            thread: None,
            running: None,
        };
        // Before anything that waits for the disk, as a task that has been killed can make no thread.
        this.thread = Some(Thread::spawn(c"larder-start", move || starter.run())?);
        let (plan, claim) = Plan::new(config)?;
        (this.starter).interrupt(|state| (state.plan, state.claim) = (Some(plan), Some(claim)));
        Ok(this)
    }

    /// Takes note if the start has ended. After a failure, all that is left to do is to drop this.
    pub(super) fn poll(&mut self) -> Result<(), Explanation> {
        let outcome = self.starter.state.lock().outcome.take();
        if let Some(outcome) = outcome {
            self.thread = None;
            self.running = Some(outcome?);
        }
        Ok(())
    }

    /// The cache, if [`Self::poll`] has seen its start succeed.
    pub(super) fn running(&self) -> Option<&Running> {
        self.running.as_ref()
    }

    /// Waits until the start has ended, or until a signal comes.
    pub(super) fn wait(&self) -> Result {
        let mut state = self.starter.state.lock();
        while state.plan.is_some() {
            if self.starter.changed.wait_interruptible(&mut state) {
                return Err(ERESTARTSYS);
            }
        }
        Ok(())
    }

    /// Whether `dir` has come to name another directory, as when a disk is mounted on it.
    pub(super) fn must_move(&self, config: &Config) -> Result<bool, Explanation> {
        let location = find_location(config)
            .map_err(|cause| explain!(cause.error(), "cannot start: {cause}").logged())?;
        let state = self.starter.state.lock();
        let finished = state.outcome.as_ref().and_then(|it| it.as_ref().ok());
        Ok(match (&state.plan, self.running.as_ref().or(finished)) {
            (Some(plan), _) => !plan.location.is(&location),
            (None, Some(running)) => running.must_move(config, &location),
            (None, None) => true,
        })
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.starter.current.cancel_start();
        self.starter.interrupt(|state| state.is_stopping = true);
        self.thread = None;
        self.notifier = None;
        _ = self.poll();
        self.running = None;
        self.starter.current.end_transition();
    }
}
