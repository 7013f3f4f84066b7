//! What was asked, over what is running, given the facts.

use super::tried::Tried;
use super::{exposure, limits, mirror, placement, relays, replicas, transport};
use crate::cluster::k8s::PodState;
use crate::cluster::model::options::{DEFAULT_PORT, Expose, MirrorConfig, MirrorOptions, Selection, Via};
use crate::cluster::model::rights::Purpose;
use crate::cluster::model::spec::{Asked, InjectorIds, Keep, Placement, VERSION, cluster_ip};
use crate::cluster::model::{Exposure, Failure, Fault, Inputs, Ledger, Options, OwnPod, SeedSpec};
use crate::cluster::objects::keepers;
use crate::injectors::Injectors;
use crate::problem::Problem;

/// The best spec that `tried` does not rule out. It has no chunks yet, since those take packing.
pub fn resolve(inputs: &Inputs, tried: &Tried) -> Result<SeedSpec, Problem> {
    let (options, old, mirror) = (&inputs.options, inputs.running.spec(), mirror::asked(inputs));
    if let Some(old) = old.filter(|_| options.load.as_ref().is_some_and(|load| !load.has_sources && !options.is_repair))
    {
        // A load from the running seed decides only on its own pods and its mirror.
        return Ok(SeedSpec {
            service_ip: inputs.running.service.as_ref().and_then(cluster_ip),
            relays: mirror.as_ref().map(|_| relays::groups(inputs, tried, &old.placement)),
            mirror,
            injectors: inputs.injectors.clone(),
            policy: options.policy.clone(),
            leaves_uid_open: inputs.facts.is_openshift,
            prefers_own_node: old.prefers_own_node
                || (old.generation > 0 && replicas::prefers_own_node(inputs, old.via)),
            ..old.clone()
        });
    }
    let via = transport::choose(inputs, tried)?;
    let (exposure, placement) = expose_and_place(inputs, tried, via)?;
    let repaired = old.filter(|_| options.is_repair);
    let still_streamed = old.filter(|old| options.is_change && (old.via, via) == (Via::Stream, Via::Stream));
    let needs_relays = exposure != Exposure::NodePort || mirror.is_some();
    Ok(SeedSpec {
        seed: options.seed.clone(),
        version: VERSION,
        via,
        is_via_chosen: repaired.or(still_streamed).map_or(transport::chosen(inputs).is_some(), |old| old.is_via_chosen),
        has_small_chunks: tried.full_chunks || old.is_some_and(|old| old.has_small_chunks),
        chunks: repaired.and_then(|old| old.chunks.clone()),
        index: Some(inputs.content.index.clone()),
        names: repaired.map_or(Some(inputs.content.images.iter().map(|image| image.name.clone()).collect()), |old| {
            old.names.clone()
        }),
        exposure,
        port: port(inputs),
        service_ip: inputs.running.service.as_ref().and_then(cluster_ip),
        replicas: replicas::choose(inputs, tried, via, &placement, exposure == Exposure::Pinned),
        generation: replicas::generation(inputs, via),
        // A lower limit is not worth a new pod.
        memory_mib: limits::memory_for_blobs(inputs.content.blob_sizes.len()).max(old.map_or(0, |old| old.memory_mib)),
        may_have_budget: inputs.facts.rights.allow(Purpose::Budget),
        prefers_own_node: replicas::prefers_own_node(inputs, via),
        keep: keep(inputs),
        asked: Asked {
            replicas: options.replicas,
            nodes: options.nodes.clone(),
            carrier: options.carrier.clone(),
            arch: options.arch,
        },
        relays: needs_relays.then(|| relays::groups(inputs, tried, &placement)),
        placement,
        mirror,
        injectors: inputs.injectors.clone(),
        policy: options.policy.clone(),
        leaves_uid_open: inputs.facts.is_openshift,
    })
}

