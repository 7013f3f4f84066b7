//! Decides what a seed is to be, and which objects that takes. No I/O.
//!
//! [`resolve()`] makes a spec of the request and of what was observed, and [`objects()`] gives its objects. After a failed attempt,
//! [`learn`] rules something out, so that `resolve` gives another spec.

mod catalog;
mod changes;
pub mod checks;
mod fit;
mod location;
mod objects;
mod resolve;
mod retry;
mod workloads;

pub use changes::{Changes, Setting, changes, flags_of};
pub use objects::{Objects, objects, record_object, rendered, replica_arches};
pub use resolve::{resolve, with_deployment_name};
pub use retry::{learn, remark};
pub use workloads::revision;
