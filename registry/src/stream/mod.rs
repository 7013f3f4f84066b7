//! A payload that arrives blob by blob, from the CLI or from another replica. `docs/payload.md` gives the protocol.

mod blob_folder;
mod copy;
mod peer;
mod protocol;
mod receiver;
mod wanted;

pub use protocol::{Command, Reply};
pub use receiver::Receiver;
pub use wanted::Wanted;
