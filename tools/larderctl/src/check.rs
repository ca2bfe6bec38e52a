// SPDX-License-Identifier: GPL-2.0

//! Verifying a stopped cache, with the module's own format code.

mod segment;
#[cfg(test)]
mod tests;

use crate::output::{byte_progress, counted, printable, Exit, Report};
use crate::platform::xxh64;
use crate::stopped::{Directory, Place};
use crate::store::format::{
    FileName, ObjectRecord, PinRecord, RecencySector, Secret, State, Superblock, VolumeRecord,
    SECTOR,
};
use crate::units::human_bytes;
use anyhow::{ensure, Context, Result};
use nix::fcntl::FlockArg;
use segment::{Coverage, Segment};
use serde::Serialize;
use std::collections::{HashMap, HashSet};
use std::io::{self, BufReader, Read};
use std::{cmp, fmt};

#[derive(Default, Serialize)]
pub struct Findings {
    volumes: u64,
    objects: u64,
    pinned_objects: u64,
    segments: u64,
    spare_segments: u64,
    /// Those that the module has set aside after a failed write.
    bad_segments: Vec<String>,
    cached_bytes: u64,
    damage: Vec<Damage>,
}

#[derive(Serialize)]
struct Damage {
    file: String,
    problem: String,
}

impl Findings {
    fn damaged(&mut self, file: FileName, problem: impl ToString) {
        let (file, problem) = (file.to_string(), problem.to_string());
        self.damage.push(Damage { file, problem });
    }

    /// Notes a number of damaged places as one finding.
    fn damaged_places(&mut self, file: FileName, places: &Places, noun: &str) {
        if let Some(first) = places.first {
            let count = counted(places.count, noun);
            self.damaged(file, format!("{count}, the first at byte {first}"));
        }
    }
}

#[derive(Default)]
struct Places {
    count: u64,
    first: Option<u64>,
}

impl Places {
    fn add(&mut self, position: u64) {
        self.count += 1;
        self.first.get_or_insert(position);
    }
}

/// What a summary entry has to agree with.
struct Object {
    /// `None` if it has moved, so that summaries may name any.
    slot: Option<u32>,
    size: u64,
}

/// The live objects by id.
type Objects = HashMap<u64, Object>;

pub fn check(place: &Place) -> Result<Findings> {
    let directory = Directory::lock(place, FlockArg::LockSharedNonblock);
    let checked = directory.and_then(|directory| check_locked(&directory));
    checked.with_context(|| printable(&place.dir))
}

fn check_locked(directory: &Directory) -> Result<Findings> {
    let mut findings = Findings::default();
    let Some(superblock) = check_superblocks(directory, &mut findings)? else {
        return Ok(findings);
    };
    let objects = check_records(directory, superblock, &mut findings);
    check_segments(directory, superblock.secret, &objects, &mut findings)?;
    if findings.segments > 0 {
        note_missing_tables(directory, superblock, &mut findings);
    }
    findings.damage.sort_by(|a, b| a.file.cmp(&b.file));
    Ok(findings)
}

/// The files of a pair that this version has.
fn copies(superblock: Superblock, names: &[FileName; 2]) -> &[FileName] {
    &names[..if superblock.version == 1 { 1 } else { 2 }]
}

/// Returns the superblock that the module would use.
fn check_superblocks(directory: &Directory, findings: &mut Findings) -> Result<Option<Superblock>> {
    let contents = FileName::SUPERBLOCKS.map(|name| -> io::Result<_> {
        let (mut bytes, len) = (Vec::new(), RecencySector::END as usize * SECTOR);
        directory
            .open(name)?
            .take(len as u64)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    });
    let problem = |content: &io::Result<_>| {
        content
            .as_ref()
            .map_or_else(ToString::to_string, |_| "damaged".into())
    };
    let Some(superblock) = contents
        .iter()
        .flatten()
        .find_map(|bytes| Superblock::parse(bytes))
    else {
        let problem = format!("{}; the cache will start empty", problem(&contents[0]));
        findings.damaged(FileName::Superblock, problem);
        return Ok(None);
    };
    ensure!(
        superblock.is_supported(),
        "the cache has format version {} with features {:#x}, which needs a newer larderctl",
        superblock.version,
        superblock.incompatible_features
    );
    let state_in = |bytes: &Vec<u8>| State::parse(bytes.get(State::POSITION..)?, superblock.secret);
    let is_recency_sound = |bytes: &Vec<u8>| {
        let secret = superblock.secret;
        let mut sectors = (0..)
            .zip(bytes.chunks_exact(SECTOR))
            .skip(RecencySector::FIRST as usize);
        sectors.all(|(number, bytes)| RecencySector { secret, number }.is_sound(bytes))
    };
    for (&name, content) in copies(superblock, &FileName::SUPERBLOCKS)
        .iter()
        .zip(&contents)
    {
        let has_state =
            |bytes| superblock.version == 1 || state_in(bytes).is_some() && is_recency_sound(bytes);
        if !content
            .as_ref()
            .is_ok_and(|bytes| Superblock::parse(bytes) == Some(superblock) && has_state(bytes))
        {
            findings.damaged(
                name,
                format!("{}; the next start mends it", problem(content)),
            );
        }
    }
    let state = contents
        .iter()
        .flatten()
        .find_map(state_in)
        .unwrap_or(State::NEW);
    let name = |&number| FileName::Segment(number).to_string();
    findings.bad_segments = state.bad_segments.numbers().iter().map(name).collect();
    Ok(Some(superblock))
}

