//! Sizes the claims of a StorageClass, and tells when the seed must move to new ones.

use super::objects;
use crate::model::{Claims, Inputs, OwnPod, SeedSpec};
use crate::placement::Tried;
use crate::pods;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use ociseed_kube::quantity::thousandths;
use ociseed_kube::{Key, Metadata, PodState};
use std::collections::BTreeMap;

const GIB: u64 = 1 << 30;

/// The running seed's claims grow if they can. Otherwise new replicas on new claims copy from the old ones.
pub fn class_claims(inputs: &Inputs, tried: &Tried, class: String) -> Claims {
    let old_spec = inputs.running.spec();
    let old = old_spec.and_then(SeedSpec::claims).filter(|old| old.class == class);
    let names = Vec::from_iter(
        old_spec.filter(|_| old.is_some()).map(objects::claims).into_iter().flatten().map(|own| Key::of(&own)),
    );
    let live = Vec::from_iter(
        inputs.running.inventory.all::<PersistentVolumeClaim>().filter(|own| names.contains(&Key::of(own))),
    );
    // A claim never shrinks, so it may be larger than the record says after a run that failed.
    let held = live.iter().filter_map(requested).chain(old.map(|old| old.size)).max().unwrap_or(0);

    // A change holds the old images and the new ones at once.
    let needed = inputs.content.blob_sizes.iter().sum::<u64>().saturating_mul(2);
    let ample =
        if old.is_some() && held >= needed { held } else { needed.div_ceil(GIB).saturating_add(1).saturating_mul(GIB) };
    let size = inputs.settings().storage_size.unwrap_or(ample);
    match old {
        Some(old) if (size == held || (size > held && !tried.cannot_grow)) && !has_lost_one(inputs, &live) => {
            Claims { size, ..old.clone() }
        }
        _ => {
            let taken = inputs.running.finished().map(|old| objects::sets(&old.spec)).unwrap_or_default();
            let suffix = pods::free_suffix(inputs.id(), &Vec::from_iter(taken.iter().map(|set| set.suffix.as_str())));
            Claims { class, suffix, serial: old.map_or(0, |old| old.serial + 1), size, first_size: size }
        }
    }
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
fn has_lost_one(inputs: &Inputs, live: &[PersistentVolumeClaim]) -> bool {
    let Inputs { running, facts, options, .. } = inputs;
    let is_tied = |claim: &PersistentVolumeClaim| {
        let uses = |pod: &&Pod| claim.metadata.name().ends_with(&format!("-{}", pod.name()));
        let node = claim.metadata.annotation("volume.kubernetes.io/selected-node");
        let is_unplaced = |pod: &Pod| pod.condition("PodScheduled").is_some_and(|own| own.status == "False");
        running.replicas().find(uses).is_some_and(|pod| {
            running.is_stranded(pod) || (is_unplaced(pod) && node.is_some_and(|node| facts.is_gone(node)))
        })
    };
    // Only `repair` gives up a replica that may come back, and only where another node can take it.
    let has_spare_node = facts
        .known_nodes()
        .iter()
        .any(|node| node.is_alive_linux() && !node.is_cordoned && running.replica_on(&node.name).is_none());
    let may_move = has_spare_node && options.has_sources() == running.serving().next().is_none();
    live.iter().any(|claim| {
        let is_lost = claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Lost"));
        claim.metadata.deletion_timestamp.is_some() || is_lost || (may_move && is_tied(claim))
    })
}
