//! YAML and JSON as a tree whose strings know where they are written.

mod json;
mod position;
mod tree;

pub use json::{file, first_document, items, merge, text, to_json, values};
pub use position::{Lines, Positions};
pub use tree::{Allowance, Error, Node, Scalar, Text, documents};
