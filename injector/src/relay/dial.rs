//! Connects to the seed by whichever way answers first.
//!
//! A Service leads to a dead node's replica for almost a minute, and on some networks every connection takes seconds. So a new
//! try starts every half second, and the earlier ones go on.

use super::peers;
use crate::pump::spawn;
use ociseed_registry::http::{Access, LOGIN_PATH};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

const HEAD_START: Duration = Duration::from_millis(500);
/// Linux sends a first packet for the fourth time after seven seconds.
const PATIENCE: Duration = Duration::from_secs(8);
const DIRECT_TRIES: usize = 5;

#[derive(Clone, Copy)]
struct Way {
    address: SocketAddr,
    is_a_peer: bool,
}

/// `turn` says with which of `seeds` and of `peers` to begin.
pub fn connect(seeds: &[SocketAddr], peers: &[SocketAddr], turn: usize, rules: &Arc<Access>) -> io::Result<TcpStream> {
    let mut ways = ways(seeds, peers, turn).into_iter();
    let outcomes = Arc::new(Mutex::new(Vec::new()));
    let mut pending = 0;
    let mut last_error = io::Error::from(ErrorKind::TimedOut);
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        if let Some(way) = ways.next() {
            let outcomes = outcomes.clone();
            let rules = rules.clone();
            let caller = std::thread::current();
            spawn(Box::new(move || {
                let outcome = try_one(way, &rules);
                outcomes.lock().unwrap_or_else(PoisonError::into_inner).push(outcome);
                caller.unpark();
            }))?;
            pending += 1;
        } else if pending == 0 {
            break;
        }
        std::thread::park_timeout(HEAD_START);
        while let Some(outcome) = outcomes.lock().unwrap_or_else(PoisonError::into_inner).pop() {
            pending -= 1;
            match outcome {
                Ok(stream) => return Ok(stream),
                Err(cause) => last_error = cause,
            }
        }
    }
    Err(last_error)
}

/// The seed's own addresses and the peers take turns.
fn ways(seeds: &[SocketAddr], peers: &[SocketAddr], turn: usize) -> Vec<Way> {
    let direct_tries = DIRECT_TRIES.max(seeds.len());
    let mut ways = Vec::new();
    for number in 0..direct_tries.max(peers.len()) {
        for (addresses, tries, is_a_peer) in [(seeds, direct_tries, false), (peers, peers.len(), true)] {
            if number < tries && !addresses.is_empty() {
                ways.push(Way { address: addresses[turn.wrapping_add(number) % addresses.len()], is_a_peer });
            }
        }
    }
    ways
}

/// A replica that is stopping may take the connection and then close it, so the login is part of the try.
fn try_one(way: Way, rules: &Access) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&way.address, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    if way.is_a_peer {
        peers::greet(&stream, way.address, rules)?;
    }
    if !rules.version.is_empty() {
        log_in(&stream, &rules.headers())?;
    }
    Ok(stream)
}

/// The answer does not matter. An earlier release's replica needs no login, and any other tells the client if it has failed.
fn log_in(mut seed: &TcpStream, headers: &str) -> io::Result<()> {
    seed.write_all(["HEAD ", LOGIN_PATH, " HTTP/1.1\r\nHost: seed\r\n", headers, "\r\n"].concat().as_bytes())?;
    let mut answer = [0; 1024];
    let mut size = 0;
    while !answer[..size].ends_with(b"\r\n\r\n") {
        let count = seed.read(&mut answer[size..])?;
        if count == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        size += count;
    }
    Ok(())
}
