//! Whether more images fit on a replica's disk. Past the kubelet's threshold, it evicts the replicas and all else.

use super::folder::Folder;
use crate::model::{Content, Failure, Fault, Medium, Node, Observed, SeedSpec, Space, Storage};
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
    let Some(node) = node.filter(|node| node.disk_size > 0) else {
        return if medium == Medium::Class { 0 } else { percent(USUAL_PERCENT) };
    };
    // The kubelet watches no other filesystem than its own.
    if node.disk_size.abs_diff(total) > percent(1) {
        return 0;
    }
    if let Some(disks) = &node.kubelet.disks {
        return disks.pods.evicts_below;
    }
    if node.disk_held_back.abs_diff(percent(SHOWN_PERCENT)) < percent(1) / 2 {
        return percent(USUAL_PERCENT);
    }
    // This also counts what the site has reserved, so it may be too strict but is never too lax.
    node.disk_held_back
}

/// Why the replica on `node` cannot take `needed` more bytes. Another node may take a replica that does not run yet.
pub fn shortage(medium: Medium, observed: &Observed, node: &str, space: Space, needed: u64) -> Option<Failure> {
    let floor = floor(observed.node(node), medium, space.total);
    if needed == 0 || space.total == 0 || space.free.saturating_sub(floor) >= needed {
        return None;
    }
    let mut message = format!(
        "{node} has too little disk: the seed needs {} more, and {} are free",
        HumanBytes(needed),
        HumanBytes(space.free)
    );
    if floor > 0 {
        message += &format!(", but its kubelet evicts pods below {}", HumanBytes(floor));
    }
    let hint = match medium {
        Medium::Class if floor == 0 => "ask for larger volumes with --storage-size",
        Medium::Node => "free some space there, or choose other nodes with --node or another disk with --storage-path",
        _ => "free some space there, or choose another node with --node",
    };
    let old_folders = observed.running.finished_spec().and_then(|old| old.storage.folders());
    let has_replica = observed.running.replica_on(node).is_some() || old_folders.is_some_and(|old| old.is_on(node));
    let fault = if has_replica || medium == Medium::Class { Fault::Other } else { Fault::Node };
    Some(Failure::new(fault, Problem::new(message).hint(hint)).on(Some(node.into())))
}

/// Checks the disks by what the survey has seen, before any pod is started. A real stream is checked again, with each
/// replica's own word of what it has.
pub struct Forecast<'a> {
    pub spec: &'a SeedSpec,
    pub content: &'a Content,
    pub observed: &'a Observed,
    /// The running replicas are to take the new images.
    pub is_in_place: bool,
    pub is_dry_run: bool,
}

impl Forecast<'_> {
    pub fn shortage(&self) -> Option<Failure> {
        let nodes: Vec<&str> = match self.spec.storage.folders() {
            Some(folders) => folders.hosts().map(|host| host.node.as_str()).collect(),
            None if self.is_in_place => self.observed.running.replicas().filter_map(|pod| pod.node()).collect(),
            None => self.spec.placement.preferred.as_deref().into_iter().collect(),
        };
        let medium = self.spec.storage.medium();
        nodes
            .into_iter()
            .find_map(|node| shortage(medium, self.observed, node, self.space_on(node)?, self.needed_on(node)?))
    }

    /// `None` if only the replica itself can tell.
    fn needed_on(&self, node: &str) -> Option<u64> {
        let running = &self.observed.running;
        if self.is_in_place && running.replica_on(node).is_some() {
            let size_of = |spec: &SeedSpec| spec.storage.claims().map(|claims| claims.size);
            let will_grow = size_of(self.spec) > running.spec().and_then(size_of);
            if !self.is_dry_run || !self.spec.is_stream() || will_grow {
                return None;
            }
            return Some(self.content.bytes_to_send);
        }
        let has_folder = running.volumes.iter().filter_map(Folder::of).any(|folder| folder.host.node == node);
        if has_folder && self.spec.storage.folders().is_some() {
            return None;
        }
        Some(self.content.size())
    }

    /// A replica tells of the disk that it has, and a kubelet of its own.
    fn space_on(&self, node: &str) -> Option<Space> {
        let running = &self.observed.running;
        let is_same_disk =
            self.is_in_place || (is_on_kubelets_disk(self.spec) && running.spec().is_some_and(is_on_kubelets_disk));
        if is_same_disk && let Some(space) = running.disks.get(node) {
            return Some(*space);
        }
        if !is_on_kubelets_disk(self.spec) {
            return None;
        }
        let node = self.observed.node(node)?;
        Some(Space { free: node.kubelet.disks.as_ref()?.pods.available, total: node.disk_size })
    }
}

fn is_on_kubelets_disk(spec: &SeedSpec) -> bool {
    match &spec.storage {
        Storage::Class(_) => false,
        Storage::Node(folders) => folders.path.starts_with("/var/lib/kubelet/"),
        Storage::Etcd(_) | Storage::Temporary => true,
    }
}
