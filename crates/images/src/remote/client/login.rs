//! Answers a registry's challenge, with a password or with a token from its token service.

use super::credentials::Password;
use super::failure::Failure;
use super::transport::{Answer, Body, Request, Transport, successful};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, StatusCode};
use ociseed_base::Problem;
use ociseed_net::is_loopback;
use reqwest::Url;
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// The user name with which Azure's registries take an identity token as a password.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";
/// What the token specification says to assume, and its minimum.
const LIFETIME_SECONDS: u64 = 60;
const TOKEN_BYTES: u64 = 1 << 20;

/// A `Bearer` challenge. Without one, a password is shown as it is.
#[derive(Clone, Debug)]
pub struct TokenService {
    realm: Url,
    service: Option<String>,
    /// What it asked for the request that it refused.
    pub scopes: Vec<String>,
}

impl TokenService {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(header::WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let mut challenges = values.flat_map(|value| http_auth::ChallengeParser::new(value).map_while(Result::ok));
        let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
        let field =
            |name: &str| Some(bearer.params.iter().find(|(own, _)| own.eq_ignore_ascii_case(name))?.1.to_unescaped());
        let scopes = field("scope").unwrap_or_default().split_whitespace().map(String::from).collect();
        Some(Self { realm: field("realm")?.parse().ok()?, service: field("service"), scopes })
    }
}

pub fn basic(password: &Password) -> Option<HeaderValue> {
    let pair = match password {
        Password::Plain { user, secret } => format!("{user}:{secret}"),
        Password::IdentityToken(token) => format!("{TOKEN_USER}:{token}"),
    };
    secret_header(&format!("Basic {}", BASE64_STANDARD.encode(pair)))
}

fn secret_header(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

struct Token {
    header: HeaderValue,
    renew_at: Instant,
}

/// Requests that need the same token wait for one fetch.
type Slot = Arc<Mutex<Option<Token>>>;

/// By token service and scopes.
#[derive(Default)]
pub struct Tokens(Mutex<HashMap<(Url, Vec<String>), Slot>>);

pub struct Need<'a> {
    pub service: &'a TokenService,
    pub request: &'a Request,
    pub password: Option<&'a Password>,
    /// What the registry has just refused.
    pub refused: Option<&'a HeaderValue>,
}

impl Tokens {
    pub async fn get(&self, need: Need<'_>, transport: &Transport) -> Result<HeaderValue, Failure> {
        let key = (need.service.realm.clone(), need.request.scopes.clone());
        let slot = self.0.lock().await.entry(key).or_default().clone();
        let mut slot = slot.lock().await;
        let usable = slot.take_if(|token| token.renew_at > Instant::now() && Some(&token.header) != need.refused);
        let token = match usable {
            Some(token) => token,
            None => fetch(&need, transport).await?,
        };
        Ok(slot.insert(token).header.clone())
    }
}

async fn fetch(need: &Need<'_>, transport: &Transport) -> Result<Token, Failure> {
    let Need { service: TokenService { realm, service, scopes }, request, password, .. } = need;
    if password.is_some()
        && request.url.scheme() == "https"
        && realm.scheme() != "https"
        && !is_loopback(realm.host_str().unwrap_or_default())
    {
        let problem = Problem::new(format!("its token service {realm} is without TLS, so the password is not sent"));
        return Err(Failure::Lasting(problem.hint("have the registry's external address corrected")));
    }
    let scopes = Vec::from_iter(BTreeSet::from_iter(request.scopes.iter().chain(scopes).map(String::as_str)));
    let service = service.iter().map(|service| ("service", service.as_str()));
    let ask = async |request: Request, authorization: Option<HeaderValue>| {
        let response = transport.send(&request, realm, authorization.as_ref()).await?;
        Answer::read(successful(response).await?, TOKEN_BYTES).await
    };

    let mut answer = None;
    if let Some(Password::IdentityToken(token)) = password {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([("grant_type", "refresh_token"), ("refresh_token", token), ("client_id", "ociseed")]);
        let body =
            Body::Bytes(form.extend_pairs(service.clone()).append_pair("scope", &scopes.join(" ")).finish().into());
        let post = Request { body, ..Request::new(Method::POST, realm.clone()) };
        // A service without OAuth takes that token as a password.
        answer = Some(ask(post.with(header::CONTENT_TYPE, "application/x-www-form-urlencoded"), None).await);
        answer.take_if(|answer| answer.as_ref().is_err_and(Failure::is_no));
    }
    let answer = match answer {
        Some(answer) => answer,
        None => {
            let mut url = realm.clone();
            url.query_pairs_mut().extend_pairs(service).extend_pairs(scopes.iter().map(|scope| ("scope", scope)));
            ask(Request::new(Method::GET, url), password.and_then(basic)).await
        }
    };
    let json: Value = serde_json::from_slice(&answer.map_err(as_denial)?.body).unwrap_or_default();
    let token = ["token", "access_token"].iter().find_map(|key| json[key].as_str().filter(|token| !token.is_empty()));
    let header = token.and_then(|token| secret_header(&format!("Bearer {token}")));
    let header =
        header.ok_or_else(|| Failure::Lasting(Problem::new(format!("its token service {realm} gave no token"))))?;
    // A token that lapses on its way costs a second upload, so it is renewed early.
    let lifetime = json["expires_in"].as_u64().unwrap_or_default().clamp(LIFETIME_SECONDS, 86_400);
    Ok(Token { header, renew_at: Instant::now() + Duration::from_secs(lifetime * 3 / 4) })
}

/// A token service's 404 must not read as "no such image".
fn as_denial(mut failure: Failure) -> Failure {
    if let (true, Failure::Refused(refusal)) = (failure.is_no(), &mut failure) {
        refusal.message = format!("its token service answered {}", refusal.quote());
        (refusal.status, refusal.code) = (StatusCode::UNAUTHORIZED, String::new());
    }
    failure
}
