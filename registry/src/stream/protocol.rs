//! The lines that the CLI and the seed exchange. Content follows its line, so nothing depends on closing a stream.

use crate::digest::Digest;
use std::fmt;

/// From the CLI.
#[derive(Debug, PartialEq, Eq)]
pub enum Command {
    /// The blob's bytes from `offset` to `size` follow.
    Blob { digest: Digest, offset: u64, size: u64 },
    /// The new `index.json` follows.
    Commit { digest: Digest, size: u64 },
}

/// From the seed. It opens with what it holds and then `Disk`, and ends with `Done` or `Error`.
#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Whole(Digest, u64),
    Part(Digest, u64),
    Disk { free: u64, total: u64 },
    Done,
    Error(String),
}

impl Command {
    pub fn parse(line: &str) -> Option<Self> {
        match line.trim_ascii_end().split(' ').collect::<Vec<_>>()[..] {
            ["blob", digest, offset, size] => {
                let (offset, size) = (offset.parse().ok()?, size.parse().ok()?);
                (offset <= size).then_some(Self::Blob { digest: digest.parse().ok()?, offset, size })
            }
            ["commit", digest, size] => Some(Self::Commit { digest: digest.parse().ok()?, size: size.parse().ok()? }),
            _ => None,
        }
    }
}

impl Reply {
    pub fn parse(line: &str) -> Option<Self> {
        match line.trim_ascii_end().split(' ').collect::<Vec<_>>()[..] {
            ["whole", digest, size] => Some(Self::Whole(digest.parse().ok()?, size.parse().ok()?)),
            ["part", digest, size] => Some(Self::Part(digest.parse().ok()?, size.parse().ok()?)),
            ["disk", free, total] => Some(Self::Disk { free: free.parse().ok()?, total: total.parse().ok()? }),
            ["done"] => Some(Self::Done),
            ["error", ref words @ ..] => Some(Self::Error(words.join(" "))),
            _ => None,
        }
    }
}

/// With its line end.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blob { digest, offset, size } => writeln!(f, "blob {digest} {offset} {size}"),
            Self::Commit { digest, size } => writeln!(f, "commit {digest} {size}"),
        }
    }
}

/// With its line end.
impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(digest, size) => writeln!(f, "whole {digest} {size}"),
            Self::Part(digest, size) => writeln!(f, "part {digest} {size}"),
            Self::Disk { free, total } => writeln!(f, "disk {free} {total}"),
            Self::Done => writeln!(f, "done"),
            Self::Error(message) => writeln!(f, "error {message}"),
        }
    }
}
