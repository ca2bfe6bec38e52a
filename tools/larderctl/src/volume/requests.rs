// SPDX-License-Identifier: GPL-2.0

//! The requests on `/dev/larder` that change volumes, as in `include/uapi/linux/larder.h`.

use crate::kernel::device::Device;
use rustix::io::{retry_on_intr, Errno};
use rustix::ioctl::{ioctl, opcode, Opcode, Setter, Updater};

const SET_VOLUME: Opcode = opcode::read_write::<VolumeRequest>(0xDA, 11);
const PRUNE_VOLUME: Opcode = opcode::write::<u64>(0xDA, 12);

pub const TRUST_ALL: u32 = 0;
pub const TRUST_MTIME: u32 = 1;

pub const SETS_TRUST: u32 = 1;
pub const SETS_MAX: u32 = 2;
pub const SETS_RESERVE: u32 = 4;
pub const SETS_MAX_AGE: u32 = 8;

#[repr(C)]
#[derive(Default)]
pub struct VolumeRequest {
    pub id: u64,
    pub major: u32,
    pub minor: u32,
    pub mask: u32,
    pub trust: u32,
    pub max: u64,
    pub reserve: u64,
    pub max_age: u64,
}

/// Returns the volume's id.
pub fn set_volume(device: &Device, mut request: VolumeRequest) -> Result<u64, Errno> {
    // SAFETY: This request updates a `VolumeRequest`.
    retry_on_intr(|| unsafe { ioctl(device, Updater::<SET_VOLUME, _>::new(&mut request)) })?;
    Ok(request.id)
}

pub fn prune_volume(device: &Device, id: u64) -> Result<(), Errno> {
    // SAFETY: This request reads one `u64`.
    retry_on_intr(|| unsafe { ioctl(device, Setter::<PRUNE_VOLUME, u64>::new(id)) })
}
