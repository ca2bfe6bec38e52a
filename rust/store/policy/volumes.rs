// SPDX-License-Identifier: GPL-2.0

//! The policies of the volumes that have a `max`.

use super::{model::Model, types::Access, volume::VolumePolicy};
use crate::platform::prelude::*;
use crate::store::{extent::Address, tenants::volume::Volume};

/// A volume that has a `max`, with the number that its objects know it by.
#[derive(Clone, Copy)]
pub(crate) struct Limited<'a> {
    pub(crate) volume: &'a Volume,
    pub(crate) number: u16,
}

/// An extent of a volume.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub(super) access: Access,
    pub(super) place: Address,
    /// The volume's number.
    pub(super) number: u16,
}

/// By the volumes' numbers.
#[derive(Default)]
pub(super) struct VolumePolicies {
    policies: Vec<Option<Box<VolumePolicy>>>,
    count: usize,
    memory: usize,
}

impl VolumePolicies {
    pub(super) fn memory(&self) -> usize {
        self.memory
    }

    pub(super) fn with<T>(
        &mut self,
        number: u16,
        action: impl FnOnce(&mut VolumePolicy) -> T,
    ) -> Option<T> {
        let policy = self.policies.get_mut(usize::from(number))?.as_deref_mut()?;
        self.memory -= policy.memory();
        let result = action(policy);
        self.memory += policy.memory();
        Some(result)
    }

    /// Like [`Self::with`], but first tells the policy how full the volume is. Returns `None` if
    /// the policy was made for another volume or another `max`. `memory` is what all the policies
    /// may take together.
    pub(super) fn ask<T>(
        &mut self,
        Limited { volume, number }: Limited<'_>,
        memory: usize,
        action: impl FnOnce(&mut VolumePolicy) -> T,
    ) -> Option<T> {
        let memory_limit = memory / self.count.max(1);
        self.with(number, |own| {
            ((own.volume, own.max) == (volume.id, volume.settings().max)).then(|| {
                own.configure(volume.cached.get(), memory_limit);
                action(own)
            })
        })?
    }

    /// Tells a volume's policy of an extent, which `is_old` if it came before the policy. A policy
    /// that has no memory for it, or is another volume's, is dropped, and the writer makes it
    /// again.
    pub(super) fn stored(&mut self, cache: &Model, volume: u64, extent: Placed, is_old: bool) {
        let Placed {
            access,
            place,
            number,
        } = extent;
        let follows = self.with(number, |own| {
            let recency = cache.recency(place.segment).filter(|_| is_old);
            own.volume == volume
                && own
                    .stored(access, place, cache.lane_of(place.segment), recency)
                    .is_ok()
        });
        if follows == Some(false) {
            self.remove(number);
        }
    }

    pub(super) fn remove(&mut self, number: u16) {
        if let Some(old) = (self.policies.get_mut(usize::from(number))).and_then(Option::take) {
            (self.count, self.memory) = (self.count - 1, self.memory - old.memory());
        }
    }

    pub(super) fn insert(
        &mut self,
        number: u16,
        policy: Box<VolumePolicy>,
    ) -> Result<(), AllocError> {
        self.remove(number);
        while self.policies.len() <= number.into() {
            self.policies.push(None)?;
        }
        let place = self
            .policies
            .get_mut(usize::from(number))
            .ok_or(AllocError)?;
        (self.count, self.memory) = (self.count + 1, self.memory + policy.memory());
        *place = Some(policy);
        Ok(())
    }

    pub(super) fn numbers(&self) -> impl Iterator<Item = u16> + 'static {
        (0..=u16::MAX).take(self.policies.len())
    }
}
