//! Makes a node pull an image, by a short-lived pod, and reads from the pod how that went.

use super::api::{Api, Object};
use super::apply::Changes;
use super::survey::pods::PodFacts;
use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use std::time::Duration;
use tokio::time::Instant;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pull {
    /// With the image ID, where the node has reported one.
    Done(Option<String>),
    Failed(String),
    /// The node never got as far as pulling, so nothing is known of the seed.
    NotTried(String),
}

/// Runs `pod` until its pull has ended, and deletes it. Also gives the node that it was on.
pub async fn run(api: &Api, changes: &Changes, pod: &Object, patience: Duration) -> Result<(Pull, Option<String>)> {
    changes.ensure(pod).await?;
    let mut watch = api.watch::<Pod>("", &format!("metadata.name={}", pod.key.name));
    let ended = watch
        .until(Instant::now() + patience, |watch| watch.objects().find_map(outcome))
        .await
        .context("cannot watch the pods")?;
    changes.discard(&pod.key).await?;

    let last = watch.objects().next();
    let within = humantime::format_duration(patience);
    let timed_out = || match last {
        Some(pod) if pod.container().is_some() => Pull::Failed(format!("the pull did not end within {within}")),
        Some(pod) if pod.node().is_none() => Pull::NotTried(format!("its pod was not scheduled within {within}")),
        _ => Pull::NotTried(format!("its kubelet did not answer within {within}")),
    };
    Ok((ended.unwrap_or_else(timed_out), last.and_then(|pod| pod.node()).map(String::from)))
}

fn outcome(pod: &Pod) -> Option<Pull> {
    let status = pod.status.as_ref()?;
    if let Some(id) = pod.container().map(|container| &container.image_id).filter(|id| !id.is_empty()) {
        return Some(Pull::Done(Some(id.clone())));
    }
    match pod.waiting() {
        Some((
            "ErrImagePull"
            | "ImagePullBackOff"
            | "RegistryUnavailable"
            | "InvalidImageName"
            | "SignatureValidationFailed",
            message,
        )) => Some(Pull::Failed(cause(message).into())),
        // The kubelet gets to these only after the pull.
        Some(("CreateContainerError" | "CreateContainerConfigError" | "RunContainerError", _)) => {
            Some(Pull::Done(None))
        }
        _ if pod.phase() == Some("Failed") => Some(Pull::NotTried(format!(
            "the kubelet refused the pod: {}",
            status.message.as_deref().unwrap_or_default()
        ))),
        _ => None,
    }
}

/// containerd repeats the image's name three times before it says what went wrong.
fn cause(message: &str) -> &str {
    message.rsplit_once("\": ").map_or(message, |(_, cause)| cause)
}
