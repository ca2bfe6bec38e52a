// SPDX-License-Identifier: GPL-2.0

//! Requests about pins and whole volumes. Some read the tables' files, and so take long.

use super::{
    pins::Pin,
    volume::{Mount, Volume},
};
use crate::platform::{cond_resched, prelude::*, sort, wall_seconds};
use crate::store::{
    disk::{scan::TableReader, Disk},
    format::{FileName, Holder, ObjectRecord, PathHashes, PinRecord, VolumeSettings},
    index::identity::{FileId, Version},
    limits::pinned_limit,
    object::Name,
    parts::Parts,
};

/// Selects pins by their paths. The innermost included or excluded path above a pin decides. An
/// empty filter selects every pin.
#[derive(Default)]
pub(crate) struct PathFilter {
    included: Vec<u64>,
    excluded: Vec<u64>,
    /// The directories that lead to those, for the pins whose records lack the innermost ones.
    above_excluded: Vec<u64>,
}

impl PathFilter {
    /// How many directories of its path every record has.
    const ALWAYS_RECORDED: usize = 8;

    pub(crate) fn include(&mut self, path: &PathHashes) -> Result {
        Ok(self.included.push(path.whole())?)
    }

    pub(crate) fn exclude(&mut self, path: &PathHashes) -> Result {
        let deep = path.hashes().get(Self::ALWAYS_RECORDED - 1..);
        self.above_excluded
            .extend_from_slice(deep.unwrap_or_default())?;
        Ok(self.excluded.push(path.whole())?)
    }

    pub(crate) fn is_everywhere(&self) -> bool {
        self.included.is_empty() && self.excluded.is_empty()
    }

    fn sort(&mut self) {
        for hashes in [
            &mut self.included,
            &mut self.excluded,
            &mut self.above_excluded,
        ] {
            sort::by_key(hashes, |&hash| hash);
        }
    }

    /// Whether this very path is included or excluded, if it is either.
    fn verdict(&self, hash: u64) -> Option<bool> {
        let has = |hashes: &[u64]| hashes.binary_search(&hash).is_ok();
        (has(&self.excluded).then_some(false)).or(has(&self.included).then_some(true))
    }

    fn contain(&self, record: &PinRecord<'_>) -> bool {
        let mut outwards = record.path.hashes().iter().rev();
        let may_be_excluded = record.is_path_cut()
            && (outwards.clone().nth(1))
                .is_some_and(|it| self.above_excluded.binary_search(it).is_ok());
        !may_be_excluded && outwards.find_map(|&hash| self.verdict(hash)) == Some(true)
    }
}

/// Which pins are meant. `None` stands for any.
pub(crate) struct Selection {
    pub(crate) user: Option<u32>,
    pub(crate) set: Option<u32>,
    pub(crate) volume: Option<u64>,
    pub(crate) paths: PathFilter,
    /// Whether pins that have no path pass the filter.
    pub(crate) pathless: bool,
    /// They were last wanted before this time.
    pub(crate) before: u64,
}

impl Selection {
    fn may_include(&self, pin: &Pin) -> bool {
        pin.wanted < self.before
            && self.set.is_none_or(|set| set == pin.holder.set)
            && self.user.is_none_or(|user| user == pin.holder.user)
            && self.volume.is_none_or(|id| id == pin.volume.id)
    }
}

/// What one holder has pinned on one volume.
pub(crate) struct Holding {
    pub(crate) holder: Holder,
    pub(crate) volume: u64,
    pub(crate) totals: PinTotals,
}

/// Some pinned files.
#[derive(Default, Debug, PartialEq, Eq)]
pub(crate) struct PinTotals {
    pub(crate) files: u64,
    pub(crate) size: u64,
    pub(crate) resident: u64,
}

impl PinTotals {
    fn add(&mut self, size: u64) {
        self.files += 1;
        self.size = self.size.saturating_add(size);
    }
}

/// A store's pins.
pub(crate) struct PinRequests<'a, D: Disk>(&'a Parts<D>);

impl<'a, D: Disk> PinRequests<'a, D> {
    pub(crate) fn new(parts: &'a Parts<D>) -> Self {
        Self(parts)
    }

    pub(crate) fn hash_path(&self, path: &[u8]) -> PathHashes {
        PathHashes::of(path, self.0.secret)
    }

    /// Pins a file, whether or not any of it is stored. `EAGAIN` means that a commit must come first.
    pub(crate) fn add(
        &self,
        file: FileId<'_>,
        version: Version<'_>,
        holder: Holder,
        path: PathHashes,
    ) -> Result {
        self.0.index.pin(file, version, holder, path)
    }

