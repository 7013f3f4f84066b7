//! Helm charts: where one comes from, which values it gets, and its rendering.

mod dependencies;
mod fetch;
mod render;
mod values;
mod version;

pub use fetch::{Charts, Remote};
pub use render::{Chart, Release, render};
pub use values::Values;
