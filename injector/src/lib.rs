//! What the injector and the agent both need in order to run as PID 1 in an image that has nothing for them.

pub mod ask;
pub mod exit;
#[cfg(feature = "no-backtraces")]
mod no_backtraces;
pub mod signals;
pub mod values;
pub mod volume;
