// SPDX-License-Identifier: GPL-2.0

//! The requests about pins that have paths, about sets of them, and about the quota.

use super::{current::Current, files};
use crate::{
    store::{
        format::{Holder, PathHashes},
        PathFilter, Selection,
    },
    sys::{
        device::{
            AccountReport, HoldingReport, HoldingsRequest, PinRequest, PinUsage, ReleaseRequest,
            SweepRequest, LARDER_FILE_KEPT, LARDER_PIN_ADD, LARDER_PIN_KEEP,
            LARDER_RELEASE_ANY_SET, LARDER_RELEASE_ANY_USER, LARDER_RELEASE_OF_USER,
            LARDER_RELEASE_PATHLESS, LARDER_SWEEP_LIST_MAX,
        },
        errno::ENAMETOOLONG,
        memory::{self, gfp},
        thread::{cond_resched, now},
    },
};
use kernel::{prelude::*, uaccess::UserSlice};

/// A walk can reach deeper than a system call takes in one path.
const LONGEST_PATH: usize = 4 * 4096;

/// Reads an absolute path from the caller's memory. Address 0 stands for none.
fn read_path(current: &Current, address: u64) -> Result<PathHashes> {
    if address == 0 {
        return Ok(PathHashes::NONE);
    }
    let mut buffer = KVVec::from_elem(0, LONGEST_PATH + 1, gfp())?;
    let text = UserSlice::new(UserPtr::from_addr(address.try_into()?), buffer.len());
    match text.reader().strcpy_into_buf(&mut buffer)?.to_bytes() {
        path if path.len() >= LONGEST_PATH => Err(ENAMETOOLONG),
        path @ [b'/', ..] => current.with(|cache| Ok(cache.store.pins().hash_path(path))),
        _ => Err(EINVAL),
    }
}

pub(super) fn pin_at(current: &Current, user: u32, request: &mut PinRequest) -> Result {
    if ![LARDER_PIN_ADD, LARDER_PIN_KEEP].contains(&request.action) {
        return Err(EINVAL);
    }
    let (adds, set) = (request.action == LARDER_PIN_ADD, request.set);
    let file = files::open(&request.file, adds)?;
    let path = read_path(current, request.path)?;
    files::with_target(current, &file, |target| {
        let existed = target.keep_pin(Holder { user, set }, path);
        if adds {
            target.pin(Holder { user, set }, path)?;
        }
        files::describe(target, user, &mut request.file);
        if existed {
            request.file.flags |= LARDER_FILE_KEPT;
        }
        Ok(())
    })
}

/// Reads a list of absolute paths from the caller's memory.
fn read_paths(
    current: &Current,
    (address, len): (u64, u64),
    mut add: impl FnMut(&PathHashes) -> Result,
) -> Result {
    if len > LARDER_SWEEP_LIST_MAX.into() {
        return Err(E2BIG);
    }
    let mut list = memory::zeros(len as usize)?;
    let text = UserSlice::new(UserPtr::from_addr(address.try_into()?), list.len());
    text.reader().read_slice(&mut list)?;
    current.with(|cache| {
        for path in list.split_inclusive(|&byte| byte == 0) {
            match path.split_last() {
                Some((0, path @ [b'/', ..])) => add(&cache.store.pins().hash_path(path))?,
                _ => return Err(EINVAL),
            }
            cond_resched();
        }
        Ok(())
    })
}

pub(super) fn release(current: &Current, user: u32, request: &mut ReleaseRequest) -> Result {
    if request.flags & !(LARDER_RELEASE_ANY_USER | LARDER_RELEASE_PATHLESS) != 0 {
        return Err(EINVAL);
    }
    let mut paths = PathFilter::default();
    if request.path != 0 {
        paths.include(&read_path(current, request.path)?)?;
    }
    release_in(current, user, user, paths, request)
}

pub(super) fn sweep(current: &Current, user: u32, request: &mut SweepRequest) -> Result {
    const FLAGS: u32 = LARDER_RELEASE_ANY_USER
        | LARDER_RELEASE_PATHLESS
        | LARDER_RELEASE_ANY_SET
        | LARDER_RELEASE_OF_USER;
    let ReleaseRequest { flags, path, .. } = request.release;
    if flags & !FLAGS != 0 || path != 0 || request.zero != 0 {
        return Err(EINVAL);
    }
    let mut paths = PathFilter::default();
    let within = (request.within, request.within_len);
    let except = (request.except, request.except_len);
    read_paths(current, within, |path| paths.include(path))?;
    read_paths(current, except, |path| paths.exclude(path))?;
    let owner = match flags & LARDER_RELEASE_OF_USER {
        0 => user,
        _ => request.user,
    };
    release_in(current, user, owner, paths, &mut request.release)
}

fn release_in(
    current: &Current,
    caller: u32,
    owner: u32,
    paths: PathFilter,
    request: &mut ReleaseRequest,
) -> Result {
    let has_flag = |flag| request.flags & flag != 0;
    if has_flag(LARDER_RELEASE_ANY_USER | LARDER_RELEASE_OF_USER) && caller != 0 {
        return Err(EPERM);
    }
    let selection = Selection {
        user: (!has_flag(LARDER_RELEASE_ANY_USER)).then_some(owner),
        set: (!has_flag(LARDER_RELEASE_ANY_SET)).then_some(request.set),
        volume: Some(request.volume).filter(|&id| id != 0),
        paths,
        pathless: has_flag(LARDER_RELEASE_PATHLESS),
        before: request.before,
    };
    let released = current.with(|cache| {
        if !selection.paths.is_everywhere() {
            cache.store.sync()?;
        }
        cache.store.pins().release(selection)
    })?;
    (request.files, request.size) = (released.files, released.size);
    Ok(())
}

pub(super) fn holdings(current: &Current, user: u32, request: &mut HoldingsRequest) -> Result {
    let is_shown = |holder: Holder| user == 0 || holder.user == user;
    let holdings = current.with(|cache| cache.store.pins().holdings(is_shown))?;
    let count = holdings.len().min(request.count.try_into()?);
    let address = UserPtr::from_addr(request.holdings.try_into()?);
    let mut writer = UserSlice::new(address, count * size_of::<HoldingReport>()).writer();
    for holding in holdings.iter().take(count) {
        writer.write(&HoldingReport {
            user: holding.holder.user,
            set: holding.holder.set,
            volume: holding.volume,
            files: holding.totals.files,
            size: holding.totals.size,
            resident: holding.totals.resident,
            account: account(current, holding.holder.user)?,
        })?;
    }
    request.count = holdings.len() as u64;
    Ok(())
}

pub(super) fn usage(current: &Current, user: u32, usage: &mut PinUsage) -> Result {
    if usage.flags != 0 {
        return Err(EINVAL);
    }
    current.with(|cache| {
        let (pins, set) = (cache.store.pins(), usage.set);
        let held = pins.held_by(Holder { user, set });
        (usage.files, usage.size, usage.resident) = (held.files, held.size, held.resident);
        let room = cache.members.account(&cache.store, user)?.room();
        (usage.room, usage.now) = (pins.room(user).min(room), now());
        Ok(())
    })
}

pub(super) fn account(current: &Current, user: u32) -> Result<AccountReport> {
    let account = current.with(|cache| cache.members.account(&cache.store, user))?;
    Ok(AccountReport {
        quota: account.quota,
        pinned: account.pinned,
        fetched: account.fetched,
        both: account.both,
    })
}
