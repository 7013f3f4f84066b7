//! Kubernetes' own notions, with no I/O and no word of seeds.

mod object;
pub mod ownership;
mod pod;
pub mod quantity;
mod refusal;
pub mod selector;
mod subset;

pub use object::{Key, Kind, Metadata, Object, Typed};
pub use pod::PodState;
pub use refusal::Refusal;
pub use selector::Labels;
