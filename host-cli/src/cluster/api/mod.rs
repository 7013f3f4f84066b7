//! Requests to the API server. Each backs off on 429, 5xx and dropped connections.

mod connect;
mod error;
mod object;
mod protobuf;
mod tunnel;
mod watch;

pub use connect::{Connection, connect};
pub use error::{ApiError, unless_forbidden, with_way_out};
pub use object::{Key, Kind, Object};
pub use tunnel::Exec;
pub use watch::Watch;

use crate::events::Events;
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::{Method, header};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use std::time::Duration;

const JSON: &str = "application/json";
/// Spares the server from echoing a chunk, or listing all of them whole.
const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const ONLY_METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
/// The API server's own limit for a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

type Result<T> = std::result::Result<T, ApiError>;

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    pub namespace: String,
    events: Events,
}

#[derive(serde::Deserialize)]
pub struct WithMetadata {
    pub metadata: ObjectMeta,
}

struct Call {
    method: Method,
    path: String,
    accept: &'static str,
    content_type: &'static str,
    body: Bytes,
    /// Nothing has answered at this address yet, so it gets less patience.
    is_first: bool,
}

impl Call {
    fn get(path: String) -> Self {
        Self { method: Method::GET, path, accept: JSON, content_type: JSON, body: Bytes::new(), is_first: false }
    }

    fn with(method: Method, path: String, body: &Value) -> Self {
        Self { method, body: body.to_string().into(), ..Self::get(path) }
    }
}

/// The path of a collection: in `namespace`, or in all.
pub fn collection_path((version, plural): (&str, &str), namespace: Option<&str>) -> String {
    let root = if version.contains('/') { "apis" } else { "api" };
    let scope = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
    format!("/{root}/{version}/{scope}{plural}")
}

impl Api {
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    pub fn collection(&self, kind: Kind) -> String {
        collection_path(kind.resource(), kind.is_namespaced().then_some(&self.namespace))
    }

    fn path(&self, key: &Key) -> String {
        format!("{}/{}", self.collection(key.kind), key.name)
    }

