//! Reads the records of versions 1 and 2, which were an annotation on the seed's Deployment. The next run that commits
//! moves such a seed to today's objects.

use super::fault::Result;
use super::identity::{REVISION, Seed};
use super::ledger::Ledger;
use super::pod::OwnPod;
use super::record::{self, Record};
use super::settings::{MirrorConfig, MirrorOptions, Selection, Settings, Via};
use super::spec::{Mirror, SeedSpec};
use super::stored::{self, Unreadable};
use super::template;
use super::volumes::Storage;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_kube::{Metadata, PodState};
use ociseed_node::Arch;
use ociseed_registry::stream::Wanted;
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// While a run was under way: the revision of the pods that were still the seed, or [`NOTHING`].
const REPLACING: &str = "ociseed/replacing";
const NOTHING: &str = "nothing";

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
        record.spec.settings.mirror = Some(ledger.options());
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
    spec.settings = Settings {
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
    Ok(Record { version, revision: revision.into(), is_finished: spec.index.is_some(), spec, is_reconstructed: false })
}

/// Version 1 leaves out the chunks and the site's policy. Its Deployment still has them.
fn complete(spec: &mut SeedSpec, deployment: &Deployment) {
    template::fill_in(spec, deployment.spec.clone().unwrap_or_default().template);
    spec.settings.nodes = spec.placement.allowed.clone();
}
