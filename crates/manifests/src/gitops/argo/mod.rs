//! Argo CD's `Application`, and the `ApplicationSet`, whose `generators` give the parameters for its `templates`.

mod application;
mod fields;
mod generators;
mod set;
mod templates;
mod value_files;

pub use application::application;
pub use set::application_set;
pub use templates::GoTemplates;
