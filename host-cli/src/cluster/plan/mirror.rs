//! Which nodes get a mirror's block, and what a failed pull says of it.

use super::diagnose::PullError;
use crate::cluster::model::options::DEFAULT_MIRROR_PORT;
use crate::cluster::model::rights::Purpose;
use crate::cluster::model::spec::Mirror;
use crate::cluster::model::{Entry, Inputs, Ledger, Node, SeedSpec};
use crate::problem::Problem;
use crate::runtime::{self, Runtime};
use std::collections::BTreeMap;

pub const OTHER_PORT: &str = "choose another with --mirror-port";
pub const RELOAD_CRIO: &str = "CRI-O reads its registry files only when it is reloaded, which ociseed leaves to you: \
                               run `systemctl reload crio` on each node after `up --mirror`, and again after `down`";

/// By node.
pub type Failures = BTreeMap<String, Problem>;

/// A mirror must be asked for each time, and keeps its port.
pub fn asked(inputs: &Inputs) -> Option<Mirror> {
    let asked = inputs.options.mirror.as_ref()?;
    let port = asked.port.or(inputs.running.ledger.as_ref().map(|old| old.port)).unwrap_or(DEFAULT_MIRROR_PORT);
    let stored =
        inputs.running.spec().and_then(|old| Some(&old.mirror.as_ref()?.hosts)).filter(|hosts| !hosts.is_empty());
    let hosts = match stored.or(inputs.running.ledger.as_ref().map(|old| &old.hosts)) {
        Some(hosts) if inputs.options.is_repair => hosts.clone(),
        _ => runtime::hosts_of(&inputs.content.images),
    };
    Some(Mirror { port, folder: asked.folder.clone(), hosts })
}

/// The nodes that are to have the block, and why each other target is not.
pub fn ledger(
    spec: &SeedSpec,
    mirror: &Mirror,
    inputs: &Inputs,
    has_relay: impl Fn(&Node) -> bool,
) -> (Ledger, Failures) {
    let (mut nodes, mut left_out) = (BTreeMap::new(), Failures::new());
    for node in inputs.facts.known_nodes().iter().filter(|node| node.os == "linux" && inputs.options.is_target(node)) {
        // A file must never point at a port that our relay does not hold.
        let group = spec.relays.as_ref().and_then(|relays| relays.group_of(node)).filter(|_| has_relay(node));
        let why = match (group, Runtime::of(&node.runtime)) {
            (Some(group), Some(runtime)) => {
                let folder = mirror.folder.clone().unwrap_or(runtime.usual_folder().into());
                let entry =
                    Entry { runtime, folder, makes_folder: false, arch: group.arch, carrier: group.carrier.clone() };
                nodes.insert(node.name.clone(), entry);
                continue;
            }
            (Some(_), None) => format!("{} cannot be given a mirror", node.runtime),
            (None, _) => "the mirror's relay does not run there".into(),
        };
        left_out.insert(node.name.clone(), Problem::new(why));
    }
    let ledger = Ledger {
        port: mirror.port,
        hosts: mirror.hosts.clone(),
        nodes,
        pull_secrets: spec.placement.pull_secrets.clone(),
        policy: spec.policy.clone(),
        on_host_network: spec.is_pinned(),
    };
    (ledger, left_out)
}

/// What the facts alone hold against a mirror with this `ledger`.
pub fn problems(spec: &SeedSpec, ledger: &Ledger, inputs: &Inputs) -> Vec<Problem> {
    let (facts, port) = (&inputs.facts, ledger.port);
    let is_a_seeds = port == spec.port || facts.other_seeds.iter().any(|other| other.port == port);
    let no_node = match facts.nodes {
        None => "--mirror needs the permission to list nodes",
        Some(_) => "--mirror works with containerd and CRI-O, and no node runs either",
    };
    let all = [
        facts.rights.problem(&[Purpose::Relays, Purpose::Probe, Purpose::Mirror], &spec.seed.namespace),
        is_a_seeds.then(|| Problem::new(format!("the mirror's port {port} is a seed's")).hint(OTHER_PORT)),
        ledger.nodes.is_empty().then(|| Problem::new(no_node)),
    ];
    all.into_iter().flatten().collect()
}

/// A runtime reports the first host that it tried, so a failure that names none of ours never asked the mirror.
pub fn explain_pull(
    PullError { cause, loopback_ports }: &PullError,
    node: &str,
    spec: &SeedSpec,
    ledger: Option<&Ledger>,
) -> Problem {
    let never_asked = |ledger: &&Ledger| {
        loopback_ports.as_ref().is_some_and(|ports| !ports.contains(&ledger.port) && !ports.contains(&spec.port))
    };
    match ledger.filter(never_asked).and_then(|ledger| ledger.nodes.get(node)) {
        None => Problem::new(cause),
        Some(Entry { runtime: Runtime::Crio, .. }) => {
            Problem::new(format!("CRI-O has not been reloaded ({cause})")).hint(RELOAD_CRIO)
        }
        Some(Entry { folder, .. }) => {
            let setting = format!("config_path = \"{folder}\"");
            Problem::new(format!("containerd does not read {folder}: it has no config_path, or another one ({cause})"))
                .hint(format!(
                    "set {setting} in the registry section of containerd's config.toml, and restart containerd"
                ))
                .hint("or name the folder that it does read with --mirror-dir")
        }
    }
}
