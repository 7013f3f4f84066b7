//! Makes the cluster hold a seed, or leaves it as it was. Read these in their order:
//!
//! 1. `rollout` has the steps of a run, and tries one spec after another.
//! 2. `attempt` has the steps of one try, up to the commit.
//! 3. `converge` applies the objects of a spec, phase by phase.
//! 4. `conclude` ends the run: by `tidy` after a commit, and otherwise by `undo`.

mod attempt;
mod claim;
mod conclude;
mod converge;
mod open;
mod outcome;
mod preflight;
mod proof;
mod rollout;
mod start;
mod tidy;
mod undo;
mod verify;

pub use attempt::Seeded;
pub use conclude::{conclude, take_back};
pub use open::changed_meanwhile;
pub use outcome::Outcome;
pub use rollout::Rollout;
pub use tidy::sweep_workloads;
pub use undo::Ending;
