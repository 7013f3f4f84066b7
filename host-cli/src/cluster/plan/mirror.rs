//! Which nodes get a mirror's block, and what a failed pull says of it.

use super::manual;
use super::pulls::{Obstacle, PullError};
use crate::cluster::model::options::{DEFAULT_MIRROR_PORT, MirrorConfig};
use crate::cluster::model::rights::Purpose;
use crate::cluster::model::spec::{Mirror, RelayGroup};
use crate::cluster::model::{Distribution, Entry, Failure, Fault, Inputs, Ledger, Node, SeedSpec};
use crate::problem::Problem;
use crate::runtime::{self, Runtime};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

pub const OTHER_PORT: &str = "choose another with --mirror-port";
pub const RELOAD_CRIO: &str = "CRI-O reads its registry files only when it is reloaded, which ociseed leaves to you: \
                               run `systemctl reload crio` on each node after `up --mirror`, and again after `down`";

pub const APPLY_SETTINGS: &str = "apply the settings that `up --mirror-config manual` and `status` print";
pub const REMOVE_SETTINGS: &str =
    "take the mirror out of the nodes' settings yourself: whoever takes its port next can serve them images";
/// By default these join two folders in `config_path`, and then read them as one.
const TWO_FOLDER_RELEASES: [RangeInclusive<[u32; 3]>; 2] = [[2, 2, 0]..=[2, 2, 7], [2, 3, 0]..=[2, 3, 4]];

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
    Some(Mirror { port, folder: asked.folder.clone(), hosts, is_manual: asked.config == Some(MirrorConfig::Manual) })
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
        policy: spec.policy.clone(),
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
    inputs.facts.known_nodes().iter().filter(|node| node.os == "linux" && inputs.options.is_target(node))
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
            false => (!has_nodes || inputs.options.load.is_none()).then_some(unwritable),
        },
    ];
    all.into_iter().flatten().collect()
}

/// From the injector's last words.
pub fn writers_failure(words: String) -> Failure {
    let says = |signs: [&str; 2]| signs.iter().any(|sign| words.contains(sign));
    match Problem::new(&words) {
        problem if says(["Read-only file system", "would overwrite"]) => problem.hint(manual::HINT).into(),
        problem if says(["Operation not permitted", "Permission denied"]) => Failure::new(Fault::NoAccess, problem),
        problem => problem.into(),
    }
}

/// A runtime reports the first host that it tried, so a failure that names none of ours never asked the mirror.
pub fn explain_pull(
    error: &PullError,
    name: &str,
    node: Option<&Node>,
    spec: &SeedSpec,
    ledger: Option<&Ledger>,
) -> Problem {
    let (cause, Some(ledger)) = (&error.cause, ledger) else { return Problem::new(&error.cause) };
    let names_none_of_ours = |ports: &Vec<u16>| !ports.contains(&ledger.port) && !ports.contains(&spec.port);
    let never_asked =
        error.loopback_ports.as_ref().is_some_and(names_none_of_ours) || error.obstacle == Some(Obstacle::WantsTls);
    match ledger.nodes.get(name) {
        _ if ledger.is_manual => Problem::new(cause).hint(APPLY_SETTINGS),
        Some(Entry { runtime: Runtime::Crio, .. }) if never_asked || ledger.unproved.contains(name) => {
            Problem::new(format!("CRI-O has not been reloaded ({cause})")).hint(RELOAD_CRIO)
        }
        Some(Entry { folder, .. }) if never_asked => unread_folder(folder, node, cause),
        _ => Problem::new(cause),
    }
}

fn unread_folder(folder: &str, node: Option<&Node>, cause: &str) -> Problem {
    let version = node.and_then(|node| <[u32; 3]>::try_from(node.runtime_version()).ok()).unwrap_or_default();
    let table = if version[0] < 2 { "io.containerd.grpc.v1.cri" } else { "io.containerd.cri.v1.images" };
    let setting = format!("\n  [plugins.\"{table}\".registry]\n  config_path = \"{folder}\"");
    let why = match TWO_FOLDER_RELEASES.iter().any(|releases| releases.contains(&version)) {
        true => "this release ignores mirrors while config_path names two folders, as it does by default",
        false => "it has no config_path, or another one",
    };
    let cure = match node.map(|node| node.distribution) {
        Some(Distribution::Gke) => manual::HINT.into(),
        Some(Distribution::K0s) => format!(
            "put this into a .toml file in /etc/k0s/containerd.d, with the version of k0s's own configuration:{setting}"
        ),
        _ => format!("set this in containerd's config.toml, and restart containerd:{setting}"),
    };
    Problem::new(format!("containerd does not read {folder}: {why} ({cause})"))
        .hint(cure)
        .hint("or name the folder that it does read with --mirror-dir")
}