/// The flags that would make the running seed again.
pub fn stored_options(old: &SeedSpec, ledger: Option<&Ledger>, given: &Options) -> Options {
    // Version 1 has its mirror only in the ledger.
    let of_ledger = ledger.filter(|_| old.version == 1).map(|ledger| {
        let unusual = ledger.nodes.values().find(|entry| entry.folder != entry.runtime.usual_folder());
        MirrorOptions { config: None, port: Some(ledger.port), folder: unusual.map(|entry| entry.folder.clone()) }
    });
    let mirror = old.mirror.as_ref().map(|own| MirrorOptions {
        config: own.is_manual.then_some(MirrorConfig::Manual),
        port: Some(own.port),
        folder: own.folder.clone(),
    });
    Options {
        via: Some(old.via),
        expose: old.exposure.flag(),
        port: Some(old.port),
        carrier: old.asked.carrier.clone(),
        arch: old.asked.arch,
        nodes: old.asked.nodes.clone(),
        replicas: given.replicas.or(old.asked.replicas),
        pull_secrets: old.placement.pull_secrets.clone(),
        policy: old.policy.clone(),
        mirror: given.mirror.clone().or(mirror).or(of_ledger),
        any_platform: true,
        is_repair: true,
        ..given.clone()
    }
}

/// For `add` and `rm`: the running seed's flags, but for those that are `given`.
pub fn changed_options(old: &SeedSpec, ledger: Option<&Ledger>, given: &Options) -> Options {
    let (mut stored, given) = (stored_options(old, ledger, &Options { mirror: None, ..given.clone() }), given.clone());
    let policy = &mut stored.policy;
    policy.labels.extend(given.policy.labels);
    policy.annotations.extend(given.policy.annotations);
    policy.requests.extend(given.policy.requests);
    policy.limits.extend(given.policy.limits);
    policy.priority_class = given.policy.priority_class.or(policy.priority_class.take());
    let mirror = match (given.mirror, stored.mirror) {
        (Some(new), Some(own)) => Some(MirrorOptions {
            config: new.config.or(own.config),
            port: new.port.or(own.port),
            folder: new.folder.or(own.folder),
        }),
        (new, own) => new.or(own),
    };
    Options {
        // A seed that `auto` has put into ConfigMaps may outgrow them.
        via: given.via.or(stored.via.filter(|via| old.is_via_chosen || *via == Via::Stream)),
        expose: if given.expose == Expose::Auto { stored.expose } else { given.expose },
        port: given.port.or(stored.port),
        carrier: given.carrier.or(stored.carrier),
        arch: given.arch.or(stored.arch),
        nodes: if given.nodes == Selection::default() { stored.nodes } else { given.nodes },
        pull_secrets: if given.pull_secrets.is_empty() { stored.pull_secrets } else { given.pull_secrets },
        mirror,
        any_platform: given.any_platform,
        is_repair: false,
        is_change: true,
        ..stored
    }
}

/// What `load --keep` has asked for stays until `down`.
fn keep(inputs: &Inputs) -> Option<Keep> {
    let old = inputs.running.finished().and_then(|old| old.spec.keep.as_ref());
    let asked = inputs.options.load.as_ref().filter(|load| load.keeps).map(|load| &load.nodes);
    let nodes = asked.or(old.map(|old| &old.nodes))?.clone();
    if inputs.content.images.is_empty() {
        return old.cloned();
    }
    let counts = inputs.injectors.keys().map(|arch| (*arch, keepers::shares(&inputs.content.images, *arch).len()));
    Some(Keep { nodes, pods: counts.filter(|(_, count)| *count > 0).collect() })
}

/// Image names contain it, so a running seed keeps its own.
pub fn port(inputs: &Inputs) -> u16 {
    inputs.options.port.or(inputs.running.spec().map(|old| old.port)).unwrap_or(DEFAULT_PORT)
}

pub fn injector_ids(injectors: &Injectors) -> InjectorIds {
    injectors.0.iter().map(|(arch, injector)| (*arch, injector.digest().hex()[..12].into())).collect()
}

fn expose_and_place(inputs: &Inputs, tried: &Tried, via: Via) -> Result<(Exposure, Placement), Problem> {
    let mut failed = Vec::new();
    for (exposure, obstacle) in exposure::candidates(inputs, tried) {
        let is_pinned = exposure == Exposure::Pinned;
        let place = || {
            let wanted = if tried.is_quota_tight { 1 } else { replicas::wanted(inputs, via) };
            let fitting = |placement| placement::room(inputs, tried, placement, is_pinned).clamp(1, wanted);
            let best = placement::best(inputs, tried, is_pinned, wanted);
            // The pods stay where they are, unless more replicas would fit elsewhere.
            match settled(inputs, tried).filter(|spec| spec.is_pinned() == is_pinned).map(|spec| &spec.placement) {
                Some(own) if !best.as_ref().is_ok_and(|best| fitting(best) > fitting(own)) => Ok(own.clone()),
                _ => best.clone().map_err(|problem| Failure::new(Fault::NoPlace, problem)),
            }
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
