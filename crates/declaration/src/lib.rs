//! `ociseed.yaml`: all that one stick is to hold, and the lock that has a colleague pack the same.
//!
//! `read` and `hauler` turn a file into the `model`, with the help of `fields`. `resolve` makes sources of that and of its
//! `files`, by the `lock`. `needs` only lists them. Start with [`Resolver`].

mod fields;
mod files;
mod hauler;
mod install;
mod lock;
mod model;
mod needs;
mod read;
mod resolve;
#[cfg(test)]
mod tests;

pub use install::Application;
pub use lock::{Locking, Renewal};
pub use model::schema;
pub use needs::{Needs, needs};
pub use read::{among, is_declaration};
pub use resolve::{Resolved, Resolver};
