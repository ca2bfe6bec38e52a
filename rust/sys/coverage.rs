// SPDX-License-Identifier: GPL-2.0

//! Which bytes of a buffer have been written.

use super::memory::gfp;
use core::ops::Range;
use kernel::prelude::*;

/// A set of offsets. Adding them in order from 0, as most hits do, allocates nothing.
#[derive(Default)]
pub(super) struct Coverage {
    /// All offsets below this are in the set.
    prefix: usize,
    /// The rest. None touches another, or the prefix.
    islands: KVec<Range<usize>>,
}

impl Coverage {
    /// On failure the set is unchanged.
    pub(super) fn add(&mut self, offset: usize, len: usize) -> Result {
        let mut new = offset..offset.checked_add(len).ok_or(EINVAL)?;
        if new.is_empty() {
            return Ok(());
        }
        self.islands.retain(|island| {
            let apart = island.end < new.start || new.end < island.start;
            if !apart {
                new = new.start.min(island.start)..new.end.max(island.end);
            }
            apart
        });
        if new.start <= self.prefix {
            self.prefix = self.prefix.max(new.end);
        } else {
            self.islands.push(new, gfp())?;
        }
        Ok(())
    }

    pub(super) fn covers(&self, offset: usize, len: usize) -> bool {
        offset.checked_add(len).is_some_and(|end| {
            let holds = |island: &Range<usize>| island.start <= offset && end <= island.end;
            len == 0 || end <= self.prefix || self.islands.iter().any(holds)
        })
    }
}

#[cfg(larder_kunit)]
#[kunit_tests(larder_coverage)]
mod tests {
    use super::*;

    /// Every part of six bytes, as an offset and a length.
    fn parts() -> impl Iterator<Item = (usize, usize)> {
        (0..6).flat_map(|offset| (0..=6 - offset).map(move |len| (offset, len)))
    }

    fn bits((offset, len): (usize, usize)) -> u8 {
        ((1 << len) - 1) << offset
    }

    #[test]
    fn any_three_parts_cover_what_a_bitmap_would() -> Result {
        for first in parts() {
            for second in parts() {
                for third in parts() {
                    let (mut coverage, mut bitmap) = (Coverage::default(), 0);
                    for part in [first, second, third] {
                        coverage.add(part.0, part.1)?;
                        bitmap |= bits(part);
                    }
                    let agrees = |part: (usize, usize)| {
                        coverage.covers(part.0, part.1) == (bits(part) & !bitmap == 0)
                    };
                    assert!(parts().all(agrees));
                }
            }
        }
        Ok(())
    }

    #[test]
    fn an_end_that_overflows_is_refused() -> Result {
        let mut coverage = Coverage::default();
        coverage.add(0, 8)?;
        assert!(coverage.add(4, usize::MAX).is_err());
        assert!(!coverage.covers(4, usize::MAX));
        Ok(())
    }
}
