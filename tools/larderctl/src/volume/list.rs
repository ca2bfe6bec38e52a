// SPDX-License-Identifier: GPL-2.0

//! Volumes as people want to see them.

use super::source::describe;
use crate::kernel::counters::{Stats, Volume};
use crate::mounts::Mounts;
use crate::output::{printable, unicode, Report, Table};
use crate::units::{exact_bytes, exact_seconds, human_bytes, human_seconds};
use anyhow::Result;
use serde::Serialize;
use std::fmt;
use std::time::SystemTime;

#[derive(Serialize)]
pub struct Listed {
    #[serde(flatten)]
    pub volume: Volume,
    pub source: String,
    /// Only those of this mount namespace.
    mountpoints: Vec<String>,
}

impl Listed {
    pub fn new(volume: &Volume, mounts: &Mounts) -> Self {
        let points = mounts.of_volume(volume).map(|mount| unicode(&mount.point));
        Self {
            volume: volume.clone(),
            source: describe(&volume.key),
            mountpoints: points.collect(),
        }
    }

    pub fn read_all() -> Result<Vec<Self>> {
        let mounts = Mounts::read(&Stats::of_running_cache()?)?;
        let volumes = mounts.volumes.iter();
        Ok(volumes.map(|volume| Self::new(volume, &mounts)).collect())
    }

    /// Seconds since the last use.
    pub fn idle_time(&self) -> u64 {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        now.as_secs().saturating_sub(self.volume.last_use)
    }

    /// Those that differ from the default.
    pub fn settings(&self) -> Option<String> {
        let volume = &self.volume;
        let settings = [
            (volume.trust != "all").then(|| format!("trust={}", volume.trust)),
            (volume.max > 0).then(|| format!("max={}", exact_bytes(volume.max))),
            (volume.reserve > 0).then(|| format!("reserve={}", exact_bytes(volume.reserve))),
            (volume.max_age > 0).then(|| format!("max-age={}", exact_seconds(volume.max_age))),
        ];
        let settings: Vec<_> = settings.into_iter().flatten().collect();
        (!settings.is_empty()).then(|| settings.join(","))
    }

    pub fn mounted_on(&self) -> String {
        match self.mountpoints.as_slice() {
            [] if self.volume.mounted => "(another namespace)".into(),
            [] => "-".into(),
            [only] => printable(only),
            [first, others @ ..] => format!("{} and {} more", printable(first), others.len()),
        }
    }
}

pub fn table(volumes: &[Listed]) -> impl fmt::Display {
    let mut table = Table::new([
        "VOLUME",
        "SOURCE",
        ">CACHED",
        ">PINNED",
        "SETTINGS",
        "LAST USE",
        "MOUNTED ON",
    ]);
    for listed in volumes {
        table.row([
            listed.volume.id.clone(),
            listed.source.clone(),
            human_bytes(listed.volume.cached_bytes),
            human_bytes(listed.volume.pinned_bytes),
            listed.settings().unwrap_or("-".into()),
            match listed.idle_time() {
                0 => "now".into(),
                seconds => format!("{} ago", human_seconds(seconds)),
            },
            listed.mounted_on(),
        ]);
    }
    table
}

#[derive(Serialize)]
pub struct List {
    volumes: Vec<Listed>,
}

pub fn list() -> Result<List> {
    let volumes = Listed::read_all()?;
    Ok(List { volumes })
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.volumes.is_empty() {
            return writeln!(f, "There are no volumes.");
        }
        table(&self.volumes).fmt(f)
    }
}

impl Report for List {}
