//! How a run begins: it surveys the cluster, takes the lock, and finds out how the running seed is doing.

use super::converge;
use crate::chunks::Payload;
use crate::health::{self, drift};
use crate::model::{Content, Failure, Fault, Health, Observed, OwnPod, Result, Running, SeedSpec};
use crate::pods::{ObjectSettings, Target, diagnose, short_lived};
use crate::run::{Queue, Session, pull};
use crate::{recovery, survey};
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_images::Images;
use ociseed_kube::{Object, PodState};
use std::collections::BTreeMap;
use std::time::Duration;

const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

/// Reads the cluster while it packs. It changes nothing.
pub async fn survey(session: &Session, images: Images, old: Option<&SeedSpec>) -> Result<(Payload, Content, Observed)> {
    let Session { api, seed, request, events, .. } = session;
    let command = &request.command;
    let settings = request.settings(old);
    let (observed, running, payload) = tokio::try_join!(
        survey::cluster(api, request, &settings),
        recovery::running(api, seed),
        Payload::new(images, settings.chosen_via(), events)
    )?;
    events.step("Checking the cluster");
    // Nothing in a namespace that is being deleted will last, but the nodes' folders do.
    let mut running = if observed.lacks_namespace() {
        recovery::with_a_record(seed, Running { volumes: running.volumes, ..Default::default() })
    } else {
        running.readable(seed)?
    };
    let content = payload.content();
    // `add`, `rm` and `prune` have read the seed's images already.
    if !command.continues() {
        health::read_images(api, &mut running, Some(&content.index)).await;
    }
    // A real stream asks each replica itself.
    if let Some(old) = running.spec()
        && (request.dry_run || !old.is_stream())
    {
        let ask = async |pod: &Pod| Some((pod.node()?.into(), survey::ask_disk(api, pod, old, ANSWER_PATIENCE).await?));
        running.disks = join_all(running.serving().map(ask)).await.into_iter().flatten().collect();
    }
    Ok((payload, content, Observed { running, ..observed }))
}

pub fn changed_meanwhile() -> Problem {
    Problem::new("another run has changed the seed meanwhile").hint("run the same command again")
}

/// Takes the lock, and gives the seed as it is then. Another run may have changed it since the survey.
pub async fn lock_and_read(session: &Session, content: &Content, observed: &Observed) -> Result<Running> {
    let Session { api, seed, request, .. } = session;
    let surveyed = &observed.running;
    session.open(&observed.namespace, &request.settings(surveyed.finished_spec()).policy).await?;
    let mut running = recovery::running(api, seed).await?.readable(seed)?;
    if surveyed.spec() == running.spec() {
        running.images = surveyed.images.clone();
        running.attachments = surveyed.attachments.clone();
        running.disks = surveyed.disks.clone();
    } else if request.command.keeps_settings() {
        return Err(changed_meanwhile().into());
    } else if request.command.has_sources() {
        health::read_images(api, &mut running, Some(&content.index)).await;
    }
    // An undo would take what it cannot see now for this run's own.
    if let Some(kind) = running.inventory.hidden.iter().find(|kind| observed.rights.allow_listing(**kind)) {
        let problem = Problem::new(format!("the API server refuses to list the seed's {}", kind.resource().plural));
        return Err(problem.hint("check your permissions").into());
    }
    Ok(running)
}

/// Begins the undo log, and makes the few writes that every run needs.
pub async fn begin(session: &Session, observed: &Observed) -> Result<()> {
    let running = &observed.running;
    session.log.begin(&running.inventory);
    session.take_note_of(observed.nodes.as_deref(), running);
    if let Some(old) = running.finished()
        && drift::leads_elsewhere(old, running)
    {
        converge::keep_on_old(session, old).await?;
    }
    // One that exists is brought up to date after the commit, since it bears a copy of the record.
    let policy = session.request.settings(running.finished_spec()).policy;
    session.log.apply_if_absent(&Object::from(&ObjectSettings::without_pods(&session.seed, &policy).account())).await
}

/// The replicas' nodes that are dead, each with the reason. For almost a minute after a node has died, the API calls it and its
/// pods ready.
pub async fn silent_nodes(
    session: &Session,
    spec: &SeedSpec,
    observed: &Observed,
) -> Result<BTreeMap<String, Problem>> {
    let replicas = observed.running.replicas().filter(|pod| pod.is_running());
    let names = try_join_all(replicas.map(|pod| node_if_silent(session, spec, observed, pod))).await?;
    let mut silent = BTreeMap::new();
    for node in names.into_iter().flatten() {
        session.events.note(format!("The seed's node {node} does not answer"));
        silent.insert(node, *diagnose::silent_kubelet().failure.problem);
    }
    Ok(silent)
}

async fn node_if_silent(session: &Session, spec: &SeedSpec, observed: &Observed, pod: &Pod) -> Result<Option<String>> {
    let (Some(node), Some(old)) = (pod.node(), observed.running.spec()) else { return Ok(None) };
    if session.is_dead(node) {
        return Ok(None);
    }
    if pod.has_lost_its_node() {
        session.mark_dead(node);
    } else if !survey::answers(&session.api, pod, old, ANSWER_PATIENCE).await {
        // A port-forward fails for many reasons. Only a kubelet that ignores a new pod is dead.
        let probe = short_lived::probe(spec, "1", Some(Target::among(observed.known_nodes(), node)));
        match pull::run(session, &probe, Duration::ZERO, Queue::Leave).await {
            Ok(_) | Err(Failure { fault: Fault::Refused(_) | Fault::Webhook, .. }) => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(session.is_dead(node).then(|| node.into()))
}

/// `observed`, in which the `silent` nodes are down whatever the API says.
pub fn with_dead_nodes(session: &Session, observed: &Observed, silent: &BTreeMap<String, Problem>) -> Observed {
    let mut observed = observed.clone();
    for node in observed.nodes.iter_mut().flatten() {
        if let Some(reason) = silent.get(&node.name) {
            node.health = Health::Down(reason.message.clone());
        }
    }
    let stranded = observed.running.replicas().filter(|pod| session.is_stranded(pod));
    observed.running.dead_nodes = stranded.filter_map(|pod| pod.node().map(String::from)).collect();
    observed
}
