//! Which nodes get a mirror's block. No I/O.

use super::manual;
use crate::model::{
    Command, DEFAULT_MIRROR_PORT, Entry, Ledger, Mirror, MirrorConfig, MirrorOptions, Node, Observed, Purpose, Result,
    Running, SeedSpec, Selection,
};
use crate::pods::short_hash;
use ociseed_base::Problem;
use ociseed_images::Summary;
use ociseed_node::runtime::{self, Runtime};
use ociseed_registry::name::{ImageName, Repository};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

pub const OTHER_PORT: &str = "choose another with --mirror-port";
pub const RELOAD_CRIO: &str = "CRI-O reads its registry files only when it is reloaded, which ociseed leaves to you: \
                               run `systemctl reload crio` on each node whenever the mirror has changed";
pub const APPLY_SETTINGS: &str = "apply the settings that `up --mirror-config manual` and `status` print";
pub const REMOVE_SETTINGS: &str =
    "take the mirror out of the nodes' settings yourself: whoever takes its port next can serve them images";

/// By node.
pub type Failures = BTreeMap<String, Problem>;

/// The mirror for a seed with these `images`. One that the running seed has keeps its port.
pub fn plan(asked: &MirrorOptions, command: &Command, images: &[Summary], observed: &Observed) -> Mirror {
    let old = observed.running.spec().and_then(|old| old.mirror.as_ref());
    let ledger = observed.running.ledger.as_ref();
    let old_port = ledger.map(|ledger| ledger.port).or(old.map(|old| old.port));
    let recorded_hosts = old.map(|old| &old.hosts).filter(|hosts| !hosts.is_empty());
    let hosts = match recorded_hosts.or(ledger.map(|ledger| &ledger.hosts)) {
        Some(hosts) if command.restores() => hosts.clone(),
        _ => runtime::hosts_of(images),
    };
    let is_manual = asked.config == Some(MirrorConfig::Manual);
    let has_crio = observed.known_nodes().iter().any(|node| Runtime::of(&node.runtime) == Some(Runtime::Crio));
    Mirror {
        port: asked.port.or(old_port).unwrap_or(DEFAULT_MIRROR_PORT),
        folder: asked.folder.clone(),
        hosts,
        is_manual,
        nodes: meant_nodes(command, observed),
        has_tls_on_loopback: !is_manual && has_crio,
    }
}

/// A `load` adds its own nodes to those that have the mirror, and no others.
fn meant_nodes(command: &Command, observed: &Observed) -> Selection {
    let everywhere = Selection::default();
    let old = match observed.running.finished_spec() {
        Some(SeedSpec { mirror: Some(mirror), .. }) => Some(mirror.nodes.clone()),
        Some(_) if observed.running.ledger.is_some() => Some(everywhere.clone()),
        _ => None,
    };
    match (command.load().map(|load| &load.nodes), old) {
        (Some(new), None) => new.clone(),
        (Some(new), Some(old)) if *new == old => old,
        (Some(new), Some(old)) if *new != everywhere && old != everywhere => {
            let either = observed.known_nodes().iter().filter(|node| new.includes(node) || old.includes(node));
            Selection { names: either.map(|node| node.name.clone()).collect(), ..everywhere }
        }
        (None, Some(old)) if command.continues() => old,
        _ => everywhere,
    }
}

/// The nodes that this run is to give the mirror.
pub fn targets<'a>(mirror: &Mirror, command: &Command, observed: &'a Observed) -> Vec<&'a Node> {
    let nodes = observed.known_nodes().iter();
    nodes.filter(|node| node.os == "linux" && command.is_for(node) && mirror.nodes.includes(node)).collect()
}

/// The ledger that a run will store if every relay starts. `None` without a mirror.
pub fn planned_ledger(spec: &SeedSpec, command: &Command, observed: &Observed) -> Option<Ledger> {
    let mirror = spec.mirror.as_ref()?;
    Some(ledger(spec, mirror, &targets(mirror, command, observed), &observed.running).0)
}

