//! Installs the entries of an application as Helm releases, and takes them back to an earlier version.
//!
//! `prepare` renders each entry and makes a [`Plan`], which changes nothing and says what would be lost. Carrying that out runs
//! the user's own `helm`, with this program as its post-renderer. Start with [`Plan`].

// These keep the code plain.
#![warn(
    clippy::fn_params_excessive_bools,
    clippy::from_iter_instead_of_collect,
    clippy::needless_for_each,
    clippy::struct_excessive_bools,
    clippy::too_many_lines
)]

mod helm;
mod objects;
mod plan;
mod post_render;
mod prepare;
mod readiness;
mod releases;
mod values;

pub use helm::Helm;
pub use plan::Plan;
pub use post_render::{COMMAND as POST_RENDER_COMMAND, post_render};
pub use prepare::{Stick, for_a_rollback, for_a_stick};
pub use releases::trim;
pub use values::{GivenValues, site_values_for};

type Result<T, E = ociseed_cluster::Failure> = std::result::Result<T, E>;
