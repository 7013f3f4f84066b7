//! Counts the pods that a run has at once, and holds them against the quotas.

use super::workloads;
use crate::features::Features;
use crate::model::{Component, Content, Observed, OwnPod, Probe, ProofTime, Request, Route, SeedSpec};
use crate::placement::limits;
use crate::pods;
use crate::quota::{Amounts, Room};

pub struct Fit<'a> {
    request: &'a Request,
    content: &'a Content,
    observed: &'a Observed,
    spec: &'a SeedSpec,
    room: Room,
}

impl<'a> Fit<'a> {
    pub fn new(request: &'a Request, content: &'a Content, observed: &'a Observed, spec: &'a SeedSpec) -> Self {
        let quotas = observed.quotas.as_deref().unwrap_or_default();
        let room = Room::new(quotas, &spec.settings.policy, &observed.running.pods);
        Self { request, content, observed, spec, room }
    }

    /// Whether the new pods, the old ones and the proof all fit at once.
    pub fn is_ample(&self) -> bool {
        self.room.holds(&self.with_the_old_pods(self.with_the_proof(self.lasting_pods())))
    }

    /// For a spec that has nothing more to give up.
    pub fn proof_time(&self) -> ProofTime {
        if self.is_ample() {
            return ProofTime::BeforeTheCommit;
        }
        if self.room.holds(&self.with_the_proof(self.lasting_pods())) {
            return ProofTime::AfterTheOldPods;
        }
        let has_asked_for_pulls = self.request.probe == Probe::All || self.request.command.load().is_some();
        if !has_asked_for_pulls && self.room.holds(&self.lasting_pods()) {
            return ProofTime::Never;
        }
        // The API server then refuses a pod, and names the quota.
        ProofTime::BeforeTheCommit
    }

    fn lasting_pods(&self) -> Amounts {
        let spec = self.spec;
        let mut amounts = Amounts::default();
        let replicas = spec.replicas + spec.spread.as_ref().map_or(0, |spread| spread.replicas);
        // Chunks are held in memory. They are not packed yet, but they are no larger than the blobs and their headers.
        let chunks_mib = if spec.is_stream() { 0 } else { limits::memory_for([self.content.size()]) };
        amounts.add_pods(replicas as usize, &workloads::resources(spec, chunks_mib));

        let features = Features::default();
        let mut on_nodes = 0;
        for node in self.observed.known_nodes() {
            if spec.route() != Route::NodePort && spec.has_relay_group_for(node) {
                on_nodes += 1;
            }
            for feature in features.all() {
                on_nodes += feature.pods_on(spec, node);
            }
        }
        // Where we may not list nodes, the relays that run tell how many there are. There is at least one.
        if self.observed.nodes.is_none() && spec.route() != Route::NodePort {
            on_nodes = self.observed.running.pods_of(Component::Relay).count().max(1);
        }
        amounts.add_pods(on_nodes, &pods::resources(&spec.settings.policy));
        amounts
    }

    /// The short-lived pods take turns, so they need room for one.
    fn with_the_proof(&self, mut amounts: Amounts) -> Amounts {
        if self.request.probe != Probe::None || self.request.command.load().is_some() {
            amounts.add_pods(1, &pods::resources(&self.spec.settings.policy));
        }
        amounts
    }

    fn with_the_old_pods(&self, mut amounts: Amounts) -> Amounts {
        if self.starts_beside_the_old_pods() {
            for pod in self.observed.running.replicas().filter(|pod| pod.is_running()) {
                amounts.add_running(pod);
            }
        }
        amounts
    }

    fn starts_beside_the_old_pods(&self) -> bool {
        let Some(old) = self.observed.running.finished() else { return false };
        let mut spec = self.spec.clone();
        // The same images give the same chunks.
        if spec.catalog.index == old.spec.catalog.index
            && let Some(chunks) = old.spec.storage.chunks()
        {
            spec.storage = spec.storage.with_chunks(chunks.clone());
        }
        workloads::revision(&spec) != old.revision
    }
}
