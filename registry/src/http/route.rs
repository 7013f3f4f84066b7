//! Parses a request's target into values that cannot be wrong, before the catalog is touched.

use super::range::position;
use crate::digest::Digest;
use crate::name::{Reference, is_repository_path};

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    Ping,
    Catalog(Page),
    Index,
    Repository { name: String, upstream: Option<String>, resource: Resource },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Resource {
    Manifest(Reference),
    Blob(Digest),
    Tags(Page),
    Referrers { subject: Digest, artifact_type: Option<String> },
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Page {
    pub size: Option<usize>,
    pub after: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum BadRoute {
    Path,
    Name,
    Tag,
    Digest,
    PageSize,
    Upload,
}

impl Route {
    pub fn parse(path: &str, query: &str) -> Result<Self, BadRoute> {
        let path = percent_decode(path);
        let rest = match path.as_str() {
            "/v2" | "/v2/" => return Ok(Self::Ping),
            "/v2/_catalog" => return page(query).map(Self::Catalog),
            super::INDEX_PATH => return Ok(Self::Index),
            other => other.strip_prefix("/v2/").ok_or(BadRoute::Path)?,
        };
        // Read from the right: a name may itself hold `blobs`, `manifests` or `tags`.
        let (rest, last) = rest.rsplit_once('/').ok_or(BadRoute::Path)?;
        let (name, kind) = rest.rsplit_once('/').ok_or(BadRoute::Path)?;
        let digest = || last.parse::<Digest>().map_err(|_| BadRoute::Digest);
        let resource = match (kind, last) {
            ("manifests", _) if last.contains(':') => digest().map(Reference::Digest).map(Resource::Manifest),
            ("manifests", _) => last.parse().map(Reference::Tag).map(Resource::Manifest).map_err(|_| BadRoute::Tag),
            ("blobs", "uploads") => return Err(BadRoute::Upload),
            ("uploads", _) if name.ends_with("/blobs") => return Err(BadRoute::Upload),
            ("blobs", _) => digest().map(Resource::Blob),
            ("tags", "list") => page(query).map(Resource::Tags),
            ("referrers", _) => {
                digest().map(|subject| Resource::Referrers { subject, artifact_type: parameter(query, "artifactType") })
            }
            _ => return Err(BadRoute::Path),
        };
        if !is_repository_path(name) {
            return Err(BadRoute::Name);
        }
        Ok(Self::Repository { name: name.into(), upstream: parameter(query, "ns"), resource: resource? })
    }
}

fn page(query: &str) -> Result<Page, BadRoute> {
    let size = parameter(query, "n").map(|digits| position(&digits).ok_or(BadRoute::PageSize)).transpose()?;
    Ok(Page { size, after: parameter(query, "last") })
}

/// An empty value counts as none. `+` stays as it is: media types hold it, and no value holds a space.
pub(super) fn parameter(query: &str, key: &str) -> Option<String> {
    let value = query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))?;
    (!value.is_empty()).then(|| percent_decode(value))
}

fn percent_decode(text: &str) -> String {
    if !text.contains('%') {
        return text.into();
    }
    let hex = |byte: &u8| char::from(*byte).to_digit(16);
    let mut decoded = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    while let [first, tail @ ..] = rest {
        rest = tail;
        match (first, tail.first().and_then(hex), tail.get(1).and_then(hex)) {
            (b'%', Some(high), Some(low)) => {
                decoded.push((high * 16 + low) as u8);
                rest = &tail[2..];
            }
            _ => decoded.push(*first),
        }
    }
    String::from_utf8_lossy(&decoded).into_owned()
}
