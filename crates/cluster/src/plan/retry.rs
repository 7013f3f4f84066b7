//! After a failed attempt: what to do otherwise, or the final error.

use super::location;
use crate::model::{Failure, Fault, Observed, Request, Result, Route, SeedSpec};
use crate::placement::{Location, Tried};

/// A fault of the whole cluster should not be tried on every one of its nodes.
const MAX_STARTS: usize = 8;
const CANNOT_START: &str = "the seed cannot start";

/// Adds what the `failure` of `spec` teaches to `tried`, or gives it back if no other spec would do better. Each call rules
/// something out, so the attempts come to an end.
pub fn learn(
    failure: Failure,
    spec: &SeedSpec,
    request: &Request,
    observed: &Observed,
    tried: &mut Tried,
) -> Result<()> {
    if matches!(failure.fault, Fault::Carrier | Fault::Node | Fault::SilentNode | Fault::Unschedulable { .. }) {
        let settled = location::settled(request, &spec.settings, observed, tried);
        let was_settled = settled.is_some_and(|settled| Location::of(settled).is_that_of(spec));
        // The cluster may have changed since that placement was chosen, so a fresh look may find the same node fit.
        let deserves_a_fresh_look =
            was_settled && matches!(failure.fault, Fault::Unschedulable { .. }) && spec.storage.folders().is_none();
        tried.kept = None;
        tried.failed_starts += 1;
        if tried.failed_starts >= MAX_STARTS {
            return Err(failure.about(CANNOT_START));
        }
        return if deserves_a_fresh_look { Ok(()) } else { rule_out_the_place(failure, spec, tried) };
    }

    tried.kept = Some(spec.clone());

    rule_out_a_choice(failure, spec, tried)
}

fn rule_out_the_place(failure: Failure, spec: &SeedSpec, tried: &mut Tried) -> Result<()> {
    let reason = *failure.problem.clone();
    match (&failure.fault, node_of(&failure, spec)) {
        (Fault::Carrier, Some(node)) => tried.carriers.insert((node, spec.placement.carrier.clone()), reason),
        (_, Some(node)) => tried.nodes.insert(node, reason),
        (Fault::Unschedulable { .. }, None) => tried.arches.insert(spec.placement.arch, reason),
        (_, None) => return Err(failure.about(CANNOT_START)),
    };
    Ok(())
}

/// For a failure that says nothing against the nodes of the replicas.
fn rule_out_a_choice(failure: Failure, spec: &SeedSpec, tried: &mut Tried) -> Result<()> {
    let reason = *failure.problem.clone();
    let has_small_chunks = tried.needs_small_chunks || spec.storage.has_small_chunks();
    match &failure.fault {
        Fault::RelayCarrier(carrier) if let Some(node) = node_of(&failure, spec) => {
            tried.carriers.insert((node, carrier.clone()), reason);
        }
        Fault::NoPodNetwork if !spec.is_pinned() => {
            let failure = Failure { fault: Fault::Exposure(None), ..failure.about(CANNOT_START) };
            tried.routes.insert(Route::NodePort, failure.clone());
            tried.routes.insert(Route::Relayed, failure);
        }
        Fault::Exposure(_) | Fault::Unadmitted => {
            tried.routes.insert(spec.route(), failure);
        }
        Fault::Storage if !tried.media.contains_key(&spec.storage.medium()) => {
            tried.media.insert(spec.storage.medium(), reason);
        }
        Fault::NoGrowth if !tried.cannot_grow => tried.cannot_grow = true,
        Fault::NoStream if tried.stream.is_none() => tried.stream = Some(reason.message),
        Fault::TooLarge | Fault::UploadBroke if !has_small_chunks => tried.needs_small_chunks = true,
        Fault::TooLarge => {
            let failure = failure.about("a proxy in front of the API server refuses requests as large as the injector");
            return Err(
                failure.hint("raise its limit on request bodies to 1 MiB, or connect to the API server directly")
            );
        }
        Fault::NoPodNetwork | Fault::Pod => return Err(failure.about(CANNOT_START)),
        _ => return Err(failure),
    }
    Ok(())
}

fn node_of(failure: &Failure, spec: &SeedSpec) -> Option<String> {
    failure.node.clone().or(spec.placement.preferred.clone())
}

/// What to tell the user of a failure of the `failed` spec, after which the run goes on with `next`.
pub fn remark(failed: &SeedSpec, failure: &Failure, next: &SeedSpec) -> Option<String> {
    let reason = &failure.problem.message;
    match failure.fault {
        Fault::NoStream | Fault::RelayCarrier(_) | Fault::Refused(_) => None,
        Fault::Storage => Some(format!(
            "Cannot keep the images in {} ({reason}). Trying {}.",
            failed.storage.medium().description(),
            next.storage.medium().description()
        )),
        Fault::NoGrowth => Some("The StorageClass does not let a claim grow, so the seed moves to larger ones".into()),
        Fault::Exposure(_) | Fault::Unadmitted => Some(format!(
            "Cannot use {} ({reason}). Trying {}.",
            failed.route().description(),
            next.route().description()
        )),
        Fault::TooLarge | Fault::UploadBroke => {
            Some(format!("A large request failed ({reason}). Trying with smaller chunks."))
        }
        _ => Some(format!(
            "{}. Trying another node or carrier.",
            failure.clone().about("The seed cannot start").problem.message
        )),
    }
}
