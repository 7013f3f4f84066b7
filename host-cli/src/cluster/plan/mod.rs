//! The decisions: which spec to try, what is in its way, and what to try next. No I/O, so tables test all of it.

pub mod admission;
pub mod changes;
pub mod checks;
pub mod diagnose;
pub mod drift;
mod exposure;
pub mod hazards;
pub mod health;
pub mod holdings;
pub mod limits;
pub mod load;
pub mod manual;
pub mod mirror;
pub mod mirror_faults;
pub mod missing;
mod next;
mod placement;
pub mod pulls;
mod relays;
pub mod removal;
pub mod replicas;
mod resolve;
pub mod resume;
pub mod transport;
mod tried;

pub use exposure::{how_to_allow_the_host, is_last_exposure, new_namespace_refusal, witnesses};
pub use next::{next, remark};
pub use placement::{hindrance, room};
pub use resolve::{changed_options, injector_ids, resolve, stored_options};
pub use tried::Tried;
