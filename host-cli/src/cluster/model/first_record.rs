//! Version 1 of the record leaves out the chunks and the site's policy. Its Deployment still has them.

use super::options::Policy;
use super::pod::CONTAINER;
use super::seed::{COMPONENT, INSTANCE, MANAGED_BY, PREFIX};
use super::spec::{Chunks, SeedSpec};
use crate::cluster::k8s::Labels;
use crate::cluster::k8s::quantity::thousandths;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use ociseed_registry::digest::Digest;
use std::collections::BTreeMap;

/// What that release put on every pod by itself.
const OWN_KEYS: [&str; 8] = [
    MANAGED_BY,
    INSTANCE,
    COMPONENT,
    "zarf.dev/agent",
    "sidecar.istio.io/inject",
    "istio.io/dataplane-mode",
    "linkerd.io/inject",
    "kubectl.kubernetes.io/restartedAt",
];
const OWN_REQUESTS: [(&str, &str); 2] = [("cpu", "10m"), ("memory", "16Mi")];
const OWN_LIMITS: [(&str, &str); 2] = [("cpu", "1"), ("memory", "64Mi")];

pub fn complete(spec: &mut SeedSpec, deployment: &Deployment) {
    let template = deployment.spec.clone().unwrap_or_default().template;
    let (metadata, pod) = (template.metadata.unwrap_or_default(), template.spec.unwrap_or_default());
    let Some(container) = pod.containers.iter().find(|container| container.name == CONTAINER) else { return };
    let resources = container.resources.clone().unwrap_or_default();
    let of_the_site = |pairs: Option<Labels>| {
        let is_own = |key: &str| key.starts_with(PREFIX) || OWN_KEYS.contains(&key);
        pairs.into_iter().flatten().filter(|(key, _)| !is_own(key)).collect()
    };
    let chosen = |amounts: Option<BTreeMap<String, Quantity>>, defaults: [(&str, &str); 2]| -> Labels {
        let pairs = amounts.into_iter().flatten().map(|(resource, amount)| (resource, amount.0));
        pairs.filter(|(resource, amount)| !defaults.contains(&(resource, amount))).collect()
    };
    spec.policy = Policy {
        labels: of_the_site(metadata.labels),
        annotations: of_the_site(metadata.annotations),
        priority_class: pod.priority_class_name.clone(),
        requests: chosen(resources.requests, OWN_REQUESTS),
        limits: chosen(resources.limits, OWN_LIMITS),
        pod_security: None,
    };
    spec.chunks = chunks(&pod, container);
    // The release raised this limit to the payload's size, for the seed's pod alone.
    if let Some(chunks) = &mut spec.chunks {
        let limit = spec.policy.limits.remove("memory").and_then(|limit| thousandths(&limit));
        chunks.memory_mib = limit.map_or(0, |limit| (limit / 1000) as u64 >> 20);
    }
    spec.asked.nodes = spec.placement.allowed.clone();
}

fn chunks(pod: &PodSpec, container: &Container) -> Option<Chunks> {
    let checksum = container.args.iter().flatten().skip_while(|argument| *argument != "--sha256").nth(1)?;
    let sources = pod.volumes.iter().flatten().find_map(|volume| volume.projected.as_ref()?.sources.as_ref())?;
    let names = sources.iter().filter_map(|source| {
        source.config_map.as_ref().map(|map| &map.name).or(source.secret.as_ref().map(|secret| &secret.name))
    });
    let mut ids = Vec::from_iter(names.filter_map(|name| Some(name.rsplit_once('-')?.1.to_owned())));
    Some(Chunks { sha256: Digest::from_checksum(checksum).ok()?, seed_file_id: ids.pop()?, ids, memory_mib: 0 })
}
