//! Helm charts: where one comes from, which values it gets, and its rendering.
//!
//! `fetch` gets a `remote` chart, by `pull` or from what is `carried`. `folder` reads the `files` of one on this machine, and
//! `dependencies` completes them. `package` makes an archive of those, and `render` gives all that the chart can run.

mod carried;
mod dependencies;
mod fetch;
mod files;
mod flags;
mod folder;
pub mod listed;
mod package;
mod pull;
mod registry;
mod remote;
mod render;
mod repositories;
pub mod schema;
mod upgrade;
mod values;
pub mod version;

pub use dependencies::{Builder, to_download};
pub use fetch::Charts;
pub use files::ChartFiles;
pub use folder::read as read_folder;
pub use package::package;
pub use pull::Fetched;
pub use remote::{Asker, ChartPin, Remote};
pub use render::{Chart, Life, Release, Rendered, render};
pub use upgrade::united;
pub use values::Values;
