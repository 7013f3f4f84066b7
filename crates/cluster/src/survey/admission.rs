//! Finds a namespace in which a dry run meets the webhooks and policies that a new one would.

use super::edge::Doing;
use crate::model::{Result, StandIn};
use crate::pods::{NAME_LABEL, admission};
use futures::future::try_join_all;
use kube::core::{ApiResource, GroupVersionKind};
use ociseed_kube::selector::Selector;
use ociseed_kube::{Api, ApiError, Cause, Filter, Kind, Labels, Metadata, collection, unless_forbidden};
use serde_json::Value;

const KINDS: [&str; 6] = [
    "mutatingwebhookconfigurations",
    "validatingwebhookconfigurations",
    "validatingadmissionpolicies",
    "validatingadmissionpolicybindings",
    "mutatingadmissionpolicies",
    "mutatingadmissionpolicybindings",
];

/// The resources in a rule that may mean one of our pods, or what makes one.
const OUR_RESOURCES: [&str; 6] = ["*", "*/*", "pods", "deployments", "statefulsets", "daemonsets"];

/// `labels` are those that we would give the new namespace.
pub async fn stand_in(api: &Api, mut labels: Labels) -> Result<StandIn> {
    labels.insert(NAME_LABEL.into(), api.namespace.clone());
    let all_selectors = try_join_all(KINDS.map(|kind| selectors_of_kind(api, kind)));
    let both = tokio::try_join!(all_selectors, lasting_namespaces(api));
    match unless_forbidden(both).doing("list the webhooks and policies")? {
        Some((selectors, namespaces)) => Ok(admission::stand_in(&labels, &selectors.concat(), &namespaces)),
        None => Ok(StandIn::default()),
    }
}

/// Each with its labels.
async fn lasting_namespaces(api: &Api) -> Result<Vec<(String, Labels)>, ApiError> {
    let all = api.list_metadata(&api.collection(Kind::Namespace), &Filter::default()).await?;
    let lasting = all.into_iter().filter(|namespace| namespace.deletion_timestamp.is_none());
    Ok(lasting.map(|namespace| (namespace.name().into(), namespace.labels.unwrap_or_default())).collect())
}

async fn selectors_of_kind(api: &Api, kind: &str) -> Result<Vec<(String, Selector)>, ApiError> {
    let version = GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", "");
    let path = collection(&ApiResource::from_gvk_with_plural(&version, kind), None);
    match api.list_map(&path, &Filter::default(), |object: Value| Some(selectors(kind, &object))).await {
        Ok(all) => Ok(all.concat()),
        // Older clusters have no policies.
        Err(error) if error.cause == Cause::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// The namespace selectors of those parts of `object` that may concern a pod or what makes one.
fn selectors(kind: &str, object: &Value) -> Vec<(String, Selector)> {
    let name = format!("{kind}/{}", object["metadata"]["name"].as_str().unwrap_or_default());
    let mut parts: Vec<&Value> = object["webhooks"].as_array().into_iter().flatten().collect();
    parts.push(&object["spec"]["matchConstraints"]);
    parts.push(&object["spec"]["matchResources"]);
    parts.retain(|part| concerns_pods(part));
    parts.iter().map(|part| (name.clone(), Selector::from_json(&part["namespaceSelector"]))).collect()
}

fn concerns_pods(part: &Value) -> bool {
    let Some(rules) = part["rules"].as_array().or(part["resourceRules"].as_array()) else { return true };
    let resources = rules.iter().filter_map(|rule| rule["resources"].as_array()).flatten();
    resources.filter_map(Value::as_str).any(|resource| OUR_RESOURCES.contains(&resource))
}
