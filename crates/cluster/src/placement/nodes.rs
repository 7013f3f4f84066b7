//! Ranks nodes and carriers. The same facts always give the same choice, and every node left out has a reason.

use super::hazards::would_be_spoilt;
use super::limits::DISK;
use super::tried::Tried;
use crate::model::{Access, Health, Inputs, Node, Placement, Result, Selection, StorageChoice, Taint, is_on_loopback};
use crate::pods::resources;
use ociseed_base::Problem;
use ociseed_images::Summary;
use ociseed_kube::quantity::thousandths;
use ociseed_node::Arch;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::IpAddr;

/// Taints that say a node is unfit or on its way out. These are never tolerated.
pub const UNFIT: [&str; 8] = [
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/pid-pressure",
    "node.kubernetes.io/out-of-service",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
];
/// What a node without a CNI bears. Only a seed on the host network may ignore them.
const NO_NETWORK: [(&str, &str); 3] = [
    ("node.kubernetes.io/network-unavailable", "NoSchedule"),
    ("node.kubernetes.io/not-ready", "NoExecute"),
    ("node.kubernetes.io/not-ready", "NoSchedule"),
];
/// Keeps a Deployment small in a large cluster.
const MAX_NAMED_NODES: usize = 50;
const MAX_REASONS: usize = 20;
const NAME_A_CARRIER: &str = "name an image that a node already has with --carrier IMAGE";

/// Smaller is better, field by field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Carrier {
    needs_secret: bool,
    /// It is in the seed too, or came from one, so a pull or a garbage collection can take it from us.
    is_at_risk: bool,
    /// The runtime never collects its pause image, and every node has one.
    is_not_pause: bool,
    access: Access,
    size: i64,
    name: String,
}

/// A pinned seed is on the host network, so it needs an address and no CNI.
pub fn best(inputs: &Inputs, tried: &Tried, is_pinned: bool, replicas: u32) -> Result<Placement, Problem> {
    if inputs.facts.nodes.is_none() {
        return blind(inputs, tried);
    }
    let (candidates, rejected) = ranked(inputs, tried, is_pinned);
    let is_misspelt = inputs.options.settings.nodes.names.iter().any(|name| inputs.facts.is_gone(name));
    // A node that a seed was given may have left since, and the others can still do.
    let best = candidates.first().filter(|_| !is_misspelt || inputs.options.continues());
    let Candidate { node, arch, carrier } = best.ok_or_else(|| no_node(inputs, rejected))?;
    let mut placement = around(inputs, tried, node, *arch, carrier, is_pinned);
    let family = |address: &IpAddr| Some(address.is_ipv6()) == placement.address.map(|own| own.is_ipv6());
    let others = fitting(inputs, tried, &placement, is_pinned).filter(|other| is_pinned && other.name != node.name);
    let addressed =
        others.filter_map(|other| Some((other.name.clone(), other.addresses.first().copied().filter(family)?)));
    placement.companions = addressed.take(replicas as usize - 1).collect();
    Ok(placement)
}

/// A node that can run a replica, with what it would run in.
pub struct Candidate<'a> {
    pub node: &'a Node,
    pub arch: Arch,
    pub carrier: String,
}

/// The best come first. Also gives why each other node that was asked for is none.
pub fn ranked<'a>(inputs: &'a Inputs, tried: &Tried, is_pinned: bool) -> (Vec<Candidate<'a>>, Vec<(String, Problem)>) {
    let wanted = &inputs.options.settings.nodes;
    let unknown = wanted.names.iter().filter(|name| inputs.facts.is_gone(name));
    let mut rejected = Vec::from_iter(unknown.map(|name| (name.clone(), Problem::new("there is no such node"))));
    let mut fit = Vec::new();
    for node in inputs.facts.known_nodes().iter().filter(|node| wanted.includes(node)) {
        match judge(inputs, tried, node, is_pinned) {
            Ok((arch, carrier)) => fit.push((node, arch, carrier)),
            Err(reason) => rejected.push((node.name.clone(), reason)),
        }
    }
    fit.sort_by_key(|(node, _, carrier)| {
        let memory = node.free.get("memory").copied();
        (
            is_tainted(node),
            carrier.needs_secret,
            carrier.is_at_risk,
            carrier.is_not_pause,
            carrier.access,
            Reverse(memory),
            &node.name,
        )
    });
    (fit.into_iter().map(|(node, arch, carrier)| Candidate { node, arch, carrier: carrier.name }).collect(), rejected)
}

