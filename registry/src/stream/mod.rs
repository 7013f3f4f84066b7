//! A payload that arrives blob by blob, for a seed that starts empty. `docs/payload.md` gives the protocol.

mod protocol;
mod receiver;

pub use protocol::{Command, Reply};
pub use receiver::Receiver;
