//! Layers that travel as patches against older ones. The crate `ociseed-patch` has the format.
//!
//! On the connected side, `pairing` chooses the old layers that are worth a look, and `make` tries them. At the site, `rebuild`
//! turns patches into layers again.

mod make;
mod old_layers;
mod pairing;
mod progress;
mod rebuild;
mod scratch;

pub use make::{Report, make};
pub use pairing::Plan;
pub use rebuild::rebuild;

/// A large layer keeps all cores busy, but a small one does not. Each takes memory of its own.
fn layers_at_once() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(4)
}
