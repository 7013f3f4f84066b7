//! Has each node pull each image, and checks what it got.

use super::probe::ROUTING_PATIENCE;
use super::{Load, Request, Rollout};
use crate::cluster::api::ApiError;
use crate::cluster::diagnose::explained;
use crate::cluster::plan::load::{self, ImageLoad, NodeLoad, Outcome};
use crate::cluster::pull::{self, Pull};
use crate::cluster::record::{Record, Route};
use crate::cluster::seed::unique_suffix;
use crate::images::Summary;
use crate::injectors::Arch;
use crate::problem::{Problem, count};
use anyhow::Result;
use futures::{StreamExt, stream};
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::Instant;

/// A pod costs about a second, and a kubelet pulls one image at a time anyway.
const IMAGES_IN_A_POD: usize = 10;
/// `--timeout` is stretched so that a pull at this rate ends in time.
const SLOWEST_BYTES_A_SECOND: u64 = 2 << 20;

impl Rollout<'_> {
    pub(super) async fn load(&mut self, load: &Load, record: &Record, images: &[Summary]) -> Result<Vec<NodeLoad>> {
        let mut nodes = load::plan(self.facts.nodes.as_deref(), &load.nodes, images, record.route);
        if self.request.dry_run {
            return Ok(nodes);
        }
        for node in &mut nodes {
            self.mirroring.unmirrored.get(&node.name).into_iter().for_each(|why| node.give_up(&why.message));
        }
        for arch in nodes.iter().filter_map(|node| self.arch_of(&node.name)).collect::<BTreeSet<_>>() {
            self.upload_injector(arch).await?;
        }
        let (this, events) = (&*self, self.request.events);
        let size = |image: &ImageLoad| images.iter().find(|own| own.name == image.name).map_or(0, |own| own.size);
        let planned = |node: &NodeLoad| {
            node.images.iter().filter(|image| image.outcome == Outcome::Planned).map(size).sum::<u64>()
        };
        events.transfer(format!("Loading {}", count(nodes.len(), "node")), nodes.iter().map(planned).sum());
        let each = stream::iter(&mut nodes).for_each_concurrent(load.parallel, |node| async move {
            if let Err(cause) = this.load_node(node, record, &size).await {
                let Problem { message, hints, .. } = explained(&cause);
                node.give_up(&[vec![message], hints].concat().join("; "));
            }
        });
        each.await;
        Ok(nodes)
    }

    /// An error ends this node's load, and no other's.
    async fn load_node(&self, node: &mut NodeLoad, record: &Record, size: &dyn Fn(&ImageLoad) -> u64) -> Result<()> {
        let Request { options, events, .. } = *self.request;
        let mut routed_by = None;
        loop {
            let planned = node.images.iter_mut().filter(|image| image.outcome == Outcome::Planned);
            let batch: Vec<&mut ImageLoad> = planned.take(IMAGES_IN_A_POD).collect();
            if batch.is_empty() {
                return Ok(());
            }
            let bytes: u64 = batch.iter().map(|image| size(image)).sum();
            let patience = options.timeout + Duration::from_secs(bytes / SLOWEST_BYTES_A_SECOND);
            let routed_by = *routed_by.get_or_insert(Instant::now() + ROUTING_PATIENCE);
            let names: Vec<&str> = batch.iter().map(|image| image.pull.as_str()).collect();
            let pulls = self.pull_on(&node.name, &names, record, patience).await?;

            for (image, pull) in batch.into_iter().zip(pulls) {
                match pull {
                    Pull::NotTried(why) => anyhow::bail!(why),
                    Pull::Failed(_) if Instant::now() < routed_by => continue,
                    Pull::Failed(why) => image.fail(&self.explain_pull(&node.name, &why).message),
                    Pull::Done(None) => {
                        image.fail("it was pulled, but no container of it can be created, so its digest is unchecked")
                    }
                    Pull::Done(Some(id)) => {
                        if image.is_plainly(&id) || self.is_the_same(&node.name, image, record).await? {
                            image.outcome = Outcome::Loaded;
                        } else {
                            image.fail(&format!("the node has {id} under that name, which is another image"));
                        }
                        image.image_id = Some(id);
                    }
                }
                events.advanced(size(image));
            }
        }
    }

    /// A node reports any one of the digests that share a config, and the same one for each of them.
    async fn is_the_same(&self, node: &str, image: &ImageLoad, record: &Record) -> Result<bool> {
        // The pinned one goes first, since its pull may add a digest.
        let pulls = self.pull_on(node, &[&image.pinned, &image.pull], record, self.request.options.timeout).await?;
        Ok(matches!(&pulls[..], [Pull::Done(Some(pinned)), Pull::Done(Some(named))] if pinned == named))
    }

    /// Pulls in the order given. Where admission refuses the pod, it tries others that do the same work.
    pub(super) async fn pull_on(
        &self,
        node: &str,
        images: &[&str],
        record: &Record,
        patience: Duration,
    ) -> Result<Vec<Pull>> {
        let run = async |asks_nothing| {
            let (suffix, arch) = (unique_suffix("pull"), self.arch_of(node));
            let pod = self.planner.pull_pod(&suffix, images, node, arch, record.route == Route::Pinned)?;
            let pod = if asks_nothing { self.planner.asking_nothing(pod) } else { pod };
            anyhow::Ok(pull::run(self.request.api, &self.changes, &pod, patience).await?.0)
        };
        let mut outcome = run(true).await;
        if ApiError::behind(&outcome).is_some_and(|cause| cause.is_refusal() && !cause.is_over_quota()) {
            // A LimitRange or a policy may demand requests.
            outcome = run(false).await;
        }
        if !ApiError::behind(&outcome).is_some_and(ApiError::is_refusal) || images.len() < 2 {
            return outcome;
        }
        let mut pulls = Vec::new();
        for half in images.chunks(images.len().div_ceil(2)) {
            pulls.extend(Box::pin(self.pull_on(node, half, record, patience)).await?);
        }
        Ok(pulls)
    }

    /// If there is an injector for it.
    fn arch_of(&self, node: &str) -> Option<Arch> {
        self.ranker.injector_for(self.planner.nodes.iter().find(|own| own.name == node)?).ok()
    }
}
