//! Decides the pods of self-repair. No I/O.

use super::image::is_its_name;
use crate::model::{Node, Observed, SeedSpec, SelfRepair};
use crate::placement;
use ociseed_images::Summary;
use ociseed_node::Arch;

/// One goes on while the other's node is replaced.
const MOST_PODS: usize = 2;

/// `images` are empty if the seed has not told them.
pub fn plan(spec: &SeedSpec, images: &[Summary], observed: &Observed) -> Option<SelfRepair> {
    if !spec.settings.has_self_repair() {
        return None;
    }
    let old = observed.running.spec().and_then(|old| old.self_repair.clone());
    let mut planned = images.iter().find_map(of_the_image).or(old.clone())?;
    planned.pods = match &observed.nodes {
        Some(nodes) => pods_for(spec, planned.arch, nodes),
        None => old.map_or(1, |old| old.pods),
    };
    Some(planned)
}

fn of_the_image(image: &Summary) -> Option<SelfRepair> {
    if !is_its_name(&image.name) || image.is_superseded() {
        return None;
    }
    let (_, tag) = image.name.rsplit_once(':')?;
    let arch = Arch::from_name(image.platforms.first()?.strip_prefix("linux/")?)?;
    Some(SelfRepair { tag: tag.into(), digest: image.digest.clone(), arch, pods: 1 })
}

/// Those that are down or cordoned count, so that the number does not change with each reboot.
pub fn pods_for(spec: &SeedSpec, arch: Arch, nodes: &[Node]) -> u32 {
    let is_tolerated =
        |node: &&Node| placement::taints_of_the_site(node).all(|taint| spec.placement.tolerated.contains(taint));
    let fitting = nodes.iter().filter(|node| can_run(node, arch)).filter(is_tolerated).count();
    fitting.clamp(1, MOST_PODS) as u32
}

pub fn can_run(node: &Node, arch: Arch) -> bool {
    node.os == "linux" && node.arch == arch.name()
}
