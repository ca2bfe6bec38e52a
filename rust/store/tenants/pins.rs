// SPDX-License-Identifier: GPL-2.0

//! Pins, and the room that they take.
//!
//! A pin names a file and not a version of it, so nothing that happens to the data touches it. A
//! file can have several: one for each holder and path. It takes its room once.

use super::volume::Volume;
use crate::platform::{now, prelude::*};
use crate::store::{
    format::{Holder, PinRecord, Secret, BLOCK},
    limits::{self, Limits},
    memory::{
        gauge::{vector_footprint, Gauge},
        Memory,
    },
    object::Name,
    pending::Pending,
    table::{new_table, slots::Named, Record, Table, NO_LOG},
};

/// Bounds the searches that a user can make others wait for.
const MOST_PER_FILE_AND_USER: usize = 64;

/// What a pin takes of its user's quota. Each costs at least a block, as it takes a slot.
fn cost(size: u64, is_users_first: bool) -> u64 {
    let size = if is_users_first { size } else { 0 };
    size.max(BLOCK.into())
}

#[derive(Clone)]
pub(crate) struct Pin {
    pub(crate) name: Name,
    pub(crate) volume: Arc<Volume>,
    pub(crate) holder: Holder,
    /// The hash of its whole path, or 0.
    pub(crate) path: u64,
    /// The room that the file has, which is the same in all its pins.
    pub(crate) size: u64,
    /// When it was made, loaded or last asked for.
    pub(crate) wanted: u64,
}

impl Pin {
    fn new(name: Name, volume: &Arc<Volume>, record: &PinRecord<'_>) -> Self {
        Self {
            name,
            volume: volume.clone(),
            holder: record.holder,
            path: record.path.whole(),
            size: record.size,
            wanted: now(),
        }
    }
}

impl Named for Pin {
    fn name(&self) -> Name {
        self.name
    }
}

/// What each user but the administrator has taken of the quota.
struct Accounts(Vec<(u32, u64)>);

impl Accounts {
    fn memory(&self) -> usize {
        vector_footprint(&self.0)
    }

    fn used(&self, user: u32) -> u64 {
        let account = self.0.iter().find(|account| account.0 == user);
        account.map_or(0, |account| account.1)
    }

    fn open(&mut self, user: u32) -> Result<(), AllocError> {
        self.0.retain(|account| account.1 > 0);
        match user != 0 && self.used(user) == 0 {
            true => self.0.push((user, 0)),
            false => Ok(()),
        }
    }

    fn change(&mut self, user: u32, old: u64, new: u64) {
        if let Some(account) = self.0.iter_mut().find(|account| account.0 == user) {
            account.1 = account.1.saturating_add(new).saturating_sub(old);
        }
    }
}

/// What a pin adds to the pinned bytes and to its user's account, beside the file's other pins.
#[derive(Clone, Copy)]
struct Costs {
    bytes: u64,
    quota: u64,
}

pub(crate) struct Pins {
    secret: Secret,
    limits: Arc<Limits>,
    memory: Arc<Memory>,
    pending: Arc<Pending>,
    /// Held for every change of a pin but for its time. Looking for pins does without.
    accounts: Mutex<Accounts>,
    table: Table<Pin>,
    bytes: Gauge,
}

impl Pins {
    /// What a pin takes of the index.
    pub(crate) const MEMORY: usize = Table::<Pin>::SLOT_MEMORY;

    pub(crate) fn new(
        secret: Secret,
        limits: &Arc<Limits>,
        memory: &Arc<Memory>,
        pending: &Arc<Pending>,
    ) -> Result<Self, AllocError> {
        Ok(Self {
            secret,
            limits: limits.clone(),
            memory: memory.clone(),
            pending: pending.clone(),
            accounts: new_mutex!(Accounts(Vec::new()))?,
            table: new_table!(memory, pending),
            bytes: Gauge::new(),
        })
    }

    fn with<T>(&self, action: impl FnOnce(&mut Accounts) -> T) -> T {
        (self.memory.index).track(&mut *self.accounts.lock(), Accounts::memory, action)
    }

    pub(crate) fn table(&self) -> &Table<Pin> {
        &self.table
    }

