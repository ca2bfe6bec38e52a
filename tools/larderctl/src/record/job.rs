// SPDX-License-Identifier: GPL-2.0

//! The job's process. Signals pass to it, and its end passes back, as if it had been run directly.

use crate::output::{printable, Output};
use crate::user::User;
use anyhow::{Context, Result};
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Child, Command, ExitStatus};

const PASSED_ON: [Signal; 6] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

pub struct Job {
    child: Child,
    signals: SignalFd,
}

impl Job {
    /// If the command cannot be run, this exits with the status that a shell would give.
    pub fn start(words: &[OsString], user: Option<&User>, output: Output) -> Result<Self> {
        let (program, arguments) = words.split_first().context("there is no command")?;
        // SAFETY: No handler is installed. If SIGCHLD were left ignored, the status would be lost.
        unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let awaited: SigSet = PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect();
        let usual = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let signals = SignalFd::with_flags(&awaited, SfdFlags::SFD_CLOEXEC)?;
        let mut command = Command::new(program);
        // SAFETY: The closure only makes a system call.
        unsafe { command.pre_exec(move || Ok(usual.thread_set_mask()?)) };
        user.inspect(|user| user.own(&mut command));
        let child = command.args(arguments).spawn().unwrap_or_else(|error| {
            let is_absent = error.kind() == ErrorKind::NotFound;
            let context = format!("cannot run {}", printable(program));
            output.failure(&anyhow::Error::new(error).context(context));
            process::exit(if is_absent { 127 } else { 126 })
        });
        Ok(Self { child, signals })
    }

    /// Readable when `take_signal` would not wait.
    pub fn signals(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    /// Returns whether the job has ended.
    pub fn take_signal(&mut self) -> Result<bool> {
        if let Some(info) = self.signals.read_signal()? {
            let signal = Signal::try_from(info.ssi_signo as i32)?;
            // The job gets the terminal's Ctrl-C by itself, and a second one may mean more to it.
            let was_typed = info.ssi_code == libc::SI_KERNEL && signal != Signal::SIGHUP;
            if signal != Signal::SIGCHLD && !was_typed {
                signal::kill(Pid::from_raw(self.child.id() as i32), signal)?;
            }
        }
        Ok(self.child.try_wait()?.is_some())
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        loop {
            match self.child.try_wait()? {
                Some(status) => return Ok(status),
                None => self.take_signal()?,
            };
        }
    }
}

pub fn shell_status(status: ExitStatus) -> i32 {
    (status.code()).unwrap_or(128 + status.signal().unwrap_or_default())
}

/// Exits with the job's status, or dies of its signal.
pub fn end_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal().and_then(|it| Signal::try_from(it).ok()) {
        // A core dump of this process would replace the job's. If any step fails, the status tells.
        _ = prctl::set_dumpable(false);
        // SAFETY: No handler is installed.
        _ = unsafe { signal::signal(signal, SigHandler::SigDfl) };
        _ = SigSet::from(signal).thread_unblock();
        _ = signal::raise(signal);
    }
    process::exit(shell_status(status))
}
