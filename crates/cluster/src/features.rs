//! The list of a seed's optional features.

use crate::feature::Feature;
use crate::keep::Keeping;
use crate::mirror::Mirroring;
use crate::self_repair::SelfRepairing;

/// Each run has its own, since a feature may remember something from one hook to the next.
#[derive(Default)]
pub struct Features {
    pub mirror: Mirroring,
    keep: Keeping,
    self_repair: SelfRepairing,
}

impl Features {
    /// In the order in which a run calls them. Pods that keep images pull through the mirror, so they come after it.
    /// `down` goes backwards, so that self-repair has stopped before anything else is taken away.
    pub fn all(&self) -> [&dyn Feature; 3] {
        [&self.mirror, &self.keep, &self.self_repair]
    }
}
