//! Ranks nodes and carriers. The same facts always give the same choice, and every node left out has a reason.

use super::default_resources;
use super::limits::DISK;
use crate::cluster::options::{Options, Selection};
use crate::cluster::record::{Placement, Route, Taint};
use crate::cluster::survey::quantity::thousandths;
use crate::cluster::survey::{Access, Health, Node};
use crate::injectors::{Arch, Injectors};
use crate::problem::Problem;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Taints that say a node is unfit or on its way out. These are never tolerated.
const UNFIT: [&str; 8] = [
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

/// What has been tried and has failed, with the reason.
#[derive(Debug, Default)]
pub struct Exclusions {
    pub nodes: BTreeMap<String, String>,
    /// By node and carrier.
    pub carriers: BTreeMap<(String, String), String>,
    /// Only where nodes cannot be listed.
    pub arches: BTreeSet<Arch>,
    /// The reasons for `arches`.
    pub remarks: Vec<String>,
}

pub struct Ranker<'a> {
    pub nodes: Option<&'a [Node]>,
    pub options: &'a Options,
    pub injectors: &'a Injectors,
    /// What the seed writes to its node's disk.
    pub disk_bytes: u64,
}

/// Smaller is better, field by field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Carrier {
    needs_secret: bool,
    /// The runtime never collects its pause image, and every node has one.
    is_not_pause: bool,
    access: Access,
    size: i64,
    name: String,
}

