//! Plain questions about any pod.

use k8s_openapi::api::core::v1::{Pod, PodCondition};

pub trait PodState {
    fn node(&self) -> Option<&str>;
    fn phase(&self) -> Option<&str>;
    fn condition(&self, kind: &str) -> Option<&PodCondition>;
    fn is_terminating(&self) -> bool;
    /// Whether a kubelet has reported on it.
    fn is_acknowledged(&self) -> bool;

    /// An eviction or a node's shutdown leaves such a pod behind.
    fn has_ended(&self) -> bool {
        matches!(self.phase(), Some("Failed" | "Succeeded"))
    }

    fn is_ready(&self) -> bool {
        !self.is_terminating() && self.condition("Ready").is_some_and(|ready| ready.status == "True")
    }

    /// Whether the control plane has marked it unready because its node is silent. Its kubelet would have marked the
    /// containers too. This tells of a dead node even to a user who may not read nodes.
    fn has_lost_its_node(&self) -> bool;
}

impl PodState for Pod {
    fn node(&self) -> Option<&str> {
        self.spec.as_ref()?.node_name.as_deref()
    }

    fn phase(&self) -> Option<&str> {
        self.status.as_ref()?.phase.as_deref()
    }

    fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
    }

    fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    fn is_acknowledged(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.start_time.is_some())
    }

    fn has_lost_its_node(&self) -> bool {
        let is = |kind, status: &str| self.condition(kind).is_some_and(|condition| condition.status == status);
        let has_gates = self.spec.as_ref().is_some_and(|spec| spec.readiness_gates.is_some());
        is("Ready", "False") && is("ContainersReady", "True") && !has_gates
    }
}
