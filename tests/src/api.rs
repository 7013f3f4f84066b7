//! Reads and writes a test cluster's objects through one `kubectl proxy`. A poll then costs a request and not a process.

use crate::process::{Run, Running, eventually};
use serde_json::Value;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

pub struct Api {
    socket: PathBuf,
    _proxy: Running,
}

/// A kind of object that can be listed and deleted.
pub struct Resource {
    version: String,
    kind: String,
    pub plural: String,
    pub is_namespaced: bool,
}

impl Resource {
    /// Of all namespaces, if none is given.
    pub fn path(&self, namespace: Option<&str>) -> String {
        let root = if self.version.contains('/') { "apis" } else { "api" };
        let scope = namespace.filter(|_| self.is_namespaced).map(|name| format!("namespaces/{name}/"));
        format!("/{root}/{}/{}{}", self.version, scope.unwrap_or_default(), self.plural)
    }
}

impl Api {
    pub fn start(mut kubectl: Command, socket: PathBuf) -> Self {
        let proxy = kubectl.args(["proxy", "--unix-socket"]).arg(&socket).env("GOGC", "100").start();
        eventually("kubectl proxy to listen", || UnixStream::connect(&socket).ok());
        Self { socket, _proxy: proxy }
    }

    /// The body of a success, or the status and the body of anything else.
    pub fn send(&self, method: &str, path: &str, header: &str, body: &str) -> Result<String, String> {
        let mut answer = String::new();
        let mut exchange = || {
            let mut stream = UnixStream::connect(&self.socket)?;
            let head =
                format!("{method} {path} HTTP/1.0\r\nHost: localhost\r\n{header}\r\nContent-Length: {}", body.len());
            stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
            stream.read_to_string(&mut answer)
        };
        exchange().map_err(|cause| cause.to_string())?;
        match answer.split_once("\r\n\r\n") {
            Some((head, body)) if head.starts_with("HTTP/1.0 2") => Ok(body.into()),
            _ => Err(format!("{method} {path}: {answer}")),
        }
    }

    pub fn text(&self, path: &str) -> String {
        self.send("GET", path, "Accept: */*", "").unwrap()
    }

    fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.text(path)).unwrap()
    }

    /// Every test cluster has the same ones.
    pub fn resources(&self) -> &'static [Resource] {
        static ALL: OnceLock<Vec<Resource>> = OnceLock::new();
        ALL.get_or_init(|| {
            let (groups, text) = (self.get("/apis"), |value: &Value| value.as_str().unwrap().to_owned());
            let versions =
                groups["groups"].as_array().unwrap().iter().map(|own| &own["preferredVersion"]["groupVersion"]);
            let mut all = Vec::new();
            for path in ["/api/v1".into()].into_iter().chain(versions.map(|own| format!("/apis/{}", text(own)))) {
                let list = self.get(&path);
                let can = |own: &Value, verb: &str| own["verbs"].as_array().unwrap().contains(&verb.into());
                let stored =
                    list["resources"].as_array().unwrap().iter().filter(|own| can(own, "list") && can(own, "delete"));
                all.extend(stored.map(|own| Resource {
                    version: text(&list["groupVersion"]),
                    kind: text(&own["kind"]),
                    plural: text(&own["name"]),
                    is_namespaced: own["namespaced"] == true,
                }));
            }
            all
        })
    }

    /// `query` is as for `kubectl get`: plurals with commas between them, and then `-n`, `-l` or `--field-selector`.
    pub fn items(&self, query: &str) -> Vec<Value> {
        let words = Vec::from_iter(query.split_whitespace());
        let flag = |name: &str| words.iter().position(|word| *word == name).map(|at| words[at + 1]);
        let selectors = form_urlencoded::Serializer::new(String::new())
            .append_pair("labelSelector", flag("-l").unwrap_or_default())
            .append_pair("fieldSelector", flag("--field-selector").unwrap_or_default())
            .finish();
        let list = |plural: &str| {
            let resource = self.resources().iter().find(|own| own.plural == plural).expect(plural);
            let mut list = self.get(&format!("{}?{selectors}", resource.path(flag("-n").or(Some("default")))));
            let mut items = std::mem::take(list["items"].as_array_mut().unwrap());
            for item in &mut items {
                item["kind"] = resource.kind.as_str().into();
                item["metadata"].as_object_mut().unwrap().remove("managedFields");
            }
            items
        };
        words[0].split(',').flat_map(list).collect()
    }

    /// The path of every object of `resource`: in `namespace`, or in the whole cluster.
    pub fn paths(&self, resource: &Resource, namespace: Option<&str>) -> Vec<String> {
        let accept = "Accept: application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
        let list: Value =
            serde_json::from_str(&self.send("GET", &resource.path(namespace), accept, "").unwrap()).unwrap();
        let path =
            |own: &Value| format!("{}/{}", resource.path(own["namespace"].as_str()), own["name"].as_str().unwrap());
        list["items"].as_array().into_iter().flatten().map(|item| path(&item["metadata"])).collect()
    }

    pub fn path_of(&self, object: &Value) -> String {
        let (resource, metadata) =
            (self.resources().iter().find(|own| object["kind"] == own.kind), &object["metadata"]);
        let collection = resource.unwrap().path(metadata["namespace"].as_str().or(Some("default")));
        format!("{collection}/{}", metadata["name"].as_str().unwrap())
    }

    pub fn apply(&self, object: &Value) -> Result<String, String> {
        let path = format!("{}?fieldManager=test", self.path_of(object));
        self.send("PATCH", &path, "Content-Type: application/apply-patch+yaml", &object.to_string())
    }

    pub fn merge(&self, path: &str, patch: &Value) -> Result<String, String> {
        self.send("PATCH", path, "Content-Type: application/merge-patch+json", &patch.to_string())
    }

    /// A pod gets no grace period.
    pub fn delete(&self, path: &str) -> Result<String, String> {
        self.send("DELETE", &format!("{path}?gracePeriodSeconds=0&propagationPolicy=Background"), "Accept: */*", "")
    }
}
