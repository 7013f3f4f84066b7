//! How a run begins: it surveys the cluster, takes the lock, and finds out how the running seed is doing.

use super::{checks, converge, drift, inspect, resolve};
use crate::chunks::Payload;
use crate::model::{Failure, Fault, Health, Inputs, Options, OwnPod, Result, Running, Via};
use crate::placement::Tried;
use crate::pods::{self, ObjectSettings, Target, diagnose, short_lived};
use crate::recovery;
use crate::run::{Queue, Session, pull};
use crate::survey::{self, Detail};
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_images::Images;
use ociseed_kube::{Object, PodState};
use ociseed_node::Injectors;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

/// Reads the cluster while it packs. It changes nothing.
pub async fn survey(
    session: &Session,
    options: &Options,
    images: Images,
    injectors: Injectors,
) -> Result<(Inputs, Payload)> {
    let Session { api, seed, events, .. } = session;
    let places_pods = options.settings.mirror.is_some() || options.is_lasting() || options.has_sources();
    let facts = survey::facts(api, options, if places_pods { Detail::WithPods } else { Detail::NodesOnly });
    let (facts, running, payload) = tokio::try_join!(
        facts,
        recovery::running(api, seed),
        Payload::new(images, injectors, options.settings.chosen_via(), events)
    )?;
    events.step("Checking the cluster");
    // Nothing in a namespace that is being deleted will last, but the nodes' folders do.
    let mut running = if facts.lacks_namespace() {
        let mut lasting = Running { volumes: running.volumes, ..Default::default() };
        recovery::reconstruct(seed, &mut lasting);
        lasting
    } else {
        running.readable(seed)?
    };
    let (injectors, content) = (pods::injector_ids(&payload.injectors), payload.content());
    // `add`, `rm` and `prune` have read the seed's images already.
    if options.has_sources() && !options.continues() {
        inspect::read_images(api, &mut running, Some(&content.index)).await;
    }
    // A real stream asks each replica itself.
    if let Some(old) = running.spec().filter(|old| options.dry_run || old.via != Via::Stream) {
        let ask = async |pod: &Pod| Some((pod.node()?.into(), survey::ask_disk(api, pod, old, ANSWER_PATIENCE).await?));
        running.disks = join_all(running.serving().map(ask)).await.into_iter().flatten().collect();
    }
    let new_id = format!("{:016x}", RandomState::new().hash_one(seed.to_string()));
    Ok((Inputs { options: options.clone(), injectors, content, facts, running, new_id }, payload))
}

/// Takes the lock, unless this is a dry run or something is known to be in the way. Gives those things.
pub async fn open(session: &Session, inputs: &mut Inputs, tried: &mut Tried) -> Result<Vec<Problem>> {
    let problems = checks::problems(inputs);
    if inputs.options.dry_run || !problems.is_empty() || resolve::resolve(inputs, tried).is_err() {
        return Ok(problems);
    }
    match lock_and_read(session, inputs).await {
        // It joins the others that preflight finds.
        Err(Failure { fault: Fault::Refused(_), problem, .. }) => return Ok(vec![*problem]),
        outcome => outcome?,
    }
    let replicas = inputs.running.replicas().filter(|pod| pod.is_running());
    for node in try_join_all(replicas.map(|pod| silent_node(session, inputs, tried, pod))).await?.into_iter().flatten()
    {
        session.events.note(format!("The seed's node {node} does not answer"));
        let reason = *diagnose::silent_kubelet().failure.problem;
        let known = inputs.facts.nodes.iter_mut().flatten().filter(|own| own.name == node);
        known.for_each(|own| own.health = Health::Down(reason.message.clone()));
        tried.nodes.insert(node, reason);
    }
    let stranded = inputs.running.replicas().filter(|pod| session.is_stranded(pod));
    inputs.running.dead_nodes = stranded.filter_map(|pod| pod.node().map(String::from)).collect();
    Ok(checks::problems(inputs))
}

pub fn changed_meanwhile() -> Problem {
    Problem::new("another run has changed the seed meanwhile").hint("run the same command again")
}

async fn lock_and_read(session: &Session, inputs: &mut Inputs) -> Result<()> {
    let Session { api, seed, log, .. } = session;
    session.open(inputs.facts.lacks_namespace(), &inputs.options.settings.policy).await?;
    // Another run may have changed the seed until now.
    let surveyed = std::mem::replace(&mut inputs.running, recovery::running(api, seed).await?.readable(seed)?);
    if surveyed.spec() == inputs.running.spec() {
        inputs.running.images = surveyed.images;
        inputs.running.attachments = surveyed.attachments;
        inputs.running.disks = surveyed.disks;
    } else if inputs.options.continues() && inputs.options.is_lasting() {
        return Err(changed_meanwhile().into());
    } else if inputs.options.has_sources() {
        inspect::read_images(api, &mut inputs.running, Some(&inputs.content.index)).await;
    }
    // An undo would take what it cannot see now for this run's own.
    if let Some(kind) = inputs.running.inventory.hidden.iter().find(|kind| inputs.facts.rights.allow_listing(**kind)) {
        return Err(Problem::new(format!("the API server refuses to list the seed's {}", kind.resource().plural))
            .hint("check your permissions")
            .into());
    }
    log.begin(&inputs.running.inventory);
    session.mark_those_down(inputs.facts.known_nodes());
    session.note_parallel_pullers(inputs.facts.known_nodes());
    inputs
        .running
        .pods
        .iter()
        .filter_map(|pod| pod.node())
        .filter(|node| inputs.facts.is_gone(node))
        .for_each(|node| session.mark_dead(node));
    if let Some(old) = inputs.running.finished().filter(|old| drift::leads_elsewhere(old, &inputs.running)) {
        converge::keep_on_old(session, old).await?;
    }
    // One that exists is brought up to date after the commit, since it bears a copy of the record.
    let account = Object::from(&ObjectSettings::without_pods(seed, &inputs.options.settings.policy).account());
    if log.exists(&account.key()) { Ok(()) } else { log.apply(&account).await.map(drop) }
}

/// A replica's node, if it is dead. For almost a minute after that, the API calls the node and its pods ready.
async fn silent_node(session: &Session, inputs: &Inputs, tried: &Tried, pod: &Pod) -> Result<Option<String>> {
    let Some((node, old)) = pod.node().filter(|node| !session.is_dead(node)).zip(inputs.running.spec()) else {
        return Ok(None);
    };
    if pod.has_lost_its_node() {
        session.mark_dead(node);
    } else if survey::ask(&session.api, pod, old, ANSWER_PATIENCE).await.is_err() {
        // A port-forward fails for many reasons. Only a kubelet that ignores a new pod is dead.
        let probe = short_lived::probe(
            &resolve::resolve(inputs, tried)?,
            "1",
            Some(Target::among(inputs.facts.known_nodes(), node)),
        );
        match pull::run(session, &probe, Duration::ZERO, Queue::Leave).await {
            Ok(_) | Err(Failure { fault: Fault::Refused(_) | Fault::Webhook, .. }) => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(session.is_dead(node).then(|| node.into()))
}
