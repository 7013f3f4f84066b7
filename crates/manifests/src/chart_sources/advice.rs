//! What else it takes for the objects that `rewrite` has changed to get their charts.

use super::{ChartRegistry, ChartSources, Fetcher};
use crate::cover::Held;
use crate::gitops::{ChartUse, glob, label_of};
use crate::yaml::{items, text};
use ociseed_base::Problem;
use serde_json::Value;
use std::collections::BTreeSet;

/// `None` if nothing was changed.
pub fn what_to_add(sources: &ChartSources, registry: &ChartRegistry) -> Option<Problem> {
    let ChartRegistry { address, pull_secret } = registry;
    let fetchers: BTreeSet<Fetcher> = sources.changed.values().flatten().map(|(fetcher, _)| *fetcher).collect();
    let mut note =
        Problem::new(format!("These now fetch their charts from {address}:")).details(sources.changed.keys().cloned());
    let login = match pull_secret {
        Some(secret) => format!("and the user and password from the Secret {secret}"),
        None => "the registry's user and password".into(),
    };
    for fetcher in &fetchers {
        note = match (fetcher, pull_secret) {
            (Fetcher::Flux, Some(secret)) => note.hint(format!(
                "Flux needs a copy of the Secret {secret} in their namespace, and an Opaque Secret {} with its ca.crt",
                registry.authority_secret().unwrap_or_default()
            )),
            (Fetcher::K3s, Some(secret)) => note.hint(format!("k3s needs a copy of the Secret {secret} in their namespace")),
            (Fetcher::Flux | Fetcher::K3s, None) => note,
            (Fetcher::ArgoCdHelm, _) => note.hint(format!(
                "Argo CD needs a repo-creds Secret with url: {address}, type: helm, enableOCI: \"true\", {login}"
            )),
            (Fetcher::ArgoCdOci, _) => note.hint(format!(
                "for oci:// sources, Argo CD 3.1 or later needs a repo-creds Secret with url: oci://{address}, type: oci, {login}"
            )),
        };
    }
    if fetchers.contains(&Fetcher::ArgoCdHelm) || fetchers.contains(&Fetcher::ArgoCdOci) {
        if let Some(secret) = pull_secret {
            let host = address.rsplit_once(':').map_or(address.as_str(), |(host, _port)| host);
            note = note
                .hint(format!("put ca.crt of {secret} into the ConfigMap argocd-tls-certs-cm, under the key {host}"));
        }
        let scheme = if fetchers.contains(&Fetcher::ArgoCdHelm) { "" } else { "oci://" };
        note = note.hint(format!("their AppProject's sourceRepos must have * or {scheme}{address}/**"));
    }
    if fetchers.is_empty() { None } else { Some(note) }
}

/// One line for each new address that the project of its application, where that is among the `objects`, does not allow.
pub fn refused_by_projects(objects: &[&Value], sources: &ChartSources) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for application in
        objects.iter().filter(|object| object["kind"] == "Application" || object["kind"] == "ApplicationSet")
    {
        let spec = application["spec"].get("template").map_or(&application["spec"], |template| &template["spec"]);
        let is_its_project =
            |object: &&&Value| object["kind"] == "AppProject" && object["metadata"]["name"] == spec["project"];
        let Some(project) = objects.iter().find(is_its_project) else { continue };
        for (_, address) in sources.changed.get(&label_of(application)).into_iter().flatten() {
            let allows =
                |pattern: String| pattern == "*" || glob(&pattern, false).is_ok_and(|glob| glob.is_match(address));
            if !items(&project["spec"]["sourceRepos"]).iter().map(text).any(allows) {
                lines.insert(format!("{}: {address}", label_of(project)));
            }
        }
    }
    lines
}

/// A Helm repository finds `v1.2.0` by `1.2.0`, and a registry does not. `pack` gives such a chart both tags, but an older stick lacks them.
pub fn unfindable_versions(objects: &[&Value], held: &Held) -> Vec<Problem> {
    let mut problems = Vec::new();
    for object in objects {
        for chart in ChartUse::all_of(object) {
            if let Some(tag) = chart.tag_that_a_registry_would_miss(&held.tags_of_charts_called(chart.name())) {
                let message =
                    format!("{} would not find its chart, which --pin has only under the tag {tag}", label_of(object));
                problems.push(Problem::new(message).hint(format!("pack it again, or ask for the version {tag}")));
            }
        }
    }
    problems
}
