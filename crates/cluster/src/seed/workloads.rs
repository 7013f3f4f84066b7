//! The pods that serve a seed, and the Deployments or StatefulSets that make them.

use crate::access::secret;
use crate::chunks;
use crate::model::{Component, GROUP, Medium, POD_PORT, Record, SeedSpec, Spread, Storage, Via, mutation, record};
use crate::pods::{self, Draft, ObjectSettings, listed, selecting};
use crate::storage::{self, Set};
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
    if !spec.has_volumes() {
        return vec![deployment(
            spec,
            &spec.deployment_suffix,
            spec.replicas,
            template(spec, scheduled_pod(spec, &[]), revision),
        )];
    }
    let stateful_set = |set: &Set| {
        let mut pod = pod(spec, set.arch, &set.carrier);
        // A folder's volume names its node, so the template stays the same when a replica moves.
        if spec.folders().is_none() {
            choose_nodes(&mut pod, spec, &[]);
        }
        storage::mount(&mut pod, spec);
        pod.container.args.get_or_insert_default().push(format!("--seed={}", spec.id));
        Object::from(&storage::stateful_set(spec, set, template(spec, pod, revision)))
    };
    storage::sets(spec).iter().map(stateful_set).collect()
}

/// The temporary replicas of a `load`.
pub fn spread(spec: &SeedSpec, revision: &str) -> Option<Object> {
    let Spread { replicas, avoided } = spec.spread.as_ref()?;
    let temporary = SeedSpec { storage: Some(Storage::Temporary), ..spec.clone() };
    Some(deployment(spec, "-spread", *replicas, template(&temporary, scheduled_pod(&temporary, avoided), revision)))
}

fn deployment(spec: &SeedSpec, suffix: &str, replicas: u32, mut template: PodTemplateSpec) -> Object {
    let metadata = ObjectSettings::of(spec).metadata(suffix, Component::Registry);
    // A selector cannot change, and somebody may apply a rendered seed over the Deployment of an earlier release.
    let mut selected = spec.seed.labels(Component::Registry);
    selected.extend((!suffix.is_empty()).then(|| (GROUP.into(), metadata.name().into())));
    template.metadata.get_or_insert_default().labels.get_or_insert_default().extend(selected.clone());
    // All new pods start at once. 99% rounds down, so the last old pod stays until a new one is ready.
    let [max_unavailable, max_surge] = ["99%", "100%"].map(|share| Some(IntOrString::String(share.into())));
    let rolling_update = Some(RollingUpdateDeployment { max_unavailable, max_surge });
    let own = DeploymentSpec {
        replicas: replicas.try_into().ok(),
        revision_history_limit: Some(0),
        strategy: Some(DeploymentStrategy { type_: Some("RollingUpdate".into()), rolling_update }),
        selector: selecting(selected),
        template,
        ..Default::default()
    };
    Object::from(&Deployment { metadata, spec: Some(own), status: None })
}

/// Adds all that depends on the revision.
fn template(spec: &SeedSpec, mut pod: Draft, revision: &str) -> PodTemplateSpec {
    // It also serves the probe image under this tag, so that a proof cannot be answered by another seed's pod.
    pod.container.args.get_or_insert_default().push(format!("--successor={revision}"));
    if may_have_replicas(spec) && spec.folders().is_none() {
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
    let each_second = core::Probe { period_seconds: Some(1), timeout_seconds: Some(3), ..Default::default() };
    if spec.is_pinned() {
        // The old and the new pod share the port, so only that tag tells that the new one listens.
        let path = Some(format!("{READY_PATH}?tag={revision}"));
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
    let mut template = pod.template(Component::Registry, revision);
    let metadata = template.metadata.get_or_insert_default();
    match spec.medium() {
        // The cluster autoscaler keeps every node that has an emptyDir, and this one is filled again from the chunks.
        Medium::Api => metadata.annotate("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"),
        // Karpenter would take the node away, and its disk with it.
        Medium::Node | Medium::Temporary => metadata.annotate("karpenter.sh/do-not-disrupt", "true"),
        Medium::Class => {}
    }
    mutation::with_list(template)
}

/// The template does not depend on their number, since a change to it would replace the pods.
fn may_have_replicas(spec: &SeedSpec) -> bool {
    spec.via == Via::Stream || spec.settings.replicas > Some(1)
}

/// One that holds its images itself, on a node that the scheduler picks.
fn scheduled_pod<'a>(spec: &'a SeedSpec, avoided: &[String]) -> Draft<'a> {
    let mut pod = pod(spec, spec.placement.arch, &spec.placement.carrier);
    choose_nodes(&mut pod, spec, avoided);
    pod.mount("data", storage::DATA_FOLDER, false, |volume| volume.empty_dir = Some(Default::default()));
    pod
}

