//! Kustomizations: what one `refers` to, a controller's `edits` to it, and its `build`, for which the checkout gets a `shadow`.

mod build;
mod edits;
mod refers;
mod shadow;

pub use build::{Built, build, change};
pub use edits::{Edits, ImageRule};
pub use refers::Kustomizations;

pub const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
