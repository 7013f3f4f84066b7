//! cosign's signatures: of images for `--verify-key`, and of a whole `payload` for `--signed-by`. No transparency log is asked.

pub mod contents;
mod cosign;
mod judge;
mod key;
mod payload;

pub use cosign::is_signature;
pub use key::Key;
pub use payload::{Carrier, Payload, SIGNATURE_FILE, Signer, carry_over, require_signed};

use crate::model::{Image, Images, download, edit};
use crate::spool::Spool;
use anyhow::{Result, bail, ensure};
use cosign::Claim;
use futures::{StreamExt, TryStreamExt, stream};
use judge::Claims;
use ociseed_base::{Events, Failures, Problem, count};
use ociseed_registry::limits::MANIFEST_BYTES;

const AT_ONCE: usize = 6;

/// Some of the images must each be signed by one of `keys`.
pub struct Demand<'a> {
    /// The flag or the file that asks for it.
    pub by: &'a str,
    pub keys: &'a [Key],
    pub is_for: &'a dyn Fn(&Image) -> bool,
}

/// Gives `images` without the signatures whose image is not among them. It downloads only signatures.
pub async fn verify(mut images: Images, demand: &Demand<'_>, keeps_going: bool, events: &Events) -> Result<Images> {
    let Demand { by, keys, is_for } = *demand;
    if !images.named.iter().any(is_for) {
        return Ok(images);
    }
    events.step("Checking signatures");
    let judgement = judge::judge(&images, is_for, &claims(&images, keys, true).await?);
    if keeps_going && judgement.signed > 0 {
        let told = |(name, reason)| (format!("{name}"), Problem::new(format!("{by} refuses {name}: {reason}")));
        events.left_out(Failures(judgement.refused.iter().map(told).collect()));
        images = edit::keep(images, |_| true, |image| judgement.refused.contains_key(&image.name));
    } else if !judgement.refused.is_empty() {
        let heading = format!("{by} refuses {}:", count(judgement.refused.len(), "image"));
        let lines = judgement.refused.iter().map(|(name, reason)| format!("{name}: {reason}"));
        bail!(
            Problem::new(heading)
                .details(lines)
                .hint("give a key for each publisher, or leave an image out with --exclude")
        );
    }
    for name in &judgement.orphans {
        events.warning(format!("leaving out {name}: it is attached to an image that the sources do not have"));
    }
    images.named.retain(|image| !judgement.orphans.contains(&image.name));
    ensure!(judgement.signed > 0, "the sources hold signatures, and no image");
    events.note(format!("The signatures of {} are valid", count(judgement.signed, "image")));
    Ok(edit::tidy(images))
}

async fn claims(images: &Images, keys: &[Key], may_download: bool) -> Result<Claims> {
    let (content, spool) = (&images.content, &Spool::default());
    let layers =
        content.manifests.iter().flat_map(|(digest, manifest)| manifest.layers().iter().map(move |own| (digest, own)));
    let readings = layers.filter(|(_, layer)| is_signature(layer)).map(async |(manifest, layer)| {
        let claim = match content.blobs.get(&layer.digest) {
            // A signature has a few kilobytes. A bundle of this size holds a report.
            Some(blob) if blob.size() > MANIFEST_BYTES => Claim::Attestation,
            Some(blob) if blob.is_omitted() || !(blob.is_local() || may_download) => Claim::Omitted,
            Some(blob) if let Some(local) = download::one(blob, spool).await? => {
                cosign::read(layer, &local.read(MANIFEST_BYTES)?, keys)
            }
            _ => Claim::Malformed,
        };
        anyhow::Ok((manifest, claim))
    });
    let mut claims = Claims::new();
    for (manifest, claim) in stream::iter(readings).buffered(AT_ONCE).try_collect::<Vec<_>>().await? {
        claims.entry(manifest.clone()).or_default().push(claim);
    }
    Ok(claims)
}
