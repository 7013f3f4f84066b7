//! What real registries are reported to do, each as a layer around the strict answer.

use super::State;
use super::wire::{Reply, Request};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

pub const QUOTA_MESSAGE: &str = "this address has had its 100 pulls";
pub const IDENTITY_TOKEN: &str = "long-lived";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Quirk {
    /// Each repository needs a token, and a mount one that may also pull from its source.
    Tokens,
    /// With `Tokens`: all lapse at the first download of a blob, and at the first manifest that is put.
    TokensLapse,
    /// With `Tokens`: they are given only for `IDENTITY_TOKEN`, by OAuth.
    OAuth,
    /// 429 with `Retry-After` at first. A request that comes too early starts the wait again.
    Throttle,
    /// Each GET of a manifest answers 429.
    Quota,
    ForbiddenTags,
    /// An unknown tag has a code that no standard knows.
    ExpiredTags,
    PagedReferrers,
    /// The referrers API answers 406.
    NoReferrers,
    /// A blob's GET goes to a second port, which refuses any `Authorization`.
    BlobsElsewhere,
    /// A manifest's PUT has no `Location`, and no answer has `Docker-Content-Digest`.
    FewHeaders,
    /// A manifest's HEAD answers 405.
    NoHead,
    /// A second PUT to a tag is refused, even of the same manifest.
    ImmutableTags,
    /// A body over 1 MiB gets 413.
    BodyCap,
    /// It hangs up on a body over 1 MiB.
    HangUp,
    /// A chunk is answered with 201, and an upload states a smallest chunk.
    OddChunks,
    /// A mount only opens an upload.
    NoMount,
    /// A repository with more than two parts answers 401.
    TwoLevels,
    /// It makes no repository by itself.
    MustExist,
    /// A large blob's GET breaks off after 1 MiB, and one that would resume it gets 400.
    Outage,
    /// It ignores `Range`.
    NoRange,
}

/// `quirks` are those that have yet to see the request.
pub fn answer(state: &mut State, quirks: &[Quirk], request: &mut Request) -> Reply {
    let Some((quirk, inner)) = quirks.split_first() else { return state.store.answer(request) };
    let onward = |state: &mut State, request: &mut Request| answer(state, inner, request);
    let (repository, kind, reference) = request.route();
    let (repository, is_referrers, reference) = (repository.to_owned(), kind == "referrers", reference.to_owned());
    let stored = state.store.repositories.get(&repository).map(|own| &own.manifests);
    let is_unknown_tag = request.is_for_tag() && !stored.is_some_and(|own| own.contains_key(&reference));
    match quirk {
        Quirk::Tokens if let Some(reply) = tokens(state, request) => reply,
        Quirk::Throttle if !repository.is_empty() && state.closed_until.is_none_or(|until| Instant::now() < until) => {
            // The slack is for requests that were under way.
            state.closed_until = Some(Instant::now() + Duration::from_millis(1500));
            Reply::error(429, "TOOMANYREQUESTS", "slow down").with("Retry-After", 2)
        }
        Quirk::Quota if request.is("GET", "manifests") => Reply::error(429, "TOOMANYREQUESTS", QUOTA_MESSAGE),
        Quirk::ForbiddenTags if is_unknown_tag && request.method != "PUT" => {
            Reply::error(403, "UNAUTHORIZED", "not for you")
        }
        Quirk::ExpiredTags if is_unknown_tag && request.method != "PUT" => {
            Reply::error(404, "TAG_EXPIRED", "it has expired")
        }
        Quirk::ImmutableTags if request.method == "PUT" && request.is_for_tag() && !is_unknown_tag => {
            Reply::error(400, "TAG_INVALID", "tags cannot change")
        }
        Quirk::NoReferrers if is_referrers => Reply::json(406, &json!({"errors": [{"status": 406}]})),
        Quirk::PagedReferrers if is_referrers => page(onward(state, request), request),
        Quirk::BlobsElsewhere if request.is("GET", "blobs") => {
            Reply::empty(307).with("Location", format!("http://{}{}?signature=1", state.storage, request.path))
        }
        Quirk::FewHeaders if request.is("PUT", "manifests") => Reply::empty(onward(state, request).status),
        Quirk::FewHeaders => onward(state, request).without("Docker-Content-Digest"),
        Quirk::NoHead if request.is("HEAD", "manifests") => Reply::empty(405),
        Quirk::BodyCap if request.body.len() > 1 << 20 => {
            Reply { body: b"<html>".to_vec().into(), ..Reply::empty(413) }
        }
        Quirk::OddChunks if request.method == "PATCH" => Reply { status: 201, ..onward(state, request) },
        Quirk::OddChunks => onward(state, request).with("OCI-Chunk-Min-Length", 1 << 20),
        Quirk::NoMount => {
            request.parameters.retain(|(key, _)| key != "mount");
            onward(state, request)
        }
        Quirk::TwoLevels if repository.matches('/').count() > 1 => {
            Reply::error(401, "UNAUTHORIZED", "no such namespace")
        }
        Quirk::MustExist if !repository.is_empty() => Reply::error(404, "NAME_UNKNOWN", "create it first"),
        Quirk::Outage if !request.header("range").is_empty() => Reply::error(400, "UNAVAILABLE", "it is down"),
        Quirk::Outage => {
            let reply = onward(state, request);
            Reply { cut: Some(1 << 20).filter(|cut| request.method == "GET" && *cut < reply.body.len()), ..reply }
        }
        Quirk::NoRange => {
            request.headers.remove("range");
            onward(state, request)
        }
        _ => onward(state, request),
    }
}

