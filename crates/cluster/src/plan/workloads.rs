//! The pods that serve a seed, and the Deployments or StatefulSets that make them.

use crate::access::{keys, secret};
use crate::model::template::CHUNKS_VOLUME;
use crate::model::{Component, Exposure, GROUP, POD_PORT, Record, Seed, SeedSpec, Spread, Storage, mutation, record};
use crate::pods::{self, AgentFolder, Draft, Mount, ObjectSettings, Resources, listed, selecting};
use crate::{chunks, storage};
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString::{self, Int};
use ociseed_kube::quantity::thousandths;
use ociseed_kube::{Metadata, Object};
use ociseed_node::Arch;
use ociseed_registry::http::READY_PATH;
use ociseed_registry::stream::{INDEX_COPY_FILE, SETTINGS_FILE};

const WANTED_FOLDER: &str = "/seed/wanted";
/// A volume may not be able to hold a socket, and an emptyDir for it would make every drain need a flag.
const SOCKET: &str = "--socket=/dev/shm/stream.sock";
const SILENT_NODE: [&str; 2] = ["node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"];
const MOVES_AFTER_SECONDS: i64 = 10;

/// What the Service selects. Pods that hold their own images have a new one whenever their template changes.
pub fn revision(spec: &SeedSpec) -> String {
    storage::revision(spec).unwrap_or_else(|| scheduled_pod(spec, &[]).revision(Component::Registry))
}

/// One Deployment, or the StatefulSets.
pub fn workloads(spec: &SeedSpec, revision: &str) -> Vec<Object> {
    if !spec.storage.has_volumes() {
        let template = template(spec, scheduled_pod(spec, &[]), revision);
        return vec![deployment(spec, &spec.pods.deployment_suffix, spec.replicas, template)];
    }
    let mut workloads = Vec::new();
    for set in storage::sets(spec) {
        let mut pod = pod(spec, set.arch, &set.carrier);
        // A folder's volume names its node, so the template stays the same when a replica moves.
        if spec.storage.folders().is_none() {
            choose_nodes(&mut pod, spec, &[]);
        }
        storage::mount(&mut pod, spec);
        pod.container.args.get_or_insert_default().push(format!("--seed={}", spec.id));
        workloads.push(Object::from(&storage::stateful_set(spec, &set, template(spec, pod, revision))));
    }
    workloads
}

/// The temporary replicas of a `load`.
pub fn spread(spec: &SeedSpec, revision: &str) -> Option<Object> {
    let Spread { replicas, avoided } = spec.spread.as_ref()?;
    let temporary = SeedSpec { storage: Storage::Temporary, ..spec.clone() };
    let template = template(&temporary, scheduled_pod(&temporary, avoided), revision);
    Some(deployment(spec, "-spread", *replicas, template))
}

fn deployment(spec: &SeedSpec, suffix: &str, replicas: u32, mut template: PodTemplateSpec) -> Object {
    let metadata = ObjectSettings::of(spec).metadata(suffix, Component::Registry);
    // A selector cannot change, and somebody may apply a rendered seed over a Deployment that has no such label.
    let mut selected = spec.seed.labels(Component::Registry);
    if !suffix.is_empty() {
        selected.insert(GROUP.into(), metadata.name().into());
    }
    template.metadata.get_or_insert_default().labels.get_or_insert_default().extend(selected.clone());
    // All new pods start at once. 99% rounds down, so the last old pod stays until a new one is ready.
    let rolling_update = Some(RollingUpdateDeployment {
        max_unavailable: Some(IntOrString::String("99%".into())),
        max_surge: Some(IntOrString::String("100%".into())),
    });
    let deployment_spec = DeploymentSpec {
        replicas: replicas.try_into().ok(),
        revision_history_limit: Some(0),
        strategy: Some(DeploymentStrategy { type_: Some("RollingUpdate".into()), rolling_update }),
        selector: selecting(selected),
        template,
        ..Default::default()
    };
    Object::from(&Deployment { metadata, spec: Some(deployment_spec), status: None })
}

