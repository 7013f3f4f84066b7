//! One repository of another registry: its manifests, its referrers, and which blobs it has.

use super::client::{Answer, Body, Failure, Host, Request};
use crate::cache::Cache;
use anyhow::{Context, Result, ensure};
use http::{Method, header};
use ociseed_base::Problem;
use ociseed_registry::digest::{Algorithm, Digest};
use ociseed_registry::limits::{BLOBS, INDEX_BYTES, MANIFEST_BYTES};
use ociseed_registry::manifest::{Descriptor, MANIFEST_TYPES, OCI_INDEX};
use ociseed_registry::name::Reference;
use reqwest::Url;
use serde_json::Value;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub struct Remote {
    pub(super) host: Arc<Host>,
    pub(super) path: String,
    pub(super) cache: Option<Arc<Cache>>,
    is_for_push: bool,
    lacks_referrers_api: AtomicBool,
}

/// A manifest, with the bytes that the registry has.
pub struct Fetched {
    pub descriptor: Descriptor,
    pub bytes: Vec<u8>,
}

/// What a HEAD request tells of a manifest.
enum Look {
    Absent,
    Is(Digest),
    /// The registry does not answer HEAD, or gives no digest.
    Unknown,
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host.name, self.path)
    }
}

impl Remote {
    pub(super) fn for_pull(host: Arc<Host>, path: &str, cache: Option<Arc<Cache>>) -> Self {
        Self { host, path: path.into(), cache, is_for_push: false, lacks_referrers_api: false.into() }
    }

    pub(super) fn for_push(host: Arc<Host>, path: &str) -> Self {
        Self { is_for_push: true, ..Self::for_pull(host, path, None) }
    }

    /// One that the user has named, and so must be there.
    pub async fn manifest(&self, reference: &Reference) -> Result<Fetched> {
        let cached = match self.may_be_cached(reference) {
            true if let Look::Is(digest) = self.look(reference).await? => self.cached(&digest),
            _ => None,
        };
        match cached {
            Some(cached) => Ok(cached),
            None => Ok(self.get(reference).await?.map_err(|failure| match failure {
                Failure::Refused(refusal) if refusal.status == 404 => {
                    Problem::new(format!("{} has no such image: {}", self.host.name, refusal.quote()))
                        .hint("check the name and the tag")
                }
                other => self.explain(other),
            })?),
        }
    }

    /// One that another manifest lists. A mirror may hold only some of those.
    pub async fn listed_manifest(&self, digest: &Digest) -> Result<Option<Fetched>> {
        let reference = Reference::Digest(digest.clone());
        if let Some(cached) = self.cached(digest)
            && let Look::Is(_) = self.look(&reference).await?
        {
            return Ok(Some(cached));
        }
        match self.get(&reference).await? {
            Err(failure) if failure.status() == Some(404) => Ok(None),
            outcome => Ok(Some(outcome.map_err(|failure| self.explain(failure))?)),
        }
    }

    /// One that most images do not have, such as a signature. Docker Hub counts a GET against its quota, and no HEAD.
    pub async fn optional_manifest(&self, tag: &Reference) -> Result<Option<Fetched>> {
        match self.look(tag).await? {
            Look::Absent => Ok(None),
            Look::Is(digest) if let Some(cached) = self.cached(&digest) => Ok(Some(cached)),
            Look::Is(_) => Ok(Some(self.get(tag).await?.map_err(|failure| self.explain(failure))?)),
            Look::Unknown => Ok(self.get(tag).await?.ok()),
        }
    }

    /// What the registry has under `reference`, if anything.
    pub(super) async fn digest_of(&self, reference: &Reference) -> Result<Option<Digest>> {
        Ok(match self.look(reference).await? {
            Look::Absent => None,
            Look::Is(digest) => Some(digest),
            Look::Unknown => self.get(reference).await?.ok().map(|found| found.descriptor.digest),
        })
    }

    fn may_be_cached(&self, reference: &Reference) -> bool {
        match (&self.cache, reference) {
            (None, _) => false,
            (Some(cache), Reference::Digest(digest)) => cache.may_have(digest),
            (Some(cache), Reference::Tag(_)) => cache.has_key(&self.cache_key(reference)),
        }
    }

    /// A tag that was never fetched saves the round trip of asking what it stands for.
    fn cache_key(&self, tag: &Reference) -> String {
        format!("manifest {self:?}:{}", tag.as_str())
    }

