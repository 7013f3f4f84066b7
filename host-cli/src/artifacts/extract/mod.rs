//! `extract`: writes the charts and files among some images into a folder.

mod folder;
mod plan;

pub use folder::{Folder, State};
pub use plan::{Output, plan};
