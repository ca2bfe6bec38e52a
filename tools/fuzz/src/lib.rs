// SPDX-License-Identifier: GPL-2.0

//! Feeds the module's own parsers. None may panic, and what one accepts must encode to something
//! that parses the same, and must stay within the bounds on which the module relies.

#[allow(dead_code, reason = "the module uses the rest")]
#[path = "../../../rust/store/format.rs"]
#[rustfmt::skip]
mod format;

use format::*;
use std::cell::Cell;

const SECRET: Secret = Secret(0x0123_4567_89ab_cdef);

thread_local! {
    static LATEST_HASH: Cell<u64> = const { Cell::new(0) };
}

/// What the module's format code needs.
mod platform {
    pub(crate) use super::xxh64;
}

pub(crate) fn xxh64(data: &[u8], seed: u64) -> u64 {
    LATEST_HASH.set(xxhash_rust::xxh64::xxh64(data, seed));
    LATEST_HASH.get()
}

/// What the module knows before it parses a structure.
struct Place {
    /// The slot or page.
    number: u32,
    geometry: Geometry,
    /// The size of the file that summary entries belong to.
    file_size: u64,
}

impl Place {
    fn take(input: &[u8]) -> Option<(Self, &[u8])> {
        let (number, input) = input.split_first_chunk()?;
        let (file_size, input) = input.split_first_chunk()?;
        let (shift, input) = input.split_first()?;
        let place = Self {
            number: u32::from_le_bytes(*number),
            geometry: Geometry::within(1 << (shift % 32)),
            file_size: u64::from_le_bytes(*file_size),
        };
        Some((place, input))
    }
}

/// Returns `None` if the parser refuses the bytes.
type Exercise = fn(&[u8], &Place) -> Option<()>;

const STRUCTURES: [(usize, Exercise); 4] = [
    (Superblock::SIZE, superblock),
    (VolumeRecord::SIZE, volume),
    (ObjectRecord::SIZE, object),
    (BLOCK as usize, summary),
];

pub fn raw(input: &[u8]) {
    if let Some((place, bytes)) = Place::take(input) {
        for (_, exercise) in STRUCTURES {
            exercise(bytes, &place);
        }
    }
}

pub fn sealed(input: &[u8]) {
    let Some((place, body)) = Place::take(input) else {
        return;
    };
    for (size, exercise) in STRUCTURES {
        let mut bytes = [&[0; CHECKSUM], body].concat();
        bytes.resize(size, 0);
        // A parser that refuses a checksum has just computed the right one.
        exercise(&bytes, &place);
        bytes[..CHECKSUM].copy_from_slice(&LATEST_HASH.get().to_le_bytes());
        if exercise(&bytes, &place).is_some() {
            bytes[place.number as usize % size] ^= 1;
            assert!(
                exercise(&bytes, &place).is_none(),
                "a flipped bit went unnoticed"
            );
        }
    }
}

pub fn layout(file_len: u64, page: u32, name: &[u8]) {
    if let Some(parsed) = FileName::parse(name) {
        assert_eq!(parsed.to_string().as_bytes(), name);
    }
    let geometry = Geometry::within(file_len);
    assert_eq!(
        Geometry::of_file(file_len).is_some(),
        file_len == geometry.size().into()
    );
    assert!(
        Geometry::checksum_position(geometry.size() - 1) + CHECKSUM as u32 <= geometry.data_start()
    );
    if let Some(position) = geometry.summary_position(page) {
        assert!((geometry.data_start()..=geometry.size() - BLOCK).contains(&position));
        assert_eq!(position % BLOCK, 0);
    }
}

fn superblock(bytes: &[u8], _: &Place) -> Option<()> {
    let parsed = Superblock::parse(bytes)?;
    assert_eq!(Superblock::parse(&parsed.encode().unwrap()), Some(parsed));
    assert!(!parsed.is_supported() || parsed.version <= VERSION);
    Some(())
}

fn volume(bytes: &[u8], place: &Place) -> Option<()> {
    let parsed = VolumeRecord::parse(bytes, SECRET, place.number)?;
    let mut again = [0; VolumeRecord::SIZE];
    parsed.encode(&mut again, SECRET, place.number).unwrap();
    assert_eq!(
        VolumeRecord::parse(&again, SECRET, place.number),
        Some(parsed)
    );
    assert_eq!(VolumeRecord::parse(&again, SECRET, place.number ^ 1), None);
    Some(())
}

fn object(bytes: &[u8], place: &Place) -> Option<()> {
    let parsed = ObjectRecord::parse(bytes, SECRET, place.number)?;
    assert!(parsed.size <= MAX_FILE_SIZE);
    assert!(parsed.key.len() + parsed.stamp.len() <= ObjectRecord::MAX_KEY_AND_STAMP);
    let mut again = [0; ObjectRecord::SIZE];
    parsed.encode(&mut again, SECRET, place.number).unwrap();
    assert_eq!(
        ObjectRecord::parse(&again, SECRET, place.number),
        Some(parsed)
    );
    assert_eq!(ObjectRecord::parse(&again, SECRET, place.number ^ 1), None);
    Some(())
}

fn summary(bytes: &[u8], place: &Place) -> Option<()> {
    let &Place {
        number,
        geometry,
        file_size,
    } = place;
    let parsed = SummaryPage::parse(bytes, SECRET, geometry, number)?;
    let entries: Vec<_> = parsed.entries().collect();
    assert!(entries.len() <= SummaryPage::CAPACITY);
    for entry in &entries {
        if let Some(len) = entry.length(file_size, geometry) {
            assert_within_bounds(entry, len.into(), place);
        }
    }
    let mut again = [0; BLOCK as usize];
    SummaryPage::encode(
        &mut again,
        SECRET,
        geometry,
        number,
        parsed.sequence,
        &entries,
    )
    .unwrap();
    let again = SummaryPage::parse(&again, SECRET, geometry, number).unwrap();
    assert!(again.sequence == parsed.sequence && again.entries().eq(entries));
    Some(())
}

fn assert_within_bounds(entry: &SummaryEntry, len: u64, place: &Place) {
    let (block, chunk) = (u64::from(BLOCK), u64::from(CHUNK));
    let in_chunk = u64::from(entry.first_block) * block;
    let end_in_file = u64::from(entry.chunk) * chunk + in_chunk + len;
    assert!(len > 0 && in_chunk + len <= chunk && end_in_file <= place.file_size);
    assert!(len == u64::from(entry.blocks) * block || end_in_file == place.file_size);
    assert!(entry.position >= place.geometry.data_start());
    assert!(u64::from(entry.position) + len + block <= place.geometry.size().into());
}
