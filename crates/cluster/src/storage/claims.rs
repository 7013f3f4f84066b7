//! Sizes the claims of a StorageClass, and tells when the seed must move to new ones.

use super::objects;
use crate::model::{Claims, Node, Observed, OwnPod, Request};
use crate::placement::Tried;
use crate::pods;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use ociseed_kube::quantity::thousandths;
use ociseed_kube::{Key, Metadata, PodState};
use std::collections::BTreeMap;

const GIB: u64 = 1 << 30;

pub struct WantedClaims {
    pub class: String,
    /// `--storage-size`.
    pub size: Option<u64>,
    /// The size of the images.
    pub content_size: u64,
}

/// The running seed's claims grow if they can. Otherwise new replicas on new claims copy from the old ones.
pub fn class_claims(wanted: WantedClaims, request: &Request, observed: &Observed, tried: &Tried) -> Claims {
    let running = &observed.running;
    // A change holds the old images and the new ones at once.
    let needed = wanted.content_size.saturating_mul(2);
    let ample = needed.div_ceil(GIB).saturating_add(1).saturating_mul(GIB);
    let new_claims = |size, serial| {
        let old_sets = running.finished_spec().map(objects::sets).unwrap_or_default();
        let taken: Vec<&str> = old_sets.iter().map(|set| set.suffix.as_str()).collect();
        let suffix = pods::free_suffix(request.seed_id(running), &taken);
        Claims { class: wanted.class.clone(), suffix, serial, size, first_size: size }
    };
    let Some((old_spec, old)) = running.spec().and_then(|spec| Some((spec, spec.storage.claims()?))) else {
        return new_claims(wanted.size.unwrap_or(ample), 0);
    };
    if old.class != wanted.class {
        return new_claims(wanted.size.unwrap_or(ample), 0);
    }

    let keys: Vec<Key> = objects::claims(old_spec).iter().map(Key::of).collect();
    let live: Vec<PersistentVolumeClaim> =
        running.inventory.all().filter(|claim| keys.contains(&Key::of(claim))).collect();
    // A claim never shrinks, so it may be larger than the record says after a run that failed.
    let old_size = live.iter().filter_map(requested).fold(old.size, u64::max);
    let size = wanted.size.unwrap_or(if old_size >= needed { old_size } else { ample });
    let can_have_that_size = size == old_size || (size > old_size && !tried.cannot_grow);
    if can_have_that_size && !has_lost_one(&live, request, observed) {
        return Claims { size, ..old.clone() };
    }
    new_claims(size, old.serial + 1)
}

fn bytes(amounts: Option<&BTreeMap<String, Quantity>>) -> Option<u64> {
    (thousandths(&amounts?.get("storage")?.0)? / 1000).try_into().ok()
}

fn requested(claim: &PersistentVolumeClaim) -> Option<u64> {
    bytes(claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref())
}

/// Whether it has a volume that is still smaller than it asks for.
pub fn is_growing(claim: &PersistentVolumeClaim) -> bool {
    let capacity = claim.status.as_ref().and_then(|status| bytes(status.capacity.as_ref()));
    capacity.is_some_and(|capacity| Some(capacity) < requested(claim))
}

/// Whether a claim is being deleted, has lost its volume, or ties its pod to a node that is of no use any more.
fn has_lost_one(live: &[PersistentVolumeClaim], request: &Request, observed: &Observed) -> bool {
    let running = &observed.running;
    let is_spare = |node: &Node| node.is_alive_linux() && !node.is_cordoned && running.replica_on(&node.name).is_none();
    // A replica that may come back is given up only to get another copy: by `repair` from one that serves, or from the sources if
    // none does.
    let is_served = running.serving().next().is_some();
    let needs_a_copy = if request.command.has_sources() { !is_served } else { is_served };
    let may_move = needs_a_copy && observed.known_nodes().iter().any(is_spare);
    live.iter().any(|claim| {
        let is_lost = claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Lost"));
        claim.metadata.deletion_timestamp.is_some()
            || is_lost
            || (may_move && is_tied_to_a_dead_node(claim, request, observed))
    })
}

fn is_tied_to_a_dead_node(claim: &PersistentVolumeClaim, request: &Request, observed: &Observed) -> bool {
    let uses_claim = |pod: &&Pod| claim.metadata.name().ends_with(&format!("-{}", pod.name()));
    let Some(pod) = observed.running.replicas().find(uses_claim) else { return false };
    let is_unscheduled = pod.condition("PodScheduled").is_some_and(|condition| condition.status == "False");
    let node = claim.metadata.annotation("volume.kubernetes.io/selected-node");
    let is_awaited = pod.node().is_some_and(|node| request.waits_for(node) && !observed.is_gone(node));
    (observed.running.is_stranded(pod) && !is_awaited)
        || (is_unscheduled && node.is_some_and(|node| observed.is_gone(node)))
}
