// SPDX-License-Identifier: GPL-2.0

//! Who may make which request on `/dev/larder`. `Documentation/interfaces.rst` describes them.

use super::{current::Current, files, pins, verify, volumes};
use crate::sys::{
    caller,
    device::{
        AccountReport, FileAction, FileRequest, Handler, HoldingsRequest, IdentityRequest,
        PinRequest, PinUsage, ReleaseRequest, SweepRequest, VolumeRequest,
    },
};
use kernel::prelude::*;

fn require_admin() -> Result {
    caller::is_admin().then_some(()).ok_or(EPERM)
}

impl Current {
    fn member(&self) -> Option<u32> {
        self.with(|cache| Ok(cache.members.caller())).ok()?
    }

    /// Whom the caller's pins belong to: 0 for the administrator, or else a member.
    fn holder(&self) -> Result<u32> {
        require_admin()
            .map(|()| 0)
            .or_else(|error| self.member().ok_or(error))
    }
}

impl Handler for Current {
    fn wait_until_ready(&self) -> Result {
        self.wait_for_start()
    }

    fn file(&self, action: FileAction, request: &mut FileRequest) -> Result {
        let user = match action {
            // Anyone may ask, and only a member's answer depends on who does.
            FileAction::Resident => self.member().filter(|_| !caller::is_admin()).unwrap_or(0),
            FileAction::Warm | FileAction::Pin | FileAction::Unpin => self.holder()?,
            FileAction::Evict => require_admin().map(|()| 0)?,
        };
        files::serve(self, action, user, request)
    }

    fn verify(&self, request: &mut FileRequest) -> Result {
        verify::serve(self, self.holder()?, request)
    }

    fn pin_at(&self, request: &mut PinRequest) -> Result {
        pins::pin_at(self, self.holder()?, request)
    }

    fn release(&self, request: &mut ReleaseRequest) -> Result {
        pins::release(self, self.holder()?, request)
    }

    fn sweep(&self, request: &mut SweepRequest) -> Result {
        pins::sweep(self, self.holder()?, request)
    }

    fn identify(&self, request: &mut IdentityRequest) -> Result {
        files::identify(self, request)
    }

    fn holdings(&self, request: &mut HoldingsRequest) -> Result {
        pins::holdings(self, self.holder()?, request)
    }

    fn permit_logging_opens(&self) -> Result {
        require_admin()
    }

    fn pin_usage(&self, usage: &mut PinUsage) -> Result {
        pins::usage(self, self.holder()?, usage)
    }

    fn account(&self) -> Result<AccountReport> {
        pins::account(self, self.holder()?)
    }

    fn set_volume(&self, request: &mut VolumeRequest) -> Result {
        require_admin()?;
        self.with(|cache| volumes::set(cache, request))
    }

    fn evict_volume(&self, id: u64) -> Result {
        require_admin()?;
        self.with(|cache| cache.store.volumes().evict(id))
    }

    fn prune_volume(&self, id: u64) -> Result {
        require_admin()?;
        self.with(|cache| volumes::prune(cache, id))
    }

    fn sync(&self) -> Result {
        self.holder()?;
        self.with(|cache| cache.store.sync())
    }
}
