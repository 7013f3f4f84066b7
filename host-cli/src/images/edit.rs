//! Makes one set of images from another: some of them, or more. Signatures and aliases go with their image.

use super::{Image, Images, Kind};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::{Reference, Repository};
use std::collections::{BTreeMap, BTreeSet};

/// Keeps the images that `is_chosen` takes, and their signatures and aliases. What `is_barred` takes goes in any case.
pub fn keep(mut images: Images, is_chosen: impl Fn(&Image) -> bool, is_barred: impl Fn(&Image) -> bool) -> Images {
    let all = std::mem::take(&mut images.named);
    let reached = |kept: &[&Image]| -> BTreeSet<(Repository, Digest)> {
        let own = |image: &&Image| {
            let (repository, digests) = (image.name.repository.clone(), images.content.reach(&image.descriptor.digest));
            digests.into_iter().map(move |digest| (repository.clone(), digest))
        };
        kept.iter().flat_map(own).collect()
    };
    let subject = |image: &Image| Some((image.name.repository.clone(), signed_digest(image)?));
    let before = reached(&Vec::from_iter(&all));
    let (signatures, others): (Vec<&Image>, Vec<&Image>) =
        all.iter().partition(|image| subject(image).is_some_and(|subject| before.contains(&subject)));

    let originals = others.iter().filter(|image| image.alias_of.is_none());
    let verdicts = BTreeMap::from_iter(originals.map(|image| (&image.name, (is_chosen(image), is_barred(image)))));
    let is_kept = |image: &&Image| {
        let (original_is_chosen, original_is_barred) =
            image.alias_of.as_ref().and_then(|name| verdicts.get(name)).copied().unwrap_or_default();
        (is_chosen(image) || original_is_chosen) && !is_barred(image) && !original_is_barred
    };
    let mut kept = Vec::from_iter(others.iter().copied().filter(is_kept));
    let after = reached(&kept);
    kept.extend(
        signatures
            .into_iter()
            .filter(|image| !is_barred(image) && subject(image).is_some_and(|subject| after.contains(&subject))),
    );
    images.named = kept.into_iter().cloned().collect();
    tidy(images)
}

/// A name that both have moves to the `new` image, and so do its aliases.
pub fn merge(mut old: Images, mut new: Images) -> Images {
    let key = |image: &Image| (image.name.served(), image.alias_of.is_some());
    let originals = new.named.iter().filter(|image| image.alias_of.is_none());
    let originals = BTreeMap::from_iter(originals.map(|image| (image.name.clone(), image.clone())));
    let replaced = BTreeSet::from_iter(new.named.iter().map(key));
    let aliases = old.named.iter().filter(|image| !replaced.contains(&key(image))).filter_map(|alias| {
        let original = originals.get(alias.alias_of.as_ref()?)?;
        Some(Image { name: alias.name.clone(), alias_of: alias.alias_of.clone(), ..original.clone() })
    });
    new.named.extend(Vec::from_iter(aliases));

    let taken = BTreeSet::from_iter(new.named.iter().map(key));
    let outdated = Vec::from_iter(old.named.extract_if(.., |image| taken.contains(&key(image))));
    new.named.append(&mut old.named);
    new.referrers.append(&mut old.referrers);
    new.content.absorb(old.content);

    // A signature stays for as long as its image does, under whichever name.
    let reach = |images: &[Image]| {
        BTreeSet::from_iter(images.iter().flat_map(|image| new.content.reach(&image.descriptor.digest)))
    };
    let lost = &reach(&outdated) - &reach(&new.named);
    new.named.retain(|image| signed_digest(image).is_none_or(|digest| !lost.contains(&digest)));
    tidy(new)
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
    let candidates = Vec::from_iter(images.referrers.iter().map(|referrer| &referrer.digest));
    let attached = BTreeSet::from_iter(content.follow_referrers(&mut needed, &candidates));
    images.referrers = attached.into_iter().filter_map(|digest| content.describe(digest)).collect();
    images.content.blobs.retain(|digest, _| needed.contains(digest));
    images.content.manifests.retain(|digest, _| needed.contains(digest));
    images
}

/// The image that a tag such as cosign's `sha256-HEX.sig` belongs to.
pub fn signed_digest(image: &Image) -> Option<Digest> {
    signed_by(&image.name.reference)
}

pub fn signed_by(reference: &Reference) -> Option<Digest> {
    let Reference::Tag(tag) = reference else { return None };
    tag.as_str().split('.').next()?.replacen('-', ":", 1).parse().ok()
}
