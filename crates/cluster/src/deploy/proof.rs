//! Starts what leads from the nodes to the replicas, and has a node pull through it. Where that fails, it removes the obstacles
//! that need no other spec.

use super::converge::{Converge, Phase};
use super::tidy;
use crate::access::{self, Diversion, Prover, learn};
use crate::feature::Readiness;
use crate::model::{Fault, NodeAddresses, ProofTime, Result, Safeguard, SeedSpec};
use crate::placement::Tried;
use crate::plan;
use crate::safeguards::port;
use ociseed_base::Interrupted;

pub struct Proof {
    /// With what the pulls have shown: the nodes' addresses, and whether the port can be reserved.
    pub spec: SeedSpec,
    /// Those that have pulled from the seed.
    pub nodes: Vec<String>,
}

pub struct Proving<'a> {
    pub converge: Converge<'a>,
    pub tried: &'a Tried,
    pub spec: &'a SeedSpec,
    /// The node of one replica.
    pub seed_node: Option<&'a str>,
}

impl Proving<'_> {
    /// Gives `None` if a quota has no room for the proof while the old pods are there.
    pub async fn before_the_commit(&self) -> Result<Option<Proof>> {
        if self.spec.quota_fit.proof == ProofTime::AfterTheOldPods {
            let note = "The quota has no room for the proof beside the old pod, so that goes first";
            self.converge.session.events.note(note);
            return Ok(None);
        }
        Ok(Some(self.prove().await?))
    }

    /// For where the proof cannot come before the commit. If it fails, the new seed stays.
    pub async fn once_the_old_pods_are_gone(&self) -> Result<Proof> {
        let session = self.converge.session;
        let prove = async {
            tidy::retire_workloads(session, &plan::objects(self.spec)).await?;
            self.prove().await
        };
        session.unless_interrupted(Box::pin(prove)).await.unwrap_or(Err(Interrupted::ByUser.into()))
    }

    async fn prove(&self) -> Result<Proof> {
        let Converge { session, observed, .. } = self.converge;
        self.converge.apply(self.spec, Phase::Relays).await?;
        let proof = if self.spec.quota_fit.proof == ProofTime::Never {
            session.events.warning("no node has pulled from the seed, since the quota has no room for the proof");
            self.converge.start_features(self.spec).await?;
            Proof { spec: self.spec.clone(), nodes: Vec::new() }
        } else {
            Box::pin(self.pull_and_start_features()).await?
        };
        if !proof.nodes.is_empty() {
            return Ok(proof);
        }
        let reservation = port::release_if_unproved(session, &proof.spec, &observed.running).await?;
        Ok(Proof { spec: proof.spec.with_port_reservation(reservation), ..proof })
    }

    async fn pull_and_start_features(&self) -> Result<Proof> {
        let session = self.converge.session;
        let events = &session.events;
        let (mut spec, mut pulled) = self.pull_and_learn_addresses().await?;
        if has_fault(&pulled, &Fault::Exposure(None)) && spec.safeguards.port_reservation.is_held() {
            events.failed();
            events.note("Trying without the reservation of the port, which this cluster's proxy may not leave alone");
            port::release(session).await?;
            spec = spec.with_port_reservation(Safeguard::Harmful);
            pulled = self.pull().await;
        }
        if has_fault(&pulled, &Fault::Runtime) && self.sets_up_runtimes() {
            events.failed();
            return Ok(Proof { spec, nodes: self.pull_with_new_runtime_settings().await? });
        }
        let nodes = pulled?;
        self.converge.start_features(self.spec).await?;
        Ok(Proof { spec, nodes })
    }

    async fn pull_with_new_runtime_settings(&self) -> Result<Vec<String>> {
        if self.converge.start_features(self.spec).await? == Readiness::AwaitsTheOperator {
            let warning = "no node has pulled from the seed yet, since its runtime needs the new settings first";
            self.converge.session.events.warning(warning);
            return Ok(Vec::new());
        }
        self.pull_with(Diversion::TryAnotherRoute).await
    }

    fn sets_up_runtimes(&self) -> bool {
        self.converge.features.all().iter().any(|feature| feature.sets_up_runtimes(self.spec))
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
        let diversion = if self.sets_up_runtimes() { Diversion::BlameTheRuntime } else { Diversion::TryAnotherRoute };
        self.pull_with(diversion).await
    }

    async fn pull_with(&self, diversion: Diversion) -> Result<Vec<String>> {
        let Converge { session, observed, .. } = self.converge;
        let revision = &plan::revision(self.spec);
        let prover =
            Prover { session, spec: self.spec, observed, tried: self.tried, revision, seed_node: self.seed_node };
        Box::pin(prover.prove(diversion)).await
    }
}

fn has_fault<T>(outcome: &Result<T>, fault: &Fault) -> bool {
    outcome.as_ref().is_err_and(|failure| failure.fault == *fault)
}
