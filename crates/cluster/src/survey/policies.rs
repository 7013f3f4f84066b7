//! Finds out whether the site's own NetworkPolicies isolate the seed's pods.

use super::Doing;
use crate::model::{Component, Isolation, Result};
use crate::pods::ObjectSettings;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use ociseed_kube::selector::Selector;
use ociseed_kube::{Api, Filter, unless_forbidden};

/// By their API groups. In Cilium an `ipBlock` matches no node. OVN-Kubernetes may send a node's connections from its gateway
/// router, whose address no Node object states.
const PLUGINS_THAT_HIDE_NODES: [&str; 2] = ["cilium.io", "k8s.ovn.org"];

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
    if isolation.ingress {
        for group in PLUGINS_THAT_HIDE_NODES {
            let is_served = unless_forbidden(api.has_group(group).await).doing("read the API")?;
            isolation.cannot_name_nodes |= is_served == Some(true);
        }
    }
    Ok(isolation)
}
