//! A socket on this machine that leads to a pod of a Service, by a port-forward.

use super::client::{Api, Filter};
use super::tunnel::WebSockets;
use crate::Labels;
use crate::k8s::selector::is_dns_label;
use crate::k8s::{Metadata, PodState};
use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Pod, Service, ServicePort};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use ociseed_base::{Events, Problem};
use ociseed_net::PrivateSocket;
use tokio::net::UnixStream;

/// `NAMESPACE/NAME:PORT`.
#[derive(Clone, Debug)]
pub struct ServiceAddress {
    pub namespace: String,
    name: String,
    /// Its number or its name.
    port: String,
}

impl ServiceAddress {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if let Some((namespace, rest)) = text.split_once('/')
            && let Some((name, port)) = rest.split_once(':')
            && [namespace, name, port].into_iter().all(is_dns_label)
        {
            return Ok(Self { namespace: namespace.into(), name: name.into(), port: port.into() });
        }
        Err("expected NAMESPACE/NAME:PORT, such as registry/registry:5000")
    }
}

/// Dropping it closes the port.
pub struct Forward {
    pub local: PrivateSocket,
    /// What the cluster calls the Service: its NodePort on loopback, or else its DNS name.
    pub registry: String,
}

impl Forward {
    /// `kubectl` is that command with this run's flags, for hints.
    pub async fn open(api: &Api, address: &ServiceAddress, kubectl: &str, events: &Events) -> Result<Self> {
        let ServiceAddress { namespace, name, port } = address;
        let label = format!("Service {namespace}/{name}");
        let service = api.get::<Service>(name).await.with_context(|| format!("cannot read the {label}"))?;
        let Some(spec) = service.and_then(|service| service.spec) else {
            let problem = Problem::new(format!("there is no {label}"));
            return Err(problem.hint(format!("`{kubectl} get services -A` lists them")).into());
        };
        let ports = spec.ports.unwrap_or_default();
        let is_meant =
            |offered: &&ServicePort| offered.port.to_string() == *port || offered.name.as_ref() == Some(port);
        let Some(service_port) = ports.iter().find(is_meant) else {
            let others = ports.iter().map(|offered| format!("it has {}", offered.port));
            return Err(Problem::new(format!("the {label} has no port {port}")).details(others).into());
        };

        let pods = ready_pods(api, &spec.selector.unwrap_or_default()).await?;
        let Some((pod, pod_port)) =
            pods.iter().find_map(|pod| Some((pod.metadata.name(), target_port(service_port, pod)?)))
        else {
            let problem = Problem::new(format!("the {label} has no ready pod"));
            return Err(problem.hint(format!("`{kubectl} -n {namespace} get pods` shows why")).into());
        };
        let sockets = WebSockets { client: api.client.clone(), namespace: namespace.clone() };
        // A refusal would otherwise reach the user as a dropped connection.
        sockets.forward(pod, pod_port).await.with_context(|| format!("cannot port-forward to {pod}"))?;
        let registry = match service_port.node_port {
            Some(node_port) => format!("127.0.0.1:{node_port}"),
            None => format!("{name}.{namespace}.svc:{}", service_port.port),
        };
        Ok(Self { local: to_pod(api, pod, pod_port, events).await?, registry })
    }
}

/// A Service with no selector has none.
async fn ready_pods(api: &Api, selector: &Labels) -> Result<Vec<Pod>> {
    if selector.is_empty() {
        return Ok(Vec::new());
    }
    let labels: Vec<String> = selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let mut pods: Vec<Pod> = api.list(&Filter::labels(labels.join(","))).await.context("cannot list its pods")?;
    pods.retain(PodState::is_ready);
    Ok(pods)
}

/// `pod` is in the namespace of `api`.
pub async fn to_pod(api: &Api, pod: &str, port: u16, events: &Events) -> Result<PrivateSocket> {
    let sockets = WebSockets { client: api.client.clone(), namespace: api.namespace.clone() };
    let pod = pod.to_owned();
    let events = events.clone();
    PrivateSocket::open(move |client| pass_on(client, sockets.clone(), pod.clone(), port, events.clone())).await
}

fn target_port(port: &ServicePort, pod: &Pod) -> Option<u16> {
    let number = match &port.target_port {
        None => port.port,
        Some(IntOrString::Int(number)) => *number,
        Some(IntOrString::String(name)) => {
            let mut ports = pod.spec.as_ref()?.containers.iter().flat_map(|container| container.ports.iter().flatten());
            ports.find(|offered| offered.name.as_ref() == Some(name))?.container_port
        }
    };
    number.try_into().ok()
}

async fn pass_on(mut client: UnixStream, sockets: WebSockets, pod: String, port: u16, events: Events) {
    match sockets.forward(&pod, port).await {
        Ok(mut stream) => {
            // The client learns of a broken connection by itself.
            let _ = tokio::io::copy_bidirectional_with_sizes(&mut client, &mut stream, 256 << 10, 64 << 10).await;
        }
        Err(cause) => events.detail(format!("the port-forward to {pod} failed: {cause:#}")),
    }
}
