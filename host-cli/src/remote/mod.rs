//! Talks to other registries, for `docker://` sources and for `push`.

mod bridge;
mod credentials;
mod failure;
pub mod push;
mod repository;

pub use repository::Remote;

use crate::events::Events;
use crate::tls::self_signed;
use anyhow::{Context, Result};
use bridge::Bridge;
use failure::Failure;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use ociseed_registry::name::{DOCKER_HUB, Repository};
use repository::USER_AGENT;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::OnceCell;

pub use oci_client::RegistryOperation as Access;

/// Requests at once.
pub const PARALLEL: usize = 6;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub ca_files: Vec<PathBuf>,
    pub plain_http: bool,
    /// A local port that leads to the registry, which speaks plain HTTP there.
    pub tunnel: Option<SocketAddr>,
}

pub struct Registries {
    certificates: Vec<CertificateDer<'static>>,
    plain_http: bool,
    tunnel: Option<SocketAddr>,
    bridge: OnceCell<Arc<Bridge>>,
    events: Events,
}

impl Registries {
    pub fn new(options: &Options, events: &Events) -> Result<Self> {
        let mut certificates = Vec::new();
        for path in &options.ca_files {
            certificates.extend(read_certificates(path).with_context(|| format!("--ca-file {}", path.display()))?);
        }
        Ok(Self {
            certificates,
            plain_http: options.plain_http,
            bridge: OnceCell::new(),
            tunnel: options.tunnel,
            events: events.clone(),
        })
    }

    pub async fn open(&self, repository: &Repository, access: Access) -> Result<Remote> {
        let host = repository.host().unwrap_or(DOCKER_HUB);
        let tunnel = self.tunnel.or_else(|| self.bridge.get()?.leads_to(host));
        match self.open_through(tunnel, repository, access).await {
            Err(error) if self_signed::is_refusal(&format!("{error:#}")) => {
                let bridge =
                    self.bridge.get_or_try_init(async || Bridge::open(&self.certificates).await.map(Arc::new)).await?;
                let unreached = |cause| Failure::from(OciDistributionError::RequestError(cause)).explained(host);
                let address = bridge.reach(host).await.map_err(unreached)?;
                self.open_through(Some(address), repository, access).await
            }
            outcome => outcome,
        }
    }

    /// Each repository gets its own client, since oci-client keeps one password for each host.
    async fn open_through(
        &self,
        tunnel: Option<SocketAddr>,
        repository: &Repository,
        access: Access,
    ) -> Result<Remote> {
        let certificate = |der: &CertificateDer| Certificate { encoding: CertificateEncoding::Der, data: der.to_vec() };
        let config = ClientConfig {
            protocol: if self.plain_http || tunnel.is_some() { ClientProtocol::Http } else { ClientProtocol::Https },
            extra_root_certificates: self.certificates.iter().map(certificate).collect(),
            use_monolithic_push: true,
            // As a proxy, the tunnel leaves the registry its own name: for its password, and in its redirects.
            http_proxy: tunnel.map(|tunnel| format!("http://{tunnel}")),
            connect_timeout: Some(CONNECT_TIMEOUT),
            user_agent: USER_AGENT,
            ..Default::default()
        };
        let client = config.try_into().context("cannot set up TLS")?;
        let wanted = repository.clone();
        let auth = tokio::task::spawn_blocking(move || credentials::find(&wanted)).await?;
        let remote = Remote::connect(client, repository, auth, access, &self.events).await?;
        Ok(remote.holding(self.bridge.get().map(|bridge| bridge.clone() as _)))
    }
}

fn read_certificates(path: &std::path::Path) -> Result<Vec<CertificateDer<'static>>> {
    let bytes = std::fs::read(path)?;
    let is_der = bytes.starts_with(&[0x30, 0x82]);
    let pem = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let all: Vec<_> = if is_der {
        vec![bytes.clone().into()]
    } else {
        CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?
    };
    anyhow::ensure!(!all.is_empty(), "it holds no certificate in PEM or DER form");
    Ok(all)
}
