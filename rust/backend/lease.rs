// SPDX-License-Identifier: GPL-2.0

//! Whether an SMB file's attributes can be believed.
//!
//! When the SMB client loses its lease it purges the file's page cache, but neither tells fscache
//! nor refreshes the attributes. So after a purge, nothing is served until the server has been
//! asked for them.

/// Counts purges, as another can come while the server is being asked.
#[derive(Default)]
pub(super) struct Purges {
    seen: u64,
    answered: u64,
}

/// The purges that an answer from the server will cover, if it is asked from now on.
#[derive(Clone, Copy)]
pub(super) struct Question(u64);

impl Purges {
    /// Returns the question to ask, unless all purges have been answered for.
    pub(super) fn note(&mut self, was_purged: bool) -> Option<Question> {
        // What happened before the first look is not known.
        self.seen += u64::from(was_purged || self.seen == 0);
        self.are_pending().then_some(Question(self.seen))
    }

    pub(super) fn answer(&mut self, question: Question) {
        self.answered = self.answered.max(question.0);
    }

    pub(super) fn are_pending(&self) -> bool {
        self.answered < self.seen
    }
}

#[cfg(larder_kunit)]
#[kernel::prelude::kunit_tests(larder_lease)]
mod tests {
    use super::*;
    use kernel::prelude::*;

    #[test]
    fn an_answer_covers_only_earlier_purges() -> Result {
        let mut purges = Purges::default();
        let first = purges.note(false).ok_or(EINVAL)?;
        let second = purges.note(true).ok_or(EINVAL)?;
        purges.answer(first);
        assert!(purges.are_pending());
        purges.answer(second);
        purges.answer(first);
        assert!(purges.note(false).is_none());
        Ok(())
    }
}
