//! Makes the cluster match `objects(spec)`. Every command that changes a seed goes through these phases, in this order:
//! `pods`, `route`, `relays`, `record`, and after that commit `rest`. What is left over goes in `finish`.

use super::objects;
use super::objects::Objects;
use super::{inspect, start};
use crate::access::{self, RelaySets, relays, route};
use crate::chunks::{self, Payload};
use crate::gate::Confirmed;
use crate::model::{
    Exposure, Failure, Fault, GROUP, Inputs, Ledger, REVISION, Record, Result, Safeguard, SeedSpec, Via, index_copy,
};
use crate::pods::{File, ObjectSettings};
use crate::run::{self, Session, wait};
use crate::safeguards::{self, drain, port};
use crate::survey::Doing;
use crate::{keep, mirror, storage};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use ociseed_kube::{Key, Kind, Metadata, Object, PodState, ownership};
use ociseed_registry::stream::Wanted;

#[derive(Clone, Copy)]
pub struct Converge<'a> {
    pub session: &'a Session,
    pub inputs: &'a Inputs,
    pub payload: &'a Payload,
}

impl<'a> Converge<'a> {
    /// The seed whose own pods go on taking pulls while those of `revision` start beside them.
    pub fn predecessor(&self, revision: &str) -> Option<&'a Record> {
        let running = &self.inputs.running;
        running.finished().filter(|old| old.revision != revision && running.serving().next().is_some())
    }

    /// All that the replicas need, and then their workloads. It does not wait for new pods.
    pub async fn pods(&self, spec: &mut SeedSpec) -> Result<()> {
        let (Self { session, inputs, payload }, objects) = (*self, objects(spec));
        let (log, old) = (&session.log, inputs.running.finished());
        let old_workloads = old.map(|old| super::objects(&old.spec).workloads).unwrap_or_default();
        self.remove_strays(spec, &objects, &old_workloads).await?;
        if old.is_none() {
            log.apply(&objects::unfinished_record(spec, &objects.revision, Wanted::default())).await?;
        }
        match self.predecessor(&objects.revision) {
            Some(old) => keep_on_old(session, old).await?,
            None => self.route(spec, &objects.revision).await?,
        }
        // A proxy then learns of it before it learns of the pods. A running seed's pulls are put at risk only for the proof.
        if old.is_none() {
            port::reserve(session, spec).await?;
        }
        access::password::apply(session, spec).await?;
        // New replicas copy from the old ones as soon as they run.
        if let Some(policy) = &objects.network_policy {
            log.apply(policy).await.map_err(Failure::of_exposure)?;
        }
        run::upload_injectors(session, &payload.injectors, ObjectSettings::of(spec), objects::replica_arches(spec))
            .await?;
        chunks::upload(session, payload, &objects.payload).await?;

        if spec.has_volumes() && old.is_some_and(|old| old.revision == objects.revision) {
            storage::try_out(session, spec, inputs, &old_workloads, &objects.workloads).await?;
        }
        storage::bind(session, spec).await?;
        for workload in objects.workloads.iter().chain(&objects.spread) {
            let may_have_pods = workload.kind == Kind::StatefulSet && log.exists(&workload.key());
            log.apply(workload).await.map_err(Failure::of_exposure)?;
            if may_have_pods {
                storage::restart(session, workload.metadata.name(), old.is_some()).await?;
            }
        }
        // Relays then start beside the replicas. Under a quota they could take the room that those need.
        if old.is_none() && inputs.facts.has_no_quota {
            relays::apply(session, &payload.injectors, spec, &own_relays(spec, &access::own_relays(spec))).await?;
        }
        Ok(())
    }

    /// What a killed run or a failed attempt has left, and that would count against a quota or hold a name.
    async fn remove_strays(&self, spec: &SeedSpec, objects: &Objects, old_workloads: &[Object]) -> Result<()> {
        let Session { api, seed, log, .. } = self.session;
        let is_short_lived = |key: &Key| {
            ["-probe-", "-pull-", "-helper-"].iter().any(|infix| key.name[seed.name.len()..].starts_with(infix))
        };
        for key in log.existing(Kind::Pod).into_iter().filter(is_short_lived) {
            log.discard(&key, None).await?;
        }
        let is_among = |key: &Key, workloads: &[Object]| workloads.iter().any(|own| own.key() == *key);
        for key in [Kind::Deployment, Kind::StatefulSet].into_iter().flat_map(|kind| log.existing(kind)) {
            // A StatefulSet's claims cannot be changed, so one for other volumes is of no use even under the right name.
            let is_for_other_volumes = async || {
                let live = api.get_object(&key).await.doing(format!("read {key}"))?;
                Ok::<_, Failure>(
                    live.and_then(|own| own.template()?.metadata)
                        .is_some_and(|own| own.label(REVISION) != Some(&objects.revision)),
                )
            };
            let is_wanted =
                is_among(&key, &objects.workloads) && !(spec.has_volumes() && is_for_other_volumes().await?);
            if !is_wanted && !is_among(&key, old_workloads) {
                log.remove(&key).await?;
                wait::gone(self.session, |pod| pod.metadata.owner() == Some(("StatefulSet", &key.name)), false).await?;
            }
        }
        Ok(())
    }

    /// Lets pulls reach the replicas of `revision`.
    pub async fn route(&self, spec: &mut SeedSpec, revision: &str) -> Result<()> {
        if spec.exposure == Exposure::NodePort {
            port::release(self.session).await?;
        }
        route::switch(self.session, spec, revision).await
    }

    /// Those on the seed's own port. The mirror starts its own.
    pub async fn relays(&self, spec: &SeedSpec) -> Result<()> {
        let (relays, nodes) = (access::own_relays(spec), self.inputs.facts.nodes.as_deref());
        relays::start(self.session, &self.payload.injectors, spec, nodes, own_relays(spec, &relays)).await.map(drop)
    }

    /// Moves the pulls from the `old` seed's pods to those of `revision`.
    pub async fn take_over(&self, spec: &mut SeedSpec, revision: &str, old: &SeedSpec) -> Result<()> {
        // The old relays may have no password, or a NodePort is about to go. New relays work with either seed.
        let is_same_service = !spec.is_pinned() && !old.is_pinned() && spec.service_ip.is_some();
        if (is_same_service || spec.upstreams() == old.upstreams())
            && (old.admission.is_none() || (old.exposure == Exposure::NodePort && self.inputs.facts.has_no_quota))
        {
            self.relays(spec).await?;
            if self
                .inputs
                .running
                .ledger
                .as_ref()
                .zip(spec.mirror.as_ref())
                .is_some_and(|(old, new)| old.port == new.port)
            {
                mirror::start_relays(self.session, &self.payload.injectors, spec, self.inputs.facts.nodes.as_deref())
                    .await?;
            }
        }
        self.route(spec, revision).await
    }

    /// A spec has only the digest of its index.
    fn objects_with_index_copy(&self, spec: &SeedSpec) -> Objects {
        let mut objects = objects(spec);
        let index = &self.inputs.content.index_bytes;
        if spec.via == Via::Stream
            && !index.is_empty()
            && let Some(mut record) = objects.record.typed()
        {
            index_copy::attach(&mut record, index);
            objects.record = Object::from(&record);
        }
        objects
    }

    /// The commit: one request makes `spec` the seed. A plain `load` only tells its replicas what to serve.
    pub async fn record(&self, spec: &SeedSpec, _: &Confirmed) -> Result<()> {
        let (session, Objects { record, revision, .. }) = (self.session, self.objects_with_index_copy(spec));
        if !self.inputs.options.is_lasting() {
            return session
                .log
                .apply(&objects::unfinished_record(spec, &revision, objects::wanted(spec)))
                .await
                .map(drop);
        }
        let has_happened = async {
            Some(session.api.get_object(&record.key()).await.ok()?.is_some_and(|live| record.is_met_by(&live)))
        };
        session.commit(async { session.log.apply(&record).await.map(drop) }, has_happened).await
    }

    /// What looks after the seed with no CLI running. `ledger` is its mirror's.
    pub async fn rest(&self, spec: &mut SeedSpec, ledger: Option<&Ledger>) -> Result<()> {
        let (Self { session, inputs, payload }, objects) = (*self, self.objects_with_index_copy(spec));
        let Session { api, seed, log, events, .. } = session;
        // The number of replicas may have been lowered to what could be had, and a late proof may have learned addresses.
        for object in objects.workloads.iter().chain([&objects.record]) {
            log.apply(object).await?;
        }
        // No undo can restore these, so they get their new labels only now.
        try_join_all(objects.volumes.iter().chain(&objects.claims).map(|object| log.apply(object))).await?;
        for File { object, .. } in objects.injectors.iter().chain(&objects.payload) {
            let live = inputs.running.inventory.objects.get(&object.key());
            if let Some(patch) = live.and_then(|live| ownership::patch_to_relabel(&object.metadata, &live.metadata)) {
                log.merge(&object.key(), patch).await?;
            }
        }
        self.guard_against_drains(spec, objects.budget, &objects.drain_hold).await?;
        access::password::rotate(session, spec).await?;
        for joiner in ledger.map(|ledger| mirror::joiners(spec, ledger, inputs.facts.known_nodes())).unwrap_or_default()
        {
            log.apply(&Object::from(&joiner))
                .await
                .map_err(|failure| failure.about("nodes that join later will not get the mirror"))?;
        }
        if !spec.may_have_network_policy && !spec.is_pinned() {
            events.warning("you may not manage NetworkPolicies, so one that denies by default would block pulls");
        }
        let images = match &inputs.content.images[..] {
            [] if spec.keep.is_some() => inspect::status(api, seed).await?.images,
            known => known.into(),
        };
        keep::start(session, &payload.injectors, spec, inputs, &images).await
    }

    /// A seed does without what it may not have, and its record then says so.
    async fn guard_against_drains(&self, spec: &mut SeedSpec, budget: Option<Object>, hold: &[Object]) -> Result<()> {
        let Session { seed, log, events, .. } = self.session;
        let planned = spec.clone();
        let no_budget = "the seed has no PodDisruptionBudget, so a drain does not wait for its last full replica";
        if let Some(refusal) = self.refusal_of(budget.as_slice()).await? {
            events.warning(format!("{no_budget}: {refusal}"));
            spec.may_have_budget = false;
        } else if budget.is_none() && safeguards::needs_budget(spec) {
            events.warning(format!("{no_budget}: you may not manage one; docs/rbac/ has the role"));
        }

        let was_held = self.inputs.running.finished().is_some_and(|old| old.spec.drain_hold.is_held());
        if !drain::is_hidden(self.inputs) {
            if let Some(refusal) = self.refusal_of(hold).await? {
                spec.drain_hold = Safeguard::Missing(refusal);
            }
        } else if was_held && hold.is_empty() {
            let words =
                format!("delete validatingadmissionpolicy,validatingadmissionpolicybinding {}", drain::name(spec));
            events
                .warning(format!("the hold on drains is no longer needed; have an admin run {}", seed.kubectl(&words)));
        }
        if *spec != planned {
            let Objects { record, account, .. } = self.objects_with_index_copy(spec);
            log.apply(&record).await?;
            log.apply(&account).await?;
        }
        Ok(())
    }

    /// Applies all of `objects`, or gives why the API server refuses one. It then takes back those that it has made.
    async fn refusal_of(&self, objects: &[Object]) -> Result<Option<String>> {
        let log = &self.session.log;
        for (position, object) in objects.iter().enumerate() {
            match log.apply(object).await {
                Ok(_) => {}
                Err(Failure { fault: Fault::Refused(_) | Fault::NotFound, problem, .. }) => {
                    for made in &objects[..position] {
                        log.remove(&made.key()).await?;
                    }
                    return Ok(Some(problem.message));
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(None)
    }

    /// Gives the running seed the temporary replicas of a `load`. The undo log takes them back.
    pub async fn spread(&self, spec: &SeedSpec) -> Result<()> {
        let Some((old, spread)) = self.inputs.running.finished().zip(spec.spread.as_ref()) else { return Ok(()) };
        let (all, near) = (
            spread.replicas + spec.replicas,
            SeedSpec { spread: spec.spread.clone(), prefers_own_node: spec.prefers_own_node, ..old.spec.clone() },
        );
        self.session.events.step(format!("Spreading the seed over {all} nodes"));
        let objects = objects(&near);
        run::upload_injectors(self.session, &self.payload.injectors, ObjectSettings::of(&near), [near.placement.arch])
            .await?;
        for object in objects.service.iter().chain(&objects.spread) {
            self.session.log.apply(object).await?;
        }
        let is_added = |pod: &Pod| pod.metadata.label(GROUP) == objects.spread.as_ref().map(|own| own.metadata.name());
        start::several(self.session, &objects, spread.replicas, is_added, |pod| pod.is_ready()).await.map(drop)
    }
}

/// Lets pulls reach only the pods of the `old` seed.
pub async fn keep_on_old(session: &Session, old: &Record) -> Result<()> {
    // A killed run or a failed attempt may have reserved the port that the old Service needs.
    if old.spec.exposure == Exposure::NodePort {
        port::release(session).await?;
        session.log.accept(&port::key(&session.seed));
    }
    route::keep_on_old(session, old).await
}

fn own_relays<'a>(spec: &SeedSpec, relays: &'a [access::Relay]) -> RelaySets<'a> {
    RelaySets { relays, prefix: access::relay_prefix(&spec.seed), title: "relays" }
}
