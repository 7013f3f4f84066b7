//! The routes on which a replica tells of its disk, and its answer to a pull that needs a damaged blob.

use super::respond::{Reply, error, plain, set, with_body};
use super::route::{Resource, Route, parameter};
use super::{CHECK_PATH, DAMAGE_PATH, INCOMING_PATH};
use crate::catalog::Catalog;
use crate::digest::Digest;
use crate::integrity::Integrity;
use crate::name::Reference;
use crate::store;
use crate::stream::{PARTIAL, blob_files};
use hyper::http::request::Parts;
use hyper::{StatusCode, header};
use std::fs::File;

/// Clients follow ten redirects.
const MOST_REDIRECTS: usize = 8;
const MOST_LINES: usize = 100_000;
const AGAIN: &str = "&again";

/// `None` for any other route.
pub(super) fn answer(integrity: &Integrity, catalog: &Catalog, request: &Parts) -> Option<Reply> {
    let value = |key| parameter(request.uri.query().unwrap_or_default(), key);
    let digest = || value("digest")?.parse::<Digest>().ok();
    Some(match request.uri.path() {
        DAMAGE_PATH => plain(StatusCode::OK, damage(integrity, catalog)),
        CHECK_PATH => {
            integrity.suspect(digest().as_ref());
            plain(StatusCode::OK, String::new())
        }
        INCOMING_PATH => {
            let (data, name) = (integrity.data()?, digest()?.layout_path());
            let file = File::open(data.join([&name, PARTIAL].concat())).or_else(|_| File::open(data.join(&name)));
            let bytes = file.and_then(|file| store::map(&file)).unwrap_or_default();
            let offset = bytes.len().min(value("offset")?.parse().ok()?);
            with_body(StatusCode::OK, "application/octet-stream", bytes.slice(offset..))
        }
        _ => return None,
    })
}

fn damage(integrity: &Integrity, catalog: &Catalog) -> String {
    let (mut text, index) = (String::new(), Digest::of(catalog.index()));
    integrity.sweep(usize::MAX);
    if !integrity.suspects().is_empty() {
        text += "checking\n";
    }
    let read_error = integrity.read_error();
    if !read_error.is_empty() {
        text.extend(["unreadable ", &read_error, "\n"]);
    }
    let files = integrity.data().filter(|_| catalog.damage().is_empty() && !catalog.index().is_empty()).map(blob_files);
    if files.iter().flatten().any(|(digest, is_part, _)| *is_part || !(catalog.holds(digest) || *digest == index)) {
        text += "leftovers\n";
    }
    for (blob, entry) in catalog.damage().iter().take(MOST_LINES) {
        text.extend(["lacks ", blob.as_str(), " ", entry.as_str(), "\n"]);
    }
    text
}

/// Whether a whole replica might have what this one has not found.
pub(super) fn may_be_damaged(catalog: &Catalog, route: &Route) -> bool {
    let Route::Repository { name, upstream, resource } = route else { return false };
    let Ok(view) = catalog.repository(name, upstream.as_deref()) else { return false };
    !catalog.damage().is_empty()
        && match resource {
            Resource::Manifest(Reference::Tag(tag)) => view.tags().any(|own| own == tag.as_str()),
            Resource::Manifest(_) | Resource::Blob(_) => true,
            _ => false,
        }
}

/// Has the client ask again on a new connection, which may reach another replica.
pub(super) fn ask_again(request: &Parts) -> Reply {
    let query = request.uri.query().unwrap_or_default();
    let is_last = query.matches(AGAIN).count() >= MOST_REDIRECTS;
    let status = if is_last { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::TEMPORARY_REDIRECT };
    let mut reply = error(status, "UNAVAILABLE", "the seed's copy of this is damaged; `ociseed status` tells more");
    set(&mut reply, header::LOCATION, &[request.uri.path(), "?", query, AGAIN].concat());
    set(&mut reply, header::CONNECTION, "close");
    reply
}
