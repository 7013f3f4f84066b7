//! Everything that is printed: results to standard output, progress to standard error.

mod table;
mod terminal;

pub use table::{image_table, table};
pub use terminal::Terminal;
