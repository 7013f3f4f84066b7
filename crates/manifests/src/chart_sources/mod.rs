//! The objects from which Flux, Argo CD and k3s fetch charts. `point` has the `editor` lead them to another registry, and
//! `advice` says what the user must add for that.

mod advice;
mod editor;
mod point;

pub use advice::{refused_by_projects, unfindable_versions, what_to_add};
pub use point::Pointing;

use super::list::Cause;
use std::collections::{BTreeMap, BTreeSet};

/// Where it starts and ends, and what is to stand there.
pub type Edit = (usize, usize, String);

/// A controller runs in a pod, and so reaches a seed by another address than a node does.
pub struct ChartRegistry {
    pub address: String,
    /// That of a seed.
    pub pull_secret: Option<String>,
}

impl ChartRegistry {
    /// A Secret that the user makes from `ca.crt` of the pull secret. Flux refuses to take an authority from a Secret of that type.
    fn authority_secret(&self) -> Option<String> {
        let pull_secret = self.pull_secret.as_ref()?;
        Some(format!("{}-ca", pull_secret.strip_suffix("-pull").unwrap_or(pull_secret)))
    }
}

/// How an object fetches its chart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fetcher {
    Flux,
    K3s,
    /// A `repoURL` with no scheme, and a `chart`.
    ArgoCdHelm,
    /// A `repoURL` with `oci://`, which is the whole name.
    ArgoCdOci,
}

#[derive(Default)]
pub struct ChartSources {
    /// The objects that have been changed, by their labels, with each new address.
    pub changed: BTreeMap<String, BTreeSet<(Fetcher, String)>>,
    /// Those that keep an address outside the registry.
    pub outside: BTreeSet<Cause>,
}
