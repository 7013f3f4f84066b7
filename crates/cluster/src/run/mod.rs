//! One run's hold on a seed: the lock, the undo log, and waiting for pods. Start with [`Session`].

mod changes;
mod holder;
mod lock;
mod namespace;
mod programs;
pub mod pull;
mod rehearsal;
mod session;
mod turns;
mod undo_log;
pub mod wait;

pub use changes::Change;
pub use programs::{upload_agents, upload_file, upload_injectors};
pub use pull::{Queue, ROUTING_PATIENCE};
pub use rehearsal::{Rehearsal, Verdict};
pub use session::{CommitState, Session};
pub use wait::{Needs, Overdue};
