// SPDX-License-Identifier: GPL-2.0

//! The on-disk format, described in `Documentation/format.rst`.
//!
//! This file needs only `core` and `crate::platform::xxh64`, so that the tools
//! compile it too. Integers are little-endian. Parsers take any bytes and never allocate.

use crate::platform::xxh64;

/// The unit of caching, of checksums and of disk I/O.
pub(crate) const BLOCK: u32 = 4096;
/// Blocks in a chunk, the aligned part of a file that no extent reaches beyond.
pub(crate) const CHUNK_BLOCKS: u32 = 256;
/// Bytes in a chunk.
pub(crate) const CHUNK: u32 = BLOCK * CHUNK_BLOCKS;
/// The largest file whose chunks can all be numbered.
pub(crate) const MAX_FILE_SIZE: u64 = CHUNK as u64 * u32::MAX as u64;

/// The directory, under the user's, that holds all the files.
pub(crate) const DIRECTORY: &str = "larder";

/// The format version that this code writes, and the newest that it reads.
pub(crate) const VERSION: u32 = 1;
const KNOWN_INCOMPATIBLE_FEATURES: u64 = 0;
const MAGIC: [u8; 8] = *b"LARDERSB";

/// Bytes in a checksum.
pub(crate) const CHECKSUM: usize = 8;

/// One of the cache's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FileName {
    /// Holds the [`Superblock`].
    Superblock,
    /// An array of [`VolumeRecord`] slots.
    Volumes,
    /// An array of [`ObjectRecord`] slots.
    Objects,
    /// File data, laid out by [`Geometry`].
    Segment(u32),
}

impl FileName {
    /// Segment numbers stay below this.
    pub(crate) const MAX_SEGMENTS: u32 = 1 << 20;

    /// Recognises exactly the names that `Display` produces.
    pub(crate) fn parse(name: &[u8]) -> Option<Self> {
        match name {
            b"superblock" => Some(Self::Superblock),
            b"volumes" => Some(Self::Volumes),
            b"objects" => Some(Self::Objects),
            _ => {
                let digits: &[u8; 7] = name.strip_prefix(b"segment-")?.try_into().ok()?;
                let number = digits.iter().try_fold(0, |number, &digit| {
                    Some(number * 10 + char::from(digit).to_digit(10)?)
                })?;
                (number < Self::MAX_SEGMENTS).then_some(Self::Segment(number))
            }
        }
    }
}

impl core::fmt::Display for FileName {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self {
            Self::Superblock => f.write_str("superblock"),
            Self::Volumes => f.write_str("volumes"),
            Self::Objects => f.write_str("objects"),
            Self::Segment(number) => write!(f, "segment-{number:07}"),
        }
    }
}

/// The random value that seeds every checksum of one cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Secret(pub(crate) u64);

#[derive(Clone, Copy)]
enum Domain {
    Volume = 1,
    Object = 2,
    Summary = 3,
    Data = 4,
}

impl Secret {
    /// Ties a checksum to a kind of structure and its place, so that a misplaced one fails.
    fn seed(self, domain: Domain, place: u64) -> u64 {
        xxh64(&place.to_le_bytes(), self.0.wrapping_add(domain as u64))
    }

    /// The seed for the data blocks of the segment with this sequence number.
    pub(crate) fn data_seed(self, sequence: u64) -> DataSeed {
        DataSeed(self.seed(Domain::Data, sequence))
    }
}

/// Seeds the checksums of one segment's data blocks.
#[derive(Clone, Copy)]
pub(crate) struct DataSeed(u64);

impl DataSeed {
    /// The seed for the xxHash of the whole block at byte `position` of the segment.
    pub(crate) fn at(self, position: u32) -> u64 {
        self.0.wrapping_add(position.into())
    }
}

/// Takes fields off the front of a byte string.
struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    /// Opens a structure that starts with the checksum of all the rest of it.
    fn verified(bytes: &'a [u8], seed: u64) -> Option<Self> {
        let mut decoder = Self(bytes);
        (decoder.u64()? == xxh64(decoder.0, seed)).then_some(decoder)
    }

    fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        let (field, rest) = self.0.split_at_checked(len)?;
        self.0 = rest;
        Some(field)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }
}

/// Appends fields to a structure.
struct Encoder<'a>(&'a mut [u8]);

