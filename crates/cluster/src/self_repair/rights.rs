//! The roles of self-repair: what a `repair` of this very seed needs, and no more. No I/O.

use super::objects;
use crate::model::{NAMESPACE, Seed, SeedSpec};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use ociseed_kube::{Key, Kind, Metadata, Object};

const MANAGE: &str = "get list watch create patch update delete";

#[derive(PartialEq)]
pub struct Rules {
    in_the_namespace: Vec<PolicyRule>,
    in_the_cluster: Vec<PolicyRule>,
}

fn rule(group: &str, resources: &str, verbs: &str) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(resources.split(' ').map(String::from).collect()),
        verbs: verbs.split(' ').map(String::from).collect(),
        ..Default::default()
    }
}

fn only(name: String, rule: PolicyRule) -> PolicyRule {
    PolicyRule { resource_names: Some(vec![name]), ..rule }
}

impl Rules {
    pub fn of(spec: &SeedSpec) -> Self {
        let mut in_the_namespace = vec![
            rule("", "configmaps secrets serviceaccounts services", MANAGE),
            rule("", "pods", "get list watch create patch delete"),
            rule("", "pods/portforward", "get create"),
            rule("", "events resourcequotas", "list watch"),
            rule("apps", "daemonsets deployments", MANAGE),
            rule("coordination.k8s.io", "leases", MANAGE),
            rule("events.k8s.io", "events", "create patch"),
            rule("networking.k8s.io", "networkpolicies", MANAGE),
            rule("policy", "poddisruptionbudgets", MANAGE),
        ];
        let mut in_the_cluster =
            vec![rule("", "nodes", "get list watch"), only(spec.seed.namespace.clone(), rule("", "namespaces", "get"))];
        if spec.is_stream() {
            in_the_namespace.push(rule("", "pods/exec", "get create"));
        }
        if spec.storage.has_volumes() {
            in_the_namespace.push(rule("apps", "statefulsets", MANAGE));
            in_the_namespace.push(rule("", "persistentvolumeclaims", "get list watch create patch delete"));
        }
        if spec.storage.claims().is_some() {
            in_the_cluster.push(rule("storage.k8s.io", "storageclasses", "list"));
        }
        if spec.storage.folders().is_some() {
            in_the_cluster.push(rule("", "persistentvolumes", "get list create patch delete"));
        }
        Self { in_the_namespace, in_the_cluster }
    }
}

fn name_in_the_cluster(seed: &Seed) -> String {
    format!("{}-repair.{}.ociseed", seed.name, seed.namespace)
}

/// The bindings come first.
pub fn keys(seed: &Seed) -> [Key; 4] {
    [
        Key::new(Kind::ClusterRoleBinding, name_in_the_cluster(seed)),
        objects::key(seed, Kind::RoleBinding),
        Key::new(Kind::ClusterRole, name_in_the_cluster(seed)),
        objects::key(seed, Kind::Role),
    ]
}

/// With the UID of the namespace, the cluster's objects go when that does. Whoever made it anew would otherwise get the rights.
pub fn objects(spec: &SeedSpec, namespace_uid: Option<String>) -> [Object; 4] {
    let seed = &spec.seed;
    let rules = Rules::of(spec);
    let metadata = objects::metadata(spec);
    let owner = |uid| {
        let name = seed.namespace.clone();
        vec![OwnerReference { api_version: "v1".into(), kind: "Namespace".into(), name, uid, ..Default::default() }]
    };
    let mut of_the_cluster = ObjectMeta {
        name: Some(name_in_the_cluster(seed)),
        namespace: None,
        owner_references: namespace_uid.map(owner),
        ..metadata.clone()
    };
    of_the_cluster.labels.get_or_insert_default().insert(NAMESPACE.into(), seed.namespace.clone());

    let account = Subject {
        kind: "ServiceAccount".into(),
        name: metadata.name().into(),
        namespace: Some(seed.namespace.clone()),
        api_group: None,
    };
    let reference = |kind: &str, role: &ObjectMeta| RoleRef {
        api_group: "rbac.authorization.k8s.io".into(),
        kind: kind.into(),
        name: role.name().into(),
    };
    [
        Object::from(&ClusterRole {
            metadata: of_the_cluster.clone(),
            rules: Some(rules.in_the_cluster),
            aggregation_rule: None,
        }),
        Object::from(&Role { metadata: metadata.clone(), rules: Some(rules.in_the_namespace) }),
        Object::from(&ClusterRoleBinding {
            role_ref: reference("ClusterRole", &of_the_cluster),
            metadata: of_the_cluster,
            subjects: Some(vec![account.clone()]),
        }),
        Object::from(&RoleBinding { role_ref: reference("Role", &metadata), metadata, subjects: Some(vec![account]) }),
    ]
}
