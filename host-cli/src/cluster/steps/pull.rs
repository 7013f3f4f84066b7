//! Makes a node pull images, by a short-lived pod, and reads from the pod how that went.

use crate::cluster::api::{Filter, Watch};
use crate::cluster::k8s::{PodState, Refusal};
use crate::cluster::model::{Fault, OwnPod, Result, SeedSpec};
use crate::cluster::objects::short_lived::{self, Target};
use crate::cluster::plan::diagnose::{self, KUBELET_PATIENCE, Pull, PullError};
use crate::cluster::session::Session;
use crate::cluster::survey::Doing;
use k8s_openapi::api::core::v1::Pod;
use std::time::Duration;
use tokio::time::Instant;

/// How long pulls may fail, since kube-proxy needs a moment to route.
pub const ROUTING_PATIENCE: Duration = Duration::from_secs(6);

/// Runs `pod` until each container's pull has ended, and deletes it. Also gives the node that it was on.
pub async fn run(session: &Session, pod: &Pod, patience: Duration) -> Result<(Vec<Pull>, Option<String>)> {
    let _turn = session.launch(pod).await?;
    let names =
        Vec::from_iter(pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| container.name.as_str()));
    let has_ended = |pod: &Pod| names.iter().all(|name| diagnose::pull(pod, name).is_some());
    let first_patience = KUBELET_PATIENCE.min(session.timeout);
    let mut watch = Watch::<Pod>::new(&session.api, &Filter::named(pod.name()));
    let watching = async {
        let is_taken =
            |watch: &Watch<Pod>| watch.objects().all(|pod| pod.is_acknowledged() || has_ended(pod)).then_some(());
        match watch.until(Instant::now() + first_patience, is_taken).await? {
            Some(()) => {
                watch.until(Instant::now() + patience, |watch| watch.objects().all(has_ended).then_some(())).await
            }
            None => Ok(None),
        }
    };
    watching.await.doing("watch the pods")?;
    session.discard(pod).await?;

    let (last, within) = (watch.objects().next(), humantime::format_duration);
    let unfinished = match last.map(|pod| (pod, pod.node())) {
        None => Pull::NotTried("its pod was deleted".into()),
        Some((pod, _)) if pod.is_acknowledged() || has_ended(pod) => Pull::Failed(PullError {
            cause: format!("the pull did not end within {}", within(patience)),
            loopback_ports: None,
        }),
        Some((_, None)) => Pull::NotTried(format!("its pod was not scheduled within {}", within(first_patience))),
        Some((_, Some(node))) => {
            session.mark_dead(node);
            Pull::NotTried(format!("its kubelet did not answer within {}", within(first_patience)))
        }
    };
    let pulls = names.iter().map(|name| last.and_then(|pod| diagnose::pull(pod, name)).unwrap_or(unfinished.clone()));
    Ok((pulls.collect(), last.and_then(|pod| pod.node()).map(String::from)))
}

/// Pulls in the order given, and runs nothing of the images. Where admission refuses the pod, it tries others that do
/// the same work.
pub async fn images(
    session: &Session,
    spec: &SeedSpec,
    target: Target<'_>,
    names: &[&str],
    patience: Duration,
) -> Result<Vec<Pull>> {
    let refusal = |outcome: &Result<Vec<Pull>>| match outcome.as_ref().map_err(|failure| &failure.fault) {
        Err(Fault::Refused(refusal)) => Some(*refusal),
        _ => None,
    };
    let try_pod =
        async |asks_nothing| Ok(run(session, &short_lived::pull(spec, names, target, asks_nothing), patience).await?.0);
    let mut outcome = try_pod(true).await;
    if refusal(&outcome).is_some_and(|refusal| refusal != Refusal::OverQuota) {
        // A LimitRange or a policy may demand requests.
        outcome = try_pod(false).await;
    }
    if refusal(&outcome).is_none() || names.len() < 2 {
        return outcome;
    }
    let mut pulls = Vec::new();
    for half in names.chunks(names.len().div_ceil(2)) {
        pulls.extend(Box::pin(images(session, spec, target, half, patience)).await?);
    }
    Ok(pulls)
}
