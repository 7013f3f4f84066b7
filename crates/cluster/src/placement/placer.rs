//! Ranks the nodes. The same cluster always gives the same choice, and every node that is left out has a reason.

use super::carriers::{self, Carrier};
use super::demands::{Demands, injector_for};
use super::taints;
use super::tried::Tried;
use crate::model::{Node, Observed, PinnedNode, Placement, Route, SeedSpec, Selection};
use ociseed_base::Problem;
use ociseed_node::Arch;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Keeps a Deployment small in a large cluster.
const MAX_NAMED_NODES: usize = 50;
const MAX_REASONS: usize = 20;

pub struct Placer<'a> {
    pub demands: Demands<'a>,
    pub observed: &'a Observed,
    pub tried: &'a Tried,
}

/// A node that can run a replica, with what it would run in.
pub struct Candidate<'a> {
    pub node: &'a Node,
    pub arch: Arch,
    pub carrier: Carrier,
}

/// Where the replicas run, and how nodes reach them there.
#[derive(Clone)]
pub struct Location {
    pub placement: Placement,
    pub route: Route,
    /// Empty unless the route is pinned.
    pub pinned_nodes: Vec<PinnedNode>,
}

impl Location {
    pub fn of(spec: &SeedSpec) -> Self {
        Self {
            placement: spec.placement.clone(),
            route: spec.route(),
            pinned_nodes: spec.exposure.pinned_nodes().to_vec(),
        }
    }

    /// Whether the replicas of `spec` run here, by whichever route.
    pub fn is_that_of(&self, spec: &SeedSpec) -> bool {
        self.placement == spec.placement && self.pinned_nodes == spec.exposure.pinned_nodes()
    }
}

impl<'a> Placer<'a> {
    pub fn best(&self, route: Route, replicas: u32) -> Result<Location, Problem> {
        if self.observed.nodes.is_none() {
            return Ok(Location { placement: self.without_a_list_of_nodes()?, route, pinned_nodes: Vec::new() });
        }
        let has_unknown_name = self.demands.nodes.names.iter().any(|name| self.observed.is_gone(name));
        if has_unknown_name && !self.demands.may_lack_nodes {
            return Err(self.why_no_node(route));
        }
        let candidates = self.ranked(route);
        let first = candidates.first().ok_or_else(|| self.why_no_node(route))?;
        let mut best = self.location_of(first, route, replicas);
        // While nodes are being replaced, those with another carrier may have room for more replicas.
        let mut carriers = BTreeSet::from([(first.arch, &first.carrier.name)]);
        for other in &candidates {
            let is_as_good = other.carrier.rank == first.carrier.rank
                && taints::is_reserved(other.node) == taints::is_reserved(first.node);
            if is_as_good && carriers.insert((other.arch, &other.carrier.name)) && self.room(&best) < replicas {
                let location = self.location_of(other, route, replicas);
                if self.room(&location) > self.room(&best) {
                    best = location;
                }
            }
        }
        Ok(best)
    }

    fn location_of(&self, candidate: &Candidate, route: Route, replicas: u32) -> Location {
        let placement = self.around(candidate, route);
        let pinned_nodes =
            if route == Route::Pinned { self.pinned_nodes(candidate.node, &placement, replicas) } else { Vec::new() };
        Location { placement, route, pinned_nodes }
    }

