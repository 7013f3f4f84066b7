//! What all our pods share: Pod Security `restricted`, no token, small resources, no sidecars.

use super::{Planner, prune, short_hash, with};
use crate::cluster::api::{Kind, Object};
use crate::cluster::options::{Policy, Selection};
use crate::cluster::seed::{Component, Labels, REVISION};
use crate::cluster::survey::Node;
use crate::cluster::survey::quantity::thousandths;
use crate::injectors::Arch;
use anyhow::Result;
use serde_json::{Value, json};

pub const CONTAINER: &str = "injector";
pub const INJECTOR_FILE: &str = "ociseed-injector";
pub const INJECTOR_PATH: &str = "/seed/bin/ociseed-injector";
const NOBODY: u32 = 65532;

/// Requests and limits. A default gives way where it would contradict what the user chose.
pub fn default_resources(policy: &Policy) -> (Labels, Labels) {
    let (mut requests, mut limits) = (policy.requests.clone(), policy.limits.clone());
    for (resource, request, limit) in [("cpu", "10m", "1"), ("memory", "16Mi", "64Mi")] {
        let amount = |quantity: &String| thousandths(quantity);
        let request = [Some(request.into()), limits.get(resource).cloned()].into_iter().flatten().min_by_key(amount);
        let limit = [Some(limit.into()), requests.get(resource).cloned()].into_iter().flatten().max_by_key(amount);
        requests.entry(resource.into()).or_insert(request.unwrap_or_default());
        limits.entry(resource.into()).or_insert(limit.unwrap_or_default());
    }
    (requests, limits)
}

impl Planner<'_> {
    /// The spec of a pod with one container of `image`.
    pub(super) fn pod_spec(&self, image: &str) -> Value {
        let (requests, limits) = default_resources(&self.options.policy);
        // A number, because an image's own user may be root or a name.
        let user = (!self.leaves_uid_open).then_some(NOBODY);
        json!({
            "serviceAccountName": self.options.seed.name,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "priorityClassName": self.options.policy.priority_class,
            "terminationGracePeriodSeconds": 10,
            "securityContext": {"runAsNonRoot": true, "runAsUser": user, "runAsGroup": user, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": CONTAINER,
                "image": image,
                "workingDir": "/",
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "resources": {"requests": requests, "limits": limits},
                "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
            }],
        })
    }

    /// The spec of a pod that runs the injector inside `carrier`.
    pub(super) fn injector_spec(
        &self,
        arch: Arch,
        carrier: &str,
        pull_secrets: &[String],
        arguments: &[&str],
    ) -> Result<Value> {
        let mut spec = self.pod_spec(carrier);
        spec["nodeSelector"] = json!({"kubernetes.io/os": "linux", "kubernetes.io/arch": arch.name()});
        spec["imagePullSecrets"] = pull_secrets.iter().map(|name| json!({"name": name})).collect();
        let container = &mut spec["containers"][0];
        // A missing carrier then fails at once, and not after a time-out on a registry that is not there.
        container["imagePullPolicy"] = "Never".into();
        container["command"] = json!([INJECTOR_PATH]);
        container["args"] = json!(arguments);
        let volume = json!({"configMap": {"name": self.injector(arch)?.key.name, "defaultMode": 0o555}});
        mount(&mut spec, "injector", "/seed/bin", volume, true);
        Ok(spec)
    }

    pub(super) fn template(&self, component: Component, mut spec: Value) -> Value {
        // A mesh would add a sidecar whose image the node cannot pull, or demand mTLS of the runtime.
        let labels =
            with(&self.labels(component), [("sidecar.istio.io/inject", "false"), ("istio.io/dataplane-mode", "none")]);
        let annotations = with(
            &self.options.policy.annotations,
            [("sidecar.istio.io/inject", "false"), ("linkerd.io/inject", "disabled")],
        );
        prune(&mut spec);
        let mut template = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec});
        template["metadata"]["labels"][REVISION] = short_hash(template.to_string().as_bytes()).into();
        template
    }

    /// A pod of its own, as `template` describes it.
    pub fn pod(&self, suffix: &str, template: &Value) -> Object {
        let mut pod = self.object(Kind::Pod, suffix, Component::Pull, json!({"spec": template["spec"]}));
        for field in ["labels", "annotations"] {
            pod.body["metadata"][field] = template["metadata"][field].clone();
        }
        pod
    }

    /// Runs it once on `node`, whatever that node's taints.
    pub(super) fn place_on(&self, spec: &mut Value, node: &str, on_host_network: bool) {
        // It passes the scheduler by, so only NoExecute matters. Many sites' policies forbid tolerating everything.
        let evicts = |own: &Node| own.taints.iter().any(|taint| taint.effect == "NoExecute");
        if self.nodes.iter().find(|own| own.name == node).is_none_or(evicts) {
            spec["tolerations"] = json!([{"operator": "Exists"}]);
        }
        spec["nodeName"] = node.into();
        spec["restartPolicy"] = "Never".into();
        spec["hostNetwork"] = on_host_network.then_some(true).into();
    }
}

pub(super) fn mount(spec: &mut Value, name: &str, path: &str, mut volume: Value, is_read_only: bool) {
    volume["name"] = name.into();
    push(&mut spec["volumes"], volume);
    push(
        &mut spec["containers"][0]["volumeMounts"],
        json!({"name": name, "mountPath": path, "readOnly": is_read_only.then_some(true)}),
    );
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}

/// By `metadata.name`, since a node's hostname label may differ from its name.
pub(super) fn node_name(operator: &str, name: &str) -> Value {
    json!({"key": "metadata.name", "operator": operator, "values": [name]})
}

/// The required part of a node affinity, or null if any node will do.
pub(super) fn required_nodes(allowed: &Selection, avoided: &[String]) -> Value {
    let term = |fields: Vec<Value>| json!({"matchFields": fields, "matchExpressions": allowed.labels});
    // A field requirement takes a single value, and terms are alternatives.
    let terms: Vec<Value> = match (&allowed.names[..], avoided) {
        ([], []) if allowed.labels.0.is_empty() => return Value::Null,
        ([], _) => vec![term(avoided.iter().map(|name| node_name("NotIn", name)).collect())],
        (names, _) => {
            names.iter().filter(|name| !avoided.contains(name)).map(|name| term(vec![node_name("In", name)])).collect()
        }
    };
    json!({"nodeSelectorTerms": terms})
}