/// The one that was asked for, or else the best that has not failed on `node`.
pub fn carrier_on(inputs: &Inputs, tried: &Tried, node: &Node) -> Result<String, Problem> {
    carrier(inputs, tried, node, inputs.options.settings.carrier.as_deref()).map(|carrier| carrier.name)
}

/// The images of `node` that need no pull secret as far as we know, the likeliest carrier first.
pub fn spare_carriers(node: &Node) -> Vec<&String> {
    let mut images = Vec::from_iter(node.images.iter().filter(|image| image.access != Access::NeedsSecret));
    images.sort_by_key(|image| (!image.names.iter().any(|name| is_pause(name)), image.access, image.size));
    images.iter().flat_map(|image| &image.names).filter(|name| !name.contains('@') && !is_made_up(name)).collect()
}

/// How many replicas fit, one to a node. Without a list of nodes, only trying tells.
pub fn room(inputs: &Inputs, tried: &Tried, placement: &Placement, is_pinned: bool) -> u32 {
    let is_named = |node: &&Node| {
        !is_pinned || placement.preferred.as_ref() == Some(&node.name) || placement.companions.contains_key(&node.name)
    };
    let count = match (&inputs.facts.nodes, placement.allowed.names.len()) {
        (Some(_), _) => fitting(inputs, tried, placement, is_pinned).filter(is_named).count(),
        (None, 0) => usize::MAX,
        (None, named) => named,
    };
    count.try_into().unwrap_or(u32::MAX)
}

/// What keeps a pod from the node that was chosen for it.
#[derive(Debug, PartialEq, Eq)]
pub struct Hindrance {
    pub reason: String,
    /// A kubelet that has just restarted may call its node not ready until its next report.
    pub may_pass: bool,
}

/// `node` was fit for `placement` when that was made, and has been read again since.
pub fn hindrance(node: &Node, placement: &Placement) -> Option<Hindrance> {
    let untolerated = node.taints.iter().filter(|taint| !placement.tolerated.contains(taint));
    let (of_readiness, others): (Vec<_>, Vec<_>) = untolerated.partition(|taint| is_of_readiness(taint));
    let (reason, may_pass) = match (&node.health, others.first()) {
        _ if node.is_cordoned => ("is cordoned".into(), false),
        (Health::Down(reason), other) => (format!("is not ready: {reason}"), other.is_none()),
        (_, Some(taint)) => (format!("has the taint {}", taint.key), false),
        (_, None) => (format!("has the taint {}", of_readiness.first()?.key), true),
    };
    Some(Hindrance { reason, may_pass })
}

fn fitting<'a>(
    inputs: &'a Inputs,
    tried: &Tried,
    placement: &Placement,
    is_pinned: bool,
) -> impl Iterator<Item = &'a Node> {
    let has_replica = |node: &Node| inputs.running.replica_on(&node.name).is_some();
    inputs.facts.known_nodes().iter().filter(move |node| {
        let has_carrier = node.holds(&placement.carrier) || placement.preferred.as_ref() == Some(&node.name);
        placement.allowed.includes(node)
            && !placement.avoided.contains(&node.name)
            && site_taints(node).all(|taint| placement.tolerated.contains(taint))
            && (has_replica(node)
                || (has_carrier && judge(inputs, tried, node, is_pinned).is_ok_and(|(arch, _)| arch == placement.arch)))
    })
}

