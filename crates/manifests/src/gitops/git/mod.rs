//! The Git repositories that the PATHs are in. `checkouts` finds the one that an object means, `history` its revision, and
//! a `tree` has the files.

mod checkouts;
mod history;
mod tree;

pub use checkouts::{Checkouts, GitSource};
pub use history::Revision;
pub use tree::{Place, Tree, glob, has_wildcard};
