//! What a seed or a load can do to a node's other images and pods, by way of the kubelet.

use crate::model::{Command, Content, Disk, Node, Observed, Running, SeedSpec, Storage};
use indicatif::HumanBytes;
use ociseed_base::Problem;
use ociseed_images::Summary;

const MOST_LISTED: usize = 10;

/// Whether a pull of `image` under the seed's address would take it from pods that name it as the node has it now. A
/// kubelet that keeps pull records no longer trusts an image's preloaded names once it has pulled that image.
pub fn would_be_spoilt(node: &Node, image: &Summary) -> bool {
    let is_same = |name: &String| *name == image.name || name.ends_with(image.digest.as_str());
    node.kubelet.keeps_pull_records
        && node.images.iter().any(|present| present.names.iter().any(is_same) && present.seeded_name().is_none())
}

pub fn warnings(spec: &SeedSpec, command: &Command, content: &Content, observed: &Observed) -> Vec<Problem> {
    let mut warnings = Vec::new();
    // Under a mirror, nodes pull by the very names that they have.
    if spec.mirror.is_none() && command.load().is_none() {
        warnings.extend(preloaded_images(&content.images, observed.known_nodes()));
    }
    let full_disks = observed.known_nodes().iter().filter_map(|node| {
        let for_replica = bytes_for_a_replica(node, spec, content, &observed.running);
        let for_images =
            if command.load().is_some() && command.is_for(node) { bytes_for_pulls(node, content) } else { 0 };
        Some(format!("{}: {}", node.name, threshold_passed(node, for_replica, for_images)?))
    });
    let problem = Problem::new("this would take nodes past a disk threshold of their kubelet:")
        .details(full_disks.take(MOST_LISTED))
        .hint("free some disk there, or choose other nodes with --node or --selector");
    warnings.extend(problem.if_it_has_details());
    warnings
}

fn preloaded_images(images: &[Summary], nodes: &[Node]) -> Option<Problem> {
    let at_risk = images.iter().filter(|image| nodes.iter().any(|node| would_be_spoilt(node, image)));
    let message = "nodes have these images already, and their kubelets keep pull records (KubeletEnsureSecretPulledImages). \
                   Once a node pulls one from the seed's address, its preloaded copy no longer starts under the original name:";
    Problem::new(message)
        .details(at_risk.map(|image| image.name.clone()).take(MOST_LISTED))
        .hint("use the original names, with --mirror, or leave those images out with --exclude")
        .if_it_has_details()
}

/// What the run may add to the kubelet's own disk on `node`.
fn bytes_for_a_replica(node: &Node, spec: &SeedSpec, content: &Content, running: &Running) -> u64 {
    let may_have_replica = match &spec.storage {
        Storage::Node(folders) => folders.is_on(&node.name),
        Storage::Class(_) => false,
        Storage::Etcd(_) | Storage::Temporary => {
            spec.placement.preferred.as_ref() == Some(&node.name)
                || (spec.replicas > 1 && spec.placement.allowed.includes(node))
        }
    };
    let has_same_images = running.spec().is_some_and(|old| old.catalog.index == spec.catalog.index);
    if has_same_images || !may_have_replica {
        return 0;
    }
    if spec.is_stream() && running.replica_on(&node.name).is_some() { content.bytes_to_send } else { content.size() }
}

/// What a `load` adds to the runtime's disk on `node`.
fn bytes_for_pulls(node: &Node, content: &Content) -> u64 {
    let is_pulled =
        |image: &&Summary| image.alias_of.is_none() && image.runs_on(&node.platform()) && !node.holds(&image.name);
    let mut bytes: u64 = content.images.iter().filter(is_pulled).map(|image| image.size).sum();
    // Images share layers, which their own sizes count for each.
    if content.size() > 0 {
        bytes = bytes.min(content.size());
    }
    bytes.saturating_mul(node.distribution.disk_factor())
}

fn threshold_passed(node: &Node, for_replica: u64, for_images: u64) -> Option<String> {
    let disks = node.kubelet.disks.as_ref()?;
    if disks.pods == disks.images {
        return excess(&disks.pods, for_replica.saturating_add(for_images));
    }
    excess(&disks.pods, for_replica).or(excess(&disks.images, for_images))
}

fn excess(disk: &Disk, bytes: u64) -> Option<String> {
    if bytes == 0 {
        return None;
    }
    let left = disk.available.saturating_sub(bytes);
    let thresholds =
        [(disk.evicts_below, "eviction of pods"), (disk.collects_below, "garbage collection of unused images")];
    let (below, what) = thresholds.into_iter().find(|(below, _)| left < *below)?;
    let [needed, free, below] = [bytes, disk.available, below].map(HumanBytes);
    Some(format!("it needs about {needed} of the {free} that are free, and {what} starts below {below}"))
}
