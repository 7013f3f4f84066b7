//! Which of the rights that a run needs the user lacks. `docs/rbac/` holds roles with exactly these.

use crate::cluster::api::{Api, Kind};
use crate::problem::Problem;
use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::{Value, json};

/// What a right is needed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Always,
    NewNamespace,
    Probe,
    Relays,
    Mirror,
    Secrets,
    Stream,
    PortForward,
    NetworkPolicy,
}

const MANAGE: &[&str] = &["get", "list", "create", "update", "delete"];
const STORE: &[&str] = &["get", "list", "create", "delete"];
const NEEDS: [(Purpose, Kind, &str, &[&str]); 15] = [
    (Purpose::Always, Kind::ServiceAccount, "", MANAGE),
    (Purpose::Always, Kind::ConfigMap, "", STORE),
    (Purpose::Always, Kind::Deployment, "", MANAGE),
    (Purpose::Always, Kind::Service, "", MANAGE),
    (Purpose::Always, Kind::Lease, "", &["get", "list", "watch", "create", "update", "delete"]),
    (Purpose::Always, Kind::Pod, "", &["list", "watch", "delete"]),
    (Purpose::NewNamespace, Kind::Namespace, "", &["create"]),
    (Purpose::Probe, Kind::Pod, "", &["get", "create"]),
    (Purpose::Relays, Kind::DaemonSet, "", MANAGE),
    (Purpose::Mirror, Kind::ConfigMap, "", &["update"]),
    // Only an event tells that a node lacks the folder.
    (Purpose::Mirror, Kind::Event, "", &["list", "watch"]),
    (Purpose::Secrets, Kind::Secret, "", STORE),
    // A WebSocket starts as a GET, and from Kubernetes 1.35 needs both.
    (Purpose::Stream, Kind::Pod, "exec", &["get", "create"]),
    (Purpose::PortForward, Kind::Pod, "portforward", &["get", "create"]),
    (Purpose::NetworkPolicy, Kind::NetworkPolicy, "", MANAGE),
];

/// For each resource that falls short: what for, and the verbs that are missing.
#[derive(Debug, Default)]
pub struct Missing(Vec<(Purpose, String)>);

impl Missing {
    /// One review of the rules answers for most users. Other authorizers do not list theirs, so each gap is asked about.
    pub async fn read(api: &Api) -> Result<Self> {
        let rules = api.review("SelfSubjectRulesReview", json!({"namespace": api.namespace})).await.unwrap_or_default();
        let rules = &rules;
        let gaps = try_join_all(NEEDS.map(|(purpose, kind, subresource, verbs)| async move {
            let (version, plural) = kind.resource();
            let group = version.split_once('/').map_or("", |(group, _)| group);
            let resource = if subresource.is_empty() { plural.into() } else { format!("{plural}/{subresource}") };
            let mut missing = Vec::new();
            for verb in verbs.iter().filter(|verb| !kind.is_namespaced() || !is_granted(rules, group, &resource, verb)) {
                let namespace = kind.is_namespaced().then_some(&api.namespace);
                let question = json!({"namespace": namespace, "group": group, "resource": plural, "subresource": subresource, "verb": verb});
                let answer = api.review("SelfSubjectAccessReview", json!({"resourceAttributes": question})).await;
                missing.extend((answer.context("cannot check your permissions")?["allowed"] != true).then_some(*verb));
            }
            anyhow::Ok((!missing.is_empty()).then(|| (purpose, format!("{} {resource}", missing.join(", ")))))
        }));
        Ok(Self(gaps.await?.into_iter().flatten().collect()))
    }

    pub fn allows(&self, purpose: Purpose) -> bool {
        self.0.iter().all(|(own, _)| *own != purpose)
    }

    pub fn problem(&self, purposes: &[Purpose], namespace: &str) -> Option<Problem> {
        let gaps: Vec<String> =
            self.0.iter().filter(|(purpose, _)| purposes.contains(purpose)).map(|(_, gap)| gap.clone()).collect();
        let hint = match purposes.contains(&Purpose::NewNamespace) && !self.allows(Purpose::NewNamespace) {
            true => "name a namespace that exists with -n; docs/rbac/ has the least roles for each mode",
            false => "ask for those permissions; docs/rbac/ has the least roles for each mode",
        };
        (!gaps.is_empty()).then(|| {
            Problem::new(format!("in namespace {namespace}, you lack the permission to:")).details(gaps).hint(hint)
        })
    }
}

fn is_granted(rules: &Value, group: &str, resource: &str, verb: &str) -> bool {
    let covers =
        |list: &Value, wanted: &str| list.as_array().into_iter().flatten().any(|item| item == "*" || item == wanted);
    rules["resourceRules"].as_array().into_iter().flatten().any(|rule| {
        let is_for_any_name = rule["resourceNames"].as_array().is_none_or(Vec::is_empty);
        is_for_any_name
            && covers(&rule["apiGroups"], group)
            && covers(&rule["resources"], resource)
            && covers(&rule["verbs"], verb)
    })
}
