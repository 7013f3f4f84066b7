//! Requests to the API server. Each backs off on 429, 5xx and dropped connections.

use super::error::{ApiError, Cause};
use super::outage::Outage;
use super::protobuf;
use super::tunnel::{Tunnels, WebSockets};
use crate::k8s::ownership::FIELD_MANAGER;
use crate::k8s::{Key, Kind, Metadata, Object, Typed};
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::{HeaderName, HeaderValue, header};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use kube::api::{DeleteParams, ListParams, LogParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::{ApiResource, DynamicObject, Request, Resource};
use kube::discovery::{ApiCapabilities, Discovery};
use ociseed_base::Events;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// Spares the server from echoing a chunk.
const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
/// How long the server may be silent. It is the API server's own limit for a request.
const SILENCE: Duration = Duration::from_secs(60);
/// For a failure that is unlikely to pass.
const SHORT_PATIENCE: Duration = Duration::from_secs(4);
const GONE: u16 = 410;
const LOG_LINES: i64 = 2000;
/// Buffers hide how far an upload has got, so it gets the time that it would need at this rate.
const SLOWEST_BYTES_A_SECOND: u64 = 4 << 10;

type Result<T> = std::result::Result<T, ApiError>;

#[derive(Clone)]
pub struct Api {
    pub(super) client: kube::Client,
    pub namespace: String,
    pub tunnels: Arc<dyn Tunnels>,
    events: Events,
    outage: Outage,
}

/// Selectors for a list or a watch. An empty one selects everything.
#[derive(Clone, Default)]
pub struct Filter {
    pub labels: String,
    pub fields: String,
    /// How many objects one request asks for, where the usual number would take too much memory.
    pub page_size: Option<u32>,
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

type Built = std::result::Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// How a pod is deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grace {
    /// It gets the time that it asks for.
    Given,
    /// For a pod that has nothing to finish, or whose node will never answer.
    Withheld,
}

/// The objects of a resource: in `namespace`, or in all.
pub fn collection(resource: &ApiResource, namespace: Option<&str>) -> Request {
    Request::new(DynamicObject::url_path(resource, namespace))
}

fn with_header(request: Built, name: HeaderName, value: &'static str) -> Built {
    let mut request = request?;
    request.headers_mut().insert(name, HeaderValue::from_static(value));
    Ok(request)
}

fn get_path(path: &str) -> Built {
    http::Request::get(path).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest)
}

fn as_ourselves() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() }
}

fn backoff() -> ExponentialBuilder {
    let delays =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(Duration::from_secs(3));
    delays.with_max_times(10).with_jitter()
}

impl Api {
    pub fn new(client: kube::Client, namespace: &str, events: &Events) -> Self {
        let tunnels = Arc::new(WebSockets { client: client.clone(), namespace: namespace.into() });
        Self { client, namespace: namespace.into(), tunnels, events: events.clone(), outage: Outage::default() }
    }

