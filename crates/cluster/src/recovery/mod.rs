//! A seed whose record is gone, or is older than its replicas. What is on the volumes is the seed.
//!
//! `reconstruct` pieces a record together from the objects that are left. A run then starts the replicas, `ask` learns
//! what they hold, and `adopt` takes that for the running seed. The run's commit writes the new record.

mod adopt;
mod ask;
mod folders;
mod reconstruct;
mod seeds;

pub use adopt::adopt;
pub use ask::{ask_the_running, check_chunks, check_greetings, outdated_record};
pub use reconstruct::{running, with_a_record};
pub use seeds::all_seeds;
