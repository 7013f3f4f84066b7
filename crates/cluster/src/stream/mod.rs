//! A payload that travels through `exec`: the replicas that take it, and how they pass it on.

mod allowance;
mod delivery;
mod fill;
mod frames;
mod holdings;
mod resume;
mod upkeep;
mod wire;

pub use allowance::Allowance;
pub use delivery::{Delivery, Goal, Stream};
pub use fill::Fill;
pub use upkeep::{drop_leftovers, fix_replicas};
