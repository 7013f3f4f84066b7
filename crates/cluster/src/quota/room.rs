//! What the quotas leave for a seed.

use crate::model::{Policy, mutation};
use crate::pods::Resources;
use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use ociseed_base::Problem;
use ociseed_kube::quantity::thousandths;
use ociseed_kube::{Kind, Metadata, PodState};
use std::collections::BTreeMap;

/// In thousandths, by the name that a quota has for each resource.
#[derive(Clone, Debug, Default)]
pub struct Amounts(BTreeMap<String, i128>);

impl Amounts {
    pub fn add_pods(&mut self, number: usize, resources: &Resources) {
        let number = number as i128;
        self.add("pods", number * 1000);
        for (kind, amounts) in [("requests", &resources.requests), ("limits", &resources.limits)] {
            for (resource, amount) in amounts {
                self.add(&format!("{kind}.{resource}"), thousandths(amount).unwrap_or(0).saturating_mul(number));
            }
        }
    }

    pub fn add_running(&mut self, pod: &Pod) {
        if pod.has_ended() {
            return;
        }
        // Our containers in one pod are alike, and an init container never runs beside another.
        let container = mutation::containers(&pod.spec).last();
        let stated = container.and_then(|container| container.resources.clone()).unwrap_or_default();
        let texts = |amounts: Option<BTreeMap<String, Quantity>>| {
            amounts.into_iter().flatten().map(|(resource, amount)| (resource, amount.0)).collect()
        };
        self.add_pods(1, &Resources { requests: texts(stated.requests), limits: texts(stated.limits) });
    }

    fn add(&mut self, resource: &str, amount: i128) {
        let sum = self.0.entry(resource.into()).or_default();
        *sum = sum.saturating_add(amount);
    }

    /// A quota has two names for some resources.
    fn of(&self, resource: &str) -> i128 {
        let name = match resource {
            "count/pods" => "pods".into(),
            "cpu" | "memory" | "ephemeral-storage" => format!("requests.{resource}"),
            _ => resource.into(),
        };
        self.0.get(&name).copied().unwrap_or(0)
    }
}

/// How much all of a seed's pods together may take.
pub struct Room {
    /// Several quotas may limit one resource.
    limits: Vec<(String, i128)>,
}

impl Room {
    /// `pods` are those that the seed has now, and that the quotas count already.
    pub fn new(quotas: &[ResourceQuota], policy: &Policy, pods: &[Pod]) -> Self {
        let mut ours = Amounts::default();
        for pod in pods {
            ours.add_running(pod);
        }
        let mut limits = Vec::new();
        for quota in quotas.iter().filter(|quota| surely_applies(quota, policy)) {
            for (resource, hard, used) in lines_of(quota) {
                let used_by_others = (used - ours.of(resource)).max(0);
                limits.push((resource.to_owned(), hard - used_by_others));
            }
        }
        Self { limits }
    }

    pub fn holds(&self, amounts: &Amounts) -> bool {
        self.limits.iter().all(|(resource, limit)| amounts.of(resource) <= (*limit).max(0))
    }
}

/// Each resource that it limits, with the limit and with what is used.
fn lines_of(quota: &ResourceQuota) -> Vec<(&str, i128, i128)> {
    let mut lines = Vec::new();
    let used = quota.status.as_ref().and_then(|status| status.used.as_ref());
    for (resource, hard) in quota.spec.iter().flat_map(|spec| spec.hard.iter().flatten()) {
        let used = used.and_then(|used| thousandths(&used.get(resource)?.0)).unwrap_or(0);
        if let Some(hard) = thousandths(&hard.0) {
            lines.push((resource.as_str(), hard, used));
        }
    }
    lines
}

/// A seed gives nothing up for a quota whose scope may leave our pods out. If that applies after all, the API server says so.
fn surely_applies(quota: &ResourceQuota, policy: &Policy) -> bool {
    let Some(spec) = &quota.spec else { return false };
    let has_all_our_pods = |scope: &str| scope == "NotTerminating" || scope == "NotBestEffort";
    let mut requirements = spec.scope_selector.iter().flat_map(|selector| selector.match_expressions.iter().flatten());
    let is_selected = requirements.all(|requirement| {
        let names_our_class =
            requirement.values.iter().flatten().any(|name| policy.priority_class.as_ref() == Some(name));
        has_all_our_pods(&requirement.scope_name) || (requirement.operator == "In" && names_our_class)
    });
    is_selected && spec.scopes.iter().flatten().all(|scope| has_all_our_pods(scope))
}

/// A dry run judges each object alone, so it cannot tell that `needed` more of them do not fit together.
pub fn too_many_objects(quotas: &[ResourceQuota], kind: Kind, needed: usize) -> Option<Problem> {
    let plural = kind.resource().plural;
    for quota in quotas {
        for (resource, hard, used) in lines_of(quota) {
            let room = (hard - used).max(0) / 1000;
            if resource.trim_start_matches("count/") != plural || room >= needed as i128 {
                continue;
            }
            let name = quota.metadata.name();
            let message = format!("the quota {name} leaves room for {room} more {plural}, and the seed needs {needed}");
            return Some(
                Problem::new(message).hint("raise the quota, or use --via stream, which needs two ConfigMaps"),
            );
        }
    }
    None
}
