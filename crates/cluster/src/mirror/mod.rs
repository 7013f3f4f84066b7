//! Makes the original image names work, by a block in each node's registry files. Start with `hooks`.
//!
//! `plan` decides which nodes get the block, and the ledger lists them. `setup` starts the relays on the mirror's port, has
//! `writers` put the block on the nodes, and proves it. `joiners` do that for nodes that come later. `ending` and `removal`
//! take it off again.

mod ending;
mod faults;
mod health;
mod hooks;
mod joiners;
pub mod manual;
mod objects;
mod plan;
mod preflight;
mod release;
mod removal;
mod setup;
mod writers;

pub use faults::explain_pull;
pub use health::unproved;
pub use hooks::Mirroring;
pub use manual::Instructions;
pub use plan::{plan, planned_ledger, with_pull_names};
pub use setup::{note_proved, pull_the_probes};

#[cfg(test)]
pub use objects::{Job, writer};
