//! Sends each blob once, and mounts it into the other repositories that need it.

use super::Target;
use crate::model::{Blob, Content, Images, Presence, download};
use crate::remote::{PARALLEL, Remote, upload};
use crate::spool::Spool;
use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, future, stream};
use ociseed_base::{Events, count};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::Repository;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

/// For each blob that a delta has left out, a repository of the registry that has it.
pub type Holders = BTreeMap<Digest, Arc<Remote>>;

/// Gives the place in the registry of one of the site's repositories.
pub type Open<'a> = &'a dyn Fn(&Repository) -> Option<Remote>;

/// For each blob, the targets that need it.
pub type Needs<'a> = BTreeMap<&'a Digest, Vec<&'a Target<'a>>>;

pub fn needs<'a>(targets: &'a [Target<'a>], content: &Content) -> Needs<'a> {
    let mut needs = Needs::new();
    for target in targets {
        let blobs = target.reached.iter().filter(|digest| !content.manifests.contains_key(digest));
        blobs.for_each(|digest| needs.entry(digest).or_default().push(target));
    }
    needs
}

pub async fn find_omitted(images: &Images, needs: &Needs<'_>, open: Open<'_>) -> Result<Holders> {
    let searches = images.omitted().map(async |blob| {
        anyhow::Ok(find(blob, needs.get(&blob.digest), open).await?.map(|holder| (blob.digest.clone(), holder)))
    });
    stream::iter(searches).buffer_unordered(PARALLEL).try_filter_map(future::ok).try_collect().await
}

/// The bases that the registry has of the patches for blobs that it lacks.
pub async fn find_bases(images: &Images, needs: &Needs<'_>, holders: &Holders, open: Open<'_>) -> Result<Content> {
    let lacking = images.omitted().filter(|blob| !holders.contains_key(&blob.digest));
    let bases =
        lacking.flat_map(|blob| blob.patches().iter().flat_map(|patch| &patch.bases).map(move |base| (blob, base)));
    let searches = bases.map(async |(blob, base)| {
        let holder = find(base, needs.get(&blob.digest), open).await?;
        anyhow::Ok(
            holder.map(|holder| (base.digest.clone(), Blob { presence: Presence::Remote(holder), ..base.clone() })),
        )
    });
    let blobs = stream::iter(searches).buffer_unordered(PARALLEL).try_filter_map(future::ok).try_collect().await?;
    Ok(Content { blobs, ..Default::default() })
}

/// It looks in `targets`, and then where the delta's base had the blob.
async fn find(blob: &Blob, targets: Option<&Vec<&Target<'_>>>, open: Open<'_>) -> Result<Option<Arc<Remote>>> {
    let Presence::Omitted(omission) = &blob.presence else { return Ok(None) };
    for target in targets.into_iter().flatten() {
        if target.remote.has_blob(&blob.digest).await.with_context(|| target.label())? {
            return Ok(Some(target.remote.clone()));
        }
    }
    for remote in omission.repositories.iter().filter_map(open) {
        // Registries refuse, in many ways, to speak of a repository that is not there.
        if remote.has_blob(&blob.digest).await.unwrap_or(false) {
            return Ok(Some(remote.into()));
        }
    }
    Ok(None)
}

pub async fn push(needs: &Needs<'_>, content: &Content, holders: &Holders, events: &Events) -> Result<()> {
    let mut blobs =
        Vec::from_iter(needs.iter().filter_map(|(digest, targets)| Some((content.blobs.get(digest)?, targets))));
    // The largest take the longest, so they start first.
    blobs.sort_by_key(|(blob, _)| Reverse(blob.size()));
    events.transfer("Pushing", blobs.iter().map(|(blob, _)| blob.size()).sum());
    let spool = &Spool::default();
    let pushes = blobs.into_iter().map(async |(blob, targets)| {
        let was_sent = push_one(blob, targets, holders.get(&blob.digest), spool).await?;
        events.advanced(if was_sent { 0 } else { blob.size() });
        anyhow::Ok(was_sent)
    });
    let outcomes: Vec<bool> = stream::iter(pushes).buffer_unordered(PARALLEL).try_collect().await?;
    let sent = outcomes.iter().filter(|was_sent| **was_sent).count();
    events.note(format!("Sent {}; the registry already had {}", count(sent, "blob"), outcomes.len() - sent));
    Ok(())
}

/// Gives whether its bytes had to travel.
async fn push_one(blob: &Blob, targets: &[&Target<'_>], known: Option<&Arc<Remote>>, spool: &Spool) -> Result<bool> {
    let place = |target: &Target| format!("{}: blob {}", target.label(), blob.digest);
    let looks = targets.iter().map(async |target| match known {
        Some(known) if Arc::ptr_eq(known, &target.remote) => Ok(true),
        _ => target.remote.has_blob(&blob.digest).await.with_context(|| place(target)),
    });
    let looks: Vec<bool> = stream::iter(looks).buffered(PARALLEL).try_collect().await?;
    let (having, lacking): (Vec<_>, Vec<_>) = targets.iter().zip(looks).partition(|(_, has)| *has);

    let local = tokio::sync::OnceCell::new();
    let send = async |target: &Target| {
        let source =
            Blob { presence: known.map_or(blob.presence.clone(), |own| Presence::Remote(own.clone())), ..blob.clone() };
        let fetch = async || {
            download::one(&source, spool).await?.with_context(|| format!("{} is gone from its source", place(target)))
        };
        upload::upload(&target.remote, local.get_or_try_init(fetch).await?).await.with_context(|| place(target))
    };
    let mut lacking = lacking.into_iter().map(|(target, _)| *target);
    let holder = match known.or(having.first().map(|(target, _)| &target.remote)) {
        Some(holder) => holder,
        None => {
            let Some(first) = lacking.next() else { return Ok(false) };
            send(first).await?;
            &first.remote
        }
    };
    let fill = async |target: &Target| match upload::mount(&target.remote, &blob.digest, holder).await {
        true => Ok(()),
        false => send(target).await,
    };
    stream::iter(lacking.map(fill)).buffer_unordered(PARALLEL).try_collect::<()>().await?;
    Ok(local.initialized())
}
