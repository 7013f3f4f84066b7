//! Accepts connections on one thread, hangs up on those that get nowhere, and stops without cutting a download.

use super::connection::{Activity, Socket};
use super::session::{Responder, Session};
use super::standalone::Standalone;
use crate::catalog::Catalog;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, RwLock};
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

/// Keeps the buffers of all connections within a small pod's memory. Others wait in the backlog.
const MAX_CONNECTIONS: usize = 2048;
/// Below the ten seconds after which `docker stop` kills.
pub const STOP_WITHIN: Duration = Duration::from_secs(8);
const TICK: Duration = Duration::from_millis(50);

/// How long a connection may go without taking a byte from us. Sending us bytes earns it no time.
struct Patience {
    idle: Duration,
    stalled: Duration,
}

const USUAL: Patience = Patience { idle: Duration::from_secs(30), stalled: Duration::from_secs(60) };
const CROWDED: Patience = Patience { idle: Duration::from_secs(2), stalled: Duration::from_secs(10) };
const STOPPING: Patience = Patience { idle: Duration::ZERO, stalled: STOP_WITHIN };

/// Stops a server from another thread or from a signal handler.
#[derive(Default)]
pub struct Stopper(AtomicBool);

impl Stopper {
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub fn stop(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// What lies between a client's socket and HTTP.
pub trait Transport: Send + Sync + 'static {
    /// Returns when the connection is to be closed.
    fn serve<R: Responder>(&self, socket: &mut Socket, session: Session<R>) -> impl Future<Output = ()> + Send;
}

struct Plain;

impl Transport for Plain {
    async fn serve<R: Responder>(&self, socket: &mut Socket, session: Session<R>) {
        session.serve(socket).await;
    }
}

pub struct Server {
    /// A stream replaces it between two requests.
    pub catalog: Arc<RwLock<Catalog>>,
    /// Whether to log a line for each request.
    pub access_log: bool,
    pub stopper: &'static Stopper,
}

impl Server {
    /// Serves plain HTTP to everybody, on the calling thread, until stopped.
    pub fn run(self, listener: std::net::TcpListener, standalone: Standalone) -> io::Result<()> {
        self.run_as(listener, Arc::new(standalone), Plain, Duration::ZERO)
    }

    /// Once told to stop, it takes new connections for as long as it `lingers`, while the cluster learns that it goes.
    pub fn run_as<R: Responder>(
        self,
        listener: std::net::TcpListener,
        responder: Arc<R>,
        transport: impl Transport,
        lingers: Duration,
    ) -> io::Result<()> {
        raise_descriptor_limit();
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        runtime.block_on(async {
            let listener = TcpListener::from_std(listener)?;
            let mut clients = Arc::new(self).accept(listener, responder, Arc::new(transport), lingers).await;
            let deadline = Instant::now() + STOP_WITHIN;
            while !clients.0.is_empty() && Instant::now() < deadline {
                sleep(TICK / 5).await;
                clients.sweep(&STOPPING);
            }
            Ok(())
        })
    }

    /// Gives the clients that are still there when it stops.
    async fn accept<R: Responder>(
        self: Arc<Self>,
        listener: TcpListener,
        responder: Arc<R>,
        transport: Arc<impl Transport>,
        lingers: Duration,
    ) -> Clients {
        let mut clients = Clients::default();
        let mut next_sweep = Instant::now();
        let mut stops_at = None;
        loop {
            let now = Instant::now();
            if self.stopper.is_stopping() && now >= *stops_at.get_or_insert(now + lingers) {
                return clients;
            }
            if now >= next_sweep || clients.0.len() >= MAX_CONNECTIONS {
                clients.sweep(&USUAL);
                responder.tidy();
                next_sweep = now + 10 * TICK;
            }
            if clients.0.len() < MAX_CONNECTIONS {
                match timeout_at(now + TICK, listener.accept()).await {
                    Ok(Ok((stream, peer))) => {
                        let session = Session::new(self.clone(), responder.clone(), peer.ip());
                        clients.0.push(Client::start(Socket::new(stream), session, transport.clone()));
                        continue;
                    }
                    Ok(Err(cause)) if cause.kind() != io::ErrorKind::ConnectionAborted => {}
                    _ => continue,
                }
            }
            // Out of descriptors, memory or places: make room, and try again.
            clients.sweep(&CROWDED);
            sleep(TICK).await;
        }
    }
}

struct Client {
    task: JoinHandle<()>,
    activity: Arc<Activity>,
    delivered: u64,
    last_progress: Instant,
}

impl Client {
    fn start<R: Responder>(mut socket: Socket, session: Session<R>, transport: Arc<impl Transport>) -> Self {
        let activity = socket.activity.clone();
        let task = tokio::spawn(async move {
            transport.serve(&mut socket, session).await;
            socket.linger().await;
        });
        Self { task, activity, delivered: 0, last_progress: Instant::now() }
    }
}

/// One sweep over all connections costs less than a timer on every request.
#[derive(Default)]
struct Clients(Vec<Client>);

impl Clients {
    fn sweep(&mut self, patience: &Patience) {
        let now = Instant::now();
        self.0.retain_mut(|client| {
            if client.task.is_finished() {
                return false;
            }
            let progress = client.activity.progress();
            if progress.delivered != client.delivered {
                (client.delivered, client.last_progress) = (progress.delivered, now);
            }
            let allowed = if progress.is_sending { patience.stalled } else { patience.idle };
            let keep = now - client.last_progress < allowed;
            if !keep {
                client.task.abort();
            }
            keep
        });
    }
}

/// The usual soft limit of 1,024 is for programs that use `select`.
fn raise_descriptor_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a valid pointer to `limit`.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) == 0 {
            limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(2 * MAX_CONNECTIONS as libc::rlim_t));
            libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
        }
    }
}
