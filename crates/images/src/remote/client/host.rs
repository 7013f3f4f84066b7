//! One registry host, for a whole run.

use super::certificates;
use super::credentials::{Credentials, Password};
use super::failure::Failure;
use super::login::{self, Need, TokenService, Tokens};
use super::transport::{Answer, Request, Transport, successful};
use crate::remote::Options;
use anyhow::{Context, Result};
use http::{HeaderValue, Method, StatusCode};
use ociseed_base::Events;
use ociseed_net::PrivateSocket;
use ociseed_registry::name::DOCKER_HUB;
use reqwest::{Response, Url};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use tokio::sync::{OnceCell, watch};

/// A token can lapse between its fetch and its use, so one renewal is not always enough.
const RENEWALS: usize = 2;

pub struct Host {
    pub name: String,
    /// The largest body that it is not known to refuse.
    pub largest_body: AtomicU64,
    pub events: Events,
    /// Its `/v2/`.
    base: Url,
    transport: Transport,
    credentials: Option<Arc<Credentials>>,
    greeting: OnceCell<Result<(), Failure>>,
    token_service: watch::Sender<Option<TokenService>>,
    tokens: Tokens,
}

impl Host {
    pub fn new(name: &str, options: &Options, credentials: Arc<Credentials>, events: &Events) -> Result<Self> {
        let transport = Transport::new(name, certificates::settings(name, options)?, None, events);
        Self::with(name, if options.is_plain(name) { "http" } else { "https" }, transport, Some(credentials), events)
    }

    pub fn behind(
        tunnel: Arc<PrivateSocket>,
        name: &str,
        credentials: Option<Arc<Credentials>>,
        events: &Events,
    ) -> Result<Self> {
        let transport = Transport::new(name, certificates::settings(name, &Options::default())?, Some(tunnel), events);
        Self::with(name, "http", transport, credentials, events)
    }

    /// A port-forward needs no password.
    pub fn of_a_seed(tunnel: Arc<PrivateSocket>, events: &Events) -> Result<Self> {
        let host = Self::behind(tunnel, "seed", None, events)?;
        Ok(Self { transport: host.transport.with_pipeline(), ..host })
    }

    fn with(
        name: &str,
        scheme: &str,
        transport: Transport,
        credentials: Option<Arc<Credentials>>,
        events: &Events,
    ) -> Result<Self> {
        let address = if name == DOCKER_HUB { "registry-1.docker.io" } else { name };
        Ok(Self {
            name: name.into(),
            largest_body: u64::MAX.into(),
            events: events.clone(),
            base: format!("{scheme}://{address}/v2/").parse().with_context(|| format!("{name} is not an address"))?,
            transport,
            credentials,
            greeting: OnceCell::new(),
            token_service: watch::Sender::new(None),
            tokens: Tokens::default(),
        })
    }

    /// Whether its small requests share one connection.
    pub fn has_pipeline(&self) -> bool {
        self.transport.has_pipeline()
    }

    /// `path` is below `/v2/`.
    pub fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("/v2/{path}"));
        url
    }

    /// Tries again after a passing failure.
    pub async fn retry<T>(&self, attempt: impl AsyncFnMut() -> Result<T, Failure>) -> Result<T, Failure> {
        self.greeting.get_or_init(|| self.greet()).await.clone()?;
        self.transport.pace.retry(attempt).await
    }

    /// For an answer of `limit` bytes at most.
    pub async fn fetch(&self, request: &Request, limit: u64) -> Result<Answer, Failure> {
        self.retry(async || Answer::read(self.send(request).await?, limit).await).await
    }

    /// One try, logged in. Gives only a success.
    pub async fn send(&self, request: &Request) -> Result<Response, Failure> {
        let (password, trouble) = match self.password(request).await {
            Ok(password) => (password, None),
            Err(trouble) => (None, Some(trouble)),
        };
        let mut outcome = self.send_with(request, password.as_ref()).await;
        // A broken credential store matters only if the registry wants a password.
        if let (Err(Failure::Refused(refusal)), Some(trouble)) = (&mut outcome, trouble)
            && matches!(refusal.status.as_u16(), 401 | 403)
        {
            refusal.message = format!("{}; {trouble}", refusal.message);
        }
        outcome
    }

    async fn send_with(&self, request: &Request, password: Option<&Password>) -> Result<Response, Failure> {
        let token = async |service: &TokenService, password, refused: Option<HeaderValue>| {
            self.tokens.get(Need { service, request, password, refused: refused.as_ref() }, &self.transport).await
        };
        let known = self.token_service.borrow().clone();
        let mut shown = match known {
            Some(service) => Some(token(&service, password, None).await?),
            None => password.and_then(login::basic),
        };
        let mut response = self.transport.send(request, &self.base, shown.as_ref()).await?;
        for _ in 0..RENEWALS {
            let Some(service) = challenge(&response) else { break };
            response = if self.is_own(&response) {
                self.remember(&service);
                shown = Some(token(&service, password, shown).await?);
                self.transport.send(request, &self.base, shown.as_ref()).await?
            } else {
                // A short name that redirects to another registry. That one gets a token of its own, and no password.
                let scopes = if service.scopes.is_empty() { &request.scopes } else { &service.scopes }.clone();
                let there = Request { url: response.url().clone(), scopes, ..request.clone() };
                let need = Need { service: &service, request: &there, password: None, refused: shown.as_ref() };
                shown = Some(self.tokens.get(need, &self.transport).await?);
                self.transport.send(&there, &there.url, shown.as_ref()).await?
            };
        }
        successful(response).await
    }

    /// Learns whether the host is there and has a token service. Any other answer is left for a real request to get.
    async fn greet(&self) -> Result<(), Failure> {
        let ask = async || {
            let response = self.transport.send(&Request::new(Method::GET, self.base.clone()), &self.base, None).await?;
            challenge(&response).filter(|_| self.is_own(&response)).iter().for_each(|service| self.remember(service));
            Answer::read(successful(response).await?, 1 << 20).await.map(drop)
        };
        let outcome = self.transport.pace.retry(ask).await;
        // Any other refusal must not be repeated. It may be a proxy's, which counts wrong passwords, or a plea for a pause.
        if outcome.is_ok() || self.token_service.borrow().is_some() {
            self.transport.open_spare_connections(&self.base);
        }
        outcome.or_else(|failure| if failure.is_no() { Ok(()) } else { Err(failure) })
    }

    fn is_own(&self, response: &Response) -> bool {
        response.url().origin() == self.base.origin()
    }

    fn remember(&self, service: &TokenService) {
        let mut service = service.clone();
        service.scopes.clear();
        self.token_service.send_replace(Some(service));
    }

    async fn password(&self, request: &Request) -> Result<Option<Password>, String> {
        let Some(credentials) = &self.credentials else { return Ok(None) };
        credentials.find(&self.name, &request.repository).await
    }
}

fn challenge(response: &Response) -> Option<TokenService> {
    TokenService::of(response.headers()).filter(|_| response.status() == StatusCode::UNAUTHORIZED)
}
