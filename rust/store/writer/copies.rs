// SPDX-License-Identifier: GPL-2.0

//! The files that are kept twice, because all else depends on them: the superblock with the state,
//! and the volumes.

use crate::platform::prelude::*;
use crate::store::{
    disk::{
        scan::{unless_damaged, TableReader},
        Disk, DiskFile, Mode,
    },
    error::may_be_bad_sector,
    format::{FileName, Secret, State, Superblock, VolumeRecord, VERSION},
    parts::Parts,
};

/// The superblock and the state, without the recency that follows them.
pub(super) const HEAD_SIZE: usize = State::POSITION + State::SIZE;

/// Writes both copies, the second only once the first is safe. If only one can be written, the other
/// is removed, so that it cannot be taken for the current one.
pub(super) fn write_both(disk: &impl Disk, names: [FileName; 2], bytes: &[u8]) -> Result {
    let write = |name| {
        let file = disk.open(name, Mode::Write)?;
        file.write(0, &[bytes])?;
        if file.size() > bytes.len() as u64 {
            file.set_size(bytes.len() as u64)?;
        }
        file.sync()
    };
    let [first, copy] = names;
    match (write(copy), write(first)) {
        (Err(error), Ok(())) if may_be_bad_sector(error) => disk.remove(copy),
        (Ok(()), Err(error)) if may_be_bad_sector(error) => disk.remove(first),
        (earlier, later) => later.and(earlier),
    }
}

/// Counts a write of `len` bytes to both copies.
pub(super) fn count_both<D: Disk>(store: &Parts<D>, len: usize) {
    (0..2).for_each(|_| store.write_budget.count_write(0, len));
}

pub(super) fn write_superblock(
    disk: &impl Disk,
    secret: Secret,
    state: &State,
    recency: &[u8],
) -> Result {
    let mut bytes = Bytes::zeros(HEAD_SIZE)?;
    let (start, rest) = bytes.split_at_mut(State::POSITION);
    start[..Superblock::SIZE].copy_from_slice(&Superblock::new(secret).encode().ok_or(EINVAL)?);
    state.encode(rest, secret).ok_or(EINVAL)?;
    bytes.extend_from_slice(recency)?;
    write_both(disk, FileName::SUPERBLOCKS, &bytes)
}

/// What the superblock's files say.
pub(super) struct Superblocks {
    pub(super) superblock: Superblock,
    pub(super) state: State,
    /// Whether both files are sound, agree, and have the current version.
    pub(super) is_in_order: bool,
}

/// Reads the superblock, or empties the cache if neither copy is sound.
pub(super) fn read_superblock(disk: &impl Disk) -> Result<Option<Superblocks>> {
    let files = FileName::SUPERBLOCKS.map(|name| match disk.open(name, Mode::Read) {
        Ok(file) => file.read(0, HEAD_SIZE),
        Err(error) => unless_damaged(Err(error)).map(Option::unwrap_or_default),
    });
    let contents = || files.iter().flatten();
    let Some(superblock) = contents().find_map(|bytes| Superblock::parse(bytes)) else {
        // An error may pass, and is no reason to throw the cache away.
        files.into_iter().try_for_each(|file| file.map(drop))?;
        return empty(disk).map(|()| None);
    };
    if !superblock.is_supported() {
        pr_err!(
            "the cache has a newer format (version {}, features {:#x}) than this module (version {VERSION}); upgrade the module or use another directory\n",
            superblock.version,
            superblock.incompatible_features
        );
        return Err(EPROTO);
    }
    let state_in = |bytes: &Bytes| State::parse(bytes.get(State::POSITION..)?, superblock.secret);
    let state = contents().find_map(state_in).unwrap_or(State::NEW);
    let is_sound =
        |bytes: &&Bytes| Superblock::parse(bytes) == Some(superblock) && state_in(bytes).is_some();
    let is_current = superblock.version == VERSION;
    if is_current && contents().filter(is_sound).count() < files.len() {
        pr_warn!("one copy of the cache's superblock is damaged or missing; mending it\n");
    }
    Ok(Some(Superblocks {
        superblock,
        state,
        is_in_order: is_current
            && matches!(&files, [Ok(one), Ok(other)] if **one == **other && is_sound(&one)),
    }))
}

fn empty(disk: &impl Disk) -> Result {
    let names = disk.list()?;
    if !names.is_empty() {
        pr_warn!("the cache's superblock is damaged or missing; starting with an empty cache\n");
    }
    names.iter().try_for_each(|&name| disk.remove(name))
}

/// Loads every volume that either copy has sound, and has both written if they differ.
/// Returns the size of the longer file.
pub(super) fn load_volumes<D: Disk>(store: &Parts<D>) -> Result<u64> {
    let (secret, slots) = (store.secret, 0..VolumeRecord::MAX_SLOTS);
    let (mut sizes, mut contents) = ([0; 2], [Bytes::new(), Bytes::new()]);
    for ((name, size), bytes) in
        (FileName::VOLUME_TABLES.into_iter().zip(&mut sizes)).zip(&mut contents)
    {
        let Some(reader) = TableReader::open(&*store.disk, name, VolumeRecord::SIZE)? else {
            // It may be something other than a file.
            _ = store.disk.remove(name);
            continue;
        };
        *size = reader.size();
        reader.scan(slots.clone(), |_, slot| match slot {
            Some(slot) => Ok(bytes.extend_from_slice(slot)?),
            None => Ok(bytes.pad_to(bytes.len() + VolumeRecord::SIZE)?),
        })?;
    }
    let parse = |bytes, slot| {
        let start = slot as usize * VolumeRecord::SIZE;
        VolumeRecord::parse(<[u8]>::get(bytes, start..)?, secret, slot)
    };
    let restore = |record: VolumeRecord<'_>| {
        store.ids.skip_to(record.id);
        store.volumes.restore(&record)
    };
    let [first, copy] = &contents;
    let either = |slot| parse(first, slot).or_else(|| parse(copy, slot));
    slots.clone().filter_map(either).try_for_each(restore)?;
    // A volume can move to another slot, so a torn file may have it in neither. If the table is
    // full, it is one that was taking another's place.
    if **first != **copy {
        for record in slots.filter_map(|slot| parse(copy, slot)) {
            restore(record).or_else(|error| (error == ENOSPC).then_some(()).ok_or(error))?;
        }
    }
    if **first != **copy || sizes != [first.len() as u64; 2] {
        store.volumes.mark_changed();
    }
    Ok(sizes[0].max(sizes[1]).min(u32::MAX.into()))
}
