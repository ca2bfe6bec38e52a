// SPDX-License-Identifier: GPL-2.0

//! Verifying one segment: its summary, and the data that is still live.

use super::{is_zero, Findings, Objects, Places};
use crate::store::format::{
    block_key, Checksummer, FileName, Geometry, Secret, SegmentUse, SummaryEntry, SummaryPage,
    BLOCK, CHECKSUM, CHUNK_BLOCKS, SECTOR,
};
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

type Block = [u8; BLOCK as usize];

const BLANK: Block = [0; BLOCK as usize];

/// The blocks of each chunk of each object for which newer data has been seen.
#[derive(Default)]
pub struct Coverage(HashMap<(u64, u32), [u8; CHUNK_BLOCKS as usize / 8]>);

impl Coverage {
    /// Covers the entry's blocks, and returns those that were not yet, counted from its start.
    fn claim(&mut self, entry: SummaryEntry) -> impl Iterator<Item = u32> + '_ {
        let bits = self.0.entry((entry.object, entry.chunk)).or_default();
        let claim = move |&index: &u16| {
            let block = usize::from(entry.first_block + index);
            let (byte, bit) = (&mut bits[block / 8], 1 << (block % 8));
            std::mem::replace(byte, *byte | bit) & bit == 0
        };
        (0..entry.blocks).filter(claim).map(u32::from)
    }
}

fn read_page(file: &File, geometry: Geometry, page: u32) -> io::Result<Option<Block>> {
    let Some(position) = geometry.summary_position(page) else {
        return Ok(None);
    };
    let mut bytes = BLANK;
    file.read_exact_at(&mut bytes, position.into())?;
    Ok(Some(bytes))
}

pub struct Segment {
    file: File,
    name: FileName,
    secret: Secret,
    geometry: Geometry,
    pub usage: SegmentUse,
}

impl Segment {
    /// Returns `None` for a spare, which has no summary.
    pub fn open(file: File, name: FileName, secret: Secret) -> io::Result<Option<Self>> {
        let len = file.metadata()?.len();
        let geometry = Geometry::of_file(len)
            .ok_or_else(|| io::Error::other(format!("{len} bytes is not the size of a segment")))?;
        let [first, second] = [0, 1].map(|page| read_page(&file, geometry, page));
        let (first, second) = (first?.unwrap_or(BLANK), second?.unwrap_or(BLANK));
        let page = SummaryPage {
            secret,
            geometry,
            number: 0,
        };
        match page.segment_use(&first, &second) {
            Some(usage) => Ok(Some(Self {
                file,
                name,
                secret,
                geometry,
                usage,
            })),
            None if is_zero(&first) || page.parts(&first).next().is_some() => Ok(None),
            None => Err(io::Error::other("summary page 0 is damaged")),
        }
    }

    fn page(&self, number: u32) -> SummaryPage {
        SummaryPage {
            secret: self.secret,
            geometry: self.geometry,
            number,
        }
    }

    pub fn size(&self) -> u32 {
        self.geometry.size()
    }

    pub(super) fn verify(
        self,
        objects: &Objects,
        sequences: &HashSet<u64>,
        coverage: &mut Coverage,
        findings: &mut Findings,
    ) -> io::Result<()> {
        let mut live = vec![false; (self.size() / BLOCK) as usize];
        let mut impossible = Places::default();
        for entry in self.read_summary(sequences, findings)?.into_iter().rev() {
            let Some(object) = objects
                .get(&entry.object)
                .filter(|object| object.slot.is_none_or(|slot| slot == entry.slot))
            else {
                continue;
            };
            let Some(len) = entry.length(object.size, self.geometry) else {
                impossible.add(entry.position.into());
                continue;
            };
            for index in coverage.claim(entry) {
                let start = entry.position + index * BLOCK;
                let end = (start + BLOCK).min(entry.position + len);
                live[(start / BLOCK) as usize..end.div_ceil(BLOCK) as usize].fill(true);
                findings.cached_bytes += u64::from(end - start);
            }
        }
        findings.damaged_places(self.name, &impossible, "impossible extent");
        findings.damaged_places(self.name, &self.verify_data(&live)?, "damaged data block");
        Ok(())
    }

    /// The entries that count, given the sequence numbers of all segments.
    fn read_summary(
        &self,
        sequences: &HashSet<u64>,
        findings: &mut Findings,
    ) -> io::Result<Vec<SummaryEntry>> {
        let (mut entries, mut bad_sectors, mut gap) = (Vec::new(), Places::default(), 0);
        for number in 0.. {
            let bytes = read_page(&self.file, self.geometry, number)?;
            let Some(bytes) = bytes.filter(|_| gap < SummaryPage::END_GAP) else {
                break;
            };
            let page = self.page(number);
            let parts: Vec<_> = page
                .parts(&bytes)
                .filter(|part| part.header.sequence == self.usage.sequence)
                .collect();
            if parts.is_empty() {
                gap += 1;
                continue;
            }
            // Whatever follows the summary is arbitrary, so only a later page betrays a lost one.
            if std::mem::take(&mut gap) > 0 {
                findings.damaged(self.name, format!("summary page {} is damaged", number - 1));
            }
            if page.whole(&bytes).is_none() {
                let start = self.geometry.summary_position(number).unwrap_or(0);
                for (position, sector) in (u64::from(start)..)
                    .step_by(SECTOR)
                    .zip(page.sectors(&bytes))
                {
                    if sector.is_none() {
                        bad_sectors.add(position);
                    }
                }
            }
            let counted = parts
                .iter()
                .filter(|part| !sequences.contains(&part.header.source));
            entries.extend(counted.flat_map(|part| part.entries()));
        }
        findings.damaged_places(self.name, &bad_sectors, "damaged summary sector");
        Ok(entries)
    }

    fn verify_data(&self, live: &[bool]) -> io::Result<Places> {
        const BLOCKS_PER_READ: usize = 256;
        let checksummer = Checksummer::new(self.secret, self.usage.sequence, self.usage.algorithm);
        let key = Vec::from_iter(block_key(self.secret));
        let mut table = vec![0; self.geometry.data_start() as usize];
        self.file.read_exact_at(&mut table, 0)?;
        let mut data = vec![0; BLOCKS_PER_READ * BLOCK as usize];
        let (mut bad, mut start) = (Places::default(), 0);
        let runs = live
            .chunk_by(PartialEq::eq)
            .flat_map(|run| run.chunks(BLOCKS_PER_READ));
        for run in runs {
            let data = &mut data[..run.len() * BLOCK as usize];
            if run[0] {
                self.file.read_exact_at(data, start.into())?;
                let positions = (start..).step_by(BLOCK as usize);
                for (block, position) in data.chunks(BLOCK as usize).zip(positions) {
                    let stored =
                        &table[Geometry::checksum_position(position) as usize..][..CHECKSUM];
                    if stored != checksummer.of_block(&key, position, block) {
                        bad.add(position.into());
                    }
                }
            }
            start += data.len() as u32;
        }
        Ok(bad)
    }
}
