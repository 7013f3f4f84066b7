//! What in the cluster needs a seed's images, and so which of them `rm`, `prune` and `down` may take.

pub mod applications;
mod helm;
mod pods;
pub mod removal;
mod search;
mod spelling;
mod users;

pub use search::{Scope, search, search_in};
pub use spelling::{Spelling, below_the_seed};
pub use users::Needs;

#[cfg(test)]
pub use users::User;