    /// The size of all pinned files.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.get()
    }

    /// The slots in the pins file, used or not.
    pub(crate) fn slots(&self) -> u32 {
        self.table.slots().len()
    }

    pub(crate) fn get(&self, slot: u32) -> Option<Pin> {
        (self.table.slots()).lock(slot, |shard| shard.get(slot).cloned())
    }

    fn search<T>(&self, name: Name, action: impl FnMut(u32, &mut Pin) -> Option<T>) -> Option<T> {
        (self.table.entries() > 0).then(|| self.table.find(name, action))?
    }

    fn for_each(&self, name: Name, mut action: impl FnMut(&mut Pin)) {
        self.search(name, |_, pin| {
            action(pin);
            None::<()>
        });
    }

    /// Each user who has a pin on a file, once.
    fn users_of(&self, name: Name) -> impl Iterator<Item = u32> + '_ {
        let first_from = move |least: u32| {
            let mut first = None::<u32>;
            self.for_each(name, |pin| {
                let user = pin.holder.user;
                if user >= least && first.is_none_or(|first| user < first) {
                    first = Some(user);
                }
            });
            first
        };
        core::iter::successors(first_from(0), move |last| first_from(last.checked_add(1)?))
    }

    /// The slot of a file's first pin for which `chosen` holds.
    pub(crate) fn find(&self, name: Name, chosen: impl Fn(&Pin) -> bool) -> Option<u32> {
        self.search(name, |slot, pin| chosen(pin).then_some(slot))
    }

    /// The room that a file's pins have taken, if it has any.
    pub(crate) fn size_of(&self, name: Name) -> Option<u64> {
        self.search(name, |_, pin| Some(pin.size))
    }

    /// What a user's pins take of the quota.
    pub(crate) fn used_by(&self, user: u32) -> u64 {
        self.accounts.lock().used(user)
    }

    fn room_in_cache(&self) -> u64 {
        let taken = self.bytes().saturating_add(self.limits.reserved());
        limits::pinned_limit(self.limits.disk_limit()).saturating_sub(taken)
    }

    fn room_in_quota(&self, accounts: &Accounts, user: u32) -> u64 {
        if user == 0 {
            return u64::MAX;
        }
        let quota = self.limits.settings().quota;
        quota.saturating_sub(accounts.used(user))
    }

    /// A volume's `max` binds all but the administrator.
    fn room_in_volume(volume: &Volume, user: u32) -> u64 {
        match volume.settings().max {
            max if max != 0 && user != 0 => max.saturating_sub(volume.pinned.get()),
            _ => u64::MAX,
        }
    }

    /// How many more bytes a user may pin.
    pub(crate) fn room(&self, user: u32) -> u64 {
        (self.room_in_quota(&self.accounts.lock(), user)).min(self.room_in_cache())
    }

    /// Whether a version of this size is to be kept. The file's pins take the room for it, or if
    /// there is none they stay as they are.
    pub(crate) fn protect(&self, name: Name, size: u64) -> bool {
        self.size_of(name).is_some_and(|held| {
            held == size || self.resize(&mut self.accounts.lock(), name, size, None) == Ok(true)
        })
    }

    /// Changes the room that a file's pins take, and returns whether it has any. `newcomer` is a
    /// user who is about to add one.
    fn resize(
        &self,
        accounts: &mut Accounts,
        name: Name,
        size: u64,
        newcomer: Option<u32>,
    ) -> Result<bool> {
        let first = self.search(name, |_, pin| Some((pin.size, pin.volume.clone())));
        let Some((old, volume)) = first else {
            return Ok(false);
        };
        if old == size {
            return Ok(true);
        }
        let (old_cost, new_cost) = (cost(old, true), cost(size, true));
        if size.saturating_sub(old) > self.room_in_cache() {
            return Err(ENOSPC);
        }
        // Each holder, with what the file would add to their quota.
        let holders = || {
            let growth = new_cost.saturating_sub(old_cost);
            let present = self.users_of(name).map(move |user| (user, growth));
            present.chain(newcomer.map(|user| (user, new_cost)))
        };
        let has_quota = |&(user, cost): &(u32, u64)| cost <= self.room_in_quota(accounts, user);
        let fits = |(user, _)| size.saturating_sub(old) <= Self::room_in_volume(&volume, user);
        // One holder with room is enough, or a user could take away another's protection.
        if !holders().filter(has_quota).any(fits) {
            return Err(if holders().any(|it| has_quota(&it)) {
                ENOSPC
            } else {
                EDQUOT
            });
        }
        for user in self.users_of(name) {
            accounts.change(user, old_cost, new_cost);
        }
        self.for_each(name, |pin| pin.size = size);
        for gauge in [&self.bytes, &volume.pinned] {
            gauge.add(size);
            gauge.sub(old);
        }
        Ok(true)
    }

    fn costs(&self, pin: &Pin) -> Costs {
        let own = self.find(pin.name, |other| other.holder.user == pin.holder.user);
        Costs {
            bytes: self.size_of(pin.name).map_or(pin.size, |_| 0),
            quota: cost(pin.size, own.is_none()),
        }
    }

    /// Has `place` put a pin in the table, and takes its costs if it did.
    fn insert(
        &self,
        accounts: &mut Accounts,
        pin: Pin,
        place: impl FnOnce(Pin) -> Result<bool>,
    ) -> Result<bool> {
        let (costs, user, volume) = (self.costs(&pin), pin.holder.user, pin.volume.clone());
        accounts.open(user)?;
        if !place(pin)? {
            return Ok(false);
        }
        accounts.change(user, 0, costs.quota);
        self.bytes.add(costs.bytes);
        volume.pins.add(1);
        volume.pinned.add(costs.bytes);
        Ok(true)
    }

    /// Marks a pin as wanted now, and returns whether it exists.
    pub(crate) fn keep(&self, name: Name, holder: Holder, path: u64) -> bool {
        let mark = |_, pin: &mut Pin| {
            ((pin.holder, pin.path) == (holder, path)).then(|| pin.wanted = now())
        };
        self.search(name, mark).is_some()
    }

    /// Makes a pin, or keeps it if it exists. `EAGAIN` means that a commit must come first.
    pub(crate) fn add(&self, name: Name, volume: &Arc<Volume>, record: &PinRecord<'_>) -> Result {
        self.with(|accounts| {
            let (pin, user) = (Pin::new(name, volume, record), record.holder.user);
            let exists = self.keep(name, pin.holder, pin.path);
            self.resize(accounts, name, pin.size, Some(user))?;
            if exists {
                return Ok(());
            }
            let (costs, mut own) = (self.costs(&pin), 0);
            self.for_each(name, |other| own += usize::from(other.holder.user == user));
            let is_excessive = own >= MOST_PER_FILE_AND_USER && user != 0;
            if costs.quota > self.room_in_quota(accounts, user) || is_excessive {
                return Err(EDQUOT);
            }
            if costs.bytes > self.room_in_cache().min(Self::room_in_volume(volume, user)) {
                return Err(ENOSPC);
            }
            if self.table.is_backlogged() {
                self.pending.request_sync();
                return Err(EAGAIN);
            }
            match self.write(accounts, pin, record)? {
                true => Ok(()),
                false if self.table.has_cleared_slots() => Err(EAGAIN),
                false => Err(ENOSPC),
            }
        })
    }

    fn encode(&self, record: &PinRecord<'_>, slot: u32) -> Result<Record> {
        let mut bytes = [0; PinRecord::SIZE];
        record.encode(&mut bytes, self.secret, slot).ok_or(ENOSPC)?;
        Ok(bytes)
    }

    /// Returns whether there was a slot.
    fn write(&self, accounts: &mut Accounts, pin: Pin, record: &PinRecord<'_>) -> Result<bool> {
        self.insert(accounts, pin, |pin| {
            let encode = |slot| self.encode(record, slot);
            let slot = (self.table).with_name(pin.name, |pins| pins.add(NO_LOG, pin, encode))?;
            Ok(slot.is_some())
        })
    }

    /// The pin that a record stands for, unless there is one like it. A crash in the middle of a
    /// move leaves two.
    fn found(&self, name: Name, volume: &Arc<Volume>, record: &PinRecord<'_>) -> Option<Pin> {
        let mut pin = Pin::new(name, volume, record);
        pin.size = self.size_of(name).unwrap_or(pin.size);
        (!self.keep(name, pin.holder, pin.path)).then_some(pin)
    }

    /// Gives a slot to a pin that was found without one, whether or not it fits the cache. That is
    /// a flag of version 1, or a record beyond the limit. Returns whether there was a slot.
    pub(crate) fn adopt(
        &self,
        name: Name,
        volume: &Arc<Volume>,
        record: &PinRecord<'_>,
    ) -> Result<bool> {
        self.with(|accounts| {
            let pin = self.found(name, volume, record);
            pin.map_or(Ok(true), |pin| self.write(accounts, pin, record))
        })
    }

    /// Adds the record in a slot of the pins file.
    pub(crate) fn load(
        &self,
        name: Name,
        volume: &Arc<Volume>,
        record: &PinRecord<'_>,
        slot: u32,
    ) -> Result {
        self.with(|accounts| {
            let Some(pin) = self.found(name, volume, record) else {
                self.table.discard_record(slot);
                return Ok(());
            };
            let put =
                |pin| Ok((self.table).with_name(name, |pins| pins.put(slot, pin).map(|()| true))?);
            self.insert(accounts, pin, put).map(drop)
        })
    }

    /// Moves the pin in a slot below the limit, if there is room. `record` is what the slot has.
    pub(crate) fn relocate(&self, old: u32, record: &PinRecord<'_>) -> Result {
        self.with(|_| {
            let Some(pin) = self.get(old) else {
                return Ok(());
            };
            let encode = |slot| self.encode(record, slot);
            self.table
                .with_name(pin.name, |pins| pins.relocate(old, encode))
                .map(drop)
        })
    }

    /// Removes the pin in a slot if `chosen` holds. Returns it, and whether it was its file's last.
    pub(crate) fn remove(&self, slot: u32, chosen: impl Fn(&Pin) -> bool) -> Option<(Pin, bool)> {
        self.with(|accounts| {
            let name = self.get(slot).filter(|pin| chosen(pin))?.name;
            let (pin, ()) = self.table.with_name(name, |pins| {
                pins.remove(slot, |pin| chosen(pin).then_some(()))
            })?;
            let costs = self.costs(&pin);
            accounts.change(pin.holder.user, costs.quota, 0);
            self.bytes.sub(costs.bytes);
            pin.volume.pins.sub(1);
            pin.volume.pinned.sub(costs.bytes);
            Some((pin, self.size_of(name).is_none()))
        })
    }
}
