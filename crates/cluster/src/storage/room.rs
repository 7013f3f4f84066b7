//! Whether more images fit on a replica's disk. Past the kubelet's threshold, it evicts the replicas and all else.

use super::folder::Folder;
use crate::model::{Failure, Fault, Inputs, Medium, Node, SeedSpec, Space, Via};
use indicatif::HumanBytes;
use ociseed_base::Problem;
use ociseed_kube::PodState;

/// The kubelet's default for the disk that holds the runtime's images, which is usually its own disk too.
const USUAL_PERCENT: u64 = 15;
/// Its default for its own disk, which is the only one that a Node object shows.
const SHOWN_PERCENT: u64 = 10;

/// The bytes that must stay free on a filesystem of `total` bytes that a replica on `node` uses.
pub fn floor(node: Option<&Node>, medium: Medium, total: u64) -> u64 {
    let percent = |share: u64| total / 100 * share;
    match node.filter(|node| node.disk_size > 0) {
        None => {
            if medium == Medium::Class {
                0
            } else {
                percent(USUAL_PERCENT)
            }
        }
        // The kubelet watches no other filesystem than its own.
        Some(node) if node.disk_size.abs_diff(total) > percent(1) => 0,
        Some(Node { disks: Some(disks), .. }) => disks.pods.evicts_below,
        Some(node) if node.disk_held_back.abs_diff(percent(SHOWN_PERCENT)) < percent(1) / 2 => percent(USUAL_PERCENT),
        // This also counts what the site has reserved, so it may be too strict but is never too lax.
        Some(node) => node.disk_held_back,
    }
}

/// Why the replica on `node` cannot take `needed` more bytes. Another node may take a replica that does not run yet.
pub fn shortage(spec: &SeedSpec, inputs: &Inputs, node: &str, space: Space, needed: u64) -> Option<Failure> {
    let floor = floor(inputs.facts.node(node), spec.medium(), space.total);
    if needed == 0 || space.total == 0 || space.free.saturating_sub(floor) >= needed {
        return None;
    }
    let evicts =
        if floor > 0 { format!(", but its kubelet evicts pods below {}", HumanBytes(floor)) } else { String::new() };
    let message = format!(
        "{node} has too little disk: the seed needs {} more, and {} are free{evicts}",
        HumanBytes(needed),
        HumanBytes(space.free)
    );
    let problem = Problem::new(message).hint(match spec.medium() {
        Medium::Class if floor == 0 => "ask for larger volumes with --storage-size",
        Medium::Node => "free some space there, or choose other nodes with --node or another disk with --storage-path",
        _ => "free some space there, or choose another node with --node",
    });
    let has_replica = inputs.running.replica_on(node).is_some()
        || inputs.running.finished().and_then(|old| old.spec.folders()).is_some_and(|old| old.is_on(node));
    let fault = if has_replica || spec.medium() == Medium::Class { Fault::Other } else { Fault::Node };
    Some(Failure::new(fault, problem).on(Some(node.into())))
}

/// The same from what the survey has seen, before any pod is started. `is_in_place` if the running replicas are to take
/// the new images. A real stream is checked again, with each replica's own word of what it has.
pub fn foreseen_shortage(spec: &SeedSpec, inputs: &Inputs, is_in_place: bool) -> Option<Failure> {
    let Inputs { running, content, facts, options, .. } = inputs;
    let (whole, left_over) = (content.blob_sizes.iter().sum(), Folder::all_of(&running.volumes, Vec::new()));
    let nodes: Vec<&str> = match spec.folders() {
        Some(folders) => folders.hosts().map(|host| host.node.as_str()).collect(),
        None if is_in_place => running.replicas().filter_map(|pod| pod.node()).collect(),
        None => spec.placement.preferred.as_deref().into_iter().collect(),
    };
    // A replica tells of the disk that it has, and a kubelet of its own.
    let is_on_kubelets_disk = |spec: &SeedSpec| {
        spec.claims().is_none() && spec.folders().is_none_or(|own| own.path.starts_with("/var/lib/kubelet/"))
    };
    let is_same_disk = is_in_place || (is_on_kubelets_disk(spec) && running.spec().is_some_and(is_on_kubelets_disk));
    let size_held = running.spec().and_then(SeedSpec::claims).map(|old| old.size);
    nodes.into_iter().find_map(|name| {
        let needed = match running.replica_on(name) {
            Some(_)
                if is_in_place
                    && (!options.dry_run
                        || spec.via != Via::Stream
                        || spec.claims().map(|own| own.size) > size_held) =>
            {
                return None;
            }
            Some(_) if is_in_place => content.unheld,
            _ if left_over.iter().any(|folder| folder.host.node == name) && spec.folders().is_some() => return None,
            _ => whole,
        };
        let of_kubelet = || {
            let node = facts.node(name).filter(|_| is_on_kubelets_disk(spec))?;
            Some(Space { free: node.disks.as_ref()?.pods.available, total: node.disk_size })
        };
        shortage(
            spec,
            inputs,
            name,
            running.disks.get(name).copied().filter(|_| is_same_disk).or_else(of_kubelet)?,
            needed,
        )
    })
}
