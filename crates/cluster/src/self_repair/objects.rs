//! The objects of self-repair, but for its rights. No I/O.

use super::image::REPOSITORY;
use crate::model::{Budget, Component, REVISION, Seed, SeedSpec, SelfRepair};
use crate::pods::{Draft, ObjectSettings, listed, selecting, with};
use crate::watch::READY_PATH;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicySpec};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString::{self, Int};
use ociseed_images::artifacts::program;
use ociseed_kube::quantity::thousandths;
use ociseed_kube::{Key, Kind, Labels, Object};

const SUFFIX: &str = "-repair";
const METRICS_PORT: i32 = 9090;
const MEMORY_LIMIT: &str = "512Mi";

pub fn key(seed: &Seed, kind: Kind) -> Key {
    Key::new(kind, format!("{}{SUFFIX}", seed.name))
}

pub fn deployment_key(seed: &Seed) -> Key {
    key(seed, Kind::Deployment)
}

pub fn metadata(spec: &SeedSpec) -> ObjectMeta {
    ObjectSettings::of(spec).metadata(SUFFIX, Component::Repair)
}

pub fn account(spec: &SeedSpec) -> Object {
    Object::from(&core::ServiceAccount { metadata: metadata(spec), ..Default::default() })
}

/// The pods' revision, and their template.
pub fn template(spec: &SeedSpec, planned: &SelfRepair) -> (String, core::PodTemplateSpec) {
    let seed = &spec.seed;
    let image = format!("{}/{REPOSITORY}@{}", spec.registry(), planned.digest);
    let mut pod = Draft::new(ObjectSettings::of(spec), &image);
    // A pod that restarts must not need the seed that it is to repair.
    pod.container.image_pull_policy = Some("IfNotPresent".into());
    pod.container.command = Some(vec![program::PATH.into()]);
    let port = METRICS_PORT.to_string();
    let arguments =
        ["repair", "--watch", "--namespace", &seed.namespace, "--name", &seed.name, "--metrics-port", &port];
    pod.container.args = listed(arguments.map(String::from));
    pod.container.ports = Some(vec![core::ContainerPort {
        name: Some("metrics".into()),
        container_port: METRICS_PORT,
        ..Default::default()
    }]);
    let request = core::HTTPGetAction { path: Some(READY_PATH.into()), port: Int(METRICS_PORT), ..Default::default() };
    pod.container.readiness_probe = Some(core::Probe {
        http_get: Some(request),
        period_seconds: Some(3),
        timeout_seconds: Some(3),
        ..Default::default()
    });
    // It holds all nodes in memory.
    if thousandths(&pod.resources.limits["memory"]) < thousandths(MEMORY_LIMIT) {
        pod.resources.limits.insert("memory".into(), MEMORY_LIMIT.into());
    }

    pod.spec.service_account_name = metadata(spec).name;
    pod.spec.automount_service_account_token = Some(true);
    // Time to take back a repair that is under way.
    pod.spec.termination_grace_period_seconds = Some(30);
    let platform = [("kubernetes.io/os", "linux"), ("kubernetes.io/arch", planned.arch.name())];
    pod.spec.node_selector = Some(with(&Labels::new(), platform));
    pod.spec.tolerations = listed(spec.placement.tolerated.iter().map(|taint| core::Toleration {
        key: Some(taint.key.clone()),
        effect: Some(taint.effect.clone()),
        operator: Some("Exists".into()),
        ..Default::default()
    }));
    let revision = pod.revision(Component::Repair);
    // By revision, so that an old pod on a dead node keeps no new one away.
    let apart = core::PodAffinityTerm {
        label_selector: Some(selecting(with(&seed.labels(Component::Repair), [(REVISION, &revision)]))),
        topology_key: "kubernetes.io/hostname".into(),
        ..Default::default()
    };
    let anti_affinity = core::PodAntiAffinity {
        required_during_scheduling_ignored_during_execution: Some(vec![apart]),
        ..Default::default()
    };
    pod.spec.affinity = Some(core::Affinity { pod_anti_affinity: Some(anti_affinity), ..Default::default() });
    let template = pod.template(Component::Repair, &revision);
    (revision, template)
}

pub fn deployment(spec: &SeedSpec, planned: &SelfRepair) -> Object {
    // The old pods go at once, since they may not be able to read the new record.
    let all = Some(IntOrString::String("100%".into()));
    let rolling_update = Some(RollingUpdateDeployment { max_unavailable: all.clone(), max_surge: all });
    let deployment = DeploymentSpec {
        replicas: planned.pods.try_into().ok(),
        revision_history_limit: Some(0),
        strategy: Some(DeploymentStrategy { type_: Some("RollingUpdate".into()), rolling_update }),
        selector: selecting(spec.seed.labels(Component::Repair)),
        template: template(spec, planned).1,
        ..Default::default()
    };
    Object::from(&Deployment { metadata: metadata(spec), spec: Some(deployment), status: None })
}

/// A new node may not be able to pull the image until a pod on an old one has repaired, so a drain waits for the last.
pub fn budget(spec: &SeedSpec) -> Option<Object> {
    if !spec.safeguards.may_have_budget() {
        return None;
    }
    let budget = PodDisruptionBudgetSpec {
        min_available: Some(Int(1)),
        selector: Some(selecting(spec.seed.labels(Component::Repair))),
        unhealthy_pod_eviction_policy: (spec.safeguards.budget == Budget::Full).then(|| "AlwaysAllow".into()),
        max_unavailable: None,
    };
    Some(Object::from(&PodDisruptionBudget { metadata: metadata(spec), spec: Some(budget), status: None }))
}

/// Lets the pods reach the API server, whose addresses no policy can name on every network plugin.
pub fn network_policy(spec: &SeedSpec) -> Option<Object> {
    let admission = spec.admission.as_ref()?;
    if !admission.isolation.egress || !admission.may_have_network_policy {
        return None;
    }
    let policy = NetworkPolicySpec {
        pod_selector: selecting(spec.seed.labels(Component::Repair)).into(),
        policy_types: Some(vec!["Egress".into()]),
        egress: Some(vec![NetworkPolicyEgressRule::default()]),
        ingress: None,
    };
    Some(Object::from(&NetworkPolicy { metadata: metadata(spec), spec: Some(policy) }))
}
