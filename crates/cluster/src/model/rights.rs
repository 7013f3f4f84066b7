//! The rights that a run needs, and which of them the user lacks. `docs/rbac/` holds roles with exactly these.

use ociseed_base::Problem;
use ociseed_kube::Kind;

/// What a right is needed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Always,
    NewNamespace,
    Probe,
    Relays,
    Mirror,
    Stream,
    /// A StatefulSet and its claims.
    Claims,
    /// The volumes for nodes' folders.
    Volumes,
    NetworkPolicy,
    Budget,
}

/// A server-side apply is a `patch`, and an undo is an `update`.
const MANAGE: &[&str] = &["get", "list", "create", "patch", "update", "delete"];
const STORE: &[&str] = &["get", "list", "create", "patch", "delete"];
/// With the subresource and the verbs.
pub const NEEDS: [(Purpose, Kind, &str, &[&str]); 17] = [
    (Purpose::Always, Kind::ServiceAccount, "", MANAGE),
    (Purpose::Always, Kind::ConfigMap, "", MANAGE),
    (Purpose::Always, Kind::Deployment, "", MANAGE),
    (Purpose::Always, Kind::Service, "", MANAGE),
    (Purpose::Always, Kind::Lease, "", MANAGE),
    // A kubelet updates a mounted Secret at once only when the pod changes.
    (Purpose::Always, Kind::Pod, "", &["list", "watch", "patch", "delete"]),
    (Purpose::NewNamespace, Kind::Namespace, "", &["create"]),
    (Purpose::Probe, Kind::Pod, "", &["get", "create"]),
    (Purpose::Relays, Kind::DaemonSet, "", MANAGE),
    // Only an event tells that a node lacks the folder.
    (Purpose::Mirror, Kind::Event, "", &["list", "watch"]),
    (Purpose::Always, Kind::Secret, "", MANAGE),
    // A WebSocket starts as a GET, and from Kubernetes 1.35 needs both.
    (Purpose::Stream, Kind::Pod, "exec", &["get", "create"]),
    (Purpose::Claims, Kind::StatefulSet, "", MANAGE),
    (Purpose::Claims, Kind::PersistentVolumeClaim, "", STORE),
    (Purpose::Volumes, Kind::PersistentVolume, "", STORE),
    (Purpose::NetworkPolicy, Kind::NetworkPolicy, "", MANAGE),
    (Purpose::Budget, Kind::PodDisruptionBudget, "", MANAGE),
];

#[derive(Clone, Debug, Default)]
pub struct Rights {
    /// For each resource that falls short: what for, and the verbs that are missing.
    pub gaps: Vec<(Purpose, String)>,
    /// The namespace of the kubeconfig's context, if the user may make a seed there and not where it was asked for.
    pub better_namespace: Option<String>,
}

impl Rights {
    pub fn allow(&self, purpose: Purpose) -> bool {
        self.gaps.iter().all(|(lacking, _)| *lacking != purpose)
    }

    pub fn allow_listing(&self, kind: Kind) -> bool {
        NEEDS
            .iter()
            .any(|(purpose, needed, _, verbs)| *needed == kind && verbs.contains(&"list") && self.allow(*purpose))
    }

    /// Names the rights that are missing for any of `purposes`.
    pub fn problem(&self, purposes: &[Purpose], namespace: &str) -> Option<Problem> {
        let gaps = self.gaps.iter().filter(|(purpose, _)| purposes.contains(purpose)).map(|(_, gap)| gap.clone());
        let hint = if let Some(better) = &self.better_namespace {
            format!("you have them in your context's namespace, so pass -n {better}")
        } else if purposes.contains(&Purpose::NewNamespace) && !self.allow(Purpose::NewNamespace) {
            "name a namespace that exists with -n; docs/rbac/ has the least roles for each mode".into()
        } else {
            "ask for those permissions; docs/rbac/ has the least roles for each mode".into()
        };
        let problem = Problem::new(format!("in namespace {namespace}, you lack the permission to:"));
        problem.details(gaps).hint(hint).if_it_has_details()
    }
}