/// Those of `targets` that are to have the block, and why each other one is not.
pub fn ledger(spec: &SeedSpec, mirror: &Mirror, targets: &[&Node], running: &Running) -> (Ledger, Failures) {
    let mut ledger = Ledger {
        port: mirror.port,
        hosts: mirror.hosts.clone(),
        pull_secrets: spec.placement.pull_secrets.clone(),
        policy: spec.settings.policy.clone(),
        on_host_network: spec.is_pinned(),
        seed_port: Some(spec.port),
        is_manual: mirror.is_manual,
        has_authority: spec.has_tls_on_loopback(),
        ..Default::default()
    };
    if !mirror.is_manual && targets.iter().any(|node| Runtime::of(&node.runtime) == Some(Runtime::Crio)) {
        ledger.short_names = short_names(spec);
        let content = json!([ledger.port, ledger.seed_port, ledger.hosts, ledger.short_names, ledger.has_authority]);
        ledger.marker_host = Some(format!("{}.ociseed.invalid", short_hash(&content.to_string())));
    }
    let mut left_out = Failures::new();
    for node in targets {
        match entry(node, spec, mirror, running) {
            Ok(entry) => {
                let awaits_operator = entry.as_ref().is_none_or(|entry| entry.runtime == Runtime::Crio);
                if awaits_operator && !was_proved(&node.name, &ledger, running) {
                    ledger.unproved.insert(node.name.clone());
                }
                if let Some(mut entry) = entry {
                    entry.makes_folder = ledger.has_authority && entry.has_certs_beside();
                    ledger.nodes.insert(node.name.clone(), entry);
                }
            }
            Err(reason) => {
                left_out.insert(node.name.clone(), reason.explain(node));
            }
        }
    }
    (ledger, left_out)
}

fn short_names(spec: &SeedSpec) -> BTreeSet<String> {
    let mut short_names = BTreeSet::new();
    for name in spec.catalog.names.iter().flatten().filter_map(|name| ImageName::literal(name).ok()) {
        let repository = name.repository.to_string();
        let Some(path) = repository.strip_prefix("docker.io/") else { continue };
        for short in [path, path.strip_prefix("library/").unwrap_or(path)] {
            // A first part such as `a.b` would be taken for a host.
            if Repository::full(short).is_ok_and(|full| full == name.repository) {
                short_names.insert(short.into());
            }
        }
    }
    short_names
}

/// Why a node cannot be given the mirror.
#[derive(PartialEq)]
pub enum Unfit {
    NoRelay,
    UnknownRuntime,
    ReadOnly,
}

impl Unfit {
    pub fn explain(&self, node: &Node) -> Problem {
        match self {
            Self::NoRelay => Problem::new("the mirror's relay does not run there"),
            Self::UnknownRuntime => Problem::new(format!("{} cannot be given a mirror", node.runtime)),
            Self::ReadOnly => {
                Problem::new(format!("it runs {:?}, whose registry files are read-only", node.distribution))
                    .hint(manual::HINT)
            }
        }
    }
}

/// `None` for a manual mirror, which writes no files.
fn entry(node: &Node, spec: &SeedSpec, mirror: &Mirror, running: &Running) -> Result<Option<Entry>, Unfit> {
    let group = spec.relays.as_ref().and_then(|relays| relays.group_of(node)).ok_or(Unfit::NoRelay)?;
    let runtime = Runtime::of(&node.runtime).ok_or(Unfit::UnknownRuntime)?;
    if mirror.is_manual {
        return Ok(None);
    }
    let usual = runtime.usual_folder();
    let folder = match &mirror.folder {
        Some(named) => named,
        None if has_turned_out_to_use(usual, node, running) => usual,
        None => node.distribution.folder(runtime).ok_or(Unfit::ReadOnly)?,
    };
    Ok(Some(Entry {
        runtime,
        folder: folder.into(),
        makes_folder: false,
        arch: group.arch,
        carrier: group.carrier.clone(),
        is_distributions: mirror.folder.is_none() && folder != usual,
        needs_capabilities: false,
    }))
}

