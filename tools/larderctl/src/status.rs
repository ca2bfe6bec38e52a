// SPDX-License-Identifier: GPL-2.0

//! The state of the cache and of each network mount.

use crate::kernel::counters::{hit_rate, Stats, Volume};
use crate::kernel::parameters;
use crate::mounts::{Mount, Mounts};
use crate::output::{counted, printable, unicode, Exit, Report, Table};
use crate::units::{human_bytes, human_ratio};
use anyhow::Result;
use serde::Serialize;
use std::fmt;

#[derive(Serialize)]
pub struct Status {
    #[serde(flatten)]
    pub stats: Stats,
    pub dir: Option<String>,
    pub tag: Option<String>,
    pub hit_rate: Option<f64>,
    pub mounts: Vec<MountStatus>,
    pub volumes: Vec<Volume>,
}

#[derive(Default, Serialize)]
pub struct MountStatus {
    pub mountpoint: String,
    pub source: String,
    pub fstype: String,
    pub cached: bool,
    pub reason: Option<&'static str>,
    pub explanation: Option<String>,
    /// The id of its volume, once the cache knows it.
    pub volume: Option<String>,
    pub cached_bytes: u64,
    pub hit_bytes: u64,
    pub miss_bytes: u64,
    pub hit_rate: Option<f64>,
}

impl MountStatus {
    fn new(mount: &Mount, mounts: &Mounts) -> Self {
        let reason = mounts.why_not_cached(mount);
        let volume = match mounts.volumes_of(mount)[..] {
            [volume] if reason.is_none() => Some(volume),
            _ => None,
        };
        Self {
            mountpoint: unicode(&mount.point),
            source: mount.source.clone(),
            fstype: mount.fstype.clone(),
            cached: reason.is_none(),
            reason: reason.as_ref().map(|reason| reason.code()),
            explanation: reason.map(|reason| reason.to_string()),
            volume: volume.map(|volume| volume.id.clone()),
            cached_bytes: volume.map_or(0, |volume| volume.cached_bytes),
            hit_bytes: volume.map_or(0, |volume| volume.hit_bytes),
            miss_bytes: volume.map_or(0, |volume| volume.miss_bytes),
            hit_rate: volume.and_then(|volume| hit_rate(volume.hit_bytes, volume.miss_bytes)),
        }
    }

    pub fn cached_text(&self) -> String {
        if self.cached {
            human_bytes(self.cached_bytes)
        } else {
            "no".into()
        }
    }
}

impl Status {
    pub fn read() -> Result<Self> {
        let stats = Stats::read()?;
        let mounts = Mounts::read(&stats)?;
        let parameter = |name| {
            stats
                .is_started()
                .then(|| parameters::read(name))
                .transpose()
        };
        Ok(Self {
            dir: parameter("dir")?,
            tag: parameter("tag")?,
            hit_rate: hit_rate(stats.get("hit_bytes"), stats.get("miss_bytes")),
            mounts: mounts
                .all
                .iter()
                .map(|mount| MountStatus::new(mount, &mounts))
                .collect(),
            volumes: mounts.volumes,
            stats,
        })
    }

    /// The state, the space and the totals.
    pub fn write_summary(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stats = &self.stats;
        let meaning = match stats.state.as_str() {
            "unloaded" => " (the module is not loaded)",
            "failing" => " (writes to the disk fail; see the kernel log)",
            "hidden" => " (a mount hides the cache; `larderctl start` moves it there)",
            "stalled" => " (the disk does not answer; reads go to the servers)",
            _ => "",
        };
        writeln!(f, "State:   {}{meaning}", stats.state)?;
        let (Some(dir), Some(tag)) = (&self.dir, &self.tag) else {
            return Ok(());
        };
        let bytes = |name| human_bytes(stats.get(name));
        let files = counted(stats.get("objects"), "file");
        writeln!(f, "Cache:   {} (tag {})", printable(dir), printable(tag))?;
        writeln!(f, "Data:    {} of {files}", bytes("cached_bytes"))?;
        writeln!(
            f,
            "Disk:    {} of {}",
            bytes("disk_bytes"),
            bytes("disk_limit")
        )?;
        writeln!(
            f,
            "Pinned:  {} of {}",
            bytes("pinned_bytes"),
            bytes("pinned_limit")
        )?;
        writeln!(
            f,
            "Memory:  {} of {}",
            bytes("memory_bytes"),
            bytes("memory_limit")
        )?;
        writeln!(
            f,
            "Hits:    {} ({} from the cache, {} from servers)",
            human_ratio(self.hit_rate),
            bytes("hit_bytes"),
            bytes("miss_bytes")
        )?;
        let (damaged, failed) = (stats.get("checksum_failures"), stats.get("io_errors"));
        if damaged > 0 || failed > 0 {
            let (damaged, failed) = (
                counted(damaged, "checksum failure"),
                counted(failed, "I/O error"),
            );
            writeln!(f, "Errors:  {damaged}, {failed}")?;
        }
        Ok(())
    }

    pub fn write_explanations(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "\n";
        for mount in &self.mounts {
            if let Some(explanation) = &mount.explanation {
                let point = printable(&mount.mountpoint);
                writeln!(f, "{separator}{point} is not cached: {explanation}")?;
                separator = "";
            }
        }
        Ok(())
    }

    fn write_mounts(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.mounts.is_empty() {
            return writeln!(f, "\nThere are no network mounts.");
        }
        let mut table = Table::new(["MOUNT", "TYPE", "SOURCE", ">CACHED", ">HIT RATE"]);
        for mount in &self.mounts {
            table.row([
                printable(&mount.mountpoint),
                mount.fstype.clone(),
                printable(&mount.source),
                mount.cached_text(),
                human_ratio(mount.hit_rate),
            ]);
        }
        write!(f, "\n{table}")
    }

    /// Lists the data that no visible mount accounts for.
    fn write_other_volumes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_other = |volume: &&Volume| {
            volume.objects > 0
                && !self
                    .mounts
                    .iter()
                    .any(|mount| mount.volume.as_ref() == Some(&volume.id))
        };
        let others: Vec<_> = self.volumes.iter().filter(is_other).collect();
        if others.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(["OTHER VOLUME", ">CACHED", "KEY"]);
        for volume in others {
            table.row([
                volume.id.clone(),
                human_bytes(volume.cached_bytes),
                volume.key.clone(),
            ]);
        }
        write!(f, "\n{table}")
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_summary(f)?;
        self.write_mounts(f)?;
        self.write_other_volumes(f)?;
        self.write_explanations(f)
    }
}

impl Report for Status {
    fn exit(&self) -> Exit {
        match self.stats.state.as_str() {
            "running" => Exit::Success,
            _ if self.stats.is_started() => Exit::Unwell,
            _ => Exit::NotRunning,
        }
    }
}
