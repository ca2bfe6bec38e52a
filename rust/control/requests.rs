// SPDX-License-Identifier: GPL-2.0

//! The requests on `/dev/larder`, described in `Documentation/interfaces.rst`.

use super::current::Current;
use crate::{
    backend::target::Target,
    sys::{
        clock,
        device::{require_admin, FileAction, FileRequest, Handler, FILE_PINNED, FILE_RECENT},
        memory::gfp,
        netfile::NetFile,
        thread::{now, SECOND},
    },
};
use core::ops::Range;
use kernel::prelude::*;

/// How much is fetched before waiting for it to be stored, which sets the pace.
const WARM_STEP: u64 = 8 << 20;
const WARM_BUFFER: usize = 256 << 10;
/// A file that has just changed is not stored until the reads of its old version have ended.
const WARM_ATTEMPTS: u32 = 4;
const SETTLE_POLL_MILLISECONDS: u32 = 200;

impl Current {
    fn with_target<T>(
        &self,
        file: &NetFile,
        action: impl FnOnce(&Target<'_>) -> Result<T>,
    ) -> Result<T> {
        self.with(|cache| action(&Target::new(cache, file)?))
    }

    /// Waits until the file's last change is old enough for it to be stored.
    fn wait_until_settled(&self, file: &NetFile) -> Result {
        let started = now();
        while self.with_target(file, |target| Ok(target.is_recent()))? {
            // A server's clock that is a little ahead can make one wait nearly twice as long.
            let patience = self.with(|cache| Ok(2 * u64::from(cache.settle.seconds()) + 1))?;
            if now() - started > patience * SECOND {
                return Err(EAGAIN);
            }
            clock::sleep(SETTLE_POLL_MILLISECONDS)?;
        }
        Ok(())
    }

    /// Makes the file's client fetch what is missing, so that it is stored like any other read.
    /// The cache can stop meanwhile, however long the server takes.
    fn warm(&self, file: &NetFile, mut bytes: Range<u64>) -> Result {
        let _guard = self.with_target(file, |target| target.begin_warming())?;
        let mut buffer = KVVec::new();
        let (mut tried_up_to, mut attempts) = (0, 0);
        while let Some(start) =
            self.with_target(file, |target| Ok(target.first_missing(bytes.clone())))?
        {
            let size = self.with_target(file, |target| {
                target.check_storing().map(|()| target.size())
            })?;
            attempts = if start < tried_up_to { attempts + 1 } else { 1 };
            match () {
                () if file.inode().has_writer() => return Err(ETXTBSY),
                () if current!().signal_pending() => return Err(EINTR),
                () if attempts > WARM_ATTEMPTS => return Err(EAGAIN),
                () => (),
            }
            self.wait_until_settled(file)?;
            let step = start..bytes.end.min(start.saturating_add(WARM_STEP));
            let end = step.end.min(size);
            buffer.resize(
                WARM_BUFFER.min(end.saturating_sub(start) as usize),
                0,
                gfp(),
            )?;
            file.flush(&step)?;
            for offset in (start..end).step_by(WARM_BUFFER) {
                let len = buffer.len().min((end - offset) as usize);
                file.read(offset, buffer.get_mut(..len).ok_or(EINVAL)?)?;
            }
            file.flush(&step)?;
            (bytes.start, tried_up_to) = (start, end);
        }
        Ok(())
    }
}

impl Handler for Current {
    fn file(&self, action: FileAction, request: &mut FileRequest) -> Result {
        if action != FileAction::Resident {
            require_admin()?;
        }
        if request.flags != 0 {
            return Err(EINVAL);
        }
        let file = NetFile::from_descriptor(request.fd)?;
        let bytes = request.offset..request.offset.saturating_add(request.length);
        if matches!(action, FileAction::Warm | FileAction::Pin) && file.inode().has_writer() {
            return Err(ETXTBSY);
        }
        if action == FileAction::Warm {
            self.warm(&file, bytes.clone())?;
        }
        self.with_target(&file, |target| {
            match action {
                FileAction::Resident | FileAction::Warm => (),
                FileAction::Pin => target.pin()?,
                FileAction::Unpin => target.unpin()?,
                FileAction::Evict => target.evict(),
            }
            let flag = |flag, holds| if holds { flag } else { 0 };
            request.flags =
                flag(FILE_PINNED, target.is_pinned()) | flag(FILE_RECENT, target.is_recent());
            (request.size, request.resident) = (target.size(), target.resident(bytes));
            Ok(())
        })
    }

    fn evict_volume(&self, id: u64) -> Result {
        require_admin()?;
        self.with(|cache| cache.store.evict_volume(id))
    }

    fn sync(&self) -> Result {
        require_admin()?;
        self.with(|cache| cache.store.sync())
    }
}
