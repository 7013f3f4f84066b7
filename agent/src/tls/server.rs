//! A replica's port, which takes both TLS and plain HTTP. The first byte tells them apart.

use super::readable::{OnlyReadable, PageTester};
use super::{HANDSHAKE, PROVIDER};
use ociseed_registry::digest::Digest;
use ociseed_registry::http::{Responder, Session, Socket, Transport};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::NoServerSessionStorage;
use std::error::Error;
use std::io;
use std::sync::{Arc, PoisonError, RwLock};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

/// A client that reads slowly has this much waiting for it, encrypted. More makes for fewer writes.
const AMPLE_BUFFER_BYTES: usize = 128 << 10;
/// Only so many connections get that, and the others a small one, so that all fit in a replica's memory.
const AMPLE_BUFFERS: usize = 32;
const SMALL_BUFFER_BYTES: usize = 8 << 10;

#[derive(Clone)]
pub struct Port {
    /// `None` for a replica that has no key.
    acceptor: Arc<RwLock<Option<TlsAcceptor>>>,
    /// Each TLS connection holds a copy, so this counts them.
    connections: Arc<()>,
    tester: Arc<PageTester>,
}

impl Port {
    pub fn new() -> io::Result<Self> {
        Ok(Self { acceptor: Arc::default(), connections: Arc::default(), tester: Arc::new(PageTester::new()?) })
    }

    /// `pem` has a certificate and its key, which new connections get. Gives the digest of the certificate.
    pub fn set_key(&self, pem: &[u8]) -> Result<Digest, Box<dyn Error>> {
        let certificate = CertificateDer::from_pem_slice(pem)?;
        let digest = Digest::of(&certificate);
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate], PrivateKeyDer::from_pem_slice(pem)?)?;
        // A client's next connection may well reach another replica.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        *self.acceptor.write().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(config).into());
        Ok(digest)
    }

    async fn serve_tls<R: Responder>(&self, acceptor: TlsAcceptor, socket: &mut Socket, mut session: Session<R>) {
        let counted = self.connections.clone();
        let is_crowded = Arc::strong_count(&counted) > AMPLE_BUFFERS;
        let buffer_bytes = if is_crowded { SMALL_BUFFER_BYTES } else { AMPLE_BUFFER_BYTES };
        let Ok(mut stream) = acceptor.accept(socket).await else { return };
        session.note_that_it_is_encrypted();
        self.answer(&session, &mut stream, buffer_bytes).await;
        if !session.is_upgrading() {
            return;
        }
        // The runtime's own TLS, inside that of its relay. It is boxed so that other connections do not carry its size.
        let inner = async {
            let Ok(mut stream) = acceptor.accept(stream).await else { return };
            self.answer(&session, &mut stream, buffer_bytes).await;
        };
        Box::pin(inner).await;
    }

    async fn answer<R: Responder>(
        &self,
        session: &Session<R>,
        stream: &mut TlsStream<impl AsyncRead + AsyncWrite + Unpin>,
        buffer_bytes: usize,
    ) {
        stream.get_mut().1.set_buffer_limit(Some(buffer_bytes));
        session.serve(OnlyReadable { stream, tester: &self.tester, write_limit: buffer_bytes }).await;
    }
}

impl Transport for Port {
    async fn serve<R: Responder>(&self, socket: &mut Socket, session: Session<R>) {
        let Some(first_byte) = socket.peek().await else { return };
        let acceptor = self.acceptor.read().unwrap_or_else(PoisonError::into_inner).clone();
        match acceptor {
            Some(acceptor) if first_byte == HANDSHAKE => Box::pin(self.serve_tls(acceptor, socket, session)).await,
            _ => session.serve(socket).await,
        }
    }
}
