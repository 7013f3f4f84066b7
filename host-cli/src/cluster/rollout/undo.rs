//! Takes back what a load, or a failed or interrupted run, did, and says what it could not.

use super::{Request, Rollout};
use crate::cluster::api::{Key, Kind};
use crate::cluster::apply::wait;
use crate::cluster::mirror;
use crate::cluster::seed::Component;
use crate::cluster::survey::pods::PodFacts;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use tokio::time::Instant;

impl Rollout<'_> {
    /// Gives the removals that failed.
    pub(super) async fn undo(&self, has_failed: bool) -> Vec<String> {
        let Request { api, options, events, .. } = *self.request;
        if !self.lock.is_held() {
            return Vec::new();
        }
        if options.keep_on_failure && has_failed {
            events.warning(format!("what this run made is kept; {} removes it", options.seed.command("down")));
            return Vec::new();
        }
        if self.mirroring.has_touched_nodes {
            // The relays hold the mirror's port, so they go only when no node points at it.
            match self.writers().set(self.found.mirror.as_ref()).await {
                Ok(outcome) if outcome.unrestored.is_empty() => {}
                Ok(outcome) => {
                    return mirror::by_node("the registry files were not restored", &outcome.unrestored).lines();
                }
                Err(cause) => return vec![format!("the nodes' registry files were not restored: {cause:#}")],
            }
        }
        events.step("Removing what this run made");
        let before = &self.changes.before.objects;
        let mut failures = self.changes.restore().await;
        let restored = self.await_old_seed().await;
        failures.extend(self.changes.sweep(|key| before.contains_key(key)).await);

        let is_doomed = |pod: &Pod| match pod.metadata.owner_references.iter().flatten().next() {
            Some(owner) if owner.kind == "DaemonSet" => !before.contains_key(&Key::new(Kind::DaemonSet, &owner.name)),
            Some(_) => pod.revision() != restored.as_deref(),
            None => false,
        };
        if failures.is_empty() {
            failures.extend(
                wait::until_gone(api, &options.seed.selector(), is_doomed, &self.dead_nodes())
                    .await
                    .err()
                    .map(|cause| format!("{cause:#}")),
            );
        }
        failures
    }

    /// Gives the revision of the seed that was put back, once it serves again, if it did before.
    async fn await_old_seed(&self) -> Option<String> {
        let Request { api, options, events, .. } = *self.request;
        let key = Key::new(Kind::Deployment, &options.seed.name);
        self.changes.before.objects.get(&key)?;
        let deployment: Deployment = api.get(&key).await.ok()??;
        let revision = deployment.spec?.template.metadata?.labels?.remove(crate::cluster::seed::REVISION)?;
        if self.found.pods.iter().any(PodFacts::is_ready) {
            let mut watch = api.watch::<Pod>(&options.seed.selector_of(Component::Registry), "");
            let serves = |pod: &Pod| pod.is_ready() && pod.revision() == Some(&revision);
            let patience = options.timeout.min(std::time::Duration::from_secs(30));
            match watch.until(Instant::now() + patience, |watch| watch.objects().any(serves).then_some(())).await {
                Ok(Some(())) if self.request.load.is_some() => {}
                Ok(Some(())) => events.note("The old seed goes on serving"),
                _ => events.warning(format!(
                    "the old seed is back, but not ready; {} says why",
                    options.seed.command("status")
                )),
            }
        }
        Some(revision)
    }
}
