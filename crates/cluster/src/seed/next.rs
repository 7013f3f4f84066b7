//! After a failed attempt: the next spec to try, or the final error.

use super::resolve::{resolve, settled};
use crate::access::exposure;
use crate::model::{Exposure, Failure, Fault, Inputs, Result, SeedSpec};
use crate::placement::{Tried, replicas};
use ociseed_kube::Refusal;

/// A fault of the whole cluster should not be tried on every one of its nodes.
const MAX_STARTS: usize = 8;

/// Adds what `failure` teaches to `tried`. Each call rules something out, so the attempts come to an end.
pub fn next(spec: &SeedSpec, failure: Failure, inputs: &Inputs, tried: &mut Tried) -> Result<SeedSpec> {
    let was_settled = settled(inputs, tried).is_some_and(|own| own.placement == spec.placement);
    let (reason, node) = (*failure.problem.clone(), failure.node.clone().or(spec.placement.preferred.clone()));
    let is_about_placement =
        matches!(failure.fault, Fault::Carrier | Fault::Node | Fault::SilentNode | Fault::Unschedulable { .. });
    tried.kept = (!is_about_placement).then(|| spec.clone());
    tried.failed_starts += usize::from(is_about_placement);

    match (&failure.fault, node) {
        _ if tried.failed_starts >= MAX_STARTS => return Err(failure.about(CANNOT_START)),
        (Fault::Carrier, Some(node)) => drop(tried.carriers.insert((node, spec.placement.carrier.clone()), reason)),
        // The cluster may have changed since that placement was chosen, so a fresh look may find the same node fit.
        (Fault::Unschedulable { .. }, _) if was_settled && spec.folders().is_none() => {}
        (Fault::Node | Fault::SilentNode | Fault::Unschedulable { .. }, Some(node)) => {
            drop(tried.nodes.insert(node, reason))
        }
        (Fault::Unschedulable { .. }, None) => drop(tried.arches.insert(spec.placement.arch, reason)),
        (Fault::RelayCarrier(carrier), Some(node)) => drop(tried.carriers.insert((node, carrier.clone()), reason)),
        (Fault::NoPodNetwork, _) if !spec.is_pinned() => {
            let failure = Failure { fault: Fault::Exposure(None), ..failure.about(CANNOT_START) };
            tried.exposures.extend([Exposure::NodePort, Exposure::Relayed].map(|exposure| (exposure, failure.clone())));
        }
        // A NodePort needs no pods.
        _ if failure.refusal() == Some(Refusal::OverQuota)
            && spec.exposure == Exposure::Relayed
            && may_have_a_node_port(inputs, tried) =>
        {
            drop(tried.exposures.insert(spec.exposure, failure))
        }
        _ if failure.refusal() == Some(Refusal::OverQuota) && may_shrink(spec, inputs, tried) => {
            tried.is_quota_tight = true
        }
        (Fault::Exposure(_) | Fault::Unadmitted, _) => drop(tried.exposures.insert(spec.exposure, failure)),
        (Fault::Storage, _) if !tried.media.contains_key(&spec.medium()) => {
            drop(tried.media.insert(spec.medium(), reason))
        }
        (Fault::NoGrowth, _) if !tried.cannot_grow => tried.cannot_grow = true,
        (Fault::NoStream, _) if tried.stream.is_none() => tried.stream = Some(reason.message),
        (Fault::TooLarge | Fault::UploadBroke, _) if !spec.has_small_chunks => tried.full_chunks = true,
        (Fault::TooLarge, _) => {
            let failure = failure.about("a proxy in front of the API server refuses requests as large as the injector");
            return Err(
                failure.hint("raise its limit on request bodies to 1 MiB, or connect to the API server directly")
            );
        }
        (Fault::Carrier | Fault::Node | Fault::SilentNode | Fault::NoPodNetwork | Fault::Pod, _) => {
            return Err(failure.about(CANNOT_START));
        }
        _ => return Err(failure),
    }
    Ok(resolve(inputs, tried)?)
}

/// A running seed does not give up its relays for a quota, since a NodePort lets any pod read the images.
fn may_have_a_node_port(inputs: &Inputs, tried: &Tried) -> bool {
    let has_relays = inputs.running.finished().is_some_and(|old| old.spec.exposure == Exposure::Relayed);
    !has_relays && exposure::candidates(inputs, tried).contains(&(Exposure::NodePort, None))
}

fn may_shrink(spec: &SeedSpec, inputs: &Inputs, tried: &Tried) -> bool {
    !tried.is_quota_tight && (spec.replicas > replicas::fewest(inputs) || spec.spread.is_some())
}

const CANNOT_START: &str = "the seed cannot start";

/// What to tell the user of a failure after which the run goes on.
pub fn remark(spec: &SeedSpec, failure: &Failure) -> Option<String> {
    let message = &failure.problem.message;
    match failure.fault {
        Fault::NoStream | Fault::RelayCarrier(_) => None,
        _ if failure.refusal() == Some(Refusal::OverQuota) && spec.replicas > 1 => None,
        Fault::Refused(_) => None,
        Fault::Storage => Some(format!("Giving up {} storage: {message}", spec.medium())),
        Fault::NoGrowth => Some("The StorageClass does not let a claim grow, so the seed moves to larger ones".into()),
        Fault::Exposure(_) | Fault::Unadmitted => Some(format!("Giving up {}: {message}", spec.exposure)),
        Fault::TooLarge | Fault::UploadBroke => {
            Some(format!("A large request failed ({message}); going on with smaller chunks"))
        }
        _ => Some(format!("{}; looking further", failure.clone().about(CANNOT_START).problem.message)),
    }
}
