// SPDX-License-Identifier: GPL-2.0

//! Reaching files as another user, for servers that do not trust root.

use crate::output::printable;
use anyhow::{Context, Result};
use nix::unistd::{self, getegid, geteuid, setfsgid, setfsuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid, Gid, Uid};
use std::ffi::CString;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{panic, thread};

#[derive(Clone)]
pub struct User {
    account: unistd::User,
    groups: Vec<Gid>,
}

impl User {
    /// Takes a name or a number. Returns `None` for the caller, who needs no switch.
    pub fn find(name: Option<&str>) -> Result<Option<Self>> {
        let Some(name) = name else {
            return Ok(None);
        };
        let account = match (unistd::User::from_name(name), name.parse::<u32>()) {
            (Ok(None), Ok(uid)) => unistd::User::from_uid(uid.into()),
            (by_name, _) => by_name,
        };
        let account = account
            .with_context(|| format!("cannot look up the user {}", printable(name)))?
            .with_context(|| format!("there is no user {}", printable(name)))?;
        if account.uid == geteuid() {
            return Ok(None);
        }
        anyhow::ensure!(is_root(), "permission denied: --user needs root");
        let groups = unistd::getgrouplist(&CString::new(&*account.name)?, account.gid)
            .with_context(|| format!("cannot look up the groups of {}", printable(name)))?;
        let groups = groups.iter().map(|gid| Gid::from_raw(gid.as_raw()));
        Ok(Some(Self {
            groups: groups.collect(),
            account,
        }))
    }

    /// Filesystems and their servers go by these ids. The thread loses root's right to pass over
    /// permissions, and keeps `CAP_SYS_ADMIN`.
    fn lend_ids_to_thread(&self) -> Result<()> {
        let unistd::User { uid, gid, name, .. } = &self.account;
        let failure = || format!("cannot act as the user {}", printable(name));
        set_thread_groups(&self.groups).with_context(failure)?;
        setfsgid(*gid);
        setfsuid(*uid);
        // These calls report no errors, only the id that they replaced.
        anyhow::ensure!((setfsgid(*gid), setfsuid(*uid)) == (*gid, *uid), failure());
        Ok(())
    }

    /// Makes the command run wholly as this user.
    pub fn own(&self, command: &mut Command) {
        let Self { account, groups } = self.clone();
        command.env("HOME", account.dir);
        command.envs(["USER", "LOGNAME"].map(|variable| (variable, &account.name)));
        let uid = Uid::from_raw(account.uid.as_raw());
        let gid = Gid::from_raw(account.gid.as_raw());
        let switch = move || {
            set_thread_groups(&groups)?;
            set_thread_res_gid(gid, gid, gid)?;
            Ok(set_thread_res_uid(uid, uid, uid)?)
        };
        // SAFETY: `switch` only makes system calls.
        unsafe { command.pre_exec(switch) };
    }
}

pub fn is_root() -> bool {
    geteuid().is_root()
}

/// Runs `work`, and the threads that it starts, with the user's access to files.
pub fn acting_as<T: Send>(
    user: Option<&User>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let Some(user) = user else {
        return work();
    };
    thread::scope(|scope| {
        let work = || user.lend_ids_to_thread().and_then(|()| work());
        let outcome = thread::Builder::new().spawn_scoped(scope, work)?.join();
        outcome.unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

/// For larderctl's own files, which stay the caller's within `acting_as`.
pub fn as_caller<T>(work: impl FnOnce() -> T) -> T {
    let (uid, gid) = (setfsuid(geteuid()), setfsgid(getegid()));
    let result = work();
    setfsgid(gid);
    setfsuid(uid);
    result
}
