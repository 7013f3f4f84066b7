//! Carries a stream from `exec` to the serving process, over a socket in the seed's own volume. The network port
//! never takes a write.

use crate::pump::{pump, spawn};
use ociseed_registry::catalog::Catalog;
use ociseed_registry::index::Dialect;
use ociseed_registry::probe::Probe;
use ociseed_registry::store::Store;
use ociseed_registry::stream::Receiver;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::time::Duration;

const SOCKET: &str = "stream.sock";
const BUFFER_BYTES: usize = 256 << 10;

static CATALOG: OnceLock<Arc<RwLock<Catalog>>> = OnceLock::new();

fn publish(catalog: Catalog) {
    match CATALOG.get().map(|current| current.write()) {
        Some(Ok(mut current)) => *current = catalog,
        _ => drop(CATALOG.set(Arc::new(RwLock::new(catalog)))),
    }
}

/// Takes streams from now on. If it `holds_back`, it returns only once there is a payload to serve.
pub fn listen(data: &Path, probe: Probe, holds_back: bool) -> Result<Arc<RwLock<Catalog>>, String> {
    let path = data.join(SOCKET);
    let _ = std::fs::remove_file(&path);
    let failed = |cause| format!("cannot write {}: {cause}", path.display());
    // Bound first, so that a sender waits in the backlog while a restarted seed verifies its blobs.
    let listener = std::fs::create_dir_all(data).and_then(|()| UnixListener::bind(&path)).map_err(failed)?;
    let empty = Catalog::new(Store::default(), Dialect::Ociseed, &probe).ok().filter(|_| !holds_back);
    let (receiver, catalog) = Receiver::open(data, probe).map_err(|cause| cause.to_string())?;
    catalog.or(empty).map_or_else(|| ociseed_registry::log::line("waiting for a stream"), publish);
    spawn(Box::new(move || accept(&listener, receiver))).map_err(failed)?;
    Ok(CATALOG.wait().clone())
}

fn accept(listener: &UnixListener, receiver: Receiver) {
    let receiver = Arc::new(Mutex::new(receiver));
    let mut previous: Option<Arc<UnixStream>> = None;
    loop {
        let Ok((stream, _)) = listener.accept() else {
            std::thread::sleep(Duration::from_millis(50));
            continue;
        };
        let (stream, receiver) = (Arc::new(stream), receiver.clone());
        // A sender that resumes takes over from its own broken connection, which may never close by itself.
        previous.replace(stream.clone()).inspect(|previous| drop(previous.shutdown(Shutdown::Both)));
        let _ = spawn(Box::new(move || {
            if let Ok(mut receiver) = receiver.lock() {
                receiver.receive(&mut BufReader::with_capacity(BUFFER_BYTES, &*stream), &mut &*stream, &publish);
            }
            let _ = stream.shutdown(Shutdown::Both);
        }));
    }
}

/// Joins standard input and output to the serving process.
pub fn forward(data: &Path) -> Result<(), String> {
    let path = data.join(SOCKET);
    let mut attempts =
        (0..100).map(|_| UnixStream::connect(&path).inspect_err(|_| std::thread::sleep(Duration::from_millis(50))));
    let stream = Arc::new(attempts.find_map(Result::ok).ok_or(format!("no seed takes streams at {}", path.display()))?);
    let inbound = stream.clone();
    let copy_input = move || {
        pump(&mut io::stdin(), &mut &*inbound, BUFFER_BYTES);
        let _ = inbound.shutdown(Shutdown::Write);
    };
    spawn(Box::new(copy_input)).map_err(|cause| cause.to_string())?;
    pump(&mut &*stream, &mut io::stdout(), 16 << 10);
    Ok(())
}
