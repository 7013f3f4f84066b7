//! A payload's `index.json`: which name stands for which manifest.

use crate::manifest::{Descriptor, Manifest};
use crate::name::ImageName;
use crate::{Result, limits};

pub const FILE: &str = "index.json";
pub const LAYOUT_FILE: &str = "oci-layout";
pub const LAYOUT: &[u8] = br#"{"imageLayoutVersion":"1.0.0"}"#;

/// An entry's full name or alias.
pub const NAME: &str = "io.containerd.image.name";
/// The layout specification's own name annotation. Tools fill it with a tag or with a full name.
pub const REF_NAME: &str = "org.opencontainers.image.ref.name";
/// Where Zarf keeps a name. Elsewhere it names the image that this one was built on.
pub const BASE_NAME: &str = "org.opencontainers.image.base.name";
/// Marks an alias, and gives the full name that it stands for.
pub const ALIAS_OF: &str = "ociseed.alias-of";
/// The bytes of all that an entry reaches in this payload, referrers aside.
pub const SIZE: &str = "ociseed.size";

/// Who wrote the index, and hence where its names are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Ociseed,
    Zarf,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub descriptor: Descriptor,
    /// `None` for a referrer, which belongs wherever its subject is.
    pub name: Option<ImageName>,
    pub is_alias: bool,
}

/// The descriptors of any layout's `index.json`.
pub fn descriptors(bytes: &[u8]) -> Result<Vec<Descriptor>> {
    Ok(Manifest::parse_within(FILE, bytes, limits::INDEX_BYTES)?.children().to_vec())
}

pub fn parse(bytes: &[u8], dialect: Dialect) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for descriptor in descriptors(bytes)? {
        let is_alias = descriptor.annotation(ALIAS_OF).is_some();
        let name = match (dialect, descriptor.annotation(BASE_NAME), descriptor.annotation(NAME)) {
            (Dialect::Zarf, Some(name), _) => Some(ImageName::literal(name)?),
            (_, _, Some(name)) if is_alias => Some(ImageName::literal(name)?),
            (_, _, Some(name)) => Some(ImageName::full(name)?),
            _ => None,
        };
        entries.push(Entry { descriptor, name, is_alias });
    }
    Ok(entries)
}
