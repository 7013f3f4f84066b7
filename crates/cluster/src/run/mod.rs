//! One run's hold on a seed: the lock, the undo log, and waiting for pods.

mod holder;
mod injectors;
mod lock;
mod namespace;
pub mod pull;
mod rehearsal;
mod session;
mod turns;
mod undo_log;
pub mod wait;

pub use injectors::{upload_file, upload_injectors};
pub use pull::{Queue, ROUTING_PATIENCE};
pub use rehearsal::{Rehearsal, Verdict};
pub use session::{Phase, Session};
pub use wait::Needs;
