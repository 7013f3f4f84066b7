//! Which nodes get a mirror's block.

use super::manual;
use crate::model::{
    DEFAULT_MIRROR_PORT, Entry, Inputs, Ledger, Mirror, MirrorConfig, Node, Purpose, Record, RelayGroup, Result,
    SeedSpec, Selection,
};
use ociseed_base::Problem;
use ociseed_images::Summary;
use ociseed_node::runtime::{self, Runtime};
use std::collections::BTreeMap;

pub const OTHER_PORT: &str = "choose another with --mirror-port";
pub const RELOAD_CRIO: &str = "CRI-O reads its registry files only when it is reloaded, which ociseed leaves to you: \
                               run `systemctl reload crio` on each node after `up --mirror`, and again after `down`";

pub const APPLY_SETTINGS: &str = "apply the settings that `up --mirror-config manual` and `status` print";
pub const REMOVE_SETTINGS: &str =
    "take the mirror out of the nodes' settings yourself: whoever takes its port next can serve them images";

/// By node.
pub type Failures = BTreeMap<String, Problem>;

/// A mirror must be asked for each time, and keeps its port.
pub fn asked(inputs: &Inputs) -> Option<Mirror> {
    let asked = inputs.options.settings.mirror.as_ref()?;
    let old = inputs.running.spec().and_then(|old| old.mirror.as_ref());
    let port = asked
        .port
        .or(inputs.running.ledger.as_ref().map(|old| old.port))
        .or(old.map(|old| old.port))
        .unwrap_or(DEFAULT_MIRROR_PORT);
    let stored = old.map(|old| &old.hosts).filter(|hosts| !hosts.is_empty());
    let hosts = match stored.or(inputs.running.ledger.as_ref().map(|old| &old.hosts)) {
        Some(hosts) if !inputs.options.has_sources() && inputs.options.is_lasting() => hosts.clone(),
        _ => runtime::hosts_of(&inputs.content.images),
    };
    Some(Mirror {
        port,
        folder: asked.folder.clone(),
        hosts,
        is_manual: asked.config == Some(MirrorConfig::Manual),
        nodes: meant_nodes(inputs),
    })
}

/// A `load` adds its own nodes to those that have the mirror, and no others.
fn meant_nodes(inputs: &Inputs) -> Selection {
    let (running, everywhere) = (&inputs.running, Selection::default());
    let had_one = |old: &Record| {
        old.spec.mirror.as_ref().map(|own| own.nodes.clone()).or(running.ledger.as_ref().map(|_| everywhere.clone()))
    };
    match (inputs.options.load().map(|load| &load.nodes), running.finished().and_then(had_one)) {
        (Some(new), None) => new.clone(),
        (Some(new), Some(old)) if *new == old => old,
        (Some(new), Some(old)) if *new != everywhere && old != everywhere => {
            let either = inputs.facts.known_nodes().iter().filter(|node| new.includes(node) || old.includes(node));
            Selection { names: either.map(|node| node.name.clone()).collect(), ..everywhere }
        }
        (None, Some(old)) if inputs.options.continues() => old,
        _ => everywhere,
    }
}

/// The nodes that are to have the block, and why each other target is not.
pub fn ledger(
    spec: &SeedSpec,
    mirror: &Mirror,
    inputs: &Inputs,
    has_relay: impl Fn(&Node) -> bool,
) -> (Ledger, Failures) {
    let mut ledger = Ledger {
        port: mirror.port,
        hosts: mirror.hosts.clone(),
        pull_secrets: spec.placement.pull_secrets.clone(),
        policy: spec.settings.policy.clone(),
        on_host_network: spec.is_pinned(),
        seed_port: Some(spec.port),
        is_manual: mirror.is_manual,
        ..Default::default()
    };
    let mut left_out = Failures::new();
    for node in targets(inputs) {
        // A file must never point at a port that our relay does not hold.
        let group = spec.relays.as_ref().and_then(|relays| relays.group_of(node)).filter(|_| has_relay(node));
        let outcome = match (group, Runtime::of(&node.runtime)) {
            (Some(_), Some(_)) if mirror.is_manual => Ok(None),
            (Some(group), Some(runtime)) => entry(node, runtime, group, mirror, inputs).map(Some),
            (Some(_), None) => Err(Problem::new(format!("{} cannot be given a mirror", node.runtime))),
            (None, _) => Err(Problem::new("the mirror's relay does not run there")),
        };
        match outcome {
            Ok(entry) => {
                let awaits_operator = entry.as_ref().is_none_or(|entry| entry.runtime == Runtime::Crio);
                ledger.nodes.extend(entry.map(|entry| (node.name.clone(), entry)));
                if awaits_operator && !was_proved(&node.name, &ledger, inputs) {
                    ledger.unproved.insert(node.name.clone());
                }
            }
            Err(why) => drop(left_out.insert(node.name.clone(), why)),
        }
    }
    (ledger, left_out)
}

