//! All that some images hold, for `inspect`: each name, its files and its attachments, and which a signature covers.

use super::cosign::Claim;
use super::judge::{self, Claims};
use super::{Key, claims};
use crate::artifacts::file::is_executable;
use crate::model::kind::TITLE;
use crate::model::{Content, Image, Images, Kind, edit};
use anyhow::Result;
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Descriptor;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// Far more than a signature with its certificates needs. A larger one is listed, since it may hide something.
const SIGNATURE_BYTES: u64 = 32 << 10;

/// Its JSON form is public, like that of the types below.
#[derive(Serialize)]
pub struct Item {
    pub name: String,
    #[serde(flatten)]
    pub manifest: Part,
    pub platforms: Vec<String>,
    pub attachments: Vec<Part>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    pub kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact_type: Option<String>,
    pub digest: Digest,
    pub size: u64,
    pub signature: Mark,
    pub files: Vec<File>,
}

#[derive(Serialize)]
pub struct File {
    pub path: String,
    pub digest: Digest,
    pub size: u64,
    pub executable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    None,
    /// It has a signature, and no key was given that has made it.
    Unchecked,
    /// The signature of the whole payload is valid.
    Payload,
    /// Its own is valid, or that of the index that lists it.
    Valid,
}

/// `keys` are those for images. `is_payload_signed` says that a valid signature covers them all.
pub async fn list(images: &Images, keys: &[Key], is_payload_signed: bool) -> Result<Vec<Item>> {
    let claims = claims(images, keys, !keys.is_empty()).await?;
    let survey = Survey {
        content: &images.content,
        signed: judge::signed(&claims),
        attached: judge::attached(images),
        claims: &claims,
        least: if is_payload_signed { Mark::Payload } else { Mark::None },
    };
    let (tagged_as_attached, others): (Vec<_>, Vec<_>) =
        images.named.iter().partition(|image| edit::signed_digest(image).is_some());
    let mut shown = BTreeSet::new();
    let mut items = Vec::from_iter(others.into_iter().map(|image| survey.item(image, &mut shown)));
    // One whose image is not here has no row to be a mark on.
    for image in tagged_as_attached {
        if !shown.contains(&image.descriptor.digest) {
            items.push(survey.item(image, &mut shown));
        }
    }
    Ok(items)
}

struct Survey<'a> {
    content: &'a Content,
    claims: &'a Claims,
    signed: BTreeSet<&'a Digest>,
    attached: BTreeMap<Digest, BTreeSet<&'a Digest>>,
    least: Mark,
}

impl Survey<'_> {
    /// Adds its attachments to `shown`.
    fn item(&self, image: &Image, shown: &mut BTreeSet<Digest>) -> Item {
        let root = &image.descriptor.digest;
        let (manifest, mut attachments) = (self.part(root, Mark::None), Vec::new());
        let (mut pending, mut seen) = (vec![(root, manifest.signature)], BTreeSet::from([root]));
        while let Some((digest, mark)) = pending.pop() {
            let children = self.content.manifests.get(digest).into_iter().flat_map(|own| own.children());
            let children = children.map(|child| &child.digest).filter(|own| self.content.blobs.contains_key(own));
            let attached = self.attached.get(digest).into_iter().flatten().copied();
            for (other, is_child) in children.map(|own| (own, true)).chain(attached.map(|own| (own, false))) {
                if !seen.insert(other) {
                    continue;
                }
                let part = self.part(other, if is_child { mark } else { Mark::None });
                pending.push((other, part.signature));
                shown.insert(other.clone());
                // An index's images are its platforms.
                if part.kind != "signature" && !(is_child && part.kind == "image") {
                    attachments.push(part);
                }
            }
        }
        let platforms = image.platforms.iter().map(ToString::to_string).collect();
        Item { name: image.name.to_string(), manifest, platforms, attachments }
    }

    /// `inherited` is the mark of the index that lists it.
    fn part(&self, digest: &Digest, inherited: Mark) -> Part {
        let manifest = self.content.manifests.get(digest);
        let layers = manifest.map(|own| own.layers()).unwrap_or_default();
        let file = |layer: &Descriptor| {
            let (path, executable) = (layer.annotation(TITLE)?.into(), is_executable(layer));
            Some(File { path, digest: layer.digest.clone(), size: layer.size, executable })
        };
        let own = match self.attached.get(digest).into_iter().flatten().any(|own| self.is_signature(own)) {
            _ if self.signed.contains(digest) => Mark::Valid,
            true => Mark::Unchecked,
            false => Mark::None,
        };
        let kind = self.kind(digest);
        // What has no type of its own borrows an image's or an empty config, and then its first layer says the most.
        let stated =
            manifest.and_then(|own| own.artifact_type()).filter(|own| !own.starts_with("application/vnd.oci."));
        let artifact_type = stated.or(layers.first().map(|own| own.media_type.as_str())).filter(|_| kind != "image");
        Part {
            kind,
            artifact_type: artifact_type.map(String::from),
            digest: digest.clone(),
            size: self.size(digest),
            signature: own.max(inherited).max(self.least),
            files: layers.iter().filter_map(file).collect(),
        }
    }

    fn kind(&self, digest: &Digest) -> &'static str {
        let Some(manifest) = self.content.manifests.get(digest) else { return "blob" };
        let types = || manifest.layers().iter().map(|own| own.media_type.as_str()).chain(manifest.artifact_type());
        let has_type = |words: &[&str]| types().any(|own| words.iter().any(|word| own.contains(word)));
        match Kind::of(manifest) {
            _ if judge::can_run(self.content, digest) => "image",
            _ if self.is_signature(digest) => "signature",
            _ if has_type(&["spdx", "cyclonedx", "syft"]) => "sbom",
            _ if has_type(&["in-toto", "dsse", "sigstore.bundle"]) => "attestation",
            Some(kind) => kind.word(),
            None => "artifact",
        }
    }

    /// Whether it holds signatures and nothing else.
    fn is_signature(&self, digest: &Digest) -> bool {
        let (Some(claims), Some(manifest)) = (self.claims.get(digest), self.content.manifests.get(digest)) else {
            return false;
        };
        claims.len() == manifest.layers().len()
            && claims.iter().all(|claim| *claim >= Claim::Invalid)
            && self.size(digest) <= SIGNATURE_BYTES * claims.len() as u64
            && !judge::can_run(self.content, digest)
    }

    fn size(&self, digest: &Digest) -> u64 {
        self.content.reach(digest).iter().filter_map(|own| self.content.blobs.get(own)).map(|blob| blob.size()).sum()
    }
}
