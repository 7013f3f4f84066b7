//! The seed as a whole: its spec and objects, how the cluster is made to match them, and its health.

mod attempt;
mod attempts;
mod changes;
pub mod checks;
pub mod claim;
mod converge;
mod drift;
mod export;
pub mod finish;
pub mod health;
pub mod inspect;
mod mend;
pub mod missing;
mod next;
pub mod objects;
pub mod open;
mod preflight;
pub mod reach;
mod resolve;
pub mod start;
mod workloads;

pub use attempt::Proof;
pub use attempts::bring_up;
pub use changes::{Changes, Setting, changes, settings};
pub use converge::Converge;
pub use export::{Listing, listing};
pub use health::{NodeCheck, State, Trouble};
pub use inspect::Status;
pub use next::next;
pub use objects::objects;
pub use resolve::resolve;
pub use start::Started;

#[cfg(test)]
pub use checks::plain_http_advice;
