//! The seed as a run finds it.

use super::fault::Result;
use super::identity::{Component, Seed};
use super::index_copy;
use super::kubelet::Space;
use super::ledger::Ledger;
use super::pod::OwnPod;
use super::spec::SeedSpec;
use super::stored::Unreadable;
use crate::model::Record;
use bytes::Bytes;
use k8s_openapi::api::core::v1::{PersistentVolume, Pod, Service};
use ociseed_base::Problem;
use ociseed_images::{Summary, attachments_in};
use ociseed_kube::{Key, Kind, Object, PodState, Typed};
use ociseed_registry::digest::Digest;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

/// The objects that a seed has. Those that controllers make of them, and the lock, are left out.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// Of pods, ConfigMaps and Secrets it has only the metadata, but for the record.
    pub objects: BTreeMap<Key, Object>,
    /// The kinds that we may not list.
    pub hidden: Vec<Kind>,
}

impl Inventory {
    pub fn all<K: Typed>(&self) -> impl Iterator<Item = K> {
        self.objects.values().filter(|object| object.kind == K::OF).filter_map(Object::typed)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Running {
    pub inventory: Inventory,
    pub record: Option<Record>,
    pub ledger: Option<Ledger>,
    /// Why the record or the ledger is missing, although there is one.
    pub unreadable: Option<Unreadable>,
    pub service: Option<Service>,
    /// The nodes' folders that a seed of this name has, or has left.
    pub volumes: Vec<PersistentVolume>,
    /// Of all components.
    pub pods: Vec<Pod>,
    /// Those of its nodes that are known to be dead, whatever the API says of their pods.
    pub dead_nodes: BTreeSet<String>,
    /// What it has, if it was asked and has answered. Where its record and its replicas differ, these are of both.
    pub images: Option<Vec<Summary>>,
    /// The signatures and the like that go with `images`, and have no name.
    pub attachments: BTreeSet<Digest>,
    /// The replicas of a reconstructed record have been asked what they hold.
    pub has_asked_replicas: bool,
    /// By node: what its replicas say of their disks, if they were asked.
    pub disks: BTreeMap<String, Space>,
}

impl Running {
    pub fn readable(self, seed: &Seed) -> Result<Self, Problem> {
        match &self.unreadable {
            Some(why) => Err(why.problem(seed)),
            None => Ok(self),
        }
    }

    pub fn spec(&self) -> Option<&SeedSpec> {
        self.record.as_ref().map(|record| &record.spec)
    }

    /// The seed that a failed run must leave as it was.
    pub fn finished(&self) -> Option<&Record> {
        self.record.as_ref().filter(|record| record.is_finished)
    }

    pub fn finished_spec(&self) -> Option<&SeedSpec> {
        self.finished().map(|record| &record.spec)
    }

    pub fn cluster_ip(&self) -> Option<IpAddr> {
        super::cluster_ip(self.service.as_ref()?)
    }

    /// Whether it has lost its record.
    pub fn is_unrecorded(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.is_reconstructed)
    }

    /// The `index.json` that the record names, if the record has a copy.
    pub fn index_copy(&self) -> Option<Bytes> {
        let spec = self.spec()?;
        let record = self.inventory.objects.get(&Record::key(&spec.seed))?;
        index_copy::read(&record.typed()?, spec.catalog.index.as_ref()?)
    }

    pub fn pods_of(&self, component: Component) -> impl Iterator<Item = &Pod> + Clone {
        self.pods
            .iter()
            .filter(move |pod| component.includes(&pod.metadata) && !pod.is_terminating() && !pod.has_ended())
    }

    /// The pods that the record describes.
    pub fn replicas(&self) -> impl Iterator<Item = &Pod> + Clone {
        let revision = self.record.as_ref().map(|record| record.revision.as_str());
        self.pods_of(Component::Registry).filter(move |pod| revision.is_some() && pod.revision() == revision)
    }

    /// The best of the replicas.
    pub fn pod(&self) -> Option<&Pod> {
        let rank = |pod: &&Pod| (!self.is_stranded(pod), pod.is_ready(), pod.is_running());
        self.replicas().max_by_key(rank)
    }

    /// The replicas that take pulls.
    pub fn serving(&self) -> impl Iterator<Item = &Pod> + Clone {
        self.replicas().filter(|pod| pod.is_ready() && !self.is_stranded(pod))
    }

    /// The replica that runs on `node`, whether or not it is full.
    pub fn replica_on(&self, node: &str) -> Option<&Pod> {
        self.replicas().find(|pod| pod.node() == Some(node) && pod.is_running() && !self.is_stranded(pod))
    }

    pub fn is_stranded(&self, pod: &Pod) -> bool {
        pod.has_lost_its_node() || pod.node().is_some_and(|node| self.dead_nodes.contains(node))
    }

    /// Adds what this `index.json` lists to what the seed is known to have.
    pub fn take_in_index(&mut self, index: &[u8]) {
        let Ok(images) = Summary::from_index(index) else { return };
        self.images.get_or_insert_default().extend(images);
        self.attachments.extend(attachments_in(index));
    }

    pub fn has_pod_of(&self, revision: &str) -> bool {
        self.pods_of(Component::Registry).any(|pod| pod.revision() == Some(revision))
    }
}
