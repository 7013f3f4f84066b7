//! Makes a node pull images, by a short-lived pod, and reads from the pod how that went.

use super::api::{Api, Object, Watch};
use super::apply::Changes;
use super::diagnose::KUBELET_PATIENCE;
use super::survey::pods::PodFacts;
use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use std::time::Duration;
use tokio::time::Instant;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pull {
    /// With the image ID, where the node has reported one.
    Done(Option<String>),
    /// With the runtime's whole message.
    Failed(String),
    /// The node never got as far as pulling, so nothing is known of the seed.
    NotTried(String),
}

/// Runs `pod` until each container's pull has ended, and deletes it. Also gives the node that it was on.
pub async fn run(
    api: &Api,
    changes: &Changes,
    pod: &Object,
    patience: Duration,
) -> Result<(Vec<Pull>, Option<String>)> {
    let _turn = changes.launch(pod).await?;
    let names: Vec<&str> = pod.body["spec"]["containers"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|container| container["name"].as_str())
        .collect();
    let has_ended = |pod: &Pod| names.iter().all(|name| outcome(pod, name).is_some());
    let (start, first_patience) = (Instant::now(), patience.min(KUBELET_PATIENCE));
    let mut watch = api.watch_named::<Pod>(&pod.key.name);
    let watching = async {
        let is_taken =
            |watch: &Watch<Pod>| watch.objects().any(|pod| pod.is_acknowledged() || has_ended(pod)).then_some(());
        match watch.until(start + first_patience, is_taken).await? {
            Some(()) => watch.until(start + patience, |watch| watch.objects().all(has_ended).then_some(())).await,
            None => Ok(None),
        }
    };
    watching.await.context("cannot watch the pods")?;
    changes.discard(&pod.key).await?;

    let (last, within) = (watch.objects().next(), humantime::format_duration);
    let unfinished = match last {
        None => Pull::NotTried("its pod was deleted".into()),
        Some(pod) if pod.is_acknowledged() => Pull::Failed(format!("the pull did not end within {}", within(patience))),
        Some(pod) if pod.node().is_none() => {
            Pull::NotTried(format!("its pod was not scheduled within {}", within(first_patience)))
        }
        Some(_) => Pull::NotTried(format!("its kubelet did not answer within {}", within(first_patience))),
    };
    let pulls = names.iter().map(|name| last.and_then(|pod| outcome(pod, name)).unwrap_or(unfinished.clone()));
    Ok((pulls.collect(), last.and_then(|pod| pod.node()).map(String::from)))
}

fn outcome(pod: &Pod, container: &str) -> Option<Pull> {
    let status = pod.status.as_ref()?;
    let own = status.container_statuses.iter().flatten().find(|own| own.name == container);
    own.and_then(outcome_of_container).or_else(|| {
        let refusal = format!("the kubelet refused the pod: {}", status.message.as_deref().unwrap_or_default());
        (pod.phase() == Some("Failed")).then_some(Pull::NotTried(refusal))
    })
}

fn outcome_of_container(container: &ContainerStatus) -> Option<Pull> {
    if !container.image_id.is_empty() {
        return Some(Pull::Done(Some(container.image_id.clone())));
    }
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    match waiting.reason.as_deref()? {
        "ErrImagePull"
        | "ImagePullBackOff"
        | "RegistryUnavailable"
        | "InvalidImageName"
        | "SignatureValidationFailed" => Some(Pull::Failed(waiting.message.clone().unwrap_or_default())),
        // The kubelet gets to these only after the pull.
        "CreateContainerError" | "CreateContainerConfigError" | "RunContainerError" => Some(Pull::Done(None)),
        _ => None,
    }
}
