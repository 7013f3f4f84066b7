//! Requests to the API server. Each backs off on 429, 5xx and dropped connections.

use super::error::{ApiError, Cause};
use super::protobuf;
use super::tunnel::{Tunnels, WebSockets};
use crate::cluster::k8s::{Key, Kind, Object, Typed};
use crate::events::Events;
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::{Method, header};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, ListMeta, ObjectMeta, Preconditions};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout};

const JSON: &str = "application/json";
/// Spares the server from echoing a chunk, or listing all of them whole.
const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const ONLY_METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
/// How long the server may be silent. It is the API server's own limit for a request.
const SILENCE: Duration = Duration::from_secs(60);
/// Buffers hide how far an upload has got, so it gets the time that it would need at this rate.
const SLOWEST_BYTES_A_SECOND: u64 = 4 << 10;

type Result<T> = std::result::Result<T, ApiError>;

#[derive(Clone)]
pub struct Api {
    pub(super) client: kube::Client,
    pub namespace: String,
    pub tunnels: Arc<dyn Tunnels>,
    events: Events,
}

/// Selectors for a list or a watch. An empty one selects everything.
#[derive(Clone, Default)]
pub struct Filter {
    pub labels: String,
    pub fields: String,
}

impl Filter {
    pub fn labels(labels: impl Into<String>) -> Self {
        Self { labels: labels.into(), ..Self::default() }
    }

    pub fn fields(fields: impl Into<String>) -> Self {
        Self { fields: fields.into(), ..Self::default() }
    }

    pub fn named(name: &str) -> Self {
        Self::fields(format!("metadata.name={name}"))
    }
}

#[derive(Deserialize)]
struct WithMetadata {
    metadata: ObjectMeta,
}

struct Call {
    method: Method,
    path: String,
    accept: &'static str,
    content_type: &'static str,
    body: Bytes,
    /// Nothing has answered at this address yet, so it gets less patience.
    is_first: bool,
    user: Option<&'static str>,
}

impl Call {
    fn get(path: String) -> Self {
        Self {
            method: Method::GET,
            path,
            accept: JSON,
            content_type: JSON,
            body: Bytes::new(),
            is_first: false,
            user: None,
        }
    }

    fn with(method: Method, path: String, body: impl Serialize) -> Self {
        Self { method, body: json!(body).to_string().into(), ..Self::get(path) }
    }
}

/// The path of a collection: in `namespace`, or in all.
pub fn collection_path((version, plural): (&str, &str), namespace: Option<&str>) -> String {
    let root = if version.contains('/') { "apis" } else { "api" };
    let scope = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
    format!("/{root}/{version}/{scope}{plural}")
}

impl Api {
    pub fn new(client: kube::Client, namespace: &str, events: &Events) -> Self {
        let tunnels = Arc::new(WebSockets { client: client.clone(), namespace: namespace.into() });
        Self { client, namespace: namespace.into(), tunnels, events: events.clone() }
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self::new(self.client.clone(), namespace, &self.events)
    }

    /// The one that kubectl would work in.
    pub fn context_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Checks that an API server answers.
    pub async fn greet(&self) -> Result<()> {
        self.send::<IgnoredAny>(Call { is_first: true, ..Call::get("/api".into()) }).await.map(drop)
    }

    pub fn collection(&self, kind: Kind) -> String {
        collection_path(kind.resource(), kind.is_namespaced().then_some(&self.namespace))
    }

    fn path(&self, key: &Key) -> String {
        format!("{}/{}", self.collection(key.kind), key.name)
    }

    pub async fn get<K: Typed>(&self, name: &str) -> Result<Option<K>> {
        self.get_path(self.path(&Key::new(K::OF, name))).await
    }

    pub async fn get_object(&self, key: &Key) -> Result<Option<Object>> {
        Ok(self.get_path(self.path(key)).await?.map(|json| Object::from_json(key.kind, json)))
    }

