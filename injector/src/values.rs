//! The values of options, and their defaults.

use lexopt::Parser;
use ociseed_registry::digest::Digest;
use std::net::SocketAddr;
use std::path::PathBuf;

pub const CHUNKS_FOLDER: &str = "/seed/chunks";
pub const DATA_FOLDER: &str = "/seed/data";
/// In the data folder, unless `--socket` names another place.
pub const SOCKET_FILE: &str = "stream.sock";

pub fn describe(cause: lexopt::Error) -> String {
    cause.to_string()
}

/// The value of the option that `parser` has just read.
pub fn path(parser: &mut Parser) -> Result<PathBuf, String> {
    parser.value().map(PathBuf::from).map_err(describe)
}

/// The same as text.
pub fn text(parser: &mut Parser) -> Result<String, String> {
    Ok(parser.value().map_err(describe)?.to_string_lossy().into_owned())
}

pub fn checksum(text: &str) -> Result<Digest, String> {
    Digest::from_checksum(text).map_err(|cause| cause.to_string())
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    text.parse().map_err(|_| format!("'{text}' is not an address such as 127.0.0.1:5000 or [::]:5000"))
}
