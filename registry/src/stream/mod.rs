//! A payload that arrives blob by blob, from the CLI or from another replica. `docs/payload.md` gives the protocol.

mod blob_folder;
mod conversation;
mod copy;
mod peer;
mod protocol;
mod receiver;
mod tail;
mod wanted;

pub(crate) use blob_folder::{PARTIAL, blob_files};
pub use conversation::receive;
pub use peer::{Connection, Dial, Encryption, Head};
pub use protocol::{Command, Reply};
pub use receiver::{Receiver, SEED_FILE};
pub use wanted::{INDEX_COPY_FILE, SETTINGS_FILE, Wanted};
