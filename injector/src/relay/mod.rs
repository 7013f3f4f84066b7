//! Forwards a node's loopback port to the seed.

mod dial;
mod peers;

use crate::access;
use crate::pump::{pump, spawn};
use ociseed_registry::fatal::Fatal;
use ociseed_registry::http::{self, Access};
use ociseed_registry::log;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// A node's runtime opens a handful. Each takes two threads.
const MAX_CONNECTIONS: usize = 200;
/// The seed hangs up on an idle client long before this, unless its node has died.
const SILENCE: Duration = Duration::from_secs(90);

/// Connections go to each of `seeds` in turn. `rules_file` has the password and the peers.
pub fn run(listen: SocketAddr, seeds: Vec<SocketAddr>, rules_file: Option<PathBuf>) -> Result<(), Fatal> {
    let listener = http::listen(listen, false).map_err(|cause| Fatal::cannot_listen(&listen, &cause))?;
    for seed in &seeds {
        log::line(&format!("relaying {listen} to {seed}"));
    }
    if let Some(file) = rules_file.clone() {
        let seeds = seeds.clone();
        let _ = spawn(Box::new(move || peers::serve(&file, listen.port(), seeds)));
    }
    // Each connection holds a copy, so this also counts them.
    let seeds = Arc::new(seeds);
    let mut rules = Arc::new(Access::default());
    let mut turn = 0usize;
    loop {
        let accepted = if Arc::strong_count(&seeds) <= MAX_CONNECTIONS { listener.accept().ok() } else { None };
        let Some((client, _)) = accepted else {
            std::thread::sleep(Duration::from_millis(50));
            continue;
        };
        if let Some(newest) = rules_file.as_deref().and_then(access::read) {
            rules = Arc::new(newest);
        }
        turn = turn.wrapping_add(1);
        let seeds = seeds.clone();
        let rules = rules.clone();
        let _ = spawn(Box::new(move || forward(client, dial::connect(&seeds, &rules.peers, turn, &rules))));
    }
}

fn forward(client: TcpStream, seed: io::Result<TcpStream>) {
    if let Err(cause) = seed.and_then(|seed| copy_both_ways(client, seed)) {
        log::line(&format!("cannot reach the seed: {cause}"));
    }
}

fn copy_both_ways(client: TcpStream, seed: TcpStream) -> io::Result<()> {
    let ends = Arc::new([client, seed]);
    for end in ends.iter() {
        end.set_nodelay(true)?;
        end.set_write_timeout(Some(SILENCE))?;
    }
    let [client, seed] = &*ends;
    client.set_read_timeout(None)?;
    seed.set_read_timeout(Some(SILENCE))?;
    let requests = ends.clone();
    spawn(Box::new(move || {
        let [client, seed] = &*requests;
        pump(&mut &*client, &mut &*seed, 4 << 10);
        let _ = seed.shutdown(Shutdown::Write);
    }))?;
    pump(&mut &*seed, &mut &*client, 128 << 10);
    for end in ends.iter() {
        let _ = end.shutdown(Shutdown::Both);
    }
    Ok(())
}
