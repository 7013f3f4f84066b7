//! What every other crate of ociseed needs in order to talk to the user without printing: errors with a way out, progress
//! events, and Ctrl-C. Start with [`Problem`] and [`Events`].

mod events;
mod interrupt;
mod problem;
pub mod yaml;

pub use events::{Event, Events};
pub use interrupt::{Interrupt, Interrupted};
pub use problem::{Failures, Problem, WrongCall, count, refuse_for};
