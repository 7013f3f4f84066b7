//! The list of a seed's optional features.

use crate::feature::Feature;
use crate::keep::Keeping;
use crate::mirror::Mirroring;

/// Each run has its own, since a feature may remember something from one hook to the next.
#[derive(Default)]
pub struct Features {
    pub mirror: Mirroring,
    keep: Keeping,
}

impl Features {
    /// In the order in which a run calls them. Pods that keep images pull through the mirror, so they come after it.
    pub fn all(&self) -> [&dyn Feature; 2] {
        [&self.mirror, &self.keep]
    }
}