impl Encoder<'_> {
    /// Fills `out` with a checksum, the fields that `fill` puts, and zeros.
    fn seal(
        out: &mut [u8],
        seed: u64,
        fill: impl FnOnce(&mut Encoder<'_>) -> Option<()>,
    ) -> Option<()> {
        let (checksum, body) = out.split_first_chunk_mut::<CHECKSUM>()?;
        let mut encoder = Encoder(body);
        fill(&mut encoder)?;
        encoder.0.fill(0);
        *checksum = xxh64(body, seed).to_le_bytes();
        Some(())
    }

    fn put(&mut self, fields: &[&[u8]]) -> Option<()> {
        for field in fields {
            let (place, rest) = core::mem::take(&mut self.0).split_at_mut_checked(field.len())?;
            place.copy_from_slice(field);
            self.0 = rest;
        }
        Some(())
    }
}

/// What identifies a cache. Every version keeps its size and the fields up to the masks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Superblock {
    /// The format version.
    pub(crate) version: u32,
    /// Features that code which does not know them may ignore.
    pub(crate) compatible_features: u64,
    /// Features that code which does not know them must refuse.
    pub(crate) incompatible_features: u64,
    /// The seed of all other checksums.
    pub(crate) secret: Secret,
}

impl Superblock {
    /// Bytes in a superblock.
    pub(crate) const SIZE: usize = 64;

    /// The superblock of a new cache.
    pub(crate) fn new(secret: Secret) -> Self {
        Self {
            version: VERSION,
            compatible_features: 0,
            incompatible_features: 0,
            secret,
        }
    }

    /// Returns `None` for a damaged superblock.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Decoder::verified(bytes.get(..Self::SIZE)?, 0)?;
        if fields.array()? != MAGIC {
            return None;
        }
        Some(Self {
            version: fields.u32()?,
            compatible_features: fields.u64()?,
            incompatible_features: fields.u64()?,
            secret: Secret(fields.u64()?),
        })
    }

    /// Whether this code may use the cache.
    pub(crate) fn is_supported(&self) -> bool {
        self.version <= VERSION && self.incompatible_features & !KNOWN_INCOMPATIBLE_FEATURES == 0
    }

    /// The bytes of the superblock.
    pub(crate) fn encode(&self) -> Option<[u8; Self::SIZE]> {
        let mut out = [0; Self::SIZE];
        Encoder::seal(&mut out, 0, |fields| {
            fields.put(&[
                &MAGIC,
                &self.version.to_le_bytes(),
                &self.compatible_features.to_le_bytes(),
                &self.incompatible_features.to_le_bytes(),
                &self.secret.0.to_le_bytes(),
            ])
        })?;
        Some(out)
    }
}

/// One network volume. A slot that does not parse is free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct VolumeRecord<'a> {
    /// What objects know the volume by.
    pub(crate) id: u64,
    /// The client's name for the volume.
    pub(crate) key: &'a [u8],
    /// Changes when all of the volume's data is out of date.
    pub(crate) coherency: &'a [u8],
}

impl<'a> VolumeRecord<'a> {
    /// Bytes in a slot.
    pub(crate) const SIZE: usize = 1024;
    /// Slots in the file, at most.
    pub(crate) const MAX_SLOTS: u32 = 4096;

    /// Reads the record in slot number `slot`.
    pub(crate) fn parse(bytes: &'a [u8], secret: Secret, slot: u32) -> Option<Self> {
        let seed = secret.seed(Domain::Volume, slot.into());
        let mut fields = Decoder::verified(bytes.get(..Self::SIZE)?, seed)?;
        let (id, key_len, coherency_len) = (fields.u64()?, fields.u8()?, fields.u8()?);
        Some(Self {
            id,
            key: fields.bytes(key_len.into())?,
            coherency: fields.bytes(coherency_len.into())?,
        })
    }

    /// Writes the record for slot number `slot`, unless it does not fit.
    pub(crate) fn encode(&self, out: &mut [u8], secret: Secret, slot: u32) -> Option<()> {
        let seed = secret.seed(Domain::Volume, slot.into());
        let key_len = self.key.len().try_into().ok()?;
        let coherency_len = self.coherency.len().try_into().ok()?;
        Encoder::seal(out.get_mut(..Self::SIZE)?, seed, |fields| {
            fields.put(&[
                &self.id.to_le_bytes(),
                &[key_len, coherency_len],
                self.key,
                self.coherency,
            ])
        })
    }
}