    pub async fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        self.get_path(self.path(key)).await
    }

    pub async fn get_path<T: DeserializeOwned>(&self, path: String) -> Result<Option<T>> {
        match self.send(Call::get(path)).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Keeps only what `reduce` makes of each item, since a large cluster's pods do not fit in memory.
    pub async fn list_map<T: DeserializeOwned, U>(
        &self,
        collection: &str,
        labels: &str,
        reduce: impl Fn(T) -> Option<U>,
    ) -> Result<Vec<U>> {
        self.pages(collection, labels, JSON, reduce).await
    }

    pub async fn list<T: DeserializeOwned>(&self, kind: Kind, labels: &str) -> Result<Vec<T>> {
        self.list_map(&self.collection(kind), labels, Some).await
    }

    pub async fn list_metadata(&self, collection: &str, labels: &str) -> Result<Vec<ObjectMeta>> {
        self.pages(collection, labels, ONLY_METADATA_LIST, |item: WithMetadata| Some(item.metadata)).await
    }

    async fn pages<T: DeserializeOwned, U>(
        &self,
        collection: &str,
        labels: &str,
        accept: &'static str,
        reduce: impl Fn(T) -> Option<U>,
    ) -> Result<Vec<U>> {
        #[derive(serde::Deserialize)]
        struct Page<T> {
            items: Option<Vec<T>>,
            #[serde(default)]
            metadata: ListMeta,
        }
        let (mut all, mut token) = (Vec::new(), String::new());
        loop {
            let query = form_urlencoded::Serializer::new(String::new())
                .extend_pairs(
                    [("limit", "500"), ("labelSelector", labels), ("continue", &token)]
                        .iter()
                        .filter(|(_, value)| !value.is_empty()),
                )
                .finish();
            let page: Page<T> = self.send(Call { accept, ..Call::get(format!("{collection}?{query}")) }).await?;
            all.extend(page.items.into_iter().flatten().filter_map(&reduce));
            token = page.metadata.continue_.unwrap_or_default();
            if token.is_empty() {
                return Ok(all);
            }
        }
    }

    /// A name that is taken gives 409, whatever else the server objects to.
    pub async fn create(&self, object: &Object) -> Result<ObjectMeta> {
        let unreadable = |cause| ApiError::Unusable(format!("cannot read the data of {}: {cause}", object.key));
        let (content_type, body) = match &object.file {
            None => (JSON, object.body.to_string().into()),
            Some((name, content)) => {
                (protobuf::MEDIA_TYPE, protobuf::encode(object, name, content).map_err(unreadable)?.into())
            }
        };
        let path = format!("{}?fieldManager=ociseed", self.collection(object.key.kind));
        let call = Call { method: Method::POST, accept: ONLY_METADATA, content_type, body, ..Call::get(path) };
        match self.send::<WithMetadata>(call).await {
            // Quotas and NodePorts are checked before the name. So where an answer was lost, the next try is refused
            // for what the first one's object has taken.
            Err(error) if error.is_refusal() && self.has(&object.key).await => Err(ApiError::Status {
                code: 409,
                message: format!("{} already exists", object.key),
                retry_after: None,
            }),
            outcome => Ok(outcome?.metadata),
        }
    }

    /// False also if we cannot tell.
    async fn has(&self, key: &Key) -> bool {
        self.send::<IgnoredAny>(Call { accept: ONLY_METADATA, ..Call::get(self.path(key)) }).await.is_ok()
    }

    /// Has admission judge the object, without its file. Nothing is stored.
    pub async fn rehearse<T: DeserializeOwned>(&self, object: &Object) -> Result<T> {
        let mut body = object.body.clone();
        if object.key.kind.is_namespaced() {
            body["metadata"]["namespace"] = self.namespace.as_str().into();
        }
        let path = format!("{}?dryRun=All", self.collection(object.key.kind));
        self.send(Call::with(Method::POST, path, &body)).await
    }

    /// `body` states the version that it replaces.
    pub async fn replace(&self, key: &Key, body: &Value) -> Result<ObjectMeta> {
        let path = format!("{}?fieldManager=ociseed", self.path(key));
        Ok(self.send::<WithMetadata>(Call::with(Method::PUT, path, body)).await?.metadata)
    }

    /// With a `uid`, another object of the same name is safe. What is already gone counts as deleted.
    pub async fn delete(&self, key: &Key, uid: Option<&str>) -> Result<()> {
        let preconditions = json!({"uid": uid});
        // The pods that we delete ourselves have nothing to finish, or are on a node that will never answer.
        let grace = (key.kind == Kind::Pod).then_some(0);
        let options =
            json!({"propagationPolicy": "Background", "gracePeriodSeconds": grace, "preconditions": preconditions});
        match self.send::<IgnoredAny>(Call::with(Method::DELETE, self.path(key), &options)).await {
            Err(error) if matches!(error.code(), Some(404 | 409)) => Ok(()),
            other => other.map(drop),
        }
    }

    /// Asks the authorization API a question about ourselves, and gives the answer's status.
    pub async fn review(&self, kind: &str, spec: Value) -> Result<Value> {
        let version = "authorization.k8s.io/v1";
        let path = collection_path((version, &format!("{}s", kind.to_lowercase())), None);
        let mut answer: Value = self
            .send(Call::with(Method::POST, path, &json!({"apiVersion": version, "kind": kind, "spec": spec})))
            .await?;
        Ok(answer.get_mut("status").map(Value::take).unwrap_or_default())
    }

    async fn send<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let backoff =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(Duration::from_secs(3));
        let gives_up_at =
            tokio::time::Instant::now() + if call.is_first { Duration::from_secs(4) } else { REQUEST_TIMEOUT * 2 };
        let is_worth_retrying = |error: &ApiError| {
            let has_answered = call.is_first && error.code().is_some();
            error.is_passing() && (has_answered || tokio::time::Instant::now() < gives_up_at)
        };
        let body = (|| self.send_once(&call))
            .retry(backoff.with_max_times(10).with_jitter())
            .when(is_worth_retrying)
            .adjust(|error, delay| match error {
                ApiError::Status { retry_after: Some(asked), .. } => {
                    delay.map(|delay| delay.max(*asked.min(&REQUEST_TIMEOUT)))
                }
                _ => delay,
            })
            .notify(|error, delay| self.events.detail(format!("{error}; trying again in {delay:.1?}")))
            .await?;
        serde_json::from_slice(&body)
            .map_err(|cause| ApiError::Unusable(format!("the answer is not the Kubernetes API's: {cause}")))
    }

    async fn send_once(&self, call: &Call) -> Result<Bytes> {
        self.events.detail(format!("{} {}", call.method, call.path));
        let request = http::Request::builder().method(&call.method).uri(&call.path);
        let request = request.header(header::ACCEPT, call.accept).header(header::CONTENT_TYPE, call.content_type);
        let request = request.body(call.body.clone().into()).map_err(|cause| ApiError::Unusable(cause.to_string()))?;
        let exchange = async {
            let (response, body) = self.client.send(request).await?.into_parts();
            let body = body.collect().await?.to_bytes();
            if response.status.is_success() { Ok(body) } else { Err(ApiError::from_response(&response, &body)) }
        };
        let patience = if call.is_first { REQUEST_TIMEOUT / 4 } else { REQUEST_TIMEOUT };
        tokio::time::timeout(patience, exchange).await.unwrap_or(Err(ApiError::Dropped("no answer in time".into())))
    }
}
