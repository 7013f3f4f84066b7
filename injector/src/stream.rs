//! Carries a stream from `exec` to the serving process, over a socket that only the pod can reach. The network port
//! never takes a write.

use crate::access;
use crate::arguments::Streamed;
use crate::content::Content;
use crate::follow;
use crate::pump::{pump, spawn};
use crate::volume;
use ociseed_registry::catalog::Catalog;
use ociseed_registry::fatal::Fatal;
use ociseed_registry::http::Replica;
use ociseed_registry::index::Dialect;
use ociseed_registry::probe::Probe;
use ociseed_registry::store::Store;
use ociseed_registry::stream::{Receiver, receive};
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::Duration;

const BUFFER_BYTES: usize = 256 << 10;

/// A sender may vanish without closing, and would keep the replica from following the API.
const SILENCE: Duration = Duration::from_secs(300);

/// Takes streams from now on. If it `holds_back`, it returns only once there is a payload to serve.
pub fn listen(
    streamed: Streamed,
    probe: Probe,
    access: Option<PathBuf>,
) -> Result<(Arc<RwLock<Catalog>>, Arc<Replica>), Fatal> {
    let Streamed { data, socket, seed, holds_back, wanted } = streamed;
    volume::keep_private();
    let _ = std::fs::remove_file(&socket);
    let failed = |cause| Fatal::of_io(&format!("cannot write {}", socket.display()), &cause);
    // Bound first, so that a sender waits in the backlog while a restarted seed reads its folder.
    let listener = std::fs::create_dir_all(&data).and_then(|()| UnixListener::bind(&socket)).map_err(failed)?;
    volume::occupy(&data).map_err(|cause| Fatal::of_io(&format!("cannot read {}", data.display()), &cause))?;
    let empty = Catalog::new(Store::default(), Dialect::Ociseed, &probe).ok().filter(|_| !holds_back);
    let (receiver, catalog) =
        Receiver::open(&data, probe, seed).map_err(|error| Fatal { message: error.cause(), ..error.into() })?;
    let content = Arc::new(Content::new(receiver));
    access.map_or(Ok(()), |file| access::follow(content.replica.clone(), file))?;
    catalog.or(empty).map_or_else(|| ociseed_registry::log::line("waiting for a stream"), |own| content.publish(own));
    if let Some(file) = wanted {
        follow::start(content.clone(), file).map_err(failed)?;
    }
    let shared = content.clone();
    spawn(Box::new(move || accept(&listener, &shared))).map_err(failed)?;
    Ok((content.catalog.wait().clone(), content.replica.clone()))
}

fn accept(listener: &UnixListener, content: &Arc<Content>) {
    let mut previous: Option<Arc<UnixStream>> = None;
    loop {
        let Ok((stream, _)) = listener.accept() else {
            std::thread::sleep(Duration::from_millis(50));
            continue;
        };
        let _ = stream.set_read_timeout(Some(SILENCE));
        let (stream, content) = (Arc::new(stream), content.clone());
        // A sender that resumes takes over from its own broken connection, which may never close by itself.
        previous.replace(stream.clone()).inspect(|previous| drop(previous.shutdown(Shutdown::Both)));
        let _ = spawn(Box::new(move || {
            if let Some(mut receiver) = content.take_over() {
                let mut input = BufReader::with_capacity(BUFFER_BYTES, &*stream);
                receive(&mut receiver, &mut input, &mut &*stream, &|catalog| content.publish(catalog));
            }
            let _ = stream.shutdown(Shutdown::Both);
        }));
    }
}

/// Joins standard input and output to the serving process.
pub fn forward(path: &Path) -> Result<(), String> {
    let mut attempts =
        (0..100).map(|_| UnixStream::connect(path).inspect_err(|_| std::thread::sleep(Duration::from_millis(50))));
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
