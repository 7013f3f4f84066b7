//! Everything that knows of Kubernetes. `CONTRIBUTING.md` lists its folders, and `tests/layers.rs` holds the imports to them.

pub mod access;
pub mod change;
pub mod chunks;
pub mod down;
pub mod gate;
pub mod keep;
pub mod load;
pub mod mirror;
pub mod model;
pub mod needs;
pub mod placement;
pub mod pods;
pub mod recovery;
pub mod render;
pub mod repair;
pub mod report;
pub mod run;
pub mod safeguards;
pub mod seed;
pub mod status;
pub mod storage;
pub mod stream;
pub mod survey;
#[cfg(test)]
mod tests;
pub mod up;
