//! Reads the records of versions 1 and 2, which were an annotation on the seed's Deployment. The next run that commits
//! moves such a seed to today's objects.

use super::fault::Result;
use super::identity::{COMPONENT, INSTANCE, MANAGED_BY, PREFIX, REVISION, Seed};
use super::ledger::Ledger;
use super::pod::{CONTAINER, OwnPod};
use super::record::{self, Record};
use super::request::{MirrorConfig, MirrorOptions, Policy, Request, Selection, Via};
use super::spec::{Chunks, Mirror, SeedSpec};
use super::stored::{self, Unreadable};
use super::volumes::Storage;
use crate::cluster::k8s::quantity::thousandths;
use crate::cluster::k8s::{Labels, Metadata, PodState};
use crate::injectors::Arch;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Container, Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_registry::digest::Digest;
use ociseed_registry::stream::Wanted;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

/// While a run was under way: the revision of the pods that were still the seed, or [`NOTHING`].
const REPLACING: &str = "ociseed/replacing";
const NOTHING: &str = "nothing";
/// What the first release put on every pod by itself.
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

/// What version 2 kept of the user's request.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    replicas: Option<u32>,
    nodes: Selection,
    carrier: Option<String>,
    arch: Option<Arch>,
}

/// The copy on the seed's ServiceAccount, of any version.
pub fn copy_on(seed: &Seed, account: &ObjectMeta) -> Result<Option<Record>, Unreadable> {
    let Some((text, revision)) = account.annotation(record::ANNOTATION).zip(account.annotation(REVISION)) else {
        return Ok(None);
    };
    Ok(Some(if record::version_of(text)? > 2 { Record::decode(seed, text)? } else { decode(seed, text, revision)? }))
}

/// `None` for a Deployment that holds no record. `pods` are the seed's replicas of all revisions.
pub fn on_deployment(
    seed: &Seed,
    deployment: &Deployment,
    pods: &[&Pod],
    copy: Option<&Record>,
) -> Result<Option<Record>, Unreadable> {
    let Some(text) = deployment.metadata.annotation(record::ANNOTATION) else { return Ok(None) };
    let template = deployment.spec.as_ref().and_then(|spec| spec.template.metadata.as_ref());
    let newest = template.and_then(|metadata| metadata.label(REVISION)).unwrap_or_default();
    let ready = Vec::from_iter(pods.iter().filter(|pod| pod.is_ready()).filter_map(|pod| pod.revision()));
    // `kubectl rollout undo` brings this annotation back after its run has ended, so it counts only where it fits.
    let replacing = deployment.metadata.annotation(REPLACING);
    let serving = replacing.filter(|old| pods.iter().any(|pod| pod.revision() == Some(old)));
    let serving = serving.or(ready.into_iter().max_by_key(|own| *own == newest)).unwrap_or(newest);
    let mut record = decode(seed, text, serving)?;
    record.is_finished &= replacing != Some(NOTHING) || copy.is_some();
    if record.version == 1 {
        complete(&mut record.spec, deployment);
    }
    Ok(Some(record))
}

/// The ConfigMap that told the streamed replicas of a record of version 2 what to serve.
pub fn wanted_name(record: &Record) -> Option<String> {
    (record.version == 2 && record.spec.via == Via::Stream)
        .then(|| format!("{}-wanted-{}", record.spec.seed.name, record.revision))
}

/// Version 2 wrote the Deployment, then that ConfigMap, and then the `copy`. A run that was killed in between has left
/// the Deployment ahead of what the replicas serve.
pub fn as_served(record: Record, wanted: Option<&ConfigMap>, copy: Option<Record>) -> Record {
    let told = wanted.and_then(|map| Wanted::parse(map.data.as_ref()?.get(record::WANTED_FILE)?)?.index);
    let copy = copy.filter(|copy| copy.revision == record.revision && (told.is_none() || told == copy.spec.index));
    match (copy, told) {
        (Some(copy), _) if copy.spec.index != record.spec.index => copy,
        (_, index @ Some(_)) if index != record.spec.index => {
            Record { spec: SeedSpec { index, names: None, ..record.spec }, ..record }
        }
        _ => record,
    }
}

/// Version 1 has its mirror only in the ledger.
pub fn add_mirror(record: &mut Record, ledger: &Ledger) {
    if record.version == 1 {
        let unusual = ledger.nodes.values().find(|entry| entry.folder != entry.runtime.usual_folder());
        let folder = unusual.map(|entry| entry.folder.clone());
        record.spec.request.mirror = Some(MirrorOptions { config: None, port: Some(ledger.port), folder });
    }
}

fn decode(seed: &Seed, text: &str, revision: &str) -> Result<Record, Unreadable> {
    let (version, mut fields) = (record::version_of(text)?, stored::parse::<Map<String, Value>>(text)?);
    if version > 2 {
        return Err(Unreadable::Newer(format!("its record has version {version}")));
    }
    let [_, _, is_via_chosen, asked, policy] =
        ["version", "holdsBack", "isViaChosen", "asked", "policy"].map(|key| fields.remove(key));
    let mut spec = SeedSpec { seed: seed.clone(), ..serde_json::from_value(fields.into())? };
    let Asked { replicas, nodes, carrier, arch } = serde_json::from_value(asked.unwrap_or(json!({})))?;
    let mirror = |own: &Mirror| MirrorOptions {
        config: own.is_manual.then_some(MirrorConfig::Manual),
        port: Some(own.port),
        folder: own.folder.clone(),
    };
    // Version 1 does not say who chose the transport. Keeping Secrets or a stream is right either way.
    let is_via_chosen = is_via_chosen.map_or(spec.via != Via::ConfigMap, |own| own == true);
    spec.storage = (spec.via == Via::Stream).then_some(Storage::Temporary);
    spec.request = Request {
        via: is_via_chosen.then_some(spec.via),
        pull_secrets: spec.placement.pull_secrets.clone(),
        policy: serde_json::from_value(policy.unwrap_or(json!({})))?,
        mirror: spec.mirror.as_ref().map(mirror),
        replicas,
        nodes,
        carrier,
        arch,
        ..Default::default()
    };
    Ok(Record { version, revision: revision.into(), is_finished: spec.index.is_some(), spec })
}

/// Version 1 leaves out the chunks and the site's policy. Its Deployment still has them.
fn complete(spec: &mut SeedSpec, deployment: &Deployment) {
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
    spec.request.policy = Policy {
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
        let limit = spec.request.policy.limits.remove("memory").and_then(|limit| thousandths(&limit));
        chunks.memory_mib = limit.map_or(0, |limit| (limit / 1000) as u64 >> 20);
    }
    spec.request.nodes = spec.placement.allowed.clone();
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
