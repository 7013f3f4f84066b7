//! Plain questions about one of our own pods.

use super::identity::REVISION;
use k8s_openapi::api::core::v1::{Container, ContainerState, ContainerStatus, Pod};
use ociseed_kube::{Metadata, PodState};
use std::net::SocketAddr;

/// The name of our container. A webhook may add others.
pub const CONTAINER: &str = "injector";

pub trait OwnPod: PodState {
    fn name(&self) -> &str;
    fn revision(&self) -> Option<&str>;
    fn container(&self) -> Option<&Container>;
    fn container_status(&self) -> Option<&ContainerStatus>;

    /// Where another replica reaches it.
    fn address(&self, port: u16) -> Option<SocketAddr>;
    /// The PersistentVolumeClaims that it mounts.
    fn claim_names(&self) -> Vec<&str>;

    fn carrier(&self) -> &str {
        self.container().and_then(|container| container.image.as_deref()).unwrap_or_default()
    }

    fn limit(&self, resource: &str) -> Option<&str> {
        Some(&self.container()?.resources.as_ref()?.limits.as_ref()?.get(resource)?.0)
    }

    fn arguments(&self) -> &[String] {
        self.container().and_then(|container| container.args.as_deref()).unwrap_or_default()
    }

    /// For a replica. Those of earlier releases have no key.
    fn has_tls(&self) -> bool {
        self.arguments().iter().any(|argument| argument.starts_with("--key="))
    }

    fn state(&self) -> Option<&ContainerState> {
        self.container_status()?.state.as_ref()
    }

    fn is_running(&self) -> bool {
        !self.is_terminating() && self.state().is_some_and(|state| state.running.is_some())
    }

    fn has_restarted(&self) -> bool {
        self.container_status().is_some_and(|status| status.restart_count > 0)
    }

    /// The reason and message of a container that has not started.
    fn waiting(&self) -> Option<(&str, &str)> {
        let waiting = self.state()?.waiting.as_ref()?;
        Some((waiting.reason.as_deref()?, waiting.message.as_deref().unwrap_or_default()))
    }
}

impl OwnPod for Pod {
    fn name(&self) -> &str {
        self.metadata.name()
    }

    fn address(&self, port: u16) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?, port))
    }

    fn claim_names(&self) -> Vec<&str> {
        let volumes = self.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let claims = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref());
        claims.map(|claim| claim.claim_name.as_str()).collect()
    }

    fn revision(&self) -> Option<&str> {
        self.metadata.label(REVISION)
    }

    fn container(&self) -> Option<&Container> {
        self.spec.as_ref()?.containers.iter().find(|container| container.name == CONTAINER)
    }

    fn container_status(&self) -> Option<&ContainerStatus> {
        self.status.as_ref()?.container_statuses.as_ref()?.iter().find(|status| status.name == CONTAINER)
    }
}
