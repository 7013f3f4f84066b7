//! Starts the seed's pod beside the old one, and waits for it.

use super::wait;
use crate::cluster::k8s::PodState;
use crate::cluster::model::options::Via;
use crate::cluster::model::{Component, Failure, OwnPod, Result, Running, SeedSpec, record};
use crate::cluster::objects::{Objects, sendable};
use crate::cluster::session::Session;
use crate::problem::Problem;
use k8s_openapi::api::core::v1::Pod;

/// Gives the pod once it is ready or, if it is to take a stream, once it runs.
pub async fn start(session: &Session, spec: &SeedSpec, objects: &Objects, running: &Running) -> Result<Pod> {
    let (revision, is_stream) = (objects.revision(), spec.via == Via::Stream);
    let deployment = record::provisional(objects.deployment.clone(), running.finished());
    let is_new = session.log.apply(&sendable(spec, &deployment)).await.map_err(Failure::of_exposure)?;
    if is_new && !running.has_pod_of(revision) {
        let place = spec.placement.preferred.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        session.events.step(format!("Starting the seed{place} in {}", spec.placement.carrier));
    }
    // A kubelet backs off for up to two minutes from a pod whose chunks were missing, so a new pod is quicker.
    let has_waited = |pod: &&Pod| !is_stream && pod.revision() == Some(revision) && pod.phase() == Some("Pending");
    for pod in running.pods_of(Component::Registry).filter(has_waited) {
        session.discard(pod).await?;
    }
    let is_there = |pod: &&&Pod| if is_stream { pod.is_running() } else { pod.is_ready() };
    wait::pods(
        session,
        &spec.seed.name,
        revision,
        |_| true,
        |pods| pods.iter().find(is_there).map(|pod| (*pod).clone()),
    )
    .await
}

/// Waits for this very pod, since another of its template would not have what was streamed to it.
pub async fn ready(session: &Session, pod: &Pod) -> Result<()> {
    let verdict = |pods: &[&Pod]| match pods.first() {
        None => Some(Err(Problem::new(format!("the seed's pod {} was deleted during this run", pod.name())).into())),
        Some(now) => now.is_ready().then_some(Ok(())),
    };
    let is_it = |other: &Pod| other.metadata.uid == pod.metadata.uid;
    wait::pods(session, &session.seed.name, pod.revision().unwrap_or_default(), is_it, verdict).await?
}
