//! A socket on this machine that leads to a pod of a Service, by a port-forward.

use super::client::{Api, Filter};
use super::tunnel::WebSockets;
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
        let parts = text.split_once('/').and_then(|(namespace, rest)| Some((namespace, rest.split_once(':')?)));
        let valid =
            parts.filter(|(namespace, (name, port))| [namespace, name, port].iter().all(|part| is_dns_label(part)));
        let (namespace, (name, port)) = valid.ok_or("expected NAMESPACE/NAME:PORT, such as registry/registry:5000")?;
        Ok(Self { namespace: namespace.into(), name: name.into(), port: port.into() })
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
        let service =
            api.get::<Service>(name).await.with_context(|| format!("cannot read the Service {namespace}/{name}"))?;
        let spec = service.and_then(|service| service.spec).ok_or(
            Problem::new(format!("there is no Service {namespace}/{name}"))
                .hint(format!("`{kubectl} get services -A` lists them")),
        )?;
        let ports = spec.ports.unwrap_or_default();
        let offered = ports.iter().map(|own| format!("it has {}", own.port));
        let own = ports.iter().find(|own| own.port.to_string() == *port || own.name.as_ref() == Some(port));
        let own =
            own.ok_or(Problem::new(format!("the Service {namespace}/{name} has no port {port}")).details(offered))?;

        let labels: Vec<String> = spec.selector.iter().flatten().map(|(key, value)| format!("{key}={value}")).collect();
        let pods: Vec<Pod> = if labels.is_empty() {
            Vec::new()
        } else {
            api.list(&Filter::labels(labels.join(","))).await.context("cannot list its pods")?
        };
        let target = pods
            .iter()
            .filter(|pod| pod.is_ready())
            .find_map(|pod| Some((pod.metadata.name().to_owned(), target_port(own, pod)?)));
        let no_pod = Problem::new(format!("the Service {namespace}/{name} has no ready pod"))
            .hint(format!("`{kubectl} -n {namespace} get pods` shows why"));
        let (pod, pod_port) = target.ok_or(no_pod)?;
        let sockets = WebSockets { client: api.client.clone(), namespace: namespace.clone() };
        // A refusal would otherwise reach the user as a dropped connection.
        sockets.forward(&pod, pod_port).await.with_context(|| format!("cannot port-forward to {pod}"))?;

        let by_dns = format!("{name}.{namespace}.svc:{}", own.port);
        let registry = own.node_port.map_or(by_dns, |port| format!("127.0.0.1:{port}"));
        Ok(Self { local: to_pod(api, &pod, pod_port, events).await?, registry })
    }
}

/// `pod` is in the namespace of `api`.
pub async fn to_pod(api: &Api, pod: &str, port: u16, events: &Events) -> Result<PrivateSocket> {
    let sockets = WebSockets { client: api.client.clone(), namespace: api.namespace.clone() };
    let (pod, events) = (pod.to_owned(), events.clone());
    PrivateSocket::open(move |client| pass_on(client, sockets.clone(), pod.clone(), port, events.clone())).await
}

fn target_port(port: &ServicePort, pod: &Pod) -> Option<u16> {
    let number = match &port.target_port {
        None => port.port,
        Some(IntOrString::Int(number)) => *number,
        Some(IntOrString::String(name)) => {
            let mut ports = pod.spec.as_ref()?.containers.iter().flat_map(|container| container.ports.iter().flatten());
            ports.find(|own| own.name.as_ref() == Some(name))?.container_port
        }
    };
    number.try_into().ok()
}

async fn pass_on(mut client: UnixStream, sockets: WebSockets, pod: String, port: u16, events: Events) {
    match sockets.forward(&pod, port).await {
        Ok(mut stream) => {
            drop(tokio::io::copy_bidirectional_with_sizes(&mut client, &mut stream, 256 << 10, 64 << 10).await)
        }
        Err(cause) => events.detail(format!("the port-forward to {pod} failed: {cause:#}")),
    }
}
