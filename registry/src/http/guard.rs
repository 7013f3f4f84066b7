//! Keeps out whoever the rules do not admit, and tells the CLI what it needs in order to change those.

use super::access::{Access, VERSION_HEADER, is_forwarded};
use super::respond::{Reply, error, plain, set, unauthorized};
use super::session::Caller;
use super::{ACCESS_PATH, CALLER_TAG, CERTIFICATE_PATH, LOGIN_PATH};
use crate::digest::Digest;
use hyper::StatusCode;
use hyper::header::{CONNECTION, UPGRADE};
use hyper::http::request::Parts;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Anybody can add to the list of callers, so it starts anew at this size.
const MAX_CALLER_BYTES: usize = 512 << 10;

/// With no rules it admits everybody.
#[derive(Default)]
pub struct Guard(Mutex<State>);

#[derive(Default)]
struct State {
    access: Option<Arc<Access>>,
    /// The one that the replica shows now.
    certificate: Option<Digest>,
    /// A line of `TAG ADDRESS` for each request for a tag that begins with [`CALLER_TAG`].
    callers: String,
}

impl Guard {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set(&self, access: Access) {
        self.state().access = Some(Arc::new(access));
    }

    pub fn note_certificate(&self, certificate: Digest) {
        self.state().certificate = Some(certificate);
    }

    pub(crate) fn access(&self) -> Arc<Access> {
        self.state().access.clone().unwrap_or_default()
    }

    /// `None` lets the request pass.
    pub(super) fn intercept(&self, request: &Parts, caller: &Caller) -> Option<Reply> {
        let State { access, certificate, callers } = &mut *self.state();
        let access = access.as_ref()?;
        let path = request.uri.path();
        // Not a 401, which would have the client send the password.
        if access.requires_tls && !caller.is_encrypted && !is_forwarded(caller.address) {
            let message = "this seed takes only HTTPS; its authority is ca.crt in its pull secret";
            return Some(error(StatusCode::FORBIDDEN, "DENIED", message));
        }
        if let Some(tag) = path.strip_prefix("/v2/ociseed.invalid/probe/manifests/")
            && tag.starts_with(CALLER_TAG)
            && tag.len() < 64
        {
            if callers.len() > MAX_CALLER_BYTES {
                callers.clear();
            }
            callers.extend([tag, " ", &caller.address.to_canonical().to_string(), "\n"]);
        }
        if caller.login.get().is_none() && !access.admits(caller.address, &request.headers) {
            return Some(unauthorized());
        }
        match path {
            LOGIN_PATH => Some(log_in(access, request, caller)),
            ACCESS_PATH => {
                let of_the_relay = caller.login.get().unwrap_or(&access.version);
                Some(plain(StatusCode::OK, format!("{} {of_the_relay}\n{callers}", access.version)))
            }
            CERTIFICATE_PATH => Some(plain(StatusCode::OK, certificate.as_ref().map_or("", Digest::as_str).into())),
            _ => None,
        }
    }
}

/// A relay has no key. So for a runtime that speaks TLS, it asks for an upgrade, and the handshake is with the replica.
fn log_in(access: &Access, request: &Parts, caller: &Caller) -> Reply {
    let version = request.headers.get(VERSION_HEADER).and_then(|version| version.to_str().ok());
    let is_first = caller.login.set(version.unwrap_or_default().into()).is_ok();
    let upgrades =
        is_first && caller.is_encrypted && access.has_tls_on_loopback && request.headers.contains_key(UPGRADE);
    if !upgrades {
        return plain(StatusCode::OK, String::new());
    }
    caller.is_upgrading.store(true, Relaxed);
    let mut reply = Reply::default();
    *reply.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    set(&mut reply, UPGRADE, "TLS");
    set(&mut reply, CONNECTION, "upgrade");
    reply
}
