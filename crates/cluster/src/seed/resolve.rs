//! What was asked, over what is running, given the facts.

use super::workloads;
use crate::access::{self, exposure};
use crate::chunks::transport;
use crate::model::{
    DEFAULT_PORT, Exposure, Failure, Fault, Inputs, Keep, Mirror, OwnPod, Placement, Purpose, Record, Result,
    Safeguard, SeedSpec, Selection, Settings, Storage, StoredSettings, Via, cluster_ip,
};
use crate::placement::{self, Tried, limits, replicas};
use crate::storage::{self, Choice};
use crate::{keep, mirror, pods, safeguards};
use ociseed_base::Problem;
use ociseed_images::Summary;
use ociseed_kube::PodState;
use std::collections::BTreeMap;

/// The best spec that `tried` does not rule out. It has no chunks yet, since those take packing.
pub fn resolve(inputs: &Inputs, tried: &Tried) -> Result<SeedSpec, Problem> {
    let (options, old, mirror) = (&inputs.options, inputs.running.spec(), mirror::asked(inputs));
    if let Some(old) = inputs.running.record.as_ref().filter(|_| !options.has_sources() && !options.is_lasting()) {
        return Ok(for_a_load_from(old, inputs, tried, mirror));
    }
    let via = transport::choose(inputs, tried)?;
    let (exposure, mut placement) = expose_and_place(inputs, tried, via)?;
    let is_pinned = exposure == Exposure::Pinned;
    let storage = match (via == Via::Stream).then(|| storage::choose(inputs, tried)).transpose()? {
        None => None,
        Some(Choice::Temporary) => Some(Storage::Temporary),
        Some(Choice::Class(class)) => Some(Storage::Class(storage::class_claims(inputs, tried, class))),
        Some(Choice::Node(path)) => {
            let wanted = replicas::aimed_at(inputs, tried, via);
            let folders = storage::folders(inputs, tried, &placement, is_pinned, path, wanted);
            if folders.sets.is_empty() {
                return Err(placement::no_node(inputs, placement::ranked(inputs, tried, is_pinned).1));
            }
            placement = storage::place_on(&folders, inputs, is_pinned, placement);
            Some(Storage::Node(folders))
        }
    };
    let kept = old.filter(|_| !options.has_sources());
    let needs_relays = exposure != Exposure::NodePort || mirror.is_some();
    let spec = SeedSpec {
        seed: options.seed.clone(),
        id: inputs.id().into(),
        settings: inputs.settings(),
        via,
        has_small_chunks: tried.full_chunks || old.is_some_and(|old| old.has_small_chunks),
        chunks: kept.filter(|_| via != Via::Stream).and_then(|old| old.chunks.clone()),
        index: Some(inputs.content.index.clone()),
        added: kept.map_or_else(|| generations(inputs), |old| old.added.clone()),
        last_add: inputs.content.last_add.clone(),
        names: kept.map_or(Some(inputs.content.images.iter().map(|image| image.name.clone()).collect()), |old| {
            old.names.clone()
        }),
        exposure,
        port: port(inputs),
        service_ip: inputs.running.service.as_ref().and_then(cluster_ip),
        replicas: match &storage {
            Some(Storage::Node(folders)) => folders.hosts().count() as u32,
            _ => replicas::choose(inputs, tried, via, &placement, is_pinned),
        },
        storage,
        admission: None,
        deployment_suffix: String::new(),
        spread: None,
        generation: replicas::generation(inputs),
        // A lower limit is not worth a new pod.
        memory_mib: limits::memory_for_blobs(inputs.content.blob_sizes.len()).max(old.map_or(0, |old| old.memory_mib)),
        may_have_budget: inputs.facts.rights.allow(Purpose::Budget),
        has_plain_budget: safeguards::is_too_old_for_a_full_budget(&inputs.facts),
        port_reservation: Safeguard::Untried,
        drain_hold: Safeguard::Untried,
        may_have_network_policy: inputs.facts.rights.allow(Purpose::NetworkPolicy),
        has_one_node: match &inputs.facts.nodes {
            Some(nodes) => nodes.iter().filter(|node| node.os == "linux").count() == 1,
            None => old.is_some_and(|old| old.has_one_node),
        },
        prefers_own_node: replicas::prefers_own_node(inputs, via),
        keep: keep(inputs),
        relays: needs_relays.then(|| access::groups(inputs, tried, &placement)),
        placement,
        mirror,
        injectors: inputs.injectors.clone(),
        leaves_uid_open: inputs.facts.is_openshift,
        is_rendered: false,
    };
    Ok(SeedSpec {
        generation: generation_for_the_settings(&spec, inputs),
        port_reservation: safeguards::port::plan(&spec, inputs),
        drain_hold: safeguards::drain::plan(&spec, inputs),
        admission: Some(access::admission::admission(&spec, inputs)),
        spread: replicas::spread(&spec, inputs, tried),
        ..spec
    })
}

/// A stream's replicas store its settings. Other ones need a new generation, so that a replica which is away takes them
/// up later, and so that a record from before them can be told to be outdated.
fn generation_for_the_settings(spec: &SeedSpec, inputs: &Inputs) -> u64 {
    let Some(old) = inputs.running.finished().filter(|old| old.spec.via == Via::Stream) else { return spec.generation };
    if old.is_current() && StoredSettings::of(&old.spec) == StoredSettings::of(spec) {
        return spec.generation;
    }
    spec.generation.max(old.spec.generation.saturating_add(1))
}

