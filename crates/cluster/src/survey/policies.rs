//! Finds out whether the site's own NetworkPolicies isolate the seed's pods.

use super::Doing;
use crate::model::{Component, Isolation, Result};
use crate::pods::ObjectSettings;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use ociseed_kube::selector::Selector;
use ociseed_kube::{Api, Filter, unless_forbidden};

pub async fn isolation(api: &Api, settings: ObjectSettings<'_>) -> Result<Isolation> {
    let policies = api.list::<NetworkPolicy>(&Filter::default()).await;
    let policies = unless_forbidden(policies).doing("list the NetworkPolicies")?.unwrap_or_default();
    let labels = settings.labels(Component::Registry);
    let mut isolation = Isolation::default();
    for policy in policies.into_iter().filter(|policy| !settings.seed.owns(&policy.metadata)) {
        let Some(spec) = policy.spec else { continue };
        if !Selector::from_json(&serde_json::json!(spec.pod_selector)).matches(&labels) {
            continue;
        }
        for direction in spec.policy_types.unwrap_or_default() {
            isolation.ingress |= direction == "Ingress";
            isolation.egress |= direction == "Egress";
        }
    }
    Ok(isolation)
}
