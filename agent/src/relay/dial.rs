//! Connects to the seed by whichever way answers first.
//!
//! A Service leads to a dead node's replica for almost a minute, and on some networks every connection takes seconds. So a new
//! try starts every half second, and the earlier ones go on.

use super::peers;
use crate::http_client::{self, within};
use crate::tls::{self, client::Stream};
use futures::StreamExt;
use futures::future::{Either, select};
use futures::stream::FuturesUnordered;
use hyper::Method;
use hyper::client::conn::http1;
use hyper::header::{CONNECTION, HeaderValue, UPGRADE};
use hyper_util::rt::TokioIo;
use ociseed_registry::http::{Access, LOGIN_PATH};
use ociseed_registry::stream::Encryption;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

const HEAD_START: Duration = Duration::from_millis(500);
/// Linux sends a first packet for the fourth time after seven seconds.
const PATIENCE: Duration = Duration::from_secs(8);
const DIRECT_TRIES: usize = 5;
const LOGINS_ON_EACH_WAY: usize = 4;
const LOGIN_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Ways<'a> {
    pub seeds: &'a [SocketAddr],
    pub peers: &'a [SocketAddr],
    /// Says with which of them to begin.
    pub turn: usize,
}

#[derive(Clone, Copy)]
enum Way {
    Direct(SocketAddr),
    ThroughPeer(SocketAddr),
}

#[derive(Clone, Copy)]
pub struct Login<'a> {
    pub rules: &'a Access,
    pub encryption: Encryption,
    pub client_speaks_tls: bool,
    pub buffer_bytes: usize,
}

/// Gives a connection on which the client's requests are admitted.
pub async fn log_in(ways: Ways<'_>, login: Login<'_>) -> io::Result<Box<dyn Stream>> {
    race(ways, |way| try_way(way, login)).await
}

/// A replica that is stopping may take the connection and then close it, so the login is part of the try. And while a seed is
/// upgraded, its address may for a moment also lead to an earlier release's replica, which has no TLS.
async fn try_way(way: Way, login: Login<'_>) -> io::Result<Box<dyn Stream>> {
    let mut logins = 0;
    loop {
        let socket = match way {
            Way::Direct(address) => http_client::connect(address).await?,
            Way::ThroughPeer(address) => peers::connect(address, login.rules).await?,
        };
        let outcome = login.on(socket).await;
        logins += 1;
        if outcome.is_ok() || logins == LOGINS_ON_EACH_WAY {
            return outcome;
        }
        sleep(LOGIN_PAUSE).await;
    }
}

/// For a peer, through which the other relay logs in itself.
pub async fn connect(seeds: &[SocketAddr], turn: usize) -> io::Result<TcpStream> {
    let ways = Ways { seeds, peers: &[], turn };
    race(ways, |(Way::Direct(address) | Way::ThroughPeer(address))| http_client::connect(address)).await
}

async fn race<T, F: Future<Output = io::Result<T>>>(ways: Ways<'_>, try_one: impl Fn(Way) -> F) -> io::Result<T> {
    let mut ways = ways.in_order().into_iter();
    let mut tries = FuturesUnordered::new();
    let mut last_error = io::Error::from(ErrorKind::TimedOut);
    let first_success = async {
        loop {
            if let Some(way) = ways.next() {
                tries.push(try_one(way));
            }
            match timeout(HEAD_START, tries.next()).await {
                Ok(Some(Ok(connection))) => return Ok(connection),
                Ok(Some(Err(cause))) => last_error = cause,
                Ok(None) => return Err(last_error),
                Err(_) => {}
            }
        }
    };
    within(PATIENCE, first_success).await
}

impl Ways<'_> {
    /// The seed's own addresses and the peers take turns.
    fn in_order(self) -> Vec<Way> {
        let Self { seeds, peers, turn } = self;
        let direct_tries = if seeds.is_empty() { 0 } else { DIRECT_TRIES.max(seeds.len()) };
        let mut ways = Vec::new();
        for number in 0..direct_tries.max(peers.len()) {
            let position = turn.wrapping_add(number);
            if number < direct_tries {
                ways.push(Way::Direct(seeds[position % seeds.len()]));
            }
            if number < peers.len() {
                ways.push(Way::ThroughPeer(peers[position % peers.len()]));
            }
        }
        ways
    }
}

impl Login<'_> {
    /// The answer does not matter. An earlier release's replica may need no login, and any other tells the client if it has failed.
    async fn on(self, socket: TcpStream) -> io::Result<Box<dyn Stream>> {
        let mut stream = tls::client::secure(socket, self.encryption, self.rules, self.buffer_bytes).await?;
        if self.rules.version.is_empty() {
            return Ok(stream);
        }
        let mut headers = self.rules.login_headers();
        if self.client_speaks_tls {
            headers.insert(UPGRADE, HeaderValue::from_static("TLS"));
            headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        }
        let request = http_client::request(Method::HEAD, LOGIN_PATH, headers)?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(&mut stream)).await.map_err(io::Error::other)?;
        // The replica says no more until it is asked, so hyper is left with no bytes of the stream.
        let answer = match select(pin!(sender.send_request(request)), connection).await {
            Either::Left((answer, _)) => answer,
            Either::Right((_, answer)) => answer.await,
        };
        answer.map_err(io::Error::other)?;
        Ok(stream)
    }
}