    fn cached(&self, digest: &Digest) -> Option<Fetched> {
        let bytes = self.cache.as_ref()?.read(digest, MANIFEST_BYTES)?;
        Some(Fetched { descriptor: Descriptor::new("", digest.clone(), bytes.len() as u64), bytes })
    }

    async fn look(&self, reference: &Reference) -> Result<Look> {
        match (self.host.fetch(&self.for_manifest(Method::HEAD, reference), 0).await, reference) {
            (Ok(_), Reference::Digest(digest)) => Ok(Look::Is(digest.clone())),
            (Ok(answer), _) => Ok(answer
                .header("docker-content-digest")
                .and_then(|own| own.parse().ok())
                .map_or(Look::Unknown, Look::Is)),
            (Err(failure), _) if matches!(failure.status(), Some(405 | 501)) => Ok(Look::Unknown),
            (Err(failure), _) if failure.is_no() => Ok(Look::Absent),
            // Only a GET is answered with the registry's own words.
            (Err(failure), _) if failure.status().is_some() => Ok(Look::Unknown),
            (Err(failure), _) => Err(self.explain(failure).into()),
        }
    }

    /// The inner error is the registry's no.
    async fn get(&self, reference: &Reference) -> Result<Result<Fetched, Failure>> {
        let request = Request { is_small: true, ..self.for_manifest(Method::GET, reference) };
        let answer = match self.host.fetch(&request, MANIFEST_BYTES).await {
            Err(failure) if failure.is_no() => return Ok(Err(failure)),
            outcome => outcome.map_err(|failure| self.explain(failure))?,
        };
        let page = Problem::new(format!("{} answered with a web page, and not with a manifest", self.host.name));
        ensure!(
            !answer.body.trim_ascii_start().starts_with(b"<"),
            page.hint("check the registry's address and port, and any proxy's login")
        );
        let algorithm = if let Reference::Digest(digest) = reference { digest.algorithm() } else { Algorithm::Sha256 };
        let (digest, bytes) = (Digest::with(algorithm, &answer.body), answer.body);
        let is_as_asked = !matches!(reference, Reference::Digest(asked) if *asked != digest);
        ensure!(is_as_asked, "{} sent {digest} for the manifest {}", self.host.name, reference.as_str());
        match (&self.cache, reference) {
            (None, _) => {}
            (Some(cache), Reference::Digest(_)) => cache.write(&digest, &bytes),
            (Some(cache), Reference::Tag(_)) => cache.write_as(&self.cache_key(reference), &bytes),
        }
        Ok(Ok(Fetched { descriptor: Descriptor::new("", digest, bytes.len() as u64), bytes }))
    }

    pub(super) async fn put_manifest(
        &self,
        reference: &Reference,
        media_type: &str,
        bytes: &[u8],
    ) -> Result<(), Failure> {
        let put = Request { body: Body::Bytes(bytes.to_vec().into()), ..self.for_manifest(Method::PUT, reference) };
        self.host.fetch(&put.with(header::CONTENT_TYPE, media_type), MANIFEST_BYTES).await.map(drop)
    }

    pub async fn tags(&self) -> Result<Vec<String>> {
        let mut tags = Vec::new();
        let mut asked = BTreeSet::new();
        let mut next = Some(self.url("tags/list"));
        while let Some(url) = next
            && asked.insert(url.clone())
        {
            let answer = self.host.fetch(&self.request(Method::GET, url), INDEX_BYTES).await;
            let answer = answer.map_err(|failure| self.explain(failure))?;
            let page: Value = serde_json::from_slice(&answer.body).context("its list of tags is malformed")?;
            for tag in page["tags"].as_array().into_iter().flatten() {
                tags.extend(tag.as_str().map(String::from));
            }
            ensure!(tags.len().max(asked.len()) <= BLOBS, "it has more than the limit of {BLOBS} tags");
            next = next_page(&answer);
        }
        Ok(tags)
    }

    /// From the referrers API or, where there is none, from the tag that stands in for it.
    pub async fn referrers(&self, subject: &Digest) -> Result<BTreeSet<Digest>> {
        if !self.lacks_referrers_api.load(Relaxed) {
            match self.referrers_by_api(subject).await? {
                Some(found) => return Ok(found),
                None => self.lacks_referrers_api.store(true, Relaxed),
            }
        }
        let index = self.optional_manifest(&referrers_tag(subject)?).await?;
        Ok(index.and_then(|index| listed_in(&index.bytes)).unwrap_or_default())
    }

