//! Everything that knows of Kubernetes. `CONTRIBUTING.md` lists its layers, and `tests/layers.rs` holds the imports to them.

pub mod api;
mod attempts;
pub mod down;
pub mod k8s;
pub mod load;
pub mod model;
pub mod objects;
pub mod plan;
pub mod render;
pub mod repair;
pub mod session;
pub mod status;
mod steps;
pub mod survey;
pub mod up;
