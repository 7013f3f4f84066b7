//! What a run has learnt from its attempts so far.

use crate::model::{Failure, Medium, Route, SeedSpec};
use ociseed_base::Problem;
use ociseed_node::Arch;
use std::collections::BTreeMap;

/// Each entry has the reason why it failed.
#[derive(Clone, Debug, Default)]
pub struct Tried {
    pub nodes: BTreeMap<String, Problem>,
    /// By node and carrier.
    pub carriers: BTreeMap<(String, String), Problem>,
    /// Only where nodes cannot be listed.
    pub arches: BTreeMap<Arch, Problem>,
    pub routes: BTreeMap<Route, Failure>,
    /// Why no stream can be opened.
    pub stream: Option<String>,
    pub media: BTreeMap<Medium, Problem>,
    /// The StorageClass has refused to let a claim grow.
    pub cannot_grow: bool,
    /// A request with a full chunk has failed.
    pub needs_small_chunks: bool,

    /// How often the seed's own pod has not started.
    pub failed_starts: usize,
    /// The last spec, if nothing is wrong with its placement. Keeping that keeps the pod, and what was streamed to it.
    pub kept: Option<SeedSpec>,
}

impl Tried {
    pub fn carrier_failure(&self, node: &str, carrier: &str) -> Option<&Problem> {
        self.carriers.get(&(node.into(), carrier.into()))
    }
}
