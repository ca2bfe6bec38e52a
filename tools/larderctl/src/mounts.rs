// SPDX-License-Identifier: GPL-2.0

//! The network mounts: which volume of the cache each one uses, or why it uses none.

mod reason;
mod table;
#[cfg(test)]
mod tests;
mod volume_key;

use crate::kernel::counters::{Stats, Volume};
use crate::kernel::fscache::{self, ChosenCache};
use crate::kernel::{parameters, read_if_present, read_text_if_present};
use crate::output::printable;
use anyhow::Result;
pub use reason::Reason;
use std::fs;
use std::path::PathBuf;
pub use table::Mount;
use table::{Client, Options};
use volume_key::NfsSuperblock;

/// All that the kernel and the mount tools tell about network mounts. Reading it contacts no server.
#[derive(Default)]
pub struct Mounts {
    pub all: Vec<Mount>,
    pub volumes: Vec<Volume>,
    running: bool,
    /// The module's parameter, or empty if it is not loaded.
    own_tag: String,
    chosen_cache: ChosenCache,
    mounted_keys: Vec<String>,
    nfs_superblocks: Vec<NfsSuperblock>,
    utab: Vec<(PathBuf, Options)>,
    fstab: Vec<(PathBuf, Options)>,
}

impl Mounts {
    pub fn read(stats: &Stats) -> Result<Self> {
        Ok(Self {
            all: table::parse_mountinfo(&read_if_present("/proc/self/mountinfo")?),
            volumes: Volume::read_all()?,
            running: stats.is_started(),
            own_tag: parameters::read("tag")?,
            chosen_cache: ChosenCache::read()?,
            mounted_keys: fscache::volume_keys()?,
            nfs_superblocks: NfsSuperblock::parse_all(&read_text_if_present(
                "/proc/fs/nfsfs/volumes",
            )?),
            // These two only sharpen an explanation, so they need not be readable.
            utab: table::parse_utab(&fs::read("/run/mount/utab").unwrap_or_default()),
            fstab: table::parse_fstab(&fs::read("/etc/fstab").unwrap_or_default()),
        })
    }

    /// A mount of the filesystem whose files have this `st_dev`.
    pub fn on_device(&self, dev: u64) -> Option<&Mount> {
        let dev = format!("{}:{}", rustix::fs::major(dev), rustix::fs::minor(dev));
        self.all.iter().find(|mount| mount.dev == dev)
    }

    /// The volumes that a cached mount may be using: none if the cache has yet to hear of it, and
    /// several only if they cannot be told apart.
    pub fn volumes_of(&self, mount: &Mount) -> Vec<&Volume> {
        if let Some(volume) = self.volume_read_by(mount) {
            return vec![volume];
        }
        let superblock = self.nfs_superblock(mount);
        let keys = self
            .mounted_keys
            .iter()
            .filter(|key| volume_key::fits(key, mount, superblock));
        // Only SMB lets several superblocks share a volume.
        let is_free = |volume: &&Volume| {
            mount.client == Client::Smb || !volume.mounted || volume.dev.is_none()
        };
        let volumes = keys.filter_map(|key| self.volumes.iter().find(|volume| volume.has_key(key)));
        volumes.filter(is_free).collect()
    }

    pub fn why_not_cached(&self, mount: &Mount) -> Option<Reason> {
        let of_mount = match mount.client {
            Client::Nfs => self.nfs_reason(mount),
            Client::Smb => self.smb_reason(mount),
            Client::Plan9 => self.plan9_reason(mount),
            Client::Ceph => {
                (!mount.options.has("fsc")).then_some(Reason::NoFsc { shared_with: None })
            }
            Client::Afs => None,
        };
        of_mount.or_else(|| self.backend_reason())
    }

    fn backend_reason(&self) -> Option<Reason> {
        let ChosenCache { tag, has_backend } = &self.chosen_cache;
        match tag {
            Some(tag) if self.running && *tag == self.own_tag => None,
            Some(tag) if *has_backend => Some(Reason::OtherBackend {
                tag: printable(tag),
            }),
            Some(tag) if !self.own_tag.is_empty() && *tag != self.own_tag => {
                Some(Reason::OtherTag {
                    tag: printable(tag),
                })
            }
            _ => Some(Reason::NotRunning),
        }
    }

