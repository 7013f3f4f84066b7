//! Puts one repository's manifests, from the leaves up. What the registry has already is not put again.

use super::Target;
use crate::model::Content;
use crate::remote::PARALLEL;
use crate::remote::repository::referrers_tag;
use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use ociseed_base::Problem;
use ociseed_registry::digest::Digest;
use ociseed_registry::limits::MANIFEST_BYTES;
use ociseed_registry::manifest::{Descriptor, OCI_INDEX, write_index};
use ociseed_registry::name::Reference;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// For each manifest that has been pushed, what stands for it in the registry.
pub type Pushed = BTreeMap<Digest, Descriptor>;

/// A manifest to be put under a tag or its digest.
pub struct Put<'a> {
    digest: &'a Digest,
    reference: Reference,
    /// What the registry has there now. With immutable tags, even the same manifest cannot be put twice.
    existing: Option<Digest>,
}

/// It needs no blob to be there, so it can run while they travel.
pub async fn plan<'a>(target: &'a Target<'a>, content: &Content) -> Result<Vec<Put<'a>>> {
    let tags = target.images.iter().filter(|image| matches!(image.name.reference, Reference::Tag(_)));
    let mut wanted = BTreeMap::from_iter(tags.map(|image| (image.name.reference.clone(), &image.descriptor.digest)));
    let mut tagged = BTreeSet::from_iter(wanted.values().copied());
    // A registry's clean-up deletes what has no tag. `sha256-HEX` is taken, since it lists an image's referrers.
    for digest in target.images.iter().map(|image| &image.descriptor.digest) {
        if tagged.insert(digest) {
            wanted.insert(Reference::Tag(format!("digest-{}", &digest.hex()[..64]).parse()?), digest);
        }
    }
    let others =
        target.reached.iter().filter(|digest| content.manifests.contains_key(digest) && !tagged.contains(digest));
    wanted.extend(others.map(|digest| (Reference::Digest(digest.clone()), digest)));
    let looks = wanted.into_iter().map(async |(reference, digest)| {
        anyhow::Ok(Put { existing: target.remote.digest_of(&reference).await?, digest, reference })
    });
    stream::iter(looks).buffered(PARALLEL).try_collect().await
}

pub async fn push(target: &Target<'_>, mut waiting: Vec<Put<'_>>, content: &Content) -> Result<Pushed> {
    let mut pushed = Pushed::new();
    while !waiting.is_empty() {
        // Children and subjects go first.
        let unsent = BTreeSet::from_iter(waiting.iter().map(|put| put.digest));
        let is_due = |put: &mut Put| {
            let children = content.manifests.get(put.digest).into_iter().flat_map(|own| own.children());
            !children.map(|child| &child.digest).chain(content.subject_of(put.digest)).any(|own| unsent.contains(own))
        };
        let due = Vec::from_iter(waiting.extract_if(.., is_due));
        anyhow::ensure!(!due.is_empty(), "its manifests refer to each other in a circle");
        let puts =
            due.iter().map(async |own| anyhow::Ok((own.digest.clone(), put(target, own, content, &pushed).await?)));
        let done: Vec<_> = stream::iter(puts).buffer_unordered(PARALLEL).try_collect().await?;
        pushed.extend(done);
    }
    let subjects = BTreeSet::from_iter(pushed.keys().filter_map(|digest| content.subject_of(digest)));
    let listings = subjects.into_iter().map(async |subject| {
        list_referrers(target, subject, content, &pushed).await.with_context(|| format!("the referrers of {subject}"))
    });
    stream::iter(listings).buffer_unordered(PARALLEL).try_collect::<()>().await?;
    Ok(pushed)
}

