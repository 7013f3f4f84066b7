//! Chooses how the seed's pod shows that it serves, and confirms what only a start hook vouches for.

use super::Rollout;
use crate::cluster::api::{ApiError, Object, Watch};
use crate::cluster::apply::wait::Failure;
use crate::cluster::plan::registry::{Cargo, POD_PORT, Readiness, revision};
use crate::cluster::preflight::permissions::Purpose;
use crate::cluster::record::Record;
use crate::cluster::survey::pods::PodFacts;
use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use std::time::Duration;
use tokio::time::Instant;

/// A kubelet corrects a false "ready" at its next look at the containers, and it looks once a second.
const STEADY: Duration = Duration::from_secs(4);

impl Rollout<'_> {
    /// Only a first pod gets the hook, since a Deployment ends the old pod on a "ready" that nobody has confirmed.
    pub(super) fn deployment(&self, record: &Record, cargo: Cargo) -> Result<Object> {
        let hooked = self.planner.deployment(record, cargo, Readiness::Hook)?;
        let mut old_pods = self.found.pods.iter().filter(|pod| !pod.is_terminating()).peekable();
        let takes_hook = match old_pods.peek() {
            None => self.missing.allows(Purpose::PortForward),
            Some(_) => old_pods.any(|pod| pod.revision() == Some(revision(&hooked))),
        };
        if takes_hook { Ok(hooked) } else { self.planner.deployment(record, cargo, Readiness::Probe) }
    }

    /// Waits for a pod of `deployment` that serves or, without `must_be_ready`, runs.
    pub(super) async fn ready_pod(&self, deployment: &Object, must_be_ready: bool) -> Result<Result<Pod, Failure>> {
        let is_there = |pod: &&&Pod| if must_be_ready { pod.is_ready() } else { pod.is_running() };
        let first = |pods: &[&Pod]| pods.iter().find(is_there).map(|pod| (*pod).clone());
        loop {
            match self.waiter().pods_of(deployment, first, |_| true).await? {
                Ok(pod) if pod.has_start_hook() && !self.is_confirmed(&pod).await? => {}
                outcome => return Ok(outcome),
            }
        }
    }

    /// Silence proves nothing: a proxy may refuse WebSockets, and a sandboxed runtime may not forward ports.
    async fn is_confirmed(&self, pod: &Pod) -> Result<bool> {
        let answer = self.request.api.get_from_pod(pod.name(), POD_PORT, "/v2/");
        tokio::select! {
            Ok(_) = answer, if self.missing.allows(Purpose::PortForward) => Ok(true),
            stays = self.stays_ready(pod) => stays.context("cannot watch the pods"),
        }
    }

    async fn stays_ready(&self, pod: &Pod) -> Result<bool, ApiError> {
        let restarts = |pod: &Pod| pod.container().map(|container| container.restart_count);
        let is_unchanged = |now: &Pod| now.is_ready() && restarts(now) == restarts(pod);
        let lapse = |watch: &Watch<Pod>| (!watch.objects().any(is_unchanged)).then_some(());
        let mut watch = self.request.api.watch_named::<Pod>(pod.name());
        let listed = watch.until(Instant::now() + self.request.options.timeout, |_| Some(())).await?;
        Ok(listed.is_some() && watch.until(Instant::now() + STEADY, lapse).await?.is_none())
    }
}
