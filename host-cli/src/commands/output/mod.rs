//! Everything that is printed: results to standard output, progress to standard error.

mod contents;
mod file;
mod omissions;
mod table;
mod terminal;

pub use contents::contents_table;
pub use file::write_file;
pub use omissions::Omissions;
pub use table::{Width, image_table, table};
pub use terminal::Terminal;
