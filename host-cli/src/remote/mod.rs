//! Talks to other registries, for `docker://` sources and for `push`.

mod credentials;
mod failure;
pub mod push;
mod repository;

pub use repository::Remote;

use crate::events::Events;
use anyhow::{Context, Result};
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use ociseed_registry::name::Repository;
use std::net::SocketAddr;
use std::path::PathBuf;

pub use oci_client::RegistryOperation as Access;

/// Requests at once.
pub const PARALLEL: usize = 6;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub ca_files: Vec<PathBuf>,
    pub plain_http: bool,
    /// A local port that leads to the registry, which speaks plain HTTP there.
    pub tunnel: Option<SocketAddr>,
}

pub struct Registries {
    certificates: Vec<Certificate>,
    plain_http: bool,
    tunnel: Option<SocketAddr>,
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
            plain_http: options.plain_http || options.tunnel.is_some(),
            tunnel: options.tunnel,
            events: events.clone(),
        })
    }

    /// Each repository gets its own client, since oci-client keeps one password for each host.
    pub async fn open(&self, repository: &Repository, access: Access) -> Result<Remote> {
        let config = ClientConfig {
            protocol: if self.plain_http { ClientProtocol::Http } else { ClientProtocol::Https },
            extra_root_certificates: self.certificates.clone(),
            use_monolithic_push: true,
            // As a proxy, the tunnel leaves the registry its own name: for its password, and in its redirects.
            http_proxy: self.tunnel.map(|tunnel| format!("http://{tunnel}")),
            connect_timeout: Some(std::time::Duration::from_secs(15)),
            user_agent: concat!("ociseed/", env!("CARGO_PKG_VERSION")),
            ..Default::default()
        };
        let client = config.try_into().context("cannot set up TLS")?;
        let wanted = repository.clone();
        let auth = tokio::task::spawn_blocking(move || credentials::find(&wanted)).await?;
        Remote::connect(client, repository, auth, access, &self.events).await
    }
}

fn read_certificates(path: &std::path::Path) -> Result<Vec<Certificate>> {
    use rustls::pki_types::{CertificateDer, pem::PemObject};
    let bytes = std::fs::read(path)?;
    let is_der = bytes.starts_with(&[0x30, 0x82]);
    let pem = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let all: Vec<_> = if is_der {
        vec![bytes.clone().into()]
    } else {
        CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?
    };
    anyhow::ensure!(!all.is_empty(), "it holds no certificate in PEM or DER form");
    Ok(all.iter().map(|der| Certificate { encoding: CertificateEncoding::Der, data: der.to_vec() }).collect())
}