/// Adds all that depends on the revision.
fn template(spec: &SeedSpec, mut pod: Draft, revision: &str) -> PodTemplateSpec {
    // It also serves the probe image under this tag, so that a proof cannot be answered by another seed's pod.
    pod.container.args.get_or_insert_default().push(format!("--successor={revision}"));
    if may_have_replicas(spec) && spec.storage.folders().is_none() {
        let term = core::PodAffinityTerm {
            label_selector: Some(selecting(pods::of_revision(&spec.seed, revision))),
            topology_key: "kubernetes.io/hostname".into(),
            ..Default::default()
        };
        let apart = core::PodAntiAffinity {
            required_during_scheduling_ignored_during_execution: Some(vec![term]),
            ..Default::default()
        };
        pod.spec.affinity.get_or_insert_default().pod_anti_affinity = Some(apart);
    }
    add_probe(&mut pod, spec, revision);
    let mut template = pod.template(Component::Registry, revision);
    let metadata = template.metadata.get_or_insert_default();
    match spec.storage {
        // The cluster autoscaler keeps every node that has an emptyDir, and this one is filled again from the chunks.
        Storage::Etcd(_) => metadata.annotate("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"),
        // Karpenter would take the node away, and its disk with it.
        Storage::Node(_) | Storage::Temporary => metadata.annotate("karpenter.sh/do-not-disrupt", "true"),
        Storage::Class(_) => {}
    }
    mutation::with_list(template)
}

fn add_probe(pod: &mut Draft, spec: &SeedSpec, revision: &str) {
    let each_second = core::Probe { period_seconds: Some(1), timeout_seconds: Some(3), ..Default::default() };
    let port = Int(spec.pod_port().into());
    if spec.is_pinned() {
        // The old and the new pod share the port, so only that tag tells that the new one listens.
        let http_get = Some(core::HTTPGetAction {
            path: Some(format!("{READY_PATH}?tag={revision}")),
            port,
            ..Default::default()
        });
        pod.container.startup_probe = Some(core::Probe { http_get, failure_threshold: Some(86400), ..each_second });
    } else if spec.is_stream() {
        let http_get = Some(core::HTTPGetAction { path: Some(READY_PATH.into()), port, ..Default::default() });
        pod.container.readiness_probe = Some(core::Probe { http_get, ..each_second });
    } else {
        // It listens only once its chunks are verified.
        let tcp_socket = Some(core::TCPSocketAction { port, host: None });
        pod.container.readiness_probe = Some(core::Probe { tcp_socket, ..each_second });
    }
}

/// The template does not depend on their number, since a change to it would replace the pods.
fn may_have_replicas(spec: &SeedSpec) -> bool {
    spec.is_stream() || spec.settings.replicas > Some(1)
}

/// One that holds its images itself, on a node that the scheduler picks.
fn scheduled_pod<'a>(spec: &'a SeedSpec, avoided: &[String]) -> Draft<'a> {
    let mut pod = pod(spec, spec.placement.arch, &spec.placement.carrier);
    choose_nodes(&mut pod, spec, avoided);
    pod.mount("data", storage::DATA_FOLDER, Mount::Writable, |volume| volume.empty_dir = Some(Default::default()));
    pod
}

fn choose_nodes(pod: &mut Draft, spec: &SeedSpec, also_avoided: &[String]) {
    let placement = &spec.placement;
    let mut allowed = placement.allowed.clone();
    if let Exposure::Pinned(nodes) = &spec.exposure {
        allowed.names = nodes.iter().map(|node| node.name.clone()).collect();
    }
    pod.choose_nodes(&allowed, &[&placement.avoided, also_avoided].concat(), placement.preferred.as_deref());
}

