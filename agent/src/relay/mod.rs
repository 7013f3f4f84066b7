//! Forwards a node's loopback port to the seed.

mod dial;
mod peers;
mod pipe;
mod port;

use crate::{access, threads, tls};
use dial::{Login, Ways};
use ociseed_injector::signals;
use ociseed_registry::fatal::Fatal;
use ociseed_registry::http::{Access, STOP_WITHIN, Stopper};
use ociseed_registry::log;
use ociseed_registry::stream::Encryption;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// A node's runtime opens a handful.
const MAX_CONNECTIONS: usize = 200;
const TICK: Duration = Duration::from_millis(50);

pub struct Options {
    pub listen: SocketAddr,
    /// Connections go to each of these in turn.
    pub seeds: Vec<SocketAddr>,
    /// Has the password, the seed's certificates and the peers.
    pub rules_file: Option<PathBuf>,
    /// There is none only for the mirror that a `load` gives to the seed of an earlier release.
    pub encryption: Encryption,
}

pub fn run(options: Options) -> Result<(), Fatal> {
    let listener = port::take(options.listen).map_err(|cause| Fatal::cannot_listen(&options.listen, &cause))?;
    let stopper = signals::stop_gracefully();
    for seed in &options.seeds {
        log::line(&format!("relaying {} to {seed}", options.listen));
    }
    threads::runtime()
        .and_then(|runtime| runtime.block_on(serve(listener, Arc::new(options), stopper)))
        .map_err(|cause| Fatal::of_io("cannot relay", &cause))
}

async fn serve(listener: std::net::TcpListener, options: Arc<Options>, stopper: &Stopper) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    if let Some(file) = options.rules_file.clone() {
        tokio::spawn(peers::serve(file, options.listen.port(), options.seeds.clone()));
    }
    let mut connections = JoinSet::new();
    let mut rules = Arc::new(Access::default());
    let mut turn = 0usize;
    while !stopper.is_stopping() {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            sleep(TICK).await;
            continue;
        }
        let Some(client) = accept_within(&listener, TICK).await else { continue };
        if let Some(newest) = options.rules_file.as_deref().and_then(access::read) {
            rules = Arc::new(newest);
        }
        turn = turn.wrapping_add(1);
        let buffer_bytes = pipe::buffer_bytes(connections.len());
        connections.spawn(forward(client, options.clone(), rules.clone(), turn, buffer_bytes));
    }
    // The next relay takes the port while the downloads in flight finish here.
    drop(listener);
    let _ = timeout(STOP_WITHIN, connections.join_all()).await;
    Ok(())
}

async fn accept_within(listener: &TcpListener, patience: Duration) -> Option<TcpStream> {
    match timeout(patience, listener.accept()).await.ok()? {
        Ok((client, _)) => Some(client),
        Err(_) => {
            // Out of descriptors, most likely.
            sleep(TICK).await;
            None
        }
    }
}

async fn forward(client: TcpStream, options: Arc<Options>, rules: Arc<Access>, turn: usize, buffer_bytes: usize) {
    // The kubelet's probe says nothing, and needs no replica.
    let mut first_byte = [0];
    let Ok(Ok(1)) = timeout(pipe::SILENCE, client.peek(&mut first_byte)).await else { return };
    let login = Login {
        rules: &rules,
        encryption: options.encryption,
        client_speaks_tls: first_byte == [tls::HANDSHAKE],
        buffer_bytes,
    };
    let ways = Ways { seeds: &options.seeds, peers: &rules.peers, turn };
    match dial::log_in(ways, login).await {
        Ok(seed) => pipe::join(client, seed, buffer_bytes).await,
        Err(cause) => log::line(&format!("cannot reach the seed: {cause}")),
    }
}
