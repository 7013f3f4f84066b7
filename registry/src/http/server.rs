//! Accepts connections on one thread, hangs up on those that get nowhere, and stops without cutting a download.

use super::connection::{Activity, Socket};
use super::guard::Caller;
use super::replica::{Feed, Replica};
use crate::catalog::Catalog;
use crate::error::printable;
use crate::log;
use http_body_util::Full;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

const MAX_HEAD_BYTES: usize = 32 << 10;
/// Keeps the buffers of all connections within a small pod's memory. Others wait in the backlog.
const MAX_CONNECTIONS: usize = 2048;
/// Below the ten seconds after which `docker stop` kills.
const STOP_WITHIN: Duration = Duration::from_secs(8);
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

    fn is_stopping(&self) -> bool {
        self.0.load(Relaxed)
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
    /// Serves on the calling thread until stopped.
    pub fn run(self, listener: std::net::TcpListener) -> io::Result<()> {
        self.run_as(listener, Arc::default(), Duration::ZERO)
    }

    /// Once told to stop, it takes new connections for as long as it `lingers`, while the cluster learns that it goes.
    pub fn run_as(self, listener: std::net::TcpListener, replica: Arc<Replica>, lingers: Duration) -> io::Result<()> {
        raise_descriptor_limit();
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        runtime.block_on(async {
            let mut clients = Clients::default();
            Arc::new(self).accept(TcpListener::from_std(listener)?, &mut clients, &replica, lingers).await;
            let deadline = Instant::now() + STOP_WITHIN;
            while !clients.0.is_empty() && Instant::now() < deadline {
                sleep(TICK / 5).await;
                clients.sweep(&STOPPING);
            }
            Ok(())
        })
    }

    async fn accept(
        self: Arc<Self>,
        listener: TcpListener,
        clients: &mut Clients,
        replica: &Arc<Replica>,
        lingers: Duration,
    ) {
        let (mut next_sweep, mut stops_at) = (Instant::now(), None);
        loop {
            let now = Instant::now();
            if self.stopper.is_stopping() && now >= *stops_at.get_or_insert(now + lingers) {
                return;
            }
            if now >= next_sweep || clients.0.len() >= MAX_CONNECTIONS {
                clients.sweep(&USUAL);
                replica.forget_retired();
                next_sweep = now + 10 * TICK;
            }
            if clients.0.len() < MAX_CONNECTIONS {
                match timeout_at(now + TICK, listener.accept()).await {
                    Ok(Ok((stream, peer))) => {
                        clients.0.push(self.clone().start(stream, peer, replica.clone()));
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

    fn start(self: Arc<Self>, stream: TcpStream, peer: SocketAddr, replica: Arc<Replica>) -> Client {
        let mut socket = Socket::new(stream);
        let activity = socket.activity.clone();
        let task = tokio::spawn(async move {
            let (feed, caller) = (Feed::new(), Caller { address: peer.ip(), login: Default::default() });
            let service = service_fn(|request| {
                std::future::ready(Ok::<_, Infallible>(self.handle(request, &caller, &replica, &feed)))
            });
            let mut http = http1::Builder::new();
            // With half_close, a client that has sent all it will still gets its reply.
            http.max_buf_size(MAX_HEAD_BYTES).half_close(true);
            // An error here is the client's: hyper has answered it with a 4xx where that was possible.
            let _ = http.serve_connection(TokioIo::new(&mut socket), service).await;
            drop(feed);
            socket.linger().await;
        });
        Client { task, activity, delivered: 0, last_progress: Instant::now() }
    }

    fn handle(
        &self,
        request: Request<Incoming>,
        caller: &Caller,
        replica: &Replica,
        feed: &Feed,
    ) -> hyper::Response<Full<bytes::Bytes>> {
        let (request, _) = request.into_parts();
        let catalog = self.catalog.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(report) = replica.report(&catalog, &request) {
            return report.map(Full::new);
        }
        let mut reply = replica.respond(&catalog, &request, caller, feed);
        // A relay's login only opens the connection for the request that follows.
        if self.stopper.is_stopping() && request.uri.path() != super::LOGIN_PATH {
            reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if self.access_log {
            let (method, path) = (printable(request.method.as_str()), printable(request.uri.path()));
            log::line(&format!(
                "{} {method} {path} {} {}",
                caller.address.to_canonical(),
                reply.status().as_u16(),
                reply.body().len()
            ));
        }
        reply.map(Full::new)
    }
}

struct Client {
    task: JoinHandle<()>,
    activity: Arc<Activity>,
    delivered: u64,
    last_progress: Instant,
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
