//! Has each node pull each image, and checks what it got.

use super::plan::{ImageLoad, NodeLoad, Outcome};
use crate::mirror::explain_pull;
use crate::model::{Ledger, Node, Result, SeedSpec};
use crate::pods::{ObjectSettings, Obstacle, Pull, Target, short_lived};
use crate::run::{self, Queue, ROUTING_PATIENCE, Session, pull};
use futures::{StreamExt, stream};
use ociseed_base::{Problem, count};
use ociseed_node::Arch;
use std::time::Duration;
use tokio::time::Instant;

/// A pod costs about a second, and a kubelet pulls one image at a time anyway.
const IMAGES_IN_A_POD: usize = 10;
/// `--timeout` is stretched so that a pull at this rate ends in time.
const SLOWEST_BYTES_A_SECOND: u64 = 2 << 20;

/// Gives each planned image its outcome.
pub async fn load(
    session: &Session,
    spec: &SeedSpec,
    known: &[Node],
    mirror: Option<&Ledger>,
    loads: &mut [NodeLoad],
) -> Result<()> {
    let arches = loads.iter().filter_map(|load| Arch::from_name(&Target::among(known, &load.name).node?.arch));
    let arches = arches.filter(|arch| spec.pods.programs.injectors.contains_key(arch));
    run::upload_injectors(session, ObjectSettings::of(spec), arches).await?;
    let planned = loads.iter().flat_map(|load| &load.images).filter(|image| image.outcome == Outcome::Planned);
    session.events.transfer(format!("Loading {}", count(loads.len(), "node")), planned.map(|image| image.size).sum());

    let load_one = async |load: &mut NodeLoad| {
        let loader = Loader { session, spec, target: Target::among(known, &load.name), mirror };
        // An error ends this node's load, and no other's.
        if let Err(failure) = loader.load(&mut load.images).await {
            let Problem { message, hints, .. } = *failure.problem;
            load.give_up(&[vec![message], hints].concat().join("; "));
        }
    };
    let parallel = session.request.command.load().map(|load| load.parallel);
    stream::iter(loads).for_each_concurrent(parallel, &load_one).await;
    Ok(())
}

/// Works on one node.
struct Loader<'a> {
    session: &'a Session,
    spec: &'a SeedSpec,
    target: Target<'a>,
    mirror: Option<&'a Ledger>,
}

impl Loader<'_> {
    async fn load(&self, images: &mut [ImageLoad]) -> Result<()> {
        let routed_by = Instant::now() + ROUTING_PATIENCE;
        let mut batch_size = IMAGES_IN_A_POD;
        let mut has_stalled = false;
        loop {
            let planned = images.iter_mut().filter(|image| image.outcome == Outcome::Planned);
            let batch: Vec<&mut ImageLoad> = planned.take(batch_size).collect();
            if batch.is_empty() {
                return Ok(());
            }
            if has_stalled {
                self.await_kubelet().await?;
            }
            let pulls = self.pull(&batch).await?;
            has_stalled = pulls.iter().any(is_stalled);
            let is_alone = batch.len() == 1;
            for (image, pull) in batch.into_iter().zip(pulls) {
                // A kubelet reports on a pod only when all its pulls have ended, so each needs its own to find the slow one.
                if is_stalled(&pull) && !is_alone {
                    batch_size = 1;
                    continue;
                }
                // It stays planned, and so is tried again.
                if matches!(pull, Pull::Failed(_)) && Instant::now() < routed_by {
                    continue;
                }
                self.judge(image, pull).await?;
                self.session.events.advanced(image.size);
            }
        }
    }

    async fn pull(&self, batch: &[&mut ImageLoad]) -> Result<Vec<Pull>> {
        let bytes: u64 = batch.iter().map(|image| image.size).sum();
        let patience = self.session.timeout + Duration::from_secs(bytes / SLOWEST_BYTES_A_SECOND);
        let names: Vec<&str> = batch.iter().map(|image| image.pull.as_str()).collect();
        pull::images(self.session, self.spec, self.target, &names, patience).await
    }

    async fn judge(&self, image: &mut ImageLoad, pull: Pull) -> Result<()> {
        match pull {
            Pull::NotTried(why) => return Err(Problem::new(why).into()),
            Pull::Failed(error) => image.fail(&explain_pull(&error, self.target, self.spec, self.mirror).message),
            Pull::Done(None) => {
                image.fail("it was pulled, but no container of it can be created, so its digest is unchecked");
            }
            Pull::Done(Some(id)) => {
                if image.has_the_digest_of(&id) || self.is_the_seeds(image).await? {
                    image.outcome = Outcome::Loaded;
                } else {
                    image.fail(&format!("the node has {id} under that name, which is another image"));
                }
                image.image_id = Some(id);
            }
        }
        Ok(())
    }

    /// A kubelet may go on with the pull of a deleted pod, and the next image would be blamed for the wait.
    async fn await_kubelet(&self) -> Result<()> {
        let probe = short_lived::probe(self.spec, "1", Some(self.target));
        let (pulls, _) = pull::run(self.session, &probe, self.session.timeout, Queue::Wait).await?;
        if pulls.iter().any(is_stalled) {
            let problem = Problem::new("the kubelet is still busy with a slow pull, or no pull ends");
            return Err(problem.hint("raise --timeout").into());
        }
        Ok(())
    }

    /// A node reports any one of the digests that share a config, and the same one for each of them.
    async fn is_the_seeds(&self, image: &ImageLoad) -> Result<bool> {
        // The pull by digest goes first, since it may add a digest.
        let names = [image.by_digest.as_str(), &image.pull];
        let pulls = pull::images(self.session, self.spec, self.target, &names, self.session.timeout).await?;
        Ok(matches!(&pulls[..], [Pull::Done(Some(by_digest)), Pull::Done(Some(by_name))] if by_digest == by_name))
    }
}

fn is_stalled(pull: &Pull) -> bool {
    matches!(pull, Pull::Failed(error) if error.obstacle == Some(Obstacle::Stalled))
}
