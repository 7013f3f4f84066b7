//! Asks the API server which rights the user lacks.

use super::edge::Doing;
use crate::model::{NEEDS, Purpose, Result, Rights, Seed};
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1 as authorization;
use ociseed_kube::{Api, ApiError, Kind};

pub async fn read(api: &Api) -> Result<Rights> {
    let mut rights = in_namespace(api).await?;
    let other = api.context_namespace();
    if !rights.allow(Purpose::Always)
        && other != api.namespace
        && in_namespace(&api.in_namespace(other)).await?.allow(Purpose::Always)
    {
        rights.better_namespace = Some(other.into());
    }
    Ok(rights)
}

/// One review of the rules answers for most users. Other authorizers do not list theirs, so each gap is asked about.
async fn in_namespace(api: &Api) -> Result<Rights> {
    let spec = authorization::SelfSubjectRulesReviewSpec { namespace: Some(api.namespace.clone()) };
    let review = api.review(authorization::SelfSubjectRulesReview { spec, ..Default::default() }).await;
    let rules = review.ok().and_then(|review| review.status).unwrap_or_default().resource_rules;
    let questions = NEEDS.map(|(_, kind, subresource, verbs)| gap(api, &rules, kind, subresource, verbs));
    let answers = try_join_all(questions).await.doing("check your permissions")?;

    let mut rights = Rights::default();
    for ((purpose, ..), gap) in NEEDS.into_iter().zip(answers) {
        if let Some(gap) = gap {
            rights.gaps.push((purpose, gap));
        }
    }
    Ok(rights)
}

/// Those of `verbs` that the user lacks, as in `get, create pods/exec`.
async fn gap(
    api: &Api,
    rules: &[authorization::ResourceRule],
    kind: Kind,
    subresource: &str,
    verbs: &[&str],
) -> Result<Option<String>, ApiError> {
    let of_kind = kind.resource();
    let resource = if subresource.is_empty() { of_kind.plural } else { format!("{}/{subresource}", of_kind.plural) };
    let mut missing = Vec::new();
    for verb in verbs {
        // A namespace's rules say nothing of the cluster's own objects.
        let is_listed = kind.is_namespaced() && rules.iter().any(|rule| grants(rule, &of_kind.group, &resource, verb));
        if !is_listed && !is_allowed(api, kind, subresource, verb).await? {
            missing.push(*verb);
        }
    }
    Ok(if missing.is_empty() { None } else { Some(format!("{} {resource}", missing.join(", "))) })
}

async fn is_allowed(api: &Api, kind: Kind, subresource: &str, verb: &str) -> Result<bool, ApiError> {
    let right = authorization::ResourceAttributes {
        namespace: kind.is_namespaced().then(|| api.namespace.clone()),
        group: Some(kind.resource().group),
        resource: Some(kind.resource().plural),
        subresource: Some(subresource.into()),
        verb: Some(verb.into()),
        ..Default::default()
    };
    let spec = authorization::SelfSubjectAccessReviewSpec { resource_attributes: Some(right), ..Default::default() };
    let answer = api.review(authorization::SelfSubjectAccessReview { spec, ..Default::default() }).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// Whether OpenShift lets the seed's ServiceAccount, which need not exist yet, use this security context constraint.
pub async fn account_may_use_scc(api: &Api, seed: &Seed, scc: &str) -> bool {
    let right = authorization::ResourceAttributes {
        group: Some("security.openshift.io".into()),
        resource: Some("securitycontextconstraints".into()),
        name: Some(scc.into()),
        verb: Some("use".into()),
        namespace: Some(seed.namespace.clone()),
        ..Default::default()
    };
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