fn judge(inputs: &Inputs, tried: &Tried, node: &Node, is_pinned: bool) -> Result<(Arch, Carrier), Problem> {
    let (options, arch) = (&inputs.options, injector_for(inputs, node)?);
    let unfit = node.taints.iter().find(|taint| UNFIT.contains(&taint.key.as_str()));
    let obstacle = match &node.health {
        _ if let Some(reason) = tried.nodes.get(&node.name) => return Err(reason.clone()),
        Health::Down(reason) => Some(format!("is not ready: {reason}")),
        Health::NoPodNetwork if !is_pinned => Some("has no pod network yet".into()),
        _ if node.is_cordoned => Some("is cordoned".into()),
        _ if is_pinned && node.addresses.is_empty() => Some("has no address".into()),
        _ if options.settings.arch.is_some_and(|own| own != arch) => {
            Some(format!("is {arch}, not what --arch asks for"))
        }
        _ => unfit.map(|taint| format!("has the taint {}", taint.key)),
    };
    obstacle.map_or(Ok(()), |reason| Err(Problem::new(reason)))?;

    let is_elsewhere = matches!(options.settings.storage, Some(StorageChoice::Class(_) | StorageChoice::Node(Some(_))))
        || inputs.running.spec().is_some_and(|old| old.claims().is_some());
    let disk = if is_elsewhere { 0 } else { inputs.content.blob_sizes.iter().sum::<u64>() };
    let requests = resources(&options.settings.policy).requests;
    let requests = requests.iter().filter_map(|(resource, amount)| Some((resource.as_str(), thousandths(amount)?)));
    let mut needs = requests.chain([("pods", 1000), (DISK, i128::from(disk) * 1000)]);
    match needs.find(|(resource, needed)| node.free.get(*resource).is_some_and(|free| free < needed)) {
        None => Ok((arch, carrier(inputs, tried, node, options.settings.carrier.as_deref())?)),
        Some(("pods", _)) => Err(Problem::new("has no room for another pod")),
        Some((DISK, needed)) => {
            Err(Problem::new(format!("has too little disk for {}", indicatif::HumanBytes((needed / 1000) as u64))))
        }
        Some((resource, _)) => {
            Err(Problem::new(format!("has too little {resource} free"))
                .hint("ask for less with --requests cpu=0,memory=0"))
        }
    }
}

pub fn injector_for(inputs: &Inputs, node: &Node) -> Result<Arch, Problem> {
    let os = if node.os.is_empty() { "an unknown system" } else { &node.os };
    match Arch::from_name(&node.arch) {
        _ if os != "linux" => Err(Problem::new(format!("runs {os}, not Linux"))),
        Some(arch) if inputs.injectors.contains_key(&arch) => Ok(arch),
        Some(arch) => {
            Err(Problem::new(format!("is {arch}, and this build has no {arch} injector")).hint(arch.missing_hint()))
        }
        None => Err(Problem::new(format!("is {}, and injectors exist only for amd64 and arm64", node.arch))),
    }
}

