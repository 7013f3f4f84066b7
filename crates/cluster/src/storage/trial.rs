//! A replica on a volume stops before its successor starts. So a new template is tried first, on each node whose replica
//! takes pulls.

use super::objects;
use crate::model::{Component, Observed, OwnPod, Purpose, Result, Running, SeedSpec};
use crate::pods::{ObjectSettings, short_lived};
use crate::run::{Session, wait};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec, Volume};
use ociseed_base::{Problem, count};
use ociseed_kube::{Metadata, Object, PodState, Refusal};

/// `old` and `new` are the seed's workloads, with the same volumes.
pub async fn try_out(
    session: &Session,
    spec: &SeedSpec,
    observed: &Observed,
    old: &[Object],
    new: &[Object],
) -> Result<()> {
    let mut restarts = restarts(spec, &observed.running, old, new);
    // A replica on a claim leaves a node that its new template rules out.
    if spec.storage.claims().is_some() {
        let placement = &spec.placement;
        restarts.retain(|(name, _)| {
            let is_allowed = observed.node(name).is_none_or(|node| placement.allowed.includes(node));
            is_allowed && !placement.avoided.iter().any(|avoided| avoided == name)
        });
    }
    let Some((first_node, _)) = restarts.first() else { return Ok(()) };

    let is_cordoned = |node: &str| observed.node(node).is_some_and(|node| node.is_cordoned);
    let would_not_come_back =
        |pod: &Pod| restarts.iter().any(|(node, _)| pod.node() == Some(node) && is_cordoned(node));
    if spec.storage.folders().is_some() && observed.running.serving().all(would_not_come_back) {
        let message = format!(
            "this restarts the seed's last full replica, which cannot start again while {first_node} is cordoned"
        );
        let uncordon = spec.seed.kubectl(&format!("uncordon {first_node}"));
        return Err(Problem::new(message).hint(format!("run {uncordon} first")).into());
    }
    if !observed.rights.allow(Purpose::Probe) {
        return Ok(());
    }
    session.events.step(format!("Trying the new settings on {}", count(restarts.len(), "node")));
    try_join_all(restarts.into_iter().map(|(node, template)| run_trial(session, trial_pod(spec, node, template))))
        .await?;
    Ok(())
}

/// The nodes whose replicas take pulls and are to be restarted, each with its new template.
fn restarts<'a>(
    spec: &SeedSpec,
    running: &'a Running,
    old: &[Object],
    new: &[Object],
) -> Vec<(&'a str, PodTemplateSpec)> {
    let template_of = |sets: &[Object], name: &str| sets.iter().find(|set| set.metadata.name() == name)?.template();
    let mut restarts = Vec::new();
    for slot in objects::slots(spec) {
        let has_the_volume = |pod: &&Pod| match slot.node() {
            Some(node) => pod.node() == Some(node),
            None => pod.name() == slot.pod_name(),
        };
        if let Some(pod) = running.serving().find(has_the_volume)
            && let Some(node) = pod.node()
            && let Some(template) = template_of(new, &slot.set)
            && (pod.name() != slot.pod_name() || template_of(old, &slot.set).as_ref() != Some(&template))
        {
            restarts.push((node, template));
        }
    }
    restarts
}

async fn run_trial(session: &Session, pod: Pod) -> Result<()> {
    match wait::to_its_end(session, &pod).await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(fatal)) => Err(Problem::new(fatal.message).into()),
        // The new replica takes the room of the old one, so it needs none beside that.
        Err(failure) if failure.refusal() == Some(Refusal::OverQuota) => Ok(()),
        Err(failure) => Err(failure),
    }
}

/// A pod like a replica that has no claims, and ends at once.
fn trial_pod(spec: &SeedSpec, node: &str, mut template: PodTemplateSpec) -> Pod {
    let labels = template.metadata.get_or_insert_default().labels.get_or_insert_default();
    labels.extend(spec.seed.labels(Component::Helper));
    let pod = template.spec.get_or_insert_default();
    pod.node_name = Some(node.into());
    pod.restart_policy = Some("Never".into());
    pod.affinity = None;
    let volumes = pod.volumes.get_or_insert_default();
    volumes.retain(|volume| volume.persistent_volume_claim.is_none());
    for container in &mut pod.containers {
        // The agent needs a folder to run from.
        for mount in container.volume_mounts.iter().flatten() {
            if volumes.iter().all(|volume| volume.name != mount.name) {
                volumes.push(Volume {
                    name: mount.name.clone(),
                    empty_dir: Some(Default::default()),
                    ..Default::default()
                });
            }
        }
        container.args = Some(vec!["--version".into()]);
        container.readiness_probe = None;
        container.startup_probe = None;
    }
    short_lived::pod(ObjectSettings::of(spec), "helper", template)
}