    /// Returns whether a pin exists. If so, it is marked as wanted now, and its room is fitted to
    /// this version.
    pub(crate) fn keep(
        &self,
        file: FileId<'_>,
        version: Version<'_>,
        holder: Holder,
        path: PathHashes,
    ) -> bool {
        let index = &self.0.index;
        let exists = index.pins.keep(file.name, holder, path.whole());
        if exists {
            index.lookup(file, version);
            index.protect(file.name, version.size);
        }
        exists
    }

    /// Whether `chosen` holds for any pin of a file.
    pub(crate) fn any(&self, name: Name, chosen: impl Fn(&Pin) -> bool) -> bool {
        self.0.index.pins.find(name, chosen).is_some()
    }

    /// Removes those pins of a file for which `chosen` holds.
    pub(crate) fn remove(&self, name: Name, chosen: impl Fn(&Pin) -> bool) {
        self.0.index.unpin(name, chosen);
    }

    /// What a user's pins take of the quota.
    pub(crate) fn used_by(&self, user: u32) -> u64 {
        self.0.index.pins.used_by(user)
    }

    /// How many more bytes a user may pin.
    pub(crate) fn room(&self, user: u32) -> u64 {
        self.0.index.pins.room(user)
    }

    /// Removes pins, and returns the files that have lost their last. Only a pin's record has its
    /// directories, so a selection by path finds only pins that have been committed.
    pub(crate) fn release(&self, mut selection: Selection) -> Result<PinTotals> {
        selection.paths.sort();
        let (store, paths) = (self.0, &selection.paths);
        let reader = TableReader::open(&*store.disk, FileName::Pins, PinRecord::SIZE)?;
        let is_in_paths = |slot: u32, pin: &Pin| -> Result<bool> {
            let mut verdict = match pin.path {
                _ if paths.is_everywhere() => Some(true),
                0 => Some(selection.pathless),
                path => paths.verdict(path),
            };
            if let Some(reader) = reader.as_ref().filter(|_| verdict.is_none()) {
                reader.scan(slot..slot + 1, |_, bytes| {
                    let record =
                        bytes.and_then(|bytes| PinRecord::parse(bytes, store.secret, slot));
                    verdict = record.map(|it| it.path.whole() == pin.path && paths.contain(&it));
                    Ok(())
                })?;
            }
            Ok(verdict == Some(true))
        };
        let mut released = PinTotals::default();
        for (slot, pin) in self.all().filter(|(_, pin)| selection.may_include(pin)) {
            if is_in_paths(slot, &pin)? {
                let is_still_it = |now: &Pin| now.path == pin.path && selection.may_include(now);
                (store.index.remove_pin(slot, is_still_it)).inspect(|&size| released.add(size));
            }
        }
        Ok(released)
    }

    /// The files that one holder has pinned.
    pub(crate) fn held_by(&self, holder: Holder) -> PinTotals {
        let mut held = PinTotals::default();
        for (slot, pin) in self.all().filter(|(_, pin)| pin.holder == holder) {
            self.count(slot, &pin, &mut held);
        }
        held
    }

    /// What the chosen holders have pinned, in order of user, set and volume.
    pub(crate) fn holdings(&self, chosen: impl Fn(Holder) -> bool) -> Result<Vec<Holding>> {
        let mut holdings = Vec::<Holding>::new();
        let order = |holder: Holder, volume: u64| (holder.user, holder.set, volume);
        for (slot, pin) in self.all().filter(|(_, pin)| chosen(pin.holder)) {
            let (holder, volume, totals) = (pin.holder, pin.volume.id, PinTotals::default());
            let found = holdings
                .binary_search_by_key(&order(holder, volume), |it| order(it.holder, it.volume));
            if let Err(place) = found {
                let holding = Holding {
                    holder,
                    volume,
                    totals,
                };
                holdings.insert(place, holding)?;
            }
            let (Ok(place) | Err(place)) = found;
            self.count(slot, &pin, &mut holdings[place].totals);
        }
        Ok(holdings)
    }

    /// A file that its holder has by several paths counts once.
    fn count(&self, slot: u32, pin: &Pin, held: &mut PinTotals) {
        let index = &self.0.index;
        if index.pins.find(pin.name, |it| it.holder == pin.holder) == Some(slot) {
            held.add(pin.size);
            let object = index.find(&pin.name);
            held.resident +=
                object.map_or(0, |object| index.extents.resident(&object, 0..pin.size));
        }
    }

    fn all(&self) -> impl Iterator<Item = (u32, Pin)> + '_ {
        let pins = &self.0.index.pins;
        let slots = (0..pins.slots()).inspect(|_| cond_resched());
        slots.filter_map(|slot| Some((slot, pins.get(slot)?)))
    }
}

/// A store's volumes.
pub(crate) struct VolumeRequests<'a, D: Disk>(&'a Parts<D>);

impl<'a, D: Disk> VolumeRequests<'a, D> {
    pub(crate) fn new(parts: &'a Parts<D>) -> Self {
        Self(parts)
    }

