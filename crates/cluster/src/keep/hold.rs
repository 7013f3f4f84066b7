//! Starts the pods that hold the images on each node.

use super::objects;
use crate::mirror;
use crate::model::{Inputs, REVISION, Result, SeedSpec};
use crate::pods::{ObjectSettings, short_lived};
use crate::run::{self, Needs, Session, wait};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use ociseed_base::count;
use ociseed_images::Summary;
use ociseed_kube::{Cause, Metadata, Object, PodState};
use ociseed_node::Injectors;
use serde::de::IgnoredAny;

/// Does nothing for a spec that keeps nothing. Returns once every live node that is meant holds every image.
pub async fn start(
    session: &Session,
    injectors: &Injectors,
    spec: &SeedSpec,
    inputs: &Inputs,
    images: &[Summary],
) -> Result<()> {
    let Some(keep) = &spec.keep else { return Ok(()) };
    let images = mirror::with_pull_names(images, spec);
    run::upload_injectors(session, injectors, ObjectSettings::of(spec), keep.pods.keys().copied()).await?;
    let mut all = objects::keepers(spec, keep, &images, true);
    if let Some((_, sample)) = all.first()
        && let Err(refusal) = session
            .api
            .dry_run::<IgnoredAny>(Object::from(&short_lived::pod(
                ObjectSettings::of(spec),
                "rehearsal",
                template(sample),
            )))
            .await
        && matches!(refusal.cause, Cause::Refused(_))
        && spec.settings.policy.priority_class.is_none()
    {
        session.events.warning(format!(
            "the pods that keep the images cannot be critical, so a kubelet may evict them: {refusal}"
        ));
        all = objects::keepers(spec, keep, &images, false);
    }
    for (_, daemon_set) in &all {
        session.log.apply(&Object::from(daemon_set)).await?;
    }

    let is_meant = |name: &str| !session.is_dead(name);
    let nodes = inputs
        .facts
        .known_nodes()
        .iter()
        .filter(|node| node.is_alive_linux() && keep.nodes.includes(node) && is_meant(&node.name));
    session.events.step(format!("Keeping {} on the nodes", count(images.len(), "image")));
    for (arch, daemon_set) in &all {
        let needed = match &inputs.facts.nodes {
            Some(_) => nodes.clone().filter(|node| node.arch == arch.name()).count(),
            None => keep.nodes.names.len() * usize::from(*arch == spec.placement.arch),
        };
        let (metadata, makers) =
            (template(daemon_set).metadata.unwrap_or_default(), [daemon_set.metadata.name().into()]);
        let is_done = |pods: &[&Pod]| (pods.iter().filter(|pod| pod.is_ready()).count() >= needed).then_some(());
        let matters = |pod: &Pod| pod.node().is_none_or(is_meant);
        let held =
            wait::pods(session, &makers, metadata.label(REVISION).unwrap_or_default(), matters, Needs::All, is_done);
        held.await.map_err(|failure| failure.about("the images cannot be kept"))?;
    }
    Ok(())
}

fn template(daemon_set: &DaemonSet) -> PodTemplateSpec {
    daemon_set.spec.clone().unwrap_or_default().template
}
