//! Reads what earlier releases have stored. Records of versions 1 and 2 were an annotation on the seed's Deployment. The next
//! run that commits moves such a seed to today's objects.

use super::flat::FlatSpec;
use super::{ANNOTATION, Record, WANTED_FILE, version_of};
use crate::model::{
    Component, Inventory, LastAdd, Ledger, MirrorConfig, MirrorOptions, OwnPod, REVISION, Result, Running, Seed,
    SeedSpec, Selection, Settings, Unreadable, Via, stored, template,
};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_kube::{Key, Kind, Metadata, Object, PodState};
use ociseed_node::Arch;
use ociseed_registry::stream::Wanted;
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// While a run was under way: the revision of the pods that were still the seed, or [`NOTHING`].
const REPLACING: &str = "ociseed/replacing";
const NOTHING: &str = "nothing";

/// What version 2 kept of the user's settings.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    replicas: Option<u32>,
    nodes: Selection,
    carrier: Option<String>,
    arch: Option<Arch>,
}

/// The records that annotations hold, for a seed whose ConfigMap was deleted or that an earlier release made.
pub struct Annotated {
    on_deployment: Option<Record>,
    copy: Option<Record>,
}

impl Annotated {
    pub fn find(seed: &Seed, running: &Running) -> Result<Self, Unreadable> {
        let Inventory { objects, hidden } = &running.inventory;
        // The copy counts only where the record itself is known to be gone.
        let may_have_the_original = hidden.contains(&Kind::ConfigMap) || hidden.contains(&Kind::Deployment);
        let copy = match objects.get(&Key::new(Kind::ServiceAccount, &seed.name)) {
            Some(account) if !may_have_the_original => copy_on(seed, &account.metadata)?,
            _ => None,
        };
        let Some(deployment) = objects.get(&Key::new(Kind::Deployment, &seed.name)).and_then(Object::typed) else {
            return Ok(Self { on_deployment: None, copy });
        };
        let pods: Vec<&Pod> = running.pods_of(Component::Registry).collect();
        Ok(Self { on_deployment: on_deployment(seed, &deployment, &pods, copy.as_ref())?, copy })
    }

    /// The one that told the streamed replicas of a record of version 2 what to serve.
    pub fn config_map_to_read(&self) -> Option<String> {
        let record = self.on_deployment.as_ref()?;
        if record.version != 2 || !record.spec.is_stream() {
            return None;
        }
        Some(format!("{}-wanted-{}", record.spec.seed.name, record.revision))
    }

    /// `wanted` is that ConfigMap, if it is there.
    pub fn into_record(self, wanted: Option<&ConfigMap>) -> Option<Record> {
        let may_be_ahead = self.config_map_to_read().is_some();
        match self.on_deployment {
            Some(record) if may_be_ahead => Some(as_served(record, wanted, self.copy)),
            record => record.or(self.copy),
        }
    }
}

/// The copy on the seed's ServiceAccount, of any version.
fn copy_on(seed: &Seed, account: &ObjectMeta) -> Result<Option<Record>, Unreadable> {
    let (Some(text), Some(revision)) = (account.annotation(ANNOTATION), account.annotation(REVISION)) else {
        return Ok(None);
    };
    let record = if version_of(text)? > 2 { Record::decode(seed, text)? } else { decode(seed, text, revision)? };
    Ok(Some(record))
}

/// `None` for a Deployment that holds no record, or whose record the `copy` has replaced. `pods` are the seed's replicas of all
/// revisions.
pub fn on_deployment(
    seed: &Seed,
    deployment: &Deployment,
    pods: &[&Pod],
    copy: Option<&Record>,
) -> Result<Option<Record>, Unreadable> {
    let Some(text) = deployment.metadata.annotation(ANNOTATION) else { return Ok(None) };
    if copy.is_some_and(|copy| copy.version > 2) {
        return Ok(None);
    }
    let mut record = decode(seed, text, serving_revision(deployment, pods))?;
    if deployment.metadata.annotation(REPLACING) == Some(NOTHING) && copy.is_none() {
        record.is_finished = false;
    }
    if record.version == 1 {
        // It leaves out the chunks and the site's policy. Its Deployment still has them.
        record.spec = template::completed(record.spec, deployment.spec.clone().unwrap_or_default().template);
        record.spec.settings.nodes = record.spec.placement.allowed.clone();
    }
    Ok(Some(record))
}

