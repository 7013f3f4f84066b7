//! What every replica is to serve. It comes from the API, in a mounted ConfigMap, and is all that a replica trusts.

use crate::digest::Digest;
use std::fmt;
use std::net::SocketAddr;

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
        Some(Self { generation, index, peers: words.map(|word| word.parse().ok()).collect::<Option<_>>()? })
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.generation, self.index.as_ref().map_or("none", Digest::as_str))?;
        self.peers.iter().try_for_each(|peer| write!(f, " {peer}"))
    }
}
