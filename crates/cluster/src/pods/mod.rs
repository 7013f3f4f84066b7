//! What all of our pods and objects share, and how to read a pod that is stuck. No I/O.

pub mod admission;
mod daemon_set;
pub mod diagnose;
mod draft;
mod files;
mod metadata;
pub mod pulls;
pub mod short_lived;

pub use admission::NAME_LABEL;
pub use daemon_set::daemon_set;
pub use diagnose::{FORCED_PULL, KUBELET_PATIENCE, Stuck, last_words};
pub use draft::{AgentFolder, Draft, INJECTOR_PATH, Mount, Resources, resources, run_as};
pub use files::{File, Source, agent_files, injector_file};
pub use metadata::{ObjectSettings, free_suffix, listed, of_revision, selecting, short_hash, with};
pub use pulls::{Obstacle, Pull, PullError, insecure_entry};
pub use short_lived::{Target, Tolerance};

#[cfg(test)]
pub use short_lived::probe;
