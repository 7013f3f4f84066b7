//! Points the objects from which Flux and Argo CD fetch charts at another registry.

use super::gitops::label_of;
use super::yaml::{self, Allowance, Node, Text, to_json};
use crate::artifacts::chart::repository_at;
use crate::problem::Problem;
use crate::remote::push::Naming;
use ociseed_registry::name::{ImageName, Reference, Repository, Tag};
use serde_json::Value;
use std::collections::BTreeSet;

/// Where it starts and ends, and what is to stand there.
pub type Edit = (usize, usize, String);

/// A controller runs in a pod, and so reaches a seed by another address than a node does.
pub struct ChartRegistry {
    pub address: String,
    /// That of a seed, which also has no TLS.
    pub pull_secret: Option<String>,
}

pub struct Pointing<'a> {
    pub registry: &'a ChartRegistry,
    pub naming: Naming,
    pub is_wanted: &'a dyn Fn(&ImageName) -> bool,
    /// Whether there is any chart whose repository begins so. `None` if that is not known.
    pub is_held: Option<&'a dyn Fn(&str) -> bool>,
}

#[derive(Default)]
pub struct Outcome {
    pub edits: BTreeSet<Edit>,
    /// The objects that it has changed.
    pub changed: BTreeSet<String>,
    /// Those that stay, since the registry has none of their charts.
    pub unheld: BTreeSet<String>,
    pub obstacles: Vec<Problem>,
}

/// Stands for any chart of a repository.
const ANY: &str = "chart";

impl Pointing<'_> {
    pub fn apply_to(&self, text: &str) -> Outcome {
        let mut outcome = Outcome::default();
        // The text has been searched, so it is YAML.
        let _ = yaml::documents(text, 0, &mut Allowance::default(), &mut |document, _| {
            for object in items(document.get("items")).iter().chain([&document]) {
                let mut editor = Editor { text, edits: Vec::new(), is_blocked: false, is_unheld: false };
                self.object(object, &mut editor);
                let label = || label_of(&to_json(object));
                if editor.is_blocked {
                    let problem = Problem::new(format!("{}: its chart's source cannot be changed in place", label()));
                    outcome.obstacles.push(problem.hint(
                        "write its fields out on single lines, with no anchors, or leave it as it is with --exclude",
                    ));
                }
                outcome.unheld.extend(editor.is_unheld.then(label));
                outcome.changed.extend((!editor.edits.is_empty()).then(label));
                outcome.edits.extend(editor.edits);
            }
            Ok(())
        });
        outcome
    }

    fn object(&self, object: &Node, editor: &mut Editor) -> Option<()> {
        let (group, spec) = (object.value_of("apiVersion")?.split('/').next()?, object.get("spec")?);
        match (group, object.value_of("kind")?) {
            ("source.toolkit.fluxcd.io", "HelmRepository") => {
                let chart = self.new_name(spec.value_of("url")?, Some(ANY), editor)?;
                self.for_flux(spec, chart.rsplit_once('/')?.0, editor);
                editor.set(spec, "url", "type", "oci".into());
            }
            ("source.toolkit.fluxcd.io", "OCIRepository") => {
                self.for_flux(spec, &self.new_name(spec.value_of("url")?, None, editor)?, editor)
            }
            ("argoproj.io", kind @ ("Application" | "ApplicationSet")) => {
                let spec = if kind == "Application" { spec } else { spec.get("template")?.get("spec")? };
                for source in items(spec.get("sources")).iter().chain(spec.get("source")) {
                    self.for_argo(source, editor);
                }
            }
            _ => {}
        }
        Some(())
    }

    fn for_flux(&self, spec: &Node, name: &str, editor: &mut Editor) {
        editor.set(spec, "url", "url", format!("oci://{name}").into());
        if spec.get("provider").is_some() {
            editor.set(spec, "url", "provider", "generic".into());
        }
        let Some(secret) = &self.registry.pull_secret else { return };
        editor.set(spec, "url", "insecure", true.into());
        match spec.get("secretRef") {
            Some(reference) => editor.set(reference, "name", "name", secret.as_str().into()),
            None => editor.set(spec, "url", "secretRef", serde_json::json!({"name": secret})),
        }
    }

    /// With a `chart`, Argo CD takes a registry's address with no scheme.
    fn for_argo(&self, source: &Node, editor: &mut Editor) -> Option<()> {
        let url = source.value_of("repoURL")?;
        let new = match source.value_of("chart").filter(|own| !own.is_empty()) {
            Some(chart) => {
                let url = if url.contains("://") { url.into() } else { format!("oci://{url}") };
                let name = self.new_name(&url, Some(if chart.contains("{{") { ANY } else { chart }), editor)?;
                name.rsplitn(chart.matches('/').count() + 2, '/').last()?.to_owned()
            }
            None => format!("oci://{}", self.new_name(url, None, editor)?),
        };
        editor.set(source, "repoURL", "repoURL", new.into());
        Some(())
    }

    /// That of `chart` in the repository at `url`, or of the artifact at `url`. `None` if it is to stay.
    fn new_name(&self, url: &str, chart: Option<&str>, editor: &mut Editor) -> Option<String> {
        let repository = match (url.trim_end_matches('/').strip_prefix("oci://"), chart) {
            (Some(path), None) => Repository::full(path).ok(),
            (Some(path), Some(chart)) => Repository::full(&format!("{path}/{chart}")).ok(),
            (None, chart) => repository_at(url, chart?).filter(|_| !url.contains(['{', '$'])),
        }?;
        let (full, address) = (repository.to_string(), &self.registry.address);
        let name = ImageName { repository, reference: Reference::Tag(Tag::latest()) };
        if full.starts_with(&format!("{address}/")) || !(self.is_wanted)(&name) {
            return None;
        }
        let start = if chart == Some(ANY) { full.strip_suffix(ANY)?.into() } else { format!("{full}:") };
        if self.is_held.is_some_and(|is_held| !is_held(&start)) {
            editor.is_unheld = true;
            return None;
        }
        Some(format!("{address}/{}", self.naming.path(&name.repository)))
    }
}

