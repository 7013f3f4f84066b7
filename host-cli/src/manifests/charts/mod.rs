//! Helm charts: where one comes from, which values it gets, and its rendering.

mod dependencies;
mod fetch;
mod package;
mod remote;
mod render;
mod values;
pub mod version;

pub use fetch::{Charts, Fetched};
pub use package::package;
pub use remote::{ChartPin, Remote};
pub use render::{Chart, Release, render};
pub use values::Values;
