//! `--self-repair`: runs `repair --watch` in the cluster, from an image of the static CLI that the seed serves. Start with `hooks`.

mod drains;
mod hooks;
mod image;
mod objects;
mod plan;
mod rights;

pub use drains::adjust_budgets;
pub use hooks::SelfRepairing;
pub use image::{is_its_image, is_its_name, is_outdated, others_in, refuse_to_remove_only_its_image, with_its_image};
pub use objects::deployment_key;
pub use plan::plan;
