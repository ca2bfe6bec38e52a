// SPDX-License-Identifier: GPL-2.0

//! The requests about one file.

use super::{current::Current, volumes::split_device};
use crate::{
    backend::target::Target,
    store::format::{Holder, PathHashes},
    sys::{
        caller, clock,
        device::{
            FileAction, FileRequest, IdentityRequest, LARDER_FILE_COUNTED, LARDER_FILE_NOWAIT,
            LARDER_FILE_PINNED, LARDER_FILE_RECENT, LARDER_FILE_TOTAL,
        },
        memory::gfp,
        netfile::NetFile,
        netfs::Run,
        thread::{now, SECOND},
    },
};
use core::ops::Range;
use kernel::{page::PAGE_SIZE, prelude::*};

/// How much is fetched before waiting for it to be stored, which sets the pace.
const WARM_STEP: u64 = 8 << 20;
const WARM_BUFFER: usize = 256 << 10;
/// A file that has just changed is not stored until the reads of its old version have ended.
const WARM_ATTEMPTS: u32 = 4;
const SETTLE_POLL_MILLISECONDS: u32 = 200;

pub(super) fn with_target<T>(
    current: &Current,
    file: &NetFile,
    action: impl FnOnce(&Target<'_>) -> Result<T>,
) -> Result<T> {
    current.with(|cache| action(&Target::new(cache, file)?))
}

/// Returns whether the file's last change is old enough for it to be stored, after waiting for that
/// if it may.
fn settle(current: &Current, file: &NetFile, may_wait: bool) -> Result<bool> {
    let started = now();
    while with_target(current, file, |target| Ok(target.is_recent()))? {
        if !may_wait {
            return Ok(false);
        }
        // A server's clock that is a little ahead can make one wait nearly twice as long.
        let patience = current.with(|cache| Ok(2 * u64::from(cache.settle.seconds()) + 1))?;
        if now() - started > patience * SECOND {
            return Err(EAGAIN);
        }
        clock::sleep(SETTLE_POLL_MILLISECONDS)?;
    }
    Ok(true)
}

/// Fetches what is still missing of `bytes` because a program maps it. Those pages stay where they
/// are, so no read of them would reach the server.
fn fetch_mapped(current: &Current, file: &NetFile, mut bytes: Range<u64>) -> Result {
    let page = PAGE_SIZE as u64;
    let next_hole = |target: &Target<'_>, bytes: &Range<u64>| {
        let start = target.first_missing(bytes.clone())?;
        let end = (target.first_cached(start..bytes.end)).map_or(bytes.end, |run| run.start);
        let end = end.max(start + 1).next_multiple_of(page);
        Run::within(start - start % page..end, target.size())
    };
    while let Some(run) = with_target(current, file, |target| Ok(next_hole(target, &bytes)))? {
        file.fetch_aside(&run)?;
        bytes.start = run.bytes().end;
    }
    Ok(())
}