    /// Finds or adds a volume. If its coherency data has changed, its data is dropped. If there are
    /// too many, one that is not in use makes room.
    pub(crate) fn mount(&self, key: &[u8], coherency: &[u8]) -> Result<Mount> {
        let (mount, has_changed) = loop {
            match self.0.volumes.mount(key, coherency) {
                Err(error) if error == ENOSPC => {
                    self.drop_data(&*self.0.volumes.remove_oldest_unused().ok_or(error)?);
                }
                result => break result?,
            }
        };
        if has_changed {
            let volume = mount.volume();
            pr_warn!(
                "the server has replaced volume {}; dropping its {} cached bytes, and keeping its pins\n",
                volume.id,
                volume.cached.get()
            );
            self.drop_data(volume);
        }
        Ok(mount)
    }

    pub(crate) fn by_id(&self, id: u64) -> Option<Arc<Volume>> {
        self.0.volumes.by_id(id)
    }

    pub(crate) fn by_client_key(&self, key: &[u8]) -> Option<Arc<Volume>> {
        self.0.volumes.by_client_key(key)
    }

    /// Calls `visit` with each volume, under their lock. It allocates nothing.
    pub(crate) fn for_each(&self, visit: impl FnMut(&Arc<Volume>)) {
        self.0.volumes.for_each(visit);
    }

    /// The volumes that are in use.
    pub(crate) fn list(&self) -> Result<Vec<Arc<Volume>>, AllocError> {
        self.0.volumes.list(|_| true)
    }

    /// Drops every file of a volume. Its pins stay.
    pub(crate) fn drop_data(&self, volume: &Volume) {
        self.0.index.empty_volume(volume);
    }

    /// Drops every file and every pin of the volume with this id.
    pub(crate) fn evict(&self, id: u64) -> Result {
        self.clear(&*self.by_id(id).ok_or(ENOENT)?);
        Ok(())
    }

    /// Like [`Self::evict`], but fails if the volume is mounted, and forgets its settings too.
    pub(crate) fn prune(&self, id: u64) -> Result {
        self.clear(&*self.0.volumes.remove_unless_mounted(id)?);
        Ok(())
    }

    fn clear(&self, volume: &Volume) {
        self.0.index.unpin_volume(volume);
        self.drop_data(volume);
    }

    /// Changes a volume's settings. [`Self::apply_trust`] must follow a change of trust.
    pub(crate) fn configure(
        &self,
        volume: &Volume,
        change: impl FnOnce(&mut VolumeSettings),
    ) -> Result {
        let store = self.0;
        let limit = pinned_limit(store.limits.disk_limit());
        store.volumes.configure(volume, |old, reserved_by_others| {
            let mut new = old;
            change(&mut new);
            // Reads were not noted while there was no `max_age`.
            new.aging_since = match (old.max_age, new.max_age) {
                (_, 0) => 0,
                (0, _) => wall_seconds(),
                _ => old.aging_since,
            };
            let taken = reserved_by_others.saturating_add(store.index.pins.bytes());
            if new.max != 0 && new.reserve > new.max {
                Err(EINVAL)
            } else if new.reserve > old.reserve.max(limit.saturating_sub(taken)) {
                Err(ENOSPC)
            } else {
                Ok(new)
            }
        })
    }

    /// Makes a volume's objects follow what it trusts. It reads their records, which `sync` must
    /// commit. An object whose record is missing or damaged is dropped, as less trust must hold
    /// even if it cannot be saved.
    pub(crate) fn apply_trust(&self, volume: &Volume, sync: impl FnOnce() -> Result) -> Result {
        // Objects that are made from now on follow it already.
        let (store, first_new) = (self.0, self.0.ids.next());
        let synced = sync();
        let (index, secret) = (&store.index, store.secret);
        let apply = |slot, bytes: Option<&[u8]>| {
            let object = index.object_in(slot);
            if let Some(object) = object.filter(|object| index.belongs_to(object, volume)) {
                let record = bytes.and_then(|bytes| ObjectRecord::parse(bytes, secret, slot));
                match record.filter(|record| record.id == object.id) {
                    Some(record) => index.recheck(&object, volume, &record),
                    None if object.id < first_new => index.discard(&object),
                    None => (),
                }
            }
            Ok(())
        };
        let mut beyond_the_file = 0..index.slots();
        if let Some(reader) =
            TableReader::open(&*store.disk, FileName::Objects, ObjectRecord::SIZE)?
        {
            reader.scan(0..index.slots(), |slot, bytes| {
                beyond_the_file.start = slot + 1;
                apply(slot, bytes)
            })?;
        }
        beyond_the_file.try_for_each(|slot| apply(slot, None))?;
        synced
    }
}
