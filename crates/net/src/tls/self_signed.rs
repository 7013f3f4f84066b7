//! Trusts a server whose certificate is itself one of the trusted authorities, as `openssl req -x509` makes it.

use anyhow::Result;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use std::sync::Arc;

/// Whether `message` is rustls refusing such a server. The libraries in between pass on only its words.
pub fn is_refusal(message: &str) -> bool {
    message.contains("CaUsedAsEndEntity")
}

#[derive(Debug)]
pub struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    authorities: Vec<CertificateDer<'static>>,
}

impl Verifier {
    pub fn new(authorities: Vec<CertificateDer<'static>>) -> Result<Arc<Self>> {
        let mut roots = RootCertStore::empty();
        // rustls builds no verifier without one.
        let nobody = CertificateDer::from_pem_slice(super::NOBODY)?;
        roots.add_parsable_certificates(authorities.iter().cloned().chain([nobody]));
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), super::provider()).build()?;
        Ok(Arc::new(Self { usual, authorities }))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(own, chain, name, ocsp, now) {
            // It gets this far only with a certificate that is in date.
            Err(error) if is_refusal(&error.to_string()) => {
                if !self.authorities.contains(own) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                verify_server_name(&ParsedCertificate::try_from(own)?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    /// For registry.test, from 2026-12-25 for 30 days.
    const SAMPLE: &[u8] = include_bytes!("self_signed_sample.pem");
    const NEW_YEAR_2027: u64 = 1_798_761_600;

    #[test]
    fn only_the_very_certificate_in_date_and_under_its_name_is_trusted() {
        let [sample, other] = [SAMPLE, crate::tls::NOBODY].map(|pem| CertificateDer::from_pem_slice(pem).unwrap());
        for (trusted, name, time, is_trusted) in [
            (&sample, "registry.test", NEW_YEAR_2027, true),
            (&other, "registry.test", NEW_YEAR_2027, false),
            (&sample, "other.test", NEW_YEAR_2027, false),
            (&sample, "registry.test", NEW_YEAR_2027 + 40 * 86400, false),
            (&sample, "registry.test", NEW_YEAR_2027 - 40 * 86400, false),
        ] {
            let (verifier, now) = (Verifier::new(vec![trusted.clone()]).unwrap(), Duration::from_secs(time));
            let verdict = verifier.verify_server_cert(
                &sample,
                &[],
                &name.try_into().unwrap(),
                &[],
                UnixTime::since_unix_epoch(now),
            );
            assert_eq!(verdict.is_ok(), is_trusted, "{name} at {time}: {verdict:?}");
        }
    }
}
