//! Makes the cluster match the objects of a spec, one phase at a time.

use super::{start, tidy};
use crate::access::{self, RelaySets, password, relays, secret, service};
use crate::chunks::{self, Payload};
use crate::feature::{Readiness, Scene};
use crate::features::Features;
use crate::gate::{Confirmed, Holding};
use crate::model::{Content, Failure, GROUP, Observed, Record, Result, Route, SeedSpec};
use crate::plan;
use crate::pods::{File, ObjectSettings};
use crate::run::{self, Session};
use crate::safeguards::{self, port};
use crate::storage::{self, Pace};
use futures::future::try_join_all;
use ociseed_kube::{Kind, Metadata, Object, PodState, ownership};

/// In the order in which a run applies them.
#[derive(Clone, Copy)]
pub enum Phase<'a> {
    /// The last checks of the optional features. A run makes them once, before its first attempt.
    PrepareFeatures,
    /// Clears the way. A first run also writes an unfinished record, by which `down` finds the seed.
    Begin,
    /// While an old seed serves, this keeps the pulls on its pods.
    Service,
    /// A first run reserves the port before it has pods, so that a proxy learns of the reservation first.
    EarlyPortReservation,
    /// The Secrets and the NetworkPolicy.
    Access,
    /// The programs and the chunks. A first run also asks for its relays.
    Files,
    Volumes,
    /// Their workloads. It does not wait for new pods.
    Replicas,
    /// Moves the pulls from the old seed's pods to the new.
    TakeOver,
    /// A running seed's pulls are put at risk by a reservation only for the proof.
    PortReservation,
    /// They come after the replicas, since they speak only TLS. The rules then close what the old relays needed.
    Relays,
    /// The commit: one request makes the spec the seed.
    Record(&'a Confirmed),
    /// The copy of the record on the ServiceAccount.
    RecordCopy,
    /// All that the spec has changed since its objects were applied, and all that no undo could restore.
    Settle,
    DrainGuards,
    Password,
    /// What the optional features leave running.
    CompleteFeatures,
    /// Gives the running seed the temporary replicas of a `load`. The undo log takes them back.
    Spread,
}

impl Phase<'_> {
    pub const UP_TO_THE_REPLICAS: [Self; 7] = [
        Self::Begin,
        Self::Service,
        Self::EarlyPortReservation,
        Self::Access,
        Self::Files,
        Self::Volumes,
        Self::Replicas,
    ];
}

#[derive(Clone, Copy)]
pub struct Converge<'a> {
    pub session: &'a Session,
    pub payload: &'a Payload,
    pub content: &'a Content,
    pub observed: &'a Observed,
    pub features: &'a Features,
}

impl<'a> Converge<'a> {
    pub async fn apply_all(&self, spec: &SeedSpec, phases: &[Phase<'_>]) -> Result<SeedSpec> {
        let mut spec = spec.clone();
        for phase in phases {
            spec = self.apply(&spec, *phase).await?;
        }
        Ok(spec)
    }

    /// Applies the objects of one phase, and waits for them. Gives the spec with what the cluster has answered: the address of
    /// the Service, or a safeguard that it refuses.
    pub async fn apply(&self, spec: &SeedSpec, phase: Phase<'_>) -> Result<SeedSpec> {
        let Self { session, observed, .. } = *self;
        let running = &observed.running;
        match phase {
            Phase::PrepareFeatures => {
                for feature in self.features.all() {
                    feature.prepare(self.scene(), spec).await?;
                }
            }
            Phase::Begin => Box::pin(self.begin(spec)).await?,
            Phase::Service => match self.predecessor(spec) {
                Some(old) => Box::pin(keep_on_old(session, old)).await?,
                None => return Box::pin(self.route_to(spec)).await,
            },
            Phase::EarlyPortReservation if running.finished().is_some() => {}
            Phase::EarlyPortReservation | Phase::PortReservation => {
                return Ok(spec.with_port_reservation(Box::pin(port::reserve(session, spec, running)).await?));
            }
            Phase::Access => Box::pin(self.access(spec)).await?,
            Phase::Files => Box::pin(self.files(spec)).await?,
            Phase::Volumes => Box::pin(self.volumes(spec)).await?,
            Phase::Replicas => Box::pin(self.replicas(spec)).await?,
            Phase::TakeOver => return Box::pin(self.take_over(spec)).await,
            Phase::Relays => Box::pin(self.relays_and_rules(spec)).await?,
            Phase::Record(confirmed) => Box::pin(self.commit(spec, confirmed)).await?,
            Phase::RecordCopy => Box::pin(self.copy_the_record(spec)).await?,
            Phase::Settle => Box::pin(self.settle(spec)).await?,
            Phase::DrainGuards => return Box::pin(self.drain_guards(spec)).await,
            Phase::Password => Box::pin(password::rotate(session, spec)).await?,
            Phase::CompleteFeatures => {
                for feature in self.features.all() {
                    feature.complete(self.scene(), spec).await?;
                }
            }
            Phase::Spread => Box::pin(self.spread(spec)).await?,
        }
        Ok(spec.clone())
    }

    pub fn scene(&self) -> Scene<'a> {
        Scene { session: self.session, content: self.content, observed: self.observed }
    }