/// One version of one cached file. A slot that does not parse is free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ObjectRecord<'a> {
    /// What summaries know the object by.
    pub(crate) id: u64,
    /// The id of its volume.
    pub(crate) volume: u64,
    /// The size of the file.
    pub(crate) size: u64,
    /// Whether eviction must keep the data.
    pub(crate) pinned: bool,
    /// The client's name for the file.
    pub(crate) key: &'a [u8],
    /// With the size, identifies the version of the file.
    pub(crate) stamp: &'a [u8],
}

impl<'a> ObjectRecord<'a> {
    /// Bytes in a slot.
    pub(crate) const SIZE: usize = 256;
    /// Bytes that the key and the stamp may take together.
    pub(crate) const MAX_KEY_AND_STAMP: usize = Self::SIZE - CHECKSUM - 3 * 8 - 3;
    const PINNED: u8 = 1;

    /// Reads the record in slot number `slot`.
    pub(crate) fn parse(bytes: &'a [u8], secret: Secret, slot: u32) -> Option<Self> {
        let seed = secret.seed(Domain::Object, slot.into());
        let mut fields = Decoder::verified(bytes.get(..Self::SIZE)?, seed)?;
        let (id, volume, size) = (fields.u64()?, fields.u64()?, fields.u64()?);
        let [flags, key_len, stamp_len] = fields.array()?;
        (size <= MAX_FILE_SIZE).then_some(Self {
            id,
            volume,
            size,
            pinned: flags & Self::PINNED != 0,
            key: fields.bytes(key_len.into())?,
            stamp: fields.bytes(stamp_len.into())?,
        })
    }

    /// Writes the record for slot number `slot`, unless it does not fit.
    pub(crate) fn encode(&self, out: &mut [u8], secret: Secret, slot: u32) -> Option<()> {
        let seed = secret.seed(Domain::Object, slot.into());
        let flags = if self.pinned { Self::PINNED } else { 0 };
        let key_len = self.key.len().try_into().ok()?;
        let stamp_len = self.stamp.len().try_into().ok()?;
        Encoder::seal(out.get_mut(..Self::SIZE)?, seed, |fields| {
            fields.put(&[
                &self.id.to_le_bytes(),
                &self.volume.to_le_bytes(),
                &self.size.to_le_bytes(),
                &[flags, key_len, stamp_len],
                self.key,
                self.stamp,
            ])
        })
    }
}

/// Where things lie in a segment: the checksum table, then data growing towards the summary
/// pages, which grow back from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    size: u32,
}

impl Geometry {
    /// The smallest segment.
    pub(crate) const MIN: Self = Self { size: 1 << 20 };
    /// The largest segment.
    pub(crate) const MAX: Self = Self { size: 256 << 20 };

    /// The geometry of a segment file of this length, if there can be one.
    pub(crate) fn of_file(len: u64) -> Option<Self> {
        Some(Self::within(len)).filter(|geometry| u64::from(geometry.size) == len)
    }

    /// The largest geometry of at most `bytes`, or else the smallest.
    pub(crate) fn within(bytes: u64) -> Self {
        let size = bytes.clamp(Self::MIN.size.into(), Self::MAX.size.into());
        Self {
            size: 1 << size.ilog2(),
        }
    }

    /// The length of the file.
    pub(crate) fn size(self) -> u32 {
        self.size
    }

    /// Where the checksum table ends and data begins.
    pub(crate) fn data_start(self) -> u32 {
        Self::checksum_position(self.size).next_multiple_of(BLOCK)
    }

    /// Where the checksum of the block holding byte `position` is kept.
    pub(crate) fn checksum_position(position: u32) -> u32 {
        position / BLOCK * CHECKSUM as u32
    }

    /// Where summary page number `page` starts, if the segment has room for so many.
    pub(crate) fn summary_position(self, page: u32) -> Option<u32> {
        let position = self
            .size
            .checked_sub(page.checked_add(1)?.checked_mul(BLOCK)?)?;
        (position >= self.data_start()).then_some(position)
    }
}