/// `None` if the request may pass.
fn tokens(state: &mut State, request: &Request) -> Option<Reply> {
    if request.path == "/token" {
        if state.quirks.contains(&Quirk::OAuth) && request.parameter("refresh_token") != IDENTITY_TOKEN {
            return Some(Reply::json(401, &json!({"details": "who are you"})));
        }
        let scopes = request.parameters.iter().filter(|(key, _)| key == "scope").flat_map(|(_, own)| own.split(' '));
        state.tokens.push(scopes.map(String::from).collect());
        return Some(Reply::json(200, &json!({"access_token": (state.tokens.len() - 1).to_string()})));
    }
    let is_moment = request.is("GET", "blobs") || request.is("PUT", "manifests");
    if state.quirks.contains(&Quirk::TokensLapse) && is_moment && state.lapses.insert(request.method.clone()) {
        state.tokens.iter_mut().for_each(Vec::clear);
    }
    let (repository, kind, _) = request.route();
    let action = if kind == "blobs/uploads" || request.method == "PUT" { "push" } else { "pull" };
    let needs =
        [(repository, action), (request.parameter("from"), "pull")].into_iter().filter(|(name, _)| !name.is_empty());
    let needs = Vec::from_iter(needs.map(|(name, action)| (format!("repository:{name}:"), action)));
    let token = request
        .header("authorization")
        .strip_prefix("Bearer ")
        .and_then(|own| state.tokens.get(own.parse::<usize>().ok()?));
    let allows = |scopes: &Vec<String>| {
        needs.iter().all(|(name, action)| {
            scopes.iter().any(|own| own.strip_prefix(name).is_some_and(|own| own.contains(action)))
        })
    };
    let challenge = format!(r#"Bearer realm="http://{}/token",service="stand-in""#, state.address);
    (!token.is_some_and(allows))
        .then(|| Reply::error(401, "UNAUTHORIZED", "show a token").with("WWW-Authenticate", challenge))
}

fn page(whole: Reply, request: &Request) -> Reply {
    let (mut index, start): (Value, usize) =
        (serde_json::from_slice(&whole.body).unwrap(), request.parameter("after").parse().unwrap_or(0));
    let Some(entries) = index["manifests"].as_array().cloned() else { return whole };
    index["manifests"] = entries.iter().skip(start).take(2).cloned().collect();
    let reply = Reply::json(200, &index);
    if entries.len() > start + 2 {
        reply.with("Link", format!(r#"<{}?after={}>; rel="next""#, request.path, start + 2))
    } else {
        reply
    }
}
