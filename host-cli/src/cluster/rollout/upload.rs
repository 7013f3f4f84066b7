//! Uploads the injector and the chunks, and lets the seed's pod set out while the last chunks are under way.

use super::Rollout;
use crate::cluster::api::{Key, Kind, Object};
use crate::cluster::apply::PARALLEL;
use crate::cluster::plan::registry::revision;
use crate::cluster::seed::REVISION;
use crate::cluster::survey::pods::PodFacts;
use crate::injectors::Arch;
use crate::problem::count;
use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// About the time from sending a Deployment to a busy API server until a kubelet reads its pod's chunks.
const HEAD_START: Duration = Duration::from_millis(500);
/// A kubelet that misses a chunk tries again after half a second, and doubles that up to two minutes.
/// Past this, a new pod is quicker than the one that has waited.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

impl Rollout<'_> {
    pub(super) async fn upload_injector(&mut self, arch: Arch) -> Result<()> {
        let injector = self.planner.injector(arch)?;
        if self.wanted.insert(injector.key.clone()) {
            while let Err(error) = self.changes.ensure(&injector).await {
                self.shrink_requests(error)?;
            }
        }
        Ok(())
    }

    /// Sends the chunks that the cluster lacks, and towards their end `deployment`, which mounts them.
    /// Gives false if that is still to be sent.
    pub(super) async fn upload_chunks(&self, chunks: &[Object], deployment: &Object) -> Result<bool> {
        let lacking: Vec<&Object> = chunks.iter().filter(|chunk| !self.changes.exists(&chunk.key)).collect();
        let Some(first) = lacking.first() else { return Ok(false) };
        let (events, total) = (self.request.events, lacking.iter().map(|chunk| chunk.file_size()).sum());
        events.transfer(format!("Uploading {}", count(lacking.len(), &format!("{:?}", first.key.kind))), total);

        let (started, nearly_done) = (Instant::now(), Notify::new());
        let upload = async {
            let send = |chunk| async move { self.changes.ensure(chunk).await.map(|_| chunk.file_size()) };
            let mut sizes = stream::iter(lacking.iter().copied().map(send)).buffer_unordered(PARALLEL);
            let mut sent = 0;
            while let Some(size) = sizes.try_next().await? {
                events.advanced(size);
                sent += size;
                if is_nearly_done(sent, total, started.elapsed()) {
                    nearly_done.notify_one();
                }
            }
            anyhow::Ok(Instant::now())
        };
        let head_start = async {
            nearly_done.notified().await;
            // After a failure the caller sends it again, and tells a refusal from a fault.
            Ok((Instant::now(), self.changes.ensure(deployment).await.is_ok()))
        };
        let (complete_at, (sent_at, is_sent)) = tokio::try_join!(upload, head_start)?;
        if self.had_pod_of(deployment) || complete_at.saturating_duration_since(sent_at) > LONGEST_WAIT {
            self.replace_waiting_pods(deployment).await?;
        }
        Ok(is_sent)
    }

    /// Their ReplicaSet makes new ones. A pod that has started keeps its chunks, and stays.
    async fn replace_waiting_pods(&self, deployment: &Object) -> Result<()> {
        let (api, seed) = (self.request.api, &self.request.options.seed);
        let labels = format!("{},{REVISION}={}", seed.selector(), revision(deployment));
        let pods: Vec<Pod> = api.list(Kind::Pod, &labels).await.context("cannot list the pods")?;
        for pod in pods.iter().filter(|pod| pod.phase() == Some("Pending")) {
            let key = Key::new(Kind::Pod, pod.name());
            api.delete(&key, pod.metadata.uid.as_deref()).await.with_context(|| format!("cannot delete {key}"))?;
        }
        Ok(())
    }
}

/// Whether, at the pace so far, the rest arrives within the head start.
fn is_nearly_done(sent: u64, total: u64, elapsed: Duration) -> bool {
    u128::from(total.saturating_sub(sent)) * elapsed.as_micros() <= u128::from(sent) * HEAD_START.as_micros()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_head_start_follows_the_pace() {
        for (sent, total, millis, expected) in [
            (0, 20, 1, false),
            (10, 20, 500, true),
            (10, 20, 501, false),
            (19, 20, 9_000, true),
            (19, 20, 10_000, false),
            // However slow it was, the end of an upload sends the Deployment.
            (20, 20, u64::from(u32::MAX), true),
            (0, 0, 1, true),
        ] {
            assert_eq!(is_nearly_done(sent, total, Duration::from_millis(millis)), expected, "{sent} of {total}");
        }
    }
}
