//! The objects of a spec. A run applies these, `status` compares them with the cluster, and `render` prints them.

use super::workloads;
use crate::access::{self, Credentials, Keys, Relay};
use crate::features::Features;
use crate::model::{CREATED, Component, OCISEED, REVISION, Record, SeedSpec, StoredSettings, index_copy, record};
use crate::pods::{self, File, ObjectSettings, Source};
use crate::{chunks, safeguards, storage};
use k8s_openapi::api::core::v1::{ConfigMap, PodTemplateSpec};
use ociseed_kube::{Key, Metadata, Object};
use ociseed_node::Arch;
use ociseed_registry::stream::{SETTINGS_FILE, Wanted};
use std::collections::{BTreeMap, BTreeSet};

/// A finished seed, but for its namespace, which it may share.
pub struct Objects {
    /// Of the seed's replicas.
    pub revision: String,
    pub record: Object,
    /// It bears a copy of the record.
    pub account: Object,
    /// Without their content, since a spec has neither password nor keys.
    pub secrets: Vec<Object>,
    /// The injectors, and the agents' chunks.
    pub programs: Vec<File>,
    pub payload: Vec<File>,
    /// A pinned seed has neither of these two.
    pub service: Option<Object>,
    pub network_policy: Option<Object>,
    pub volumes: Vec<Object>,
    pub claims: Vec<Object>,
    /// One Deployment, or the StatefulSets.
    pub workloads: Vec<Object>,
    /// The temporary replicas of a `load`. They are no part of the finished seed.
    pub spread: Option<Object>,
    pub budget: Option<Object>,
    pub port_reservation: Option<Object>,
    /// An admission policy and its binding.
    pub drain_hold: Vec<Object>,
    pub relays: Vec<Relay>,
    pub of_features: Vec<Object>,
    /// The features' objects whose content does not follow from the spec.
    pub keys_of_features: Vec<Key>,
}

pub fn objects(spec: &SeedSpec) -> Objects {
    let revision = workloads::revision(spec);
    let record = Record::finished(spec, &revision);
    let features = Features::default();
    Objects {
        record: record_object(&record, Some(spec), &[]),
        account: account(&record),
        secrets: secrets(spec),
        programs: programs(spec),
        payload: chunks::files(spec),
        service: service(spec, &revision),
        network_policy: access::network_policy(spec).as_ref().map(Object::from),
        volumes: storage::volumes(spec).iter().map(Object::from).collect(),
        claims: storage::claims(spec).iter().map(Object::from).collect(),
        workloads: workloads::workloads(spec, &revision),
        spread: workloads::spread(spec, &revision),
        budget: safeguards::budget(spec),
        port_reservation: safeguards::port::reservation(spec),
        drain_hold: safeguards::drain::hold(spec),
        relays: access::own_relays(spec),
        of_features: features.all().iter().flat_map(|feature| feature.objects(spec)).collect(),
        keys_of_features: features.all().iter().flat_map(|feature| feature.other_keys(spec)).collect(),
        revision,
    }
}

pub fn replica_arches(spec: &SeedSpec) -> BTreeSet<Arch> {
    let mut arches = BTreeSet::from([spec.placement.arch]);
    arches.extend(storage::sets(spec).iter().map(|set| set.arch));
    arches
}

/// Those that some lasting pod needs.
fn programs(spec: &SeedSpec) -> Vec<File> {
    let settings = ObjectSettings::of(spec);
    let mut with_agent = replica_arches(spec);
    with_agent.extend(spec.relays.iter().flat_map(|relays| &relays.groups).map(|group| group.arch));
    let mut with_injector = with_agent.clone();
    with_injector.extend(spec.keep.iter().flat_map(|keep| keep.pods.keys()));

    let mut files: Vec<File> =
        with_injector.into_iter().filter_map(|arch| pods::injector_file(settings, arch)).collect();
    for arch in with_agent {
        files.extend(pods::agent_files(settings, arch));
    }
    files
}

fn secrets(spec: &SeedSpec) -> Vec<Object> {
    let mut secrets = Vec::new();
    if spec.admission.is_some() {
        secrets.push(access::secret::object(spec, None));
    }
    if spec.has_tls() {
        secrets.push(access::keys::object(spec, None));
    }
    secrets
}

