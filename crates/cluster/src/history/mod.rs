//! A seed's memory: its revisions, the versions of its applications, and the site's own values for those. Start with [`History`].
//!
//! Each is a Secret of its own, which no pod mounts. A [`Recorder`] writes the history after a run's commit, under the same lock.

mod applications;

mod recorder;
mod revisions;
mod site_values;
mod store;

pub use applications::{Application, ApplicationState, Release, ReleaseName, Version};

pub use recorder::{Provenance, Recorder, record};
pub use revisions::{Backup, History, Moved, Revision};
pub use site_values::SiteValues;
pub use store::read;

/// No spec describes these objects, and a seed may or may not have them. Only `down` deletes the history.
pub(crate) fn keys(seed: &crate::model::Seed) -> [ociseed_kube::Key; 2] {
    [store::key(seed), SiteValues::key(seed)]
}
