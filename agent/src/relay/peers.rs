//! A new node cannot reach a Service before it has its network plugin, whose image may be in the seed. So a few relays, the
//! peers, also take other relays' connections on their node's own address.
//!
//! Each side first shows that it has the password. A peer's address may have gone to another machine, which must neither learn
//! the password nor serve images. After that, a peer passes on the other relay's TLS, which it cannot read.

use super::{accept_within, dial, pipe};
use crate::access::{self, LOOK_EVERY};
use crate::http_client::{self, within};
use ociseed_registry::http::{self, Access};
use ociseed_registry::log;
use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const GREETING: &[u8; 8] = b"ociseed1";
/// These are counted apart from the node's own, which strangers therefore cannot keep out.
const MAX_CONNECTIONS: usize = 100;
const GREETING_PATIENCE: Duration = Duration::from_secs(5);

type Nonce = [u8; 16];

/// Listens for as long as the rules name an address of this node with this `port`.
pub async fn serve(rules_file: PathBuf, port: u16, seeds: Vec<SocketAddr>) {
    let mut listening: Option<(SocketAddr, TcpListener)> = None;
    let mut connections = JoinSet::new();
    let mut turn = 0usize;
    loop {
        let rules = access::read(&rules_file).unwrap_or_default();
        if listening.as_ref().is_none_or(|(address, _)| !rules.peers.contains(address)) {
            // Only an address of this node can be bound.
            let mut candidates = rules.peers.iter().filter(|address| address.port() == port);
            listening = candidates.find_map(|address| Some((*address, listen(*address).ok()?)));
        }
        while connections.try_join_next().is_some() {}
        match &listening {
            Some((address, listener)) if connections.len() < MAX_CONNECTIONS => {
                let Some(client) = accept_within(listener, LOOK_EVERY).await else { continue };
                turn = turn.wrapping_add(1);
                let buffer_bytes = pipe::buffer_bytes(connections.len());
                connections.spawn(forward(client, *address, rules, seeds.clone(), turn, buffer_bytes));
            }
            _ => tokio::time::sleep(LOOK_EVERY * 4).await,
        }
    }
}

/// A replica that moves to the host network needs this very address, so it is shared.
fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = http::listen(address, true)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

async fn forward(
    mut client: TcpStream,
    address: SocketAddr,
    rules: Access,
    seeds: Vec<SocketAddr>,
    turn: usize,
    buffer_bytes: usize,
) {
    if within(GREETING_PATIENCE, answer(&mut client, address, &rules)).await.is_err() {
        return;
    }
    match dial::connect(&seeds, turn).await {
        Ok(seed) => pipe::join(client, seed, buffer_bytes).await,
        Err(cause) => log::line(&format!("cannot reach the seed: {cause}")),
    }
}

/// Gives a connection that leads to the seed.
pub async fn connect(address: SocketAddr, rules: &Access) -> io::Result<TcpStream> {
    let mut peer = http_client::connect(address).await?;
    let ours = nonce()?;
    peer.write_all(&[&GREETING[..], &ours].concat()).await?;
    let mut theirs = Nonce::default();
    peer.read_exact(&mut theirs).await?;
    prove(&mut peer, &challenge(b"caller", &ours, &theirs, address), rules).await?;
    verify(&mut peer, &challenge(b"callee", &ours, &theirs, address), rules).await?;
    Ok(peer)
}

async fn answer(caller: &mut TcpStream, address: SocketAddr, rules: &Access) -> io::Result<()> {
    let mut greeting = [0; GREETING.len() + size_of::<Nonce>()];
    caller.read_exact(&mut greeting).await?;
    let theirs = greeting.strip_prefix(GREETING).ok_or(ErrorKind::InvalidData)?;
    let ours = nonce()?;
    caller.write_all(&ours).await?;
    verify(caller, &challenge(b"caller", theirs, &ours, address), rules).await?;
    prove(caller, &challenge(b"callee", theirs, &ours, address), rules).await
}

/// With the peer's address, so that no other machine can pass a greeting on to a real peer.
fn challenge(side: &[u8], of_caller: &[u8], of_callee: &[u8], peer: SocketAddr) -> Vec<u8> {
    [side, of_caller, of_callee, peer.to_string().as_bytes()].concat()
}

async fn prove(stream: &mut TcpStream, challenge: &[u8], rules: &Access) -> io::Result<()> {
    stream.write_all(rules.sign(challenge).ok_or(ErrorKind::PermissionDenied)?.hex().as_bytes()).await
}

async fn verify(stream: &mut TcpStream, challenge: &[u8], rules: &Access) -> io::Result<()> {
    let mut signature = [0; 64];
    stream.read_exact(&mut signature).await?;
    if rules.verifies(challenge, &signature) { Ok(()) } else { Err(ErrorKind::PermissionDenied.into()) }
}

fn nonce() -> io::Result<Nonce> {
    let mut nonce = Nonce::default();
    std::fs::File::open("/dev/urandom")?.read_exact(&mut nonce)?;
    Ok(nonce)
}
