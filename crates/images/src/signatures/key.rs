//! A public key as cosign writes it.

use anyhow::{Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ed25519_dalek::pkcs8::DecodePublicKey;
use ed25519_dalek::{Digest, Sha512, Signature, VerifyingKey};
use ociseed_base::Problem;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use webpki::{Error, RawPublicKeyEntity, ring};

/// cosign 2 hashes with SHA-256 for every key, and cosign 3 with the hash that suits the curve.
const ALGORITHMS: [&dyn SignatureVerificationAlgorithm; 5] = [
    ring::ECDSA_P256_SHA256,
    ring::ECDSA_P384_SHA256,
    ring::ECDSA_P384_SHA384,
    ring::RSA_PKCS1_2048_8192_SHA256,
    ring::ED25519,
];

#[derive(Clone)]
pub struct Key(SubjectPublicKeyInfoDer<'static>);

impl Key {
    /// Each key of a PEM file.
    pub fn all_in(pem: &str) -> Result<Vec<Self>> {
        let keys = SubjectPublicKeyInfoDer::pem_slice_iter(pem.as_bytes()).map(|key| key.map(Self));
        let keys = keys.collect::<Result<Vec<_>, _>>().unwrap_or_default();
        if keys.is_empty() {
            bail!(match pem.contains("PRIVATE KEY") {
                true => Problem::new("it is a private key").hint("give the public one, such as cosign.pub"),
                false =>
                    Problem::new("it holds no PUBLIC KEY in PEM form").hint("`cosign public-key --key KEY` prints one"),
            });
        }
        // Only a key that suits an algorithm gets as far as a wrong signature.
        let is_usable =
            |key: &Self| key.verdicts(b"", b"").any(|verdict| verdict == Err(Error::InvalidSignatureForPublicKey));
        if !keys.iter().all(is_usable) {
            let problem = Problem::new("it is not an ECDSA P-256 or P-384, RSA or Ed25519 key");
            bail!(
                problem.hint("check such signatures with `cosign verify`, and carry a checksum with --expect-sha256")
            );
        }
        Ok(keys)
    }

    /// As a seed remembers it.
    pub fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.0)
    }

    pub fn from_base64(text: &str) -> Result<Self> {
        Ok(Self(BASE64_STANDARD.decode(text)?.into()))
    }

    pub fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        self.verdicts(message, signature).any(|verdict| verdict.is_ok()) || self.has_signed_hash(message, signature)
    }

    /// With an Ed25519 key, cosign signs by Ed25519ph, which ring lacks.
    fn has_signed_hash(&self, message: &[u8], signature: &[u8]) -> bool {
        let pair = VerifyingKey::from_public_key_der(&self.0).ok().zip(Signature::from_slice(signature).ok());
        pair.is_some_and(|(key, own)| key.verify_prehashed_strict(Sha512::new_with_prefix(message), None, &own).is_ok())
    }

    fn verdicts(&self, message: &[u8], signature: &[u8]) -> impl Iterator<Item = Result<(), Error>> {
        let verify =
            move |algorithm| RawPublicKeyEntity::try_from(&self.0)?.verify_signature(algorithm, message, signature);
        ALGORITHMS.into_iter().map(verify)
    }
}