/// Says that some blocks of one chunk of an object lie together in a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SummaryEntry {
    /// The object's id. The entry is void unless the record in `slot` has it.
    pub(crate) object: u64,
    /// The object's slot.
    pub(crate) slot: u32,
    /// The chunk of the file.
    pub(crate) chunk: u32,
    /// The first block, counted from the start of the chunk.
    pub(crate) first_block: u16,
    /// The number of blocks. Only the last block of a file is short.
    pub(crate) blocks: u16,
    /// Where the data starts in the segment, at any byte.
    pub(crate) position: u32,
}

impl SummaryEntry {
    const SIZE: usize = 24;

    /// The bytes of data, if the entry fits its chunk, a file of `file_size` and the segment.
    pub(crate) fn length(&self, file_size: u64, geometry: Geometry) -> Option<u32> {
        let (first, blocks) = (u32::from(self.first_block), u32::from(self.blocks));
        let start = u64::from(self.chunk) * u64::from(CHUNK) + u64::from(first * BLOCK);
        let len = file_size.checked_sub(start)?.min((blocks * BLOCK).into());
        let len = u32::try_from(len).ok()?;
        let fits = blocks > 0
            && first + blocks <= CHUNK_BLOCKS
            && len.div_ceil(BLOCK) == blocks
            && self.position >= geometry.data_start()
            && self.position.checked_add(len)? <= geometry.summary_position(0)?;
        fits.then_some(len)
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Decoder(bytes);
        Some(Self {
            object: fields.u64()?,
            slot: fields.u32()?,
            chunk: fields.u32()?,
            first_block: fields.u16()?,
            blocks: fields.u16()?,
            position: fields.u32()?,
        })
    }

    fn encode(&self, fields: &mut Encoder<'_>) -> Option<()> {
        fields.put(&[
            &self.object.to_le_bytes(),
            &self.slot.to_le_bytes(),
            &self.chunk.to_le_bytes(),
            &self.first_block.to_le_bytes(),
            &self.blocks.to_le_bytes(),
            &self.position.to_le_bytes(),
        ])
    }
}

/// One block of a segment's summary. The summary ends before the first page that does not parse
/// or whose sequence number differs from that of page 0.
#[derive(Clone, Copy)]
pub(crate) struct SummaryPage<'a> {
    /// Identifies this use of the segment file, and orders it among the others.
    pub(crate) sequence: u64,
    entries: &'a [u8],
}

impl<'a> SummaryPage<'a> {
    /// Entries in a page, at most.
    pub(crate) const CAPACITY: usize = (BLOCK as usize - CHECKSUM - 8 - 2) / SummaryEntry::SIZE;

    fn seed(secret: Secret, geometry: Geometry, page: u32) -> u64 {
        let place = (u64::from(geometry.size) << 32) | u64::from(page);
        secret.seed(Domain::Summary, place)
    }

    /// Reads page number `page`.
    pub(crate) fn parse(
        bytes: &'a [u8],
        secret: Secret,
        geometry: Geometry,
        page: u32,
    ) -> Option<Self> {
        let seed = Self::seed(secret, geometry, page);
        let mut fields = Decoder::verified(bytes.get(..BLOCK as usize)?, seed)?;
        let (sequence, count) = (fields.u64()?, fields.u16()?);
        let entries = fields.bytes(usize::from(count) * SummaryEntry::SIZE)?;
        Some(Self { sequence, entries })
    }

    /// The entries, oldest first. A later one overrides an earlier one.
    pub(crate) fn entries(&self) -> impl Iterator<Item = SummaryEntry> + 'a {
        self.entries
            .chunks_exact(SummaryEntry::SIZE)
            .filter_map(SummaryEntry::parse)
    }

    /// Writes page number `page`, unless there are too many entries.
    pub(crate) fn encode(
        out: &mut [u8],
        secret: Secret,
        geometry: Geometry,
        page: u32,
        sequence: u64,
        entries: &[SummaryEntry],
    ) -> Option<()> {
        let seed = Self::seed(secret, geometry, page);
        let count = u16::try_from(entries.len()).ok()?;
        Encoder::seal(out.get_mut(..BLOCK as usize)?, seed, |fields| {
            fields.put(&[&sequence.to_le_bytes(), &count.to_le_bytes()])?;
            entries.iter().try_for_each(|entry| entry.encode(fields))
        })
    }
}
