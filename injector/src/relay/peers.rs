//! A new node cannot reach a Service before it has its network plugin, whose image may be in the seed. So a few relays, the
//! peers, also take other relays' connections on their node's own address.
//!
//! Each side first shows that it has the password. A peer's address may have gone to another machine, which must neither learn
//! the password nor serve images.

use super::{dial, forward};
use crate::access;
use crate::pump::spawn;
use ociseed_registry::http::{self, Access};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

const GREETING: &[u8; 8] = b"ociseed1";
/// These are counted apart from the node's own, which strangers therefore cannot keep out.
const MAX_CONNECTIONS: usize = 100;
const LOOK_EVERY: Duration = Duration::from_millis(250);
const GREETING_PATIENCE: Duration = Duration::from_secs(5);

type Nonce = [u8; 16];

/// Listens for as long as the rules name an address of this node with this `port`.
pub fn serve(rules_file: &Path, port: u16, seeds: Vec<SocketAddr>) {
    let seeds = Arc::new(seeds);
    let mut listening: Option<(SocketAddr, TcpListener)> = None;
    let mut turn = 0usize;
    loop {
        let rules = access::read(rules_file).unwrap_or_default();
        if listening.as_ref().is_none_or(|(address, _)| !rules.peers.contains(address)) {
            listening = None;
            for address in &rules.peers {
                // Only an address of this node can be bound.
                if address.port() == port && listening.is_none() {
                    listening = listen(*address).ok().map(|listener| (*address, listener));
                }
            }
        }
        let Some((address, listener)) = listening.as_ref().filter(|_| Arc::strong_count(&seeds) <= MAX_CONNECTIONS)
        else {
            std::thread::sleep(LOOK_EVERY * 4);
            continue;
        };
        let Ok((client, _)) = listener.accept() else { continue };
        turn = turn.wrapping_add(1);
        let address = *address;
        let seeds = seeds.clone();
        let _ = spawn(Box::new(move || {
            if answer(&client, address, &rules).is_ok() {
                // The other relay logs in itself.
                forward(client, dial::connect(&seeds, &[], turn, &Arc::default()));
            }
        }));
    }
}

/// A replica that moves to the host network needs this very address, so it is shared.
fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    // Only a stream has the method, and the timeout holds for `accept` too.
    let socket = TcpStream::from(OwnedFd::from(http::listen(address, true)?));
    socket.set_read_timeout(Some(LOOK_EVERY))?;
    Ok(OwnedFd::from(socket).into())
}

/// The side that connects.
pub fn greet(mut peer: &TcpStream, address: SocketAddr, rules: &Access) -> io::Result<()> {
    let ours = nonce()?;
    peer.write_all(&[&GREETING[..], &ours].concat())?;
    let mut theirs = Nonce::default();
    peer.read_exact(&mut theirs)?;
    prove(peer, &challenge(b"caller", &ours, &theirs, address), rules)?;
    verify(peer, &challenge(b"callee", &ours, &theirs, address), rules)
}

fn answer(mut caller: &TcpStream, address: SocketAddr, rules: &Access) -> io::Result<()> {
    caller.set_read_timeout(Some(GREETING_PATIENCE))?;
    let mut greeting = [0; GREETING.len() + size_of::<Nonce>()];
    caller.read_exact(&mut greeting)?;
    let theirs = greeting.strip_prefix(GREETING).ok_or(ErrorKind::InvalidData)?;
    let ours = nonce()?;
    caller.write_all(&ours)?;
    verify(caller, &challenge(b"caller", theirs, &ours, address), rules)?;
    prove(caller, &challenge(b"callee", theirs, &ours, address), rules)
}

/// With the peer's address, so that no other machine can pass a greeting on to a real peer.
fn challenge(side: &[u8], of_caller: &[u8], of_callee: &[u8], peer: SocketAddr) -> Vec<u8> {
    [side, of_caller, of_callee, peer.to_string().as_bytes()].concat()
}

fn prove(mut stream: &TcpStream, challenge: &[u8], rules: &Access) -> io::Result<()> {
    stream.write_all(rules.sign(challenge).ok_or(ErrorKind::PermissionDenied)?.hex().as_bytes())
}

fn verify(mut stream: &TcpStream, challenge: &[u8], rules: &Access) -> io::Result<()> {
    let mut signature = [0; 64];
    stream.read_exact(&mut signature)?;
    if rules.verifies(challenge, &signature) { Ok(()) } else { Err(ErrorKind::PermissionDenied.into()) }
}

fn nonce() -> io::Result<Nonce> {
    let mut nonce = Nonce::default();
    std::fs::File::open("/dev/urandom")?.read_exact(&mut nonce)?;
    Ok(nonce)
}
