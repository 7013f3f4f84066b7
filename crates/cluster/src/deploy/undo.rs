//! Goes back to the seed as the run found it, by the changes in the undo log.

use super::converge::Converge;
use super::tidy::{self, lines_of};
use crate::feature::UndoTo;
use crate::gate::Confirmed;
use crate::health::drift;
use crate::model::{Component, GROUP, Node, Observed, OnFailure, OwnPod, Result, Running, SeedSpec};
use crate::run::{Change, Session, wait};
use crate::safeguards::port;
use crate::{plan, storage, stream, survey};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_kube::{Key, Kind, Metadata, Object, PodState};
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// For the old seed's relays to come back.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(15);

/// Why a run is undone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Failed,
    /// A `load` has done its job.
    Loaded,
}

/// Gives what it could not do.
pub async fn undo(converge: Converge<'_>, ending: Ending) -> Vec<String> {
    let Converge { session, observed, .. } = converge;
    let Session { seed, request, log, events, .. } = session;
    if !log.has_begun() {
        return if session.has_made_namespace() { lines_of(session.delete_namespace().await) } else { Vec::new() };
    }
    let old = observed.running.finished();
    let keeps_new_objects = ending == Ending::Failed && request.on_failure == OnFailure::Keep;
    let mut leftovers = lines_of(log.settle().await);
    if keeps_new_objects {
        let way_out = seed.command(if old.is_some() { "repair" } else { "down" });
        events.warning(format!("what this run made is kept; {way_out} removes it"));
        if old.is_none() {
            leftovers.extend(drop_claim(session).await);
            return leftovers;
        }
    }

    let mut undo = Undo::new(session, observed, leftovers);
    for feature in converge.features.all() {
        if let Err(remains) = feature.undo(converge.scene(), undo.goal).await {
            undo.leftovers.extend(remains.problem.lines());
            undo.kept.extend(remains.needed);
        }
    }
    events.step(if keeps_new_objects { "Going back to the old seed" } else { "Removing what this run made" });
    undo.restore_objects().await;
    if keeps_new_objects {
        undo.leftovers.extend(drop_claim(session).await);
    } else {
        undo.remove_what_was_sent().await;
        undo.remove_new_objects().await;
    }
    report_on_the_old_seed(session, &observed.running, ending).await;
    undo.leftovers
}

/// For where everything else stays as it is.
pub async fn drop_claim(session: &Session) -> Vec<String> {
    session.log.sweep(|key| key.kind != Kind::Lease).await
}

struct Undo<'a> {
    session: &'a Session,
    observed: &'a Observed,
    goal: UndoTo,
    /// The objects that are to stay.
    kept: BTreeSet<Key>,
    /// What could not be done.
    leftovers: Vec<String>,
}

impl<'a> Undo<'a> {
    fn new(session: &'a Session, observed: &'a Observed, leftovers: Vec<String>) -> Self {
        let running = &observed.running;
        let leaves_a_seed = running.finished().is_some() || session.request.command.is_lasting();
        let goal = if leaves_a_seed { UndoTo::TheStart } else { UndoTo::NoSeed };
        let mut kept = BTreeSet::new();
        if goal == UndoTo::TheStart {
            kept.extend(running.inventory.objects.keys().filter(|key| key.kind != Kind::Lease).cloned());
        }
        // The old StatefulSet makes a missing claim again, and its pod would keep that from going.
        if let Some(old) = running.finished_spec().map(plan::objects)
            && old.workloads.iter().any(|workload| kept.contains(&workload.key()))
        {
            kept.extend(old.claims.iter().map(Object::key));
        }
        Self { session, observed, goal, kept, leftovers }
    }

    async fn restore_objects(&mut self) {
        let session = self.session;
        let changes = session.log.changes();
        // The old Service may need its NodePort back.
        if !self.kept.contains(&port::key(&session.seed)) {
            self.leftovers.extend(lines_of(port::release(session).await));
        }
        self.leftovers.extend(session.log.restore(|key| self.kept.contains(key)).await);
        if let Some(old) = self.observed.running.finished_spec() {
            self.leftovers.extend(lines_of(Box::pin(storage::go_back(session, old, &changes)).await));
        }
    }

    /// Deletes the blobs that the old replicas have got, and empties the new folders.
    async fn remove_what_was_sent(&mut self) {
        let Self { session, observed, .. } = *self;
        let running = &observed.running;
        if let Some(old) = running.finished()
            && old.spec.is_stream()
            && old.has_checking_replicas()
            && session.request.command.has_sources()
        {
            // A pod that this run has restarted has the same name.
            let is_filled =
                |pod: &&Pod| pod.node().is_some_and(|node| session.log.has_filled(node) && !session.is_dead(node));
            let filled: Vec<&Pod> = running.serving().filter(is_filled).collect();
            self.leftovers.extend(Box::pin(stream::drop_leftovers(session, &old.spec, &filled)).await);
        }
        // Folders that were there before may hold the only copy of an earlier seed's images.
        let spared = storage::known_folders(running);
        if self.may_have_made_the_last_copy().await {
            self.kept.extend(session.log.existing(Kind::PersistentVolumeClaim));
            let problem = Problem::new("the old replicas have gone meanwhile, so the copies that this run made stay");
            session
                .events
                .warning(problem.hint(format!("{} goes on from those", session.seed.command("repair"))).to_string());
            return;
        }
        match tidy::clear_folders(session, observed, &self.kept, &spared, &Confirmed::for_what_this_run_made()).await {
            Ok(None) => {}
            Ok(Some(uncleared)) => self.leftovers.extend(uncleared.lines()),
            Err(failure) => self.leftovers.extend(failure.problem.lines()),
        }
    }

