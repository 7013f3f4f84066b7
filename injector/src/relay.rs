//! Forwards a node's loopback port to the seed.

use crate::pump::{pump, spawn};
use ociseed_registry::{http, log};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

/// A node's runtime opens a handful. Each takes two threads.
const MAX_CONNECTIONS: usize = 200;
/// Short, so that a pull from a seed that cannot be reached fails and does not hang.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The seed hangs up on an idle client long before this, unless its node has died.
const SILENCE: Duration = Duration::from_secs(90);

pub fn run(listen: SocketAddr, seed: SocketAddr) -> Result<(), String> {
    let listener = http::listen(listen, false).map_err(|cause| format!("cannot listen on {listen}: {cause}"))?;
    log::line(&format!("relaying {listen} to {seed}"));
    let places = Arc::new(());
    loop {
        let accepted = (Arc::strong_count(&places) <= MAX_CONNECTIONS).then(|| listener.accept().ok()).flatten();
        let Some((client, _)) = accepted else {
            std::thread::sleep(Duration::from_millis(50));
            continue;
        };
        let place = places.clone();
        let _ = spawn(Box::new(move || {
            if let Err(cause) = forward(client, seed) {
                log::line(&format!("cannot reach the seed at {seed}: {cause}"));
            }
            drop(place);
        }));
    }
}

fn forward(client: TcpStream, seed: SocketAddr) -> std::io::Result<()> {
    let ends = Arc::new([client, TcpStream::connect_timeout(&seed, CONNECT_TIMEOUT)?]);
    for end in ends.iter() {
        end.set_nodelay(true)?;
        end.set_write_timeout(Some(SILENCE))?;
    }
    let [client, seed] = &*ends;
    seed.set_read_timeout(Some(SILENCE))?;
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
