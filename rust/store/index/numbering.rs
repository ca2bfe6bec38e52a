// SPDX-License-Identifier: GPL-2.0

//! Short numbers for the volumes that have objects, which is all that an entry has room for.

use crate::platform::{
    atomic::{Acquire, Release},
    prelude::*,
};
use crate::store::tenants::volume::Volume;

pub(crate) struct VolumeNumbers(Mutex<Vec<Option<Arc<Volume>>>>);

impl VolumeNumbers {
    pub(super) fn new() -> Result<Self, AllocError> {
        new_mutex!(Vec::new()).map(Self)
    }

    /// Counts more objects of a volume, and returns its number. Only its first takes the lock.
    pub(super) fn add_objects(&self, volume: &Arc<Volume>, count: u64) -> Result<u16, AllocError> {
        if !volume.objects.add_if(count, |old| old > 0) {
            let volumes = &mut *self.0.lock();
            if volume.objects.get() == 0 {
                let index = volumes.iter().position(Option::is_none);
                let number =
                    u16::try_from(index.unwrap_or(volumes.len())).map_err(|_| AllocError)?;
                match volumes.get_mut(usize::from(number)) {
                    Some(place) => *place = Some(volume.clone()),
                    None => volumes.push(Some(volume.clone()))?,
                }
                volume.number.store(number.into(), Release);
            }
            volume.objects.add_if(count, |_| true);
        }
        Ok(volume.number.load(Acquire) as u16)
    }

    /// With a volume's last object, its number becomes free.
    pub(super) fn remove_objects(&self, number: u16, count: u64) {
        if let Some(place) = self.0.lock().get_mut(usize::from(number)) {
            place.take_if(|volume| {
                volume.objects.sub(count);
                volume.objects.get() == 0
            });
        }
    }

    pub(crate) fn with<T>(&self, number: u16, action: impl FnOnce(&Arc<Volume>) -> T) -> Option<T> {
        self.0.lock().get(usize::from(number))?.as_ref().map(action)
    }
}
