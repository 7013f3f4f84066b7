//! The seed's Deployment, and the Service and NetworkPolicy in front of it.

use super::files;
use super::metadata::{Settings, listed, with};
use super::pod::Draft;
use crate::cluster::k8s::quantity::thousandths;
use crate::cluster::k8s::{Labels, Metadata};
use crate::cluster::model::options::{Selection, Via};
use crate::cluster::model::seed::REVISION;
use crate::cluster::model::spec::POD_PORT;
use crate::cluster::model::{Component, Exposure, SeedSpec, record};
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPort, NetworkPolicySpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString::Int;
use ociseed_registry::probe;

pub fn deployment(spec: &SeedSpec) -> Deployment {
    let mut pod = pod(spec);
    let revision = pod.revision(Component::Registry);
    // It also serves the probe image under this tag, so that a proof cannot be answered by any other pod.
    pod.container.args.get_or_insert_default().push(format!("--successor={revision}"));
    let each_second = core::Probe { period_seconds: Some(1), timeout_seconds: Some(3), ..Default::default() };
    if spec.is_pinned() {
        // The old and the new pod share the port, so only that tag tells that the new one listens.
        let path = Some(format!("/v2/{}/manifests/{revision}", probe::REPOSITORY));
        let http_get = Some(core::HTTPGetAction { path, port: Int(spec.port.into()), ..Default::default() });
        pod.container.startup_probe = Some(core::Probe { http_get, failure_threshold: Some(86400), ..each_second });
    } else {
        // It listens only once its chunks are verified.
        let tcp_socket = Some(core::TCPSocketAction { port: Int(POD_PORT.into()), host: None });
        pod.container.readiness_probe = Some(core::Probe { tcp_socket, ..each_second });
    }
    let rolling_update = Some(RollingUpdateDeployment { max_unavailable: Some(Int(0)), max_surge: Some(Int(1)) });
    let mut metadata = Settings::of(spec).metadata("", Component::Registry);
    metadata.annotate(record::ANNOTATION, record::encode(spec));
    let spec = DeploymentSpec {
        replicas: Some(1),
        revision_history_limit: Some(0),
        strategy: Some(DeploymentStrategy { type_: Some("RollingUpdate".into()), rolling_update }),
        selector: selecting(spec.seed.labels(Component::Registry)),
        template: pod.template(Component::Registry, &revision),
        ..Default::default()
    };
    Deployment { metadata, spec: Some(spec), status: None }
}

fn pod(spec: &SeedSpec) -> Draft<'_> {
    let (placement, address) =
        (&spec.placement, spec.upstream().filter(|_| spec.is_pinned()).map(|own| own.to_string()));
    let mut arguments = vec!["serve", "--probe"];
    arguments.extend(spec.chunks.iter().flat_map(|chunks| ["--sha256", chunks.sha256.hex()]));
    arguments.extend((spec.via == Via::Stream).then_some("--stream"));
    // An empty pod on a shared port would answer pulls that are meant for the full one.
    arguments.extend((spec.via == Via::Stream && spec.is_pinned()).then_some("--hold-back"));
    arguments.extend(address.iter().flat_map(|address| ["--listen", address]));

    let mut pod =
        Draft::injector(Settings::of(spec), placement.arch, &placement.carrier, &placement.pull_secrets, &arguments);
    pod.mount("data", "/seed/data", false, |volume| volume.empty_dir = Some(Default::default()));
    if let Some(chunks) = &spec.chunks {
        pod.mount("chunks", "/seed/chunks", true, |volume| volume.projected = Some(files::volume(spec, chunks)));
        let (limit, needed) =
            (pod.resources.limits.entry("memory".into()).or_default(), format!("{}Mi", chunks.memory_mib));
        if !spec.policy.limits.contains_key("memory") && thousandths(limit) < thousandths(&needed) {
            *limit = needed;
        }
    }
    let mut allowed = placement.allowed.clone();
    if spec.is_pinned() {
        allowed = Selection { names: placement.preferred.iter().cloned().collect(), ..allowed };
        pod.spec.host_network = Some(true);
    } else {
        let port = core::ContainerPort {
            name: Some("registry".into()),
            container_port: POD_PORT.into(),
            ..Default::default()
        };
        pod.container.ports = Some(vec![port]);
    }
    pod.choose_nodes(&allowed, &placement.avoided, placement.preferred.as_deref());
    pod.spec.tolerations = listed(placement.tolerated.iter().map(|taint| core::Toleration {
        key: Some(taint.key.clone()),
        operator: Some("Exists".into()),
        effect: Some(taint.effect.clone()),
        ..Default::default()
    }));
    pod
}

/// Leads only to the pod of `revision`, so that a run decides when pulls move from the old pod to the new.
pub fn service(spec: &SeedSpec, revision: &str) -> Option<core::Service> {
    let service_spec = core::ServiceSpec {
        // Nodes pull from 127.0.0.1, so a cluster that prefers IPv6 must route IPv4 too.
        ip_family_policy: Some("PreferDualStack".into()),
        selector: Some(with(&spec.seed.labels(Component::Registry), [(REVISION, revision)])),
        ..listening((spec.exposure == Exposure::NodePort).then_some(spec.port))
    };
    let metadata = Settings::of(spec).metadata("", Component::Registry);
    (!spec.is_pinned()).then_some(core::Service { metadata, spec: Some(service_spec), status: None })
}

/// Asks for `node_port`, and leads nowhere.
pub fn port_trial(settings: Settings, node_port: u16) -> core::Service {
    let metadata = settings.metadata("-port-trial", Component::Registry);
    core::Service { metadata, spec: Some(listening(Some(node_port))), status: None }
}

fn listening(node_port: Option<u16>) -> core::ServiceSpec {
    let port = core::ServicePort {
        name: Some("registry".into()),
        port: POD_PORT.into(),
        target_port: Some(Int(POD_PORT.into())),
        node_port: node_port.map(Into::into),
        ..Default::default()
    };
    let type_ = if node_port.is_some() { "NodePort" } else { "ClusterIP" };
    core::ServiceSpec { type_: Some(type_.into()), ports: Some(vec![port]), ..Default::default() }
}

/// Lets pulls in where a namespace denies by default. They come from nodes, which no selector can name.
pub fn network_policy(spec: &SeedSpec) -> Option<NetworkPolicy> {
    let port = NetworkPolicyPort { port: Some(Int(POD_PORT.into())), protocol: Some("TCP".into()), end_port: None };
    let policy = NetworkPolicySpec {
        pod_selector: selecting(spec.seed.labels(Component::Registry)).into(),
        policy_types: Some(vec!["Ingress".into()]),
        ingress: Some(vec![NetworkPolicyIngressRule { ports: Some(vec![port]), from: None }]),
        egress: None,
    };
    let metadata = Settings::of(spec).metadata("", Component::Registry);
    (!spec.is_pinned()).then_some(NetworkPolicy { metadata, spec: Some(policy) })
}

pub fn selecting(labels: Labels) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}