    /// Its requests stop trying again once the API server has been away for that long.
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { outage: Outage::new(patience), ..self.clone() }
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self::new(self.client.clone(), namespace, &self.events)
    }

    /// The one that kubectl would work in.
    pub fn context_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Checks that an API server answers. Nothing has answered at this address yet, so it gets less patience.
    pub async fn greet(&self) -> Result<()> {
        let started = Instant::now();
        let is_worth_retrying = |error: &ApiError| error.code.is_some() || started.elapsed() < SHORT_PATIENCE;
        self.send_while::<IgnoredAny>(get_path("/api"), SILENCE / 4, is_worth_retrying).await.map(drop)
    }

    pub fn collection(&self, kind: Kind) -> Request {
        collection(&kind.resource(), kind.is_namespaced().then_some(&self.namespace))
    }

    pub async fn get<K: Typed>(&self, name: &str) -> Result<Option<K>> {
        self.find(self.collection(K::OF).get(name, &Default::default())).await
    }

    pub async fn get_object(&self, key: &Key) -> Result<Option<Object>> {
        let found = self.find(self.collection(key.kind).get(&key.name, &Default::default())).await?;
        Ok(found.map(|json| Object::from_json(key.kind, json)))
    }

    pub async fn has_group(&self, group: &str) -> Result<bool> {
        Ok(self.find::<IgnoredAny>(get_path(&format!("/apis/{group}"))).await?.is_some())
    }

    async fn find<T: DeserializeOwned>(&self, request: Built) -> Result<Option<T>> {
        match self.send(request).await {
            Err(error) if error.cause == Cause::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    /// Asks a node's kubelet, once.
    pub async fn ask_kubelet(&self, node: &str, path: &str) -> Option<Value> {
        let request = get_path(&format!("{}/{node}/proxy/{path}", self.collection(Kind::Node).url_path)).ok()?;
        serde_json::from_slice(&self.send_once(request.map(Bytes::from), SILENCE).await.ok()?).ok()
    }

    /// The end of what a container has printed, or what the `previous` one did.
    pub async fn logs(&self, pod: &str, container: &str, previous: bool) -> Result<Vec<u8>> {
        let parameters = LogParams {
            container: Some(container.into()),
            previous,
            tail_lines: Some(LOG_LINES),
            timestamps: true,
            ..Default::default()
        };
        let request =
            self.collection(Kind::Pod).logs(pod, &parameters).map_err(|cause| ApiError::new(Cause::Unusable, cause))?;
        self.send_once(request.map(Bytes::from), SILENCE / 6).await
    }

    /// What the API server says of its own release.
    pub async fn version(&self) -> Result<Value> {
        self.send(get_path("/version")).await
    }

    /// Every resource of `groups`, or else all that the cluster knows.
    pub async fn discover(&self, groups: Option<&[&str]>) -> Result<Vec<(ApiResource, ApiCapabilities)>> {
        let run = async || {
            let mut discovery = Discovery::new(self.client.clone());
            if let Some(groups) = groups {
                discovery = discovery.filter(groups);
            }
            discovery.run().await.map_err(ApiError::from)
        };
        let found = run.retry(backoff().with_max_times(3)).when(|error| error.cause == Cause::Unavailable).await?;
        Ok(found.groups_alphabetical().iter().flat_map(|group| group.resources_by_stability()).collect())
    }

    pub async fn list<K: Typed>(&self, filter: &Filter) -> Result<Vec<K>> {
        self.list_map(&self.collection(K::OF), filter, Some).await
    }

    /// Keeps only what `reduce` makes of each item, since a large cluster's pods do not fit in memory.
    pub async fn list_map<T: DeserializeOwned, U>(
        &self,
        collection: &Request,
        filter: &Filter,
        reduce: impl Fn(T) -> Option<U>,
    ) -> Result<Vec<U>> {
        self.pages(|parameters| collection.list(parameters), filter, reduce).await
    }

    pub async fn list_metadata(&self, collection: &Request, filter: &Filter) -> Result<Vec<ObjectMeta>> {
        self.pages(|parameters| collection.list_metadata(parameters), filter, |item: WithMetadata| Some(item.metadata))
            .await
    }

    async fn pages<T: DeserializeOwned, U>(
        &self,
        request: impl Fn(&ListParams) -> Built,
        filter: &Filter,
        reduce: impl Fn(T) -> Option<U>,
    ) -> Result<Vec<U>> {
        #[derive(Deserialize)]
        struct Page<T> {
            items: Option<Vec<T>>,
            #[serde(default)]
            metadata: ListMeta,
        }
        let given = |selector: &str| (!selector.is_empty()).then(|| selector.to_owned());
        let mut parameters = ListParams::default().limit(filter.page_size.unwrap_or(500));
        parameters.label_selector = given(&filter.labels);
        parameters.field_selector = given(&filter.fields);
        let mut all = Vec::new();
        let mut restarts_left = 3;
        loop {
            let page: Page<T> = match self.send(request(&parameters)).await {
                // etcd has been compacted since the first page, so the list must begin again.
                Err(error) if error.code == Some(GONE) && restarts_left > 0 => {
                    restarts_left -= 1;
                    all.clear();
                    parameters.continue_token = None;
                    continue;
                }
                outcome => outcome?,
            };
            all.extend(page.items.into_iter().flatten().filter_map(&reduce));
            parameters.continue_token = given(&page.metadata.continue_.unwrap_or_default());
            if parameters.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    /// A name that is taken gives a conflict, whatever else the server objects to.
    pub async fn create(&self, object: &Object) -> Result<ObjectMeta> {
        let key = object.key();
        let collection = self.collection(object.kind);
        let request = match &object.file {
            None => collection.create(&as_ourselves(), object.to_json().to_string().into()),
            Some((name, content)) => {
                let request = collection.create(&as_ourselves(), protobuf::encode(object, name, content));
                with_header(request, header::CONTENT_TYPE, protobuf::MEDIA_TYPE)
            }
        };
        let lookup = collection.get_metadata(&key.name, &Default::default());
        match self.send::<WithMetadata>(with_header(request, header::ACCEPT, ONLY_METADATA)).await {
            // Quotas are checked before the name. So where an answer was lost, the next try is refused for what the
            // first one's object has taken.
            Err(ApiError { cause: Cause::Refused(_), .. }) if self.send::<IgnoredAny>(lookup).await.is_ok() => {
                Err(ApiError::new(Cause::Conflict, format!("{key} already exists")))
            }
            outcome => Ok(outcome?.metadata),
        }
    }

    /// A server-side apply, which takes back any field that somebody else has changed.
    pub async fn apply(&self, object: &Object) -> Result<ObjectMeta> {
        let parameters = PatchParams::apply(FIELD_MANAGER).force();
        let patch = Patch::Apply(object.to_json());
        let request = self.collection(object.kind).patch_metadata(object.metadata.name(), &parameters, &patch);
        Ok(self.send::<WithMetadata>(request).await?.metadata)
    }

    pub async fn merge(&self, key: &Key, patch: Value) -> Result<ObjectMeta> {
        let parameters = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
        let request = self.collection(key.kind).patch_metadata(&key.name, &parameters, &Patch::Merge(patch));
        Ok(self.send::<WithMetadata>(request).await?.metadata)
    }

    /// Has admission judge the object. Nothing is stored.
    pub async fn dry_run<T: DeserializeOwned>(&self, object: Object) -> Result<T> {
        self.dry_run_as(None, object).await
    }

    /// The same, as if another `user` asked.
    pub async fn dry_run_as<T: DeserializeOwned>(&self, user: Option<&'static str>, mut object: Object) -> Result<T> {
        object.metadata.namespace = object.kind.is_namespaced().then(|| self.namespace.clone());
        let parameters = PostParams { dry_run: true, ..Default::default() };
        let mut request = self.collection(object.kind).create(&parameters, object.to_json().to_string().into());
        if let Some(user) = user {
            request = with_header(request, HeaderName::from_static("impersonate-user"), user);
        }
        self.send(request).await
    }

    /// The object's metadata states the version that it replaces.
    pub async fn replace(&self, object: &Object) -> Result<ObjectMeta> {
        let body = object.to_json().to_string().into();
        let request = self.collection(object.kind).replace(object.metadata.name(), &as_ourselves(), body);
        Ok(self.send::<WithMetadata>(request).await?.metadata)
    }

    /// With a `uid`, another object of the same name is safe. What is already gone counts as deleted.
    pub async fn delete(&self, key: &Key, uid: Option<&str>, grace: Grace) -> Result<()> {
        let parameters = DeleteParams {
            grace_period_seconds: (key.kind == Kind::Pod && grace == Grace::Withheld).then_some(0),
            preconditions: Some(Preconditions { uid: uid.map(String::from), resource_version: None }),
            ..DeleteParams::background()
        };
        match self.send::<IgnoredAny>(self.collection(key.kind).delete(&key.name, &parameters)).await {
            Err(error) if matches!(error.cause, Cause::NotFound | Cause::Conflict) => Ok(()),
            other => other.map(drop),
        }
    }

    /// Asks the authorization API a question. The answer is in the result's status.
    pub async fn review<K: Resource<DynamicType = ()> + Serialize + DeserializeOwned>(&self, question: K) -> Result<K> {
        self.send(Request::new(K::url_path(&(), None)).create(&Default::default(), json!(question).to_string().into()))
            .await
    }

    async fn send<T: DeserializeOwned>(&self, request: Built) -> Result<T> {
        let started = Instant::now();
        let is_worth_retrying = |error: &ApiError| {
            let patience = if error.is_of_a_webhook() { SHORT_PATIENCE } else { SILENCE * 2 };
            error.code != Some(GONE) && started.elapsed() < patience
        };
        self.send_while(request, SILENCE, is_worth_retrying).await
    }

    async fn send_while<T: DeserializeOwned>(
        &self,
        request: Built,
        silence: Duration,
        is_worth_retrying: impl Fn(&ApiError) -> bool,
    ) -> Result<T> {
        let request = request.map_err(|cause| ApiError::new(Cause::Unusable, cause))?.map(Bytes::from);
        let try_once = async || {
            let started = Instant::now();
            let outcome = self.send_once(request.clone(), self.outage.bearable(silence)).await;
            self.outage.note(outcome.as_ref().err(), started);
            outcome
        };
        let body = try_once
            .retry(backoff())
            .when(|error| error.cause == Cause::Unavailable && !self.outage.is_too_long() && is_worth_retrying(error))
            .adjust(|error, delay| Some(delay?.max(error.retry_after.unwrap_or_default().min(SILENCE))))
            .notify(|error, delay| self.events.detail(format!("{error}; trying again in {delay:.1?}")))
            .await?;
        serde_json::from_slice(&body)
            .map_err(|cause| ApiError::new(Cause::Unusable, format!("the answer is not the Kubernetes API's: {cause}")))
    }

    /// kube's own `request` would hide `Retry-After`, and wait for ever on a server that has gone silent.
    async fn send_once(&self, request: http::Request<Bytes>, silence: Duration) -> Result<Vec<u8>> {
        self.events.detail(format!("{} {}", request.method(), request.uri()));
        let upload = Duration::from_secs(request.body().len() as u64 / SLOWEST_BYTES_A_SECOND);
        let answer = timeout(silence + upload, self.client.send(request.map(Into::into))).await;
        let (response, mut frames) = answer.map_err(|_| ApiError::unanswered())??.into_parts();
        let mut body = Vec::new();
        while let Some(frame) = timeout(silence, frames.frame()).await.map_err(|_| ApiError::unanswered())? {
            body.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
        if response.status.is_success() { Ok(body) } else { Err(ApiError::from_response(&response, &body)) }
    }
}
