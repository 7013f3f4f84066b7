//! Finds a namespace in which a dry run meets the webhooks and policies that a new one would.

use super::edge::Doing;
use crate::model::{Result, StandIn};
use crate::pods::{NAME_LABEL, admission};
use futures::future::join_all;
use kube::core::{ApiResource, GroupVersionKind};
use ociseed_kube::selector::Selector;
use ociseed_kube::{Api, Cause, Filter, Kind, Labels, Metadata, collection};
use serde_json::Value;

const KINDS: [&str; 6] = [
    "mutatingwebhookconfigurations",
    "validatingwebhookconfigurations",
    "validatingadmissionpolicies",
    "validatingadmissionpolicybindings",
    "mutatingadmissionpolicies",
    "mutatingadmissionpolicybindings",
];

/// `labels` are those that we would give the new namespace.
pub async fn stand_in(api: &Api, mut labels: Labels) -> Result<StandIn> {
    labels.insert(NAME_LABEL.into(), api.namespace.clone());
    let list = async |kind: &str| {
        let version = GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", "");
        let path = collection(&ApiResource::from_gvk_with_plural(&version, kind), None);
        match api.list_map(&path, &Filter::default(), |object: Value| Some(selectors(kind, &object))).await {
            // Older clusters have no policies.
            Err(error) if error.cause == Cause::NotFound => Ok(Vec::new()),
            outcome => outcome.map(|all| all.concat()),
        }
    };
    let (path, everything) = (api.collection(Kind::Namespace), Filter::default());
    let (selectors, namespaces) = tokio::join!(join_all(KINDS.map(list)), api.list_metadata(&path, &everything));
    let both = selectors.into_iter().collect::<Result<Vec<_>, _>>().and_then(|all| Ok((all.concat(), namespaces?)));
    if both.as_ref().is_err_and(|error| error.code == Some(403)) {
        return Ok(StandIn::default());
    }
    let (selectors, namespaces) = both.doing("list the webhooks and policies")?;
    let lasting = namespaces.into_iter().filter(|own| own.deletion_timestamp.is_none());
    let namespaces = Vec::from_iter(lasting.map(|own| (own.name().into(), own.labels.unwrap_or_default())));
    Ok(admission::stand_in(&labels, &selectors, &namespaces))
}

/// The namespace selectors of those parts of `object` that may concern a pod or what makes one.
fn selectors(kind: &str, object: &Value) -> Vec<(String, Selector)> {
    let name = format!("{kind}/{}", object["metadata"]["name"].as_str().unwrap_or_default());
    let of_policy = ["matchConstraints", "matchResources"].map(|key| &object["spec"][key]);
    let concerns_pods = |part: &&Value| {
        let rules = part["rules"].as_array().or(part["resourceRules"].as_array());
        let is_ours = |own: &Value| {
            matches!(own.as_str(), Some("*" | "*/*" | "pods" | "deployments" | "statefulsets" | "daemonsets"))
        };
        rules.is_none_or(|rules| rules.iter().filter_map(|rule| rule["resources"].as_array()).flatten().any(is_ours))
    };
    let parts = object["webhooks"].as_array().into_iter().flatten().chain(of_policy).filter(concerns_pods);
    parts.map(|part| (name.clone(), Selector::from_json(&part["namespaceSelector"]))).collect()
}
