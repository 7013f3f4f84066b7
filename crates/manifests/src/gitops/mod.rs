//! What Flux, Argo CD and k3s would install for their objects.
//!
//! `flux`, `argo` and `k3s` each turn an object into `target`s. They follow or pass over the `fields` that they list, and any other
//! field makes the object unread. They find other `objects` by name, and files through `git`. `follow` renders a target.

mod argo;
mod context;
mod fields;
mod flux;
mod follow;
mod git;
mod k3s;
mod objects;
mod outside;
mod target;
mod uses;

pub use argo::GoTemplates;
pub use context::Context;
pub use follow::{claims, render};
pub use git::{Checkouts, glob};
pub use objects::{Lineage, Objects, label_of};
pub use outside::{downloads_of, foreign_address};
pub use target::{Installation, Target};
pub use uses::ChartUse;

use serde_json::Value;

/// Objects are followed in this order, since the later kinds need objects that the earlier ones may bring.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Installer {
    FluxKustomization,
    Application,
    ApplicationSet,
    HelmRelease,
    K3sChart,
    /// It installs something that we have no way to read.
    Foreign,
}

/// Each with its API group and its kind.
const INSTALLERS: [(&str, &str, Installer); 16] = [
    ("kustomize.toolkit.fluxcd.io", "Kustomization", Installer::FluxKustomization),
    ("helm.toolkit.fluxcd.io", "HelmRelease", Installer::HelmRelease),
    ("argoproj.io", "Application", Installer::Application),
    ("argoproj.io", "ApplicationSet", Installer::ApplicationSet),
    ("helm.cattle.io", "HelmChart", Installer::K3sChart),
    ("helm.fluxcd.io", "HelmRelease", Installer::Foreign),
    ("fluxcd.controlplane.io", "FluxInstance", Installer::Foreign),
    ("fluxcd.controlplane.io", "ResourceSet", Installer::Foreign),
    ("fleet.cattle.io", "GitRepo", Installer::Foreign),
    ("fleet.cattle.io", "HelmOp", Installer::Foreign),
    ("kappctrl.k14s.io", "App", Installer::Foreign),
    ("packaging.carvel.dev", "PackageInstall", Installer::Foreign),
    ("helm.crossplane.io", "Release", Installer::Foreign),
    ("helm.k0sproject.io", "Chart", Installer::Foreign),
    ("addons.cluster.x-k8s.io", "HelmChartProxy", Installer::Foreign),
    ("operators.coreos.com", "Subscription", Installer::Foreign),
];

/// The kinds that those may refer to.
const REFERRED_TO: [&str; 9] = [
    "HelmChartConfig",
    "HelmRepository",
    "OCIRepository",
    "GitRepository",
    "Bucket",
    "ArtifactGenerator",
    "AppProject",
    "ConfigMap",
    "Secret",
];

pub fn is_of_interest(kind: &str) -> bool {
    REFERRED_TO.contains(&kind) || INSTALLERS.iter().any(|(_, installer, _)| *installer == kind)
}

impl Installer {
    pub fn of(object: &Value) -> Option<Self> {
        let group = object["apiVersion"].as_str()?.split('/').next()?;
        let entry = INSTALLERS.iter().find(|entry| entry.0 == group && object["kind"] == entry.1)?;
        if object["spec"].is_object() { Some(entry.2) } else { None }
    }

    /// What the `object` installs, as far as that can be known.
    pub fn read(self, object: &Value, context: &Context) -> Installation {
        let mut installation = Installation::default();
        let outcome = match self {
            _ if object["spec"].to_string().contains(objects::ENCRYPTED) => Err("it is encrypted".into()),
            Self::FluxKustomization => flux::kustomization(object, context, &mut installation),
            Self::HelmRelease => flux::release(object, context, &mut installation),
            Self::Application => argo::application(object, context, &mut installation),
            Self::ApplicationSet => argo::application_set(object, context, &mut installation),
            Self::K3sChart => k3s::chart(object, context, &mut installation),
            Self::Foreign => Err("it installs more, and this kind of object is not followed".into()),
        };
        installation.unread.extend(outcome.err());
        installation
    }
}