    /// The best come first.
    pub fn ranked(&self, route: Route) -> Vec<Candidate<'a>> {
        let mut candidates: Vec<Candidate> = self.selected().filter_map(|node| self.judge(node, route).ok()).collect();
        candidates.sort_by_key(|Candidate { node, carrier, .. }| {
            let free_memory = node.free.get("memory").copied();
            (taints::is_reserved(node), carrier.rank, Reverse(free_memory), &node.name)
        });
        candidates
    }

    /// Names what is wrong with each node that was asked for.
    pub fn why_no_node(&self, route: Route) -> Problem {
        let mut reasons = Vec::new();
        for name in self.demands.nodes.names.iter().filter(|name| self.observed.is_gone(name)) {
            reasons.push((name.clone(), Problem::new("there is no such node")));
        }
        for node in self.selected() {
            if let Err(reason) = self.judge(node, route) {
                reasons.push((node.name.clone(), reason));
            }
        }
        self.no_node(reasons)
    }

    /// How many replicas fit, one to a node. Without a list of nodes, only trying tells.
    pub fn room(&self, location: &Location) -> u32 {
        let Location { placement, route, pinned_nodes } = location;
        if self.observed.nodes.is_none() {
            let named = placement.allowed.names.len();
            return if named == 0 { u32::MAX } else { named as u32 };
        }
        let mut nodes = self.fitting(placement, *route);
        if *route == Route::Pinned {
            nodes.retain(|node| pinned_nodes.iter().any(|pinned| pinned.name == node.name));
        }
        nodes.len() as u32
    }

    /// The one that the user has named, or else the best that has not failed on `node`.
    pub fn carrier_on(&self, node: &Node) -> Result<String, Problem> {
        Ok(carriers::on_node(node, &self.demands, self.tried)?.name)
    }

    fn selected(&self) -> impl Iterator<Item = &'a Node> {
        self.observed.known_nodes().iter().filter(|node| self.demands.nodes.includes(node))
    }

    fn judge(&self, node: &'a Node, route: Route) -> Result<Candidate<'a>, Problem> {
        let arch = injector_for(self.demands.injectors, node)?;
        if let Some(reason) = self.tried.nodes.get(&node.name) {
            return Err(reason.clone());
        }
        if let Some(obstacle) = self.demands.obstacle(node, arch, route) {
            return Err(obstacle);
        }
        Ok(Candidate { node, arch, carrier: carriers::on_node(node, &self.demands, self.tried)? })
    }

    /// The nodes on which a pod with this `placement` runs, or could.
    fn fitting(&self, placement: &Placement, route: Route) -> Vec<&'a Node> {
        let mut nodes = Vec::new();
        for node in self.observed.known_nodes() {
            let is_allowed = placement.allowed.includes(node)
                && !placement.avoided.contains(&node.name)
                && taints::of_the_site(node).all(|taint| placement.tolerated.contains(taint));
            let has_carrier = node.holds(&placement.carrier) || placement.preferred.as_ref() == Some(&node.name);
            let could_start = || has_carrier && self.judge(node, route).is_ok_and(|fit| fit.arch == placement.arch);
            if is_allowed && (self.observed.running.replica_on(&node.name).is_some() || could_start()) {
                nodes.push(node);
            }
        }
        nodes
    }

    /// `first`, and as many more as make `replicas`. Their addresses are all of one family.
    fn pinned_nodes(&self, first: &Node, placement: &Placement, replicas: u32) -> Vec<PinnedNode> {
        let Some(first_address) = first.addresses.first() else { return Vec::new() };
        let mut others = BTreeMap::new();
        for node in self.fitting(placement, Route::Pinned) {
            if let Some(address) = node.addresses.first()
                && address.is_ipv6() == first_address.is_ipv6()
                && node.name != first.name
                && others.len() + 1 < replicas as usize
            {
                others.insert(node.name.clone(), *address);
            }
        }
        PinnedNode::list(PinnedNode { name: first.name.clone(), address: *first_address }, others)
    }

    /// Prefers the node of `best`, and lets a lost pod come back on any node like it.
    fn around(&self, best: &Candidate, route: Route) -> Placement {
        let carrier = &best.carrier.name;
        let is_usable = |node: &&Node| {
            let has_failed =
                self.tried.nodes.contains_key(&node.name) || self.tried.carrier_failure(&node.name, carrier).is_some();
            node.name == best.node.name || (node.holds(carrier) && !has_failed)
        };
        let peers = self.selected().filter(|node| injector_for(self.demands.injectors, node) == Ok(best.arch));
        let (mut usable, unusable): (Vec<&Node>, Vec<&Node>) = peers.partition(is_usable);

        let mut allowed = self.demands.nodes.clone();
        let mut avoided = Vec::new();
        if self.observed.replaces_nodes() && allowed.names.is_empty() && unusable.len() <= MAX_NAMED_NODES {
            // A list of today's good nodes would keep the pod from each new one.
            avoided = unusable.iter().map(|node| node.name.clone()).collect();
        } else if !unusable.is_empty() {
            usable.sort_by_key(|node| (node.name != best.node.name, taints::is_reserved(node)));
            usable.truncate(MAX_NAMED_NODES);
            allowed.names = usable.iter().map(|node| node.name.clone()).collect();
        }

        let mut tolerated = BTreeSet::new();
        // Taints are respected as long as there is a node without them.
        if taints::is_reserved(best.node) {
            tolerated.extend(usable.iter().flat_map(|node| taints::of_the_site(node)).cloned());
        }
        if route == Route::Pinned {
            tolerated.extend(taints::of_no_network());
        }
        Placement {
            arch: best.arch,
            carrier: carrier.clone(),
            pull_secrets: self.demands.pull_secrets.to_vec(),
            preferred: Some(best.node.name.clone()),
            allowed,
            avoided,
            tolerated: tolerated.into_iter().collect(),
        }
    }

    /// The scheduler chooses, and we learn from what fails.
    fn without_a_list_of_nodes(&self) -> Result<Placement, Problem> {
        let Self { demands, observed, tried } = self;
        let Some(carrier) = demands.carrier.or(observed.running.spec().map(|old| old.placement.carrier.as_str()))
        else {
            return Err(Problem::new("you may not list nodes, so no carrier can be chosen")
                .hint("name an image that the nodes already have with --carrier IMAGE, such as their pause image"));
        };
        let mut reasons: Vec<(String, Problem)> = tried.nodes.clone().into_iter().collect();
        reasons.extend(tried.carriers.iter().map(|((node, _), reason)| (node.clone(), reason.clone())));
        let avoided: Vec<String> = reasons.iter().map(|(node, _)| node.clone()).collect();

        let names = &demands.nodes.names;
        let has_nodes_left = names.is_empty() || names.iter().any(|name| !avoided.contains(name));
        let arches = Arch::ALL.into_iter().filter(|arch| demands.arch.is_none_or(|asked| asked == *arch));
        let (built, absent): (Vec<Arch>, Vec<Arch>) = arches.partition(|arch| demands.injectors.0.contains_key(arch));
        if has_nodes_left && let Some(arch) = built.into_iter().find(|arch| !tried.arches.contains_key(arch)) {
            return Ok(Placement {
                pull_secrets: demands.pull_secrets.to_vec(),
                allowed: demands.nodes.clone(),
                avoided,
                ..Placement::anywhere(arch, carrier.into())
            });
        }

        reasons.extend(tried.arches.iter().map(|(arch, reason)| (arch.to_string(), reason.clone())));
        for arch in absent {
            let reason = Problem::new(format!("this build has no {arch} injector")).hint(arch.missing_hint());
            reasons.push((arch.to_string(), reason));
        }
        Err(self.no_node(reasons))
    }

    fn no_node(&self, reasons: Vec<(String, Problem)>) -> Problem {
        let total = reasons.len();
        let mut problem =
            Problem::new("no node can run the seed").including_each(reasons.into_iter().take(MAX_REASONS));
        if total > MAX_REASONS {
            problem.details.push(format!("and {} more", total - MAX_REASONS));
        } else if total == 0 && *self.demands.nodes == Selection::default() {
            problem.details.push("the cluster has no nodes".into());
        } else if total == 0 {
            problem.details.push("none matches --node and --selector".into());
        }
        if !problem.hints.is_empty() {
            return problem;
        }
        let describe = self.demands.seed.kubectl("describe nodes");
        problem.hint(format!("{describe} tells more; fix one, or widen --node and --selector"))
    }
}
