//! What a seed or a load can do to a node's other images and pods, by way of the kubelet.

use crate::model::{Disk, Inputs, Node, SeedSpec, Via};
use indicatif::HumanBytes;
use ociseed_base::Problem;
use ociseed_images::Summary;

const MOST_LISTED: usize = 10;

/// Whether a pull of `image` under the seed's address would take it from pods that name it as the node has it now. A
/// kubelet that keeps pull records no longer trusts an image's preloaded names once it has pulled that image.
pub fn would_be_spoilt(node: &Node, image: &Summary) -> bool {
    let is_same = |name: &String| *name == image.name || name.ends_with(image.digest.as_str());
    node.keeps_pull_records
        && node.images.iter().any(|own| own.names.iter().any(is_same) && own.seeded_name().is_none())
}

pub fn warnings(spec: &SeedSpec, inputs: &Inputs) -> Vec<String> {
    let all = [
        // Under a mirror, nodes pull by the very names that they have.
        preloaded(inputs).filter(|_| spec.mirror.is_none() && inputs.options.load().is_none()),
        disks(spec, inputs),
    ];
    all.into_iter().flatten().map(|problem| problem.to_string()).collect()
}

fn preloaded(inputs: &Inputs) -> Option<Problem> {
    let is_at_risk = |image: &&Summary| inputs.facts.known_nodes().iter().any(|node| would_be_spoilt(node, image));
    let message = "nodes have these images already, and their kubelets keep pull records (KubeletEnsureSecretPulledImages). \
                   Once a node pulls one from the seed's address, its preloaded copy no longer starts under the original name:";
    let names = inputs.content.images.iter().filter(is_at_risk).map(|image| image.name.clone());
    let problem = Problem::new(message).details(names.take(MOST_LISTED));
    (!problem.details.is_empty())
        .then(|| problem.hint("use the original names, with --mirror, or leave those images out with --exclude"))
}

fn disks(spec: &SeedSpec, inputs: &Inputs) -> Option<Problem> {
    let Inputs { options, content, running, facts, .. } = inputs;
    let size: u64 = content.blob_sizes.iter().sum();
    let is_new = running.spec().is_none_or(|old| old.index != spec.index);
    let of_node = |node: &Node| {
        let may_have_replica = match spec.folders() {
            Some(folders) => folders.is_on(&node.name),
            None if spec.has_volumes() => false,
            None => {
                spec.placement.preferred.as_ref() == Some(&node.name)
                    || (spec.replicas > 1 && spec.placement.allowed.includes(node))
            }
        };
        let is_in_place = spec.via == Via::Stream && running.replica_on(&node.name).is_some();
        let lacking = content.images.iter().filter(|own| own.alias_of.is_none() && own.runs_on(&node.platform()));
        let pulled = lacking.filter(|own| !node.holds(&own.name)).map(|own| own.size).sum::<u64>();
        // Images share layers, which their own sizes count for each.
        let pulled = if size > 0 { pulled.min(size) } else { pulled };
        let for_images = if options.load().is_some() && options.is_target(node) {
            pulled.saturating_mul(node.distribution.disk_factor())
        } else {
            0
        };
        let added = if is_in_place { content.unheld } else { size };
        let (for_pod, disks) = (if is_new && may_have_replica { added } else { 0 }, node.disks.as_ref()?);
        let excess = match disks.pods == disks.images {
            true => excess(&disks.pods, for_pod.saturating_add(for_images)),
            false => excess(&disks.pods, for_pod).or(excess(&disks.images, for_images)),
        };
        Some(format!("{}: {}", node.name, excess?))
    };
    let lines = facts.known_nodes().iter().filter_map(of_node).take(MOST_LISTED);
    let problem = Problem::new("this would take nodes past a disk threshold of their kubelet:").details(lines);
    (!problem.details.is_empty())
        .then(|| problem.hint("free some disk there, or choose other nodes with --node or --selector"))
}

fn excess(disk: &Disk, bytes: u64) -> Option<String> {
    let thresholds =
        [(disk.evicts_below, "eviction of pods"), (disk.collects_below, "garbage collection of unused images")];
    let (below, what) =
        thresholds.into_iter().find(|(below, _)| bytes > 0 && disk.available.saturating_sub(bytes) < *below)?;
    let [needed, free, below] = [bytes, disk.available, below].map(HumanBytes);
    Some(format!("it needs about {needed} of the {free} that are free, and {what} starts below {below}"))
}
