// SPDX-License-Identifier: GPL-2.0

//! A segment's summary, which says whose data the segment holds.

use super::{
    checksum::Algorithm,
    codec::{Decoder, Domain, Encoder, Secret},
    layout::{Geometry, BLOCK, CHECKSUM, CHUNK, CHUNK_BLOCKS, SECTOR},
};

/// Says that some blocks of one chunk of an object lie together in a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SummaryEntry {
    /// The object's id. The entry is void unless the record in `slot` has it, or one that has moved.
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

/// What every sector of a summary page says about its entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SummaryHeader {
    /// Identifies this use of the segment file, and orders it among the others.
    pub(crate) sequence: u64,
    /// The sequence number of the segment that eviction copied the data from, or 0. The entries
    /// are void for as long as that segment exists.
    pub(crate) source: u64,
}

impl SummaryHeader {
    /// In page 0, marks a file that holds nothing.
    pub(crate) const SPARE: Self = Self {
        sequence: 0,
        source: 0,
    };
}

/// A part of a summary page that has a checksum of its own.
#[derive(Clone, Copy)]
pub(crate) struct SummaryPart<'a> {
    pub(crate) header: SummaryHeader,
    pub(crate) algorithm: Algorithm,
    entries: &'a [u8],
}

impl<'a> SummaryPart<'a> {
    /// The entries, oldest first. A later one overrides an earlier one.
    pub(crate) fn entries(&self) -> impl Iterator<Item = SummaryEntry> + 'a {
        self.entries
            .chunks_exact(SummaryEntry::SIZE)
            .filter_map(SummaryEntry::parse)
    }

    fn parse(mut fields: Decoder<'a>, header: SummaryHeader) -> Option<Self> {
        let [count, algorithm] = fields.array()?;
        let algorithm = [Algorithm::Xxh64, Algorithm::Nh]
            .into_iter()
            .find(|&it| it as u8 == algorithm)?;
        let entries = fields.bytes(usize::from(count) * SummaryEntry::SIZE)?;
        Some(Self {
            header,
            algorithm,
            entries,
        })
    }
}

/// Which use of a segment file is the current one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SegmentUse {
    pub(crate) sequence: u64,
    pub(crate) algorithm: Algorithm,
    /// Page 0 is lost, and page 1 may be left over from an earlier use.
    pub(crate) is_guessed: bool,
}

impl SegmentUse {
    /// Segments are replayed in this order. A guess comes first, so that it overrides nothing.
    pub(crate) fn order(&self) -> u64 {
        if self.is_guessed {
            0
        } else {
            self.sequence
        }
    }
}

/// The place of one block of a segment's summary.
#[derive(Clone, Copy)]
pub(crate) struct SummaryPage {
    pub(crate) secret: Secret,
    pub(crate) geometry: Geometry,
    pub(crate) number: u32,
}

impl SummaryPage {
    pub(crate) const SECTORS: usize = BLOCK as usize / SECTOR;
    pub(crate) const ENTRIES_PER_SECTOR: usize =
        (SECTOR - CHECKSUM - 2 * 8 - 2) / SummaryEntry::SIZE;
    /// Entries in a page, at most.
    pub(crate) const CAPACITY: usize = Self::SECTORS * Self::ENTRIES_PER_SECTOR;
    /// A summary ends with this many pages in a row that have nothing of it.
    pub(crate) const END_GAP: u32 = 2;

    fn seed(&self, domain: Domain, index: u64) -> u64 {
        (self.secret).seed(domain, (u64::from(self.geometry.size()) << 32) | index)
    }

    fn sector_seed(&self, sector: u64) -> u64 {
        let first = u64::from(self.number) * Self::SECTORS as u64;
        self.seed(Domain::SummarySector, first + sector)
    }

    /// For each sector of the page, its contents if they are sound.
    pub(crate) fn sectors(self, bytes: &[u8]) -> impl Iterator<Item = Option<SummaryPart<'_>>> {
        let parse = move |(index, sector)| {
            let mut fields = Decoder::verified(sector, self.sector_seed(index))?;
            let (sequence, source) = (fields.u64()?, fields.u64()?);
            SummaryPart::parse(fields, SummaryHeader { sequence, source })
        };
        (0..Self::SECTORS as u64)
            .zip(bytes.chunks_exact(SECTOR))
            .map(parse)
    }

    /// Version 1 wrote a page as one part. Such segments stay as they are until they are evicted.
    pub(crate) fn whole(self, bytes: &[u8]) -> Option<SummaryPart<'_>> {
        let seed = self.seed(Domain::WholeSummaryPage, self.number.into());
        let mut fields = Decoder::verified(bytes.get(..BLOCK as usize)?, seed)?;
        let sequence = fields.u64()?;
        SummaryPart::parse(
            fields,
            SummaryHeader {
                sequence,
                source: 0,
            },
        )
    }

    /// The sound parts of the page, oldest first.
    pub(crate) fn parts(self, bytes: &[u8]) -> impl Iterator<Item = SummaryPart<'_>> {
        let mut sectors = self.sectors(bytes).flatten().peekable();
        let whole = sectors.peek().is_none().then(|| self.whole(bytes));
        sectors.chain(whole.flatten())
    }

    /// Judges a file by this page, its first, and if need be by the bytes of its second. Returns
    /// `None` for a spare.
    pub(crate) fn segment_use(self, first: &[u8], second: &[u8]) -> Option<SegmentUse> {
        let sequence = |part: &SummaryPart<'_>| part.header.sequence;
        let next = Self { number: 1, ..self };
        // One sector that marks a spare decides, so marking is all or nothing.
        let (part, is_guessed) = match self.parts(first).min_by_key(sequence) {
            Some(part) if sequence(&part) == 0 => return None,
            Some(part) => (part, false),
            None => (next.sectors(second).flatten().max_by_key(sequence)?, true),
        };
        Some(SegmentUse {
            sequence: sequence(&part),
            algorithm: part.algorithm,
            is_guessed,
        })
    }

    /// Writes the page, unless there are too many entries.
    pub(crate) fn encode(
        self,
        out: &mut [u8],
        header: SummaryHeader,
        entries: &[SummaryEntry],
    ) -> Option<()> {
        let mut shares = entries.chunks(Self::ENTRIES_PER_SECTOR);
        let sectors = out.get_mut(..BLOCK as usize)?.chunks_exact_mut(SECTOR);
        for (index, out) in (0..).zip(sectors) {
            let share = shares.next().unwrap_or_default();
            Encoder::seal(out, self.sector_seed(index), |fields| {
                fields.put(&[
                    &header.sequence.to_le_bytes(),
                    &header.source.to_le_bytes(),
                    &[share.len() as u8, Algorithm::Nh as u8],
                ])?;
                share.iter().try_for_each(|entry| entry.encode(fields))
            })?;
        }
        shares.next().is_none().then_some(())
    }
}
