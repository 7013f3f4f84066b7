//! What the facts alone rule out, or are worth a warning.

use super::resolve;
use crate::chunks::transport;
use crate::keep;
use crate::model::{
    Command, Component, Inputs, NamespaceState, Node, OtherSeed, POD_SECURITY, Probe, Purpose, Seed, SeedSpec,
    Selection, Via,
};
use crate::placement::Tried;
use crate::pods::pulls;
use crate::recovery::outdated_record;
use crate::storage::{self, Choice};
use k8s_openapi::api::core::v1::ResourceQuota;
use ociseed_base::Problem;
use ociseed_images::Summary;
use ociseed_kube::quantity::thousandths;
use ociseed_kube::{Kind, Metadata};
use ociseed_node::runtime::Runtime;
use ociseed_registry::manifest::Platform;
use std::collections::BTreeSet;

pub const OTHER_PORT: &str = "image names contain the port, so choose a free one with --port";

/// What is in the way of any spec.
pub fn problems(inputs: &Inputs) -> Vec<Problem> {
    let Inputs { options, facts, .. } = inputs;
    let is_changing = options.has_sources() || options.is_lasting();
    let purposes = [
        (Purpose::Always, true),
        (Purpose::NewNamespace, is_changing && facts.lacks_namespace()),
        (Purpose::Probe, options.probe != Probe::None || options.load().is_some()),
        (Purpose::Relays, options.load().is_some_and(|load| load.keeps)),
        (Purpose::Stream, is_changing && transport::chosen(inputs) == Some(Via::Stream)),
        // Even a seed that leaves its volumes must be able to remove them.
        (Purpose::Claims, is_changing && inputs.running.spec().is_some_and(SeedSpec::has_volumes)),
        (Purpose::Volumes, is_changing && inputs.running.spec().is_some_and(|old| old.folders().is_some())),
    ];
    let purposes = Vec::from_iter(purposes.into_iter().filter_map(|(purpose, is_needed)| is_needed.then_some(purpose)));
    // Replicas with no record at all may be a seed that somebody else has applied.
    let has_replicas = inputs.running.record.is_none() && inputs.running.pods_of(Component::Registry).next().is_some();
    let would_replace =
        options.load().is_some_and(|load| load.has_sources) && (inputs.running.finished().is_some() || has_replicas);
    let all = [
        (inputs.running.is_unrecorded() && !options.is_lasting()).then(|| outdated_record(&options.seed)),
        would_replace.then(|| never_replaces(&options.seed)),
        facts.rights.problem(&purposes, &options.seed.namespace),
        port_clash(&facts.other_seeds, resolve::port(inputs)),
        wrong_platforms(&judged_images(inputs), facts.known_nodes())
            .filter(|_| !options.any_platform && (options.has_sources() || !options.is_lasting())),
        keep::lack_of_room(inputs),
        options.load().and_then(|own| objection(facts.nodes.as_deref(), &own.nodes, &options.seed)),
    ];
    all.into_iter().flatten().collect()
}

pub fn warnings(inputs: &Inputs) -> Vec<String> {
    let (options, nodes) = (&inputs.options, inputs.facts.known_nodes());
    let platforms = linux_platforms(nodes);
    let mut warnings = Vec::new();
    for image in
        runnable(&inputs.content.images).filter(|image| nodes.iter().any(|node| image.runs_on(&node.platform())))
    {
        let lacking = list(platforms.iter().filter(|platform| !image.runs_on(platform)));
        warnings.extend((!lacking.is_empty()).then(|| format!("{} has nothing for the {lacking} nodes", image.name)));
    }
    if options.settings.storage_size.is_some()
        && !matches!(storage::choose(inputs, &Tried::default()), Ok(Choice::Class(_)))
    {
        warnings.push("--storage-size applies only to the claims of a StorageClass, and the seed has none".into());
    }
    warnings.extend(plain_http_advice(nodes, resolve::port(inputs)).filter(|_| options.settings.mirror.is_none()));
    if let (Some(level), NamespaceState::Present(existing)) =
        (&options.settings.policy.pod_security, &inputs.facts.namespace)
        && existing.label(POD_SECURITY) != Some(level)
    {
        warnings.push(format!("the namespace {} exists, so --pod-security is not applied to it", existing.name()));
    }
    warnings
}

