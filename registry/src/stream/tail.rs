//! Reads a blob from a replica that is still getting it, so that two replicas fill in the time of one.

use super::peer::Peer;
use crate::digest::Digest;
use crate::http::INCOMING_PATH;
use hyper::HeaderMap;
use std::io::{self, BufRead, ErrorKind, Read};
use std::time::Duration;

/// Long enough for a piece that is worth a request.
const PAUSE: Duration = Duration::from_millis(50);
/// In a row. Nothing is lost by giving up, since an ordinary copy goes on from here.
const MOST_EMPTY_PIECES: u32 = 200;

pub(super) struct Tail<'a> {
    peer: Peer,
    digest: &'a Digest,
    offset: u64,
    /// Of the piece that is being read.
    left: u64,
}

impl<'a> Tail<'a> {
    pub fn new(peer: Peer, digest: &'a Digest, offset: u64) -> Self {
        Self { peer, digest, offset, left: 0 }
    }
}

impl BufRead for Tail<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let mut tries = 0..MOST_EMPTY_PIECES;
        while self.left == 0 {
            tries.next().ok_or(ErrorKind::TimedOut)?;
            std::thread::sleep(PAUSE);
            let head = self
                .peer
                .get(&format!("{INCOMING_PATH}?digest={}&offset={}", self.digest, self.offset), HeaderMap::new());
            self.left = head.ok().filter(|own| own.status == 200).ok_or(ErrorKind::ConnectionAborted)?.length;
        }
        let available = self.peer.connection.fill_buf()?;
        Ok(&available[..self.left.min(available.len() as u64) as usize])
    }

    fn consume(&mut self, count: usize) {
        (self.offset, self.left) = (self.offset + count as u64, self.left - count as u64);
        self.peer.connection.consume(count);
    }
}

impl Read for Tail<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
