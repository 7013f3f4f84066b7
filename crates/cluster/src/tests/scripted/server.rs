//! As much of the Kubernetes API as a run uses.

use super::store::{OVER_QUOTA, Store, text};
use super::{Cluster, Verdict};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use ociseed_kube::selector::Selector;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::time::Duration;
use tokio::time::{sleep, timeout};

type Response = http::Response<UnsyncBoxBody<Bytes, Infallible>>;

/// The API server's own limit.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Target {
    resource: String,
    namespace: String,
    name: String,
    query: BTreeMap<String, String>,
}

pub async fn answer(cluster: Cluster, request: http::Request<kube::client::Body>) -> io::Result<Response> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    if timeout(REQUEST_TIMEOUT, travel(&cluster, body.len())).await.is_err() {
        return Ok(respond(status(504)));
    }
    let object = body.strip_prefix(b"k8s\0").map_or_else(|| serde_json::from_slice(&body).unwrap_or_default(), decode);
    let parts: Vec<_> =
        head.uri.path().split('/').skip(if head.uri.path().starts_with("/apis") { 4 } else { 3 }).collect();
    let (namespace, rest) = match &parts[..] {
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
        rest => ("", rest),
    };
    let target = Target {
        resource: rest.first().copied().unwrap_or_default().into(),
        namespace: namespace.into(),
        name: rest.get(1).copied().unwrap_or(text(&object, "metadata name")).into(),
        query: form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect(),
    };
    let special = ["watch", "dryRun"].into_iter().find(|key| target.query.contains_key(*key));
    let verb = special.or(target.query.get("force").map(|_| "apply")).unwrap_or(head.method.as_str());
    let response = match cluster.judge(verb, &target.resource, &target.name) {
        Verdict::Status(code) => respond(status(code)),
        Verdict::LoseAnswer => {
            act(&mut cluster.state().store, verb, &target, object);
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        Verdict::Pass if verb == "watch" => watch(cluster, target),
        Verdict::Pass => respond(act(&mut cluster.state().store, verb, &target, object)),
    };
    sleep(Duration::from_millis(2)).await;
    Ok(response)
}

async fn travel(cluster: &Cluster, bytes: usize) {
    const PACKET: u32 = 16 << 10;
    let Some(rate) = cluster.state().bytes_a_second else { return };
    for _ in 0..bytes / PACKET as usize {
        let _link = cluster.link.lock().await;
        sleep(Duration::from_secs(1) * PACKET / rate).await;
    }
}