fn items<'n, 'a>(node: Option<&'n Node<'a>>) -> &'n [Node<'a>] {
    if let Some(Node::List(items)) = node { items } else { &[] }
}

struct Editor<'a> {
    text: &'a str,
    edits: Vec<Edit>,
    is_blocked: bool,
    is_unheld: bool,
}

impl Editor<'_> {
    /// Gives `key` of `map` this value. A new key goes before the key `neighbour`. It writes JSON, which is YAML too.
    fn set(&mut self, map: &Node, neighbour: &str, key: &str, value: Value) {
        let entries = if let Node::Map(entries) = map { &entries[..] } else { &[] };
        let entry = |name: &str| entries.iter().find(|(own, _)| own.value() == name);
        let is_alone = |own: &Text| {
            own.scalar.uses.get() == 1 && !own.value().is_empty() && own.scalar.written.contains(own.value())
        };
        let edit = match (entry(key), entry(neighbour)) {
            (Some((_, old)), _) if to_json(old) == value => return,
            (Some((_, old)), _) => old
                .text()
                .filter(|own| is_alone(own) && !own.scalar.written.contains('\n'))
                .map(|old| (old.site, old.site + old.scalar.written.len(), value.to_string())),
            (None, next) => next.filter(|(own, _)| is_alone(own)).map(|(next, _)| {
                let before = &self.text[..next.site];
                let column = before.chars().rev().take_while(|c| !['\n', '\r'].contains(c)).count();
                let line_end = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
                let new = match next.scalar.is_in_flow {
                    true => format!("\"{key}\": {value}, "),
                    false => format!("{key}: {value}{line_end}{}", " ".repeat(column)),
                };
                (next.site, next.site, new)
            }),
        };
        self.is_blocked |= edit.is_none();
        self.edits.extend(edit);
    }
}
