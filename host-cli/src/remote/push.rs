//! Copies images into a permanent registry: blobs, then manifests from the leaves up, then referrers.

use super::repository::Verdict;
use super::{Access, PARALLEL, Registries, Remote};
use crate::events::Events;
use crate::images::{Content, Image, Images, Presence, Summary, download, omitted};
use crate::problem::{Problem, count};
use crate::spool::Spool;
use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, future, stream};
use ociseed_registry::digest::Digest;
use ociseed_registry::limits::MANIFEST_BYTES;
use ociseed_registry::manifest::{Descriptor, OCI_INDEX, write_index};
use ociseed_registry::name::{Reference, Repository};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// `REGISTRY[/PREFIX]`.
#[derive(Clone, Debug)]
pub struct Destination {
    pub host: String,
    pub prefix: String,
}

impl Destination {
    pub fn parse(text: &str) -> Result<Self> {
        anyhow::ensure!(!text.starts_with("http://"), "leave out http://, and pass --plain-http");
        let text = text.trim_start_matches("docker://").trim_start_matches("https://").trim_end_matches('/');
        let (host, prefix) =
            text.split_once('/').map_or((text, String::new()), |(host, prefix)| (host, format!("{prefix}/")));
        let destination = Self { host: host.into(), prefix };
        destination
            .repository("name")
            .context("expected REGISTRY[/PREFIX], such as registry.example.com:5000/mirror")?;
        Ok(destination)
    }

    fn repository(&self, name: &str) -> Option<Repository> {
        Repository::on_host(&self.host, &format!("{}{name}", self.prefix))
    }
}

/// One repository of the destination, and what goes into it.
struct Target<'a> {
    remote: Remote,
    repository: Repository,
    images: Vec<&'a Image>,
    referrers: Vec<&'a Digest>,
    reached: BTreeSet<Digest>,
    content: &'a Content,
    events: &'a Events,
}

/// With `strip_host`, images go under their short names.
pub async fn push(
    images: &Images,
    to: &Destination,
    strip_host: bool,
    registries: &Registries,
    events: &Events,
) -> Result<Vec<Summary>> {
    events.step(format!("Connecting to {}", to.host));
    let all_referrers: Vec<&Digest> = images.referrers.iter().map(|referrer| &referrer.digest).collect();
    let content = &images.content;
    let targets = by_repository(images, to, strip_host)?.into_iter().map(|(repository, images)| async {
        let mut reached = images.iter().flat_map(|image| content.reach(&image.descriptor.digest)).collect();
        let referrers = content.follow_referrers(&mut reached, &all_referrers);
        let remote = registries.open(&repository, Access::Push).await?;
        anyhow::Ok(Target { remote, repository, images, referrers, reached, content, events })
    });
    let targets: Vec<Target> = stream::iter(targets).buffered(PARALLEL).try_collect().await?;

    let open_holder = async |holder: &Repository| {
        let name = if strip_host { holder.path() } else { holder.served() };
        registries.open(&to.repository(name)?, Access::Pull).await.ok()
    };
    let holders = find_omitted(images, &targets, open_holder).await?;
    if let Some(lack) = omitted::lack(images, |digest| !holders.contains_key(digest)) {
        bail!(omitted::with_way_out(lack, Some(&to.host)));
    }
    push_blobs(&targets, content, &holders, events).await?;
    events.step("Pushing manifests");
    let pushes = targets
        .iter()
        .map(|target| async { target.push_manifests().await.with_context(|| target.repository.to_string()) });
    stream::iter(pushes).buffered(PARALLEL).try_concat().await
}

fn by_repository<'a>(
    images: &'a Images,
    to: &Destination,
    strip_host: bool,
) -> Result<BTreeMap<Repository, Vec<&'a Image>>> {
    let mut repositories: BTreeMap<Repository, Vec<&Image>> = BTreeMap::new();
    for image in &images.named {
        let own = &image.name.repository;
        let name = if strip_host { own.path() } else { own.served() };
        let repository =
            to.repository(name).with_context(|| format!("{}{name} is too long for a repository", to.prefix))?;
        let sharers = repositories.entry(repository).or_default();
        let is_another =
            |other: &&&Image| other.name.repository != *own && other.alias_of.is_none() && image.alias_of.is_none();
        if let Some(other) = sharers.iter().find(is_another) {
            bail!(
                Problem::new(format!("{own} and {} would both be {name}", other.name.repository))
                    .hint("leave out --strip-host")
            );
        }
        sharers.push(image);
        // An alias beats a full name, so it is pushed last.
        sharers.sort_by_key(|image| image.alias_of.is_some());
    }
    Ok(repositories)
}

