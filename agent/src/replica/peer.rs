//! A replica's connection to another. Copying writes and hashes on its own thread, so this blocks.

use crate::http_client::{self, within};
use crate::{threads, tls};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{CONTENT_ENCODING, HeaderMap};
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use ociseed_registry::http::Access;
use ociseed_registry::stream::{Connection, Dial, Encryption, Head};
use std::io::{self, BufRead, Read};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Runtime;

/// Short, since the Service may still lead to a dead node, and the next try may reach another.
const CONNECT_PATIENCE: Duration = Duration::from_secs(2);
const SILENCE: Duration = Duration::from_secs(20);
/// TLS gives 16 KiB at a time, and each piece costs a write to the disk.
const PIECE_BYTES: usize = 256 << 10;

/// `available` says whether this replica has TLS at all.
pub fn dial(available: Encryption) -> Dial {
    Box::new(move |address, asked, rules| {
        let encryption = if available == Encryption::Tls { asked } else { Encryption::None };
        let runtime = threads::runtime()?;
        let exchange = runtime.block_on(Exchange::open(address, encryption, rules))?;
        Ok(Box::new(Peer { exchange, runtime, piece: Vec::new(), position: 0 }))
    })
}

struct Peer {
    exchange: Exchange,
    runtime: Runtime,
    /// What has arrived of the body, and how much of that has been read.
    piece: Vec<u8>,
    position: usize,
}

impl Connection for Peer {
    fn get(&mut self, path: &str, headers: HeaderMap) -> io::Result<Head> {
        self.piece.clear();
        self.position = 0;
        self.runtime.block_on(within(SILENCE, self.exchange.get(path, headers)))
    }
}

impl BufRead for Peer {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.position == self.piece.len() {
            self.piece.clear();
            self.position = 0;
            self.runtime.block_on(self.exchange.read_piece(&mut self.piece))?;
        }
        Ok(&self.piece[self.position..])
    }

    fn consume(&mut self, count: usize) {
        self.position += count;
    }
}

impl Read for Peer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

struct Exchange {
    sender: SendRequest<Empty<Bytes>>,
    rules: Arc<Access>,
    /// Without TLS, it is sent only to a replica that asks for it. Those of the first releases have none, and never do.
    sends_password: bool,
    body: Option<Incoming>,
}

impl Exchange {
    async fn open(address: SocketAddr, encryption: Encryption, rules: Arc<Access>) -> io::Result<Self> {
        let socket = within(CONNECT_PATIENCE, http_client::connect(address)).await?;
        let stream = within(SILENCE, tls::client::secure(socket, encryption, &rules, PIECE_BYTES)).await?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Self { sender, rules, sends_password: encryption == Encryption::Tls, body: None })
    }

    async fn get(&mut self, path: &str, headers: HeaderMap) -> io::Result<Head> {
        let head = self.send(path, headers.clone()).await?;
        if head.status != StatusCode::UNAUTHORIZED || self.sends_password {
            return Ok(head);
        }
        self.sends_password = true;
        self.send(path, headers).await
    }

    async fn send(&mut self, path: &str, mut headers: HeaderMap) -> io::Result<Head> {
        // The connection is free only when the last body has been read.
        while self.next_bytes().await?.is_some() {}
        if self.sends_password {
            headers.extend(self.rules.login_headers());
        }
        let request = http_client::request(Method::GET, path, headers)?;
        self.sender.ready().await.map_err(io::Error::other)?;
        let (head, body) = self.sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
        let length = body.size_hint().lower();
        self.body = Some(body);
        let is_gzip = head.headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip");
        Ok(Head { status: head.status.as_u16(), length, is_gzip })
    }

    /// Leaves `piece` empty at the end of the body. Over a slow link it returns early, so that progress is seen.
    async fn read_piece(&mut self, piece: &mut Vec<u8>) -> io::Result<()> {
        let deadline = std::time::Instant::now() + Duration::from_millis(100);
        while let Some(bytes) = within(SILENCE, self.next_bytes()).await? {
            piece.extend_from_slice(&bytes);
            if piece.len() >= PIECE_BYTES || std::time::Instant::now() > deadline {
                break;
            }
        }
        Ok(())
    }

    async fn next_bytes(&mut self) -> io::Result<Option<Bytes>> {
        let Some(body) = &mut self.body else { return Ok(None) };
        let Some(frame) = body.frame().await else {
            self.body = None;
            return Ok(None);
        };
        Ok(frame.map_err(io::Error::other)?.into_data().ok())
    }
}
