//! What every replica is to serve. It comes from the API, in a mounted ConfigMap, and is all that a replica trusts.

use crate::digest::Digest;
use std::fmt;
use std::net::SocketAddr;

/// Beside the mounted file, and on a replica's volume: what the CLI needs to make a lost record again.
pub const SETTINGS_FILE: &str = "settings";
/// Beside the mounted file: the wanted index, for when no replica has it any more.
pub const INDEX_COPY_FILE: &str = "index.json.gz";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// Rises with each change. A kubelet updates a mounted file late, so a replica ignores a lower one than its own.
    pub generation: u64,
    /// `None` while a first run proves a seed that is still empty.
    pub index: Option<Digest>,
    /// Where full replicas answer.
    pub peers: Vec<SocketAddr>,
}

impl Wanted {
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_ascii_whitespace();
        let (generation, index) = (words.next()?.parse().ok()?, words.next()?);
        let index = if index == "none" { None } else { Some(index.parse().ok()?) };
        Some(Self { generation, index, peers: parse_peers(&mut words)? })
    }
}

pub(super) fn parse_peers(words: &mut dyn Iterator<Item = &str>) -> Option<Vec<SocketAddr>> {
    let mut peers = Vec::new();
    for word in words {
        peers.push(word.parse().ok()?);
    }
    Some(peers)
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.generation, self.index.as_ref().map_or("none", Digest::as_str))?;
        self.peers.iter().try_for_each(|peer| write!(f, " {peer}"))
    }
}