/// A `given` carrier is believed even where the node does not list it, since that list is cut short.
fn carrier(inputs: &Inputs, tried: &Tried, node: &Node, given: Option<&str>) -> Result<Carrier, Problem> {
    let failure = |name: &str| tried.carriers.get(&(node.name.clone(), name.into()));
    if let Some(name) = given {
        let access = if node.holds(name) { Access::Open } else { Access::Unknown };
        let carrier =
            Carrier { needs_secret: false, is_at_risk: false, is_not_pause: true, access, size: 0, name: name.into() };
        return failure(name).map_or(Ok(carrier), |reason| Err(reason.clone()));
    }
    let carriers = node.images.iter().filter_map(|image| {
        let own = image.names.iter().find(|name| !is_from_a_seed(name) && !is_made_up(name))?;
        // Where a pull from a seed has spoilt the preloaded name, the pulled one works.
        let seeded = image.seeded_name().filter(|_| node.keeps_pull_records && failure(own).is_some());
        let is_in_seed = |seeded: &Summary| image.is_called(&seeded.name) && would_be_spoilt(node, seeded);
        let is_at_risk =
            (node.keeps_pull_records && image.seeded_name().is_some()) || inputs.content.images.iter().any(is_in_seed);
        let name = seeded.unwrap_or(own).clone();
        let (is_not_pause, size) = (!is_pause(&name), image.size.unwrap_or(i64::MAX));
        let access = if is_not_pause { image.access } else { Access::Open };
        Some(Carrier { needs_secret: access == Access::NeedsSecret, is_at_risk, is_not_pause, access, size, name })
    });
    let (failed, untried): (Vec<_>, Vec<_>) = carriers.partition(|carrier| failure(&carrier.name).is_some());
    let reason = match untried.into_iter().min() {
        Some(best) if !best.needs_secret || !inputs.options.settings.pull_secrets.is_empty() => return Ok(best),
        _ if let Some(reason) = failed.iter().find_map(|carrier| failure(&carrier.name)) => return Err(reason.clone()),
        Some(_) => Problem::new("its only images need a pull secret")
            .hint("name a Secret in the seed's namespace that opens them with --pull-secret NAME"),
        None if node.images.is_empty() => Problem::new("reports no images"),
        None => Problem::new("its only images came from a seed"),
    };
    Err(reason.hint(NAME_A_CARRIER))
}

/// The seed's own carrier where the node has it, so that there are few DaemonSets.
pub fn relay_carrier(inputs: &Inputs, tried: &Tried, node: &Node, seed: &Placement) -> Result<String, Problem> {
    let given = |name: &str| carrier(inputs, tried, node, Some(name));
    let is_shared = node.holds(&seed.carrier) || seed.preferred.as_ref() == Some(&node.name);
    let shared = is_shared.then(|| given(&seed.carrier).ok()).flatten();
    let own = || {
        carrier(inputs, tried, node, None)
            .or_else(|reason| inputs.options.settings.carrier.as_deref().map_or(Err(reason), given))
    };
    shared.map_or_else(own, Ok).map(|carrier| carrier.name)
}

/// Prefers `best`, and lets a lost pod come back on any node like it.
fn around(inputs: &Inputs, tried: &Tried, best: &Node, arch: Arch, carrier: &str, is_pinned: bool) -> Placement {
    let mut allowed = inputs.options.settings.nodes.clone();
    let nodes = inputs.facts.known_nodes().iter();
    let peers = nodes.filter(|node| injector_for(inputs, node) == Ok(arch) && allowed.includes(node));
    let (mut usable, unusable): (Vec<&Node>, Vec<&Node>) = peers.partition(|node| {
        let has_failed =
            tried.nodes.contains_key(&node.name) || tried.carriers.contains_key(&(node.name.clone(), carrier.into()));
        node.name == best.name || (node.holds(carrier) && !has_failed)
    });
    // Where nodes get replaced, a list of today's would keep the pod from each new one.
    let avoided = Vec::from_iter(
        unusable
            .iter()
            .filter(|_| inputs.facts.replaces_nodes() && allowed.names.is_empty())
            .map(|node| node.name.clone()),
    );
    if avoided.is_empty() && !unusable.is_empty() {
        usable.sort_by_key(|node| (node.name != best.name, is_tainted(node)));
        usable.truncate(MAX_NAMED_NODES);
        allowed.names = usable.iter().map(|node| node.name.clone()).collect();
    }
    // Taints are respected as long as there is a node without them.
    let mut tolerated: BTreeSet<Taint> =
        usable.iter().filter(|_| is_tainted(best)).flat_map(|node| site_taints(node)).cloned().collect();
    if is_pinned {
        tolerated.extend(NO_NETWORK.map(|(key, effect)| Taint { key: key.into(), effect: effect.into() }));
    }
    Placement {
        arch,
        carrier: carrier.into(),
        pull_secrets: inputs.options.settings.pull_secrets.clone(),
        preferred: Some(best.name.clone()),
        address: best.addresses.first().copied(),
        companions: Default::default(),
        allowed,
        avoided,
        tolerated: tolerated.into_iter().collect(),
    }
}

