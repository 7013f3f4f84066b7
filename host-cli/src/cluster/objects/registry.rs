//! The seed's Deployment, what its pods are to serve, and the Service and the policies around them.

use super::files;
use super::metadata::{Settings, listed, with};
use super::pod::Draft;
use crate::cluster::k8s::quantity::thousandths;
use crate::cluster::k8s::{Labels, Metadata, Object};
use crate::cluster::model::options::{Selection, Via};
use crate::cluster::model::seed::REVISION;
use crate::cluster::model::spec::POD_PORT;
use crate::cluster::model::{Component, Exposure, SeedSpec, mutation, record};
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyIngressRule, NetworkPolicyPort, NetworkPolicySpec,
};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString::{self, Int};
use ociseed_registry::http::READY_PATH;
use ociseed_registry::probe;
use ociseed_registry::stream::Wanted;

const WANTED_FOLDER: &str = "/seed/wanted";
const WANTED_FILE: &str = "wanted";
const SILENT_NODE: [&str; 2] = ["node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"];
const MOVES_AFTER_SECONDS: i64 = 10;

pub fn deployment(spec: &SeedSpec) -> Deployment {
    let mut pod = pod(spec);
    let revision = pod.revision(Component::Registry);
    // It also serves the probe image under this tag, so that a proof cannot be answered by any other pod.
    pod.container.args.get_or_insert_default().push(format!("--successor={revision}"));
    if spec.via == Via::Stream {
        // Without it, a pod still starts, and serves what it has.
        let name = format!("{}{}", spec.seed.name, wanted_suffix(&revision));
        let map = core::ConfigMapVolumeSource { name, optional: Some(true), ..Default::default() };
        pod.mount("wanted", WANTED_FOLDER, true, |volume| volume.config_map = Some(map));
    }
    if may_have_replicas(spec) {
        let term = core::PodAffinityTerm {
            label_selector: Some(selecting(of_revision(spec, &revision))),
            topology_key: "kubernetes.io/hostname".into(),
            ..Default::default()
        };
        let apart = core::PodAntiAffinity {
            required_during_scheduling_ignored_during_execution: Some(vec![term]),
            ..Default::default()
        };
        pod.spec.affinity.get_or_insert_default().pod_anti_affinity = Some(apart);
    }
    let each_second = core::Probe { period_seconds: Some(1), timeout_seconds: Some(3), ..Default::default() };
    if spec.is_pinned() {
        // The old and the new pod share the port, so only that tag tells that the new one listens.
        let path = Some(format!("/v2/{}/manifests/{revision}", probe::REPOSITORY));
        let http_get = Some(core::HTTPGetAction { path, port: Int(spec.port.into()), ..Default::default() });
        pod.container.startup_probe = Some(core::Probe { http_get, failure_threshold: Some(86400), ..each_second });
    } else if spec.via == Via::Stream {
        let http_get = Some(core::HTTPGetAction {
            path: Some(READY_PATH.into()),
            port: Int(POD_PORT.into()),
            ..Default::default()
        });
        pod.container.readiness_probe = Some(core::Probe { http_get, ..each_second });
    } else {
        // It listens only once its chunks are verified.
        let tcp_socket = Some(core::TCPSocketAction { port: Int(POD_PORT.into()), host: None });
        pod.container.readiness_probe = Some(core::Probe { tcp_socket, ..each_second });
    }
    // All new pods start at once. 99% rounds down, so the last old pod stays until a new one is ready.
    let [max_unavailable, max_surge] = ["99%", "100%"].map(|share| Some(IntOrString::String(share.into())));
    let rolling_update = Some(RollingUpdateDeployment { max_unavailable, max_surge });
    let mut metadata = Settings::of(spec).metadata("", Component::Registry);
    metadata.annotate(record::ANNOTATION, record::encode(spec));
    let spec = DeploymentSpec {
        replicas: spec.replicas.try_into().ok(),
        revision_history_limit: Some(0),
        strategy: Some(DeploymentStrategy { type_: Some("RollingUpdate".into()), rolling_update }),
        selector: selecting(spec.seed.labels(Component::Registry)),
        template: mutation::with_list(pod.template(Component::Registry, &revision)),
        ..Default::default()
    };
    Deployment { metadata, spec: Some(spec), status: None }
}

/// The template does not depend on their number, since a change to it would replace the pods.
fn may_have_replicas(spec: &SeedSpec) -> bool {
    spec.via == Via::Stream || spec.asked.replicas > Some(1)
}

fn of_revision(spec: &SeedSpec, revision: &str) -> Labels {
    with(&spec.seed.labels(Component::Registry), [(REVISION, revision)])
}