/// A load from the running seed decides only on its own pods and its mirror.
fn for_a_load_from(old: &Record, inputs: &Inputs, tried: &Tried, mirror: Option<Mirror>) -> SeedSpec {
    let mut spec = SeedSpec {
        settings: Settings { policy: inputs.options.settings.policy.clone(), ..old.spec.settings.clone() },
        service_ip: inputs.running.service.as_ref().and_then(cluster_ip),
        relays: mirror.as_ref().map(|_| access::groups(inputs, tried, &old.spec.placement)),
        mirror,
        injectors: inputs.injectors.clone(),
        leaves_uid_open: inputs.facts.is_openshift,
        ..old.spec.clone()
    };
    // More replicas must be like those that run, and must find a record to follow.
    if !old.is_of_an_earlier_release() && old.spec.injectors == spec.injectors {
        spec.prefers_own_node |= replicas::prefers_own_node(inputs, spec.via);
        spec.spread = replicas::spread(&spec, inputs, tried);
    }
    spec
}

/// For a spec that has its chunks. New pods start beside the old ones, so their Deployment needs another name.
pub fn with_deployment_name(spec: SeedSpec, inputs: &Inputs) -> SeedSpec {
    let deployment_suffix = match inputs.running.finished().filter(|old| !old.spec.has_volumes() && !spec.has_volumes())
    {
        Some(old) if old.revision == workloads::revision(&spec) => old.spec.deployment_suffix.clone(),
        Some(old) => pods::free_suffix(&spec.id, &[&old.spec.deployment_suffix]),
        None => String::new(),
    };
    SeedSpec { deployment_suffix, ..spec }
}

/// For each image, the generation since which its name has stood for it.
fn generations(inputs: &Inputs) -> Vec<u64> {
    let (old, now) = (inputs.running.finished().map(|old| &old.spec), replicas::generation(inputs));
    let before = old.map(SeedSpec::generations).unwrap_or_default();
    let digests = BTreeMap::from_iter(inputs.running.images.iter().flatten().map(|image| (&image.name, &image.digest)));
    let generation = |image: &Summary| {
        let has_moved = digests.get(&image.name).is_some_and(|old| **old != image.digest);
        let known = if has_moved { None } else { before.get(image.name.as_str()) };
        // An image that has just been superseded is as old as its tag was.
        let of_its_tag = || before.get(image.superseded_name()?.as_str());
        known.or_else(of_its_tag).copied().unwrap_or(now)
    };
    inputs.content.images.iter().map(generation).collect()
}

/// What `load --keep` has asked for stays until `down`.
fn keep(inputs: &Inputs) -> Option<Keep> {
    let old = inputs.running.finished().and_then(|old| old.spec.keep.as_ref());
    let asked = inputs.options.load().filter(|load| load.keeps).map(|load| &load.nodes);
    let nodes = asked.or(old.map(|old| &old.nodes))?.clone();
    if inputs.content.images.is_empty() {
        return old.cloned();
    }
    let counts = inputs.injectors.keys().map(|arch| (*arch, keep::shares(&inputs.content.images, *arch).len()));
    Some(Keep { nodes, pods: counts.filter(|(_, count)| *count > 0).collect() })
}

/// Image names contain it, so a running seed keeps its own.
pub fn port(inputs: &Inputs) -> u16 {
    inputs.options.settings.port.or(inputs.running.spec().map(|old| old.port)).unwrap_or(DEFAULT_PORT)
}

fn expose_and_place(inputs: &Inputs, tried: &Tried, via: Via) -> Result<(Exposure, Placement), Problem> {
    let mut failed = Vec::new();
    for (exposure, obstacle) in exposure::candidates(inputs, tried) {
        let is_pinned = exposure == Exposure::Pinned;
        let place = || {
            let wanted = replicas::aimed_at(inputs, tried, via);
            let fitting = |placement| placement::room(inputs, tried, placement, is_pinned).clamp(1, wanted);
            let best = placement::best(inputs, tried, is_pinned, wanted);
            // Where no node is fit, a repair goes on with those that have the folders, and then says what they wait for.
            let waiting = inputs.running.finished().map(|old| &old.spec).filter(|old| {
                old.folders().is_some()
                    && old.is_pinned() == is_pinned
                    && via == Via::Stream
                    && tried.failed_starts == 0
            });
            // The pods stay where they are, unless more replicas would fit elsewhere.
            match settled(inputs, tried).filter(|spec| spec.is_pinned() == is_pinned).map(|spec| &spec.placement) {
                Some(own) if !best.as_ref().is_ok_and(|best| fitting(best) > fitting(own)) => Ok(own.clone()),
                _ => best.clone().or_else(|problem| {
                    waiting
                        .filter(|_| !inputs.options.has_sources())
                        .map(|old| old.placement.clone())
                        .ok_or(Failure::new(Fault::NoPlace, problem))
                }),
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
    let (wanted, allowed) = (&options.settings.nodes, &placement.allowed);
    let has_only_wanted_names =
        !allowed.names.is_empty() && allowed.names.iter().all(|name| wanted.names.contains(name));
    let is_dead = |name: &str| {
        tried.nodes.contains_key(name)
            || inputs.facts.known_nodes().iter().any(|node| node.name == name && node.is_down())
    };
    // A reconstructed placement lacks the taints and the like.
    !inputs.running.is_unrecorded()
        && inputs.running.pod().is_some_and(|pod| pod.is_running() && !pod.node().is_some_and(is_dead))
        && inputs.injectors.contains_key(&placement.arch)
        && options.settings.carrier.as_ref().is_none_or(|carrier| *carrier == placement.carrier)
        && options.settings.arch.is_none_or(|arch| arch == placement.arch)
        && (options.settings.pull_secrets.is_empty() || options.settings.pull_secrets == placement.pull_secrets)
        && (*wanted == Selection::default()
            || (wanted.labels == allowed.labels && (wanted.names.is_empty() || has_only_wanted_names)))
}
