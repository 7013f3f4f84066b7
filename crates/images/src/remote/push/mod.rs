//! Copies images into a permanent registry: blobs, then manifests, then the lists of referrers.

mod blobs;
mod manifests;
mod names;

pub use names::Naming;

use super::{Address, Destination, PARALLEL, Remote};
use crate::model::{Image, Images, Summary, omitted};
use crate::patches;
use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use manifests::Pushed;
use ociseed_base::{Events, Problem};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::{Reference, Repository};
use std::collections::BTreeSet;
use std::sync::Arc;

/// One repository of the destination, and what goes into it.
struct Target<'a> {
    remote: Arc<Remote>,
    repository: Repository,
    images: Vec<&'a Image>,
    /// With their referrers.
    reached: BTreeSet<Digest>,
}

/// Fails if the images cannot all have a name there. It asks no registry, so it can come before a long download.
pub fn check_names(images: &Images, to: &Address, naming: Naming) -> Result<()> {
    names::by_repository(images, to, naming).map(drop)
}

pub async fn push(
    images: &Images,
    to: &Address,
    naming: Naming,
    registry: &Destination,
    events: &Events,
) -> Result<Vec<Summary>> {
    let (content, host) = (&images.content, &registry.0);
    let referrers = images.referrers_by_subject();
    let targets = Vec::from_iter(names::by_repository(images, to, naming)?.into_iter().map(|(repository, images)| {
        let mut reached = images.iter().flat_map(|image| content.reach(&image.descriptor.digest)).collect();
        referrers.follow(&mut reached);
        Target { remote: Remote::for_push(host.clone(), repository.path()).into(), repository, images, reached }
    }));

    events.step(format!("Connecting to {}", to.host));
    let needs = blobs::needs(&targets, content);
    let open = |holder: &Repository| Some(Remote::for_pull(host.clone(), naming.at(to, holder).ok()?.path(), None));
    let holders = blobs::find_omitted(images, &needs, &open).await?;
    let mut whole = images.clone();
    whole.content.find_bases(&blobs::find_bases(images, &needs, &holders, &open).await?);
    if let Some(lack) = omitted::lack(&whole, |digest| !holders.contains_key(digest)) {
        bail!(omitted::with_way_out(lack, Some(&to.host)));
    }
    patches::rebuild(&mut whole.content, events).await?;
    let plans =
        targets.iter().map(async |target| manifests::plan(target, content).await.with_context(|| target.label()));
    let planning = stream::iter(plans).buffered(PARALLEL).try_collect::<Vec<_>>();
    let ((), plans) = tokio::try_join!(blobs::push(&needs, &whole.content, &holders, events), planning)?;

    events.step("Pushing manifests");
    let pushes = targets.iter().zip(plans).map(async |(target, plan)| {
        let pushed = manifests::push(target, plan, content).await.with_context(|| target.label())?;
        target.verify(&pushed).await?;
        anyhow::Ok(Vec::from_iter(target.images.iter().map(|image| target.summary(image, &pushed, events))))
    });
    stream::iter(pushes).buffered(PARALLEL).try_concat().await
}

impl Target<'_> {
    /// For messages: its name there, and an image that goes into it.
    fn label(&self) -> String {
        let image = self.images.first().map(|image| format!(" (for {})", image.name));
        format!("{}{}", self.repository, image.unwrap_or_default())
    }

    /// A registry may take a manifest, and then drop or convert it.
    async fn verify(&self, pushed: &Pushed) -> Result<()> {
        let looks = self.images.iter().map(async |image| {
            let expected =
                pushed.get(&image.descriptor.digest).map_or(&image.descriptor.digest, |stand_in| &stand_in.digest);
            let reference = match &image.name.reference {
                Reference::Digest(_) => Reference::Digest(expected.clone()),
                tag => tag.clone(),
            };
            let found = self.remote.digest_of(&reference).await.with_context(|| self.label())?;
            let name = format!("{}{reference}", self.repository);
            anyhow::Ok(match found {
                None => Some(format!("{name} is not there")),
                Some(other) if other.algorithm() == expected.algorithm() && other != *expected => {
                    Some(format!("{name} is {other}, and not {expected}"))
                }
                Some(_) => None,
            })
        });
        let faults: Vec<Option<String>> = stream::iter(looks).buffered(PARALLEL).try_collect().await?;
        let problem = Problem::new(format!("{} has taken these, but does not serve them:", self.remote.host.name));
        let problem = problem.details(faults.into_iter().flatten());
        ensure!(
            problem.details.is_empty(),
            problem.hint("look for a rule of the registry that holds back, removes or converts images")
        );
        Ok(())
    }

    fn summary(&self, image: &Image, pushed: &Pushed, events: &Events) -> Summary {
        let mut summary = Summary::of(image);
        if let Some(other) = pushed.get(&summary.digest).filter(|own| own.digest != summary.digest) {
            events.warning(format!(
                "{} refuses an index that lacks children, so {} was pushed with only the platforms that are present ({}), under the new digest {}. \
                 A name with its old digest {} does not work there",
                self.remote.host.name, image.name, summary.platforms.join(", "), other.digest, summary.digest
            ));
            (summary.digest, summary.new_digest) = (other.digest.clone(), true);
        }
        let reference = match &image.name.reference {
            Reference::Digest(_) => &Reference::Digest(summary.digest.clone()),
            tag => tag,
        };
        Summary { pull: Some(format!("{}{reference}", self.repository)), ..summary }
    }
}
