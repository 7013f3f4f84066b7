//! Asks the API server which rights the user lacks.

use super::edge::Doing;
use crate::model::{NEEDS, Purpose, Result, Rights, Seed};
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1 as authorization;
use ociseed_kube::Api;

pub async fn read(api: &Api) -> Result<Rights> {
    let (rights, other) = (in_namespace(api).await?, api.context_namespace());
    let is_better = !rights.allow(Purpose::Always)
        && other != api.namespace
        && in_namespace(&api.in_namespace(other)).await?.allow(Purpose::Always);
    Ok(Rights { better_namespace: is_better.then(|| other.into()), ..rights })
}

/// One review of the rules answers for most users. Other authorizers do not list theirs, so each gap is asked about.
async fn in_namespace(api: &Api) -> Result<Rights> {
    let spec = authorization::SelfSubjectRulesReviewSpec { namespace: Some(api.namespace.clone()) };
    let review = api.review(authorization::SelfSubjectRulesReview { spec, ..Default::default() }).await;
    let rules = &review.ok().and_then(|review| review.status).unwrap_or_default().resource_rules;
    let gaps = try_join_all(NEEDS.map(|(purpose, kind, subresource, verbs)| async move {
        let of_kind = kind.resource();
        let (group, plural) = (of_kind.group.as_str(), of_kind.plural.as_str());
        let resource = if subresource.is_empty() { plural.into() } else { format!("{plural}/{subresource}") };
        let is_granted = |verb| kind.is_namespaced() && rules.iter().any(|rule| grants(rule, group, &resource, verb));
        let mut missing = Vec::new();
        for verb in verbs.iter().copied().filter(|verb| !is_granted(verb)) {
            let [group, resource, subresource, asked] =
                [group, plural, subresource, verb].map(|text| Some(text.into()));
            let namespace = kind.is_namespaced().then(|| api.namespace.clone());
            let right = authorization::ResourceAttributes {
                namespace,
                group,
                resource,
                subresource,
                verb: asked,
                ..Default::default()
            };
            let spec =
                authorization::SelfSubjectAccessReviewSpec { resource_attributes: Some(right), ..Default::default() };
            let answer = api.review(authorization::SelfSubjectAccessReview { spec, ..Default::default() }).await?;
            missing.extend((!answer.status.is_some_and(|status| status.allowed)).then_some(verb));
        }
        Ok((!missing.is_empty()).then(|| (purpose, format!("{} {resource}", missing.join(", ")))))
    }));
    Ok(Rights {
        gaps: gaps.await.doing("check your permissions")?.into_iter().flatten().collect(),
        better_namespace: None,
    })
}

/// Whether OpenShift lets the seed's ServiceAccount, which need not exist yet, use this security context constraint.
pub async fn account_may_use_scc(api: &Api, seed: &Seed, scc: &str) -> bool {
    let [group, resource, name, verb, namespace] =
        ["security.openshift.io", "securitycontextconstraints", scc, "use", &seed.namespace]
            .map(|text| Some(text.into()));
    let right = authorization::ResourceAttributes { group, resource, name, verb, namespace, ..Default::default() };
    let spec = authorization::SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{}:{}", seed.namespace, seed.name)),
        groups: Some(vec!["system:authenticated".into(), format!("system:serviceaccounts:{}", seed.namespace)]),
        resource_attributes: Some(right),
        ..Default::default()
    };
    let answer = api.review(authorization::SubjectAccessReview { spec, ..Default::default() }).await;
    answer.ok().and_then(|answer| answer.status).is_some_and(|status| status.allowed)
}

fn grants(rule: &authorization::ResourceRule, group: &str, resource: &str, verb: &str) -> bool {
    let covers = |list: &[String], wanted: &str| list.iter().any(|item| item == "*" || item == wanted);
    rule.resource_names.as_ref().is_none_or(Vec::is_empty)
        && covers(rule.api_groups.as_deref().unwrap_or_default(), group)
        && covers(rule.resources.as_deref().unwrap_or_default(), resource)
        && covers(&rule.verbs, verb)
}
