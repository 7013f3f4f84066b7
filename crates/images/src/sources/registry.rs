//! `docker://`: looks up images, with their signatures and other referrers. It fetches manifests and configs, and leaves
//! the layers until it is known which of them are needed.

use super::limits;
use super::listing::{GivenName, Listing, Root};
use super::pin::{Attached, Pin};
use crate::model::platform::PlatformFilter;
use crate::model::{Blob, Presence, download};
use crate::remote::{Fetched, PARALLEL, Registries, Remote};
use crate::spool::Spool;
use anyhow::{Result, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ociseed_registry::digest::Digest;
use ociseed_registry::limits::{BLOBS, MANIFEST_BYTES};
use ociseed_registry::manifest::{Descriptor, Manifest};
use ociseed_registry::name::{ImageName, Reference, Written};
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

/// cosign keeps these under tags made of the image's digest.
const COSIGN_SUFFIXES: [&str; 3] = ["sig", "att", "sbom"];

pub struct Wanted {
    pub remote: Arc<Remote>,
    pub name: ImageName,
    /// What to fetch.
    pub pinned: Reference,
    pub search: Search,
    /// For messages.
    pub origin: String,
}

/// What to look for beside an image.
#[derive(Clone, PartialEq, Eq)]
pub enum Search {
    /// As in a [`Pin`].
    Exactly(Attached),
    Referrers,
    ReferrersAndCosignTags,
}

/// One thing to ask the registry.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Question {
    Image,
    Child(Digest),
    Referrer(Digest),
    CosignTag(Reference),
    /// It must be there, whatever its tag has become.
    Attached(Digest, Option<String>),
    ReferrersOf(Digest),
    Config(Digest, u64),
    /// An image is whole without it, so the registry may lack it.
    OptionalBlob(Digest, u64),
}

enum Reply {
    Manifest(Fetched),
    Referrers(BTreeSet<Digest>),
    Blob(Blob),
}

/// The listing has the [`Pin`] by which a later run gets the same.
pub async fn list(
    reference: &str,
    pin: Option<&Pin>,
    registries: &Registries,
    platforms: &PlatformFilter,
    spool: &Spool,
) -> Result<Listing> {
    let name = ImageName::full(reference)?;
    // With both, the digest says what to fetch and the tag what to call it.
    let digest = pin.map(|own| own.digest.clone()).or(Written::parse(reference)?.digest);
    let pinned = digest.map_or(name.reference.clone(), Reference::Digest);
    let search = pin.and_then(|own| own.attached.clone()).map_or(Search::ReferrersAndCosignTags, Search::Exactly);
    let (remote, origin) = (registries.source(&name.repository)?.into(), format!("docker://{reference}"));
    let listing = look_up(&Wanted { remote, name: name.clone(), pinned, search, origin }, platforms, spool).await?;

    let (own, others): (Vec<_>, Vec<_>) =
        listing.roots.iter().partition(|root| root.name == GivenName::Full(name.clone()));
    let with_tag = |root: &Root| match &root.name {
        GivenName::Full(name) => (root.descriptor.digest.clone(), Some(name.reference.as_str().into())),
        _ => (root.descriptor.digest.clone(), None),
    };
    // One that is both a referrer and tagged keeps its tag.
    let attached = Some(BTreeSet::from_iter(others.into_iter().map(with_tag)).into_iter().collect());
    let pin = own.first().map(|root| Pin { digest: root.descriptor.digest.clone(), attached });
    let by_digest = own.first().and_then(|root| named_by_digest(root, reference, &listing));
    let mut listing = Listing { pin, ..listing };
    listing.roots.extend(by_digest);
    Ok(listing)
}

/// `NAME:TAG@DIGEST` goes by its tag. But `push` may have to give an index that lacks children a new digest, and must then know that
/// somebody pulls it by the old one.
fn named_by_digest(root: &Root, reference: &str, listing: &Listing) -> Option<Root> {
    let written = Written::parse(reference).ok().filter(|written| written.tag.is_some())?;
    let name = ImageName { reference: Reference::Digest(written.digest?), ..ImageName::full(reference).ok()? };
    let bytes = listing.blobs.known.get(&root.descriptor.digest)?.read(MANIFEST_BYTES).ok()?;
    let manifest = Manifest::parse(&root.descriptor, &bytes).ok()?;
    let is_whole = manifest.children().iter().all(|child| listing.blobs.known.contains_key(&child.digest));
    if is_whole { None } else { Some(Root { name: GivenName::Full(name), ..root.clone() }) }
}