fn choose_nodes(pod: &mut Draft, spec: &SeedSpec, avoided: &[String]) {
    let (placement, mut allowed) = (&spec.placement, spec.placement.allowed.clone());
    if spec.is_pinned() {
        allowed.names = placement.preferred.iter().chain(placement.companions.keys()).cloned().collect();
    }
    pod.choose_nodes(&allowed, &[&placement.avoided, avoided].concat(), placement.preferred.as_deref());
}

/// All but its data folder and its choice of nodes.
fn pod<'a>(spec: &'a SeedSpec, arch: Arch, carrier: &str) -> Draft<'a> {
    let (placement, wanted_file) = (&spec.placement, format!("{WANTED_FOLDER}/{}", record::WANTED_FILE));
    let host = if placement.address.is_some_and(|own| own.is_ipv6()) { "[$(HOST_IP)]" } else { "$(HOST_IP)" };
    let address = spec.is_pinned().then(|| format!("{host}:{}", spec.port));
    let mut arguments = vec!["serve", "--probe"];
    arguments.extend(may_have_replicas(spec).then_some("--linger"));
    arguments.extend(spec.chunks.iter().flat_map(|chunks| ["--sha256", chunks.sha256.hex()]));
    arguments.extend(["--stream", SOCKET, "--wanted", &wanted_file].into_iter().filter(|_| spec.via == Via::Stream));
    // An empty pod on a shared port would answer pulls that are meant for the full one.
    arguments.extend((spec.via == Via::Stream && spec.is_pinned()).then_some("--hold-back"));
    arguments.extend(address.iter().flat_map(|address| ["--listen", address]));
    let mut pod = Draft::injector(ObjectSettings::of(spec), arch, carrier, &placement.pull_secrets, &arguments);
    secret::mount(&mut pod, &spec.seed, false);
    if let Some(chunks) = &spec.chunks {
        pod.mount("chunks", "/seed/chunks", true, |volume| volume.projected = Some(chunks::volume(spec, chunks)));
    }
    if spec.via == Via::Stream {
        let item = |name: &str| core::KeyToPath { key: name.into(), path: name.into(), mode: None };
        // Without the record, a pod still starts, and serves what it has.
        let map = core::ConfigMapVolumeSource {
            name: Record::key(&spec.seed).name,
            items: Some([record::WANTED_FILE, SETTINGS_FILE, INDEX_COPY_FILE].map(item).into()),
            optional: Some(true),
            default_mode: None,
        };
        pod.mount("wanted", WANTED_FOLDER, true, |volume| volume.config_map = Some(map));
    }
    let needed = format!("{}Mi", spec.memory_mib.max(spec.chunks.as_ref().map_or(0, |chunks| chunks.memory_mib)));
    let limit = pod.resources.limits.entry("memory".into()).or_default();
    if !spec.settings.policy.limits.contains_key("memory") && thousandths(limit) < thousandths(&needed) {
        *limit = needed;
    }
    // It lingers for three seconds, and then gives downloads eight.
    pod.spec.termination_grace_period_seconds = Some(13);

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
    let tolerate = |key: &str, effect: &str, toleration_seconds| core::Toleration {
        key: Some(key.into()),
        operator: Some("Exists".into()),
        effect: Some(effect.into()),
        toleration_seconds,
        ..Default::default()
    };
    // A streamed replica's images may be on its node, so it waits for that to come back. A pinned one has nowhere else to go.
    let patience = (spec.via != Via::Stream && !spec.is_pinned()).then_some(MOVES_AFTER_SECONDS);
    let of_silence = SILENT_NODE.into_iter().filter(|key| placement.tolerated.iter().all(|own| own.key != *key));
    let of_site = placement.tolerated.iter().map(|taint| tolerate(&taint.key, &taint.effect, None));
    pod.spec.tolerations = listed(of_site.chain(of_silence.map(|key| tolerate(key, "NoExecute", patience))));
    pod
}
