//! Points the objects that fetch charts at another registry.

use super::editor::Editor;
use super::{ChartRegistry, ChartSources, Edit, Fetcher};
use crate::cover::Held;
use crate::gitops::label_of;
use crate::list::Cause;
use crate::yaml::{self, Allowance, Node, to_json};
use ociseed_base::Problem;
use ociseed_images::artifacts::chart::repository_at;
use ociseed_images::remote::push::Naming;
use ociseed_images::remote::without_login;
use ociseed_registry::name::{ImageName, Reference, Repository, Tag, Written};
use serde_json::json;
use std::collections::BTreeSet;

/// Stands for any chart of a repository.
const ANY: &str = "chart";

pub struct Pointing<'a> {
    pub registry: &'a ChartRegistry,
    pub naming: Naming,
    pub is_wanted: &'a dyn Fn(&ImageName) -> bool,
    /// What the registry has, if that is known.
    pub held: Option<&'a Held<'a>>,
}

#[derive(Default)]
pub struct Outcome {
    pub edits: BTreeSet<Edit>,
    pub obstacles: Vec<Problem>,
}

impl Pointing<'_> {
    /// Notes in `sources` what it changes, and what it leaves.
    pub fn apply_to(&self, text: &str, sources: &mut ChartSources) -> Outcome {
        let mut outcome = Outcome::default();
        // The text has been searched, so it is YAML.
        let _ = yaml::documents(text, 0, &mut Allowance::default(), &mut |document, _| {
            for object in items(document.get("items")).iter().chain([&document]) {
                let mut change =
                    Change { pointing: self, editor: Editor::of(text), new: BTreeSet::new(), left: Vec::new() };
                if change.object(object).is_none() && change.left.is_empty() {
                    continue;
                }
                let label = label_of(&to_json(object));
                if change.editor.is_blocked {
                    let problem = Problem::new(format!("{label}: its chart's source cannot be changed in place"));
                    let hint =
                        "write its fields out on single lines, with no anchors, or leave it as it is with --exclude";
                    outcome.obstacles.push(problem.hint(hint));
                }
                for reason in change.left {
                    sources.outside.insert(Cause { name: label.clone(), reason });
                }
                if !change.new.is_empty() {
                    sources.changed.entry(label).or_default().extend(change.new);
                }
                outcome.edits.extend(change.editor.edits);
            }
            Ok(())
        });
        outcome
    }
}

/// To one object.
struct Change<'a> {
    pointing: &'a Pointing<'a>,
    editor: Editor<'a>,
    new: BTreeSet<(Fetcher, String)>,
    /// The addresses that stay, each with the reason.
    left: Vec<String>,
}

