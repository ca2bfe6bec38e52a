// SPDX-License-Identifier: GPL-2.0

//! The commands that act on files: `warm`, `pin`, `unpin`, `evict` and `resident`.

mod batch;
mod resident;
mod volumes;
mod walk;

use crate::cli::Targets;
use crate::kernel::counters::Stats;
use crate::kernel::device::{Device, Residency};
use crate::kernel::parameters;
use crate::output::{byte_progress, counted, notice, Exit, Report};
use crate::units::human_bytes;
use anyhow::{ensure, Result};
use batch::{Batch, Entry, Failure};
use indicatif::ProgressBar;
pub use resident::resident;
use rustix::io::Errno;
use serde::Serialize;
use std::fmt;
use std::fs::File;
use std::sync::Once;
pub use volumes::evict_volumes;
use walk::Skipped;

/// Bytes in one `WARM` request: enough to keep the disk busy, and few enough to show progress.
const PIECE: u64 = 32 << 20;

/// Making room can evict what was already cached of the same files, so a later pass may be needed.
const PASSES: usize = 4;

/// What a command did.
#[derive(Serialize)]
pub struct Outcome {
    #[serde(skip)]
    verb: &'static str,
    files: u64,
    bytes: u64,
    /// How much of `bytes` was not in the cache before.
    #[serde(skip_serializing_if = "Option::is_none")]
    fetched_bytes: Option<u64>,
    skipped: Skipped,
    errors: Vec<Failure>,
}

impl Outcome {
    /// Counts the files for which `bytes` gives a figure.
    fn new(verb: &'static str, batch: Batch, bytes: impl Fn(&Entry) -> Option<u64>) -> Self {
        let sizes = batch.entries.iter().filter_map(bytes);
        let (files, bytes) = sizes.fold((0, 0), |(files, sum), size| {
            (files + 1, size.saturating_add(sum))
        });
        Self {
            verb,
            files,
            bytes,
            fetched_bytes: None,
            skipped: batch.skipped,
            errors: batch.failures,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}, {}",
            self.verb,
            counted(self.files, "file"),
            human_bytes(self.bytes)
        )?;
        if let Some(fetched) = self.fetched_bytes {
            write!(f, " ({} fetched)", human_bytes(fetched))?;
        }
        if !self.errors.is_empty() {
            write!(f, ", with {}", counted(self.errors.len() as u64, "error"))?;
        }
        writeln!(f, ".")?;
        self.skipped.fmt(f)
    }
}

impl Report for Outcome {
    fn exit(&self) -> Exit {
        exit_after(&self.errors)
    }
}

fn exit_after(errors: &[Failure]) -> Exit {
    if errors.is_empty() {
        Exit::Success
    } else {
        Exit::Failure
    }
}

/// Sizes come from servers, so sums of them may overflow.
fn sum(batch: &Batch, bytes: impl Fn(&Residency) -> u64) -> u64 {
    batch
        .entries
        .iter()
        .map(|entry| bytes(&entry.residency))
        .fold(0, u64::saturating_add)
}

pub fn warm(targets: &Targets) -> Result<Outcome> {
    let batch = Batch::survey(targets)?.without_repeats();
    let (size, limit) = (
        sum(&batch, |file| file.size),
        Stats::of_running_cache()?.get("disk_limit"),
    );
    ensure!(
        size <= limit,
        "cannot warm {}: the cache has room for {} in all; nothing was fetched",
        human_bytes(size),
        human_bytes(limit)
    );
    fill("Warmed", batch)
}

pub fn pin(targets: &Targets) -> Result<Outcome> {
    let mut batch = Batch::survey(targets)?.without_repeats();
    let needed = sum(&batch, |file| if file.pinned { 0 } else { file.size });
    let stats = Stats::of_running_cache()?;
    let (pinned, limit) = (stats.get("pinned_bytes"), stats.get("pinned_limit"));
    ensure!(
        needed <= limit.saturating_sub(pinned),
        "cannot pin {}: it does not fit, as pins may take {} and {} is pinned already. Nothing \
         was pinned; unpin other files or use `larderctl resize`",
        human_bytes(needed),
        human_bytes(limit),
        human_bytes(pinned)
    );
    batch.request("Pinned", |_| true, Device::pin)?;
    fill("Pinned", batch)
}

pub fn unpin(targets: &Targets) -> Result<Outcome> {
    let batch = change(targets, "Unpinned", Device::unpin)?;
    Ok(Outcome::new("Unpinned", batch, |entry| {
        entry.previous.pinned.then_some(entry.previous.size)
    }))
}

pub fn evict(targets: &Targets) -> Result<Outcome> {
    let batch = change(targets, "Evicted", Device::evict)?;
    Ok(Outcome::new("Evicted", batch, |entry| {
        Some(entry.previous.resident).filter(|&bytes| bytes > 0)
    }))
}

fn change(
    targets: &Targets,
    verb: &'static str,
    request: fn(&Device, &File) -> Result<Residency, Errno>,
) -> Result<Batch> {
    let mut batch = Batch::survey(targets)?.without_repeats();
    batch.request(verb, |_| true, request)?;
    batch.device.sync()?;
    Ok(batch)
}

/// Fetches what is missing, and makes a failure of each file that is then not wholly on the disk.
fn fill(verb: &'static str, mut batch: Batch) -> Result<Outcome> {
    let is_incomplete = |entry: &Entry| entry.residency.missing() > 0;
    let cached_before = sum(&batch, |file| file.resident);
    let (settle, announcement) = (parameters::read_number("settle")?, Once::new());
    let warm = |device: &Device, file: &File, progress: &ProgressBar| {
        if !announcement.is_completed() && device.resident(file)?.recent {
            announcement.call_once(|| progress.suspend(|| announce_wait(settle)));
        }
        warm_file(device, file, progress)
    };
    for _ in 0..PASSES {
        // Recent files all age at once, and do so while the others are fetched.
        batch.entries.sort_by_key(|entry| entry.residency.recent);
        let missing = sum(&batch, Residency::missing);
        let to_scan = sum(
            &batch,
            |file| if file.missing() > 0 { file.size } else { 0 },
        );
        batch.run(byte_progress("Warming", to_scan), is_incomplete, warm)?;
        batch.device.sync()?;
        batch.request("Verified", |_| true, Device::resident)?;
        if !(1..missing).contains(&sum(&batch, Residency::missing)) {
            break;
        }
    }
    for entry in batch.entries.iter().filter(|entry| is_incomplete(entry)) {
        let Residency { size, resident, .. } = entry.residency;
        let message = format!(
            "only {} of {} stayed in the cache: it is too small, or the file changed",
            human_bytes(resident),
            human_bytes(size)
        );
        batch.failures.push(Failure::new(&entry.path, message));
    }
    batch.entries.retain(|entry| !is_incomplete(entry));
    let mut outcome = Outcome::new(verb, batch, |entry| Some(entry.residency.size));
    outcome.fetched_bytes = Some(outcome.bytes.saturating_sub(cached_before));
    Ok(outcome)
}

fn announce_wait(settle: u64) {
    notice(format_args!(
        "waiting for recently changed files: none is stored until its last change is {settle} s \
         old (the settle setting)"
    ));
}

fn warm_file(device: &Device, file: &File, progress: &ProgressBar) -> Result<Residency, Errno> {
    let mut offset = 0;
    loop {
        let piece = device.warm(file, offset, PIECE)?;
        progress.inc(piece.size.saturating_sub(offset).min(PIECE));
        offset += PIECE;
        if offset >= piece.size {
            return Ok(piece);
        }
    }
}
