//! The objects that guard a seed against what others do in the cluster. A seed does without one that it cannot have, and
//! `up` and `status` then name the risk.

mod budget;
mod circles;
pub mod drain;
mod guard;
mod plan;
pub mod port;
mod risks;

pub use budget::{budget, needs_budget};
pub use circles::circles;
pub use guard::{guard_against_drains, guard_the_old_replicas};
pub use plan::plan;
pub use risks::{Risk, of_safeguards, risks};

#[cfg(test)]
pub use risks::RiskKind;