impl Change<'_> {
    /// `None` if it has nothing to change.
    fn object(&mut self, object: &Node) -> Option<()> {
        let group = object.value_of("apiVersion")?.split('/').next()?;
        let spec = object.get("spec")?;
        match (group, object.value_of("kind")?) {
            ("source.toolkit.fluxcd.io", "HelmRepository") => {
                let chart = self.new_name(spec.value_of("url")?, Some(ANY))?;
                self.for_flux(spec, chart.rsplit_once('/')?.0);
                self.editor.set(spec, "url", "type", "oci".into());
            }
            ("source.toolkit.fluxcd.io", "OCIRepository") => {
                let name = self.new_name(spec.value_of("url")?, None)?;
                self.for_flux(spec, &name);
            }
            ("argoproj.io", kind @ ("Application" | "ApplicationSet")) => {
                if sets_an_address_elsewhere(spec) {
                    self.leave::<()>("a repoURL in its templatePatch or a generator's template", "change that by hand");
                }
                let spec = if kind == "Application" { spec } else { spec.get("template")?.get("spec")? };
                for source in items(spec.get("sources")).iter().chain(spec.get("source")) {
                    self.for_argo(source);
                }
            }
            ("helm.cattle.io", "HelmChart") => self.for_k3s(spec)?,
            _ => return None,
        }
        Some(())
    }

    fn for_flux(&mut self, spec: &Node, name: &str) {
        self.set_address(spec, "url", Fetcher::Flux, format!("oci://{name}"));
        if spec.get("provider").is_some() {
            self.editor.set(spec, "url", "provider", "generic".into());
        }
        let registry = self.pointing.registry;
        let (Some(pull_secret), Some(authority)) = (&registry.pull_secret, registry.authority_secret()) else { return };
        if spec.get("insecure").is_some() {
            self.editor.set(spec, "url", "insecure", false.into());
        }
        self.refer_to_secret(spec, "url", "certSecretRef", &authority);
        self.refer_to_secret(spec, "url", "secretRef", pull_secret);
    }

    fn for_k3s(&mut self, spec: &Node) -> Option<()> {
        let chart = spec.value_of("chart").filter(|chart| !chart.contains("%{"))?;
        if spec.value_of("chartContent").is_some_and(|content| !content.is_empty()) {
            return None;
        }
        let repository = spec.value_of("repo").filter(|url| !url.is_empty());
        if self.pointing.registry.pull_secret.is_some()
            && spec.get("bootstrap").is_some_and(|value| to_json(value) == true)
        {
            let why = "with `bootstrap`, no DNS can find the seed yet; put the archive into `chartContent`";
            return self.leave(repository.unwrap_or(chart), why);
        }
        let name = match (chart.strip_prefix("oci://"), repository) {
            (Some(reference), _) => {
                let without_version = Written::parse(reference).ok()?.repository;
                self.new_name(&format!("oci://{without_version}"), None)? + &reference[without_version.len()..]
            }
            (None, Some(url)) if !chart.contains("://") => self.new_name(url, Some(chart))?,
            _ => {
                return self
                    .leave(chart, "give it a `repo` and the chart's name, or put the archive into `chartContent`");
            }
        };
        self.set_address(spec, "chart", Fetcher::K3s, format!("oci://{name}"));
        if repository.is_some() {
            self.editor.set(spec, "chart", "repo", "".into());
        }
        if let Some(pull_secret) = &self.pointing.registry.pull_secret {
            self.editor.set(spec, "chart", "plainHTTP", true.into());
            self.refer_to_secret(spec, "chart", "dockerRegistrySecret", pull_secret);
        }
        Some(())
    }

    fn for_argo(&mut self, source: &Node) -> Option<()> {
        let url = source.value_of("repoURL")?;
        if url.starts_with("oci://") {
            let name = self.new_name(url, None)?;
            self.set_address(source, "repoURL", Fetcher::ArgoCdOci, format!("oci://{name}"));
            return Some(());
        }
        let chart = source.value_of("chart").filter(|chart| !chart.is_empty())?;
        let url = if url.contains("://") || url.contains("{{") { url.into() } else { format!("oci://{url}") };
        let name = self.new_name(&url, Some(if chart.contains("{{") { ANY } else { chart }))?;
        let parts_of_the_chart = if chart.contains("{{") { 1 } else { chart.split('/').count() };
        let address = name.rsplitn(parts_of_the_chart + 1, '/').last()?;
        self.set_address(source, "repoURL", Fetcher::ArgoCdHelm, address.into());
        Some(())
    }

    fn set_address(&mut self, map: &Node, key: &str, fetcher: Fetcher, address: String) {
        self.editor.set(map, key, key, address.as_str().into());
        self.new.insert((fetcher, address));
    }

    /// A new field goes before the key `neighbour`.
    fn refer_to_secret(&mut self, spec: &Node, neighbour: &str, key: &str, secret: &str) {
        match spec.get(key) {
            Some(reference) => self.editor.set(reference, "name", "name", secret.into()),
            None => self.editor.set(spec, neighbour, key, json!({"name": secret})),
        }
    }

    /// That of `chart` in the repository at `url`, or of the artifact at `url`. `None` if it is to stay.
    fn new_name(&mut self, url: &str, chart: Option<&str>) -> Option<String> {
        let Pointing { registry, naming, is_wanted, held } = self.pointing;
        if url.contains(['{', '$']) {
            return self.leave(url, "a parameter or a variable gives that address, so change it where it is set");
        }
        let repository = match (url.trim_end_matches('/').strip_prefix("oci://"), chart) {
            (Some(path), None) => Repository::full(path).ok(),
            (Some(path), Some(chart)) => Repository::full(&format!("{path}/{chart}")).ok(),
            (None, chart) => chart.and_then(|chart| repository_at(url, chart)),
        };
        let Some(repository) = repository else { return self.leave(url, "that is no address of charts") };

        let full = repository.to_string();
        let name = ImageName { repository, reference: Reference::Tag(Tag::latest()) };
        if full.starts_with(&format!("{}/", registry.address)) {
            return None;
        }
        if !is_wanted(&name) {
            return self.leave(url, "--only or --exclude leaves it out");
        }
        let start = if chart == Some(ANY) { full.strip_suffix(ANY)?.into() } else { format!("{full}:") };
        if held.is_some_and(|held| !held.has_name_from(&start)) {
            return self.leave(url, "--pin has no chart from there");
        }
        Some(format!("{}/{}", registry.address, naming.path(&name.repository)))
    }

    fn leave<T>(&mut self, url: &str, why: &str) -> Option<T> {
        self.left.push(format!("{}: {why}", without_login(url)));
        None
    }
}

fn sets_an_address_elsewhere(spec: &Node) -> bool {
    let generators = spec.get("generators").map(to_json).unwrap_or_default();
    let settings =
        yaml::items(&generators).iter().filter_map(|generator| generator.as_object()).flat_map(|kinds| kinds.values());
    let mut texts: Vec<String> = settings.map(|settings| settings["template"].to_string()).collect();
    texts.extend(spec.value_of("templatePatch").map(String::from));
    texts.iter().any(|text| text.contains("repoURL"))
}

fn items<'n, 'a>(node: Option<&'n Node<'a>>) -> &'n [Node<'a>] {
    if let Some(Node::List(items)) = node { items } else { &[] }
}
