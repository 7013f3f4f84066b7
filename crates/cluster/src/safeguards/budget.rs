//! The PodDisruptionBudget, by which a drain waits for the last full replica. No I/O.

use crate::model::{Budget, Component, SeedSpec};
use crate::plan;
use crate::pods::{ObjectSettings, selecting};
use crate::storage::{self, Slot};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use ociseed_kube::Object;

/// A lone replica that can move needs no such wait. On a cluster of one node no drain could ever finish, unless self-repair is
/// there to suspend the budget.
pub fn needs_budget(spec: &SeedSpec) -> bool {
    let would_hold_for_ever = spec.safeguards.has_one_node && !spec.settings.has_self_repair();
    spec.replicas > 1 || (spec.storage.folders().is_some() && !would_hold_for_ever)
}

pub fn budget(spec: &SeedSpec) -> Option<Object> {
    budget_for(spec, 1)
}

/// The budget of the `old` seed while a run starts the replicas of `new` beside its own. Those go again if the run fails, so
/// a drain must not count on them. `None` if there are no such.
pub fn budget_until_the_commit(old: &SeedSpec, new: &SeedSpec) -> Option<Object> {
    let mut newcomers = new.spread.as_ref().map_or(0, |spread| spread.replicas);
    if plan::revision(old) != plan::revision(new) {
        newcomers += new.replicas;
    } else if new.storage.has_volumes() {
        let old_slots = storage::slots(old);
        let is_old =
            |slot: &Slot| old_slots.iter().any(|old| old.pod_name() == slot.pod_name() && old.node() == slot.node());
        newcomers += storage::slots(new).iter().filter(|slot| !is_old(slot)).count() as u32;
    }
    // The pods of a seed in etcd hold nothing that could be lost.
    if newcomers == 0 || !old.is_stream() {
        return None;
    }
    budget_for(old, newcomers + 1)
}

fn budget_for(spec: &SeedSpec, pods_to_keep: u32) -> Option<Object> {
    if !needs_budget(spec) || !spec.safeguards.may_have_budget() {
        return None;
    }
    let budget = PodDisruptionBudgetSpec {
        min_available: Some(IntOrString::Int(pods_to_keep as i32)),
        // Replicas of any revision, so that it is right at each moment of a run.
        selector: Some(selecting(spec.seed.labels(Component::Registry))),
        // By default, a seed with no full replica would keep even its empty ones from being drained.
        unhealthy_pod_eviction_policy: (spec.safeguards.budget == Budget::Full).then(|| "AlwaysAllow".into()),
        max_unavailable: None,
    };
    let metadata = ObjectSettings::of(spec).metadata("", Component::Registry);
    Some(Object::from(&PodDisruptionBudget { metadata, spec: Some(budget), status: None }))
}