/// Makes the file's client fetch what is missing, so that it is stored like any other read.
/// The cache can stop meanwhile, however long the server takes.
fn warm(current: &Current, file: &NetFile, user: u32, request: &FileRequest) -> Result {
    let (mut bytes, may_wait) = (range(request), request.flags & LARDER_FILE_NOWAIT == 0);
    let lacks_data = with_target(current, file, |target| {
        target.note_use();
        Ok(target.first_missing(bytes.clone()).is_some())
    })?;
    if !lacks_data {
        return Ok(());
    }
    // This comes before the charge, so that a refusal costs a member no quota.
    with_target(current, file, |target| target.check_storing())?;
    if !settle(current, file, may_wait)? {
        return Ok(());
    }
    let _guard = with_target(current, file, |target| {
        // A member is charged for the present size, and gets no more if the file grows.
        if user != 0 {
            bytes.end = bytes.end.min(target.size());
        }
        target.charge_warming(user, bytes.clone())?;
        target.begin_warming(bytes.clone())
    })?;
    let mut buffer = KVVec::new();
    let (mut tried_up_to, mut attempts) = (0, 0);
    while let Some(start) = with_target(current, file, |target| {
        Ok(target.first_missing(bytes.clone()))
    })? {
        let size = with_target(current, file, |target| {
            target.check_storing().map(|()| target.size())
        })?;
        attempts = if start < tried_up_to { attempts + 1 } else { 1 };
        if file.inode().has_writer() {
            return Err(ETXTBSY);
        } else if current!().signal_pending() {
            return Err(EINTR);
        } else if attempts > WARM_ATTEMPTS {
            return Err(EAGAIN);
        }
        if !settle(current, file, may_wait)? {
            return Ok(());
        }
        let step = start..bytes.end.min(start.saturating_add(WARM_STEP));
        let end = step.end.min(size);
        let len = WARM_BUFFER.min(end.saturating_sub(start) as usize);
        buffer.resize(len, 0, gfp())?;
        file.flush(&step)?;
        for offset in (start..end).step_by(WARM_BUFFER) {
            let len = buffer.len().min((end - offset) as usize);
            file.read(offset, buffer.get_mut(..len).ok_or(EINVAL)?)?;
        }
        file.flush(&step)?;
        if file.inode().is_mapped() {
            match fetch_mapped(current, file, start..end) {
                // That cannot be done through an overlay. Its pages may only have been busy.
                Err(error) if error == EXDEV && attempts < WARM_ATTEMPTS => (),
                result => result?,
            }
        }
        (bytes.start, tried_up_to) = (start, end);
    }
    Ok(())
}

pub(super) fn range(request: &FileRequest) -> Range<u64> {
    request.offset..request.offset.saturating_add(request.length)
}

/// A descriptor with `O_PATH` will do, unless the request is to store data.
pub(super) fn open(request: &FileRequest, is_to_store: bool) -> Result<NetFile> {
    if request.flags & !LARDER_FILE_NOWAIT != 0 {
        return Err(EINVAL);
    }
    let file = NetFile::from_descriptor(request.fd)?;
    if is_to_store {
        file.check_open()?;
        if file.inode().has_writer() {
            return Err(ETXTBSY);
        }
    }
    Ok(file)
}

pub(super) fn identify(current: &Current, request: &mut IdentityRequest) -> Result {
    if request.flags != 0 {
        return Err(EINVAL);
    }
    let file = NetFile::from_descriptor(request.fd)?;
    (request.volume, request.key) = with_target(current, &file, |target| Ok(target.key()))?;
    (request.major, request.minor) = split_device(file.inode().device());
    Ok(())
}

/// Tells `user` how the file stands.
pub(super) fn describe(target: &Target<'_>, user: u32, request: &mut FileRequest) {
    let flag = |flag, holds| if holds { flag } else { 0 };
    request.flags = flag(LARDER_FILE_PINNED, target.is_pinned_for(0))
        | flag(LARDER_FILE_COUNTED, target.is_pinned_for(user))
        | flag(LARDER_FILE_RECENT, target.is_recent());
    (request.size, request.resident) = (target.size(), target.resident(range(request)));
}

/// `user` is 0 for the administrator, and has been found to have the right.
pub(super) fn serve(
    current: &Current,
    action: FileAction,
    user: u32,
    request: &mut FileRequest,
) -> Result {
    let fetches = action == FileAction::Warm && request.length != 0;
    let file = open(request, fetches || action == FileAction::Pin)?;
    if action == FileAction::Warm {
        warm(current, &file, user, request)?;
    }
    with_target(current, &file, |target| {
        match action {
            FileAction::Resident | FileAction::Warm => (),
            FileAction::Pin => target.pin(Holder { user, set: 0 }, PathHashes::NONE)?,
            FileAction::Unpin => target.unpin(user),
            FileAction::Evict => target.evict(),
        }
        describe(target, user, request);
        // As with mincore(), strangers do not learn which parts of a file others have read.
        if user == 0 && !file.inode().is_callers() && !caller::is_admin() {
            request.resident = target.resident(0..target.size());
            request.flags |= LARDER_FILE_TOTAL;
        }
        Ok(())
    })
}