impl Ranker<'_> {
    pub fn best(&self, route: Route, excluded: &Exclusions) -> Result<Placement, Problem> {
        let Some(nodes) = self.nodes else { return self.blind(excluded) };
        let (mut candidates, mut rejected) = (Vec::new(), Vec::new());
        for node in nodes.iter().filter(|node| self.options.nodes.includes(&node.name, &node.labels)) {
            match self.judge(node, route, excluded) {
                Ok((arch, carrier)) => candidates.push((node, arch, carrier)),
                Err(reason) => rejected.push(format!("{}: {reason}", node.name)),
            }
        }
        let is_known = |name: &&String| nodes.iter().any(|node| node.name == **name);
        let unknown: Vec<_> = self
            .options
            .nodes
            .names
            .iter()
            .filter(|name| !is_known(name))
            .map(|name| format!("{name}: there is no such node"))
            .collect();
        let best = candidates.iter().filter(|_| unknown.is_empty()).min_by_key(|(node, _, carrier)| {
            let memory = node.free.get("memory").copied();
            (is_tainted(node), carrier.needs_secret, carrier.is_not_pause, carrier.access, Reverse(memory), &node.name)
        });
        match best {
            Some((node, arch, carrier)) => Ok(self.around(node, *arch, &carrier.name, route, excluded)),
            None => Err(self.no_node([unknown, rejected].concat())),
        }
    }

    fn judge(&self, node: &Node, route: Route, excluded: &Exclusions) -> Result<(Arch, Carrier), String> {
        let arch = self.injector_for(node)?;
        if let Some(reason) = excluded.nodes.get(&node.name) {
            return Err(reason.clone());
        }
        match &node.health {
            Health::Down(reason) => return Err(format!("is not ready: {reason}")),
            Health::NoPodNetwork if route != Route::Pinned => return Err("has no pod network yet".into()),
            _ if node.is_cordoned => return Err("is cordoned".into()),
            _ if route == Route::Pinned && node.addresses.is_empty() => return Err("has no address".into()),
            _ if self.options.arch.is_some_and(|wanted| wanted != arch) => {
                return Err(format!("is {arch}, not what --arch asks for"));
            }
            _ => {}
        }
        if let Some(taint) = node.taints.iter().find(|taint| UNFIT.contains(&taint.key.as_str())) {
            return Err(format!("has the taint {}", taint.key));
        }
        let (requests, _) = default_resources(&self.options.policy);
        let requests = requests.iter().filter_map(|(resource, amount)| Some((resource.as_str(), thousandths(amount)?)));
        for (resource, needed) in requests.chain([("pods", 1000), (DISK, i128::from(self.disk_bytes) * 1000)]) {
            if node.free.get(resource).is_some_and(|free| *free < needed) {
                return Err(match resource {
                    "pods" => "has no room for another pod".into(),
                    DISK => {
                        format!("has too little disk for {}", indicatif::HumanBytes((needed / 1000) as u64))
                    }
                    _ => format!("has too little {resource} free"),
                });
            }
        }
        Ok((arch, self.carrier(node, self.options.carrier.as_deref(), excluded)?))
    }

    pub fn injector_for(&self, node: &Node) -> Result<Arch, String> {
        match Arch::from_name(&node.arch) {
            _ if node.os != "linux" => {
                Err(format!("runs {}, not Linux", if node.os.is_empty() { "an unknown system" } else { &node.os }))
            }
            Some(arch) if self.injectors.0.contains_key(&arch) => Ok(arch),
            Some(arch) => Err(format!("is {arch}, and this build has no {arch} injector")),
            None => Err(format!("is {}, and injectors exist only for amd64 and arm64", node.arch)),
        }
    }

    /// A `given` carrier is believed even where the node does not list it, since that list is cut short.
    fn carrier(&self, node: &Node, given: Option<&str>, excluded: &Exclusions) -> Result<Carrier, String> {
        let failure = |name: &str| excluded.carriers.get(&(node.name.clone(), name.into()));
        if let Some(name) = given {
            let access = if node.holds(name) { Access::Open } else { Access::Unknown };
            let carrier = Carrier { needs_secret: false, is_not_pause: true, access, size: 0, name: name.into() };
            return failure(name).map_or(Ok(carrier), |reason| Err(reason.clone()));
        }
        let carriers = node.images.iter().filter_map(|image| {
            let name = image.names.iter().find(|name| !is_from_a_seed(name) && !is_made_up(name))?;
            let (is_not_pause, size) = (!is_pause(name), image.size.unwrap_or(i64::MAX));
            let needs_secret = image.access == Access::NeedsSecret && is_not_pause;
            Some(Carrier {
                needs_secret,
                is_not_pause,
                access: if is_not_pause { image.access } else { Access::Open },
                size,
                name: name.clone(),
            })
        });
        let (failed, untried): (Vec<_>, Vec<_>) = carriers.partition(|carrier| failure(&carrier.name).is_some());
        match untried.into_iter().min() {
            Some(best) if !best.needs_secret || !self.options.pull_secrets.is_empty() => Ok(best),
            _ if let Some(reason) = failed.iter().find_map(|carrier| failure(&carrier.name)) => Err(reason.clone()),
            Some(_) => Err("its only images need a pull secret".into()),
            None if node.images.is_empty() => Err("reports no images".into()),
            None => Err("its only images came from a seed".into()),
        }
    }

    /// The seed's own carrier where the node has it, so that there are few DaemonSets.
    pub(super) fn relay_carrier(&self, node: &Node, seed: &Placement, excluded: &Exclusions) -> Result<String, String> {
        let is_shared = node.holds(&seed.carrier) || seed.preferred.as_ref() == Some(&node.name);
        let shared = is_shared.then(|| self.carrier(node, Some(&seed.carrier), excluded).ok()).flatten();
        let own = || {
            self.carrier(node, None, excluded).or_else(|reason| match &self.options.carrier {
                Some(given) => self.carrier(node, Some(given), excluded),
                None => Err(reason),
            })
        };
        shared.map_or_else(own, Ok).map(|carrier| carrier.name)
    }

    /// Prefers `best`, and lets a lost pod come back on any node like it.
    fn around(&self, best: &Node, arch: Arch, carrier: &str, route: Route, excluded: &Exclusions) -> Placement {
        let nodes = self.nodes.unwrap_or_default().iter();
        let peers: Vec<&Node> = nodes
            .filter(|node| self.injector_for(node) == Ok(arch) && self.options.nodes.includes(&node.name, &node.labels))
            .collect();
        let is_usable = |node: &&Node| {
            let has_failed = excluded.nodes.contains_key(&node.name)
                || excluded.carriers.contains_key(&(node.name.clone(), carrier.into()));
            node.name == best.name || (node.holds(carrier) && !has_failed)
        };
        let mut usable: Vec<&Node> = peers.iter().copied().filter(is_usable).collect();
        let mut allowed = self.options.nodes.clone();
        if usable.len() < peers.len() {
            usable.sort_by_key(|node| (node.name != best.name, is_tainted(node)));
            usable.truncate(MAX_NAMED_NODES);
            allowed = Selection { names: usable.iter().map(|node| node.name.clone()).collect(), ..allowed };
        }
        // Taints are respected as long as there is a node without them.
        let mut tolerated: BTreeSet<Taint> =
            usable.iter().filter(|_| is_tainted(best)).flat_map(|node| site_taints(node)).cloned().collect();
        if route == Route::Pinned {
            tolerated.extend(NO_NETWORK.map(|(key, effect)| Taint { key: key.into(), effect: effect.into() }));
        }
        Placement {
            arch,
            carrier: carrier.into(),
            pull_secrets: self.options.pull_secrets.clone(),
            preferred: Some(best.name.clone()),
            address: best.addresses.first().copied(),
            allowed,
            avoided: Vec::new(),
            tolerated: tolerated.into_iter().collect(),
        }
    }

    /// Without a list of nodes, the scheduler chooses, and we learn from what fails.
    pub fn blind(&self, excluded: &Exclusions) -> Result<Placement, Problem> {
        let Some(carrier) = self.options.carrier.clone() else {
            return Err(Problem::new("you may not list nodes, so no carrier can be chosen")
                .hint("name an image that the nodes already have with --carrier IMAGE, such as their pause image"));
        };
        let failures = excluded.nodes.iter().chain(excluded.carriers.iter().map(|((node, _), reason)| (node, reason)));
        let avoided: Vec<String> = failures.clone().map(|(node, _)| node.clone()).collect();
        let names = &self.options.nodes.names;
        let has_nodes_left = names.is_empty() || names.iter().any(|name| !avoided.contains(name));
        let arches = self.options.arch.map_or_else(|| self.injectors.0.keys().copied().collect(), |arch| vec![arch]);
        let Some(arch) = arches.into_iter().find(|arch| has_nodes_left && !excluded.arches.contains(arch)) else {
            return Err(self.no_node(
                failures.map(|(node, reason)| format!("{node}: {reason}")).chain(excluded.remarks.clone()).collect(),
            ));
        };
        let (pull_secrets, allowed) = (self.options.pull_secrets.clone(), self.options.nodes.clone());
        Ok(Placement {
            arch,
            carrier,
            pull_secrets,
            preferred: None,
            address: None,
            allowed,
            avoided,
            tolerated: Vec::new(),
        })
    }

    fn no_node(&self, mut reasons: Vec<String>) -> Problem {
        let mut problem = Problem::new("no node can run the seed");
        let mentions = |text: &str| reasons.iter().any(|reason| reason.contains(text));
        if mentions("need a pull secret") {
            problem = problem.hint("name a Secret in the seed's namespace that opens them with --pull-secret NAME");
        }
        if mentions("images") {
            problem = problem.hint("name an image that a node already has with --carrier IMAGE");
        }
        if mentions("too little cpu") || mentions("too little memory") {
            problem = problem.hint("ask for less with --requests cpu=0,memory=0");
        }
        for arch in
            Arch::ALL.into_iter().filter(|arch| mentions(&format!("no {arch} injector")) || self.injectors.0.is_empty())
        {
            problem = problem.hint(arch.missing_hint());
        }
        if problem.hints.is_empty() {
            problem = problem.hint("`kubectl describe nodes` tells more; mend one, or widen --node and --selector");
        }
        if reasons.is_empty() && self.nodes.is_some() {
            reasons.push(
                if self.options.nodes == Selection::default() {
                    "the cluster has no nodes"
                } else {
                    "none matches --node and --selector"
                }
                .into(),
            );
        }
        let more = reasons.len().saturating_sub(MAX_REASONS);
        reasons.truncate(MAX_REASONS);
        problem.details(reasons).details((more > 0).then(|| format!("and {more} more")))
    }
}

fn site_taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.taints
        .iter()
        .filter(|taint| !UNFIT.contains(&taint.key.as_str()) && NO_NETWORK.iter().all(|(key, _)| taint.key != *key))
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
    ["127.0.0.1:", "localhost:", "[::1]:"].iter().any(|host| name.starts_with(host))
        || name.contains(ociseed_registry::probe::REPOSITORY)
}

/// What `ctr images import` and bare image IDs leave in a node's list.
fn is_made_up(name: &str) -> bool {
    name.starts_with("sha256:") || (name.contains("import-") && name.contains('@'))
}