async fn put(target: &Target<'_>, put: &Put<'_>, content: &Content, pushed: &Pushed) -> Result<Descriptor> {
    let (Some(whole), Some(blob)) = (content.describe(put.digest), content.blobs.get(put.digest)) else {
        bail!("{} is not a manifest", put.digest);
    };
    let attempt = async |descriptor: Descriptor, bytes: &[u8]| {
        let by_digest = Reference::Digest(descriptor.digest.clone());
        let reference = if let Reference::Tag(_) = put.reference { &put.reference } else { &by_digest };
        if put.existing.as_ref() != Some(&descriptor.digest) {
            target.remote.put_manifest(reference, &descriptor.media_type, bytes).await?;
        }
        Ok(descriptor)
    };
    let bytes = blob.read(MANIFEST_BYTES)?;
    let mut outcome = attempt(whole.clone(), &bytes).await;
    if outcome.as_ref().is_err_and(crate::remote::client::Failure::is_no)
        && let Some(reduced) = with_present_children(&bytes, content, pushed)?
    {
        outcome = attempt(Descriptor::of(&whole.media_type, &reduced), &reduced).await;
    }
    let problem = match (outcome, &put.existing) {
        (Ok(descriptor), _) => return Ok(descriptor),
        (Err(failure), _)
            if failure.status().is_some()
                && let Some(url) = content.own_url_layer(put.digest) =>
        {
            let platform = content.platforms.get(put.digest).map(|own| format!(", for {own},")).unwrap_or_default();
            Problem::new(failure.explained(&target.remote.host.name).message)
                .details([format!(
                    "this image{platform} has a layer that is only a URL, which many registries refuse: {url}"
                )])
                .hint("leave it out, as with --platform linux/amd64")
        }
        (Err(failure), Some(other)) if failure.is_no() => failure
            .explained(&target.remote.host.name)
            .details([format!("the tag has another image there: {other}, and not {}", put.digest)])
            .hint("if its tags are immutable, delete that one in the registry, or push to another prefix"),
        (Err(failure), _) => target.remote.explain(failure),
    };
    Err(anyhow::Error::new(problem).context(format!("manifest {}", put.reference.as_str())))
}

/// The index with only what the registry holds, or `None` if that is the index itself.
fn with_present_children(index: &[u8], content: &Content, pushed: &Pushed) -> Result<Option<Vec<u8>>> {
    let original: Value = serde_json::from_slice(index)?;
    let mut reduced = original.clone();
    if let Some(children) = reduced.get_mut("manifests").and_then(Value::as_array_mut) {
        children.retain_mut(|child| {
            let Some(digest) = child["digest"].as_str().and_then(|digest| digest.parse().ok()) else { return false };
            if let Some(stand_in) = pushed.get(&digest) {
                (child["digest"], child["size"]) = (stand_in.digest.as_str().into(), stand_in.size.into());
            }
            content.blobs.contains_key(&digest)
        });
    }
    Ok(if reduced == original { None } else { Some(serde_json::to_vec(&reduced)?) })
}

/// A registry without the referrers API leaves it to the client to keep an index under a tag.
async fn list_referrers(target: &Target<'_>, subject: &Digest, content: &Content, pushed: &Pushed) -> Result<()> {
    let (remote, mut unlisted) = (&target.remote, Vec::new());
    let listed = remote.referrers(subject).await?;
    for (digest, descriptor) in pushed.iter().filter(|(digest, _)| content.subject_of(digest) == Some(subject)) {
        let Some(manifest) = content.manifests.get(digest).filter(|_| !listed.contains(&descriptor.digest)) else {
            continue;
        };
        let (artifact_type, annotations) = (manifest.artifact_type().map(String::from), manifest.annotations.clone());
        unlisted.push(serde_json::to_value(Descriptor { artifact_type, annotations, ..descriptor.clone() })?);
    }
    if unlisted.is_empty() {
        return Ok(());
    }
    let tag = referrers_tag(subject)?;
    let existing = remote.optional_manifest(&tag).await?.map_or_else(|| write_index(&[]), |own| own.bytes);
    let mut index: Value = serde_json::from_slice(&existing)?;
    let entries = index.get_mut("manifests").and_then(Value::as_array_mut);
    let entries = entries.with_context(|| format!("the tag {} is not an index", tag.as_str()))?;
    unlisted.retain(|new| entries.iter().all(|entry| entry["digest"] != new["digest"]));
    if unlisted.is_empty() {
        return Ok(());
    }
    entries.extend(unlisted);
    let unchangeable =
        |problem: Problem| problem.hint(format!("the registry must let the tag {} change", tag.as_str()));
    let outcome = remote.put_manifest(&tag, OCI_INDEX, &serde_json::to_vec(&index)?).await;
    Ok(outcome.map_err(|failure| unchangeable(remote.explain(failure)))?)
}
