//! A registry in memory and on loopback that stands in for the public ones, with their quirks.

mod quirks;
mod store;
mod wire;

pub use quirks::{IDENTITY_TOKEN, QUOTA_MESSAGE, Quirk};

use std::collections::HashSet;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use store::Store;
use wire::{Reply, Request, Service};

pub struct StandIn {
    pub address: String,
    state: Arc<Mutex<State>>,
}

/// One request and its answer.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub method: String,
    pub path: String,
    pub status: u16,
    /// Of both bodies.
    pub bytes: usize,
    pub has_authorization: bool,
    pub connection: u16,
}

#[derive(Default)]
struct State {
    store: Store,
    quirks: Vec<Quirk>,
    log: Vec<Exchange>,
    address: String,
    /// The second port, which serves blobs to anybody.
    storage: String,
    /// The scopes of each.
    tokens: Vec<Vec<String>>,
    lapses: HashSet<String>,
    closed_until: Option<Instant>,
}

impl Default for StandIn {
    fn default() -> Self {
        Self::with_round_trip(Duration::ZERO)
    }
}

impl StandIn {
    pub fn with_round_trip(round_trip: Duration) -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [address, storage] = listeners.each_ref().map(|own| own.local_addr().unwrap().to_string());
        let state = Arc::new(Mutex::new(State { address: address.clone(), storage, ..Default::default() }));
        listeners.into_iter().for_each(|listener| wire::serve(listener, &state, round_trip));
        Self { address, state }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The quirks and the log start anew. What it holds stays.
    pub fn set(&self, quirks: &[Quirk]) {
        let mut state = self.state();
        (state.quirks, state.closed_until) = (quirks.into(), None);
        state.log.clear();
        state.lapses.clear();
    }

    pub fn empty(&self) {
        self.state().store = Store::default();
    }

    /// Takes a blob away, or gives it other bytes.
    pub fn replace_blob(&self, digest: &str, content: Option<Vec<u8>>) {
        for repository in self.state().store.repositories.values_mut() {
            if let (Some(_), Some(content)) = (repository.blobs.remove(digest), &content) {
                repository.blobs.insert(digest.into(), content.clone().into());
            }
        }
    }

    /// The exchanges with this method whose path holds `part`. An empty method means any.
    pub fn log(&self, method: &str, part: &str) -> Vec<Exchange> {
        self.state().log.iter().filter(|own| own.method.contains(method) && own.path.contains(part)).cloned().collect()
    }
}

impl Service for Mutex<State> {
    fn answer(&self, mut request: Request) -> Reply {
        let (state, sent) = (&mut *self.lock().unwrap(), request.body.len());
        let has_authorization = request.headers.contains_key("authorization");
        let reply = match request.header("host") == state.storage {
            true if has_authorization => Reply::empty(400),
            true => state.store.answer(&mut request),
            false => quirks::answer(state, &state.quirks.clone(), &mut request),
        };
        let Request { method, path, connection, .. } = request;
        let bytes = sent + if method == "HEAD" { 0 } else { reply.cut.unwrap_or(reply.body.len()) };
        state.log.push(Exchange { method, path, status: reply.status, bytes, has_authorization, connection });
        reply
    }

    fn hangs_up(&self, length: usize) -> bool {
        length > 1 << 20 && self.lock().unwrap().quirks.contains(&Quirk::HangUp)
    }
}
