//! Forwards a node's loopback port to the seed.

use crate::access;
use crate::pump::{pump, spawn};
use ociseed_registry::fatal::Fatal;
use ociseed_registry::{http, log};
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// A node's runtime opens a handful. Each takes two threads.
const MAX_CONNECTIONS: usize = 200;
/// A Service leads to a dead node's replica for almost a minute, so several short tries are better than a long one.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const CONNECT_TRIES: usize = 5;
/// The seed hangs up on an idle client long before this, unless its node has died.
const SILENCE: Duration = Duration::from_secs(90);

/// Connections go to each of `seeds` in turn. `access` is the file with the password.
pub fn run(listen: SocketAddr, seeds: Vec<SocketAddr>, access: Option<PathBuf>) -> Result<(), Fatal> {
    let listener = http::listen(listen, false).map_err(|cause| Fatal::cannot_listen(&listen, &cause))?;
    seeds.iter().for_each(|seed| log::line(&format!("relaying {listen} to {seed}")));
    let (places, mut turn, mut login) = (Arc::new(seeds), 0, String::new());
    loop {
        let accepted = (Arc::strong_count(&places) <= MAX_CONNECTIONS).then(|| listener.accept().ok()).flatten();
        let Some((client, _)) = accepted else {
            std::thread::sleep(Duration::from_millis(50));
            continue;
        };
        login = access.as_deref().and_then(access::read).map_or(login, |own| own.headers());
        let (seeds, login) = (places.clone(), login.clone());
        turn = (turn + 1) % seeds.len();
        let _ = spawn(Box::new(move || {
            if let Err(cause) = connect(&seeds, turn, &login).and_then(|seed| forward(client, seed)) {
                log::line(&format!("cannot reach the seed: {cause}"));
            }
        }));
    }
}

/// A replica that is stopping may take the connection and then close it, so a failed login gets another try too.
fn connect(seeds: &[SocketAddr], turn: usize, login: &str) -> std::io::Result<TcpStream> {
    let mut outcome = Err(std::io::ErrorKind::NotFound.into());
    for seed in seeds.iter().cycle().skip(turn).take(CONNECT_TRIES.max(seeds.len())) {
        outcome = outcome.or_else(|_| {
            let stream = TcpStream::connect_timeout(seed, CONNECT_TIMEOUT)?;
            stream.set_read_timeout(Some(SILENCE))?;
            if !login.is_empty() {
                log_in(&stream, login)?;
            }
            Ok(stream)
        });
    }
    outcome
}

fn forward(client: TcpStream, seed: TcpStream) -> std::io::Result<()> {
    let ends = Arc::new([client, seed]);
    for end in ends.iter() {
        end.set_nodelay(true)?;
        end.set_write_timeout(Some(SILENCE))?;
    }
    let [client, seed] = &*ends;
    let requests = ends.clone();
    spawn(Box::new(move || {
        let [client, seed] = &*requests;
        pump(&mut &*client, &mut &*seed, 4 << 10);
        let _ = seed.shutdown(Shutdown::Write);
    }))?;
    pump(&mut &*seed, &mut &*client, 128 << 10);
    ends.iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
    Ok(())
}

/// The answer does not matter. An earlier release's replica needs no login, and any other tells the client if it has failed.
fn log_in(mut seed: &TcpStream, headers: &str) -> std::io::Result<()> {
    seed.write_all(["HEAD ", http::LOGIN_PATH, " HTTP/1.1\r\nHost: seed\r\n", headers, "\r\n"].concat().as_bytes())?;
    let (mut answer, mut size) = ([0; 1024], 0);
    while !answer[..size].ends_with(b"\r\n\r\n") {
        size += Some(seed.read(&mut answer[size..])?)
            .filter(|count| *count > 0)
            .ok_or(std::io::ErrorKind::UnexpectedEof)?;
    }
    Ok(())
}
