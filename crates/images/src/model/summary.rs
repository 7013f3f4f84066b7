//! What users are told about an image. `index.json` carries it, so that a running seed can tell it too.

use super::{Image, Kind, platform};
use anyhow::Result;
use ociseed_registry::digest::Digest;
use ociseed_registry::index::{self, Dialect, SIZE};
use ociseed_registry::manifest::{Descriptor, Platform};
use ociseed_registry::name::Tag;
use serde::Serialize;
use std::collections::BTreeSet;

const KIND: &str = "ociseed.kind";
const PLATFORMS: &str = "ociseed.platforms";
const SUPERSEDED_TAG: &str = "ociseed.superseded-tag";

/// Its JSON form is public.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: String,
    pub digest: Digest,
    pub platforms: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias_of: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub new_digest: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull: Option<String>,
    /// The tag that it had until another image took that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub superseded_tag: Option<String>,
    /// The manifests below it, which can be pulled by their digests too. Empty where only `index.json` was read.
    #[serde(skip)]
    pub children: BTreeSet<Digest>,
    /// The name below a registry's address.
    #[serde(skip)]
    pub served: String,
}

/// Reads that mark from an entry of `index.json`.
pub fn superseded_tag(entry: &Descriptor) -> Option<Tag> {
    entry.annotation(SUPERSEDED_TAG)?.parse().ok()
}

/// The entries of a payload's `index.json` that have no name.
pub fn attachments_in(index: &[u8]) -> BTreeSet<Digest> {
    let entries = index::parse(index, Dialect::Ociseed).unwrap_or_default();
    entries.into_iter().filter(|entry| entry.name.is_none()).map(|entry| entry.descriptor.digest).collect()
}

impl Summary {
    pub fn of(image: &Image) -> Self {
        Self {
            name: image.name.to_string(),
            digest: image.descriptor.digest.clone(),
            platforms: image.platforms.iter().map(ToString::to_string).collect(),
            kind: image.kind,
            size: image.size,
            alias_of: image.alias_of.as_ref().map(ToString::to_string),
            new_digest: image.has_new_digest,
            pull: None,
            superseded_tag: image.superseded_tag.as_ref().map(|tag| tag.as_str().into()),
            children: BTreeSet::new(),
            served: image.name.served(),
        }
    }

    /// For an image of which nothing but the name is known.
    pub fn of_name(name: &str) -> Self {
        Self {
            name: name.into(),
            digest: Digest::of(b""),
            platforms: Vec::new(),
            kind: None,
            size: 0,
            alias_of: None,
            new_digest: false,
            pull: None,
            superseded_tag: None,
            children: BTreeSet::new(),
            served: String::new(),
        }
    }

    pub(super) fn annotations(&self) -> Vec<(String, String)> {
        let mut annotations = vec![(PLATFORMS.into(), self.platforms.join(",")), (SIZE.into(), self.size.to_string())];
        if let Some(kind) = self.kind {
            annotations.push((KIND.into(), kind.word().into()));
        }
        if let Some(tag) = &self.superseded_tag {
            annotations.push((SUPERSEDED_TAG.into(), tag.clone()));
        }
        annotations
    }

    /// The named images of a payload's `index.json`.
    pub fn from_index(bytes: &[u8]) -> Result<Vec<Self>> {
        let summary = |entry: index::Entry| {
            let annotation = |key| entry.descriptor.annotation(key);
            let name = entry.name.as_ref()?;
            Some(Self {
                name: name.to_string(),
                digest: entry.descriptor.digest.clone(),
                platforms: annotation(PLATFORMS).unwrap_or_default().split_terminator(',').map(String::from).collect(),
                kind: annotation(KIND).and_then(Kind::from_word),
                size: annotation(SIZE).and_then(|size| size.parse().ok()).unwrap_or(entry.descriptor.size),
                alias_of: annotation(index::ALIAS_OF).map(String::from),
                new_digest: false,
                pull: None,
                superseded_tag: annotation(SUPERSEDED_TAG).map(String::from),
                children: BTreeSet::new(),
                served: name.served(),
            })
        };
        Ok(index::parse(bytes, Dialect::Ociseed)?.into_iter().filter_map(summary).collect())
    }

    pub fn is_superseded(&self) -> bool {
        self.superseded_tag.is_some()
    }

    /// The name that it had before it was superseded.
    pub fn superseded_name(&self) -> Option<String> {
        let (repository, _) = self.name.split_once('@')?;
        Some(format!("{repository}:{}", self.superseded_tag.as_ref()?))
    }

    pub fn runs_on(&self, node: &Platform) -> bool {
        self.platforms.iter().filter_map(|text| platform::parse(text).ok()).any(|own| platform::matches(node, &own))
    }

    pub fn pulled_from(self, registry: &str) -> Self {
        Self { pull: Some(format!("{registry}/{}", self.served)), ..self }
    }
}
