//! Finds out whether the site's own NetworkPolicies isolate the seed's pods.

use super::Doing;
use crate::model::{Component, Isolation, Result};
use crate::pods::ObjectSettings;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use ociseed_kube::selector::Selector;
use ociseed_kube::{Api, Filter, unless_forbidden};

pub async fn isolation(api: &Api, settings: ObjectSettings<'_>) -> Result<Isolation> {
    let all =
        unless_forbidden(api.list::<NetworkPolicy>(&Filter::default()).await).doing("list the NetworkPolicies")?;
    let theirs = all.into_iter().flatten().filter(|own| !settings.seed.owns(&own.metadata)).filter_map(|own| own.spec);
    let labels = settings.labels(Component::Registry);
    let selecting = theirs.filter(|own| Selector::from_json(&serde_json::json!(own.pod_selector)).matches(&labels));
    let types = Vec::from_iter(selecting.flat_map(|own| own.policy_types.unwrap_or_default()));
    Ok(Isolation { ingress: types.contains(&"Ingress".into()), egress: types.contains(&"Egress".into()) })
}
