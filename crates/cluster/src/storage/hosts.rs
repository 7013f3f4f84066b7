//! Chooses the nodes whose folders hold the replicas, and gives each its place in a StatefulSet.

use super::folder::Folder;
use super::objects;
use crate::model::{FolderSet, Folders, Host, Inputs, Node, Placement, SeedSpec};
use crate::placement::{self, Candidate, Tried};
use crate::pods;
use ociseed_kube::PodState;
use ociseed_node::Arch;
use std::net::IpAddr;

/// A node that is to have a replica, with what that runs in.
#[derive(Clone)]
struct Site {
    host: Host,
    arch: Arch,
    carrier: String,
}

/// Whether a replica could start on `node` now.
pub fn is_available(node: &Node, placement: &Placement, tried: &Tried) -> bool {
    placement::hindrance(node, placement).is_none() && !tried.nodes.contains_key(&node.name)
}

/// Up to `wanted` nodes. A replica stays on its node while that is away, unless `repair` can copy it to another.
pub fn folders(
    inputs: &Inputs,
    tried: &Tried,
    placement: &Placement,
    is_pinned: bool,
    path: String,
    wanted: u32,
) -> Folders {
    let running = &inputs.running;
    let old = running.spec().and_then(SeedSpec::folders).filter(|old| old.path == path);
    if let Some(old) = old.filter(|_| inputs.facts.nodes.is_none()) {
        return old.clone();
    }
    let old_sets = old.map_or(&[][..], |old| &old.sets);
    let is_full = |site: &Site| running.serving().any(|pod| pod.node() == Some(&site.host.node));
    let mut kept = Vec::from_iter(
        old_sets.iter().flat_map(|set| set.hosts.iter().filter_map(|host| kept_site(inputs, tried, set, host))),
    );
    kept.sort_by_key(|site| !is_full(site));
    let is_there =
        |site: &Site| inputs.facts.node(&site.host.node).is_some_and(|node| is_available(node, placement, tried));
    let (there, mut away): (Vec<_>, Vec<_>) = kept.iter().cloned().partition(is_there);
    // A seed that no run has finished has nothing to wait for.
    away.retain(|_| running.finished().is_some());

    let has_copy = !there.is_empty() || away.iter().any(is_full);
    let moves = if inputs.options.has_sources() { !has_copy } else { has_copy };
    let fresh = fresh_sites(inputs, tried, placement, is_pinned, &kept);
    let mut sites =
        if moves { [there.clone(), fresh, away.clone()] } else { [there.clone(), away.clone(), fresh] }.concat();
    sites.truncate(wanted as usize);
    // A replica that gives up its place in a StatefulSet stops at once, so the only full one keeps it for now.
    if let Some(last_full) =
        away.iter().find(|site| is_full(site)).filter(|_| !there.is_empty() && !sites.iter().any(is_full))
    {
        sites.pop();
        sites.insert(0, last_full.clone());
    }
    let taken = running.finished().map(|old| objects::sets(&old.spec)).unwrap_or_default();
    Folders { path, sets: arrange(old_sets, sites, inputs.id(), taken.into_iter().map(|set| set.suffix).collect()) }
}

/// `None` if the node has gone, or the request now rules it out.
fn kept_site(inputs: &Inputs, tried: &Tried, set: &FolderSet, host: &Host) -> Option<Site> {
    let request = &inputs.options.settings;
    let node = inputs
        .facts
        .node(&host.node)
        .filter(|node| request.nodes.includes(node) && request.arch.is_none_or(|arch| arch == set.arch))?;
    let has_failed = tried.carriers.contains_key(&(host.node.clone(), set.carrier.clone()));
    let is_overruled = request.carrier.as_ref().is_some_and(|asked| *asked != set.carrier);
    let carrier =
        if has_failed || is_overruled { placement::carrier_on(inputs, tried, node).ok()? } else { set.carrier.clone() };
    Some(Site { host: host.clone(), arch: set.arch, carrier })
}