    /// Sets up the optional features, and proves them.
    pub async fn start_features(&self, spec: &SeedSpec) -> Result<Readiness> {
        let mut readiness = Readiness::Ready;
        for feature in self.features.all() {
            readiness = readiness.max(feature.start(self.scene(), spec).await?);
        }
        Ok(readiness)
    }

    /// The seed whose own pods go on taking pulls while those of `spec` start beside them.
    pub fn predecessor(&self, spec: &SeedSpec) -> Option<&'a Record> {
        let running = &self.observed.running;
        running.finished().filter(|old| running.serving().next().is_some() && old.revision != plan::revision(spec))
    }

    /// For the gate: the running seed, and what `spec` would make of it.
    pub fn holdings(&self, spec: &SeedSpec) -> (Holding, Holding) {
        Holding::before_and_after(spec, self.content, &self.session.request, self.observed)
    }

    fn old_workloads(&self) -> Vec<Object> {
        self.observed.running.finished_spec().map(|old| plan::objects(old).workloads).unwrap_or_default()
    }

    async fn begin(&self, spec: &SeedSpec) -> Result<()> {
        let objects = plan::objects(spec);
        tidy::remove_strays(self.session, &objects, &self.old_workloads()).await?;
        if self.observed.running.finished().is_none() {
            let record = plan::record_object(&Record::unfinished(spec, &objects.revision), None, &[]);
            self.session.log.apply(&record).await?;
        }
        Ok(())
    }

    /// Lets pulls reach the replicas of `spec`.
    async fn route_to(&self, spec: &SeedSpec) -> Result<SeedSpec> {
        if spec.route() == Route::NodePort {
            port::release(self.session).await?;
        }
        let exposure = service::switch(self.session, spec, &plan::revision(spec)).await?;
        Ok(SeedSpec { exposure, ..spec.clone() })
    }

    /// `None` if the seed can have its own rules from the start.
    fn interim(&self, spec: &SeedSpec) -> Option<SeedSpec> {
        secret::until_the_relays_run(spec, self.observed.running.finished_spec()?)
    }

    async fn access(&self, spec: &SeedSpec) -> Result<()> {
        password::apply(self.session, self.interim(spec).as_ref().unwrap_or(spec)).await?;
        // New replicas copy from the old ones as soon as they run.
        if let Some(policy) = access::network_policy(spec) {
            self.session.log.apply(&Object::from(&policy)).await.map_err(Failure::of_exposure)?;
        }
        Ok(())
    }

    async fn files(&self, spec: &SeedSpec) -> Result<()> {
        run::upload_agents(self.session, ObjectSettings::of(spec), plan::replica_arches(spec)).await?;
        // A kubelet takes up to two seconds to see that a relay listens, and the upload hides some of that. Under a quota, relays
        // could take the room that the replicas need.
        if self.observed.running.finished().is_none() && self.observed.has_no_quota() {
            relays::apply(self.session, spec, &RelaySets::of_the_seed(spec)).await?;
        }
        chunks::upload(self.session, self.payload, &chunks::files(spec)).await
    }

    async fn volumes(&self, spec: &SeedSpec) -> Result<()> {
        if !spec.storage.has_volumes() {
            return Ok(());
        }
        let objects = plan::objects(spec);
        if self.observed.running.finished().is_some_and(|old| old.revision == objects.revision) {
            storage::try_out(self.session, spec, self.observed, &self.old_workloads(), &objects.workloads).await?;
        }
        storage::bind(self.session, spec).await
    }

    async fn replicas(&self, spec: &SeedSpec) -> Result<()> {
        let session = self.session;
        let is_first_run = self.observed.running.finished().is_none();
        let objects = plan::objects(spec);
        safeguards::guard_the_old_replicas(session, spec, self.observed).await?;
        for workload in objects.workloads.iter().chain(&objects.spread) {
            let may_have_pods = workload.kind == Kind::StatefulSet && session.log.exists(&workload.key());
            session.log.apply(workload).await.map_err(Failure::of_exposure)?;
            if may_have_pods {
                let pace = if is_first_run { Pace::AllAtOnce } else { Pace::OneByOne };
                storage::restart(session, workload.metadata.name(), pace).await?;
            }
        }
        Ok(())
    }

    /// Those on the seed's own port.
    async fn relays(&self, spec: &SeedSpec) -> Result<()> {
        relays::start(self.session, spec, self.observed.nodes.as_deref(), &RelaySets::of_the_seed(spec)).await?;
        Ok(())
    }

    async fn relays_and_rules(&self, spec: &SeedSpec) -> Result<()> {
        self.relays(spec).await?;
        if self.interim(spec).is_none() {
            return Ok(());
        }
        for feature in self.features.all() {
            feature.replace_relays(self.scene(), spec).await?;
        }
        password::apply(self.session, spec).await
    }

    async fn take_over(&self, spec: &SeedSpec) -> Result<SeedSpec> {
        let Some(Record { spec: old, .. }) = self.predecessor(spec) else { return Ok(spec.clone()) };
        // A NodePort that is about to go takes the pulls until then, and the relays must be there when it does.
        let is_same_service = old.route() == Route::NodePort && spec.exposure.cluster_ip().is_some();
        if is_same_service && (old.admission.is_none() || self.observed.has_no_quota()) {
            self.relays(spec).await?;
        }
        self.route_to(spec).await
    }

    fn record(&self, spec: &SeedSpec) -> Object {
        plan::record_object(&Record::finished(spec, &plan::revision(spec)), Some(spec), &self.content.index_bytes)
    }

    async fn commit(&self, spec: &SeedSpec, _: &Confirmed) -> Result<()> {
        let session = self.session;
        if session.request.command.is_lasting() {
            return session.commit(&self.record(spec)).await;
        }
        // A plain `load` leaves its seed unfinished, to be undone. It only tells the replicas what to serve.
        let record = Record::unfinished(spec, &plan::revision(spec));
        session.log.apply(&plan::record_object(&record, Some(spec), &[])).await?;
        Ok(())
    }

    async fn settle(&self, spec: &SeedSpec) -> Result<()> {
        let Session { log, events, .. } = self.session;
        let objects = plan::objects(spec);
        // The number of replicas may have been lowered to what could be had, and a late proof may have learned addresses.
        for workload in &objects.workloads {
            log.apply(workload).await?;
        }
        log.apply(&self.record(spec)).await?;
        // No undo can restore these, so they get their new labels only now.
        try_join_all(objects.volumes.iter().chain(&objects.claims).map(|object| log.apply(object))).await?;
        for File { object, .. } in objects.files() {
            if let Some(live) = self.observed.running.inventory.objects.get(&object.key())
                && let Some(patch) = ownership::patch_to_relabel(&object.metadata, &live.metadata)
            {
                log.merge(&object.key(), patch).await?;
            }
        }
        if !spec.is_pinned() && spec.admission.as_ref().is_some_and(|admission| !admission.may_have_network_policy) {
            events.warning("you may not manage NetworkPolicies, so one that denies by default would block pulls");
        }
        Ok(())
    }

    /// The record says which of them the seed must do without.
    async fn drain_guards(&self, planned: &SeedSpec) -> Result<SeedSpec> {
        let safeguards = safeguards::guard_against_drains(self.session, planned, &self.observed.running).await?;
        let spec = SeedSpec { safeguards, ..planned.clone() };
        if spec != *planned {
            self.session.log.apply(&self.record(&spec)).await?;
            self.copy_the_record(&spec).await?;
        }
        Ok(spec)
    }

    async fn copy_the_record(&self, spec: &SeedSpec) -> Result<()> {
        self.session.log.apply(&plan::objects(spec).account).await?;
        Ok(())
    }

    async fn spread(&self, spec: &SeedSpec) -> Result<()> {
        let session = self.session;
        let (Some(old), Some(spread)) = (self.observed.running.finished_spec(), &spec.spread) else { return Ok(()) };
        session.events.step(format!("Spreading the seed over {} nodes", spread.replicas + spec.replicas));
        // The new replicas must be like those that run.
        let widened = SeedSpec { spread: spec.spread.clone(), exposure: spec.exposure.clone(), ..old.clone() };
        let objects = plan::objects(&widened);
        run::upload_agents(session, ObjectSettings::of(&widened), [widened.placement.arch]).await?;
        safeguards::guard_the_old_replicas(session, &widened, self.observed).await?;
        for object in objects.service.iter().chain(&objects.spread) {
            session.log.apply(object).await?;
        }
        let group = objects.spread.as_ref().map(|deployment| deployment.metadata.name());
        start::several(
            session,
            &objects,
            spread.replicas,
            |pod| pod.metadata.label(GROUP) == group,
            |pod| pod.is_ready(),
        )
        .await?;
        Ok(())
    }
}

/// Lets pulls reach only the pods of the `old` seed.
pub async fn keep_on_old(session: &Session, old: &Record) -> Result<()> {
    // A killed run or a failed attempt may have reserved the port that the old Service needs.
    if old.spec.route() == Route::NodePort {
        port::release(session).await?;
        session.log.accept(&port::key(&session.seed));
    }
    service::keep_on_old(session, old).await
}
