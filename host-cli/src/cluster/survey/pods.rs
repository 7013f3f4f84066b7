//! Plain questions about one of our pods.

use crate::cluster::plan::CONTAINER;
use crate::cluster::seed::REVISION;
use k8s_openapi::api::core::v1::{Container, ContainerState, ContainerStatus, Pod, PodCondition};

pub trait PodFacts {
    fn name(&self) -> &str;
    fn node(&self) -> Option<&str>;
    fn phase(&self) -> Option<&str>;
    fn revision(&self) -> Option<&str>;
    fn carrier(&self) -> Option<&str>;
    fn always_pulls(&self) -> bool;
    fn has_start_hook(&self) -> bool;
    fn limit(&self, resource: &str) -> Option<&str>;
    fn condition(&self, kind: &str) -> Option<&PodCondition>;
    fn container(&self) -> Option<&ContainerStatus>;
    fn is_terminating(&self) -> bool;
    /// Whether a kubelet has reported on it.
    fn is_acknowledged(&self) -> bool;

    fn state(&self) -> Option<&ContainerState> {
        self.container()?.state.as_ref()
    }

    fn is_running(&self) -> bool {
        !self.is_terminating() && self.state().is_some_and(|state| state.running.is_some())
    }

    fn is_ready(&self) -> bool {
        !self.is_terminating() && self.condition("Ready").is_some_and(|ready| ready.status == "True")
    }

    /// The reason and message of a container that has not started.
    fn waiting(&self) -> Option<(&str, &str)> {
        let waiting = self.state()?.waiting.as_ref()?;
        Some((waiting.reason.as_deref()?, waiting.message.as_deref().unwrap_or_default()))
    }
}

impl PodFacts for Pod {
    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    fn node(&self) -> Option<&str> {
        self.spec.as_ref()?.node_name.as_deref()
    }

    fn phase(&self) -> Option<&str> {
        self.status.as_ref()?.phase.as_deref()
    }

    fn revision(&self) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(REVISION).map(String::as_str)
    }

    fn carrier(&self) -> Option<&str> {
        own_container(self)?.image.as_deref()
    }

    fn always_pulls(&self) -> bool {
        own_container(self).is_some_and(|container| container.image_pull_policy.as_deref() == Some("Always"))
    }

    fn has_start_hook(&self) -> bool {
        own_container(self).and_then(|container| container.lifecycle.as_ref()?.post_start.as_ref()).is_some()
    }

    fn limit(&self, resource: &str) -> Option<&str> {
        Some(&own_container(self)?.resources.as_ref()?.limits.as_ref()?.get(resource)?.0)
    }

    fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
    }

    fn container(&self) -> Option<&ContainerStatus> {
        self.status.as_ref()?.container_statuses.as_ref()?.iter().find(|status| status.name == CONTAINER)
    }

    fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    fn is_acknowledged(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.start_time.is_some())
    }
}

/// A webhook may have added others.
fn own_container(pod: &Pod) -> Option<&Container> {
    pod.spec.as_ref()?.containers.iter().find(|container| container.name == CONTAINER)
}
