//! How a spec is stored in the seed's Deployment, and how that Deployment looks while a run is under way.

use super::first_record;
use super::options::Via;
use super::pod::OwnPod;
use super::seed::{REVISION, Seed};
use super::spec::{SeedSpec, VERSION};
use super::stored::{self, Unreadable};
use crate::cluster::k8s::{Metadata, PodState};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Map, Value, json};

/// The spec of the last run that passed its point of no return or, before there is one, of the first run.
pub const ANNOTATION: &str = "ociseed/record";
/// Only while a run is under way: the revision of the pod that is still the seed, or [`NOTHING`].
const REPLACING: &str = "ociseed/replacing";
const NOTHING: &str = "nothing";
/// An object's annotations hold 256 KiB in all.
const MAX_BYTES: usize = 192 << 10;

#[derive(Clone, Debug)]
pub struct Record {
    pub spec: SeedSpec,
    /// The annotation as it was found.
    pub text: String,
    /// Of the pod that the spec describes.
    pub revision: String,
    pub progress: Progress,
    /// What the Deployment asks for now. `None` if that is gone, and the spec comes from its copy.
    pub scale: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// No run has finished this seed, so there is nothing to keep.
    Unfinished,
    Finished,
    /// Finished, and a later run has started a pod beside its own.
    BeingReplaced,
}

impl Record {
    pub fn parse(seed: &Seed, deployment: &Deployment, pods: &[&Pod]) -> Result<Self, Unreadable> {
        let absent = || Unreadable::Damaged(format!("its Deployment has no annotation {ANNOTATION}"));
        let text = deployment.metadata.annotation(ANNOTATION).ok_or_else(absent)?;
        let mut spec = SeedSpec { seed: seed.clone(), ..decode(text)? };
        if spec.version == 1 {
            first_record::complete(&mut spec, deployment);
        }
        // In somebody else's rolling update, the template is ahead of the pod that serves.
        let newest = revision(deployment);
        let serving = pods.iter().filter(|pod| pod.is_ready()).filter_map(|pod| pod.revision());
        let serving = serving.max_by_key(|own| *own == newest).unwrap_or(newest);
        let (revision, progress) = match deployment.metadata.annotation(REPLACING) {
            Some(NOTHING) => (newest, Progress::Unfinished),
            Some(old) => (old, Progress::BeingReplaced),
            None if spec.index.is_none() => (newest, Progress::Unfinished),
            None => (serving, Progress::Finished),
        };
        let scale = deployment.spec.as_ref().and_then(|spec| spec.replicas?.try_into().ok()).or(Some(1));
        Ok(Self { spec, text: text.into(), revision: revision.into(), progress, scale })
    }

    /// From the copy on the seed's ServiceAccount, which outlasts a deleted Deployment.
    pub fn parse_copy(seed: &Seed, account: &ObjectMeta) -> Result<Option<Self>, Unreadable> {
        let Some((text, revision)) = account.annotation(ANNOTATION).zip(account.annotation(REVISION)) else {
            return Ok(None);
        };
        let spec = SeedSpec { seed: seed.clone(), ..decode(text)? };
        Ok(Some(Self { spec, text: text.into(), revision: revision.into(), progress: Progress::Finished, scale: None }))
    }
}

pub fn encode(spec: &SeedSpec) -> String {
    let whole = json!(spec).to_string();
    if whole.len() <= MAX_BYTES { whole } else { json!(SeedSpec { names: None, ..spec.clone() }).to_string() }
}

fn decode(text: &str) -> Result<SeedSpec, Unreadable> {
    let mut fields: Map<String, Value> = stored::parse(text)?;
    if !fields.contains_key("version") {
        // Version 1 does not say who chose the transport. Keeping Secrets or a stream is right either way.
        let is_chosen = fields.get("via") != Some(&json!(Via::ConfigMap));
        fields.extend([("version".into(), json!(1)), ("isViaChosen".into(), json!(is_chosen))]);
        fields.remove("holdsBack");
    }
    match fields.get("version").and_then(Value::as_u64) {
        Some(version) if version > VERSION.into() => {
            Err(Unreadable::Newer(format!("its record has version {version}")))
        }
        _ => Ok(serde_json::from_value(fields.into())?),
    }
}

/// The port of a seed of any release.
pub fn port_of(deployment: &ObjectMeta) -> Option<u16> {
    stored::parse::<Value>(deployment.annotation(ANNOTATION)?).ok()?.get("port")?.as_u64()?.try_into().ok()
}

pub fn revision(deployment: &Deployment) -> &str {
    let template = deployment.spec.as_ref().and_then(|spec| spec.template.metadata.as_ref());
    template.and_then(|metadata| metadata.label(REVISION)).unwrap_or_default()
}

pub fn is_provisional(deployment: &Deployment) -> bool {
    deployment.metadata.annotation(REPLACING).is_some()
}

/// Whether both have the same record, the same pod and the same progress.
pub fn is_same(one: &Deployment, other: &Deployment) -> bool {
    let agree = |key| one.metadata.annotation(key) == other.metadata.annotation(key);
    agree(ANNOTATION) && agree(REPLACING) && revision(one) == revision(other)
}

/// A finished seed's Deployment as it is before the point of no return: it starts the new pod, but `old` is still the seed.
pub fn provisional(mut deployment: Deployment, old: Option<&Record>) -> Deployment {
    let Some(old) = old else {
        deployment.metadata.annotate(REPLACING, NOTHING);
        return deployment;
    };
    deployment.metadata.annotate(ANNOTATION, &old.text);
    if old.revision != revision(&deployment) {
        deployment.metadata.annotate(REPLACING, &old.revision);
        // A Deployment ends the old pod once the new one has been ready for this long, which is never.
        let spec = deployment.spec.get_or_insert_default();
        (spec.min_ready_seconds, spec.progress_deadline_seconds) = (Some(i32::MAX - 1), Some(i32::MAX));
        if let Some(update) = spec.strategy.as_mut().and_then(|strategy| strategy.rolling_update.as_mut()) {
            update.max_unavailable = Some(IntOrString::Int(0));
        }
    }
    deployment
}
