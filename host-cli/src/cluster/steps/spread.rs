//! Passes a stream's images from one replica to the others. Each that has them feeds one more, so their number doubles.

use super::stream::{Delivery, Stream};
use crate::cluster::k8s::PodState;
use crate::cluster::model::{OwnPod, Result, SeedSpec};
use crate::problem::count;
use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::Pod;
use std::collections::{BTreeSet, VecDeque};

/// Each holds a connection through the API server.
const MOST_AT_ONCE: usize = 128;

/// Stages the images on the pods that serve the old ones. It fails unless all get them.
pub async fn stage<'a>(
    delivery: Delivery<'a>,
    spec: &SeedSpec,
    first: &Pod,
    others: Vec<Pod>,
) -> Result<Vec<Stream<'a>>> {
    pass_on(delivery, spec, first, others, false).await.into_iter().collect()
}

/// Has new pods serve the images, and gives those that do. One that cannot is deleted, with a warning: it may count as
/// ready while empty, whereas its successor is ready only once it has filled itself.
pub async fn serve(delivery: Delivery<'_>, spec: &SeedSpec, first: &Pod, others: Vec<Pod>) -> Result<Vec<Pod>> {
    let mut full: Vec<Pod> = Vec::new();
    for outcome in pass_on(delivery, spec, first, others.clone(), true).await {
        match outcome {
            Ok(stream) => full.push(stream.pod),
            Err(failure) => delivery.session.events.warning(failure.problem.to_string()),
        }
    }
    let filled = BTreeSet::from_iter(full.iter().map(|pod| pod.name()));
    for pod in others.iter().filter(|pod| !filled.contains(pod.name())) {
        delivery.session.discard(pod).await?;
    }
    Ok(full)
}

async fn pass_on<'a>(
    delivery: Delivery<'a>,
    spec: &SeedSpec,
    first: &Pod,
    mut waiting: Vec<Pod>,
    serves: bool,
) -> Vec<Result<Stream<'a>>> {
    if !waiting.is_empty() {
        delivery.session.events.step(format!("Copying to {}", count(waiting.len(), "more replica")));
    }
    // A pinned pod listens only once it serves something.
    let feeder = |pod: &Pod| pod.address(spec.pod_port()).filter(|_| serves || !spec.is_pinned() || pod.is_ready());
    let (mut idle, mut under_way, mut outcomes) =
        (VecDeque::from([feeder(first)]), FuturesUnordered::new(), Vec::new());
    loop {
        while under_way.len() < MOST_AT_ONCE
            && !idle.is_empty()
            && let Some(pod) = waiting.pop()
        {
            let peer = idle.pop_front().flatten();
            under_way.push(async move {
                let (node, mut stream) = (pod.node().map(String::from), Stream::new(delivery, pod, peer));
                let outcome = if serves { stream.serve().await } else { stream.stage().await };
                (peer, outcome.map(|()| stream).map_err(|failure| failure.on(node).about("a replica cannot be filled")))
            });
        }
        let Some((peer, outcome)) = under_way.next().await else { return outcomes };
        // The new one goes first, so that the one that has sent the most gets a rest where not all are needed.
        idle.extend(outcome.iter().map(|stream| feeder(&stream.pod)).chain([peer]));
        outcomes.push(outcome);
    }
}
