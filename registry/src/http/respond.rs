//! Answers one request from the catalog. No I/O: every body is already in memory or mapped.

use super::range::{self, Selection};
use super::route::{BadRoute, Page, Resource, Route};
use crate::catalog::{Catalog, NoRepository, View};
use crate::digest::Digest;
use crate::manifest::{Descriptor, OCI_INDEX, write_index};
use crate::name::Repository;
use bytes::Bytes;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};

const API_VERSION: HeaderName = HeaderName::from_static("docker-distribution-api-version");
pub(super) const CONTENT_DIGEST: HeaderName = HeaderName::from_static("docker-content-digest");
const FILTERS_APPLIED: HeaderName = HeaderName::from_static("oci-filters-applied");
const JSON: &str = "application/json";

pub(super) type Reply = Response<Bytes>;

/// The reply to `request`. For HEAD it has the headers of a GET and no body.
pub fn respond(catalog: &Catalog, request: &Parts) -> Reply {
    let mut reply = if request.method == Method::GET || request.method == Method::HEAD {
        match Route::parse(request.uri.path(), request.uri.query().unwrap_or_default()) {
            Ok(route) => answer(catalog, request, route),
            Err(bad) => refuse(bad),
        }
    } else {
        refuse(BadRoute::Upload)
    };
    if request.method == Method::HEAD {
        reply.body_mut().clear();
    }
    reply
}

