//! One connection to another replica. hyper's client would not fit in the injector.

use crate::{Error, Result};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

/// Short, since the Service may still lead to a dead node, and the next try may reach another.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const SILENCE: Duration = Duration::from_secs(20);
const MAX_HEAD_BYTES: u64 = 8 << 10;
const BUFFER_BYTES: usize = 256 << 10;

pub struct Peer {
    address: SocketAddr,
    /// The header lines that carry the password.
    login: String,
    /// Read each answer's body from here, to its end.
    pub input: BufReader<TcpStream>,
}

#[derive(Default)]
pub struct Head {
    pub status: u16,
    pub length: u64,
    pub is_gzip: bool,
}

impl Peer {
    pub fn connect(address: SocketAddr, login: String) -> Result<Self> {
        let stream = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)
            .and_then(|stream| stream.set_read_timeout(Some(SILENCE)).map(|()| stream))
            .map_err(|cause| Error::Peer { address, cause: cause.to_string() })?;
        Ok(Self { address, login, input: BufReader::with_capacity(BUFFER_BYTES, stream) })
    }

    /// `headers` are whole lines.
    pub fn get(&mut self, path: &str, headers: &str) -> Result<Head> {
        self.exchange(&format!("GET {path} HTTP/1.1\r\nHost: seed\r\n{}{headers}\r\n", self.login))
            .map_err(|cause| self.error(&cause))
    }

    fn exchange(&mut self, request: &str) -> io::Result<Head> {
        self.input.get_mut().write_all(request.as_bytes())?;
        let (mut head, mut lines) = (Head::default(), (&mut self.input).take(MAX_HEAD_BYTES));
        loop {
            let mut line = String::new();
            if lines.read_line(&mut line)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            // The peer is one of us, so its headers are in lower case.
            match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
                [] => return Ok(head),
                ["HTTP/1.1", status, ..] => head.status = status.parse().unwrap_or_default(),
                ["content-length:", length] => head.length = length.parse().unwrap_or_default(),
                ["content-encoding:", "gzip"] => head.is_gzip = true,
                _ => {}
            }
        }
    }

    /// Fetches a small document. `None` if the peer does not have it.
    pub fn document(&mut self, path: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let head = self.get(path, "")?;
        match head.status {
            200 | 404 => Ok(Some(self.body(&head, limit)?).filter(|_| head.status == 200)),
            429 => Err(self.error(&"it is feeding other replicas")),
            status => Err(self.error(&format_args!("it answers {path} with {status}"))),
        }
    }

    pub fn body(&mut self, head: &Head, limit: u64) -> Result<Vec<u8>> {
        if head.length > limit {
            return Err(self.error(&format_args!("its answer is over the limit of {limit} bytes")));
        }
        let mut body = vec![0; head.length as usize];
        self.input.read_exact(&mut body).map_err(|cause| self.error(&cause))?;
        Ok(body)
    }

    pub fn error(&self, cause: &dyn std::fmt::Display) -> Error {
        Error::Peer { address: self.address, cause: cause.to_string() }
    }
}
