//! Has the running replicas put their disks in order, without changing what they serve.

use super::allowance::Allowance;
use super::delivery::{Delivery, Goal, Stream};
use crate::model::{Failure, OwnPod, Result, SeedSpec};
use crate::run::Session;
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::Pod;
use ociseed_images::Images;
use ociseed_kube::PodState;
use std::time::Duration;

/// A replica that was copying for a failed run notices within ten seconds that nothing more is coming.
const DROP_PATIENCE: Duration = Duration::from_secs(20);

/// Gives each of `pods` every good blob that any of them has. They hash all their blobs first. Gives whether
/// the images are whole afterwards.
pub async fn fix_replicas(session: &Session, spec: &SeedSpec, pods: &[&Pod]) -> Result<bool> {
    let allowance = Allowance::new(&Images::default());
    let Ok(delivery) = Delivery::new(session, spec, &allowance) else { return Ok(true) };
    let look = async |pod: &&Pod| {
        let mut stream = Stream::new(&delivery, (*pod).clone());
        stream.reach(Goal::Greeted).await?;
        if stream.holdings.serving.as_ref() == Some(&delivery.index) {
            stream.checks = true;
            stream.reach(Goal::Staged).await?;
        }
        Ok::<_, Failure>(stream)
    };
    let mut streams = try_join_all(pods.iter().map(look)).await?;
    // One round gives the first all that the others have, and the next passes that on.
    for _ in 0..2 {
        for stream in streams.iter_mut().filter(|stream| stream.is_damaged) {
            let name = stream.pod.name().to_owned();
            let node = stream.pod.node().unwrap_or_default();
            session.events.detail(format!("the replica on {node} is damaged"));
            for other in pods.iter().filter(|pod| pod.name() != name) {
                if stream.is_damaged {
                    stream.hang_up();
                    stream.peer = other.address(spec.pod_port());
                    stream.reach(Goal::Staged).await?;
                }
            }
        }
    }
    Ok(streams.iter().all(|stream| !stream.is_damaged))
}

/// Has each of `pods` delete what a failed run has sent it. Gives what could not be done.
pub async fn drop_leftovers(session: &Session, spec: &SeedSpec, pods: &[&Pod]) -> Vec<String> {
    let allowance = Allowance::new(&Images::default());
    let Ok(delivery) = Delivery::new(session, spec, &allowance) else { return Vec::new() };
    let patience = DROP_PATIENCE.min(session.timeout);
    let outcomes = join_all(pods.iter().map(|pod| tokio::time::timeout(patience, serve_again(&delivery, pod)))).await;
    let mut failures = Vec::new();
    for (pod, outcome) in pods.iter().zip(outcomes) {
        if !matches!(outcome, Ok(Ok(()))) {
            failures
                .push(format!("the replica on {} may still have what this run sent", pod.node().unwrap_or_default()));
        }
    }
    failures
}

/// A replica that is told to serve an index deletes all that the index does not need.
async fn serve_again(delivery: &Delivery<'_>, pod: &Pod) -> Result<()> {
    let mut stream = Stream::new(delivery, pod.clone());
    stream.reach(Goal::Greeted).await?;
    let is_ahead = stream.holdings.generation > Some(delivery.generation);
    if stream.holdings.serving.as_ref() == Some(&delivery.index) && !is_ahead {
        stream.reach(Goal::Served).await?;
    }
    Ok(())
}
