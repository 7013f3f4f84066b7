//! Where a chart is to be fetched from, and what that came to.

use ociseed_registry::digest::Digest;
use ociseed_registry::name::Written;
use reqwest::Url;
use serde::{Deserialize, Serialize};
use std::fmt;

/// A lock stores it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ChartPin {
    /// In a registry, its tag. It is empty for one that was asked for by its digest.
    pub version: String,
    pub archive: Digest,
    /// In a registry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifest: Option<Digest>,
}

/// A chart that is not on this machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remote {
    /// Of a Helm repository if there is a `name`, and otherwise of the chart itself.
    pub(super) url: String,
    pub(super) name: Option<String>,
    /// A range, which may be empty.
    pub(super) version: String,
}

impl Remote {
    pub fn at(url: &str, version: &str) -> Self {
        Self { url: url.into(), name: None, version: version.into() }
    }

    pub fn in_repository(url: &str, name: &str, version: &str) -> Self {
        match url.trim_end_matches('/') {
            url if url.starts_with("oci://") => Self::at(&format!("{url}/{name}"), version),
            url => Self { name: Some(name.into()), ..Self::at(url, version) },
        }
    }

    pub fn is_at(&self, url: &str) -> bool {
        self.url == url
    }

    /// The URL of its Helm repository, if it has one.
    pub fn helm_repository(&self) -> Option<&str> {
        self.name.as_ref().map(|_| self.url.as_str())
    }

    /// For a chart in a registry, the reference of exactly what `pin` stands for.
    pub fn reference(&self, pin: &ChartPin) -> Option<String> {
        let repository = Written::parse(self.url.strip_prefix("oci://")?).ok()?.repository;
        let tag = if pin.version.is_empty() { String::new() } else { format!(":{}", pin.version) };
        Some(format!("{repository}{tag}@{}", pin.manifest.as_ref()?))
    }

    /// The same chart, with nothing left to resolve.
    pub(super) fn exactly(&self, pin: &ChartPin) -> Self {
        match self.reference(&ChartPin { version: String::new(), ..pin.clone() }) {
            Some(reference) => Self::at(&format!("oci://{reference}"), ""),
            None => Self { version: pin.version.clone(), ..self.clone() },
        }
    }
}

/// Without the password that its URL may have.
impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bare = |mut url: Url| url.set_password(None).ok().map(|()| url.as_str().trim_end_matches('/').to_owned());
        let url = Url::parse(&self.url)
            .ok()
            .filter(|own| own.password().is_some())
            .and_then(bare)
            .unwrap_or(self.url.clone());
        let words = [self.name.as_deref().unwrap_or(&url), &self.version];
        f.write_str(words.join(" ").trim_end())?;
        self.name.iter().try_for_each(|_| write!(f, " from {url}"))
    }
}