fn answer(catalog: &Catalog, request: &Parts, route: Route) -> Reply {
    match route {
        Route::Ping => ok(JSON, Bytes::from_static(b"{}")),
        Route::Index if catalog.index().is_empty() => ok(OCI_INDEX, write_index(&[]).into()),
        Route::Index => ok(OCI_INDEX, catalog.index().clone()),
        Route::Catalog(page) => list(r#"{"repositories""#, "/v2/_catalog?", &mut catalog.names(), &page),
        Route::Repository { name, upstream, resource } => match catalog.repository(&name, upstream.as_deref()) {
            Ok(view) => answer_in(view, request, &name, upstream.as_deref(), resource),
            Err(NoRepository::Unknown) => {
                let message = format!("this seed has no repository {name}; /v2/_catalog lists what it has");
                error(StatusCode::NOT_FOUND, "NAME_UNKNOWN", &message)
            }
            Err(NoRepository::Ambiguous(full_names)) => {
                let message = format!("{name} is ambiguous; use one of {}", full_names.join(", "));
                error(StatusCode::NOT_FOUND, "NAME_UNKNOWN", &message)
            }
        },
    }
}

fn answer_in(view: View, request: &Parts, name: &str, upstream: Option<&str>, resource: Resource) -> Reply {
    match resource {
        Resource::Manifest(reference) => match view.manifest(&reference) {
            Some((descriptor, bytes)) => content(request, &descriptor.media_type, &descriptor.digest, bytes),
            None => error(StatusCode::NOT_FOUND, "MANIFEST_UNKNOWN", &format!("this seed has no {name}{reference}")),
        },
        Resource::Blob(digest) if let Some(gzip) = view.gzipped(&digest).filter(|_| takes_gzip(request)) => {
            let mut reply = ok("application/octet-stream", gzip.clone());
            set(&mut reply, header::CONTENT_ENCODING, "gzip");
            set(&mut reply, header::VARY, "Accept-Encoding");
            set(&mut reply, CONTENT_DIGEST, digest.as_str());
            reply
        }
        Resource::Blob(digest) => match view.blob(&digest) {
            Some(bytes) => content(request, "application/octet-stream", &digest, bytes),
            None => error(StatusCode::NOT_FOUND, "BLOB_UNKNOWN", &format!("{name} has no blob {digest}")),
        },
        Resource::Tags(page) => {
            // The link repeats the host as the catalog took it, not as the request wrote it.
            let repository = upstream.and_then(|host| Repository::on_host(host, name));
            let host = repository.as_ref().and_then(Repository::host);
            let link = format!("/v2/{name}/tags/list?{}", host.map(|host| format!("ns={host}&")).unwrap_or_default());
            list(&format!(r#"{{"name":"{name}","tags""#), &link, &mut view.tags(), &page)
        }
        Resource::Referrers { subject, artifact_type } => {
            let wanted = |referrer: &&Descriptor| artifact_type.is_none() || referrer.artifact_type == artifact_type;
            let referrers: Vec<_> = view.referrers(&subject).filter(wanted).collect();
            let mut reply = ok(OCI_INDEX, write_index(&referrers).into());
            if artifact_type.is_some() {
                set(&mut reply, FILTERS_APPLIED, "artifactType");
            }
            reply
        }
    }
}

/// Ranges and the size that a HEAD tells are those of the blob itself.
fn takes_gzip(request: &Parts) -> bool {
    let is_plain_get = request.method == Method::GET
        && [header::RANGE, header::IF_NONE_MATCH].iter().all(|name| !request.headers.contains_key(name));
    let codings = request.headers.get(header::ACCEPT_ENCODING).and_then(|value| value.to_str().ok());
    is_plain_get
        && codings
            .unwrap_or_default()
            .split(',')
            .filter_map(|own| own.trim_ascii().strip_prefix("gzip"))
            .any(|weight| weight.is_empty() || weight.bytes().any(|byte| (b'1'..=b'9').contains(&byte)))
}

pub(super) fn content(request: &Parts, media_type: &str, digest: &Digest, bytes: &Bytes) -> Reply {
    let field = |name| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let etag = ["\"", digest.as_str(), "\""].concat();
    let is_known = request.headers.get_all(header::IF_NONE_MATCH).iter().any(|tags| {
        let mut tags = tags.to_str().unwrap_or_default().split(',').map(str::trim_ascii);
        tags.any(|tag| tag == "*" || tag.trim_start_matches("W/").trim_matches('"') == digest.as_str())
    });
    let wants_range = request.method == Method::GET && field(header::IF_RANGE).is_none_or(|tag| tag == etag);
    let size = bytes.len();

    let mut reply = match field(header::RANGE).filter(|_| wants_range).map(|range| range::select(range, size)) {
        _ if is_known => bare(StatusCode::NOT_MODIFIED),
        None | Some(Selection::Whole) => ok(media_type, bytes.clone()),
        Some(Selection::Part(part)) => {
            let content_range = format!("bytes {}-{}/{size}", part.start, part.end - 1);
            let mut reply = with_body(StatusCode::PARTIAL_CONTENT, media_type, bytes.slice(part));
            set(&mut reply, header::CONTENT_RANGE, &content_range);
            reply
        }
        Some(Selection::Unsatisfiable) => {
            let message = format!("the range lies outside the {size} bytes of {digest}");
            let mut reply = error(StatusCode::RANGE_NOT_SATISFIABLE, "SIZE_INVALID", &message);
            set(&mut reply, header::CONTENT_RANGE, &format!("bytes */{size}"));
            return reply;
        }
    };
    set(&mut reply, CONTENT_DIGEST, digest.as_str());
    set(&mut reply, header::ETAG, &etag);
    reply.headers_mut().insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    reply
}

/// One page of sorted names or tags, which need no escaping in JSON or in a URL.
fn list(opening: &str, link: &str, sorted: &mut dyn Iterator<Item = &str>, page: &Page) -> Reply {
    let mut rest = sorted.skip_while(|item| page.after.as_deref().is_some_and(|after| *item <= after));
    let items: Vec<&str> = rest.by_ref().take(page.size.unwrap_or(usize::MAX)).collect();
    let quote = if items.is_empty() { "" } else { "\"" };
    let mut reply = ok(JSON, format!("{opening}:[{quote}{}{quote}]}}", items.join("\",\"")).into());
    if let (Some(last), Some(_)) = (items.last(), rest.next()) {
        set(&mut reply, header::LINK, &format!("<{link}n={}&last={last}>; rel=\"next\"", items.len()));
    }
    reply
}

fn refuse(bad: BadRoute) -> Reply {
    let (status, code, message) = match bad {
        BadRoute::Path => (StatusCode::NOT_FOUND, "UNSUPPORTED", "no such endpoint; the API is below /v2/"),
        BadRoute::Name => (StatusCode::BAD_REQUEST, "NAME_INVALID", "not a valid repository name"),
        BadRoute::Tag => (StatusCode::NOT_FOUND, "MANIFEST_UNKNOWN", "not a valid tag"),
        BadRoute::Digest => (StatusCode::BAD_REQUEST, "DIGEST_INVALID", "not a valid sha256 or sha512 digest"),
        BadRoute::PageSize => (StatusCode::BAD_REQUEST, "UNSUPPORTED", "n must be a whole number"),
        BadRoute::Upload => (StatusCode::METHOD_NOT_ALLOWED, "UNSUPPORTED", "this registry is read-only"),
    };
    let mut reply = error(status, code, message);
    if bad == BadRoute::Upload {
        set(&mut reply, header::ALLOW, "GET, HEAD");
    }
    reply
}

/// `message` holds only our own words and parsed names, so it needs no escaping.
pub(super) fn error(status: StatusCode, code: &str, message: &str) -> Reply {
    with_body(status, JSON, format!(r#"{{"errors":[{{"code":"{code}","message":"{message}"}}]}}"#).into())
}

pub(super) fn unauthorized() -> Reply {
    let mut reply =
        error(StatusCode::UNAUTHORIZED, "UNAUTHORIZED", "this seed needs the password from its pull secret");
    set(&mut reply, header::WWW_AUTHENTICATE, r#"Basic realm="ociseed""#);
    reply
}

/// The version is that of Prometheus's format.
pub(super) fn plain(status: StatusCode, text: String) -> Reply {
    with_body(status, "text/plain; version=0.0.4", text.into())
}

fn ok(media_type: &str, body: Bytes) -> Reply {
    with_body(StatusCode::OK, media_type, body)
}

pub(super) fn with_body(status: StatusCode, media_type: &str, body: Bytes) -> Reply {
    let mut reply = bare(status);
    set(&mut reply, header::CONTENT_TYPE, media_type);
    reply.headers_mut().insert(header::CONTENT_LENGTH, body.len().into());
    *reply.body_mut() = body;
    reply
}

fn bare(status: StatusCode) -> Reply {
    let mut reply = Response::new(Bytes::new());
    *reply.status_mut() = status;
    reply.headers_mut().insert(API_VERSION, HeaderValue::from_static("registry/2.0"));
    reply
}

pub(super) fn set(reply: &mut Reply, name: HeaderName, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        reply.headers_mut().insert(name, value);
    }
}
