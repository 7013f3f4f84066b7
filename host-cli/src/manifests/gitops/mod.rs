//! What Flux, Argo CD and k3s would install for their objects. Only `follow` and `repository` do I/O.

mod argo;
mod flux;
mod follow;
mod k3s;
mod objects;
mod overrides;
mod repository;
mod target;
mod uses;

pub use follow::Follower;
pub use objects::{Objects, label_of};
pub use repository::Repository;
pub use target::Target;
pub use uses::ChartUse;

use serde_json::Value;

/// The kinds that install something, and those that such an object may refer to.
const KINDS: [&str; 13] = [
    "Kustomization",
    "HelmRelease",
    "Application",
    "ApplicationSet",
    "HelmChart",
    "HelmChartConfig",
    "HelmRepository",
    "OCIRepository",
    "GitRepository",
    "Bucket",
    "ArtifactGenerator",
    "ConfigMap",
    "Secret",
];

pub fn is_of_interest(kind: &str) -> bool {
    KINDS.contains(&kind)
}

/// What an object installs, or why that is not known. `None` if it is not of a kind that installs anything.
pub fn targets(object: &Value, objects: &Objects, repository: &Repository) -> Option<Result<Vec<Target>, String>> {
    let group = object["apiVersion"].as_str()?.split('/').next()?;
    Some(match (group, object["kind"].as_str()?) {
        ("kustomize.toolkit.fluxcd.io", "Kustomization") => flux::kustomization(object, objects).map(|own| vec![own]),
        ("helm.toolkit.fluxcd.io", "HelmRelease") => flux::release(object, objects).map(|own| vec![own]),
        ("argoproj.io", "Application") => argo::application(object),
        ("argoproj.io", "ApplicationSet") => argo::application_set(object, &|pattern| repository.folders(pattern)),
        ("helm.cattle.io", "HelmChart") => k3s::chart(object, objects).map(|own| vec![own]),
        _ => return None,
    })
}
