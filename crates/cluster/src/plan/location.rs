//! Chooses the route and the nodes together, since a route rules some nodes out.

use crate::access::{Routes, routes};
use crate::model::{
    Failure, Fault, Node, Observed, OwnPod, Placement, Request, Route, Saving, SeedSpec, Selection, Settings, Via,
};
use crate::placement::{Location, Placer, Tried};
use ociseed_base::Problem;
use ociseed_kube::PodState;

/// The first route that is open, and that some node can take.
pub fn choose(
    request: &Request,
    settings: &Settings,
    placer: &Placer,
    via: Via,
    replicas: u32,
    saving: Saving,
) -> Result<Location, Problem> {
    let Placer { observed, tried, .. } = placer;
    let Routes(mut routes) = Routes::new(request, settings, observed, tried);
    // A running seed does not give up its relays for a quota, since any pod can read the images through a NodePort.
    let has_relays = observed.running.finished_spec().is_some_and(|old| old.route() != Route::NodePort);
    if saving >= Saving::Relays && !has_relays {
        routes.sort_by_key(|(route, _)| *route != Route::NodePort);
    }

    let mut failed = Vec::new();
    for (route, obstacle) in routes {
        if let Some(failure) = obstacle {
            failed.push((route, failure));
            continue;
        }
        let problem = match on_route(route, settled(request, settings, observed, tried), placer, replicas) {
            Ok(location) => return Ok(location),
            Err(problem) => problem,
        };
        // Where no node is fit, a repair goes on with those that have the folders, and then says what they wait for.
        if let Some(old) = observed.running.finished_spec()
            && old.storage.folders().is_some()
            && !request.command.has_sources()
            && via == Via::Stream
            && tried.failed_starts == 0
            && let Some(location) = reused(old, route)
        {
            return Ok(location);
        }
        failed.push((route, Failure::new(Fault::NoPlace, problem)));
    }
    Err(routes::none_left(failed, &request.seed, settings.expose, observed))
}

/// The pods of `settled` stay where they are, unless more replicas would fit elsewhere.
fn on_route(route: Route, settled: Option<&SeedSpec>, placer: &Placer, replicas: u32) -> Result<Location, Problem> {
    let best = placer.best(route, replicas);
    let Some(present) = settled.and_then(|spec| reused(spec, route)) else { return best };
    let fitting = |location: &Location| placer.room(location).clamp(1, replicas);
    match best {
        Ok(best) if fitting(&best) > fitting(&present) => Ok(best),
        Ok(best) if fitting(&best) == replicas && has_a_pod_without_its_carrier(placer.observed) => Ok(best),
        _ => Ok(present),
    }
}

/// The scheduler has put it on a node that has joined since, and the pod stays there for as long as its template allows that.
fn has_a_pod_without_its_carrier(observed: &Observed) -> bool {
    observed.running.replicas().any(|pod| {
        let node = pod.node().and_then(|name| observed.node(name));
        pod.phase() == Some("Pending") && node.is_some_and(|node| !node.holds(pod.carrier()))
    })
}

/// `None` if `route` needs another network than the pods of `spec` are on.
fn reused(spec: &SeedSpec, route: Route) -> Option<Location> {
    if spec.is_pinned() != (route == Route::Pinned) {
        return None;
    }
    Some(Location { route, ..Location::of(spec) })
}

/// A spec whose placement is known to work, and is kept so that the pods stay where they are.
pub fn settled<'a>(
    request: &Request,
    settings: &Settings,
    observed: &'a Observed,
    tried: &'a Tried,
) -> Option<&'a SeedSpec> {
    if tried.kept.is_some() {
        return tried.kept.as_ref();
    }
    let old = observed.running.spec()?;
    // A reconstructed placement lacks the taints and the like.
    let may_stay = tried.failed_starts == 0
        && !observed.running.is_unrecorded()
        && runs_on_a_live_node(observed, tried)
        && request.injectors.0.contains_key(&old.placement.arch)
        && is_allowed_by(settings, &old.placement);
    may_stay.then_some(old)
}

fn runs_on_a_live_node(observed: &Observed, tried: &Tried) -> bool {
    let is_dead = |name: &str| tried.nodes.contains_key(name) || observed.node(name).is_some_and(Node::is_down);
    observed.running.pod().is_some_and(|pod| pod.is_running() && !pod.node().is_some_and(is_dead))
}

fn is_allowed_by(settings: &Settings, placement: &Placement) -> bool {
    let (wanted, allowed) = (&settings.nodes, &placement.allowed);
    let has_only_wanted_names =
        !allowed.names.is_empty() && allowed.names.iter().all(|name| wanted.names.contains(name));
    let has_wanted_nodes = *wanted == Selection::default()
        || (wanted.labels == allowed.labels && (wanted.names.is_empty() || has_only_wanted_names));
    has_wanted_nodes
        && settings.carrier.as_ref().is_none_or(|carrier| *carrier == placement.carrier)
        && settings.arch.is_none_or(|arch| arch == placement.arch)
        && (settings.pull_secrets.is_empty() || settings.pull_secrets == placement.pull_secrets)
}