fn targets(inputs: &Inputs) -> impl Iterator<Item = &Node> {
    let meant = meant_nodes(inputs);
    inputs
        .facts
        .known_nodes()
        .iter()
        .filter(move |node| node.os == "linux" && inputs.options.is_target(node) && meant.includes(node))
}

/// Whether the running seed has given `node` the same settings, and has seen them work.
fn was_proved(node: &str, ledger: &Ledger, inputs: &Inputs) -> bool {
    inputs.running.ledger.as_ref().is_some_and(|old| {
        (old.port, old.seed_port, &old.hosts, old.is_manual)
            == (ledger.port, ledger.seed_port, &ledger.hosts, ledger.is_manual)
            && (old.is_manual || old.nodes.contains_key(node))
            && !old.unproved.contains(node)
    })
}

fn entry(
    node: &Node,
    runtime: Runtime,
    group: &RelayGroup,
    mirror: &Mirror,
    inputs: &Inputs,
) -> Result<Entry, Problem> {
    let usual = runtime.usual_folder();
    // A node that has turned out to use the usual folder keeps that.
    let had_no_flag =
        inputs.running.spec().is_some_and(|old| old.mirror.as_ref().is_none_or(|own| own.folder.is_none()));
    let old = inputs.running.ledger.as_ref().and_then(|old| old.nodes.get(&node.name));
    let kept = old.filter(|old| had_no_flag && old.folder == usual).map(|_| usual);
    let folder =
        mirror.folder.as_deref().or(kept).or(node.distribution.folder(runtime)).ok_or_else(|| read_only(node))?;
    Ok(Entry {
        runtime,
        folder: folder.into(),
        makes_folder: false,
        arch: group.arch,
        carrier: group.carrier.clone(),
        is_distributions: mirror.folder.is_none() && folder != usual,
        needs_capabilities: false,
    })
}

fn read_only(node: &Node) -> Problem {
    Problem::new(format!("it runs {:?}, whose registry files are read-only", node.distribution)).hint(manual::HINT)
}

/// What the facts alone hold against a mirror with this `ledger`.
pub fn problems(spec: &SeedSpec, ledger: &Ledger, left_out: &Failures, inputs: &Inputs) -> Vec<Problem> {
    let (facts, port) = (&inputs.facts, ledger.port);
    let is_a_seeds = port == spec.port || facts.other_seeds.iter().any(|other| other.port == port);
    let no_node = match facts.nodes {
        None => "--mirror needs the permission to list nodes",
        Some(_) => "--mirror works with containerd and CRI-O, and no node runs either",
    };
    let unwritable = targets(inputs).filter(|node| left_out.get(&node.name) == Some(&read_only(node)));
    let unwritable = Problem::new("--mirror cannot write to these nodes")
        .including_each(unwritable.map(|node| (&node.name, read_only(node))));
    let has_nodes = targets(inputs).any(|node| !left_out.contains_key(&node.name));
    let all = [
        facts.rights.problem(&[Purpose::Relays, Purpose::Probe, Purpose::Mirror], &spec.seed.namespace),
        is_a_seeds.then(|| Problem::new(format!("the mirror's port {port} is a seed's")).hint(OTHER_PORT)),
        // A load goes on without the nodes that cannot have the mirror.
        match unwritable.details.is_empty() {
            true => (!has_nodes).then(|| Problem::new(no_node)),
            false => (!has_nodes || inputs.options.load().is_none()).then_some(unwritable),
        },
    ];
    all.into_iter().flatten().collect()
}

/// Under a mirror, nodes get the original names.
pub fn with_pull_names(images: &[Summary], spec: &SeedSpec) -> Vec<Summary> {
    let named = |image: &Summary| match runtime::host_of(image).and(spec.mirror.as_ref()) {
        Some(_) => Summary { pull: Some(image.name.clone()), ..image.clone() },
        None => image.clone().pulled_from(&spec.registry()),
    };
    images.iter().map(named).collect()
}
