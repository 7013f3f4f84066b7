//! Starts what leads from the nodes to the replicas, and has a node pull through it. Where that fails, it removes the obstacles
//! that need no other spec.

use super::converge::{Converge, Phase};
use super::tidy;
use crate::access::{self, Diversion, Prover, learn};
use crate::mirror::{self, Mirrored};
use crate::model::{Fault, NodeAddresses, Probe, Result, Safeguard, SeedSpec};
use crate::placement::{Tried, replicas};
use crate::plan;
use crate::safeguards::port;
use ociseed_base::Interrupted;
use ociseed_kube::Refusal;

pub struct Proof {
    /// With what the pulls have shown: the nodes' addresses, and whether the port can be reserved.
    pub spec: SeedSpec,
    /// Those that have pulled from the seed.
    pub nodes: Vec<String>,
    pub mirrored: Mirrored,
}

pub struct Proving<'a> {
    pub converge: Converge<'a>,
    pub tried: &'a Tried,
    pub spec: &'a SeedSpec,
    /// The node of one replica.
    pub seed_node: Option<&'a str>,
}

/// What to do where a quota has no room for the pod that pulls.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OverQuota {
    Fail,
    GoUnproved,
}

impl Proving<'_> {
    /// Gives `None` if a quota has no room for the proof while the old pods are there.
    pub async fn before_the_commit(&self) -> Result<Option<Proof>> {
        if self.converge.predecessor(self.spec).is_none() {
            return Ok(Some(self.prove(self.with_no_old_pods()).await?));
        }
        match self.prove(OverQuota::Fail).await {
            Err(failure) if failure.refusal() == Some(Refusal::OverQuota) => {
                let events = &self.converge.session.events;
                events.failed();
                events.note("The quota has no room for the proof beside the old pod, so that goes first");
                Ok(None)
            }
            outcome => Ok(Some(outcome?)),
        }
    }

    /// For where the proof cannot come before the commit. If it fails, the new seed stays.
    pub async fn once_the_old_pods_are_gone(&self) -> Result<Proof> {
        let session = self.converge.session;
        let prove = async {
            tidy::retire_workloads(session, &plan::objects(self.spec)).await?;
            self.prove(self.with_no_old_pods()).await
        };
        session.unless_interrupted(Box::pin(prove)).await.unwrap_or(Err(Interrupted::ByUser.into()))
    }

    /// A seed goes unproved only if it has no replica to spare, and the user has not asked for more than the usual proof.
    fn with_no_old_pods(&self) -> OverQuota {
        let request = &self.converge.session.request;
        let has_fewest = self.spec.replicas <= replicas::fewest(self.converge.observed);
        if has_fewest && request.probe == Probe::One && request.command.load().is_none() {
            OverQuota::GoUnproved
        } else {
            OverQuota::Fail
        }
    }

    async fn prove(&self, over_quota: OverQuota) -> Result<Proof> {
        let Converge { session, observed, .. } = self.converge;
        let events = &session.events;
        self.converge.apply(self.spec, Phase::Relays).await?;
        let (mut spec, mut pulled) = self.pull_and_learn_addresses().await?;

        if has_fault(&pulled, &Fault::Exposure(None)) && spec.safeguards.port_reservation.is_held() {
            events.failed();
            events.note("Trying without the reservation of the port, which this cluster's proxy may not leave alone");
            port::release(session).await?;
            spec = spec.with_port_reservation(Safeguard::Harmful);
            pulled = self.pull().await;
        }

        // A mirror's settings also let the runtime reach the seed's own address.
        let mut mirrored = None;
        if has_fault(&pulled, &Fault::Runtime) && spec.mirror.is_some() {
            events.failed();
            let started = self.start_mirror().await?;
            pulled = if started.ledger.as_ref().is_some_and(|ledger| !ledger.unproved.is_empty()) {
                events.warning("no node has pulled from the seed yet, since its runtime needs the new settings first");
                Ok(Vec::new())
            } else {
                self.pull_with(Diversion::TryAnotherRoute).await
            };
            mirrored = Some(started);
        }

        let nodes = match pulled {
            Err(failure) if over_quota == OverQuota::GoUnproved && failure.refusal() == Some(Refusal::OverQuota) => {
                events.failed();
                let why = failure.problem.message;
                events
                    .warning(format!("no node has pulled from the seed, since there is no room for the proof: {why}"));
                Vec::new()
            }
            outcome => outcome?,
        };
        if nodes.is_empty() {
            spec = spec.with_port_reservation(port::release_if_unproved(session, &spec, &observed.running).await?);
        }
        let mirrored = match mirrored {
            Some(mirrored) => mirrored,
            None => self.start_mirror().await?,
        };
        Ok(Proof { spec, nodes, mirrored })
    }

    /// Gives the spec with the addresses that had to be learned, and how the pull went.
    async fn pull_and_learn_addresses(&self) -> Result<(SeedSpec, Result<Vec<String>>)> {
        let Converge { session, observed, .. } = self.converge;
        let learn_addresses = async || Box::pin(learn::admit_all(session, self.spec, observed.nodes.as_deref())).await;
        let mut learned = NodeAddresses::new();
        if learn::is_due(self.spec, &session.request.command, observed) {
            learned = learn_addresses().await?;
        }
        let mut pulled = self.pull().await;
        if learned.is_empty() && has_fault(&pulled, &Fault::Unadmitted) {
            session.events.failed();
            learned = learn_addresses().await?;
            pulled = self.pull().await;
        }
        Ok((access::admission::with_learned(self.spec, &learned), pulled))
    }

    async fn pull(&self) -> Result<Vec<String>> {
        self.pull_with(if self.spec.mirror.is_some() { Diversion::BlameTheRuntime } else { Diversion::TryAnotherRoute })
            .await
    }

    async fn pull_with(&self, diversion: Diversion) -> Result<Vec<String>> {
        let Converge { session, observed, .. } = self.converge;
        let revision = &plan::revision(self.spec);
        let prover =
            Prover { session, spec: self.spec, observed, tried: self.tried, revision, seed_node: self.seed_node };
        Box::pin(prover.prove(diversion)).await
    }

    async fn start_mirror(&self) -> Result<Mirrored> {
        Box::pin(mirror::start(self.converge.session, self.spec, self.converge.observed)).await
    }
}

fn has_fault<T>(outcome: &Result<T>, fault: &Fault) -> bool {
    outcome.as_ref().is_err_and(|failure| failure.fault == *fault)
}
