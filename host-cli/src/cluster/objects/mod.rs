//! The objects of a spec. `up`, `render`, the dry run and `status` all take them from here. No I/O.

mod daemon_set;
mod files;
pub mod keepers;
mod metadata;
mod pod;
mod registry;
mod relays;
pub mod short_lived;

pub use files::{File, Source, injector};
pub use metadata::Settings;
pub use pod::{INJECTOR_PATH, resources};
pub use registry::{port_trial, service, wanted};
pub use relays::{Relay, joiners, mirror_prefix, relay_prefix};

use super::k8s::{Key, Metadata, Object};
use super::model::options::Via;
use super::model::seed::{self, REVISION};
use super::model::{Component, Exposure, Ledger, SeedSpec, record};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Service, ServiceAccount};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use std::collections::BTreeSet;

/// A finished seed, but for its namespace, which it may share.
pub struct Objects {
    /// It bears a copy of the record.
    pub account: ServiceAccount,
    pub injectors: Vec<File>,
    pub payload: Vec<File>,
    /// A pinned seed has neither of these two.
    pub service: Option<Service>,
    pub network_policy: Option<NetworkPolicy>,
    pub deployment: Deployment,
    /// Only for a stream: the ConfigMap that tells the replicas what to serve.
    pub wanted: Option<Object>,
    pub budget: Option<PodDisruptionBudget>,
    pub relays: Vec<Relay>,
    pub mirror_relays: Vec<Relay>,
    /// Only a key, since the ledger lists what was done to nodes and not what is wanted.
    pub ledger: Option<Key>,
    /// Only keys, since a spec does not say which image runs on which architecture.
    pub keepers: Vec<Key>,
}

pub fn objects(spec: &SeedSpec) -> Objects {
    let (settings, deployment) = (Settings::of(spec), registry::deployment(spec));
    let groups = spec.relays.iter().flat_map(|relays| &relays.groups);
    let kept = spec.keep.iter().flat_map(|keep| keep.pods.keys().copied());
    let arches: BTreeSet<_> = groups.map(|group| group.arch).chain(kept).chain([spec.placement.arch]).collect();
    let (revision, mut account) = (record::revision(&deployment), settings.account());
    account.metadata.annotate(record::ANNOTATION, record::encode(spec));
    account.metadata.annotate(REVISION, revision);
    let relay_port = (spec.exposure != Exposure::NodePort).then_some(spec.port);
    let mirror_port = spec.mirror.as_ref().map(|mirror| mirror.port);
    Objects {
        account,
        injectors: arches.into_iter().filter_map(|arch| injector(settings, arch)).collect(),
        payload: files::payload(spec),
        service: service(spec, revision),
        wanted: (spec.generation > 0).then(|| wanted(spec, revision, false)),
        budget: registry::budget(spec, revision),
        keepers: keepers::keys(spec),
        network_policy: registry::network_policy(spec),
        deployment,
        relays: relay_port.map(|port| relays::all(spec, Component::Relay, port)).unwrap_or_default(),
        mirror_relays: mirror_port.map(|port| relays::all(spec, Component::Mirror, port)).unwrap_or_default(),
        ledger: mirror_port.map(|_| Ledger::key(&spec.seed)),
    }
}

impl Objects {
    /// Of the seed's pod.
    pub fn revision(&self) -> &str {
        record::revision(&self.deployment)
    }

    /// In the order in which to apply them, each with the source of its file if it has one.
    pub fn in_order(&self) -> Vec<(Object, Option<Source>)> {
        let files = self.injectors.iter().chain(&self.payload).map(|file| (file.object.clone(), Some(file.source)));
        let rest = (self.service.iter().map(Object::from))
            .chain(self.network_policy.iter().map(Object::from))
            .chain(self.wanted.clone())
            .chain([Object::from(&self.deployment)])
            .chain(self.budget.iter().map(Object::from))
            .chain(self.relays.iter().chain(&self.mirror_relays).map(|relay| Object::from(&relay.daemon_set)));
        [(Object::from(&self.account), None)]
            .into_iter()
            .chain(files)
            .chain(rest.map(|object| (object, None)))
            .collect()
    }

    pub fn keys(&self) -> BTreeSet<Key> {
        self.in_order()
            .iter()
            .map(|(object, _)| object.key())
            .chain(self.ledger.clone())
            .chain(self.keepers.clone())
            .collect()
    }
}

/// A seed's Deployment, ready to be sent. A streamed pod is the only copy of its images.
pub fn sendable(spec: &SeedSpec, deployment: &Deployment, scale: u32) -> Object {
    let mut object = Object::from(deployment).scaled(scale);
    object.spares_pods = spec.via == Via::Stream;
    object
}

/// A whole seed, for somebody else to apply.
pub fn rendered(spec: &SeedSpec, with_namespace: bool) -> Vec<(Object, Option<Source>)> {
    let (mut objects, mut namespace) = (objects(spec), Settings::of(spec).namespace());
    // No run will move the Service from one pod to the next, so it takes whichever is ready.
    if let Some(selector) = objects.service.as_mut().and_then(|service| service.spec.as_mut()?.selector.as_mut()) {
        selector.remove(REVISION);
    }
    // Deleting a rendered Deployment is meant to remove the seed, so no copy of its record stays.
    objects.account = Settings::of(spec).account();
    // It may exist already, so `down` may delete only the one that bears our name.
    if spec.seed.namespace != seed::OCISEED {
        namespace.metadata.annotations.get_or_insert_default().remove(seed::CREATED);
    }
    let mut all = Vec::from_iter(with_namespace.then(|| (Object::from(&namespace), None)));
    all.extend(objects.in_order());
    for (object, _) in &mut all {
        // A client-side apply copies the object into an annotation, where a chunk does not fit.
        object.metadata.annotate("argocd.argoproj.io/sync-options", "ServerSideApply=true");
    }
    all
}
