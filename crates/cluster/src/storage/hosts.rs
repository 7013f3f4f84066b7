//! Chooses the nodes whose folders hold the replicas.

use super::folder::Folder;
use super::objects;
use super::ordinals::{self, Site};
use crate::model::{FolderSet, Folders, Host, Node, Observed, PinnedNode, Placement, Request, Route};
use crate::placement::{self, Candidate, Location, Placer, Tried};
use ociseed_kube::PodState;
use std::net::IpAddr;

/// Whether a replica could start on `node` now.
pub fn is_available(node: &Node, placement: &Placement, tried: &Tried) -> bool {
    placement::hindrance(node, placement).is_none() && !tried.nodes.contains_key(&node.name)
}

/// Up to `wanted` nodes. A replica stays on its node while that is away, unless `repair` can copy it to another.
pub fn folders(path: String, wanted: u32, location: &Location, placer: &Placer, request: &Request) -> Folders {
    let Placer { observed, tried, .. } = placer;
    let running = &observed.running;
    let old = running.spec().and_then(|old| old.storage.folders()).filter(|old| old.path == path);
    if let Some(old) = old
        && observed.nodes.is_none()
    {
        return old.clone();
    }
    let old_sets = old.map_or(&[][..], |old| &old.sets);

    let is_full = |site: &Site| running.serving().any(|pod| pod.node() == Some(&site.host.node));
    let mut kept = Vec::new();
    for set in old_sets {
        kept.extend(set.hosts.iter().filter_map(|host| kept_site(set, host, placer)));
    }
    kept.sort_by_key(|site| !is_full(site));
    let fresh = fresh_sites(&kept, location, placer);
    let is_there =
        |site: &Site| observed.node(&site.host.node).is_some_and(|node| is_available(node, &location.placement, tried));
    let (there, mut away): (Vec<Site>, Vec<Site>) = kept.into_iter().partition(is_there);
    // A seed that no run has finished has nothing to wait for.
    if running.finished().is_none() {
        away.clear();
    }

    let full_but_away = away.iter().find(|site| is_full(site)).cloned();
    let has_one_there = !there.is_empty();
    let has_copy = has_one_there || full_but_away.is_some();
    // Only a `repair` with something to copy, or sources with nothing to wait for, give up a node that is away.
    let moves = if request.command.has_sources() { !has_copy } else { has_copy };
    let (awaited, given_up): (Vec<Site>, Vec<Site>) =
        away.into_iter().partition(|site| !moves || request.waits_for(&site.host.node));
    let mut sites = [there, awaited, fresh, given_up].concat();
    sites.truncate(wanted as usize);
    // A replica that gives up its place in a StatefulSet stops at once, so the only full one keeps it for now.
    if let Some(last_full) = full_but_away
        && has_one_there
        && !sites.iter().any(is_full)
    {
        sites.pop();
        sites.insert(0, last_full);
    }

    let running_sets = running.finished_spec().map(objects::sets).unwrap_or_default();
    let taken_suffixes = running_sets.into_iter().map(|set| set.suffix).collect();
    Folders { path, sets: ordinals::arrange(old_sets, sites, request.seed_id(running), taken_suffixes) }
}

/// `None` if the node has gone, or the settings now rule it out.
fn kept_site(set: &FolderSet, host: &Host, placer: &Placer) -> Option<Site> {
    let demands = &placer.demands;
    let node = placer.observed.node(&host.node)?;
    if !demands.nodes.includes(node) || demands.arch.is_some_and(|asked| asked != set.arch) {
        return None;
    }
    let has_failed = placer.tried.carrier_failure(&host.node, &set.carrier).is_some();
    let is_overruled = demands.carrier.is_some_and(|asked| asked != set.carrier);
    let carrier = if has_failed || is_overruled { placer.carrier_on(node).ok()? } else { set.carrier.clone() };
    Some(Site { host: host.clone(), arch: set.arch, carrier })
}

/// The nodes that could take a replica and have none, the best first.
fn fresh_sites(kept: &[Site], location: &Location, placer: &Placer) -> Vec<Site> {
    let placement = &location.placement;
    // Nodes that share a carrier share a StatefulSet.
    let mut usual_carriers: Vec<&String> = kept.iter().map(|site| &site.carrier).collect();
    usual_carriers.push(&placement.carrier);
    let pinned_family = location.pinned_nodes.first().map(|node| node.address.is_ipv6());

    let mut sites = Vec::new();
    for Candidate { node, arch, carrier } in placer.ranked(location.route) {
        let has_replica = kept.iter().any(|site| site.host.node == node.name);
        let has_other_family =
            location.route == Route::Pinned && node.addresses.first().map(IpAddr::is_ipv6) != pinned_family;
        if has_replica || has_other_family || !is_available(node, placement, placer.tried) {
            continue;
        }
        let Some(hostname) = node.labels.get("kubernetes.io/hostname") else { continue };
        let works = |name: &&&String| node.holds(name) && placer.tried.carrier_failure(&node.name, name).is_none();
        let carrier = match usual_carriers.iter().find(works) {
            Some(shared) if placer.demands.carrier.is_none() => shared.to_string(),
            _ => carrier.name,
        };
        sites.push(Site { host: Host { node: node.name.clone(), hostname: hostname.clone() }, arch, carrier });
    }

    let left_over = Folder::all_of(&placer.observed.running.volumes, Vec::new());
    sites.sort_by_key(|site| {
        let has_folder = left_over.iter().any(|folder| folder.host.node == site.host.node);
        let is_preferred = placement.preferred.as_ref() == Some(&site.host.node);
        (!has_folder, !is_preferred, !usual_carriers.contains(&&site.carrier))
    });
    sites
}

/// `location` with the nodes of `folders`, since relays and messages read it.
pub fn located_on(folders: &Folders, location: Location, observed: &Observed) -> Location {
    let (Some(set), Some(first), Some(_)) = (folders.sets.first(), folders.hosts().next(), &observed.nodes) else {
        return location;
    };
    let address_of = |host: &Host| observed.node(&host.node)?.addresses.first().copied();
    let mut pinned_nodes = Vec::new();
    if location.route == Route::Pinned
        && let Some(address) = address_of(first)
    {
        let others = folders.hosts().skip(1).filter_map(|host| Some((host.node.clone(), address_of(host)?)));
        pinned_nodes = PinnedNode::list(PinnedNode { name: first.node.clone(), address }, others.collect());
    }
    let placement = Placement {
        arch: set.arch,
        carrier: set.carrier.clone(),
        preferred: Some(first.node.clone()),
        ..location.placement
    };
    Location { placement, route: location.route, pinned_nodes }
}
