//! Which taints keep a seed off a node, and which ones it may tolerate.

use crate::model::{Health, Node, Placement, Taint};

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

/// What keeps a pod from the node that was chosen for it.
#[derive(Debug, PartialEq, Eq)]
pub struct Hindrance {
    pub reason: String,
    /// A kubelet that has just restarted may call its node not ready until its next report.
    pub may_pass: bool,
}

/// `node` was fit for `placement` when that was made, and has been read again since.
pub fn hindrance(node: &Node, placement: &Placement) -> Option<Hindrance> {
    if node.is_cordoned {
        return Some(Hindrance { reason: "is cordoned".into(), may_pass: false });
    }
    let mut untolerated = node.taints.iter().filter(|taint| !placement.tolerated.contains(taint));
    let lasting = untolerated.clone().find(|taint| !is_about_readiness(taint));
    if let Health::Down(reason) = &node.health {
        return Some(Hindrance { reason: format!("is not ready: {reason}"), may_pass: lasting.is_none() });
    }
    let taint = lasting.or(untolerated.next())?;
    Some(Hindrance { reason: format!("has the taint {}", taint.key), may_pass: lasting.is_none() })
}

pub fn of_no_network() -> [Taint; 3] {
    NO_NETWORK.map(|(key, effect)| Taint { key: key.into(), effect: effect.into() })
}

/// Those by which the site reserves the node for some workloads.
pub fn of_the_site(node: &Node) -> impl Iterator<Item = &Taint> {
    node.taints.iter().filter(|taint| !UNFIT.contains(&taint.key.as_str()) && !is_about_readiness(taint))
}

pub fn is_reserved(node: &Node) -> bool {
    of_the_site(node).next().is_some()
}

fn is_about_readiness(taint: &Taint) -> bool {
    NO_NETWORK.iter().any(|(key, _)| taint.key == *key)
}
