//! Makes one set of images from another: some of them, or more. Signatures and aliases go with their image.

use super::{Content, Image, Images, Kind};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::{ImageName, Reference, Repository};
use std::collections::{BTreeMap, BTreeSet};

/// A digest, with a repository in which it can be pulled.
type Place = (Repository, Digest);

/// Keeps the images that `is_chosen` takes, and their signatures and aliases. What `is_barred` takes goes in any case.
pub fn keep(mut images: Images, is_chosen: impl Fn(&Image) -> bool, is_barred: impl Fn(&Image) -> bool) -> Images {
    let all = std::mem::take(&mut images.named);
    let (mut candidates, mut others): (Vec<&Image>, Vec<&Image>) =
        all.iter().partition(|image| signed_digest(image).is_some());
    let mut signatures = take_signatures_of(&others, &mut candidates, &images.content);
    // These are signatures of nothing that is here, so they are judged like any image.
    others.append(&mut candidates);

    let originals = others.iter().filter(|image| image.alias_of.is_none());
    let verdicts: BTreeMap<_, _> = originals.map(|image| (&image.name, (is_chosen(image), is_barred(image)))).collect();
    let is_kept = |image: &&Image| {
        let (original_is_chosen, original_is_barred) =
            image.alias_of.as_ref().and_then(|name| verdicts.get(name)).copied().unwrap_or_default();
        (is_chosen(image) || original_is_chosen) && !is_barred(image) && !original_is_barred
    };
    let mut kept: Vec<&Image> = others.iter().copied().filter(is_kept).collect();
    signatures.retain(|signature| !is_barred(signature));
    kept.extend(take_signatures_of(&kept, &mut signatures, &images.content));
    images.named = kept.into_iter().cloned().collect();
    tidy(images)
}

/// Takes out of `candidates` the signatures of `images`, and the signatures of those in turn.
fn take_signatures_of<'a>(images: &[&'a Image], candidates: &mut Vec<&'a Image>, content: &Content) -> Vec<&'a Image> {
    let mut signatures = Vec::new();
    let mut subjects = images.to_vec();
    while !subjects.is_empty() && !candidates.is_empty() {
        let signed = places(subjects, content);
        let is_attached = |image: &mut &Image| {
            signed_digest(image).is_some_and(|digest| signed.contains(&(image.name.repository.clone(), digest)))
        };
        subjects = candidates.extract_if(.., is_attached).collect();
        signatures.extend(&subjects);
    }
    signatures
}

/// Where all that `images` reach can be pulled.
fn places<'a>(images: impl IntoIterator<Item = &'a Image>, content: &Content) -> BTreeSet<Place> {
    let mut places = BTreeSet::new();
    for image in images {
        for digest in content.reach(&image.descriptor.digest) {
            places.insert((image.name.repository.clone(), digest));
        }
    }
    places
}

/// A name that both have moves to the `new` image, and so do its aliases. The old image stays, named by its digest.
pub fn merge(mut old: Images, mut new: Images) -> Images {
    let key = |image: &Image| (image.name.served(), image.alias_of.is_some());
    let originals = new.named.iter().filter(|image| image.alias_of.is_none());
    let originals: BTreeMap<_, _> = originals.map(|image| (image.name.clone(), image.clone())).collect();
    let replaced: BTreeSet<_> = new.named.iter().map(key).collect();
    for alias in old.named.iter().filter(|image| !replaced.contains(&key(image))) {
        if let Some(original) = alias.alias_of.as_ref().and_then(|name| originals.get(name)) {
            new.named.push(Image { name: alias.name.clone(), alias_of: alias.alias_of.clone(), ..original.clone() });
        }
    }

    let taken: BTreeSet<_> = new.named.iter().map(key).collect();
    for image in old.named {
        if !taken.contains(&key(&image)) {
            new.named.push(image);
        } else if old.content.blobs.contains_key(&image.descriptor.digest) {
            // A damaged image has no content that could stay.
            new.named.extend(superseded(image));
        }
    }
    new.referrers.append(&mut old.referrers);
    new.content.absorb(old.content);

    // An image that has another name in its repository needs none by its digest, and one such name is enough.
    let mut served = places(new.named.iter().filter(|image| image.superseded_tag.is_none()), &new.content);
    new.named.retain(|image| {
        image.superseded_tag.is_none()
            || served.insert((image.name.repository.clone(), image.descriptor.digest.clone()))
    });
    tidy(new)
}

/// What is left of `image` once its tag has moved. `None` for one that has no tag.
fn superseded(image: Image) -> Option<Image> {
    let Reference::Tag(tag) = image.name.reference else { return None };
    let reference = Reference::Digest(image.descriptor.digest.clone());
    let by_digest = |repository| ImageName { repository, reference: reference.clone() };
    Some(Image {
        name: by_digest(image.name.repository),
        alias_of: image.alias_of.map(|original| by_digest(original.repository)),
        superseded_tag: Some(tag),
        ..image
    })
}

/// Sorts the names, and drops the referrers and blobs that they do not lead to.
pub fn tidy(mut images: Images) -> Images {
    let content = &images.content;
    images.named.sort_by_cached_key(|image| (image.name.to_string(), image.alias_of.is_some()));
    let mut needed = BTreeSet::new();
    for image in &mut images.named {
        // Two sources may each have some platforms of one index.
        let reached = content.reach(&image.descriptor.digest);
        image.platforms = reached.iter().filter_map(|digest| content.platforms.get(digest)).cloned().collect();
        image.size = reached.iter().filter_map(|digest| content.blobs.get(digest)).map(|blob| blob.size()).sum();
        image.kind = content.manifests.get(&image.descriptor.digest).and_then(Kind::of);
        needed.extend(reached);
    }
    let attached: BTreeSet<&Digest> = images.referrers_by_subject().follow(&mut needed).into_iter().collect();
    images.referrers = attached.into_iter().filter_map(|digest| images.content.describe(digest)).collect();
    images.content.blobs.retain(|digest, _| needed.contains(digest));
    images.content.manifests.retain(|digest, _| needed.contains(digest));
    images
}

/// The image that a tag such as cosign's `sha256-HEX.sig` belongs to. Some builds tag an image with a bare digest, so
/// such a one that can run, or whose tag spells its own digest, belongs to nothing.
pub fn signed_digest(image: &Image) -> Option<Digest> {
    let digest = signed_by(&image.name.reference)?;
    let has_suffix = image.name.reference.as_str().contains('.');
    let is_attachment = (has_suffix || image.platforms.is_empty()) && digest != image.descriptor.digest;
    is_attachment.then_some(digest)
}

pub fn signed_by(reference: &Reference) -> Option<Digest> {
    let Reference::Tag(tag) = reference else { return None };
    tag.as_str().split('.').next()?.replacen('-', ":", 1).parse().ok()
}
