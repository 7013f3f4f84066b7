//! One connection to another replica. The agent supplies the HTTP client, which the injector must not link.

use crate::http::Access;
use crate::{Error, Result};
use hyper::header::HeaderMap;
use std::io::{self, BufRead, Read};
use std::net::SocketAddr;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encryption {
    Tls,
    /// Only where the CLI says that a replica of an earlier release is at the address.
    None,
}

/// Connects to an address. The rules have the password, and say which certificates are the seed's.
pub type Dial = Box<dyn Fn(SocketAddr, Encryption, Arc<Access>) -> io::Result<Box<dyn Connection>> + Send>;

/// Reading it gives the body of the last answer.
pub trait Connection: BufRead {
    fn get(&mut self, path: &str, headers: HeaderMap) -> io::Result<Head>;
}

pub struct Head {
    pub status: u16,
    pub length: u64,
    pub is_gzip: bool,
}

pub(super) struct Peer {
    pub address: SocketAddr,
    pub connection: Box<dyn Connection>,
}

impl Peer {
    pub fn get(&mut self, path: &str, headers: HeaderMap) -> Result<Head> {
        self.connection.get(path, headers).map_err(|cause| self.error(&cause))
    }

    /// Fetches a small document. `None` if the peer does not have it.
    pub fn document(&mut self, path: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let head = self.get(path, HeaderMap::new())?;
        match head.status {
            200 => self.body(&head, limit).map(Some),
            404 => Ok(None),
            429 => Err(self.error(&"it is feeding other replicas")),
            status => Err(self.error(&format_args!("it answers {path} with {status}"))),
        }
    }

    fn body(&mut self, head: &Head, limit: u64) -> Result<Vec<u8>> {
        if head.length > limit {
            return Err(self.error(&format_args!("its answer is over the limit of {limit} bytes")));
        }
        let mut body = vec![0; head.length as usize];
        self.connection.read_exact(&mut body).map_err(|cause| self.error(&cause))?;
        Ok(body)
    }

    pub fn error(&self, cause: &dyn std::fmt::Display) -> Error {
        Error::Peer { address: self.address, cause: cause.to_string() }
    }
}
