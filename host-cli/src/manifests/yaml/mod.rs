//! YAML and JSON as a tree whose strings know where they are written.

mod position;
mod tree;

pub use position::{Lines, Positions};
pub use tree::{Allowance, Error, Node, Scalar, Text, documents};
