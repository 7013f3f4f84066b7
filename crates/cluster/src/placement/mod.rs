//! Which nodes and carriers can run a seed, and how many replicas fit. Start with [`Placer`]. No I/O.

mod carriers;
mod demands;
pub mod hazards;
pub mod limits;
mod placer;
pub mod replicas;
mod taints;
mod tried;

pub use carriers::{relay_carrier, spare_carriers};
pub use demands::{Demands, injector_for};
pub use hazards::would_be_spoilt;
pub use placer::{Candidate, Location, Placer};
pub use taints::{UNFIT, hindrance, of_the_site as taints_of_the_site};
pub use tried::Tried;
