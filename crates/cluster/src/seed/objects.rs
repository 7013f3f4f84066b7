//! The objects of a spec. `converge` applies these, `status` compares them with the cluster, and `render` prints them. No I/O.

use super::workloads;
use crate::access::{self, Relay};
use crate::model::{CREATED, Component, Ledger, OCISEED, REVISION, Record, SeedSpec, StoredSettings, Via, record};
use crate::pods::{self, File, ObjectSettings, Source};
use crate::{chunks, keep, mirror, safeguards, storage};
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
    /// Without its content, since a spec has no password.
    pub secret: Option<Object>,
    pub injectors: Vec<File>,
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
    pub mirror_relays: Vec<Relay>,
    /// Only a key, since the ledger lists what was done to nodes and not what is wanted.
    pub ledger: Option<Key>,
    /// Only keys, since a spec does not say which image runs on which architecture.
    pub keepers: Vec<Key>,
}

pub fn objects(spec: &SeedSpec) -> Objects {
    let (settings, revision) = (ObjectSettings::of(spec), workloads::revision(spec));
    let of_relays = spec.relays.iter().flat_map(|relays| &relays.groups).map(|group| group.arch);
    let of_keepers = spec.keep.iter().flat_map(|keep| keep.pods.keys().copied());
    let arches = BTreeSet::from_iter(of_relays.chain(of_keepers).chain(replica_arches(spec)));
    let (record, mut account, mut service) =
        (Record::finished(spec, &revision), settings.account(), access::service(spec, &revision));
    if spec.is_rendered {
        // No run will move the Service from one pod to the next, so it takes whichever is ready.
        service
            .iter_mut()
            .filter_map(|own| own.spec.as_mut()?.selector.as_mut())
            .for_each(|selector| drop(selector.remove(REVISION)));
    } else {
        account.metadata.annotate(record::ANNOTATION, record.encode());
        account.metadata.annotate(REVISION, &revision);
    }
    Objects {
        record: record_map(&record, wanted(spec)),
        account: Object::from(&account),
        secret: spec.admission.as_ref().map(|_| access::secret::object(spec, &[])),
        injectors: arches.into_iter().filter_map(|arch| pods::injector_file(settings, arch)).collect(),
        payload: chunks::files(spec),
        service: service.as_ref().map(Object::from),
        network_policy: access::network_policy(spec).as_ref().map(Object::from),
        volumes: storage::volumes(spec).iter().map(Object::from).collect(),
        claims: storage::claims(spec).iter().map(Object::from).collect(),
        workloads: workloads::workloads(spec, &revision),
        spread: workloads::spread(spec, &revision),
        budget: safeguards::budget(spec),
        port_reservation: safeguards::port::reservation(spec),
        drain_hold: safeguards::drain::hold(spec),
        relays: access::own_relays(spec),
        mirror_relays: mirror::relays(spec),
        ledger: spec.mirror.as_ref().map(|_| Ledger::key(&spec.seed)),
        keepers: keep::keys(spec),
        revision,
    }
}

pub fn replica_arches(spec: &SeedSpec) -> Vec<Arch> {
    storage::sets(spec).iter().map(|set| set.arch).chain([spec.placement.arch]).collect()
}

impl Objects {
    /// In the order in which to apply them, each with the source of its file if it has one.
    pub fn in_order(&self) -> Vec<(Object, Option<Source>)> {
        let files = self.injectors.iter().chain(&self.payload).map(|file| (file.object.clone(), Some(file.source)));
        let relays = self.relays.iter().chain(&self.mirror_relays).map(|relay| Object::from(&relay.daemon_set));
        let before_pods = [&self.record]
            .into_iter()
            .chain(&self.secret)
            .chain(&self.service)
            .chain(&self.port_reservation)
            .chain(&self.network_policy)
            .chain(&self.volumes)
            .chain(&self.claims);
        let rest =
            before_pods.chain(&self.workloads).chain(&self.budget).chain(&self.drain_hold).cloned().chain(relays);
        [(self.account.clone(), None)].into_iter().chain(files).chain(rest.map(|object| (object, None))).collect()
    }

    pub fn keys(&self) -> BTreeSet<Key> {
        self.in_order()
            .iter()
            .map(|(object, _)| object.key())
            .chain(self.ledger.clone())
            .chain(self.keepers.clone())
            .collect()
    }

    /// That of the first workload.
    pub fn template(&self) -> Option<PodTemplateSpec> {
        self.workloads.first()?.template()
    }

    /// The names of what makes its replicas.
    pub fn makers(&self) -> Vec<String> {
        self.workloads.iter().chain(&self.spread).map(|own| own.metadata.name().into()).collect()
    }
}

/// What streamed replicas are to serve, and where to copy it from.
pub fn wanted(spec: &SeedSpec) -> Wanted {
    Wanted { generation: spec.generation, index: spec.index.clone(), peers: spec.upstreams() }
}

/// The record of a seed that no run has finished. Its replicas are ready while they are empty if nothing is `wanted`.
pub fn unfinished_record(spec: &SeedSpec, revision: &str, wanted: Wanted) -> Object {
    record_map(&Record { is_finished: false, ..Record::finished(spec, revision) }, wanted)
}

fn record_map(record: &Record, wanted: Wanted) -> Object {
    let mut data =
        BTreeMap::from([(record::FILE.into(), record.encode()), (record::WANTED_FILE.into(), wanted.to_string())]);
    if record.spec.via == Via::Stream {
        data.insert(SETTINGS_FILE.into(), StoredSettings::of(&record.spec).encode());
    }
    let metadata = ObjectSettings::of(&record.spec).metadata(record::SUFFIX, Component::Record);
    Object::from(&ConfigMap { metadata, data: Some(data), ..Default::default() })
}

/// A whole seed, for somebody else to apply.
pub fn rendered(spec: &SeedSpec, with_namespace: bool, password: String) -> Vec<(Object, Option<Source>)> {
    let mut namespace = ObjectSettings::of(spec).namespace();
    // It may exist already, so `down` may delete only the one that bears our name.
    if spec.seed.namespace != OCISEED {
        namespace.metadata.annotations.get_or_insert_default().remove(CREATED);
    }
    let mut all = Vec::from_iter(with_namespace.then(|| (Object::from(&namespace), None)));
    all.extend(objects(spec).in_order());
    let secret = access::secret::object(spec, &[password]);
    for (object, _) in &mut all {
        if object.key() == secret.key() {
            *object = secret.clone();
        }
        // A client-side apply copies the object into an annotation, where a chunk does not fit.
        object.metadata.annotate("argocd.argoproj.io/sync-options", "ServerSideApply=true");
    }
    all
}
