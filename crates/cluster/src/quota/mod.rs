//! Reads the ResourceQuotas that the survey saw, so that `resolve` can choose a seed that fits them. No I/O.

mod room;

pub use room::{Amounts, Room, too_many_objects};
