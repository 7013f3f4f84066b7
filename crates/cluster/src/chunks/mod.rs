//! A payload in ConfigMaps or Secrets: when it goes there, its objects, and the upload.

mod objects;
mod payload;
pub mod transport;
mod upload;

pub use objects::{files, volume};
pub use payload::Payload;
pub use upload::upload;