    async fn referrers_by_api(&self, subject: &Digest) -> Result<Option<BTreeSet<Digest>>> {
        let (mut found, mut asked) = (BTreeSet::new(), BTreeSet::new());
        let mut next = Some(self.url(&format!("referrers/{subject}")));
        while let Some(url) = next.filter(|url| asked.insert(url.clone())) {
            let request = Request { is_small: true, ..self.request(Method::GET, url).with(header::ACCEPT, OCI_INDEX) };
            let answer = match self.host.fetch(&request, INDEX_BYTES).await {
                Err(failure) if failure.is_no() && asked.len() == 1 => return Ok(None),
                Err(failure) if failure.status() == Some(500) && asked.len() == 1 => {
                    let cause = self.explain(failure).message;
                    self.host
                        .events
                        .warning(format!("looking for the referrers in {self:?} only under their tag: {cause}"));
                    return Ok(None);
                }
                outcome => outcome.map_err(|failure| self.explain(failure))?,
            };
            match listed_in(&answer.body) {
                Some(page) => found.extend(page),
                None if asked.len() == 1 => return Ok(None),
                None => anyhow::bail!("a page of the referrers of {subject} is not an index"),
            }
            ensure!(found.len().max(asked.len()) <= BLOBS, "{subject} has more than the limit of {BLOBS} referrers");
            next = next_page(&answer);
        }
        Ok(Some(found))
    }

    pub async fn has_blob(&self, digest: &Digest) -> Result<bool> {
        let ask = async |method| {
            let request = self.request(method, self.url(&format!("blobs/{digest}")));
            self.host.retry(async || self.host.send(&request).await.map(drop)).await
        };
        let outcome = match ask(Method::HEAD).await {
            // Only a GET is answered with the registry's own words.
            Err(failure) if failure.status() == Some(401) => ask(Method::GET).await,
            outcome => outcome,
        };
        match outcome {
            Err(failure) if failure.is_no() && failure.status() != Some(401) => Ok(false),
            outcome => Ok(outcome.map(|()| true).map_err(|failure| self.explain(failure))?),
        }
    }

    pub(super) fn url(&self, rest: &str) -> Url {
        self.host.url(&format!("{}/{rest}", self.path))
    }

    pub(super) fn request(&self, method: Method, url: Url) -> Request {
        let scope = format!("repository:{}:{}", self.path, if self.is_for_push { "pull,push" } else { "pull" });
        Request { repository: self.path.clone(), scopes: vec![scope], ..Request::new(method, url) }
    }

    fn for_manifest(&self, method: Method, reference: &Reference) -> Request {
        let url = self.url(&format!("manifests/{}", reference.as_str()));
        self.request(method, url).with(header::ACCEPT, &MANIFEST_TYPES.join(", "))
    }

    pub(super) fn explain(&self, failure: Failure) -> Problem {
        let (status, is_deep) = (failure.status().filter(|_| self.is_for_push), self.path.matches('/').count() > 1);
        let problem = failure.explained(&self.host.name);
        let problem = match status {
            Some(404) => problem.hint("some registries need each repository or project to be created before a push"),
            Some(413) => {
                problem.hint("have the registry's proxy take larger bodies; nginx calls that client_max_body_size")
            }
            _ => problem,
        };
        match status {
            Some(400 | 401 | 403 | 404) if is_deep => {
                problem.hint("if the registry limits how deep a name may be, pass --flatten")
            }
            _ => problem,
        }
    }
}

pub(super) fn referrers_tag(subject: &Digest) -> Result<Reference> {
    Ok(Reference::Tag(format!("{}-{}", subject.algorithm().name(), &subject.hex()[..64]).parse()?))
}

/// `None` if it is no index. Go writes an empty list as null.
fn listed_in(index: &[u8]) -> Option<BTreeSet<Digest>> {
    let index: Value = serde_json::from_slice(index).ok()?;
    let entries = index.get("manifests")?.as_array().into_iter().flatten();
    Some(entries.filter_map(|entry| entry["digest"].as_str()?.parse().ok()).collect())
}

fn next_page(answer: &Answer) -> Option<Url> {
    let headers = answer.headers.get_all(header::LINK).iter().filter_map(|value| value.to_str().ok());
    let mut links = headers.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
    answer.resolve(links.find(|(_, parameters)| parameters.replace(['"', ' '], "").contains("rel=next"))?.0)
}
