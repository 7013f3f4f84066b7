//! Which nodes and carriers can run a seed, and how many replicas fit. No I/O.

pub mod hazards;
pub mod limits;
mod nodes;
pub mod replicas;
mod tried;

pub use hazards::would_be_spoilt;
pub use nodes::{
    Candidate, UNFIT, best, carrier_on, hindrance, injector_for, no_node, ranked, relay_carrier, room, spare_carriers,
};
pub use tried::Tried;
