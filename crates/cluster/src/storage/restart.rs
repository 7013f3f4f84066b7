//! Moves the replicas of a StatefulSet to a new template. They keep their volumes, so nothing is sent again.

use super::bind;
use super::objects::{self, Slot};
use crate::model::{Component, Failure, GROUP, Inputs, OwnPod, Purpose, Result, SeedSpec};
use crate::pods::{ObjectSettings, short_lived};
use crate::run::{Needs, Session, wait};
use crate::survey::Doing;
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use ociseed_base::{Problem, count};
use ociseed_kube::{Filter, Key, Metadata, Object, PodState, Refusal};
use std::cmp::Reverse;

/// A replica stops before its successor starts. So the new template is tried first, on each node whose replica takes
/// pulls. `old` and `new` are the seed's workloads, with the same volumes.
pub async fn try_out(
    session: &Session,
    spec: &SeedSpec,
    inputs: &Inputs,
    old: &[Object],
    new: &[Object],
) -> Result<()> {
    let template = |sets: &[Object], name: &str| sets.iter().find(|set| set.metadata.name() == name)?.template();
    let (running, slots) = (&inputs.running, objects::slots(spec));
    let changing = |slot: &Slot| {
        let pod = running
            .serving()
            .find(|pod| slot.node().map_or(pod.name() == slot.pod_name(), |node| pod.node() == Some(node)))?;
        let next = template(new, &slot.set)?;
        (pod.name() != slot.pod_name() || template(old, &slot.set).as_ref() != Some(&next))
            .then_some((pod.node()?, next))
    };
    let changing = Vec::from_iter(slots.iter().filter_map(changing));
    let is_cordoned = |node: &str| inputs.facts.node(node).is_some_and(|node| node.is_cordoned);
    let is_stuck_after = |pod: &Pod| changing.iter().any(|(node, _)| pod.node() == Some(node) && is_cordoned(node));
    if let Some((node, _)) =
        changing.first().filter(|_| spec.folders().is_some() && running.serving().all(is_stuck_after))
    {
        let message =
            format!("this restarts the seed's last full replica, which cannot start again while {node} is cordoned");
        return Err(Problem::new(message)
            .hint(format!("run {} first", spec.seed.kubectl(&format!("uncordon {node}"))))
            .into());
    }
    if changing.is_empty() || !inputs.facts.rights.allow(Purpose::Probe) {
        return Ok(());
    }
    session.events.step(format!("Trying the new settings on {}", count(changing.len(), "node")));
    let trials = changing.into_iter().map(async |(node, template)| {
        match wait::to_its_end(session, &trial(spec, node, template)).await {
            Err(failure) if failure.refusal() == Some(Refusal::OverQuota) => Ok(()),
            ended => ended?.map_err(|words| Failure::from(Problem::new(words))),
        }
    });
    try_join_all(trials).await.map(drop)
}

/// A pod like a replica that has no claims, and ends at once.
fn trial(spec: &SeedSpec, node: &str, mut template: PodTemplateSpec) -> Pod {
    template
        .metadata
        .get_or_insert_default()
        .labels
        .get_or_insert_default()
        .extend(spec.seed.labels(Component::Helper));
    let pod = template.spec.get_or_insert_default();
    (pod.node_name, pod.restart_policy, pod.affinity) = (Some(node.into()), Some("Never".into()), None);
    pod.volumes.get_or_insert_default().retain(|volume| volume.persistent_volume_claim.is_none());
    let volumes = Vec::from_iter(pod.volumes.iter().flatten().map(|volume| volume.name.clone()));
    for container in &mut pod.containers {
        container.volume_mounts.get_or_insert_default().retain(|mount| volumes.contains(&mount.name));
        (container.args, container.readiness_probe, container.startup_probe) =
            (Some(vec!["--version".into()]), None, None);
    }
    short_lived::pod(ObjectSettings::of(spec), "helper", template)
}

/// Returns once no pod of the StatefulSet `name` has an older template, but for those on dead nodes. Its controller alone
/// would wait for ever behind a pod that is not ready. Unless the seed `has_images`, no pod is worth waiting for.
pub async fn restart(session: &Session, name: &str, has_images: bool) -> Result<()> {
    let Session { api, seed, events, .. } = session;
    let observed = async || {
        let Some(set) = api.get::<StatefulSet>(name).await.doing("read the seed's StatefulSet")? else {
            return Ok(Some(None));
        };
        Ok(set
            .status
            .filter(|status| status.observed_generation >= set.metadata.generation)
            .map(|status| status.update_revision))
    };
    let unseen =
        Problem::new(format!("Kubernetes has not taken up the StatefulSet {name}; is the controller manager running?"));
    let Some(newest) = wait::polling(session, observed).await?.ok_or(unseen)? else { return Ok(()) };

    let mut outdated = api
        .list::<Pod>(&Filter::labels(format!("{},{GROUP}={name}", seed.selector())))
        .await
        .doing("list the seed's pods")?;
    outdated.retain(|pod| pod.metadata.label("controller-revision-hash") != Some(&newest) && !session.is_stranded(pod));
    // The controller goes down from the highest ordinal, and the two of us must never stop different pods.
    let takes_pulls = |pod: &Pod| has_images && pod.condition("Ready").is_some_and(|ready| ready.status == "True");
    outdated.sort_by_key(|pod| (takes_pulls(pod), Reverse((pod.name().len(), pod.name().to_owned()))));
    if outdated.iter().any(takes_pulls) {
        events.step("Restarting the replicas");
    }
    let size = api.get::<StatefulSet>(name).await.doing("read the seed's StatefulSet")?.and_then(|set| set.spec);
    let ordinals = size.map_or(0..0, |spec| {
        let start = spec.ordinals.and_then(|own| own.start).unwrap_or(0);
        start..start + spec.replicas.unwrap_or(1)
    });
    for old in &outdated {
        session.stop(old).await?;
        if takes_pulls(old) && ordinals.clone().any(|ordinal| old.name() == format!("{name}-{ordinal}")) {
            let is_successor = |pod: &Pod| pod.name() == old.name() && pod.metadata.uid != old.metadata.uid;
            let is_back = |pods: &[&Pod]| pods.iter().any(|pod| pod.is_ready()).then_some(());
            let back = wait::pods(
                session,
                &[name.into()],
                old.revision().unwrap_or_default(),
                is_successor,
                Needs::All,
                is_back,
            )
            .await;
            back.map_err(|failure| Failure { node: failure.node.clone().or(old.node().map(String::from)), ..failure })?;
        }
    }
    Ok(())
}

/// For an undo, once the StatefulSets that were `changed` are as `old` has them again.
pub async fn go_back(session: &Session, old: &SeedSpec, changed: &[Key]) -> Result<()> {
    if session.log.has_rebound_claims() && old.folders().is_some() {
        bind::bind(session, old).await?;
    }
    for set in changed {
        restart(session, &set.name, true).await?;
    }
    Ok(())
}
