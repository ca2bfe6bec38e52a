// SPDX-License-Identifier: GPL-2.0

//! What the administrator sees: parameters, reports and requests.

mod config;
mod current;
mod files;
mod instance;
mod pins;
mod plan;
pub(crate) mod report;
mod requests;
mod running;
mod settings;
mod verify;
mod volumes;

pub(crate) use current::Current;

use crate::sys::{
    last_error::{explain, Explanation},
    params::Parameters,
};
use config::Config;
use core::fmt;
use instance::Instance;
use kernel::{prelude::*, str::Formatter, sync::Arc};
use running::Running;

enum Phase {
    /// Parameters are being collected for `init`.
    Loading,
    Active(Arc<Current>),
    Unloading,
}

/// The parameters, and the cache that they start and stop.
pub(crate) struct Control {
    config: Config,
    phase: Phase,
    /// While the phase is `Active`, there is one exactly if `config.dir` is set.
    instance: Option<Instance>,
}

/// A parameter as it reads back.
fn shown(config: &Config, name: &[u8]) -> [u8; 257] {
    let mut text = [0; 257];
    _ = config.show(name, &mut Formatter::new(&mut text));
    text
}

impl Control {
    pub(crate) const fn new() -> Self {
        Self {
            config: Config::new(),
            phase: Phase::Loading,
            instance: None,
        }
    }

    /// Acts on the parameters given at load time, and from now on at each change.
    pub(crate) fn activate(&mut self, current: Arc<Current>) -> Result {
        current.publish(&self.config, None);
        if !self.config.dir.is_empty() {
            let started = Instance::start(&self.config, &current);
            self.instance = Some(started.map_err(|cause| cause.error())?);
        }
        self.phase = Phase::Active(current);
        Ok(())
    }

    pub(crate) fn deactivate(&mut self) {
        self.phase = Phase::Unloading;
        self.instance = None;
    }

    fn stop(&mut self) {
        self.instance = None;
        _ = self.config.set(b"dir", b"");
    }

    /// Takes note of a start that has ended since its caller returned.
    fn poll(&mut self) {
        if self.instance.as_mut().is_some_and(|it| it.poll().is_err()) {
            self.stop();
        }
    }

    fn running(&self) -> Option<&Running> {
        self.instance.as_ref()?.running()
    }

    /// Logs a refusal, and returns it.
    fn change(&mut self, name: &[u8], value: &[u8]) -> Result<(), Explanation> {
        self.poll();
        let mut config = self.config;
        config.set(name, value).map_err(Explanation::logged)?;
        let current = match &self.phase {
            Phase::Loading => {
                self.config = config;
                return Ok(());
            }
            Phase::Active(current) => current.clone(),
            Phase::Unloading => return Err(ENODEV.into()),
        };
        if self.instance.is_some() && !config.dir.is_empty() && !config.is_same_cache(&self.config)
        {
            let name = name.escape_ascii();
            return Err(explain!(
                EBUSY,
                "{name} cannot change while the cache runs; empty dir first"
            )
            .logged());
        }
        match name {
            b"dir" => self.change_dir(&config, &current),
            _ => self.change_setting(name, &mut config),
        }
    }

    fn change_dir(&mut self, config: &Config, current: &Arc<Current>) -> Result<(), Explanation> {
        if config.dir.is_empty() {
            self.stop();
            current.forget_failed_start();
            return Ok(());
        }
        let instance = self.instance.as_ref();
        if instance.map_or(Ok(true), |it| it.must_move(config))? {
            // A cache that moves stays stopped if the new directory is refused.
            self.stop();
            self.instance = Some(Instance::start(config, current)?);
            self.config = *config;
        } else if let Some(running) = self.running() {
            // As after any other write, a cache whose disk has recovered finds that out at once.
            _ = running.await_limits();
        }
        Ok(())
    }

    fn change_setting(&mut self, name: &[u8], config: &mut Config) -> Result<(), Explanation> {
        if let (Some(starting), None) = (&self.instance, self.running()) {
            if shown(config, name) == shown(&self.config, name) {
                return Ok(());
            }
            // Only a cache that knows its pins can tell whether they fit a new size.
            starting.wait()?;
            self.poll();
            config.dir = self.config.dir;
        }
        if let Some(running) = self.running() {
            running.reconfigure(config).map_err(Explanation::logged)?;
        }
        self.config = *config;
        // The other settings hold without the disk.
        if let (Some(Err(error)), b"size" | b"memory") =
            (self.running().map(Running::await_limits), name)
        {
            let cause = match error == EIO {
                true => "the cache's disk is failing, frozen or stalled",
                false => "the wait was interrupted",
            };
            let name = name.escape_ascii();
            return Err(explain!(error, "{name} is set, but may not hold yet: {cause}").logged());
        }
        Ok(())
    }
}

impl Parameters for Control {
    fn set(&mut self, name: &[u8], value: &[u8]) -> Result {
        let result = self.change(name, value);
        if let Phase::Active(current) = &self.phase {
            current.publish(&self.config, result.clone().err());
        }
        result.map_err(|refusal| refusal.error())
    }

    fn get(&mut self, name: &[u8], out: &mut dyn fmt::Write) -> fmt::Result {
        self.poll();
        self.config.show(name, out)
    }
}