fn serving_revision<'a>(deployment: &'a Deployment, pods: &[&'a Pod]) -> &'a str {
    // `kubectl rollout undo` brings this annotation back after its run has ended, so it counts only where it fits.
    if let Some(replaced) = deployment.metadata.annotation(REPLACING)
        && pods.iter().any(|pod| pod.revision() == Some(replaced))
    {
        return replaced;
    }
    let template = deployment.spec.as_ref().and_then(|spec| spec.template.metadata.as_ref());
    let newest = template.and_then(|metadata| metadata.label(REVISION)).unwrap_or_default();
    let ready = pods.iter().filter(|pod| pod.is_ready()).filter_map(|pod| pod.revision());
    ready.max_by_key(|revision| *revision == newest).unwrap_or(newest)
}

/// Version 2 wrote the Deployment, then that ConfigMap, and then the `copy`. A run that was killed in between has left
/// the Deployment ahead of what the replicas serve.
fn as_served(mut record: Record, wanted: Option<&ConfigMap>, copy: Option<Record>) -> Record {
    let served = wanted.and_then(|map| Wanted::parse(map.data.as_ref()?.get(WANTED_FILE)?)?.index);
    if let Some(copy) = copy
        && copy.revision == record.revision
        && (served.is_none() || served == copy.spec.catalog.index)
        && copy.spec.catalog.index != record.spec.catalog.index
    {
        return copy;
    }
    if served.is_some() && served != record.spec.catalog.index {
        record.spec.catalog.index = served;
        record.spec.catalog.names = None;
    }
    record
}

/// Version 1 has its mirror only in the ledger.
pub fn with_mirror(mut record: Record, ledger: &Ledger) -> Record {
    if record.version == 1 {
        record.spec.settings.mirror = Some(ledger.options());
    }
    record
}

/// Version 3 does not say which command brought an image. Only the first generation is surely an `up`.
pub(super) fn guess_last_add(added: &[u64]) -> LastAdd {
    let newest = added.iter().max().filter(|generation| **generation > 1);
    LastAdd::new(added.iter().map(|generation| Some(generation) == newest))
}

fn decode(seed: &Seed, text: &str, revision: &str) -> Result<Record, Unreadable> {
    let version = version_of(text)?;
    if version > 2 {
        return Err(Unreadable::Newer(format!("its record has version {version}")));
    }
    let mut fields: Map<String, Value> = stored::parse(text)?;
    fields.remove("version");
    fields.remove("holdsBack");
    let is_via_chosen = fields.remove("isViaChosen");
    let asked: Asked = serde_json::from_value(fields.remove("asked").unwrap_or(json!({})))?;
    let policy = serde_json::from_value(fields.remove("policy").unwrap_or(json!({})))?;
    let spec = serde_json::from_value::<FlatSpec>(fields.into())?.into_spec(seed);

    let is_via_chosen = match is_via_chosen {
        Some(stored) => stored == true,
        // Version 1 does not say who chose the transport. Keeping Secrets or a stream is right either way.
        None => spec.via() != Via::ConfigMap,
    };
    let mirror = spec.mirror.as_ref().map(|mirror| MirrorOptions {
        config: mirror.is_manual.then_some(MirrorConfig::Manual),
        port: Some(mirror.port),
        folder: mirror.folder.clone(),
    });
    let settings = Settings {
        via: is_via_chosen.then_some(spec.via()),
        pull_secrets: spec.placement.pull_secrets.clone(),
        policy,
        mirror,
        replicas: asked.replicas,
        nodes: asked.nodes,
        carrier: asked.carrier,
        arch: asked.arch,
        ..Default::default()
    };
    let is_finished = spec.catalog.index.is_some();
    let spec = SeedSpec { settings, ..spec };
    Ok(Record { version, revision: revision.into(), is_finished, spec, is_reconstructed: false })
}