/// Whether an earlier run has found the registry files of `node` in `folder` without being told.
fn has_turned_out_to_use(folder: &str, node: &Node, running: &Running) -> bool {
    let had_no_flag =
        running.spec().is_some_and(|old| old.mirror.as_ref().is_none_or(|mirror| mirror.folder.is_none()));
    let old = running.ledger.as_ref().and_then(|ledger| ledger.nodes.get(&node.name));
    had_no_flag && old.is_some_and(|old| old.folder == folder)
}

/// Whether the running seed has given `node` the same settings, and has seen them work.
fn was_proved(node: &str, ledger: &Ledger, running: &Running) -> bool {
    let Some(old) = &running.ledger else { return false };
    let is_same = old.port == ledger.port
        && old.seed_port == ledger.seed_port
        && old.hosts == ledger.hosts
        && old.marker_host == ledger.marker_host
        && old.is_manual == ledger.is_manual;
    is_same && (old.is_manual || old.nodes.contains_key(node)) && !old.unproved.contains(node)
}

/// What the survey alone holds against `mirror`.
pub fn problems(spec: &SeedSpec, mirror: &Mirror, command: &Command, observed: &Observed) -> Vec<Problem> {
    let mut problems = Vec::new();
    problems.extend(observed.rights.problem(&[Purpose::Relays, Purpose::Probe, Purpose::Mirror], &spec.seed.namespace));
    let port = mirror.port;
    if port == spec.port || observed.other_seeds.iter().any(|other| other.port == port) {
        problems.push(Problem::new(format!("the mirror's port {port} is a seed's")).hint(OTHER_PORT));
    }

    if command.load().is_some() && !mirror.is_manual {
        problems.extend(unloaded(spec, command, observed));
    }

    let mut has_a_fit_node = false;
    let mut read_only = Vec::new();
    for node in targets(mirror, command, observed) {
        match entry(node, spec, mirror, &observed.running) {
            Ok(_) => has_a_fit_node = true,
            Err(Unfit::ReadOnly) => read_only.push((&node.name, Unfit::ReadOnly.explain(node))),
            Err(Unfit::NoRelay | Unfit::UnknownRuntime) => {}
        }
    }
    // A load goes on without the nodes that cannot have the mirror.
    if has_a_fit_node && (read_only.is_empty() || command.load().is_some()) {
        return problems;
    }
    problems.push(if !read_only.is_empty() {
        Problem::new("--mirror cannot write to these nodes").including_each(read_only)
    } else if observed.nodes.is_none() {
        Problem::new("--mirror needs the permission to list nodes")
    } else {
        Problem::new("--mirror works with containerd and CRI-O, and no node runs either")
    });
    problems
}

/// A `load` pulls at once, and cannot wait for anybody to reload a runtime.
fn unloaded(spec: &SeedSpec, command: &Command, observed: &Observed) -> Option<Problem> {
    let [up, load] = ["up SOURCE… --mirror", "load --mirror"].map(|words| spec.seed.command(words));
    Problem::new("these nodes run CRI-O, which would not know of the mirror until it is reloaded")
        .details(planned_ledger(spec, command, observed)?.unproved)
        .hint(format!("run {up}, then `systemctl reload crio` on each, and then {load}"))
        .hint("or leave out --mirror, or those nodes with --node or --selector")
        .if_it_has_details()
}

/// Under a mirror, nodes get the original names.
pub fn with_pull_names(images: &[Summary], spec: &SeedSpec) -> Vec<Summary> {
    let with_name = |image: &Summary| {
        if spec.mirror.is_some() && runtime::host_of(image).is_some() {
            return Summary { pull: Some(image.name.clone()), ..image.clone() };
        }
        image.clone().pulled_from(&spec.registry())
    };
    images.iter().map(with_name).collect()
}
