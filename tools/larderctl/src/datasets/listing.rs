// SPDX-License-Identifier: GPL-2.0

//! `dataset list`.

use super::serialize_name;
use super::store::{set_of, Store};
use crate::kernel::device::Requests;
use crate::list::to_line;
use crate::output::{printable, unicode, Exit, Report, Table};
use crate::units::{human_bytes, human_ratio, ratio};
use anyhow::Result;
use indicatif::HumanDuration;
use serde::Serialize;
use std::ffi::OsString;
use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

#[derive(Serialize)]
pub struct Listing {
    datasets: Vec<Line>,
    errors: Vec<String>,
}

#[derive(Serialize)]
struct Line {
    #[serde(serialize_with = "serialize_name")]
    name: OsString,
    paths: Vec<String>,
    #[serde(skip)]
    paths_as_text: Vec<String>,
    user: Option<String>,
    files: u64,
    pinned_files: u64,
    size: u64,
    resident: u64,
    last_refresh: Option<u64>,
}

pub fn list(cache: &dyn Requests, store: &Store) -> Result<Listing> {
    let (definitions, errors) = store.read_all()?;
    let mut datasets = Vec::new();
    for dataset in definitions {
        let name = dataset.name.0.into_os_string();
        let pinned = cache.usage(set_of(&name))?;
        let paths = || dataset.paths.iter().map(|path| &path.0);
        datasets.push(Line {
            name,
            paths: paths().map(unicode).collect(),
            paths_as_text: paths().map(to_line).collect(),
            user: dataset.user,
            // Files that were evicted by hand, or never reached, have no pin but are still missing.
            files: dataset.files.max(pinned.files),
            pinned_files: pinned.files,
            size: dataset.size.max(pinned.size),
            resident: pinned.resident,
            last_refresh: dataset.last_refresh,
        });
    }
    Ok(Listing { datasets, errors })
}

fn age(unix_seconds: u64) -> String {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    let age = now.saturating_sub(Duration::from_secs(unix_seconds));
    format!("{} ago", HumanDuration(age))
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(["NAME", ">FILES", ">SIZE", ">CACHED", "REFRESHED", "PATHS"]);
        for line in &self.datasets {
            table.row([
                printable(&line.name),
                line.files.to_string(),
                human_bytes(line.size),
                human_ratio(ratio(line.resident, line.size)),
                line.last_refresh.map_or("never".into(), age),
                line.paths_as_text.join(", "),
            ]);
        }
        table.fmt(f)
    }
}

impl Report for Listing {
    fn exit(&self) -> Exit {
        match self.errors.is_empty() {
            true => Exit::Success,
            false => Exit::Failure,
        }
    }
}