/// All but its data folder and its choice of nodes.
fn pod<'a>(spec: &'a SeedSpec, arch: Arch, carrier: &str) -> Draft<'a> {
    let arguments = arguments(spec);
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let mut pod = Draft::injector(ObjectSettings::of(spec), arch, carrier, &spec.placement.pull_secrets, &arguments);
    pod.start_agent(arch, AgentFolder::Mounted(storage::DATA_FOLDER));
    secret::mount(&mut pod, spec);
    if spec.has_tls() {
        keys::mount(&mut pod, &spec.seed);
    }
    if let Some(chunks) = spec.storage.chunks() {
        pod.mount(CHUNKS_VOLUME, "/seed/chunks", Mount::ReadOnly, |volume| {
            volume.projected = Some(chunks::volume(spec, chunks))
        });
    }
    if spec.is_stream() {
        pod.mount("wanted", WANTED_FOLDER, Mount::ReadOnly, |volume| {
            volume.config_map = Some(record_volume(&spec.seed))
        });
    }
    pod.resources = resources(spec, spec.storage.chunks().map_or(0, |chunks| chunks.memory_mib));
    // It lingers for three seconds, and then gives downloads eight.
    pod.spec.termination_grace_period_seconds = Some(13);
    pod.spec.tolerations = listed(tolerations(spec));

    if spec.is_pinned() {
        let field_ref =
            Some(core::ObjectFieldSelector { field_path: "status.hostIP".into(), api_version: Some("v1".into()) });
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
    pod
}

/// Those of one replica. Its memory limit rises with its blobs and its chunks, unless the user has set one.
pub fn resources(spec: &SeedSpec, chunks_mib: u64) -> Resources {
    let policy = &spec.settings.policy;
    let mut resources = pods::resources(policy);
    let needed = format!("{}Mi", spec.pods.memory_mib.max(chunks_mib));
    let limit = resources.limits.entry("memory".into()).or_default();
    if !policy.limits.contains_key("memory") && thousandths(limit) < thousandths(&needed) {
        *limit = needed;
    }
    resources
}

fn arguments(spec: &SeedSpec) -> Vec<String> {
    let mut arguments = vec!["serve".into(), "--probe".into()];
    if may_have_replicas(spec) {
        arguments.push("--linger".into());
    }
    if let Some(chunks) = spec.storage.chunks() {
        arguments.extend(["--sha256".into(), chunks.sha256.hex().into()]);
    }
    if spec.is_stream() {
        arguments.extend(["--stream".into(), SOCKET.into()]);
        arguments.extend(["--wanted".into(), format!("{WANTED_FOLDER}/{}", record::WANTED_FILE)]);
    }
    if let Exposure::Pinned(nodes) = &spec.exposure {
        // An empty pod on a shared port would answer pulls that are meant for the full one.
        if spec.is_stream() {
            arguments.push("--hold-back".into());
        }
        let host = if nodes.first().is_some_and(|node| node.address.is_ipv6()) { "[$(HOST_IP)]" } else { "$(HOST_IP)" };
        arguments.extend(["--listen".into(), format!("{host}:{}", spec.port)]);
    }
    arguments
}

/// Without the record, a pod still starts, and serves what it has.
fn record_volume(seed: &Seed) -> core::ConfigMapVolumeSource {
    let item = |name: &str| core::KeyToPath { key: name.into(), path: name.into(), mode: None };
    core::ConfigMapVolumeSource {
        name: Record::key(seed).name,
        items: Some([record::WANTED_FILE, SETTINGS_FILE, INDEX_COPY_FILE].map(item).into()),
        optional: Some(true),
        default_mode: None,
    }
}

fn tolerations(spec: &SeedSpec) -> Vec<core::Toleration> {
    let tolerate = |key: &str, effect: &str, toleration_seconds| core::Toleration {
        key: Some(key.into()),
        operator: Some("Exists".into()),
        effect: Some(effect.into()),
        toleration_seconds,
        ..Default::default()
    };
    let tolerated = &spec.placement.tolerated;
    let mut tolerations: Vec<_> = tolerated.iter().map(|taint| tolerate(&taint.key, &taint.effect, None)).collect();
    // A streamed replica's images may be on its node, so it waits for that to come back. A pinned one has nowhere else to go.
    let seconds = if spec.is_stream() || spec.is_pinned() { None } else { Some(MOVES_AFTER_SECONDS) };
    for key in SILENT_NODE {
        if tolerated.iter().all(|taint| taint.key != key) {
            tolerations.push(tolerate(key, "NoExecute", seconds));
        }
    }
    tolerations
}
