//! How the user wants registries to be reached.

use anyhow::{Context, Result};
use ociseed_registry::name::{DOCKER_HUB, Repository};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub ca_files: Vec<ForHost>,
    pub cert_files: Vec<ForHost>,
    pub key_files: Vec<ForHost>,
    /// `None` stands for every host.
    pub plain_http: Vec<Option<String>>,
    pub mirrors: Vec<Mirror>,
    pub uses_cache: bool,
}

impl Options {
    pub fn is_plain(&self, host: &str) -> bool {
        self.plain_http.iter().any(|own| own.as_deref().is_none_or(|own| own == host))
            || self.mirrors.iter().any(|mirror| mirror.is_plain && mirror.address.host == host)
    }

    /// The host and the path at which something of `host` is fetched.
    pub fn through_mirror(&self, host: &str, path: &str) -> (String, String) {
        let mirror = self.mirrors.iter().rfind(|mirror| parse_host(host).is_ok_and(|own| own == mirror.of));
        mirror.map_or((host.into(), path.into()), |Mirror { address, .. }| {
            (address.host.clone(), format!("{}{path}", address.prefix))
        })
    }

    /// Where `repository` is pulled from. Of two mirrors for one host, the last counts.
    pub fn source_of(&self, repository: &Repository) -> Result<Repository> {
        match self.mirrors.iter().rfind(|mirror| repository.host() == Some(&mirror.of)) {
            Some(mirror) => mirror.address.repository(repository.path()).context("its name at the mirror is too long"),
            None => Ok(repository.clone()),
        }
    }
}

/// `HOST[:PORT]`, as a repository has it.
pub fn parse_host(text: &str) -> Result<String> {
    let repository = Repository::on_host(text, "name").filter(|_| !text.contains('/'));
    Ok(repository.context("expected HOST or HOST:PORT")?.host().unwrap_or(DOCKER_HUB).into())
}

/// `[HOST=]FILE`.
#[derive(Clone, Debug)]
pub struct ForHost {
    pub host: Option<String>,
    pub path: PathBuf,
}

impl ForHost {
    /// A file whose own name holds `=` is still that file.
    pub fn parse(text: &OsStr) -> Self {
        let split = text.to_str().and_then(|text| text.split_once('=')).filter(|_| !Path::new(text).exists());
        match split.and_then(|(host, path)| Some((parse_host(host).ok()?, path))) {
            Some((host, path)) => Self { host: Some(host), path: path.into() },
            None => Self { host: None, path: text.into() },
        }
    }

    /// One for this host beats one for all.
    pub fn best<'a>(files: &'a [Self], host: &str) -> Option<&'a Path> {
        Some(&files.iter().filter(|own| own.applies_to(host)).max_by_key(|own| own.host.is_some())?.path)
    }

    pub fn applies_to(&self, host: &str) -> bool {
        self.host.as_deref().is_none_or(|own| own == host)
    }
}

/// `REGISTRY[/PREFIX]`.
#[derive(Clone, Debug)]
pub struct Address {
    pub host: String,
    /// Empty, or with a slash at its end.
    pub prefix: String,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        anyhow::ensure!(!text.starts_with("http://"), "leave out http://, and pass --plain-http");
        let text =
            ["docker://", "oci://", "https://"].iter().fold(text, |text, scheme| text.trim_start_matches(scheme));
        let (host, prefix) = text.split_once('/').unwrap_or((text, ""));
        let prefix = String::from_iter(prefix.split_terminator('/').map(|part| format!("{part}/")));
        let address = parse_host(host).ok().map(|host| Self { host, prefix });
        let address = address.filter(|address| address.repository("name").is_some());
        address.context("expected REGISTRY[/PREFIX], such as registry.example.com:5000/mirror")
    }

    pub fn repository(&self, name: &str) -> Option<Repository> {
        Repository::on_host(&self.host, &format!("{}{name}", self.prefix))
    }
}

/// `HOST=ADDRESS`.
#[derive(Clone, Debug)]
pub struct Mirror {
    of: String,
    address: Address,
    is_plain: bool,
}

impl Mirror {
    pub fn parse(text: &str) -> Result<Self> {
        let (of, address) =
            text.split_once('=').context("expected HOST=ADDRESS, such as docker.io=harbor.example.com/hub")?;
        let plain = address.strip_prefix("http://");
        Ok(Self { of: parse_host(of)?, address: Address::parse(plain.unwrap_or(address))?, is_plain: plain.is_some() })
    }
}
