//! Mistakes that the simulation plants on purpose, to show that its checks catch them.

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Flaw {
    AcknowledgeBeforeSync,
    ReadWithoutConfirming,
    SkipEpochCheck,
    DropWatchEvent,
}

impl Flaw {
    /// Outside this crate's own tests, no flaw is compiled in.
    #[cfg(not(test))]
    pub const fn is_planted(self) -> bool {
        false
    }

    #[cfg(test)]
    pub fn is_planted(self) -> bool {
        crate::simulation::PLANTED.get() == Some(self)
    }
}
