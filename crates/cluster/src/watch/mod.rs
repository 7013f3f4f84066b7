//! `repair --watch`: looks at the seed whenever it or the nodes change, and repairs it with the same run as `repair`.
//! Start with [`watch()`]. `schedule` decides when.

mod controller;
mod metrics;
mod schedule;
mod sight;

pub use controller::{WatchOptions, watch};
pub use metrics::READY_PATH;