fn act(store: &mut Store, verb: &str, target: &Target, mut object: Value) -> (u16, String) {
    let (resource, live) = (target.resource.as_str(), store.get(&target.resource, &target.namespace, &target.name));
    let differs = |given: &str, live: &Value, field: &str| !given.is_empty() && given != text(live, field);
    if resource == "services" && ["POST", "PUT", "apply"].contains(&verb) {
        if object["spec"]["ports"][0]["nodePort"].as_u64().is_some_and(|port| port < 30000) {
            return status(422);
        }
        object["spec"]["clusterIP"] = live
            .as_ref()
            .map_or(json!(format!("10.0.0.{}", store.service_number)), |live| live["spec"]["clusterIP"].clone());
    }
    if verb == "apply" {
        // Of all that an apply comes to own, only the labels are ever looked up.
        let labels = object["metadata"]["labels"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| (format!("f:{key}"), json!({})));
        let owned = json!({"f:metadata": {"f:labels": labels.collect::<Value>()}});
        object["metadata"]["managedFields"] = json!([{"manager": "ociseed", "operation": "Apply", "fieldsV1": owned}]);
    }
    match (verb, live) {
        ("POST", _) if resource.starts_with("selfsubject") => {
            let rules = json!([{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}]);
            object["status"] =
                json!({"allowed": true, "incomplete": false, "resourceRules": rules, "nonResourceRules": []});
            (201, object.to_string())
        }
        ("GET", _) if target.name.is_empty() && !resource.is_empty() => {
            let all = store.all(resource);
            let items = all
                .iter()
                .filter(|object| target.selects(object))
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(",");
            (200, format!(r#"{{"metadata": {{"resourceVersion": "{}"}}, "items": [{items}]}}"#, store.history.len()))
        }
        ("POST" | "dryRun", Some(_)) => status(409),
        ("POST", None) if resource == "pods" && store.is_quota_used_up() => refusal(403, OVER_QUOTA),
        ("dryRun", None) => (201, object.to_string()),
        ("POST" | "apply", None) => (201, store.put(resource, object).to_string()),
        ("PUT" | "PATCH", Some(live))
            if differs(text(&object, "metadata resourceVersion"), &live, "metadata resourceVersion") =>
        {
            status(409)
        }
        ("PUT" | "apply", Some(live)) => {
            // Nobody but the controllers and ociseed writes here, so an apply replaces all but what those own.
            for (parent, key) in
                [("", "status"), ("/metadata", "deletionTimestamp"), ("/spec", "volumeName"), ("/spec/claimRef", "uid")]
            {
                if let Some((section, kept)) = object.pointer_mut(parent).zip(live.pointer(&format!("{parent}/{key}")))
                {
                    section[key] = kept.clone();
                }
            }
            (200, store.put(resource, object).to_string())
        }
        ("PATCH", Some(live)) => {
            let mut merged = (*live).clone();
            merge(&mut merged, object);
            (200, store.put(resource, merged).to_string())
        }
        ("DELETE", Some(live)) if differs(text(&object, "preconditions uid"), &live, "metadata uid") => status(409),
        ("DELETE", Some(live)) => {
            match resource.starts_with("persistent") || (resource == "pods" && object["gracePeriodSeconds"] != 0) {
                true => store.terminate(resource, &live),
                false => store.remove(resource, &live),
            }
            (200, live.to_string())
        }
        (_, live) => live.map_or(status(404), |live| (200, live.to_string())),
    }
}

fn merge(object: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else { return *object = patch };
    for (key, value) in fields {
        match value {
            Value::Null => drop(object.as_object_mut().map(|fields| fields.remove(&key))),
            value => merge(&mut object[key], value),
        }
    }
}

fn watch(cluster: Cluster, target: Target) -> Response {
    let (from, changes) = (target.query["resourceVersion"].parse::<usize>().unwrap(), cluster.state().store.changes());
    let lines = stream::unfold((from, changes), move |(mut next, mut changes)| {
        let (cluster, target) = (cluster.clone(), target.clone());
        async move {
            loop {
                let change = cluster.state().store.history.get(next).cloned();
                next += usize::from(change.is_some());
                match change {
                    Some((resource, kind, object)) if resource == target.resource && target.selects(&object) => {
                        return Some((format!("{{\"type\": \"{kind}\", \"object\": {object}}}\n"), (next, changes)));
                    }
                    Some(_) => {}
                    None => changes.changed().await.ok()?,
                }
            }
        }
    });
    let frames = lines.take_until(sleep(Duration::from_secs(30))).map(|line| Ok(hyper::body::Frame::data(line.into())));
    Response::new(StreamBody::new(frames).boxed_unsync())
}

impl Target {
    fn selects(&self, object: &Value) -> bool {
        let given = |key: &str| self.query.get(key).filter(|value| !value.is_empty());
        let labels = serde_json::from_value(object["metadata"]["labels"].clone()).unwrap_or_default();
        let name = given("fieldSelector").and_then(|fields| fields.strip_prefix("metadata.name="));
        (self.namespace.is_empty() || self.namespace == text(object, "metadata namespace"))
            && given("labelSelector").is_none_or(|selector| Selector::parse(selector).unwrap().matches(&labels))
            && name.is_none_or(|name| name == text(object, "metadata name"))
    }
}

fn status(code: u16) -> (u16, String) {
    refusal(code, &format!("scripted {code}"))
}

fn refusal(code: u16, message: &str) -> (u16, String) {
    let status = json!({"kind": "Status", "status": "Failure", "code": code, "reason": "Scripted", "message": message});
    (code, status.to_string())
}

fn respond((code, body): (u16, String)) -> Response {
    http::Response::builder().status(code).body(Full::from(body).boxed_unsync()).unwrap()
}

/// A ConfigMap in Kubernetes' protobuf encoding, as JSON.
fn decode(message: &[u8]) -> Value {
    let first = |message, number| fields(message, number).first().copied().unwrap_or_default();
    let string = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let (body, metadata) = (first(message, 2), first(first(message, 2), 1));
    let labels = fields(metadata, 11).into_iter().map(|entry| (string(first(entry, 1)), string(first(entry, 2))));
    json!({
        "metadata": {"name": string(first(metadata, 1)), "namespace": string(first(metadata, 3)), "labels": labels.into_iter().collect::<BTreeMap<_, _>>()},
        "binaryData": {string(first(first(body, 3), 1)): STANDARD.encode(first(first(body, 3), 2))},
    })
}

/// The length-delimited fields with this number.
fn fields(mut message: &[u8], number: u8) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while let [tag, rest @ ..] = message {
        let (varint, rest) = rest.split_at(rest.iter().position(|byte| *byte < 0x80).unwrap() + 1);
        let value = varint.iter().rev().fold(0, |value, byte| value << 7 | usize::from(byte & 0x7f));
        let (content, rest) = rest.split_at(if tag & 7 == 2 { value } else { 0 });
        found.extend((tag >> 3 == number).then_some(content));
        message = rest;
    }
    found
}
