//! What the template of a seed's replicas tells of its spec, where no record does.

use super::identity::{COMPONENT, INSTANCE, MANAGED_BY, PREFIX};
use super::pod::CONTAINER;
use super::settings::Policy;
use super::spec::SeedSpec;
use super::storage::{ChunkKind, Chunks, Etcd, Storage};
use k8s_openapi::api::core::v1::{Container, PodSpec, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use ociseed_kube::Labels;
use ociseed_kube::quantity::thousandths;
use ociseed_registry::digest::Digest;
use std::collections::BTreeMap;

/// A mesh or an agent would add a container whose image the node cannot pull, or demand mTLS of the runtime.
pub const OPT_OUT_LABELS: [(&str, &str); 5] = [
    ("sidecar.istio.io/inject", "false"),
    ("istio.io/dataplane-mode", "none"),
    ("kuma.io/sidecar-injection", "disabled"),
    ("injector.nsm.nginx.com/auto-inject", "disabled"),
    ("admission.datadoghq.com/enabled", "false"),
];
pub const OPT_OUT_ANNOTATIONS: [(&str, &str); 7] = [
    ("sidecar.istio.io/inject", "false"),
    ("linkerd.io/inject", "disabled"),
    ("consul.hashicorp.com/connect-inject", "false"),
    ("openservicemesh.io/sidecar-injection", "disabled"),
    ("appmesh.k8s.aws/sidecarInjectorWebhook", "disabled"),
    ("injector.nsm.nginx.com/auto-inject", "false"),
    ("dynatrace.com/inject", "false"),
];
/// The other keys that are on a replica although the user has not asked for them.
const OWN_KEYS: [&str; 7] = [
    MANAGED_BY,
    INSTANCE,
    COMPONENT,
    "zarf.dev/agent",
    "kubectl.kubernetes.io/restartedAt",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "karpenter.sh/do-not-disrupt",
];
/// Holds the payload's chunks.
pub const CHUNKS_VOLUME: &str = "chunks";
const OWN_REQUESTS: [(&str, &str); 2] = [("cpu", "10m"), ("memory", "16Mi")];
const OWN_LIMITS: [(&str, &str); 2] = [("cpu", "1"), ("memory", "64Mi")];

pub fn container(pod: &PodSpec) -> Option<&Container> {
    pod.containers.iter().find(|container| container.name == CONTAINER)
}

/// The argument that follows `option`.
pub fn argument_after<'a>(container: &'a Container, option: &str) -> Option<&'a str> {
    let mut arguments = container.args.iter().flatten();
    arguments.find(|argument| *argument == option)?;
    arguments.next().map(String::as_str)
}

/// `spec` with the chunks and the site's policy of `template`.
pub fn completed(mut spec: SeedSpec, template: PodTemplateSpec) -> SeedSpec {
    let metadata = template.metadata.unwrap_or_default();
    let pod = template.spec.unwrap_or_default();
    let Some(container) = container(&pod) else { return spec };
    let resources = container.resources.clone().unwrap_or_default();
    spec.settings.policy = Policy {
        labels: of_the_site(metadata.labels),
        annotations: of_the_site(metadata.annotations),
        priority_class: pod.priority_class_name.clone(),
        requests: chosen(resources.requests, OWN_REQUESTS),
        limits: chosen(resources.limits, OWN_LIMITS),
        pod_security: None,
    };
    // This limit was raised for the payload, and on the replicas alone.
    let limit = spec.settings.policy.limits.remove("memory").and_then(|limit| thousandths(&limit));
    let memory_mib = limit.map_or(0, |limit| (limit / 1000) as u64 >> 20);
    match chunks(&pod, container, memory_mib) {
        Some((kind, chunks)) => {
            let has_small_chunks = spec.storage.has_small_chunks();
            spec.storage = Storage::Etcd(Etcd { kind, chunks: Some(chunks), has_small_chunks });
        }
        None => spec.pods.memory_mib = memory_mib,
    }
    spec
}

fn of_the_site(pairs: Option<Labels>) -> Labels {
    let is_opt_out = |key: &str| OPT_OUT_LABELS.iter().chain(&OPT_OUT_ANNOTATIONS).any(|(ours, _)| *ours == key);
    let mut pairs = pairs.unwrap_or_default();
    pairs.retain(|key, _| !key.starts_with(PREFIX) && !OWN_KEYS.contains(&key.as_str()) && !is_opt_out(key));
    pairs
}

fn chosen(amounts: Option<BTreeMap<String, Quantity>>, defaults: [(&str, &str); 2]) -> Labels {
    let pairs = amounts.into_iter().flatten().map(|(resource, amount)| (resource, amount.0));
    pairs.filter(|(resource, amount)| !defaults.contains(&(resource, amount))).collect()
}

fn chunks(pod: &PodSpec, container: &Container, memory_mib: u64) -> Option<(ChunkKind, Chunks)> {
    let sha256 = Digest::from_checksum(argument_after(container, "--sha256")?).ok()?;
    let volume = pod.volumes.iter().flatten().find(|volume| volume.name == CHUNKS_VOLUME)?;
    let sources = volume.projected.as_ref()?.sources.as_ref()?;
    let names = sources.iter().filter_map(|source| {
        source.config_map.as_ref().map(|map| &map.name).or(source.secret.as_ref().map(|secret| &secret.name))
    });
    let mut ids: Vec<String> = names.filter_map(|name| Some(name.rsplit_once('-')?.1.to_owned())).collect();
    let is_in_secrets = sources.iter().any(|source| source.secret.is_some());
    let kind = if is_in_secrets { ChunkKind::Secret } else { ChunkKind::ConfigMap };
    Some((kind, Chunks { sha256, seed_file_id: ids.pop()?, ids, memory_mib }))
}
