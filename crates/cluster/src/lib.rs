//! A seed in a Kubernetes cluster: starting it, changing it, checking it, and removing it.
//!
//! Three values carry a run. A [`Request`] is what the user has asked for. `Observed` is what the cluster is like. `plan` makes a
//! [`SeedSpec`] of the two, and `deploy` makes the cluster match that, or leaves it as it was. Each feature has a folder, in which
//! only the steps do I/O. Start with [`up()`], and then read `deploy/rollout.rs`.

// These keep the code plain.
#![warn(
    clippy::fn_params_excessive_bools,
    clippy::from_iter_instead_of_collect,
    clippy::needless_for_each,
    clippy::struct_excessive_bools,
    clippy::too_many_lines
)]

mod access;
mod change;
mod chunks;
mod deploy;
mod down;
mod feature;
mod features;
mod gate;
mod health;
pub mod history;
mod keep;
mod load;
mod mirror;
mod model;
mod needs;
mod placement;
mod plan;
mod pods;
mod quota;
mod recovery;
mod render;
mod repair;
mod report;
mod run;
mod safeguards;
mod self_repair;
mod status;
mod storage;
mod stream;
mod survey;
#[cfg(test)]
mod tests;
mod up;
mod watch;

pub use access::Keys;
pub use access::password::random as random_password;
pub use access::secret::key as pull_secret;
pub use change::{Base, Edit, lock_for_an_edit};
pub use deploy::Outcome;
pub use down::{Removed, down};
pub use gate::{Confirmed, Lost, confirm_losses};
pub use health::{Listing, NodeCheck, Remedy, State, Status, Trouble, free_disk, inspect, listing};
pub use load::{ImageLoad, ImageOutcome, Loaded, NodeLoad, load};
pub use mirror::Instructions;
pub use model::{
    COMPONENT, Command, DEFAULT_PORT, Distribution, EVERYBODY, Expose, Failure, Fault, INSTANCE, Ledger, Load,
    MANAGED_BY, MirrorConfig, MirrorOptions, OCISEED, OnFailure, POD_PORT, Policy, Probe, Request, Route, Seed,
    SeedSpec, Selection, Settings, Storage, StorageChoice, Via, key_fingerprint, registry_address,
};
pub use needs::applications::has_older_versions;
pub use needs::{Needs, search as search_needs};
pub use plan::{Changes, Setting, flags_of};
pub use recovery::{all_seeds, outdated_record};
pub use render::{Platform, Rendered, render};
pub use repair::repair;
pub use report::files as report_files;
pub use run::Session;
pub use self_repair::is_outdated as has_outdated_self_repair;
pub use status::{Pulls, running_spec, status};
pub use storage::folder_path;
pub use survey::platforms;
pub use up::{Compared, up};
pub use watch::{WatchOptions, watch};
