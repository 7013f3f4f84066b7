//! Facts, payload and options give Kubernetes objects. Nothing in here does I/O, so all of it is tested by tables.

pub mod limits;
pub mod load;
mod mirror;
mod payload;
pub mod placement;
mod pod;
mod pulls;
pub mod registry;
pub mod relays;
pub mod render;
pub mod routes;

pub use payload::PayloadObjects;
pub use pod::{CONTAINER, INJECTOR_PATH, default_resources};

use super::api::{Key, Kind, Object};
use super::options::Options;
use super::seed::{self, Component, Labels};
use super::survey::Node;
use crate::extent::Extent;
use crate::injectors::{Arch, Injectors};
use anyhow::Result;
use ociseed_registry::digest::Digest;
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub options: &'a Options,
    pub injectors: &'a Injectors,
    pub port: u16,
    /// Those that are known.
    pub nodes: &'a [Node],
    /// OpenShift gives each pod a UID from its namespace's range, and refuses any other.
    pub leaves_uid_open: bool,
}

impl Planner<'_> {
    pub fn namespace(&self) -> Object {
        let policy = &self.options.policy;
        let mut labels = with(&policy.labels, [(seed::MANAGED_BY, seed::OCISEED)]);
        labels.extend(policy.pod_security.clone().map(|level| ("pod-security.kubernetes.io/enforce".into(), level)));
        let (name, annotations) = (&self.options.seed.namespace, with(&policy.annotations, [(seed::CREATED, "true")]));
        let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels, "annotations": annotations}});
        Object { key: Key::new(Kind::Namespace, name), body, file: None }
    }

    /// The default one may not exist yet, and may have a token and pull secrets that we do not want.
    pub fn service_account(&self) -> Object {
        self.object(Kind::ServiceAccount, "", Component::Registry, json!({"automountServiceAccountToken": false}))
    }

    pub fn injector(&self, arch: Arch) -> Result<Object> {
        let injector = self.injectors.get(arch)?;
        let suffix = format!("-injector-{arch}-{}", short(injector.digest()));
        let object = self.object(Kind::ConfigMap, &suffix, Component::Injector, json!({"immutable": true}));
        Ok(Object { file: Some((pod::INJECTOR_FILE, Extent::in_memory(injector.binary.clone()))), ..object })
    }

    pub fn lock(&self) -> Object {
        self.object(Kind::Lease, "-lock", Component::Lock, json!({}))
    }

    /// An object called after the seed, with its labels, and `fields` at its top level.
    fn object(&self, kind: Kind, suffix: &str, component: Component, mut fields: Value) -> Object {
        let (seed, policy) = (&self.options.seed, &self.options.policy);
        let name = format!("{}{suffix}", seed.name);
        fields["apiVersion"] = kind.resource().0.into();
        fields["kind"] = format!("{kind:?}").into();
        fields["metadata"] = json!({"name": name, "namespace": seed.namespace, "labels": self.labels(component), "annotations": policy.annotations});
        prune(&mut fields);
        Object { key: Key::new(kind, name), body: fields, file: None }
    }

    fn labels(&self, component: Component) -> Labels {
        // Zarf's agent would rewrite our images to point into its own registry.
        let mut labels = with(&self.options.policy.labels, [("zarf.dev/agent", "ignore")]);
        labels.extend(self.options.seed.labels(component));
        labels
    }
}

fn with<const N: usize>(given: &Labels, ours: [(&str, &str); N]) -> Labels {
    given.clone().into_iter().chain(ours.map(|(key, value)| (key.into(), value.into()))).collect()
}

fn short_hash(bytes: &[u8]) -> String {
    short(&Digest::of(bytes)).into()
}

fn short(digest: &Digest) -> &str {
    &digest.hex()[..12]
}

/// Drops nulls and empty lists, as the API server does, so that an unchanged object compares equal.
fn prune(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.values_mut().for_each(prune);
            let is_empty = |key: &str, value: &Value| match value {
                Value::Array(items) => items.is_empty(),
                Value::Object(fields) => fields.is_empty() && key != "emptyDir",
                other => other.is_null(),
            };
            fields.retain(|key, value| !is_empty(key, value));
        }
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}

#[cfg(test)]
mod tests;
