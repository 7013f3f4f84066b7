//! Which images the signatures vouch for.

use super::cosign::Claim;
use crate::model::{Content, Image, Images, edit};
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::{DOCKER_CONFIG, Manifest, OCI_CONFIG};
use ociseed_registry::name::{ImageName, Reference};
use std::collections::{BTreeMap, BTreeSet};

/// What each manifest's signatures say.
pub type Claims = BTreeMap<Digest, Vec<Claim>>;

#[derive(Default)]
pub struct Judgement {
    pub signed: usize,
    /// Each with the reason.
    pub refused: BTreeMap<ImageName, String>,
    /// Signatures and other attachments whose image is not in the sources.
    pub orphans: BTreeSet<ImageName>,
}

pub fn judge(images: &Images, is_meant: &dyn Fn(&Image) -> bool, claims: &Claims) -> Judgement {
    let content = &images.content;
    let (signed, attached) = (signed(claims), attached(images));
    // Anyone who may push can attach something, so an attachment is exempt only if no runtime would start it.
    let stowaways =
        images.referrers.iter().map(|own| &own.digest).filter(|own| !signed.contains(own) && can_run(content, own));
    let stowaways = Vec::from_iter(stowaways);
    let referrers = images.referrers_by_subject();

    let mut judgement = Judgement::default();
    for image in images.named.iter().filter(|image| is_meant(image)) {
        let digest = &image.descriptor.digest;
        let reason = match subject_of(image, content).filter(|_| !signed.contains(digest) && !can_run(content, digest))
        {
            Some(subject) if !content.manifests.contains_key(&subject) => {
                judgement.orphans.insert(image.name.clone());
                continue;
            }
            Some(_) if is_named_as_attachment(image) => continue,
            _ if !signed.contains(digest) => {
                let own = attached.get(digest).into_iter().flatten().filter_map(|own| claims.get(*own)).flatten();
                Some(why_unsigned(image, own.max()))
            }
            _ if stowaways.is_empty() => None,
            _ => {
                let followed = referrers.follow(&mut content.reach(digest));
                let stowaway = stowaways.iter().find(|own| followed.contains(own));
                stowaway.map(|own| format!("the unsigned image {own} is attached to it"))
            }
        };
        match reason {
            Some(reason) => drop(judgement.refused.insert(image.name.clone(), reason)),
            None => judgement.signed += usize::from(image.alias_of.is_none()),
        }
    }
    judgement
}

/// The digests that have a valid signature.
pub fn signed(claims: &Claims) -> BTreeSet<&Digest> {
    BTreeSet::from_iter(claims.values().flatten().flat_map(|claim| match claim {
        Claim::Signs(digests) => &digests[..],
        _ => &[],
    }))
}

/// For each manifest, those that are attached to it by a tag or as referrers.
pub fn attached(images: &Images) -> BTreeMap<Digest, BTreeSet<&Digest>> {
    let (content, mut attached) = (&images.content, BTreeMap::<_, BTreeSet<_>>::new());
    let by_tag = images.named.iter().filter_map(|image| Some((edit::signed_digest(image)?, &image.descriptor.digest)));
    let by_subject = content.manifests.keys().filter_map(|digest| Some((content.subject_of(digest)?.clone(), digest)));
    by_tag.chain(by_subject).for_each(|(subject, digest)| attached.entry(subject).or_default().extend([digest]));
    attached
}

fn subject_of(image: &Image, content: &Content) -> Option<Digest> {
    edit::signed_digest(image).or(content.subject_of(&image.descriptor.digest).cloned())
}

/// An ordinary tag, such as a chart's, needs a signature of its own even if its manifest has a subject.
fn is_named_as_attachment(image: &Image) -> bool {
    edit::signed_digest(image).is_some() || matches!(image.name.reference, Reference::Digest(_))
}

pub fn can_run(content: &Content, digest: &Digest) -> bool {
    let is_image = |manifest: &Manifest| {
        let has_config =
            manifest.config.as_ref().is_some_and(|own| [OCI_CONFIG, DOCKER_CONFIG].contains(&&*own.media_type));
        has_config
            && manifest.layers().iter().any(|layer| layer.media_type.contains("tar") || layer.media_type.is_empty())
    };
    content
        .reach(digest)
        .iter()
        .any(|own| content.platforms.contains_key(own) || content.manifests.get(own).is_some_and(is_image))
}

fn why_unsigned(image: &Image, best: Option<&Claim>) -> String {
    match best {
        None if image.has_new_digest => "it has no signature, and its archive lost the digest that was signed".into(),
        None => "it has no cosign signature".into(),
        Some(Claim::Attestation) => "it has an attestation, but no signature".into(),
        Some(Claim::Malformed) => "its signature is malformed".into(),
        Some(Claim::Invalid) => "its signature is by another key, or has been changed".into(),
        Some(Claim::Omitted) => "a delta leaves out its signature; give the delta's base too".into(),
        Some(Claim::Signs(others)) => {
            let others = Vec::from_iter(others.iter().map(Digest::as_str)).join(", ");
            format!("its signature is for another digest: {others}, and not {}", image.descriptor.digest)
        }
    }
}
