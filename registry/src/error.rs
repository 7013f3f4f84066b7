//! Everything that can be wrong with a payload or a name. Each message is one line that names its subject.

use crate::digest::Digest;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{fmt, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    DiskFull { path: PathBuf, needed: u64 },
    Invalid { what: &'static str, text: String, rule: &'static str },
    Malformed { what: String, cause: String },
    TooLarge { what: String, limit: u64, unit: &'static str },
    UnknownFormat(u64),
    NoChecksum(PathBuf),
    MissingChunk(String),
    StrayChunk(String),
    ChunkSize { chunk: String, expected: u64, actual: u64 },
    CorruptChunk(String),
    Checksum { expected: Digest, actual: Digest },
    UnsafeEntry(String),
    MissingBlob { blob: Digest, needed_by: String },
    BlobSize { blob: Digest, expected: u64, actual: u64 },
    CorruptBlob { blob: Digest, actual: Digest },
    Peer { address: SocketAddr, cause: String },
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path, cause: io::Error) -> Self {
        Self::Io { action, path: path.to_owned(), cause }
    }

    /// Without the way out, which is for somebody who runs the injector on a payload.
    pub fn cause(&self) -> String {
        self.to_string().split("; ").next().unwrap_or_default().into()
    }

    pub(crate) fn malformed(what: &str, cause: &dyn fmt::Display) -> Self {
        Self::Malformed { what: printable(what), cause: printable(&cause.to_string()) }
    }
}

/// Untrusted text, made short and fit for one line of a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().take(300).map(|c| if c.is_control() { '?' } else { c }).collect()
}

const COPY_AGAIN: &str = "copy the payload again";
const PACK_AGAIN: &str = "pack the payload again";

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io { action, path, cause } => write!(f, "cannot {action} {}: {cause}", path.display()),
            Self::DiskFull { path, needed } => write!(
                f,
                "the disk is full: no space left for the {needed} bytes of {}; free some or use another --data",
                path.display()
            ),
            Self::Invalid { what, text, rule } => write!(f, "'{}' is not a valid {what}: {rule}", printable(text)),
            Self::Malformed { what, cause } => write!(f, "{what} is malformed: {cause}"),
            Self::TooLarge { what, limit, unit } => write!(f, "{what} is over the limit of {limit} {unit}"),
            Self::UnknownFormat(format @ 2..=4) => {
                write!(f, "seed.json has format {format}, a delta, which cannot be served alone; pack it with its base")
            }
            Self::UnknownFormat(format) => {
                write!(f, "seed.json has format {format}, and this release reads 1 to 4; use a newer ociseed")
            }
            Self::NoChecksum(folder) => {
                write!(f, "{} has no seed.json; name a payload's folder, or give its --sha256", folder.display())
            }
            Self::MissingChunk(chunk) => write!(f, "{chunk} is missing; {COPY_AGAIN}"),
            Self::StrayChunk(chunk) => write!(f, "{} is not a chunk of this payload; remove it", printable(chunk)),
            Self::ChunkSize { chunk, expected, actual } => {
                write!(f, "{chunk} has {actual} bytes instead of {expected}; {COPY_AGAIN}")
            }
            Self::CorruptChunk(chunk) => write!(f, "{chunk} is corrupt: its sha256 does not match; {COPY_AGAIN}"),
            Self::Checksum { expected, actual } => write!(
                f,
                "checksum mismatch: the chunks have sha256 {}, not {}; check the checksum, or {COPY_AGAIN}",
                actual.hex(),
                expected.hex()
            ),
            Self::UnsafeEntry(entry) => {
                write!(f, "entry '{}' is a link or leaves the layout; {PACK_AGAIN}", printable(entry))
            }
            Self::MissingBlob { blob, needed_by } => {
                write!(f, "blob {blob} is missing, and {} needs it; {PACK_AGAIN}", printable(needed_by))
            }
            Self::BlobSize { blob, expected, actual } => {
                write!(f, "blob {blob} has {actual} bytes instead of {expected}; {PACK_AGAIN}")
            }
            Self::CorruptBlob { blob, actual } => {
                write!(f, "blob {blob} does not match its digest: its content is {actual}; {PACK_AGAIN}")
            }
            Self::Peer { address, cause } => write!(f, "cannot copy from {address}: {}", printable(cause)),
        }
    }
}

impl std::error::Error for Error {}
