//! Flux's `Kustomization` and `HelmRelease`, with the `sources` that they refer to, their `variables` and their `values`.

mod fields;
mod kustomization;
mod release;
mod sources;
mod values;
mod variables;

pub use kustomization::kustomization;
pub use release::release;
pub use sources::BOOTSTRAP;
pub use variables::Variables;
