//! The objects that guard a seed against what others do in the cluster. A seed does without one that it cannot have, and
//! `up` and `status` then name the risk.

mod budget;
pub mod drain;
pub mod port;
mod risks;

pub use budget::{budget, is_too_old_for_a_full_budget, needs_budget};
pub use risks::{Risk, of_safeguards, risks};
