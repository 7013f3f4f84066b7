//! What a run takes before it changes a seed, and gives back at its end: the namespace and the lock.

use super::{Request, Rollout};
use crate::cluster::apply::{Changes, namespace};
use crate::cluster::diagnose::refusal_in;
use crate::cluster::survey::{Inventory, NamespaceState};
use crate::problem::Problem;
use anyhow::Result;

/// Each is set before its request is sent, since an interrupt may come between the request and its answer.
#[derive(Default)]
pub struct Claim {
    makes_namespace: bool,
    has_asked_for_lock: bool,
}

impl Rollout<'_> {
    /// Makes the namespace, takes the lock and makes the account. A refusal joins the others that preflight finds.
    pub(super) async fn claim(&mut self) -> Result<Option<Problem>> {
        let Request { api, options, events, .. } = *self.request;
        let state = &self.facts.namespace;
        let claim = async {
            if matches!(state, NamespaceState::Absent) || namespace::is_terminating(state) {
                self.claim.makes_namespace = true;
                namespace::create(api, &self.planner.namespace(), state, options.timeout, events).await?;
            }
            self.claim.has_asked_for_lock = true;
            self.lock.acquire(options.timeout, events).await?;
            // Another run may have changed the seed until now.
            self.changes = Changes::new(api, &options.seed, Inventory::read(api, &options.seed).await?);
            self.take_stock().await?;
            self.keep(&self.planner.service_account()).await
        };
        claim.await.map(|_| None).or_else(|error| refusal_in(&error).map(Some).ok_or(error))
    }

    /// Gives up the lock and, unless the seed stays, the namespace. Reports `failures` and its own, or gives true.
    pub(super) async fn leave(&self, stays: bool, mut failures: Vec<String>) -> bool {
        let Request { api, options, events, .. } = *self.request;
        if self.claim.has_asked_for_lock {
            failures.extend(self.lock.release().await.err().map(|cause| format!("{cause:#}")));
        }
        if self.claim.makes_namespace && !stays {
            failures.extend(
                namespace::remove_if_unused(api, &options.seed, events).await.err().map(|cause| format!("{cause:#}")),
            );
        }
        let is_clean = failures.is_empty();
        if !is_clean {
            let way_out = options.seed.command(if stays { "up …" } else { "down" });
            events.warning(
                Problem::new("not everything could be cleaned up")
                    .details(failures)
                    .hint(format!("run {way_out} later"))
                    .to_string(),
            );
        }
        is_clean
    }
}
