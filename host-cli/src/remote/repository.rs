//! One repository of another registry. Every request is retried, and given up when it stalls.

use super::Access;
use super::failure::Failure;
use crate::events::Events;
use crate::images::{Blob, Supplier};
use crate::loopback::Loopback;
use crate::spool::Slot;
use anyhow::{Result, anyhow};
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream};
use oci_client::client::{BlobResponse, ClientConfig, ClientProtocol};
use oci_client::secrets::RegistryAuth;
use ociseed_registry::digest::{Algorithm, Digest};
use ociseed_registry::limits::MANIFEST_BYTES;
use ociseed_registry::manifest::{Descriptor, MANIFEST_TYPES};
use ociseed_registry::name::{DOCKER_HUB, Reference, Repository};
use std::fmt;
use std::io::Read;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How long a request may move no bytes. A registry can take this long to store a large blob.
const STALL: Duration = Duration::from_secs(120);
/// By this, a seed also knows that what we ask for in vain is not what a node lacks.
pub(super) const USER_AGENT: &str = concat!("ociseed/", env!("CARGO_PKG_VERSION"));
const PIECE_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub struct Remote {
    client: oci_client::Client,
    host: String,
    path: String,
    auth: RegistryAuth,
    access: Access,
    events: Events,
    /// Why we go without the password that the user may think we have.
    credential_trouble: Option<String>,
    /// The local port that requests go through. Layers are downloaded long after whoever opened it is gone.
    tunnel: Option<Arc<dyn Send + Sync>>,
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host, self.path)
    }
}

impl Supplier for Remote {
    fn supply<'a>(&'a self, blob: &'a Blob, slot: &'a Slot) -> LocalBoxFuture<'a, Result<bool>> {
        Box::pin(self.download(blob, slot))
    }
}

/// Whether a registry took a manifest.
pub enum Verdict {
    Accepted,
    Refused(anyhow::Error),
}

impl Remote {
    /// A broken credential store is reported only if the registry turns out to want a password.
    pub(super) async fn connect(
        client: oci_client::Client,
        repository: &Repository,
        auth: Result<RegistryAuth>,
        access: Access,
        events: &Events,
    ) -> Result<Self> {
        let remote = Self {
            client,
            host: repository.host().unwrap_or(DOCKER_HUB).into(),
            path: repository.path().into(),
            credential_trouble: auth.as_ref().err().map(ToString::to_string),
            auth: auth.unwrap_or(RegistryAuth::Anonymous),
            access,
            events: events.clone(),
            tunnel: None,
        };
        remote.request(&AtomicU64::new(0), || remote.log_in()).await.map_err(|failure| remote.explain(failure))?;
        Ok(remote)
    }

    /// A seed has no password, and all its repositories share one client, and so a few connections.
    pub fn of_seed(port: Arc<Loopback>, events: &Events) -> Result<Self> {
        // Naming a proxy keeps any other from being used.
        let http_proxy = Some(format!("http://{}", port.address));
        let config =
            ClientConfig { protocol: ClientProtocol::Http, http_proxy, user_agent: USER_AGENT, ..Default::default() };
        Ok(Self {
            client: config.try_into()?,
            host: port.address.to_string(),
            path: String::new(),
            auth: RegistryAuth::Anonymous,
            access: Access::Pull,
            events: events.clone(),
            credential_trouble: None,
            tunnel: Some(port),
        })
    }

    /// Another repository of a seed.
    pub fn beside(&self, path: &str) -> Self {
        Self { path: path.into(), ..self.clone() }
    }

    pub(super) fn holding(self, tunnel: Option<Arc<dyn Send + Sync>>) -> Self {
        Self { tunnel: tunnel.or(self.tunnel), ..self }
    }

    async fn log_in(&self) -> Result<(), Failure> {
        self.client.auth(&self.any(), &self.auth, self.access).await?;
        Ok(())
    }