    /// Stops the new replicas first, so that no drain can count on them after the answer. In doubt, it says yes.
    async fn may_have_made_the_last_copy(&self) -> bool {
        let Self { session, observed, .. } = *self;
        let running = &observed.running;
        let had_a_copy = running.finished_spec().is_some_and(SeedSpec::is_stream) && running.serving().next().is_some();
        let has_filled = session.log.changes().iter().any(|change| matches!(change, Change::Filled(_)));
        let has_new_volumes =
            session.log.existing(Kind::PersistentVolumeClaim).iter().any(|key| !self.kept.contains(key));
        if !had_a_copy || !has_filled || !has_new_volumes {
            return false;
        }
        let has_an_old_copy = async {
            tidy::sweep_workloads(session, &self.kept).await?;
            wait::gone(session, |pod| Component::Registry.includes(&pod.metadata) && self.should_go(pod)).await?;
            let (now, nodes) =
                tokio::try_join!(survey::running(&session.api, &session.seed), survey::nodes(&session.api))?;
            Result::<bool>::Ok(running.serving().any(|old| is_still_there(session, old, &now, nodes.as_deref())))
        };
        !has_an_old_copy.await.unwrap_or(false)
    }

    async fn remove_new_objects(&mut self) {
        let session = self.session;
        self.leftovers.extend(session.log.sweep(|key| self.kept.contains(key)).await);
        if !self.leftovers.is_empty() {
            return;
        }
        let has_removed_leftovers = self.goal == UndoTo::NoSeed && !self.observed.running.inventory.objects.is_empty();
        if session.has_made_namespace() || has_removed_leftovers {
            self.leftovers.extend(lines_of(session.delete_namespace().await));
        }
        let waited = tidy::await_gone(session, |pod| self.should_go(pod)).await;
        self.leftovers.extend(lines_of(waited));
    }

    /// Whether a controller is about to delete `pod`, because of this undo.
    fn should_go(&self, pod: &Pod) -> bool {
        let is_swept = |kind, name: &str| !self.kept.contains(&Key::new(kind, name));
        match pod.metadata.owner() {
            None => false,
            Some(("DaemonSet", name)) => is_swept(Kind::DaemonSet, name),
            Some(("StatefulSet", name)) => is_swept(Kind::StatefulSet, name),
            Some(_) => {
                let has_lost_its_deployment =
                    pod.metadata.label(GROUP).is_some_and(|name| is_swept(Kind::Deployment, name));
                pod.is_terminating()
                    || has_lost_its_deployment
                    || !pod.revision().is_some_and(|revision| self.stays(revision))
            }
        }
    }

    fn stays(&self, revision: &str) -> bool {
        let running = &self.observed.running;
        let was_there =
            self.goal == UndoTo::TheStart && running.pods.iter().any(|pod| pod.revision() == Some(revision));
        was_there || running.finished().is_some_and(|old| old.revision == revision)
    }
}

/// Whether the copy that the pod `old` had is on a node that nobody is about to take away. `nodes` is `None` if we may not list them.
fn is_still_there(session: &Session, old: &Pod, now: &Running, nodes: Option<&[Node]>) -> bool {
    let Some(name) = old.node().filter(|name| !session.is_dead(name)) else { return false };
    let Some(nodes) = nodes else { return true };
    let Some(node) = nodes.iter().find(|node| node.name == name && !node.is_down()) else { return false };
    !node.is_cordoned || now.serving().any(|pod| pod.name() == old.name())
}

async fn report_on_the_old_seed(session: &Session, running: &Running, ending: Ending) {
    let Some(pod) = running.serving().next() else { return };
    if running.finished().is_none() || running.is_unrecorded() {
        return;
    }
    let serves = old_seed_serves(session, pod).await;
    if serves && session.request.command.load().is_none() {
        session.events.note("The old seed goes on serving");
    }
    if !serves && ending == Ending::Failed {
        let status = session.seed.command("status");
        session
            .events
            .warning(format!("the seed is still the old one, but it was not seen healthy; {status} says why"));
    }
}

/// `old_pod` is one that served when the run began.
async fn old_seed_serves(session: &Session, old_pod: &Pod) -> bool {
    let deadline = Instant::now() + RECOVERY_PATIENCE.min(session.timeout);
    while !old_pod.node().is_some_and(|node| session.is_dead(node)) && Instant::now() < deadline {
        let Ok(mut running) = survey::running(&session.api, &session.seed).await else { return false };
        let stranded = running.pods.iter().filter(|pod| session.is_stranded(pod));
        running.dead_nodes = stranded.filter_map(|pod| pod.node().map(String::from)).collect();
        if let Some(record) = running.finished()
            && let Some(pod) = running.serving().next()
            && drift::leads_to_the_replicas(record, &running)
        {
            return match survey::ask(&session.api, pod, &record.spec, RECOVERY_PATIENCE / 3).await {
                Ok(served) => record.spec.catalog.index == Some(served.index),
                Err(_) => !record.spec.is_stream() || pod.metadata.uid == old_pod.metadata.uid,
            };
        }
        sleep(Duration::from_millis(500)).await;
    }
    false
}