/// Without a list of nodes, the scheduler chooses, and we learn from what fails.
fn blind(inputs: &Inputs, tried: &Tried) -> Result<Placement, Problem> {
    let options = &inputs.options;
    let Some(carrier) =
        options.settings.carrier.clone().or(inputs.running.spec().map(|old| old.placement.carrier.clone()))
    else {
        return Err(Problem::new("you may not list nodes, so no carrier can be chosen")
            .hint("name an image that the nodes already have with --carrier IMAGE, such as their pause image"));
    };
    let failed = tried.nodes.iter().chain(tried.carriers.iter().map(|((node, _), reason)| (node, reason)));
    let avoided: Vec<String> = failed.clone().map(|(node, _)| node.clone()).collect();
    let has_nodes_left = options.settings.nodes.names.is_empty()
        || options.settings.nodes.names.iter().any(|name| !avoided.contains(name));
    let mut arches =
        inputs.injectors.keys().copied().filter(|arch| options.settings.arch.is_none_or(|own| own == *arch));
    let Some(arch) = arches.find(|arch| has_nodes_left && !tried.arches.contains_key(arch)) else {
        let absent = options
            .settings
            .arch
            .map_or(Arch::ALL.to_vec(), |arch| vec![arch])
            .into_iter()
            .filter(|arch| !inputs.injectors.contains_key(arch));
        let absent = absent
            .map(|arch| (arch, Problem::new(format!("this build has no {arch} injector")).hint(arch.missing_hint())));
        let of_arches = tried.arches.clone().into_iter().chain(absent).map(|(arch, reason)| (arch.to_string(), reason));
        return Err(no_node(
            inputs,
            failed.map(|(node, reason)| (node.clone(), reason.clone())).chain(of_arches).collect(),
        ));
    };
    let (pull_secrets, allowed) = (options.settings.pull_secrets.clone(), options.settings.nodes.clone());
    Ok(Placement {
        arch,
        carrier,
        pull_secrets,
        preferred: None,
        address: None,
        companions: Default::default(),
        allowed,
        avoided,
        tolerated: Vec::new(),
    })
}

pub fn no_node(inputs: &Inputs, reasons: Vec<(String, Problem)>) -> Problem {
    let more = reasons.len().saturating_sub(MAX_REASONS);
    let problem = Problem::new("no node can run the seed").including_each(reasons.into_iter().take(MAX_REASONS));
    let summary = match problem.details.len() {
        0 if inputs.options.settings.nodes == Selection::default() => Some("the cluster has no nodes".into()),
        0 => Some("none matches --node and --selector".into()),
        _ => (more > 0).then(|| format!("and {more} more")),
    };
    let describe = inputs.options.seed.kubectl("describe nodes");
    let hint =
        problem.hints.is_empty().then(|| format!("{describe} tells more; mend one, or widen --node and --selector"));
    hint.into_iter().fold(problem.details(summary), Problem::hint)
}

fn site_taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.taints.iter().filter(|taint| !UNFIT.contains(&taint.key.as_str()) && !is_of_readiness(taint))
}

fn is_of_readiness(taint: &Taint) -> bool {
    NO_NETWORK.iter().any(|(key, _)| taint.key == *key)
}

fn is_tainted(node: &Node) -> bool {
    site_taints(node).next().is_some()
}

fn is_pause(name: &str) -> bool {
    let last = name.split('@').next().unwrap_or_default().rsplit('/').next().unwrap_or_default();
    last.split([':', '-']).any(|word| word == "pause")
}

/// A seed inside such an image could not come back once the node had dropped it.
fn is_from_a_seed(name: &str) -> bool {
    is_on_loopback(name) || name.contains(ociseed_registry::probe::REPOSITORY)
}

/// What `ctr images import` and bare image IDs leave in a node's list.
fn is_made_up(name: &str) -> bool {
    name.starts_with("sha256:") || (name.contains("import-") && name.contains('@'))
}