    pub async fn get_path<T: DeserializeOwned>(&self, path: String) -> Result<Option<T>> {
        match self.send(Call::get(path)).await {
            Err(error) if error.cause == Cause::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    /// One try, for what we can do without.
    pub async fn get_once<T: DeserializeOwned>(&self, path: String) -> Option<T> {
        serde_json::from_slice(&self.send_once(&Call::get(path)).await.ok()?).ok()
    }

    pub async fn list<K: Typed>(&self, filter: &Filter) -> Result<Vec<K>> {
        self.list_map(&self.collection(K::OF), filter, Some).await
    }

    /// Keeps only what `reduce` makes of each item, since a large cluster's pods do not fit in memory.
    pub async fn list_map<T: DeserializeOwned, U>(
        &self,
        collection: &str,
        filter: &Filter,
        reduce: impl Fn(T) -> Option<U>,
    ) -> Result<Vec<U>> {
        self.pages(collection, filter, JSON, reduce).await
    }

    pub async fn list_metadata(&self, collection: &str, filter: &Filter) -> Result<Vec<ObjectMeta>> {
        self.pages(collection, filter, ONLY_METADATA_LIST, |item: WithMetadata| Some(item.metadata)).await
    }

    async fn pages<T: DeserializeOwned, U>(
        &self,
        collection: &str,
        filter: &Filter,
        accept: &'static str,
        reduce: impl Fn(T) -> Option<U>,
    ) -> Result<Vec<U>> {
        #[derive(Deserialize)]
        struct Page<T> {
            items: Option<Vec<T>>,
            #[serde(default)]
            metadata: ListMeta,
        }
        let (mut all, mut token) = (Vec::new(), String::new());
        loop {
            let pairs = [
                ("limit", "500"),
                ("labelSelector", &filter.labels),
                ("fieldSelector", &filter.fields),
                ("continue", &token),
            ];
            let given = pairs.iter().filter(|(_, value)| !value.is_empty());
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
            let page: Page<T> = self.send(Call { accept, ..Call::get(format!("{collection}?{query}")) }).await?;
            all.extend(page.items.into_iter().flatten().filter_map(&reduce));
            token = page.metadata.continue_.unwrap_or_default();
            if token.is_empty() {
                return Ok(all);
            }
        }
    }

    /// A name that is taken gives a conflict, whatever else the server objects to.
    pub async fn create(&self, object: &Object) -> Result<ObjectMeta> {
        let (content_type, body) = match &object.file {
            None => (JSON, object.to_json().to_string().into()),
            Some((name, content)) => (protobuf::MEDIA_TYPE, protobuf::encode(object, name, content).into()),
        };
        let (key, path) = (object.key(), format!("{}?fieldManager=ociseed", self.collection(object.kind)));
        let call = Call { method: Method::POST, accept: ONLY_METADATA, content_type, body, ..Call::get(path) };
        let lookup = Call { accept: ONLY_METADATA, ..Call::get(self.path(&key)) };
        match self.send::<WithMetadata>(call).await {
            // Quotas and NodePorts are checked before the name. So where an answer was lost, the next try is refused
            // for what the first one's object has taken.
            Err(ApiError { cause: Cause::Refused(_), .. }) if self.send::<IgnoredAny>(lookup).await.is_ok() => {
                Err(ApiError::new(Cause::Conflict, format!("{key} already exists")))
            }
            outcome => Ok(outcome?.metadata),
        }
    }

    /// Has admission judge the object. Nothing is stored.
    pub async fn dry_run<T: DeserializeOwned>(&self, object: Object) -> Result<T> {
        self.dry_run_as(None, object).await
    }

    /// The same, as if another `user` asked.
    pub async fn dry_run_as<T: DeserializeOwned>(&self, user: Option<&'static str>, mut object: Object) -> Result<T> {
        object.metadata.namespace = object.kind.is_namespaced().then(|| self.namespace.clone());
        let path = format!("{}?dryRun=All", self.collection(object.kind));
        self.send(Call { user, ..Call::with(Method::POST, path, object.to_json()) }).await
    }

    /// The object's metadata states the version that it replaces.
    pub async fn replace(&self, object: &Object) -> Result<ObjectMeta> {
        let path = format!("{}?fieldManager=ociseed", self.path(&object.key()));
        Ok(self.send::<WithMetadata>(Call::with(Method::PUT, path, object.to_json())).await?.metadata)
    }

    /// With a `uid`, another object of the same name is safe. What is already gone counts as deleted. A pod gets no
    /// grace period, so delete only one that has nothing to finish, or whose node will never answer.
    pub async fn delete(&self, key: &Key, uid: Option<&str>) -> Result<()> {
        let options = DeleteOptions {
            propagation_policy: Some("Background".into()),
            grace_period_seconds: (key.kind == Kind::Pod).then_some(0),
            preconditions: Some(Preconditions { uid: uid.map(String::from), ..Default::default() }),
            ..Default::default()
        };
        match self.send::<IgnoredAny>(Call::with(Method::DELETE, self.path(key), options)).await {
            Err(error) if matches!(error.cause, Cause::NotFound | Cause::Conflict) => Ok(()),
            other => other.map(drop),
        }
    }

    /// Asks the authorization API a question. The answer is in the result's status.
    pub async fn review<K: k8s_openapi::Resource + Serialize + DeserializeOwned>(&self, question: K) -> Result<K> {
        self.send(Call::with(Method::POST, collection_path((K::API_VERSION, K::URL_PATH_SEGMENT), None), question))
            .await
    }

    async fn send<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let backoff =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(Duration::from_secs(3));
        let started = Instant::now();
        let is_worth_retrying = |error: &ApiError| {
            let has_answered = call.is_first && error.code.is_some();
            let patience = if call.is_first || error.is_of_a_webhook() { Duration::from_secs(4) } else { SILENCE * 2 };
            error.cause == Cause::Unavailable && (has_answered || started.elapsed() < patience)
        };
        let body = (|| self.send_once(&call))
            .retry(backoff.with_max_times(10).with_jitter())
            .when(is_worth_retrying)
            .adjust(|error, delay| Some(delay?.max(error.retry_after.unwrap_or_default().min(SILENCE))))
            .notify(|error, delay| self.events.detail(format!("{error}; trying again in {delay:.1?}")))
            .await?;
        serde_json::from_slice(&body)
            .map_err(|cause| ApiError::new(Cause::Unusable, format!("the answer is not the Kubernetes API's: {cause}")))
    }

    async fn send_once(&self, call: &Call) -> Result<Vec<u8>> {
        self.events.detail(format!("{} {}", call.method, call.path));
        let request = http::Request::builder().method(&call.method).uri(&call.path);
        let request = request.header(header::ACCEPT, call.accept).header(header::CONTENT_TYPE, call.content_type);
        let request = call.user.into_iter().fold(request, |request, user| request.header("impersonate-user", user));
        let request = request.body(call.body.clone().into()).map_err(|cause| ApiError::new(Cause::Unusable, cause))?;
        let silence = if call.is_first { SILENCE / 4 } else { SILENCE };
        let upload = Duration::from_secs(call.body.len() as u64 / SLOWEST_BYTES_A_SECOND);
        let answer = timeout(silence + upload, self.client.send(request)).await;
        let (response, mut frames) = answer.map_err(|_| ApiError::unanswered())??.into_parts();
        let mut body = Vec::new();
        while let Some(frame) = timeout(silence, frames.frame()).await.map_err(|_| ApiError::unanswered())? {
            body.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
        if response.status.is_success() { Ok(body) } else { Err(ApiError::from_response(&response, &body)) }
    }
}
