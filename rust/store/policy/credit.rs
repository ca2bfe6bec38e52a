// SPDX-License-Identifier: GPL-2.0

//! The writes that have been saved over LRU, which pay for copying data that is already cached.

use super::types::Share;

/// Larder allows itself this part more than LRU would write.
const EXTRA_SHARE: u64 = 40;

/// Bytes. Only recent history counts: up to half a cache saved, or an eighth overspent.
#[derive(Default)]
pub(super) struct WriteCredit(i64);

impl WriteCredit {
    pub(super) fn lru_wrote(&mut self, bytes: u64, cache: u64) {
        let earned = bytes + bytes / EXTRA_SHARE;
        self.0 = (self.0.saturating_add_unsigned(earned)).min((cache / 2) as i64);
    }

    pub(super) fn larder_wrote(&mut self, bytes: u64, cache: u64) {
        self.0 = (self.0.saturating_sub_unsigned(bytes)).max(-((cache / 8) as i64));
    }

    /// The credit as a share of an eighth of the cache, from which on copying is not held back.
    pub(super) fn affordable(&self, cache: u64) -> Share {
        Share::new(self.0.try_into().unwrap_or(0), cache / 8)
    }
}
