//! Connects to a replica, which is known by its very certificate.
//!
//! The rules of access list that. So a key that has been renewed stops working, which no authority could bring about, and neither
//! a name nor a clock is involved.

use super::PROVIDER;
use ociseed_registry::digest::Digest;
use ociseed_registry::http::Access;
use ociseed_registry::stream::Encryption;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use std::io;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// Once this has succeeded, the other end may be given the password.
///
/// rustls by itself reads 4 KiB at a time, so there is a buffer of `buffer_bytes` below it.
pub async fn secure(
    socket: TcpStream,
    encryption: Encryption,
    rules: &Access,
    buffer_bytes: usize,
) -> io::Result<Box<dyn Stream>> {
    if encryption == Encryption::None {
        return Ok(Box::new(socket));
    }
    let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned(rules.certificates.clone())))
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    let name = ServerName::from(socket.peer_addr()?.ip());
    let socket = BufReader::with_capacity(buffer_bytes, socket);
    Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, socket).await?))
}

#[derive(Debug)]
struct Pinned(Vec<Digest>);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.0.contains(&Digest::of(certificate)) {
            return Err(Error::General("the server there does not have the seed's certificate".into()));
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
