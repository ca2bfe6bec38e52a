// SPDX-License-Identifier: GPL-2.0

//! Whether `memory` leaves the index room to describe a full disk.
//!
//! The shares are those of `Documentation/design.rst`, and the costs those of `performance.rst`.

use super::finding::Finding;
use crate::kernel::counters::Stats;
use crate::units::{exact_bytes, human_bytes};

const MIB: u64 = 1 << 20;
/// With the room that small files must leave to the rest of the index.
const BYTES_PER_FILE: u64 = 72;
const BYTES_PER_MIB: u64 = 96;
/// The cache holds at most one file for this much disk.
const DISK_PER_FILE: u64 = 2048;

/// The size of the index at which eviction starts.
fn index_room(memory: u64) -> u64 {
    let staging = (memory / 4).min(64 * MIB);
    let writer = (staging / 2).min(4 * MIB) + 2 * MIB;
    let blocks = (memory / 8).min(32 * MIB) + (memory / 16).min(4096 * MIB);
    memory.saturating_sub(staging + writer + blocks) / 16 * 15
}

/// The index of a full disk, and the contents that this assumes.
fn full_index(stats: &Stats) -> (u64, &'static str) {
    let (files, cached) = (stats.get("objects"), stats.get("cached_bytes"));
    let disk = stats.get("disk_limit");
    if files < 1000 && cached < 256 * MIB {
        return (disk / MIB * BYTES_PER_MIB, "large files");
    }
    let expected = files * BYTES_PER_FILE + cached / MIB * BYTES_PER_MIB;
    // Scattered pieces cost more than that. The policy's history does not grow with the disk.
    let history = index_room(stats.get("memory_limit")) / 7;
    let measured = (stats.get("memory_index_bytes")).saturating_sub(history + MIB);
    let scale = disk as f64 / cached.max(files * DISK_PER_FILE) as f64;
    let index = expected.max(measured) as f64 * scale.max(1.0);
    (index as u64, "data like today's")
}

pub fn check(stats: &Stats) -> Finding {
    let memory = stats.get("memory_limit");
    let (room, (index, contents)) = (index_room(memory), full_index(stats));
    let forecast = format!(
        "{} of {contents} need an index of about {}, and its share of the memory limit is {}",
        human_bytes(stats.get("disk_limit")),
        human_bytes(index),
        human_bytes(room)
    );
    if index <= room {
        return Finding::ok("memory", forecast);
    }
    let steps = (24..60).flat_map(|power| [2 << (power - 1), 3 << (power - 1)]);
    let enough = { steps }.find(|&memory| index_room(memory) >= index);
    Finding::advice(
        "short_of_memory",
        format_args!(
            "{forecast}, so eviction will start with about {}% of the disk in use",
            room * 100 / index
        ),
        format_args!(
            "set memory to {}, if that is at most half of the machine's, or lower size",
            exact_bytes(enough.unwrap_or(index))
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    /// The remedy's value for `memory`, if there is one.
    fn advised(disk: u64, memory: u64, [files, cached, index]: [u64; 3]) -> Option<String> {
        let stats = format!(
            "disk_limit {disk}\nmemory_limit {memory}\nobjects {files}\ncached_bytes {cached}\n\
             memory_index_bytes {index}"
        );
        let remedy = check(&Stats::parse(&stats).unwrap()).remedy?;
        Some(remedy.split([' ', ',']).nth(3)?.to_owned())
    }

    #[test]
    fn an_empty_cache_is_judged_by_the_best_case() {
        assert_eq!(advised(30 << 40, GIB, [0; 3]).as_deref(), Some("4G"));
        assert_eq!(advised(30 << 40, 4 * GIB, [0; 3]), None);
        assert_eq!(advised(GIB, 16 * MIB, [3, 30, MIB]), None);
    }

    #[test]
    fn small_files_and_scattered_pieces_need_more() {
        let large = [100, 10 * GIB, 2 * MIB];
        assert_eq!(advised(1 << 40, GIB, large), None);
        let small = [1 << 20, 10 * GIB, 101 * MIB];
        assert_eq!(advised(1 << 40, GIB, small).as_deref(), Some("12G"));
        let scattered = [100, 100 * GIB, 490 * MIB];
        assert_eq!(advised(1 << 40, GIB, scattered).as_deref(), Some("6G"));
    }
}
