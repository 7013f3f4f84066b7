//! What one of cosign's signatures says, in either of its two forms.

use super::Key;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Descriptor;
use serde_json::Value;

/// The signed text is the layer, and the signature is an annotation beside it.
const SIMPLE_SIGNING: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const SIMPLE_SIGNING_TYPE: &str = "cosign container image signature";
/// The layer holds both, in a DSSE envelope. A version follows this.
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT: &str = "application/vnd.in-toto+json";
/// Other predicates are attestations, such as a scan's report. Those do not say that the image is approved.
const SIGN_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

/// Ordered by how much it tells the user when it is the best that an image has.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Attestation,
    Malformed,
    /// Another key made it, or it was changed.
    Invalid,
    /// A delta leaves it out.
    Omitted,
    Signs(Vec<Digest>),
}

pub fn is_signature(layer: &Descriptor) -> bool {
    layer.media_type == SIMPLE_SIGNING || layer.media_type.starts_with(BUNDLE)
}

pub fn read(layer: &Descriptor, content: &[u8], keys: &[Key]) -> Claim {
    let is_valid = |message: &[u8], signature: &str| {
        BASE64_STANDARD
            .decode(signature)
            .is_ok_and(|signature| keys.iter().any(|key| key.has_signed(message, &signature)))
    };
    let claim = match layer.media_type.as_str() {
        SIMPLE_SIGNING => {
            layer.annotation(SIGNATURE_ANNOTATION).and_then(|own| simple(content, is_valid(content, own)))
        }
        _ => bundle(content, is_valid),
    };
    claim.unwrap_or(Claim::Malformed)
}

fn simple(payload: &[u8], is_valid: bool) -> Option<Claim> {
    let critical = serde_json::from_slice::<Value>(payload).ok()?.get_mut("critical")?.take();
    if !is_valid {
        return Some(Claim::Invalid);
    }
    let digest = critical["image"]["docker-manifest-digest"].as_str()?.parse().ok()?;
    (critical["type"] == SIMPLE_SIGNING_TYPE).then(|| Claim::Signs(vec![digest]))
}

fn bundle(content: &[u8], is_valid: impl Fn(&[u8], &str) -> bool) -> Option<Claim> {
    let envelope = serde_json::from_slice::<Value>(content).ok()?.get_mut("dsseEnvelope")?.take();
    let payload =
        BASE64_STANDARD.decode(envelope["payload"].as_str()?).ok().filter(|_| envelope["payloadType"] == STATEMENT)?;
    let statement: Value = serde_json::from_slice(&payload).ok()?;
    if statement["predicateType"] != SIGN_PREDICATE {
        return Some(Claim::Attestation);
    }
    // DSSE signs the payload together with its type and their lengths.
    let message = [format!("DSSEv1 {} {STATEMENT} {} ", STATEMENT.len(), payload.len()).as_bytes(), &payload].concat();
    let mut signatures = envelope["signatures"].as_array()?.iter().filter_map(|entry| entry["sig"].as_str());
    if !signatures.any(|signature| is_valid(&message, signature)) {
        return Some(Claim::Invalid);
    }
    let digests = statement["subject"].as_array()?.iter().filter_map(|subject| subject["digest"].as_object()).flatten();
    Some(Claim::Signs(
        digests.filter_map(|(algorithm, hex)| format!("{algorithm}:{}", hex.as_str()?).parse().ok()).collect(),
    ))
}
