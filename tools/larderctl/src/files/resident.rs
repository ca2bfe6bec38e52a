// SPDX-License-Identifier: GPL-2.0

//! How much of some files is cached.

use super::batch::{distinct, Batch, Entry, Failure};
use super::exit_after;
use super::walk::Skipped;
use crate::cli::Targets;
use crate::output::{printable, serialize_path, Exit, Report, Table};
use crate::units::{human_bytes, human_ratio, ratio};
use anyhow::Result;
use serde::Serialize;
use std::fmt;
use std::path::PathBuf;

#[derive(Serialize)]
pub struct Resident {
    paths: Vec<Line>,
    total: Amount,
    skipped: Skipped,
    errors: Vec<Failure>,
}

#[derive(Serialize)]
struct Line {
    #[serde(serialize_with = "serialize_path")]
    path: PathBuf,
    #[serde(flatten)]
    amount: Amount,
}

#[derive(Default, Serialize)]
struct Amount {
    files: u64,
    pinned_files: u64,
    size: u64,
    resident: u64,
}

impl Amount {
    fn of(entries: &[Entry]) -> Self {
        let mut amount = Self::default();
        for Entry { residency, .. } in distinct(entries) {
            amount.files += 1;
            amount.pinned_files += u64::from(residency.pinned);
            amount.size = amount.size.saturating_add(residency.size);
            amount.resident += residency.resident;
        }
        amount
    }

    fn cells(&self, name: String) -> [String; 5] {
        let pinned = match self.pinned_files {
            0 => "no",
            count if count == self.files => "yes",
            _ => "some",
        };
        let share = human_ratio(ratio(self.resident, self.size));
        [
            human_bytes(self.resident),
            human_bytes(self.size),
            share,
            pinned.into(),
            name,
        ]
    }
}

pub fn resident(targets: &Targets, summary: bool) -> Result<Resident> {
    let batch = Batch::survey(targets)?;
    let line = |entries: &[Entry]| Line {
        path: if summary {
            &targets.paths[entries[0].argument]
        } else {
            &entries[0].path
        }
        .clone(),
        amount: Amount::of(entries),
    };
    let groups = batch
        .entries
        .chunk_by(|a, b| summary && a.argument == b.argument);
    Ok(Resident {
        paths: groups.map(line).collect(),
        total: Amount::of(&batch.entries),
        skipped: batch.skipped,
        errors: batch.failures,
    })
}

impl fmt::Display for Resident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.paths.is_empty() && !self.errors.is_empty() {
            return self.skipped.fmt(f);
        }
        let mut table = Table::new([">CACHED", ">SIZE", ">SHARE", "PINNED", "PATH"]);
        for line in &self.paths {
            table.row(line.amount.cells(printable(&line.path)));
        }
        if self.paths.len() != 1 {
            table.row(self.total.cells("total".into()));
        }
        table.fmt(f)?;
        self.skipped.fmt(f)
    }
}

impl Report for Resident {
    fn exit(&self) -> Exit {
        exit_after(&self.errors)
    }
}
