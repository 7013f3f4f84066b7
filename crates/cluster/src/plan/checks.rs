//! What the survey alone rules out, or is worth a warning.

use crate::chunks::transport;
use crate::keep;
use crate::model::{
    Command, Component, Content, NamespaceState, Node, Observed, OtherSeed, POD_SECURITY, Probe, Purpose, Request,
    Running, Seed, Selection, Settings, Storage, Via,
};
use crate::placement::Tried;
use crate::pods::pulls;
use crate::recovery::outdated_record;
use crate::storage::{self, Choice};
use ociseed_base::Problem;
use ociseed_images::Summary;
use ociseed_kube::Metadata;
use ociseed_node::runtime::Runtime;
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Platform;
use std::collections::BTreeSet;

pub const OTHER_PORT: &str = "image names contain the port, so choose a free one with --port";

/// What is in the way of any spec.
pub fn problems(request: &Request, content: &Content, observed: &Observed) -> Vec<Problem> {
    let Request { seed, command, .. } = request;
    let running = &observed.running;
    let settings = request.settings(running.finished_spec());
    let mut problems = Vec::new();
    if running.is_unrecorded() && !command.is_lasting() {
        problems.push(outdated_record(seed));
    }
    // Replicas with no record at all may be a seed that somebody else has applied.
    let has_replicas = running.record.is_none() && running.pods_of(Component::Registry).next().is_some();
    if command.load().is_some_and(|load| load.has_sources) && (running.finished().is_some() || has_replicas) {
        problems.push(load_never_replaces(seed));
    }
    problems.extend(observed.rights.problem(&needed_rights(request, &settings, observed), &seed.namespace));
    problems.extend(port_clash(&observed.other_seeds, settings.port_beside(running.spec())));
    if !request.any_platform && !command.restores() {
        problems.extend(wrong_platforms(&images_to_judge(command, content, running), observed.known_nodes()));
    }
    if !content.images.is_empty()
        && let Some(keep) = keep::plan(request, &content.images, running)
    {
        problems.extend(keep::lack_of_room(&keep, observed));
    }
    if let Some(load) = command.load() {
        problems.extend(why_not_loadable(&load.nodes, observed, seed));
    }
    problems
}

fn needed_rights(request: &Request, settings: &Settings, observed: &Observed) -> Vec<Purpose> {
    let command = &request.command;
    let mut purposes = vec![Purpose::Always];
    if request.probe != Probe::None || command.load().is_some() {
        purposes.push(Purpose::Probe);
    }
    if command.only_pulls() {
        return purposes;
    }
    if observed.lacks_namespace() {
        purposes.push(Purpose::NewNamespace);
    }
    if command.load().is_some_and(|load| load.keeps) {
        purposes.push(Purpose::Relays);
    }
    if transport::chosen(command, settings, &observed.running) == Some(Via::Stream) {
        purposes.push(Purpose::Stream);
    }
    // Even a seed that leaves its volumes must be able to remove them.
    match observed.running.spec().map(|old| &old.storage) {
        Some(Storage::Node(_)) => purposes.extend([Purpose::Claims, Purpose::Volumes]),
        Some(Storage::Class(_)) => purposes.push(Purpose::Claims),
        _ => {}
    }
    purposes
}

pub fn warnings(request: &Request, content: &Content, observed: &Observed) -> Vec<String> {
    let settings = request.settings(observed.running.finished_spec());
    let nodes = observed.known_nodes();
    let platforms = linux_platforms(nodes);
    let mut warnings = Vec::new();
    for image in content.images.iter().filter(|image| is_runnable(image)) {
        let missing = list(platforms.iter().filter(|platform| !image.runs_on(platform)));
        if !missing.is_empty() && nodes.iter().any(|node| image.runs_on(&node.platform())) {
            warnings.push(format!("{} has nothing for the {missing} nodes", image.name));
        }
    }
    let has_claims = matches!(storage::choose(request, &settings, observed, &Tried::default()), Ok(Choice::Class(_)));
    if request.flags.storage_size.is_some() && !has_claims {
        warnings.push("--storage-size applies only to the claims of a StorageClass, and the seed has none".into());
    }
    if settings.mirror.is_none() {
        warnings.extend(plain_http_advice(nodes, settings.port_beside(observed.running.spec())));
    }
    if let Some(level) = &settings.policy.pod_security
        && let NamespaceState::Present(existing) = &observed.namespace
        && existing.label(POD_SECURITY) != Some(level)
    {
        warnings.push(format!("the namespace {} exists, so --pod-security is not applied to it", existing.name()));
    }
    warnings
}

/// `add` and `rm` are not held up by what the seed has already.
fn images_to_judge<'a>(command: &Command, content: &'a Content, running: &Running) -> Vec<&'a Summary> {
    let mut images: Vec<&Summary> = content.images.iter().filter(|image| is_runnable(image)).collect();
    if command.is_edit() {
        let has_same_index = running.spec().is_some_and(|old| old.catalog.index.as_ref() == Some(&content.index));
        let old_digests: BTreeSet<&Digest> = running.images.iter().flatten().map(|image| &image.digest).collect();
        images.retain(|image| !has_same_index && !old_digests.contains(&image.digest));
    }
    images
}

fn linux_platforms(nodes: &[Node]) -> BTreeSet<Platform> {
    nodes.iter().filter(|node| node.os == "linux").map(Node::platform).collect()
}

fn is_runnable(image: &Summary) -> bool {
    !image.platforms.is_empty() && image.alias_of.is_none()
}

fn list(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn wrong_platforms(images: &[&Summary], nodes: &[Node]) -> Option<Problem> {
    let linux = linux_platforms(nodes);
    if linux.is_empty() {
        return None;
    }
    let platforms: BTreeSet<Platform> = nodes.iter().map(Node::platform).collect();
    let useless = images.iter().filter(|image| !platforms.iter().any(|platform| image.runs_on(platform)));
    Problem::new(format!("the nodes are {}, and cannot run these images:", list(&linux)))
        .details(useless.map(|image| format!("{} has only {}", image.name, list(&image.platforms))))
        .hint("export the images for the nodes' platform, or pass --any-platform to seed them all the same")
        .if_it_has_details()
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

fn load_never_replaces(seed: &Seed) -> Problem {
    let [load, add] = ["load", "add SOURCE…"].map(|words| seed.command(words));
    Problem::new(format!("the seed {seed} is already running, and `load` never replaces one")).hint(format!(
        "load its images with {load}, give it more with {add}, or use a second seed with --name and --port"
    ))
}

fn why_not_loadable(selection: &Selection, observed: &Observed, seed: &Seed) -> Option<Problem> {
    let Some(nodes) = &observed.nodes else {
        if selection.names.is_empty() || !selection.labels.0.is_empty() {
            return Some(Problem::new("you may not list nodes").hint("name those to load with --node"));
        }
        return None;
    };
    let unknown: Vec<&str> = selection.names.iter().map(String::as_str).filter(|name| observed.is_gone(name)).collect();
    if !unknown.is_empty() {
        let problem = Problem::new(format!("there is no node {}", unknown.join(" or ")));
        return Some(problem.hint(format!("{} lists them", seed.kubectl("get nodes"))));
    }
    if !nodes.iter().any(|node| selection.includes(node)) {
        return Some(Problem::new("no node matches --node and --selector"));
    }
    None
}
