//! Talks to other registries, for `docker://` sources and for `push`, and downloads a `file` from a web server.
//!
//! `client` gets one request to a host and back. `repository`, `blob` and `upload` are the distribution protocol. A blob
//! and a file share one `download`.

mod blob;
mod client;
mod download;
pub mod file;
mod options;
pub mod push;
mod repository;
mod upload;

pub use options::{Address, ForHost, Mirror, Options, parse_host};
pub use repository::{Fetched, Remote};

use crate::cache::Cache;
use anyhow::{Result, anyhow};
use client::{Credentials, Host};
use ociseed_base::Events;
use ociseed_net::PrivateSocket;
use ociseed_registry::name::{DOCKER_HUB, Repository};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

/// Images, or small requests, at once.
pub const PARALLEL: usize = 16;

/// A URL, or an address of Git, without what may be a password or a token.
pub fn without_login(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or(authority);
    format!("{scheme}://{host}{}", path.split('?').next().unwrap_or(path))
}

/// One for a whole run, so that each host has one set of connections, one set of tokens and one pace.
pub struct Registries {
    options: Options,
    hosts: Mutex<HashMap<String, Arc<Host>>>,
    credentials: Arc<Credentials>,
    cache: OnceLock<Option<Arc<Cache>>>,
    events: Events,
}

impl Registries {
    pub fn new(options: Options, events: &Events) -> Self {
        Self {
            options,
            hosts: Mutex::default(),
            credentials: Arc::default(),
            cache: OnceLock::new(),
            events: events.clone(),
        }
    }

    /// To pull from, through its mirror if it has one.
    pub fn source(&self, repository: &Repository) -> Result<Remote> {
        let repository = self.options.source_of(repository)?;
        Ok(Remote::for_pull(self.host(repository.host().unwrap_or(DOCKER_HUB))?, repository.path(), self.cache()))
    }

    pub fn cache(&self) -> Option<Arc<Cache>> {
        self.cache
            .get_or_init(|| self.options.uses_cache.then(|| Cache::open(&self.events)).flatten().map(Arc::new))
            .clone()
    }

    /// To push to. `tunnel` is a local socket that leads to the registry, which speaks plain HTTP there.
    pub fn destination(&self, name: &str, tunnel: Option<Arc<PrivateSocket>>) -> Result<Destination> {
        Ok(Destination(match tunnel {
            Some(tunnel) => Host::behind(tunnel, name, Some(self.credentials.clone()), &self.events)?.into(),
            None => self.host(name)?,
        }))
    }

    fn host(&self, name: &str) -> Result<Arc<Host>> {
        let mut hosts = self.hosts.lock().map_err(|_| anyhow!("an earlier request has failed"))?;
        if let Some(host) = hosts.get(name) {
            return Ok(host.clone());
        }
        let host = Host::new(name, &self.options, self.credentials.clone(), &self.events)?;
        Ok(hosts.entry(name.into()).or_insert(host.into()).clone())
    }
}

pub struct Destination(Arc<Host>);

/// A seed as a registry. What it serves is not cached.
pub struct SeedRegistry(Arc<Host>);

impl SeedRegistry {
    pub fn at(port: Arc<PrivateSocket>, events: &Events) -> Result<Self> {
        Ok(Self(Host::of_a_seed(port, events)?.into()))
    }

    pub fn repository(&self, path: &str) -> Remote {
        Remote::for_pull(self.0.clone(), path, None)
    }
}
