//! Where a chart is to be fetched from, and what that came to.

use super::version::{self, Range};
use anyhow::{Context, Result};
use ociseed_images::artifacts::chart::repository_at;
use ociseed_images::legal;
use ociseed_registry::digest::Digest;
use ociseed_registry::name::{ImageName, Reference, Written};
use regex::Regex;
use reqwest::Url;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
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
    /// The `.prov` file that lay beside the archive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Digest>,
}

/// A chart that is not on this machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remote {
    /// Of a Helm repository if there is a `name`, and otherwise of the chart itself.
    pub(super) url: String,
    pub(super) name: Option<String>,
    /// A range, which may be empty.
    pub(super) version: String,
    pub(super) asker: Asker,
}

/// Who will match the range against the tags of a registry. Each takes other tags for versions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Asker {
    Helm,
    /// For an `OCIRepository`, which may first thin out the tags by a regular expression.
    Flux {
        filter: String,
    },
    ArgoCd,
}

impl Remote {
    pub fn at(url: &str, version: &str) -> Self {
        Self { url: url.into(), name: None, version: version.into(), asker: Asker::Helm }
    }

    pub fn in_repository(url: &str, name: &str, version: &str) -> Self {
        match url.trim_end_matches('/') {
            url if url.starts_with("oci://") => Self::at(&format!("{url}/{name}"), version),
            url => Self { name: Some(name.into()), ..Self::at(url, version) },
        }
    }

    pub fn asked_by(self, asker: Asker) -> Self {
        Self { asker, ..self }
    }

    /// The tags that the chart which it has come to, of this `version`, needs so that a registry finds it as its repository did.
    /// There `1.2.0` is only that tag, and helm passes over `v1.2.0` for a range.
    pub fn tags_in_a_registry(&self, version: &str) -> BTreeSet<String> {
        let mut tags = BTreeSet::from([version.to_owned()]);
        if self.name.is_some() {
            tags.extend(version::parse(version).map(|parsed| parsed.to_string()));
            if version::parse(&self.version).is_some() {
                tags.insert(self.version.clone());
            }
        }
        tags
    }

    /// What it is called on a stick, as far as its address tells.
    pub fn carried_name(&self) -> Option<ImageName> {
        let repository = match &self.name {
            Some(name) => repository_at(&self.url, name)?,
            None => ImageName::full(self.url.strip_prefix("oci://")?).ok()?.repository,
        };
        Some(ImageName { repository, reference: Reference::Tag(legal::tag(&self.version)) })
    }

    /// With its port, and without a login.
    pub fn host(&self) -> &str {
        let address = self.url.split_once("://").map_or(self.url.as_str(), |(_, rest)| rest);
        let authority = address.split('/').next().unwrap_or_default();
        authority.rsplit('@').next().unwrap_or_default()
    }

    /// The one of a repository's `versions` that its asker would take. In a registry those are tags.
    pub fn choose<'a>(&self, versions: &[&'a str]) -> Result<Option<&'a str>> {
        let is_in_registry = self.name.is_none();
        let as_tag = self.version.replace('+', "_");
        let exact = versions.iter().copied().find(|version| **version == as_tag);
        match self.asker {
            Asker::Flux { .. } => {}
            // In a registry, what looks like one version is fetched as a tag, so `1.2` is no range there.
            _ if is_in_registry && version::parse(&self.version).is_some() => return Ok(exact),
            _ if exact.is_some() => return Ok(exact),
            _ => {}
        }

        let range = Range::parse(&self.version).with_context(|| format!("{} is no range of versions", self.version))?;
        let filter = match &self.asker {
            Asker::Flux { filter } => Some(Regex::new(filter).context("its semverFilter")?),
            _ => None,
        };
        let mut candidates = Vec::new();
        for written in versions {
            let parsed = match self.asker {
                Asker::Helm if is_in_registry => version::parse_strictly(written),
                Asker::Flux { .. } => version::parse_strictly(written.strip_prefix('v').unwrap_or(written)),
                _ => version::parse(written),
            };
            if let Some(parsed) = parsed
                && range.contains(&parsed)
                && filter.as_ref().is_none_or(|filter| filter.is_match(written))
            {
                candidates.push((parsed, *written));
            }
        }
        Ok(candidates.into_iter().max().map(|(_, written)| written))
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
        if let Asker::Flux { filter } = &self.asker
            && !filter.is_empty()
        {
            write!(f, " matching {filter}")?;
        }
        if self.name.is_some() {
            write!(f, " from {url}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tool_takes_its_own_version() {
        let versions = ["1.2.3", "1.3.0", "v1.4.0", "1.5", "latest"];
        let in_registry = |range, asker| Remote::at("oci://a.io/web", range).asked_by(asker);
        let flux = |filter: &str| Asker::Flux { filter: filter.into() };
        for (chart, expected) in [
            (in_registry("1.x", Asker::Helm), Some("1.3.0")),
            (in_registry("1.x", flux("")), Some("v1.4.0")),
            (in_registry("1.x", flux(r"^1\.2\.")), Some("1.2.3")),
            (in_registry("1.x", Asker::ArgoCd), Some("1.5")),
            (in_registry("1.4.0", Asker::Helm), None),
            (in_registry("1.4.0", Asker::ArgoCd), None),
            (in_registry("1.4.0", flux("")), Some("v1.4.0")),
            (in_registry("1.2", Asker::Helm), None),
            (Remote::in_repository("https://a.io", "web", "1.2"), Some("1.2.3")),
            (Remote::in_repository("https://a.io", "web", "1.4.0"), Some("v1.4.0")),
        ] {
            assert_eq!(chart.choose(&versions).unwrap(), expected, "{chart:?}");
        }
    }
}
