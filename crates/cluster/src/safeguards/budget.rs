//! The PodDisruptionBudget, by which a drain waits for the last full replica. No I/O.

use crate::model::{Budget, Component, SeedSpec};
use crate::pods::{ObjectSettings, selecting};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use ociseed_kube::Object;

/// A lone replica that can move needs no such wait, and on a cluster of one node no drain could ever finish.
pub fn needs_budget(spec: &SeedSpec) -> bool {
    spec.replicas > 1 || (spec.storage.folders().is_some() && !spec.safeguards.has_one_node)
}

pub fn budget(spec: &SeedSpec) -> Option<Object> {
    if !needs_budget(spec) || !spec.safeguards.may_have_budget() {
        return None;
    }
    let budget = PodDisruptionBudgetSpec {
        min_available: Some(IntOrString::Int(1)),
        // Replicas of any revision, so that it is right at each moment of a run.
        selector: Some(selecting(spec.seed.labels(Component::Registry))),
        // By default, a seed with no full replica would keep even its empty ones from being drained.
        unhealthy_pod_eviction_policy: (spec.safeguards.budget == Budget::Full).then(|| "AlwaysAllow".into()),
        max_unavailable: None,
    };
    let metadata = ObjectSettings::of(spec).metadata("", Component::Registry);
    Some(Object::from(&PodDisruptionBudget { metadata, spec: Some(budget), status: None }))
}
