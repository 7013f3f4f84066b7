//! Keeps out whoever the rules do not admit, and tells the CLI what it needs in order to change those.

use super::access::{Access, VERSION_HEADER};
use super::respond::{Reply, plain, unauthorized};
use super::{ACCESS_PATH, CALLER_TAG, LOGIN_PATH};
use hyper::StatusCode;
use hyper::http::request::Parts;
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// Anybody can add to the list of callers, so it starts anew at this size.
const MAX_CALLER_BYTES: usize = 512 << 10;

/// The other end of one connection.
pub(super) struct Caller {
    pub address: IpAddr,
    /// A relay logs in once, and then passes on requests unchanged. This is the version of its rules.
    pub login: OnceLock<String>,
}

/// With no rules it admits everybody, as a seed outside a cluster does.
#[derive(Default)]
pub struct Guard(Mutex<Option<State>>);

#[derive(Default)]
struct State {
    access: Access,
    /// A line of `TAG ADDRESS` for each request for a tag that begins with [`CALLER_TAG`].
    callers: String,
}

impl Guard {
    fn state(&self) -> MutexGuard<'_, Option<State>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set(&self, access: Access) {
        self.state().get_or_insert_default().access = access;
    }

    /// See [`Access::headers`].
    pub(crate) fn headers(&self) -> String {
        self.state().as_ref().map(|own| own.access.headers()).unwrap_or_default()
    }

    /// `None` lets the request pass.
    pub(super) fn intercept(&self, request: &Parts, caller: &Caller) -> Option<Reply> {
        let (mut state, path) = (self.state(), request.uri.path());
        let State { access, callers } = state.as_mut()?;
        if let Some(tag) = path
            .strip_prefix("/v2/ociseed.invalid/probe/manifests/")
            .filter(|own| own.starts_with(CALLER_TAG) && own.len() < 64)
        {
            if callers.len() > MAX_CALLER_BYTES {
                callers.clear();
            }
            callers.extend([tag, " ", &caller.address.to_canonical().to_string(), "\n"]);
        }
        if caller.login.get().is_none() && !access.admits(caller.address, &request.headers) {
            return Some(unauthorized());
        }
        let text = match path {
            LOGIN_PATH => {
                let version = request.headers.get(VERSION_HEADER).and_then(|own| own.to_str().ok());
                caller.login.get_or_init(|| version.unwrap_or_default().into());
                String::new()
            }
            ACCESS_PATH => {
                [&access.version, " ", caller.login.get().unwrap_or(&access.version), "\n", callers].concat()
            }
            _ => return None,
        };
        Some(plain(StatusCode::OK, text))
    }
}