/// Each question is asked as soon as it arises, since a round trip costs more than anything else here.
pub async fn look_up(wanted: &Wanted, filter: &PlatformFilter, spool: &Spool) -> Result<Listing> {
    let mut listing = Listing { path: wanted.origin.clone().into(), ..Default::default() };
    let (mut waiting, mut asked, mut open) =
        (VecDeque::from([(Question::Image, 0)]), BTreeSet::new(), FuturesUnordered::new());
    if let Search::Exactly(attached) = &wanted.search {
        waiting.extend(attached.clone().into_iter().map(|(digest, tag)| (Question::Attached(digest, tag), 1)));
    }
    loop {
        while let Some((question, depth)) = waiting.pop_front_if(|_| open.len() < PARALLEL) {
            ensure!(
                depth <= limits::INDEX_DEPTH,
                "manifests are nested deeper than the limit of {}",
                limits::INDEX_DEPTH
            );
            ensure!(listing.blobs.known.len() <= BLOBS, "it has more than the limit of {BLOBS} blobs");
            if asked.insert(question.clone()) {
                open.push(async move { (ask(&question, wanted, spool).await, question, depth) });
            }
        }
        let Some((reply, question, depth)) = open.next().await else { break };
        match reply? {
            Some(Reply::Manifest(fetched)) => {
                let further = take_manifest(fetched, &question, wanted, filter, &mut listing)?;
                let deeper = |own: &Question| usize::from(matches!(own, Question::Child(_)));
                waiting
                    .extend(further.into_iter().map(|own| (deeper(&own), own)).map(|(step, own)| (own, depth + step)));
            }
            Some(Reply::Referrers(all)) => {
                waiting.extend(all.into_iter().map(|own| (Question::Referrer(own), depth + 1)))
            }
            Some(Reply::Blob(blob)) => add(&mut listing, blob),
            None => {}
        }
    }
    // Whatever order the answers came in.
    listing.roots.sort_by(|one, other| one.descriptor.digest.cmp(&other.descriptor.digest));
    Ok(listing)
}

async fn ask(question: &Question, wanted: &Wanted, spool: &Spool) -> Result<Option<Reply>> {
    let remote = &wanted.remote;
    Ok(match question {
        Question::Image => Some(Reply::Manifest(remote.manifest(&wanted.pinned).await?)),
        Question::Child(digest) | Question::Referrer(digest) => {
            remote.listed_manifest(digest).await?.map(Reply::Manifest)
        }
        Question::CosignTag(tag) => remote.optional_manifest(tag).await?.map(Reply::Manifest),
        Question::Attached(digest, _) => {
            Some(Reply::Manifest(remote.manifest(&Reference::Digest(digest.clone())).await?))
        }
        Question::ReferrersOf(subject) => Some(Reply::Referrers(remote.referrers(subject).await?)),
        Question::Config(digest, size) => {
            download::one(&remote_blob(digest, *size, wanted)?, spool).await?.map(Reply::Blob)
        }
        Question::OptionalBlob(digest, size) => {
            remote.has_blob(digest).await?.then(|| remote_blob(digest, *size, wanted)).transpose()?.map(Reply::Blob)
        }
    })
}

/// Gives the questions that it raises.
fn take_manifest(
    fetched: Fetched,
    question: &Question,
    wanted: &Wanted,
    filter: &PlatformFilter,
    listing: &mut Listing,
) -> Result<Vec<Question>> {
    let (Fetched { descriptor, bytes }, mut further) = (fetched, Vec::new());
    let manifest = Manifest::parse(&descriptor, &bytes)?;
    add(listing, Blob { digest: descriptor.digest.clone(), ..Blob::made(bytes) });
    let optional = |part: &Descriptor| Question::OptionalBlob(part.digest.clone(), part.size);
    further.extend(manifest.config.iter().map(|config| Question::Config(config.digest.clone(), config.size)));
    for layer in manifest.layers() {
        match layer.is_foreign() {
            true => further.push(optional(layer)),
            false => add(listing, remote_blob(&layer.digest, layer.size, wanted)?),
        }
    }
    let children = filter.children(manifest.children()).into_iter();
    further.extend(
        children.map(|child| if child.is_manifest() { Question::Child(child.digest.clone()) } else { optional(child) }),
    );

    if !matches!(wanted.search, Search::Exactly(_)) && !matches!(question, Question::CosignTag(_)) {
        further.push(Question::ReferrersOf(descriptor.digest.clone()));
        let tags = cosign_tags(&descriptor.digest).filter(|_| wanted.search == Search::ReferrersAndCosignTags);
        further.extend(tags.map(Question::CosignTag));
    }
    let name = match question {
        Question::Image => Some(GivenName::Full(wanted.name.clone())),
        Question::CosignTag(tag) => Some(GivenName::Full(ImageName { reference: tag.clone(), ..wanted.name.clone() })),
        Question::Attached(_, Some(tag)) => {
            Some(GivenName::Full(ImageName { reference: Reference::Tag(tag.parse()?), ..wanted.name.clone() }))
        }
        Question::Referrer(_) | Question::Attached(_, None) => manifest.subject.is_some().then_some(GivenName::None),
        _ => None,
    };
    listing.roots.extend(name.map(|name| Root { descriptor, name, has_new_digest: false }));
    Ok(further)
}

/// A local copy beats one that is still in the registry.
fn add(listing: &mut Listing, blob: Blob) {
    if blob.is_local() || !listing.blobs.known.contains_key(&blob.digest) {
        listing.blobs.add("", blob);
    }
}

fn remote_blob(digest: &Digest, size: u64, wanted: &Wanted) -> Result<Blob> {
    ensure!(size < limits::BLOB_BYTES, "blob {digest} is said to have {size} bytes, which is over the limit");
    Ok(Blob::elsewhere(digest.clone(), size, wanted.origin.clone(), Presence::Remote(wanted.remote.clone())))
}

fn cosign_tags(subject: &Digest) -> impl Iterator<Item = Reference> {
    let stem = subject.as_str().replace(':', "-");
    COSIGN_SUFFIXES.into_iter().filter_map(move |suffix| format!("{stem}.{suffix}").parse().ok()).map(Reference::Tag)
}