/// `add` and `rm` are not held up by what the seed has already.
fn judged_images(inputs: &Inputs) -> Vec<Summary> {
    let is_same = inputs.running.spec().is_some_and(|old| old.index.as_ref() == Some(&inputs.content.index));
    let old = BTreeSet::from_iter(inputs.running.images.iter().flatten().map(|image| &image.digest));
    let is_judged = |image: &&Summary| {
        !matches!(inputs.options.command, Command::Change(_)) || !(is_same || old.contains(&image.digest))
    };
    inputs.content.images.iter().filter(is_judged).cloned().collect()
}

fn linux_platforms(nodes: &[Node]) -> BTreeSet<Platform> {
    nodes.iter().filter(|node| node.os == "linux").map(Node::platform).collect()
}

fn runnable(images: &[Summary]) -> impl Iterator<Item = &Summary> {
    images.iter().filter(|image| !image.platforms.is_empty() && image.alias_of.is_none())
}

fn list(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn wrong_platforms(images: &[Summary], nodes: &[Node]) -> Option<Problem> {
    let (linux, all) = (linux_platforms(nodes), BTreeSet::from_iter(nodes.iter().map(Node::platform)));
    let useless = runnable(images).filter(|image| !linux.is_empty() && !all.iter().any(|own| image.runs_on(own)));
    let problem = Problem::new(format!("the nodes are {}, and cannot run these images:", list(&linux)))
        .details(useless.map(|image| format!("{} has only {}", image.name, list(&image.platforms))))
        .hint("export the images for the nodes' platform, or pass --any-platform to seed them all the same");
    (!problem.details.is_empty()).then_some(problem)
}

/// CRI-O refuses plain HTTP from 1.35, unless the node already has an entry that only a pull can show.
pub fn plain_http_advice(nodes: &[Node], port: u16) -> Option<String> {
    let refuses =
        |node: &&Node| Runtime::of(&node.runtime) == Some(Runtime::Crio) && node.runtime_version() >= vec![1, 35];
    let Node { name, runtime, .. } = nodes.iter().find(refuses)?;
    let advice = pulls::how_to_allow_plain_http(port);
    Some(format!("{name} runs {runtime}, which refuses plain HTTP. Unless such nodes allow it for the seed, {advice}"))
}

/// The API server knows only of NodePorts, not of another seed's relays.
pub fn port_clash(others: &[OtherSeed], port: u16) -> Option<Problem> {
    let other = others.iter().find(|other| other.port == port)?;
    Some(Problem::new(format!("port {port} is already taken by the seed {}", other.seed)).hint(OTHER_PORT))
}

/// A dry run judges each object alone, so it cannot tell that they do not fit together.
pub fn object_quota(quotas: &[ResourceQuota], kind: Kind, needed: usize) -> Option<Problem> {
    let plural = kind.resource().plural;
    quotas.iter().find_map(|quota| {
        let status = quota.status.as_ref()?;
        let left = [plural.clone(), format!("count/{plural}")].into_iter().filter_map(|name| {
            let [hard, used] = [&status.hard, &status.used].map(|map| thousandths(&map.as_ref()?.get(&name)?.0));
            Some((hard? - used.unwrap_or(0)).max(0) / 1000)
        });
        let (name, left) = (quota.metadata.name(), left.min().filter(|left| *left < needed as i128)?);
        let message = format!("the quota {name} leaves room for {left} more {plural}, and the seed needs {needed}");
        Some(Problem::new(message).hint("raise the quota, or use --via stream, which needs two ConfigMaps"))
    })
}

fn never_replaces(seed: &Seed) -> Problem {
    let [load, add] = ["load", "add SOURCE…"].map(|words| seed.command(words));
    Problem::new(format!("the seed {seed} is already running, and `load` never replaces one")).hint(format!(
        "load its images with {load}, give it more with {add}, or use a second seed with --name and --port"
    ))
}

/// Why `selection` cannot be loaded.
fn objection(nodes: Option<&[Node]>, selection: &Selection, seed: &Seed) -> Option<Problem> {
    let Some(nodes) = nodes else {
        let is_named = !selection.names.is_empty() && selection.labels.0.is_empty();
        return (!is_named).then(|| Problem::new("you may not list nodes").hint("name those to load with --node"));
    };
    let unknown: Vec<&str> = selection
        .names
        .iter()
        .filter(|name| nodes.iter().all(|node| node.name != **name))
        .map(String::as_str)
        .collect();
    if !unknown.is_empty() {
        return Some(
            Problem::new(format!("there is no node {}", unknown.join(" or ")))
                .hint(format!("{} lists them", seed.kubectl("get nodes"))),
        );
    }
    nodes.iter().all(|node| !selection.includes(node)).then(|| Problem::new("no node matches --node and --selector"))
}
