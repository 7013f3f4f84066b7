//! Holds the drain of a lone node once another has joined. No I/O.
//!
//! A PodDisruptionBudget would hold every drain of that node for ever. An admission policy on evictions takes each Node as
//! a parameter, and so can refuse only while some other node could take a copy.

use super::budget::needs_budget;
use crate::model::{Component, Folders, NAMESPACE, Observed, Running, Safeguard, SeedSpec};
use crate::placement::UNFIT;
use crate::pods::ObjectSettings;
use crate::storage::{self, Slot};
use ociseed_kube::selector::{Operator, Requirement};
use ociseed_kube::{Kind, Object};
use serde_json::{Value, json};

const POLICIES_FROM: u32 = 30;
const NO_RIGHT: &str = "you may not manage ValidatingAdmissionPolicies; docs/rbac/ has the role ociseed-drain-hold";

pub fn needs_hold(spec: &SeedSpec) -> bool {
    spec.storage.folders().is_some() && !needs_budget(spec)
}

/// What a run is to try for `spec`.
pub fn plan(spec: &SeedSpec, observed: &Observed) -> Safeguard {
    if !needs_hold(spec) {
        return Safeguard::Needless;
    }
    if observed.minor_version.is_some_and(|minor| minor < POLICIES_FROM) {
        return Safeguard::Missing(format!("that takes Kubernetes 1.{POLICIES_FROM}"));
    }
    // What an admin has set up stays when somebody else changes the seed.
    if is_hidden(&observed.running) && !was_held(&observed.running) {
        return Safeguard::Missing(NO_RIGHT.into());
    }
    Safeguard::Held
}

pub fn was_held(running: &Running) -> bool {
    running.finished_spec().is_some_and(|old| old.safeguards.drain_hold.is_held())
}

/// Whether the user may not even see the hold.
pub fn is_hidden(running: &Running) -> bool {
    running.inventory.hidden.iter().any(|kind| kind.is_of_admission())
}

/// Of the policy, and of its binding.
pub fn name(spec: &SeedSpec) -> String {
    format!("{}-drain.{}.ociseed", spec.seed.name, spec.seed.namespace)
}

/// The policy and its binding, or nothing.
pub fn hold(spec: &SeedSpec) -> Vec<Object> {
    if !spec.safeguards.drain_hold.is_held() {
        return Vec::new();
    }
    let seed = &spec.seed;
    let mut metadata = ObjectSettings::of(spec).metadata("", Component::Safeguard);
    metadata.name = Some(name(spec));
    metadata.namespace = None;
    metadata.labels.get_or_insert_default().insert(NAMESPACE.into(), seed.namespace.clone());

    let pods: Vec<String> = storage::slots(spec).iter().map(Slot::pod_name).collect();
    // The record must not depend on this run's --context.
    let repair = format!("ociseed repair -n {} --name {}", seed.namespace, seed.name);
    let message = format!("this pod has the only copy of the seed's images; `{repair}` copies them to another node");
    let policy = json!({
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": "v1", "kind": "Node"},
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": seed.namespace}},
            "resourceRules": [{
                "apiGroups": [""],
                "apiVersions": ["*"],
                "operations": ["CREATE"],
                "resources": ["pods/eviction"],
                "resourceNames": pods,
            }],
        },
        "validations": [{"expression": cannot_take_a_copy(spec), "message": message}],
    });
    let binding = json!({
        "policyName": name(spec),
        "validationActions": ["Deny"],
        "paramRef": {"selector": fitting_labels(spec), "parameterNotFoundAction": "Allow"},
    });
    vec![
        Object::from_json(Kind::ValidatingAdmissionPolicy, json!({"metadata": metadata, "spec": policy})),
        Object::from_json(Kind::ValidatingAdmissionPolicyBinding, json!({"metadata": metadata, "spec": binding})),
    ]
}

/// Selects the nodes whose labels let them have a replica.
fn fitting_labels(spec: &SeedSpec) -> Value {
    let one_of = |key: &str, values: Vec<String>| Requirement { key: key.into(), operator: Operator::In, values };
    let arches =
        spec.pods.programs.injectors.keys().filter(|arch| spec.settings.arch.is_none_or(|asked| asked == **arch));
    let mut requirements = spec.settings.nodes.labels.0.clone();
    requirements.push(one_of("kubernetes.io/os", vec!["linux".into()]));
    requirements.push(one_of("kubernetes.io/arch", arches.map(ToString::to_string).collect()));
    json!({"matchExpressions": requirements})
}

/// In CEL, of the Node `params`. A JSON list of strings is one in CEL too.
fn cannot_take_a_copy(spec: &SeedSpec) -> String {
    let hosts: Vec<&String> =
        spec.storage.folders().into_iter().flat_map(Folders::hosts).map(|host| &host.node).collect();
    let mut reasons = vec![
        format!("params.metadata.name in {}", json!(hosts)),
        "(has(params.spec.unschedulable) && params.spec.unschedulable)".into(),
        format!("(has(params.spec.taints) && params.spec.taints.exists(taint, taint.key in {}))", json!(UNFIT)),
        "!has(params.status.conditions)".into(),
        r#"!params.status.conditions.exists(state, state.type == "Ready" && state.status == "True")"#.into(),
    ];
    if !spec.settings.nodes.names.is_empty() {
        reasons.push(format!("!(params.metadata.name in {})", json!(spec.settings.nodes.names)));
    }
    reasons.join(" || ")
}
