//! Takes streams, over a socket that only the pod can reach. The network port never takes a write.

use super::content::Content;
use super::follow;
use crate::threads::spawn;
use ociseed_injector::volume;
use ociseed_registry::catalog::Catalog;
use ociseed_registry::fatal::Fatal;
use ociseed_registry::http::Replica;
use ociseed_registry::index::Dialect;
use ociseed_registry::log;
use ociseed_registry::probe::Probe;
use ociseed_registry::store::Store;
use ociseed_registry::stream::{Dial, Receiver, receive};
use std::io::BufReader;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::Duration;

const BUFFER_BYTES: usize = 256 << 10;

/// A sender may vanish without closing, and would keep the replica from following the API.
const SILENCE: Duration = Duration::from_secs(300);

pub struct Streamed {
    /// Where it takes streams.
    pub socket: PathBuf,
    /// The ID of the seed that it belongs to, where its folder may outlive that seed.
    pub seed: Option<String>,
    /// It does not listen while it is empty, so that the seed that it replaces goes on serving.
    pub holds_back: bool,
    /// The file in which the API says what to serve, and where to copy it from.
    pub wanted: Option<PathBuf>,
}

/// A replica that has read its folder, and neither takes streams nor copies yet.
pub struct Opened {
    listener: UnixListener,
    content: Arc<Content>,
    wanted: Option<PathBuf>,
}

pub fn open(data: &Path, streamed: Streamed, probe: Probe, dial: Dial) -> Result<Opened, Fatal> {
    let Streamed { socket, seed, holds_back, wanted } = streamed;
    volume::keep_private();
    let _ = std::fs::remove_file(&socket);
    // Bound first, so that a sender waits in the backlog while a restarted seed reads its folder.
    let listener = std::fs::create_dir_all(data)
        .and_then(|()| UnixListener::bind(&socket))
        .map_err(|cause| Fatal::of_io(&format!("cannot write {}", socket.display()), &cause))?;
    volume::occupy(data).map_err(|cause| Fatal::of_io(&format!("cannot read {}", data.display()), &cause))?;
    let empty = Catalog::new(Store::default(), Dialect::Ociseed, &probe)?;
    let (receiver, catalog) =
        Receiver::open(data, probe, seed, dial).map_err(|error| Fatal { message: error.cause(), ..error.into() })?;
    let content = Arc::new(Content::new(receiver));
    match catalog {
        Some(catalog) => content.publish(catalog),
        None if holds_back => log::line("waiting for a stream"),
        None => content.publish(empty),
    }
    Ok(Opened { listener, content, wanted })
}

impl Opened {
    pub fn replica(&self) -> Arc<Replica> {
        self.content.replica.clone()
    }

    /// Takes streams from now on. One that holds back returns only once there is a payload to serve.
    pub fn await_content(self) -> Result<Arc<RwLock<Catalog>>, Fatal> {
        let Self { listener, content, wanted } = self;
        if let Some(file) = wanted {
            follow::start(content.clone(), file)?;
        }
        let shared = content.clone();
        spawn(move || accept(&listener, &shared))?;
        Ok(content.catalog.wait().clone())
    }
}

fn accept(listener: &UnixListener, content: &Arc<Content>) {
    let mut last: Option<Arc<UnixStream>> = None;
    loop {
        let Ok((stream, _)) = listener.accept() else {
            std::thread::sleep(Duration::from_millis(50));
            continue;
        };
        let _ = stream.set_read_timeout(Some(SILENCE));
        let stream = Arc::new(stream);
        // A sender that resumes takes over from its own broken connection, which may never close by itself.
        if let Some(previous) = last.replace(stream.clone()) {
            let _ = previous.shutdown(Shutdown::Both);
        }
        let content = content.clone();
        let _ = spawn(move || {
            if let Some(mut receiver) = content.take_over() {
                let mut input = BufReader::with_capacity(BUFFER_BYTES, &*stream);
                receive(&mut receiver, &mut input, &mut &*stream, &|catalog| content.publish(catalog));
            }
            let _ = stream.shutdown(Shutdown::Both);
        });
    }
}