    /// The manifest's bytes, if the registry has it.
    pub async fn manifest(&self, reference: &Reference) -> Result<Option<(Descriptor, Vec<u8>)>> {
        let address = self.at(reference);
        let fetch = || async { Ok(self.client.pull_manifest_raw(&address, &self.auth, &MANIFEST_TYPES).await?.0) };
        let Some(bytes) = self.optional(self.request(&AtomicU64::new(0), fetch).await)? else { return Ok(None) };
        anyhow::ensure!(
            bytes.len() as u64 <= MANIFEST_BYTES,
            "its manifest is over the limit of {MANIFEST_BYTES} bytes"
        );
        let algorithm = if let Reference::Digest(digest) = reference { digest.algorithm() } else { Algorithm::Sha256 };
        let digest = Digest::with(algorithm, &bytes);
        let is_as_asked = !matches!(reference, Reference::Digest(asked) if *asked != digest);
        anyhow::ensure!(is_as_asked, "{} sent {digest} for the manifest {}", self.host, reference.as_str());
        Ok(Some((Descriptor::new("", digest, bytes.len() as u64), bytes.into())))
    }

    /// From the referrers API or, where there is none, from the tag that stands in for it.
    pub async fn referrers(&self, subject: &Digest) -> Result<Vec<Digest>> {
        let address = self.at(&Reference::Digest(subject.clone()));
        match self.request(&AtomicU64::new(0), || async { Ok(self.client.pull_referrers(&address, None).await?) }).await
        {
            Ok(index) => Ok(index.manifests.iter().filter_map(|entry| entry.digest.parse().ok()).collect()),
            Err(Failure::NotFound) => Ok(Vec::new()),
            // Registries without the API answer in many ways.
            Err(failure @ (Failure::Refused(_) | Failure::Unauthorized(_) | Failure::Lasting(_))) => {
                self.events
                    .warning(format!("cannot list the signatures of {subject}: {:#}", failure.explained(&self.host)));
                Ok(Vec::new())
            }
            Err(failure) => Err(self.explain(failure)),
        }
    }

    /// Fills `slot`, resuming where a connection broke. Gives false if the registry lacks the blob.
    async fn download(&self, blob: &Blob, slot: &Slot) -> Result<bool> {
        let (received, address) = (AtomicU64::new(0), self.any());
        let attempt = || async {
            let digest = blob.digest.as_str();
            let (mut position, mut body) = match received.load(Relaxed) {
                0 => (0, self.client.pull_blob_stream(&address, digest).await?),
                offset => match self.client.pull_blob_stream_partial(&address, digest, offset, None).await? {
                    BlobResponse::Full(body) => (0, body),
                    BlobResponse::Partial(body) => (offset, body),
                },
            };
            while let Some(piece) = body.stream.next().await {
                let piece = piece.map_err(|cause| match position == blob.size() {
                    true => Failure::Lasting(anyhow!("it does not match its digest: {cause}")),
                    false => Failure::Passing(format!("{:#}", anyhow::Error::new(cause))),
                })?;
                slot.write_at(position, &piece).map_err(Failure::Lasting)?;
                position += piece.len() as u64;
                self.events.advanced(position.saturating_sub(received.fetch_max(position, Relaxed)));
            }
            if position < blob.size() {
                Err(Failure::Passing(format!("it ended after {position} bytes")))
            } else {
                Ok(())
            }
        };
        Ok(self.optional(self.request(&received, attempt).await)?.is_some())
    }

    pub async fn has_blob(&self, digest: &Digest) -> Result<bool> {
        let address = self.any();
        let ask = || async { Ok(self.client.blob_exists(&address, digest.as_str()).await?) };
        self.request(&AtomicU64::new(0), ask).await.map_err(|failure| self.explain(failure))
    }

    /// Links a blob from another repository of this registry. That is optional, so failure is no error.
    pub async fn mount(&self, digest: &Digest, from: &Self) -> bool {
        let (here, there) = (self.any(), from.any());
        let mount = AssertUnwindSafe(self.client.mount_blob(&here, &there, digest.as_str())).catch_unwind();
        matches!(tokio::time::timeout(STALL, mount).await, Ok(Ok(Ok(()))))
    }

