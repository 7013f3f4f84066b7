//! The payload format, the verified store and the read-only `/v2` service. Knows nothing of Kubernetes.
//!
//! Data flows from [`payload`] (chunks, verified and unpacked) through [`catalog`] (names and what they reach) to
//! [`http`]. Both the injector and the agent are built on it, so every dependency counts against the injector's size budget.

pub mod catalog;
pub mod digest;
mod disk;
mod error;
pub mod fatal;
pub mod http;
pub mod index;
pub mod integrity;
pub mod limits;
pub mod log;
pub mod manifest;
pub mod name;
pub mod payload;
pub mod probe;
pub mod store;
pub mod stream;
pub mod tar_guard;

pub use error::{Error, Result};
