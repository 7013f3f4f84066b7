//! The distribution specification, strictly, in memory.

use super::wire::{Reply, Request};
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::OCI_INDEX;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

type Content = Arc<Vec<u8>>;

#[derive(Default)]
pub struct Repository {
    pub blobs: HashMap<String, Content>,
    /// By tag and by digest, each with its media type.
    pub manifests: BTreeMap<String, (String, Content)>,
}

#[derive(Default)]
pub struct Store {
    pub repositories: HashMap<String, Repository>,
    /// Each with its digest, for as long as it has come in one request.
    uploads: Vec<(Vec<u8>, Option<Digest>)>,
}

impl Store {
    pub fn answer(&mut self, request: &mut Request) -> Reply {
        let (name, kind, reference) = request.route();
        let (name, kind, reference) = (name.to_owned(), kind.to_owned(), reference.to_owned());
        let mounted = self
            .repositories
            .get(request.parameter("from"))
            .and_then(|own| own.blobs.get(request.parameter("mount")))
            .cloned();
        let repository = self.repositories.entry(name.clone()).or_default();
        match (request.method.as_str(), kind.as_str()) {
            ("GET", "") => Reply::json(200, &json!({})),
            ("GET" | "HEAD", "manifests") => match repository.manifests.get(&reference) {
                Some((media_type, body)) => Reply { body: body.clone(), ..Reply::empty(200) }
                    .with("Content-Type", media_type)
                    .with("Docker-Content-Digest", Digest::of(body)),
                None => Reply::error(404, "MANIFEST_UNKNOWN", "it is not here"),
            },
            ("PUT", "manifests") => put_manifest(repository, request, &reference),
            ("GET" | "HEAD", "blobs") => get_blob(repository.blobs.get(&reference), request),
            ("GET", "referrers") => referrers(repository, &reference),
            ("POST", "blobs/uploads") if let Some(blob) = mounted => {
                repository.blobs.insert(request.parameter("mount").into(), blob);
                Reply::empty(201)
            }
            ("POST", "blobs/uploads") => {
                self.uploads.push(Default::default());
                progress(&name, self.uploads.len() - 1, 0)
            }
            ("PATCH" | "PUT", "blobs/uploads") => {
                let session: usize = reference.parse().unwrap();
                let ((received, digest), start) =
                    (&mut self.uploads[session], request.header("content-range").split('-').next().unwrap());
                // As in docker-registry, each answer's Location carries the state that the next request must have.
                if [start, request.parameter("state")]
                    .iter()
                    .any(|own| !own.is_empty() && *own != received.len().to_string())
                    || request.parameter("state").is_empty()
                {
                    return Reply::error(416, "BLOB_UPLOAD_INVALID", "that is not the next chunk");
                }
                if received.is_empty() {
                    (*received, *digest) = (std::mem::take(&mut request.body), Some(request.body_digest.clone()));
                } else if !request.body.is_empty() {
                    received.append(&mut request.body);
                    *digest = None;
                }
                if request.method == "PATCH" {
                    return progress(&name, session, received.len());
                }
                let content = std::mem::take(received);
                let actual = digest.take().unwrap_or_else(|| Digest::of(&content));
                if actual.as_str() != request.parameter("digest") {
                    return Reply::error(400, "DIGEST_INVALID", "it has another digest");
                }
                repository.blobs.insert(actual.to_string(), content.into());
                Reply::empty(201)
            }
            _ => Reply::error(405, "UNSUPPORTED", "that is no operation"),
        }
    }
}

fn progress(name: &str, session: usize, length: usize) -> Reply {
    Reply::empty(202)
        .with("Location", format!("/v2/{name}/blobs/uploads/{session}?state={length}"))
        .with("Range", format!("0-{}", length.saturating_sub(1)))
}

fn put_manifest(repository: &mut Repository, request: &Request, reference: &str) -> Reply {
    let (json, digest): (Value, _) =
        (serde_json::from_slice(&request.body).unwrap(), Digest::of(&request.body).to_string());
    let parts = |key: &str| {
        Vec::from_iter(json[key].as_array().into_iter().flatten().map(|part| part["digest"].as_str().unwrap()))
    };
    let has_blobs = parts("layers")
        .into_iter()
        .chain(json["config"]["digest"].as_str())
        .all(|own| repository.blobs.contains_key(own));
    if !has_blobs || !parts("manifests").iter().all(|own| repository.manifests.contains_key(*own)) {
        return Reply::error(400, "MANIFEST_BLOB_UNKNOWN", "it names what is not here");
    }
    let stored = (request.header("content-type").to_owned(), Arc::new(request.body.clone()));
    repository.manifests.extend([reference, &digest].map(|key| (key.to_owned(), stored.clone())));
    Reply::empty(201).with("Location", &request.path).with("Docker-Content-Digest", digest)
}

fn get_blob(blob: Option<&Content>, request: &Request) -> Reply {
    let Some(blob) = blob else { return Reply::error(404, "BLOB_UNKNOWN", "it is not here") };
    match request
        .header("range")
        .strip_prefix("bytes=")
        .map(|range| range.trim_end_matches('-').parse::<usize>().unwrap())
    {
        Some(start) => Reply { body: blob[start..].to_vec().into(), ..Reply::empty(206) }
            .with("Content-Range", format!("bytes {start}-{}/{}", blob.len() - 1, blob.len())),
        None => Reply { body: blob.clone(), ..Reply::empty(200) },
    }
}

fn referrers(repository: &Repository, subject: &str) -> Reply {
    let entries =
        repository.manifests.iter().filter(|(key, _)| key.contains(':')).filter_map(|(digest, (media_type, body))| {
            let is_its = serde_json::from_slice::<Value>(body).unwrap()["subject"]["digest"] == subject;
            is_its.then(|| json!({"mediaType": media_type, "digest": digest, "size": body.len()}))
        });
    let entries = Some(Vec::from_iter(entries)).filter(|entries| !entries.is_empty());
    Reply::json(200, &json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": entries}))
        .with("Content-Type", OCI_INDEX)
}