    pub async fn upload(&self, blob: &Blob) -> Result<()> {
        let (sent, moved, address) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)), self.any());
        let attempt = || async {
            let mut content = blob.open().map_err(|cause| Failure::Lasting(cause.into()))?;
            // The client would report a bad source as a broken connection.
            let unreadable = Arc::new(Mutex::new(None));
            let (sent, moved, events, trouble) = (sent.clone(), moved.clone(), self.events.clone(), unreadable.clone());
            let mut position = 0;
            let pieces = std::iter::from_fn(move || {
                let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
                if let Err(cause) = content.by_ref().take(PIECE_BYTES).read_to_end(&mut piece) {
                    let _ = trouble.lock().map(|mut slot| *slot = Some(cause));
                    return Some(Err(std::io::Error::other("the source is unreadable").into()));
                }
                position += piece.len() as u64;
                moved.fetch_add(1, Relaxed);
                events.advanced(position.saturating_sub(sent.fetch_max(position, Relaxed)));
                (!piece.is_empty()).then(|| Ok(Bytes::from(piece)))
            });
            let outcome = self
                .client
                .push_blob_stream(&address, stream::iter(pieces), blob.digest.as_str(), Some(blob.size()))
                .await;
            match unreadable.lock().ok().and_then(|mut slot| slot.take()) {
                Some(cause) => Err(Failure::Lasting(cause.into())),
                None => Ok(outcome.map(drop)?),
            }
        };
        self.request(&moved, attempt).await.map_err(|failure| self.explain(failure))
    }

    pub async fn put_manifest(&self, reference: &Reference, media_type: &str, bytes: &[u8]) -> Result<Verdict> {
        let (address, media_type) = (self.at(reference), media_type.parse::<http::HeaderValue>()?);
        let put = || async { Ok(self.client.push_manifest_raw(&address, bytes.to_vec(), media_type.clone()).await?) };
        match self.request(&AtomicU64::new(0), put).await {
            Ok(_) => Ok(Verdict::Accepted),
            Err(failure @ (Failure::Refused(_) | Failure::NotFound)) => Ok(Verdict::Refused(self.explain(failure))),
            Err(failure) => Err(self.explain(failure)),
        }
    }

    /// `progress` changes while a long request is alive.
    async fn request<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        progress: &AtomicU64,
        attempt: impl Fn() -> F,
    ) -> Result<T, Failure> {
        let watched = || async {
            // oci-client unwraps some of what a registry sends.
            let mut running = Box::pin(AssertUnwindSafe(attempt()).catch_unwind());
            loop {
                let before = progress.load(Relaxed);
                match tokio::time::timeout(STALL, &mut running).await {
                    Ok(Ok(outcome)) => return outcome,
                    Ok(Err(_)) => return Err(Failure::Lasting(anyhow!("{} broke the registry protocol", self.host))),
                    Err(_) if progress.load(Relaxed) == before => return Err(Failure::Passing("it stalled".into())),
                    Err(_) => {}
                }
            }
        };
        let backoff =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_max_times(5).with_jitter();
        loop {
            let before = progress.load(Relaxed);
            let outcome = (&watched)
                .retry(backoff)
                .when(|failure| matches!(failure, Failure::Passing(_)))
                .notify(|failure, delay| {
                    self.events.detail(format!("{}: {failure:?}; trying again in {delay:.1?}", self.host))
                })
                .await;
            // A download resumes, so it may go on for as long as it gets further.
            let got_further = self.access == Access::Pull && progress.load(Relaxed) > before;
            if !(got_further && matches!(outcome, Err(Failure::Passing(_)))) {
                return outcome;
            }
        }
    }

    fn optional<T>(&self, outcome: Result<T, Failure>) -> Result<Option<T>> {
        match outcome {
            Err(Failure::NotFound) => Ok(None),
            other => other.map(Some).map_err(|failure| self.explain(failure)),
        }
    }

    fn explain(&self, failure: Failure) -> anyhow::Error {
        match (failure, &self.credential_trouble) {
            (Failure::Unauthorized(text), Some(trouble)) => Failure::Unauthorized(format!("{text}; {trouble}")),
            (other, _) => other,
        }
        .explained(&self.host)
    }

    fn at(&self, reference: &Reference) -> oci_client::Reference {
        let (host, path, text) = (self.host.clone(), self.path.clone(), reference.as_str().to_owned());
        match reference {
            Reference::Tag(_) => oci_client::Reference::with_tag(host, path, text),
            Reference::Digest(_) => oci_client::Reference::with_digest(host, path, text),
        }
    }

    /// For requests that concern the repository as a whole.
    fn any(&self) -> oci_client::Reference {
        oci_client::Reference::with_tag(self.host.clone(), self.path.clone(), "latest".into())
    }
}
