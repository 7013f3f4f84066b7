//! `extract`: writes the charts and files among some images into a folder.

mod folder;
mod plan;
pub mod present;

pub use folder::{Folder, Job, State};
pub use plan::{Fault, Output, is_extracted, plan};