/// The nodes that could take a replica and have none, the best first.
fn fresh_sites(inputs: &Inputs, tried: &Tried, placement: &Placement, is_pinned: bool, kept: &[Site]) -> Vec<Site> {
    let left_over = Vec::from_iter(inputs.running.volumes.iter().filter_map(Folder::of).map(|folder| folder.host.node));
    let is_ipv6 = |address: Option<&IpAddr>| address.map(IpAddr::is_ipv6);
    let is_free = |node: &Node| {
        kept.iter().all(|site| site.host.node != node.name)
            && is_available(node, placement, tried)
            && (!is_pinned || is_ipv6(node.addresses.first()) == is_ipv6(placement.address.as_ref()))
    };
    let usual = Vec::from_iter(kept.iter().map(|site| &site.carrier).chain([&placement.carrier]));
    let site = |Candidate { node, arch, carrier }| {
        let works =
            |name: &&&String| node.holds(name) && !tried.carriers.contains_key(&(node.name.clone(), name.to_string()));
        let shared = usual.iter().find(works).filter(|_| inputs.options.settings.carrier.is_none());
        let hostname = node.labels.get("kubernetes.io/hostname")?.clone();
        Some(Site {
            host: Host { node: node.name.clone(), hostname },
            arch,
            carrier: shared.map_or(carrier, ToString::to_string),
        })
    };
    let candidates = placement::ranked(inputs, tried, is_pinned).0.into_iter().filter(|own| is_free(own.node));
    let mut sites = Vec::from_iter(candidates.filter_map(site));
    sites.sort_by_key(|site| {
        (
            !left_over.contains(&site.host.node),
            placement.preferred.as_ref() != Some(&site.host.node),
            !usual.contains(&&site.carrier),
        )
    });
    sites
}

/// Each site that a set already has keeps its ordinal as far as possible, and so its pod.
fn arrange(old: &[FolderSet], mut sites: Vec<Site>, seed_id: &str, mut taken: Vec<String>) -> Vec<FolderSet> {
    let fits = |set: &FolderSet, site: &Site| (set.arch, &set.carrier) == (site.arch, &site.carrier);
    let mut sets: Vec<(FolderSet, Vec<Option<Host>>)> = Vec::new();
    for set in old {
        let Some(first) = sites.iter().find(|site| set.hosts.contains(&site.host)) else { continue };
        let set = FolderSet { carrier: first.carrier.clone(), ..set.clone() };
        let stays = |host: &Host| {
            sites.extract_if(.., |site| site.host == *host && fits(&set, site)).next().map(|site| site.host)
        };
        let places = set.hosts.iter().map(stays).collect();
        taken.push(set.suffix.clone());
        sets.push((set, places));
    }
    for site in sites {
        match sets.iter_mut().find(|(set, _)| fits(set, &site)) {
            Some((_, places)) => match places.iter_mut().find(|place| place.is_none()) {
                Some(place) => *place = Some(site.host),
                None => places.push(Some(site.host)),
            },
            None => {
                let suffix = pods::free_suffix(seed_id, &Vec::from_iter(taken.iter().map(String::as_str)));
                taken.push(suffix.clone());
                let set =
                    FolderSet { suffix, arch: site.arch, carrier: site.carrier, first_ordinal: 0, hosts: Vec::new() };
                sets.push((set, vec![Some(site.host)]));
            }
        }
    }
    sets.into_iter().map(|(set, places)| without_gaps(set, places)).collect()
}

/// A StatefulSet's ordinals are a range. A gap at its start moves that start, and the last host fills any other.
fn without_gaps(set: FolderSet, mut places: Vec<Option<Host>>) -> FolderSet {
    let skipped = places.iter().take_while(|place| place.is_none()).count();
    places.drain(..skipped);
    while let Some(gap) = places.iter().position(Option::is_none) {
        places.swap_remove(gap);
    }
    FolderSet {
        first_ordinal: set.first_ordinal + skipped as u32,
        hosts: places.into_iter().flatten().collect(),
        ..set
    }
}

/// Makes `placement` tell of these nodes, since relays and messages read that.
pub fn place_on(folders: &Folders, inputs: &Inputs, is_pinned: bool, placement: Placement) -> Placement {
    let Some((set, first)) = folders.sets.first().zip(folders.hosts().next()).filter(|_| inputs.facts.nodes.is_some())
    else {
        return placement;
    };
    let address = |host: &Host| inputs.facts.node(&host.node)?.addresses.first().copied();
    let others = folders.hosts().skip(1).filter(|_| is_pinned);
    Placement {
        arch: set.arch,
        carrier: set.carrier.clone(),
        preferred: Some(first.node.clone()),
        address: address(first),
        companions: others.filter_map(|host| Some((host.node.clone(), address(host)?))).collect(),
        ..placement
    }
}
