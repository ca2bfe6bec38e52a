// SPDX-License-Identifier: GPL-2.0

//! The on-disk structures.

use crate::platform::{prelude::*, xxh64};
use crate::store::format::*;

const SECRET: Secret = Secret(7);
const OBJECT: ObjectRecord<'static> = ObjectRecord {
    id: 1,
    volume: 2,
    size: 3,
    pinned: true,
    key: b"key",
    stamp: b"stamp",
};
const ENTRY: SummaryEntry = SummaryEntry {
    object: 1,
    slot: 2,
    chunk: 1,
    first_block: 254,
    blocks: 2,
    position: 4097,
};

/// Whether `parses` holds for `bytes`, and for none of them with a bit flipped or cut short.
fn only_intact_parses(bytes: &mut [u8], parses: impl Fn(&[u8]) -> bool) -> bool {
    let fragile = (0..bytes.len()).all(|index| {
        bytes[index] ^= 1 << (index % 8);
        let rejected = !parses(bytes);
        bytes[index] ^= 1 << (index % 8);
        rejected && !parses(&bytes[..index])
    });
    fragile && parses(bytes)
}

#[test]
fn superblock() -> Result {
    let superblock = Superblock::new(SECRET);
    let mut bytes = superblock.encode().ok_or(EINVAL)?;
    assert_eq!(&bytes[8..20], b"LARDERSB\x01\0\0\0");
    assert_eq!(Superblock::parse(&bytes), Some(superblock));
    assert!(only_intact_parses(&mut bytes, |bytes| Superblock::parse(
        bytes
    )
    .is_some()));
    assert!(Superblock {
        compatible_features: 1,
        ..superblock
    }
    .is_supported());
    assert!(!Superblock {
        incompatible_features: 1,
        ..superblock
    }
    .is_supported());
    assert!(!Superblock {
        version: VERSION + 1,
        ..superblock
    }
    .is_supported());
    Ok(())
}

#[test]
fn an_object_record_is_bound_to_its_cache_and_slot() -> Result {
    let mut bytes = [0; ObjectRecord::SIZE];
    assert_eq!(ObjectRecord::parse(&bytes, SECRET, 5), None);
    OBJECT.encode(&mut bytes, SECRET, 5).ok_or(EINVAL)?;
    assert_eq!(ObjectRecord::parse(&bytes, SECRET, 5), Some(OBJECT));
    assert_eq!(ObjectRecord::parse(&bytes, SECRET, 6), None);
    assert_eq!(ObjectRecord::parse(&bytes, Secret(8), 5), None);
    assert!(only_intact_parses(&mut bytes, |bytes| ObjectRecord::parse(
        bytes, SECRET, 5
    )
    .is_some()));
    Ok(())
}

#[test]
fn keys_fit_exactly_up_to_their_limits() -> Result {
    let (long, mut bytes) = ([b'k'; 255], [0; VolumeRecord::SIZE]);
    let with_key = |len| ObjectRecord {
        key: &long[..len],
        stamp: b"",
        ..OBJECT
    };
    assert!(with_key(ObjectRecord::MAX_KEY_AND_STAMP)
        .encode(&mut bytes, SECRET, 0)
        .is_some());
    assert!(with_key(ObjectRecord::MAX_KEY_AND_STAMP + 1)
        .encode(&mut bytes, SECRET, 0)
        .is_none());
    let volume = VolumeRecord {
        id: 9,
        key: &long,
        coherency: &long,
    };
    volume.encode(&mut bytes, SECRET, 0).ok_or(EINVAL)?;
    assert_eq!(VolumeRecord::parse(&bytes, SECRET, 0), Some(volume));
    Ok(())
}

#[test]
fn a_summary_page_is_bound_to_its_place() -> Result {
    let mut bytes = [0; BLOCK as usize];
    let entries = [ENTRY; SummaryPage::CAPACITY + 1];
    assert!(SummaryPage::encode(&mut bytes, SECRET, Geometry::MIN, 3, 42, &entries).is_none());
    SummaryPage::encode(&mut bytes, SECRET, Geometry::MIN, 3, 42, &entries[1..]).ok_or(EINVAL)?;
    let page = SummaryPage::parse(&bytes, SECRET, Geometry::MIN, 3).ok_or(EINVAL)?;
    assert_eq!(page.sequence, 42);
    assert!(page.entries().eq(entries[1..].iter().copied()));
    assert!(SummaryPage::parse(&bytes, SECRET, Geometry::MIN, 2).is_none());
    assert!(SummaryPage::parse(&bytes, SECRET, Geometry::MAX, 3).is_none());
    Ok(())
}

#[test]
fn an_entry_must_fit_its_chunk_file_and_segment() {
    let (size, length) = (2 * u64::from(CHUNK), |entry: SummaryEntry, size| {
        entry.length(size, Geometry::MIN)
    });
    assert_eq!(length(ENTRY, size), Some(8192));
    assert_eq!(length(ENTRY, size - 1), Some(8191));
    assert_eq!(length(ENTRY, size - 4096), None);
    assert_eq!(length(SummaryEntry { blocks: 3, ..ENTRY }, 2 * size), None);
    assert_eq!(length(SummaryEntry { blocks: 0, ..ENTRY }, size), None);
    for position in [0, Geometry::MIN.size() - 3 * BLOCK + 1, u32::MAX] {
        assert_eq!(length(SummaryEntry { position, ..ENTRY }, size), None);
    }
}

#[test]
fn a_misplaced_or_stale_block_fails() {
    let sum = xxh64(b"data", SECRET.data_seed(1).at(BLOCK));
    assert!(sum != xxh64(b"data", SECRET.data_seed(1).at(2 * BLOCK)));
    assert!(sum != xxh64(b"data", SECRET.data_seed(2).at(BLOCK)));
    assert!(sum != xxh64(b"data", Secret(8).data_seed(1).at(BLOCK)));
}

#[test]
fn only_our_own_names_are_recognised() {
    assert_eq!(
        FileName::parse(b"segment-0000042"),
        Some(FileName::Segment(42))
    );
    for name in [
        "segment-42",
        "segment-00000042",
        "segment-9999999",
        "segment-+000042",
        "objects~",
    ] {
        assert_eq!(FileName::parse(name.as_bytes()), None);
    }
}