    fn nfs_reason(&self, mount: &Mount) -> Option<Reason> {
        if !mount.options.has("fsc") {
            return Some(self.missing_nfs_option(mount));
        }
        // The list covers only this network namespace.
        let has_volume = self.nfs_superblock(mount)?.has_volume;
        let remedy = "mount it with fsc=NAME, using a name of its own";
        (!has_volume).then_some(Reason::KeyInUse { remedy })
    }

    /// A mount that finds its superblock existing loses its own options without a trace in the kernel.
    fn missing_nfs_option(&self, mount: &Mount) -> Reason {
        let asks_fsc = |table: &[(PathBuf, Options)]| {
            let entry = table.iter().rfind(|(point, _)| *point == mount.point);
            entry.map(|(_, options)| options.has("fsc"))
        };
        let shares = |other: &&Mount| other.dev == mount.dev && other.point != mount.point;
        let shared_with = self
            .all
            .iter()
            .find(shares)
            .map(|other| printable(&other.point));
        // Alone, fstab proves little: it may have been edited since.
        let came_later = self
            .earlier_mounts(mount)
            .any(|other| other.dev == mount.dev);
        if asks_fsc(&self.utab).unwrap_or(came_later && asks_fsc(&self.fstab) == Some(true)) {
            Reason::FscIgnored { shared_with }
        } else {
            Reason::NoFsc { shared_with }
        }
    }

    fn smb_reason(&self, mount: &Mount) -> Option<Reason> {
        let options = &mount.options;
        if !options.has("fsc") {
            return Some(Reason::NoFsc { shared_with: None });
        }
        match options.get("cache") {
            Some("none") => {
                return Some(Reason::Uncached {
                    option: "cache=none",
                })
            }
            Some("strict") if options.has("nolease") => {
                return Some(Reason::Uncached { option: "nolease" })
            }
            _ => {}
        }
        // Mounts that share a connection share its volume. A second connection gets none.
        let same = |other: &Mount, name| other.options.get(name) == options.get(name);
        let owner = self.earlier_mounts(mount).find(|other| {
            other.client == Client::Smb
                && other.options.has("fsc")
                && same(other, "addr")
                && volume_key::smb_share(other) == volume_key::smb_share(mount)
        })?;
        let connection = [
            "username", "domain", "vers", "sec", "seal", "nolease", "snapshot",
        ];
        let shared = owner.dev == mount.dev
            || (connection.iter().all(|name| same(owner, name))
                && !options.has("nosharesock")
                && !owner.options.has("nosharesock"));
        let remedy = "only one connection to a share can be cached";
        (!shared && self.volume_read_by(mount).is_none()).then_some(Reason::KeyInUse { remedy })
    }

    fn plan9_reason(&self, mount: &Mount) -> Option<Reason> {
        let has_cache_mode = |mount: &Mount| {
            const CACHE_FSCACHE: u32 = 0x80;
            let mode = mount.options.get("cache").unwrap_or_default();
            let bits = u32::from_str_radix(mode.trim_start_matches("0x"), 16);
            mode == "fscache" || bits.is_ok_and(|bits| bits & CACHE_FSCACHE != 0)
        };
        if !has_cache_mode(mount) {
            return Some(Reason::NoCacheMode);
        }
        if mount.options.has("directio") {
            return Some(Reason::Uncached { option: "directio" });
        }
        let has_own_key = |key: &String| {
            volume_key::fits(key, mount, None)
                && !self.earlier_mounts(mount).any(|other| {
                    other.dev != mount.dev
                        && has_cache_mode(other)
                        && volume_key::fits(key, other, None)
                })
        };
        let has_volume =
            self.volume_read_by(mount).is_some() || self.mounted_keys.iter().any(has_own_key);
        let remedy = "mount it with cachetag=NAME, using a name of its own";
        (!has_volume).then_some(Reason::KeyInUse { remedy })
    }

    fn earlier_mounts<'a>(&'a self, mount: &'a Mount) -> impl Iterator<Item = &'a Mount> {
        self.all
            .iter()
            .take_while(|other| !std::ptr::eq(*other, mount))
    }

    fn volume_read_by(&self, mount: &Mount) -> Option<&Volume> {
        let mut volumes = self.volumes.iter();
        volumes.find(|volume| volume.mounted && volume.dev.as_ref() == Some(&mount.dev))
    }

    fn nfs_superblock(&self, mount: &Mount) -> Option<&NfsSuperblock> {
        self.nfs_superblocks
            .iter()
            .find(|superblock| superblock.dev == mount.dev)
    }
}