fn note_missing_tables(directory: &Directory, superblock: Superblock, findings: &mut Findings) {
    let is_missing = |name: &&FileName| !directory.path.join(name.to_string()).exists();
    for names in [
        copies(superblock, &FileName::VOLUME_TABLES),
        &[FileName::Objects],
    ] {
        let problem = match names.iter().filter(is_missing).count() == names.len() {
            true => "missing, so all data is lost",
            false => "missing; the next start mends it",
        };
        (names.iter().filter(is_missing)).for_each(|&name| findings.damaged(name, problem));
    }
}

fn check_records(
    directory: &Directory,
    superblock: Superblock,
    findings: &mut Findings,
) -> Objects {
    let (secret, mut volumes, mut keys) = (superblock.secret, HashSet::new(), HashSet::new());
    let mut scan = |name, size, parse: &mut dyn FnMut(&[u8], u32) -> Option<()>| {
        check_slots(directory, name, size, findings, parse)
    };
    for &name in copies(superblock, &FileName::VOLUME_TABLES) {
        scan(name, VolumeRecord::SIZE, &mut |bytes, slot| {
            let record = VolumeRecord::parse(bytes, secret, slot)?;
            volumes.insert(record.id);
            keys.insert(record.key.to_vec());
            Some(())
        });
    }
    let (mut objects, mut pinned) = (Objects::new(), HashSet::new());
    scan(FileName::Objects, ObjectRecord::SIZE, &mut |bytes, slot| {
        let record = ObjectRecord::parse(bytes, secret, slot)?;
        if volumes.contains(&record.volume) {
            let (slot, size) = ((!record.moved).then_some(slot), record.size);
            // A crash can leave the old record too, which comes later.
            objects.entry(record.id).or_insert(Object { slot, size });
            if record.pinned && superblock.version == 1 {
                pinned.insert(xxh64(record.key, record.volume));
            }
        }
        Some(())
    });
    if superblock.version > 1 {
        scan(FileName::Pins, PinRecord::SIZE, &mut |bytes, slot| {
            let record = PinRecord::parse(bytes, secret, slot)?;
            if volumes.contains(&record.volume) {
                pinned.insert(xxh64(record.key, record.volume));
            }
            Some(())
        });
    }
    findings.volumes = keys.len() as u64;
    findings.objects = objects.len() as u64;
    findings.pinned_objects = pinned.len() as u64;
    objects
}

/// Gives every slot that is not all zeros to `parse`, and notes those that it refuses.
fn check_slots(
    directory: &Directory,
    name: FileName,
    slot_size: usize,
    findings: &mut Findings,
    mut parse: impl FnMut(&[u8], u32) -> Option<()>,
) {
    let mut bad = Places::default();
    let scanned = directory.open(name).and_then(|file| {
        let (mut reader, mut bytes) = (BufReader::new(file), Vec::new());
        for slot in 0..=u32::MAX {
            bytes.clear();
            if reader
                .by_ref()
                .take(slot_size as u64)
                .read_to_end(&mut bytes)?
                == 0
            {
                break;
            }
            if bytes.len() < slot_size || (!is_zero(&bytes) && parse(&bytes, slot).is_none()) {
                bad.add(u64::from(slot) * slot_size as u64);
            }
        }
        Ok(())
    });
    findings.damaged_places(name, &bad, "damaged record");
    match scanned {
        // The module creates a table with its first record.
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => findings.damaged(name, error),
        Ok(()) => {}
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

fn check_segments(
    directory: &Directory,
    secret: Secret,
    objects: &Objects,
    findings: &mut Findings,
) -> Result<()> {
    let open = |name| Segment::open(directory.open(name)?, name, secret);
    let mut in_use = Vec::new();
    for name in directory.segment_names()? {
        match open(name) {
            Ok(Some(segment)) => {
                in_use.push((segment.usage.order(), name, u64::from(segment.size())))
            }
            Ok(None) => findings.spare_segments += 1,
            Err(error) => findings.damaged(name, error),
        }
    }
    findings.segments = in_use.len() as u64;
    // Newest first, so that data which was stored again is known to be dead where it was before.
    in_use.sort_by_key(|&(sequence, ..)| cmp::Reverse(sequence));
    let mut sequences: HashSet<_> = in_use.iter().map(|&(sequence, ..)| sequence).collect();
    // That of a guess, and the source of data that was not carried.
    sequences.remove(&0);
    let progress = byte_progress("Checking", in_use.iter().map(|&(.., size)| size).sum());
    let mut coverage = Coverage::default();
    for (_, name, size) in in_use {
        let verify =
            |segment: Segment| segment.verify(objects, &sequences, &mut coverage, findings);
        if let Err(error) = open(name).and_then(|segment| segment.map_or(Ok(()), verify)) {
            findings.damaged(name, error);
        }
        progress.inc(size);
    }
    Ok(())
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Damage { file, problem } in &self.damage {
            writeln!(f, "{file}: {problem}")?;
        }
        writeln!(
            f,
            "Checked {} of {} ({} pinned) in {} and {}.",
            human_bytes(self.cached_bytes),
            counted(self.objects, "file"),
            self.pinned_objects,
            counted(self.volumes, "volume"),
            counted(self.segments, "segment")
        )?;
        if !self.bad_segments.is_empty() {
            writeln!(
                f,
                "Set aside after failed writes: {}.",
                self.bad_segments.join(", ")
            )?;
        }
        if self.damage.is_empty() {
            writeln!(f, "No damage was found.")
        } else {
            writeln!(
                f,
                "The cache is damaged, but safe to start: it fetches damaged data again."
            )
        }
    }
}

impl Report for Findings {
    fn exit(&self) -> Exit {
        if self.damage.is_empty() {
            Exit::Success
        } else {
            Exit::Unwell
        }
    }
}
