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
    run::upload_injectors(
        session,
        ObjectSettings::of(spec),
        arches.filter(|arch| spec.pods.injectors.contains_key(arch)),
    )
    .await?;

    let planned = loads.iter().flat_map(|load| &load.images).filter(|image| image.outcome == Outcome::Planned);
    session.events.transfer(format!("Loading {}", count(loads.len(), "node")), planned.map(|image| image.size).sum());
    let parallel = session.request.command.load().map(|load| load.parallel);
    let each = stream::iter(loads).for_each_concurrent(parallel, |load| async move {
        if let Err(failure) = node(session, spec, Target::among(known, &load.name), mirror, &mut load.images).await {
            let Problem { message, hints, .. } = *failure.problem;
            load.give_up(&[vec![message], hints].concat().join("; "));
        }
    });
    each.await;
    Ok(())
}

/// An error ends this node's load, and no other's.
async fn node(
    session: &Session,
    spec: &SeedSpec,
    target: Target<'_>,
    mirror: Option<&Ledger>,
    images: &mut [ImageLoad],
) -> Result<()> {
    let routed_by = Instant::now() + ROUTING_PATIENCE;
    let (mut in_a_pod, mut has_stalled) = (IMAGES_IN_A_POD, false);
    loop {
        let mut batch = Vec::from_iter(images.iter_mut().filter(|image| image.outcome == Outcome::Planned));
        batch.truncate(in_a_pod);
        if batch.is_empty() {
            return Ok(());
        }
        if std::mem::take(&mut has_stalled) {
            await_kubelet(session, spec, target).await?;
        }
        let bytes: u64 = batch.iter().map(|image| image.size).sum();
        let patience = session.timeout + Duration::from_secs(bytes / SLOWEST_BYTES_A_SECOND);
        let names = Vec::from_iter(batch.iter().map(|image| image.pull.as_str()));
        let pulls = pull::images(session, spec, target, &names, patience).await?;

        let is_alone = batch.len() == 1;
        for (image, pull) in batch.into_iter().zip(pulls) {
            let is_stalled = matches!(&pull, Pull::Failed(why) if why.obstacle == Some(Obstacle::Stalled));
            has_stalled |= is_stalled;
            match pull {
                // A kubelet reports on a pod only when all its pulls have ended, so each needs its own to find the slow one.
                _ if is_stalled && !is_alone => {
                    in_a_pod = 1;
                    continue;
                }
                Pull::NotTried(why) => return Err(Problem::new(why).into()),
                Pull::Failed(_) if Instant::now() < routed_by => continue,
                Pull::Failed(why) => image.fail(&explain_pull(&why, target, spec, mirror).message),
                Pull::Done(None) => {
                    image.fail("it was pulled, but no container of it can be created, so its digest is unchecked")
                }
                Pull::Done(Some(id)) => {
                    if image.is_plainly(&id) || is_the_same(session, spec, target, image).await? {
                        image.outcome = Outcome::Loaded;
                    } else {
                        image.fail(&format!("the node has {id} under that name, which is another image"));
                    }
                    image.image_id = Some(id);
                }
            }
            session.events.advanced(image.size);
        }
    }
}

/// A kubelet may go on with the pull of a deleted pod, and the next image would be blamed for the wait.
async fn await_kubelet(session: &Session, spec: &SeedSpec, target: Target<'_>) -> Result<()> {
    let probe = short_lived::probe(spec, "1", Some(target));
    match &pull::run(session, &probe, session.timeout, Queue::Wait).await?.0[..] {
        [Pull::Failed(why)] if why.obstacle == Some(Obstacle::Stalled) => {
            Err(Problem::new("the kubelet is still busy with a slow pull, or no pull ends")
                .hint("raise --timeout")
                .into())
        }
        _ => Ok(()),
    }
}

/// A node reports any one of the digests that share a config, and the same one for each of them.
async fn is_the_same(session: &Session, spec: &SeedSpec, target: Target<'_>, image: &ImageLoad) -> Result<bool> {
    // The pinned one goes first, since its pull may add a digest.
    let pulls = pull::images(session, spec, target, &[&image.pinned, &image.pull], session.timeout).await?;
    Ok(matches!(&pulls[..], [Pull::Done(Some(pinned)), Pull::Done(Some(named))] if pinned == named))
}
