//! What a run has made of a seed, for the user.

use super::attempt::Seeded;
use super::converge::Converge;
use crate::health::Status;
use crate::mirror::{self, Instructions, manual};
use crate::model::{Ledger, Node, Observed, Record, SeedSpec};
use crate::plan::{self, Changes};
use ociseed_images::Summary;
use ociseed_registry::digest::Digest;
use std::collections::BTreeSet;

pub struct Outcome {
    pub spec: SeedSpec,
    /// The nodes that have pulled from it.
    pub proved: Vec<String>,
    /// The kinds of live nodes of which none has, such as `cri-o on amd64`.
    pub unproved_kinds: BTreeSet<String>,
    /// The replicas that were seen to be full.
    pub full: u32,
    /// There was a seed before.
    pub has_replaced: bool,
    /// The record is, or in a dry run would be, another than before.
    pub has_changed: bool,
    /// The digest of the old seed's `index.json`.
    pub old_index: Option<Digest>,
    pub changes: Changes,
    /// How many bytes of images the run needs to send.
    pub bytes: u64,
    pub images: Vec<Summary>,
    pub mirror: Option<Ledger>,
    /// What the operator is to apply, for a manual mirror.
    pub instructions: Vec<Instructions>,
}

impl Outcome {
    pub(crate) fn of(converge: Converge, seeded: Seeded) -> Self {
        let Converge { session, content, observed, .. } = converge;
        let spec = seeded.spec;
        // A dry run has stored no ledger.
        let ledger = mirror::planned_ledger(&spec, &session.request.command, observed);
        let old = observed.running.finished();
        let record = Record::finished(&spec, &plan::revision(&spec));
        Self {
            has_changed: old.is_none_or(|old| old.encode() != record.encode()),
            old_index: old.and_then(|old| old.spec.catalog.index.clone()),
            instructions: manual::instructions(&spec, ledger.as_ref(), observed.known_nodes()),
            has_replaced: observed.running.finished().is_some(),
            changes: plan::changes(&spec, &content.images, &observed.running),
            bytes: bytes_to_send(converge, &spec),
            spec,
            unproved_kinds: unproved_kinds(&seeded.proved, observed),
            proved: seeded.proved,
            full: seeded.full,
            images: content.images.clone(),
            mirror: converge.features.mirror.ledger(),
        }
    }

    /// For a run that has found nothing to do.
    pub(crate) fn unchanged(status: Status) -> Self {
        Self {
            proved: Vec::new(),
            unproved_kinds: BTreeSet::new(),
            full: status.full_replicas() as u32,
            has_replaced: true,
            has_changed: false,
            old_index: status.spec.catalog.index.clone(),
            changes: Changes::default(),
            bytes: 0,
            spec: status.spec,
            images: status.images,
            mirror: status.mirror,
            instructions: Vec::new(),
        }
    }
}

fn unproved_kinds(proved: &[String], observed: &Observed) -> BTreeSet<String> {
    let alive = observed.known_nodes().iter().filter(|node| node.is_alive_linux());
    let mut kinds: BTreeSet<String> = alive.map(Node::kind).collect();
    for node in proved.iter().filter_map(|name| observed.node(name)) {
        kinds.remove(&node.kind());
    }
    kinds
}

fn bytes_to_send(converge: Converge, spec: &SeedSpec) -> u64 {
    let Converge { session, payload, content, observed, .. } = converge;
    let running = &observed.running;
    if !spec.is_stream() {
        return payload.missing_bytes(spec, &running.inventory);
    }
    // The replicas keep the old blobs, or new replicas copy them from the old ones.
    let reuses = |old: &Record| {
        session.request.command.continues()
            || old.spec.catalog.index == spec.catalog.index
            || old.revision == plan::revision(spec)
    };
    if running.serving().next().is_some() && running.finished().is_some_and(reuses) {
        return content.bytes_to_send;
    }
    payload.images.size()
}
