//! What a registry's reference stood for when it was looked up. A lock stores it.

use ociseed_registry::digest::Digest;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Signatures and the like, each with its tag if it has one.
pub type Attached = BTreeMap<Digest, Option<String>>;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub digest: Digest,
    /// With `None`, they are looked for again.
    #[serde(default = "nothing", skip_serializing_if = "is_nothing")]
    pub attached: Option<Attached>,
}

fn nothing() -> Option<Attached> {
    Some(Attached::new())
}

fn is_nothing(attached: &Option<Attached>) -> bool {
    *attached == nothing()
}
