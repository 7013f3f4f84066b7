//! What was asked, over what is running, given the facts.

use super::tried::Tried;
use super::{exposure, mirror, placement, relays, transport};
use crate::cluster::k8s::PodState;
use crate::cluster::model::options::{DEFAULT_PORT, Selection};
use crate::cluster::model::spec::{InjectorIds, Placement, VERSION, cluster_ip};
use crate::cluster::model::{Exposure, Failure, Fault, Inputs, OwnPod, SeedSpec};
use crate::injectors::Injectors;
use crate::problem::Problem;

/// The best spec that `tried` does not rule out. It has no chunks yet, since those take packing.
pub fn resolve(inputs: &Inputs, tried: &Tried) -> Result<SeedSpec, Problem> {
    let (options, old, mirror) = (&inputs.options, inputs.running.spec(), mirror::asked(inputs));
    if let Some(old) = old.filter(|_| options.load.as_ref().is_some_and(|load| !load.has_sources)) {
        // A load from the running seed decides only on its own pods and its mirror.
        return Ok(SeedSpec {
            service_ip: inputs.running.service.as_ref().and_then(cluster_ip),
            relays: mirror.as_ref().map(|_| relays::groups(inputs, tried, &old.placement)),
            mirror,
            injectors: inputs.injectors.clone(),
            policy: options.policy.clone(),
            leaves_uid_open: inputs.facts.is_openshift,
            ..old.clone()
        });
    }
    let (via, (exposure, placement)) = (transport::choose(inputs, tried)?, expose_and_place(inputs, tried)?);
    let needs_relays = exposure != Exposure::NodePort || mirror.is_some();
    Ok(SeedSpec {
        seed: options.seed.clone(),
        version: VERSION,
        via,
        is_via_chosen: transport::chosen(inputs).is_some(),
        has_small_chunks: tried.full_chunks || old.is_some_and(|old| old.has_small_chunks),
        chunks: None,
        index: Some(inputs.content.index.clone()),
        names: Some(inputs.content.images.iter().map(|image| image.name.clone()).collect()),
        exposure,
        port: port(inputs),
        service_ip: None,
        relays: needs_relays.then(|| relays::groups(inputs, tried, &placement)),
        placement,
        mirror,
        injectors: inputs.injectors.clone(),
        policy: options.policy.clone(),
        leaves_uid_open: inputs.facts.is_openshift,
    })
}

/// Image names contain it, so a running seed keeps its own.
pub fn port(inputs: &Inputs) -> u16 {
    inputs.options.port.or(inputs.running.spec().map(|old| old.port)).unwrap_or(DEFAULT_PORT)
}

pub fn injector_ids(injectors: &Injectors) -> InjectorIds {
    injectors.0.iter().map(|(arch, injector)| (*arch, injector.digest().hex()[..12].into())).collect()
}

fn expose_and_place(inputs: &Inputs, tried: &Tried) -> Result<(Exposure, Placement), Problem> {
    let mut failed = Vec::new();
    for (exposure, obstacle) in exposure::candidates(inputs, tried) {
        let is_pinned = exposure == Exposure::Pinned;
        let place = || match settled(inputs, tried).filter(|spec| spec.is_pinned() == is_pinned) {
            Some(spec) => Ok(spec.placement.clone()),
            None => placement::best(inputs, tried, is_pinned).map_err(|problem| Failure::new(Fault::NoPlace, problem)),
        };
        match obstacle.map_or_else(place, Err) {
            Ok(placement) => return Ok((exposure, placement)),
            Err(failure) => failed.push((exposure, failure)),
        }
    }
    Err(exposure::none_left(failed, inputs))
}

/// A spec whose placement is known to work, and is kept so that the pod stays where it is.
pub(super) fn settled<'a>(inputs: &'a Inputs, tried: &'a Tried) -> Option<&'a SeedSpec> {
    let running =
        inputs.running.spec().filter(|old| tried.failed_starts == 0 && may_stay(&old.placement, inputs, tried));
    tried.kept.as_ref().or(running)
}

/// Whether the running seed is on a live node, where these options allow it to be.
fn may_stay(placement: &Placement, inputs: &Inputs, tried: &Tried) -> bool {
    let options = &inputs.options;
    let (wanted, allowed) = (&options.nodes, &placement.allowed);
    let has_only_wanted_names =
        !allowed.names.is_empty() && allowed.names.iter().all(|name| wanted.names.contains(name));
    let is_dead = |name: &str| {
        tried.nodes.contains_key(name)
            || inputs.facts.known_nodes().iter().any(|node| node.name == name && node.is_down())
    };
    inputs.running.pod().is_some_and(|pod| pod.is_running() && !pod.node().is_some_and(is_dead))
        && inputs.injectors.contains_key(&placement.arch)
        && options.carrier.as_ref().is_none_or(|carrier| *carrier == placement.carrier)
        && options.arch.is_none_or(|arch| arch == placement.arch)
        && (options.pull_secrets.is_empty() || options.pull_secrets == placement.pull_secrets)
        && (*wanted == Selection::default()
            || (wanted.labels == allowed.labels && (wanted.names.is_empty() || has_only_wanted_names)))
}
