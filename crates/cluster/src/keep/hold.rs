//! Starts the pods that hold the images on each node.

use super::objects::{self, Priority};
use crate::model::{Keep, Node, REVISION, Result, SeedSpec};
use crate::pods::{ObjectSettings, short_lived};
use crate::run::{self, Session, wait};
use crate::{mirror, survey};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use ociseed_base::{Problem, count};
use ociseed_images::Summary;
use ociseed_kube::{ApiError, Cause, Metadata, Object, PodState};
use serde::de::IgnoredAny;

pub async fn served_images(session: &Session, spec: &SeedSpec) -> Result<Vec<Summary>> {
    let running = survey::running(&session.api, &session.seed).await?;
    for pod in running.serving() {
        if let Ok(served) = survey::ask(&session.api, pod, spec, session.timeout).await {
            return Ok(served.images);
        }
    }
    Err(Problem::new("the images cannot be kept, since the seed does not tell which it has").into())
}

/// Returns once every live node that is meant holds every image.
/// `nodes` is `None` if we may not list them.
pub async fn start(
    session: &Session,
    spec: &SeedSpec,
    keep: &Keep,
    nodes: Option<&[Node]>,
    images: &[Summary],
) -> Result<()> {
    let images = mirror::with_pull_names(images, spec);
    run::upload_injectors(session, ObjectSettings::of(spec), keep.pods.keys().copied()).await?;
    let mut keepers = objects::keepers(spec, keep, &images, Priority::Critical);
    if let Some((_, sample)) = keepers.first()
        && spec.settings.policy.priority_class.is_none()
        && let Some(refusal) = refusal_of(session, spec, sample).await
    {
        let warning =
            format!("the pods that keep the images cannot be critical, so a kubelet may evict them: {refusal}");
        session.events.warning(warning);
        keepers = objects::keepers(spec, keep, &images, Priority::Usual);
    }
    for (_, daemon_set) in &keepers {
        session.log.apply(&Object::from(daemon_set)).await?;
    }

    session.events.step(format!("Keeping {} on the nodes", count(images.len(), "image")));
    for (arch, daemon_set) in &keepers {
        let is_expected = |node: &&Node| {
            node.arch == arch.name()
                && node.is_alive_linux()
                && keep.nodes.includes(node)
                && !session.is_dead(&node.name)
        };
        let needed = match nodes {
            Some(nodes) => nodes.iter().filter(is_expected).count(),
            None if *arch == spec.placement.arch => keep.nodes.names.len(),
            None => 0,
        };
        let metadata = template(daemon_set).metadata.unwrap_or_default();
        let revision = metadata.label(REVISION).unwrap_or_default();
        let matters = |pod: &Pod| pod.node().is_none_or(|node| !session.is_dead(node));
        let makers = [daemon_set.metadata.name().into()];
        let expected = nodes.unwrap_or_default().iter().filter(is_expected).map(|node| node.name.clone()).collect();
        let ready = wait::until_ready(session, &makers, revision, matters, needed);
        let outcome = wait::while_nodes_stay(session, &expected, ready).await;
        outcome.map_err(|failure| failure.about("the images cannot be kept"))?;
    }
    Ok(())
}

/// What admission has against a pod of `daemon_set`.
async fn refusal_of(session: &Session, spec: &SeedSpec, daemon_set: &DaemonSet) -> Option<ApiError> {
    let pod = short_lived::pod(ObjectSettings::of(spec), "rehearsal", template(daemon_set));
    let error = session.api.dry_run::<IgnoredAny>(Object::from(&pod)).await.err()?;
    matches!(error.cause, Cause::Refused(_)).then_some(error)
}

fn template(daemon_set: &DaemonSet) -> PodTemplateSpec {
    daemon_set.spec.clone().unwrap_or_default().template
}
