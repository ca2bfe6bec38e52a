// SPDX-License-Identifier: GPL-2.0

//! The caches that fscache knows.

use super::{leading_fields, read_text_if_present};
use anyhow::Result;

const HEADER_LINES: usize = 2;

/// The record to which fscache gives every volume. No client names a cache, so that is the oldest
/// record, which mounts keep alive after its backend has gone.
#[derive(Debug, Default, PartialEq)]
pub struct ChosenCache {
    /// `None` until the first backend comes.
    pub tag: Option<String>,
    pub has_backend: bool,
}

impl ChosenCache {
    pub fn read() -> Result<Self> {
        Ok(Self::parse(&read_text_if_present(
            "/proc/fs/fscache/caches",
        )?))
    }

    fn parse(text: &str) -> Self {
        match text.lines().nth(HEADER_LINES).and_then(leading_fields) {
            Some(([_, _, _, _, _, state], tag)) => Self {
                tag: (tag != "-").then(|| tag.to_owned()),
                has_backend: state != "-",
            },
            None => Self::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_record_is_chosen() {
        let parse = |rows: &str| {
            let cache = ChosenCache::parse(&format!("CACHE REF\n===== ===\n{rows}"));
            (cache.tag, cache.has_backend)
        };
        let dead = "00000001     1     1     0     0 - old tag\n";
        let live = "00000002     1     0     0     1 A new\n";
        assert_eq!(
            parse(&format!("{dead}{live}")),
            (Some("old tag".into()), false)
        );
        assert_eq!(parse(live), (Some("new".into()), true));
        assert_eq!(
            parse("00000001     1     1     0     0 - -\n"),
            (None, false)
        );
        assert_eq!(parse(""), (None, false));
    }
}
