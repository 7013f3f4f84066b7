//! A mutating admission webhook that a real API server calls over TLS, and that a closure answers.

use crate::cluster::Testbed;
use crate::process::{Run, Running, eventually, free_port};
use crate::proxy::{Proxy, Verdict};
use crate::tools::command;
use serde_json::{Value, json};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

pub struct Webhook<'a> {
    cluster: &'a Testbed,
    name: &'a str,
    proxy: Proxy,
    _tunnels: [Running; 2],
}

impl<'a> Webhook<'a> {
    /// For `resource` in `namespace`, which need not exist. Until it is `set`, it changes nothing.
    pub fn new(cluster: &'a Testbed, name: &'a str, resource: &str, namespace: &str) -> Self {
        static PORT: AtomicU16 = AtomicU16::new(8443);
        let (proxy, port) = (Proxy::to(&format!("127.0.0.1:{}", free_port())), PORT.fetch_add(1, Relaxed));
        let [socket, certificate, key, authority] = [&format!("{name}.sock"), "api.crt", "api.key", "ca.crt"]
            .map(|file| cluster.file(file).display().to_string());
        let listen = format!("OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,cert={certificate},key={key},verify=0");
        let tunnels = [
            command("socat").words(&format!("UNIX-LISTEN:{socket},fork,unlink-early TCP:{}", proxy.address)).start(),
            cluster.on("hub", &format!("exec socat {listen} UNIX-CONNECT:{socket} >/dev/null 2>&1")).start(),
        ];
        let listens = format!("test -S {socket}; : </dev/tcp/127.0.0.1/{port}");
        eventually("socat to listen", || cluster.on("hub", &listens).outcome().is_ok().then_some(()));
        let webhook = Self { cluster, name, proxy, _tunnels: tunnels };
        webhook.set(|_| json!([]));

        let operation = if resource.contains('/') { "UPDATE" } else { "CREATE" };
        let own = json!({
            "name": format!("{name}.example.com"), "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": format!("https://127.0.0.1:{port}"), "caBundle": base64(&std::fs::read_to_string(authority).unwrap())},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}});
        let (version, kind) = ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");
        cluster.apply(&[json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "webhooks": [own]})]);
        webhook
    }

    /// From now on `patch` gives the JSON patch for each object.
    pub fn set(&self, patch: impl Fn(&Value) -> Value + Send + 'static) {
        self.proxy.set(move |request| {
            let mut review: Value = serde_json::from_slice(&request.body).unwrap();
            let asked = review["request"].take();
            let patch = base64(&patch(&asked["object"]).to_string());
            review["response"] =
                json!({"uid": asked["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
            let body = review.to_string();
            Verdict::Answer(format!(
                "200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            ))
        });
    }

    pub fn break_down(&self) {
        self.proxy.set(|_| Verdict::Drop);
    }

    /// Repeats `request` until the API server has taken up the configuration.
    pub fn await_call(&self, request: &str) {
        eventually("the webhook to be called", || {
            self.cluster.kubectl(request).outcome();
            (self.proxy.count(|_| true) > 0).then_some(())
        });
    }
}

impl Drop for Webhook<'_> {
    fn drop(&mut self) {
        self.cluster.kubectl(&format!("delete mutatingwebhookconfiguration {}", self.name)).outcome();
    }
}

fn base64(text: &str) -> String {
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD, text)
}