fn account(record: &Record) -> Object {
    let mut account = ObjectSettings::of(&record.spec).account();
    if !record.spec.is_rendered {
        account.metadata.annotate(record::ANNOTATION, record.encode());
        account.metadata.annotate(REVISION, &record.revision);
    }
    Object::from(&account)
}

fn service(spec: &SeedSpec, revision: &str) -> Option<Object> {
    let mut service = access::service_object(spec, revision)?;
    // No run will move a rendered seed's Service from one pod to the next, so it takes whichever is ready.
    if spec.is_rendered {
        service.spec.as_mut()?.selector.as_mut()?.remove(REVISION);
    }
    Some(Object::from(&service))
}

/// The ConfigMap of `record`. It tells streamed replicas to serve the images of `served`; with none, they are ready while they
/// are empty. A stream's record also gets a copy of `index`, unless that is empty.
pub fn record_object(record: &Record, served: Option<&SeedSpec>, index: &[u8]) -> Object {
    let wanted = match served {
        Some(spec) => {
            Wanted { generation: spec.catalog.generation, index: spec.catalog.index.clone(), peers: spec.upstreams() }
        }
        None => Wanted::default(),
    };
    let mut data = BTreeMap::new();
    data.insert(record::FILE.into(), record.encode());
    data.insert(record::WANTED_FILE.into(), wanted.to_string());
    if record.spec.is_stream() {
        data.insert(SETTINGS_FILE.into(), StoredSettings::of(&record.spec).encode());
    }
    let metadata = ObjectSettings::of(&record.spec).metadata(record::SUFFIX, Component::Record);
    let mut map = ConfigMap { metadata, data: Some(data), ..Default::default() };
    if record.spec.is_stream() && !index.is_empty() {
        index_copy::attach(&mut map, index);
    }
    Object::from(&map)
}

impl Objects {
    /// In the order in which to apply them, each with the source of its file if it has one.
    pub fn in_order(&self) -> Vec<(Object, Option<Source>)> {
        let mut others = vec![self.record.clone()];
        others.extend(self.secrets.clone());
        others.extend(self.service.clone());
        others.extend(self.port_reservation.clone());
        others.extend(self.network_policy.clone());
        others.extend(self.volumes.clone());
        others.extend(self.claims.clone());
        others.extend(self.workloads.clone());
        others.extend(self.budget.clone());
        others.extend(self.drain_hold.clone());
        others.extend(self.relays.iter().map(|relay| Object::from(&relay.daemon_set)));
        others.extend(self.of_features.clone());

        let mut all = vec![(self.account.clone(), None)];
        all.extend(self.files().map(|file| (file.object.clone(), Some(file.source))));
        all.extend(others.into_iter().map(|object| (object, None)));
        all
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.programs.iter().chain(&self.payload)
    }

    pub fn keys(&self) -> BTreeSet<Key> {
        let mut keys: BTreeSet<Key> = self.in_order().iter().map(|(object, _)| object.key()).collect();
        keys.extend(self.keys_of_features.clone());
        keys
    }

    /// That of the first workload.
    pub fn template(&self) -> Option<PodTemplateSpec> {
        self.workloads.first()?.template()
    }

    /// The names of the workloads that make the replicas.
    pub fn makers(&self) -> Vec<String> {
        self.workloads.iter().chain(&self.spread).map(|workload| workload.metadata.name().into()).collect()
    }
}

/// A whole seed with its namespace, for somebody else to apply.
pub fn rendered(spec: &SeedSpec, password: String, keys: &Keys) -> Vec<(Object, Option<Source>)> {
    let mut namespace = ObjectSettings::of(spec).namespace();
    // It may exist already, so `down` may delete only the one that bears our name.
    if spec.seed.namespace != OCISEED {
        namespace.metadata.annotations.get_or_insert_default().remove(CREATED);
    }
    let mut all = vec![(Object::from(&namespace), None)];
    all.extend(objects(spec).in_order());
    let credentials = Credentials {
        passwords: vec![password],
        certificates: vec![keys.certificate.clone()],
        authority: keys.authority.clone(),
    };
    let secrets = [access::secret::object(spec, Some(&credentials)), access::keys::object(spec, Some(keys))];
    for (object, _) in &mut all {
        if let Some(secret) = secrets.iter().find(|secret| secret.key() == object.key()) {
            *object = secret.clone();
        }
        // A client-side apply copies the object into an annotation, where a chunk does not fit.
        object.metadata.annotate("argocd.argoproj.io/sync-options", "ServerSideApply=true");
    }
    all
}
