//! `ociseed.yaml`: all that one stick is to hold, and the lock that has a colleague pack the same.
//!
//! `read` and `hauler` turn a file into the `model`, with the help of `fields`. `resolve` makes sources of that, by the `lock`.

mod fields;
mod hauler;
mod lock;
mod model;
mod read;
mod resolve;
#[cfg(test)]
mod tests;

pub use lock::{Locking, Renewal};
pub use model::schema;
pub use read::is_declaration;
pub use resolve::{Resolved, Resolver};
