//! The names, labels and annotations of a seed's objects, and the objects that consist of little else.

use crate::model::{
    CREATED, Component, MANAGED_BY, OCISEED, POD_SECURITY, Policy, ProgramIds, REVISION, Seed, SeedSpec,
};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use ociseed_kube::Labels;
use ociseed_registry::digest::Digest;
use std::collections::BTreeMap;

/// The part of a spec that every object needs. `down` has these even where it has no spec.
#[derive(Clone, Copy)]
pub struct ObjectSettings<'a> {
    pub seed: &'a Seed,
    pub policy: &'a Policy,
    pub programs: &'a ProgramIds,
    pub leaves_uid_open: bool,
}

impl<'a> ObjectSettings<'a> {
    pub fn of(spec: &'a SeedSpec) -> Self {
        Self {
            seed: &spec.seed,
            policy: &spec.settings.policy,
            programs: &spec.pods.programs,
            leaves_uid_open: spec.pods.leaves_uid_open,
        }
    }

    pub fn without_pods(seed: &'a Seed, policy: &'a Policy) -> Self {
        static NONE: ProgramIds = ProgramIds { injectors: BTreeMap::new(), agents: BTreeMap::new() };
        Self { seed, policy, programs: &NONE, leaves_uid_open: false }
    }

    /// For an object that is called after the seed.
    pub fn metadata(self, suffix: &str, component: Component) -> ObjectMeta {
        ObjectMeta {
            name: Some(format!("{}{suffix}", self.seed.name)),
            namespace: Some(self.seed.namespace.clone()),
            labels: Some(self.labels(component)),
            annotations: (!self.policy.annotations.is_empty()).then(|| self.policy.annotations.clone()),
            ..Default::default()
        }
    }

    pub fn labels(self, component: Component) -> Labels {
        // Zarf's agent would rewrite our images to point into its own registry.
        let mut labels = with(&self.policy.labels, [("zarf.dev/agent", "ignore")]);
        labels.extend(self.seed.labels(component));
        labels
    }

    pub fn namespace(self) -> Namespace {
        let mut labels = with(&self.policy.labels, [(MANAGED_BY, OCISEED)]);
        labels.extend(self.policy.pod_security.clone().map(|level| (POD_SECURITY.into(), level)));
        let metadata = ObjectMeta {
            name: Some(self.seed.namespace.clone()),
            labels: Some(labels),
            annotations: Some(with(&self.policy.annotations, [(CREATED, "true")])),
            ..Default::default()
        };
        Namespace { metadata, ..Default::default() }
    }

    /// The default one may not exist yet, and may have a token and pull secrets that we do not want.
    pub fn account(self) -> ServiceAccount {
        let metadata = self.metadata("", Component::Registry);
        ServiceAccount { metadata, automount_service_account_token: Some(false), ..Default::default() }
    }

    /// The lock, or a claim.
    pub fn lease(self, component: Component) -> Lease {
        Lease { metadata: self.metadata(&format!("-{}", component.name()), component), spec: None }
    }
}

pub fn with<const N: usize>(given: &Labels, ours: [(&str, &str); N]) -> Labels {
    given.clone().into_iter().chain(ours.map(|(key, value)| (key.into(), value.into()))).collect()
}

pub fn short_hash(text: &str) -> String {
    Digest::of(text.as_bytes()).hex()[..12].into()
}

/// The API server drops an empty list, and an object should compare equal to its stored self.
pub fn listed<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    let items: Vec<T> = items.into_iter().collect();
    if items.is_empty() { None } else { Some(items) }
}

pub fn selecting(labels: Labels) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}

pub fn of_revision(seed: &Seed, revision: &str) -> Labels {
    with(&seed.labels(Component::Registry), [(REVISION, revision)])
}

/// The first of a fixed series of suffixes for a workload's name that is not `taken`. The series begins with none.
pub fn free_suffix(seed_id: &str, taken: &[&str]) -> String {
    let others = (0..=taken.len()).map(|number| format!("-{}", &short_hash(&format!("{seed_id} {number}"))[..5]));
    std::iter::once(String::new()).chain(others).find(|suffix| !taken.contains(&suffix.as_str())).unwrap_or_default()
}