fn pod(spec: &SeedSpec) -> Draft<'_> {
    let (placement, wanted_file) = (&spec.placement, format!("{WANTED_FOLDER}/{WANTED_FILE}"));
    let host = if placement.address.is_some_and(|own| own.is_ipv6()) { "[$(HOST_IP)]" } else { "$(HOST_IP)" };
    let address = spec.is_pinned().then(|| format!("{host}:{}", spec.port));
    let mut arguments = vec!["serve", "--probe"];
    arguments.extend(may_have_replicas(spec).then_some("--linger"));
    arguments.extend(spec.chunks.iter().flat_map(|chunks| ["--sha256", chunks.sha256.hex()]));
    arguments.extend(["--stream", "--wanted", &wanted_file].into_iter().filter(|_| spec.via == Via::Stream));
    // An empty pod on a shared port would answer pulls that are meant for the full one.
    arguments.extend((spec.via == Via::Stream && spec.is_pinned()).then_some("--hold-back"));
    arguments.extend(address.iter().flat_map(|address| ["--listen", address]));

    let mut pod =
        Draft::injector(Settings::of(spec), placement.arch, &placement.carrier, &placement.pull_secrets, &arguments);
    pod.mount("data", "/seed/data", false, |volume| volume.empty_dir = Some(Default::default()));
    if let Some(chunks) = &spec.chunks {
        pod.mount("chunks", "/seed/chunks", true, |volume| volume.projected = Some(files::volume(spec, chunks)));
    }
    let needed = format!("{}Mi", spec.memory_mib.max(spec.chunks.as_ref().map_or(0, |chunks| chunks.memory_mib)));
    let limit = pod.resources.limits.entry("memory".into()).or_default();
    if !spec.policy.limits.contains_key("memory") && thousandths(limit) < thousandths(&needed) {
        *limit = needed;
    }
    // It lingers for three seconds, and then gives downloads eight.
    pod.spec.termination_grace_period_seconds = Some(13);
    let mut allowed = placement.allowed.clone();
    if spec.is_pinned() {
        let names = placement.preferred.iter().chain(placement.companions.keys());
        allowed = Selection { names: names.cloned().collect(), ..allowed };
        let field_ref = Some(core::ObjectFieldSelector { field_path: "status.hostIP".into(), api_version: None });
        let value_from = Some(core::EnvVarSource { field_ref, ..Default::default() });
        pod.container.env = Some(vec![core::EnvVar { name: "HOST_IP".into(), value_from, value: None }]);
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
    let tolerate = |key: &str, effect: &str, toleration_seconds| core::Toleration {
        key: Some(key.into()),
        operator: Some("Exists".into()),
        effect: Some(effect.into()),
        toleration_seconds,
        ..Default::default()
    };
    // A streamed pod is the data, so it waits for its node to come back. A pinned one has nowhere else to go.
    let patience = (spec.via != Via::Stream && !spec.is_pinned()).then_some(MOVES_AFTER_SECONDS);
    let of_silence = SILENT_NODE.into_iter().filter(|key| placement.tolerated.iter().all(|own| own.key != *key));
    let of_site = placement.tolerated.iter().map(|taint| tolerate(&taint.key, &taint.effect, None));
    pod.spec.tolerations = listed(of_site.chain(of_silence.map(|key| tolerate(key, "NoExecute", patience))));
    pod
}

fn wanted_suffix(revision: &str) -> String {
    format!("-wanted-{revision}")
}

/// Tells the streamed pods of `revision` what to serve, and where to copy it from. If it `is_blank`, they are ready
/// while they are empty, so that a first run can prove them before it sends much.
pub fn wanted(spec: &SeedSpec, revision: &str, is_blank: bool) -> Object {
    let wanted = Wanted { generation: spec.generation, index: spec.index.clone(), peers: spec.upstreams() };
    let data = [(WANTED_FILE.into(), if is_blank { Wanted::default() } else { wanted }.to_string())].into();
    let metadata = Settings::of(spec).metadata(&wanted_suffix(revision), Component::Registry);
    let mut object = Object::from(&core::ConfigMap { metadata, data: Some(data), ..Default::default() });
    object.is_recreated = true;
    object
}

/// Makes a drain wait for the last full replica. A single one gets none, or no drain could finish.
pub fn budget(spec: &SeedSpec, revision: &str) -> Option<PodDisruptionBudget> {
    let selector = Some(selecting(of_revision(spec, revision)));
    let budget = PodDisruptionBudgetSpec { min_available: Some(Int(1)), selector, ..Default::default() };
    let metadata = Settings::of(spec).metadata("", Component::Registry);
    (spec.replicas > 1 && spec.may_have_budget).then_some(PodDisruptionBudget {
        metadata,
        spec: Some(budget),
        status: None,
    })
}

/// Leads only to the pod of `revision`, so that a run decides when pulls move from the old pod to the new.
pub fn service(spec: &SeedSpec, revision: &str) -> Option<core::Service> {
    let service_spec = core::ServiceSpec {
        // Nodes pull from 127.0.0.1, so a cluster that prefers IPv6 must route IPv4 too.
        ip_family_policy: Some("PreferDualStack".into()),
        selector: Some(of_revision(spec, revision)),
        traffic_distribution: spec.prefers_own_node.then(|| "PreferSameNode".into()),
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
    // Replicas copy from each other.
    let egress =
        (spec.generation > 0).then(|| vec![NetworkPolicyEgressRule { ports: Some(vec![port.clone()]), to: None }]);
    let policy = NetworkPolicySpec {
        pod_selector: selecting(spec.seed.labels(Component::Registry)).into(),
        policy_types: listed(["Ingress".into()].into_iter().chain(egress.as_ref().map(|_| "Egress".into()))),
        ingress: Some(vec![NetworkPolicyIngressRule { ports: Some(vec![port]), from: None }]),
        egress,
    };
    let metadata = Settings::of(spec).metadata("", Component::Registry);
    (!spec.is_pinned()).then_some(NetworkPolicy { metadata, spec: Some(policy) })
}

pub fn selecting(labels: Labels) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}