/// For each blob that a delta has left out, a repository of the registry that has it.
type Holders = BTreeMap<Digest, Arc<Remote>>;

/// It looks where the blob is needed, and then where the delta's base had it.
async fn find_omitted(
    images: &Images,
    targets: &[Target<'_>],
    open_holder: impl AsyncFn(&Repository) -> Option<Remote>,
) -> Result<Holders> {
    let searches = images.omitted().map(async |blob| {
        for target in targets.iter().filter(|target| target.reached.contains(&blob.digest)) {
            if target.remote.has_blob(&blob.digest).await.with_context(|| target.repository.to_string())? {
                return Ok(Some((blob.digest.clone(), Arc::new(target.remote.clone()))));
            }
        }
        let Presence::Omitted(Some(holder)) = &blob.presence else { return Ok(None) };
        // Registries refuse, in many ways, to speak of a repository that is not there.
        let Some(remote) = open_holder(holder).await else { return Ok(None) };
        let is_there = remote.has_blob(&blob.digest).await.unwrap_or(false);
        anyhow::Ok(is_there.then(|| (blob.digest.clone(), Arc::new(remote))))
    });
    stream::iter(searches).buffer_unordered(PARALLEL).try_filter_map(future::ok).try_collect().await
}

async fn push_blobs(targets: &[Target<'_>], content: &Content, holders: &Holders, events: &Events) -> Result<()> {
    let spool = &Spool::default();
    let blobs: Vec<_> = content.blobs.values().filter(|blob| !content.manifests.contains_key(&blob.digest)).collect();
    events.transfer("Pushing", blobs.iter().map(|blob| blob.size()).sum());
    let pushes = blobs.iter().map(|blob| async move {
        let (mut holder, mut was_sent) = (holders.get(&blob.digest).map(|own| &**own), false);
        let (digest, mut blob) = (&blob.digest, (*blob).clone());
        if let Some(holder) = holders.get(&blob.digest) {
            blob.presence = Presence::Remote(holder.clone());
        }
        for target in targets.iter().filter(|target| target.reached.contains(digest)) {
            let place = format!("{}: blob {}", target.repository, blob.digest);
            let failed = || place.clone();
            let mut is_there = target.remote.has_blob(&blob.digest).await.with_context(failed)?;
            if let (false, Some(holder)) = (is_there, holder) {
                is_there = target.remote.mount(&blob.digest, holder).await;
            }
            if !is_there {
                blob =
                    download::one(&blob, spool).await?.with_context(|| format!("{place} is gone from its source"))?;
                target.remote.upload(&blob).await.with_context(failed)?;
                was_sent = true;
            }
            holder = Some(&target.remote);
        }
        events.advanced(if was_sent { 0 } else { blob.size() });
        anyhow::Ok(was_sent)
    });
    let outcomes: Vec<bool> = stream::iter(pushes).buffer_unordered(PARALLEL).try_collect().await?;
    let sent = outcomes.iter().filter(|was_sent| **was_sent).count();
    events.note(format!("Sent {}; the registry already had {}", count(sent, "blob"), outcomes.len() - sent));
    Ok(())
}

/// For each manifest that has been pushed, what stands for it in the registry.
type Pushed = BTreeMap<Digest, Descriptor>;

impl Target<'_> {
    async fn push_manifests(&self) -> Result<Vec<Summary>> {
        let (mut pushed, mut summaries) = (Pushed::new(), Vec::new());
        for image in &self.images {
            let tag = Some(&image.name.reference).filter(|reference| matches!(reference, Reference::Tag(_)));
            let digest = self.push_manifest(&image.descriptor.digest, tag, &mut pushed).await?.digest;
            let mut summary = Summary::of(image);
            if digest != summary.digest {
                self.events.warning(format!(
                    "{} refuses an index that lacks children, so {} was pushed with only the platforms that are present ({}), under the new digest {digest}",
                    self.repository.host().unwrap_or_default(), image.name, summary.platforms.join(", ")
                ));
                (summary.digest, summary.new_digest) = (digest.clone(), true);
            }
            summary.pull = Some(format!("{}{}", self.repository, tag.unwrap_or(&Reference::Digest(digest))));
            summaries.push(summary);
        }
        for referrer in &self.referrers {
            self.push_manifest(referrer, None, &mut pushed).await?;
        }
        let subjects: BTreeSet<&Digest> = pushed.keys().filter_map(|digest| self.content.subject_of(digest)).collect();
        for subject in subjects {
            self.list_referrers(subject, &pushed).await.with_context(|| format!("the referrers of {subject}"))?;
        }
        Ok(summaries)
    }

    async fn push_manifest(&self, digest: &Digest, tag: Option<&Reference>, pushed: &mut Pushed) -> Result<Descriptor> {
        if let (Some(done), None) = (pushed.get(digest), tag) {
            return Ok(done.clone());
        }
        let (Some(manifest), Some(blob)) = (self.content.manifests.get(digest), self.content.blobs.get(digest)) else {
            bail!("{digest} is not a manifest");
        };
        for child in manifest.children().iter().filter(|child| self.content.manifests.contains_key(&child.digest)) {
            Box::pin(self.push_manifest(&child.digest, None, pushed)).await?;
        }
        let put = async |descriptor: &Descriptor, bytes: &[u8]| {
            let reference = tag.cloned().unwrap_or(Reference::Digest(descriptor.digest.clone()));
            self.remote.put_manifest(&reference, &descriptor.media_type, bytes).await
        };
        let bytes = blob.read(MANIFEST_BYTES)?;
        let mut descriptor = Descriptor::new(manifest.media_type(), digest.clone(), blob.size());
        let mut verdict = put(&descriptor, &bytes).await?;
        if let (Verdict::Refused(_), Some(reduced)) = (&verdict, self.with_present_children(&bytes, pushed)?) {
            descriptor = Descriptor::of(manifest.media_type(), &reduced);
            verdict = put(&descriptor, &reduced).await?;
        }
        if let Verdict::Refused(cause) = verdict {
            return Err(cause.context(format!("manifest {digest}")));
        }
        pushed.insert(digest.clone(), descriptor.clone());
        Ok(descriptor)
    }

    /// The index with only what the registry holds, or `None` if that is the index itself.
    fn with_present_children(&self, index: &[u8], pushed: &Pushed) -> Result<Option<Vec<u8>>> {
        let original: Value = serde_json::from_slice(index)?;
        let mut reduced = original.clone();
        if let Some(children) = reduced.get_mut("manifests").and_then(Value::as_array_mut) {
            children.retain_mut(|child| {
                let Some(digest) = child["digest"].as_str().and_then(|digest| digest.parse().ok()) else {
                    return false;
                };
                if let Some(stand_in) = pushed.get(&digest) {
                    (child["digest"], child["size"]) = (stand_in.digest.as_str().into(), stand_in.size.into());
                }
                self.content.blobs.contains_key(&digest)
            });
        }
        Ok(if reduced == original { None } else { Some(serde_json::to_vec(&reduced)?) })
    }

    /// A registry without the referrers API leaves it to the client to keep an index under a tag.
    async fn list_referrers(&self, subject: &Digest, pushed: &Pushed) -> Result<()> {
        let listed = self.remote.referrers(subject).await?;
        let mut unlisted = Vec::new();
        for (digest, descriptor) in pushed.iter().filter(|(digest, _)| self.content.subject_of(digest) == Some(subject))
        {
            let Some(manifest) = self.content.manifests.get(digest).filter(|_| !listed.contains(&descriptor.digest))
            else {
                continue;
            };
            let (artifact_type, annotations) =
                (manifest.artifact_type().map(String::from), manifest.annotations.clone());
            unlisted.push(serde_json::to_value(Descriptor { artifact_type, annotations, ..descriptor.clone() })?);
        }
        if unlisted.is_empty() {
            return Ok(());
        }
        let tag = Reference::Tag(format!("{}-{}", subject.algorithm().name(), &subject.hex()[..64]).parse()?);
        let existing = self.remote.manifest(&tag).await?.map_or_else(|| write_index(&[]), |(_, bytes)| bytes);
        let mut index: Value = serde_json::from_slice(&existing)?;
        let entries = index.get_mut("manifests").and_then(Value::as_array_mut);
        let entries = entries.with_context(|| format!("the tag {} is not an index", tag.as_str()))?;
        unlisted.retain(|new| entries.iter().all(|entry| entry["digest"] != new["digest"]));
        entries.extend(unlisted);
        match self.remote.put_manifest(&tag, OCI_INDEX, &serde_json::to_vec(&index)?).await? {
            Verdict::Accepted => Ok(()),
            Verdict::Refused(cause) => Err(cause),
        }
    }
}
