//! The lines that the CLI and the seed exchange. Content follows its line, so nothing depends on closing a stream.

use super::wanted::parse_peers;
use crate::digest::Digest;
use std::fmt;
use std::net::SocketAddr;

/// From the CLI.
#[derive(Debug, PartialEq, Eq)]
pub enum Command {
    /// The blob's bytes from `offset` to `size` follow.
    Blob { digest: Digest, offset: u64, size: u64 },

    /// As `Blob`, but the bytes follow as gzip members.
    Gzip { digest: Digest, offset: u64, size: u64 },
    /// The index is a blob too. Make sure of it and of all that it reaches, and copy what is missing `from` a replica.
    Stage { index: Digest, from: Option<SocketAddr> },
    /// Serve this index in place of the old one.
    Serve { index: Digest, generation: u64 },
    /// Keep this many bytes of the disk free of what the seed can do without.
    Reserve(u64),
    /// Hash every blob again.
    Check,
    /// Copy this blob from a replica while that is still getting it.
    Fetch { digest: Digest, size: u64, from: SocketAddr },
    /// Where the other replicas answer. The mounted record says so too, but up to a minute later.
    Peers(Vec<SocketAddr>),
    /// One line that the next `Serve` stores beside the images. Only the CLI reads it.
    Settings(String),
    /// A replica of an earlier release is at this address. For the rest of this stream, it is asked without TLS.
    Unencrypted(SocketAddr),
    /// Send this index.
    Show(Digest),
}

/// From the seed. It opens with what it holds and then `Disk`, and ends with `Done` or `Error`.
#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Whole(Digest, u64),
    Part(Digest, u64),
    /// The index that it serves. An empty replica leaves this line out.
    Serving(Digest),
    /// The index that another seed of this name has left in the folder. It is not served.
    Left(Digest),
    /// Of the index that it serves, or that was left.
    Generation(u64),
    /// As they were stored with that index.
    Settings(String),
    /// The answer to `Show`. An index has no line break.
    Index(String),
    Disk {
        free: u64,
        total: u64,
    },
    Done,
    Error(String),
    /// In place of `Error`, where what has arrived does not match its digest. The seed has dropped it.
    Corrupt(String),
    /// The bytes so far, while it copies.
    Copied(u64),
    Staged,
    /// In place of `Staged`, where some blobs could not be had.
    Damaged,
}

impl Command {
    pub fn parse(line: &str) -> Option<Self> {
        if let Some(text) = line.strip_prefix("settings ") {
            return Some(Self::Settings(text.trim_ascii_end().into()));
        }
        match line.trim_ascii_end().split(' ').collect::<Vec<_>>()[..] {
            [word @ ("blob" | "gzip"), digest, offset, size] => {
                let (digest, offset, size) = (digest.parse().ok()?, offset.parse().ok()?, size.parse().ok()?);
                let command = if word == "blob" {
                    Self::Blob { digest, offset, size }
                } else {
                    Self::Gzip { digest, offset, size }
                };
                (offset <= size).then_some(command)
            }
            ["stage", index] => Some(Self::Stage { index: index.parse().ok()?, from: None }),
            ["stage", index, from] => Some(Self::Stage { index: index.parse().ok()?, from: Some(from.parse().ok()?) }),
            ["serve", index, generation] => {
                Some(Self::Serve { index: index.parse().ok()?, generation: generation.parse().ok()? })
            }
            ["check"] => Some(Self::Check),
            ["peers", ref words @ ..] => Some(Self::Peers(parse_peers(&mut words.iter().copied())?)),
            ["unencrypted", address] => Some(Self::Unencrypted(address.parse().ok()?)),
            ["show", index] => Some(Self::Show(index.parse().ok()?)),
            ["fetch", digest, size, from] => {
                Some(Self::Fetch { digest: digest.parse().ok()?, size: size.parse().ok()?, from: from.parse().ok()? })
            }
            ["reserve", bytes] => Some(Self::Reserve(bytes.parse().ok()?)),
            _ => None,
        }
    }
}

impl Reply {
    pub fn parse(line: &str) -> Option<Self> {
        match line.trim_ascii_end().split_once(' ') {
            Some(("settings", text)) => return Some(Self::Settings(text.into())),
            Some(("index", text)) => return Some(Self::Index(text.into())),
            Some(("corrupt", text)) => return Some(Self::Corrupt(text.into())),
            _ => {}
        }
        match line.trim_ascii_end().split(' ').collect::<Vec<_>>()[..] {
            ["whole", digest, size] => Some(Self::Whole(digest.parse().ok()?, size.parse().ok()?)),
            ["part", digest, size] => Some(Self::Part(digest.parse().ok()?, size.parse().ok()?)),
            ["serving", index] => Some(Self::Serving(index.parse().ok()?)),
            ["left", index] => Some(Self::Left(index.parse().ok()?)),
            ["generation", number] => Some(Self::Generation(number.parse().ok()?)),
            ["disk", free, total] => Some(Self::Disk { free: free.parse().ok()?, total: total.parse().ok()? }),
            ["copied", bytes] => Some(Self::Copied(bytes.parse().ok()?)),
            ["staged"] => Some(Self::Staged),
            ["damaged"] => Some(Self::Damaged),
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
            Self::Check => writeln!(f, "check"),
            Self::Peers(peers) => {
                f.write_str("peers")?;
                for peer in peers {
                    write!(f, " {peer}")?;
                }
                writeln!(f)
            }
            Self::Settings(text) => writeln!(f, "settings {text}"),
            Self::Unencrypted(address) => writeln!(f, "unencrypted {address}"),
            Self::Show(index) => writeln!(f, "show {index}"),
            Self::Fetch { digest, size, from } => writeln!(f, "fetch {digest} {size} {from}"),
            Self::Reserve(bytes) => writeln!(f, "reserve {bytes}"),
            Self::Gzip { digest, offset, size } => writeln!(f, "gzip {digest} {offset} {size}"),
            Self::Stage { index, from: None } => writeln!(f, "stage {index}"),
            Self::Stage { index, from: Some(from) } => writeln!(f, "stage {index} {from}"),
            Self::Serve { index, generation } => writeln!(f, "serve {index} {generation}"),
        }
    }
}

/// With its line end.
impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(digest, size) => writeln!(f, "whole {digest} {size}"),
            Self::Part(digest, size) => writeln!(f, "part {digest} {size}"),
            Self::Serving(index) => writeln!(f, "serving {index}"),
            Self::Left(index) => writeln!(f, "left {index}"),
            Self::Generation(number) => writeln!(f, "generation {number}"),
            Self::Settings(text) => writeln!(f, "settings {text}"),
            Self::Index(text) => writeln!(f, "index {text}"),
            Self::Disk { free, total } => writeln!(f, "disk {free} {total}"),
            Self::Copied(bytes) => writeln!(f, "copied {bytes}"),
            Self::Staged => writeln!(f, "staged"),
            Self::Damaged => writeln!(f, "damaged"),
            Self::Done => writeln!(f, "done"),
            Self::Error(message) => writeln!(f, "error {message}"),
            Self::Corrupt(message) => writeln!(f, "corrupt {message}"),
        }
    }
}
