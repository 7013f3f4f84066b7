//! Several kubeconfig files as one. Only the entries that the chosen context names have to make sense. No I/O.

use anyhow::{Result, ensure};
use ociseed_base::Problem;
use serde_json::{Map, Value};
use serde_saphyr::DuplicateKeyPolicy;
use std::collections::BTreeMap;
use std::path::Path;

pub type Fields = Map<String, Value>;

const PATHS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];
/// The only extension that concerns a client: a credential plugin gets it.
const PLUGIN_EXTENSION: &str = "client.authentication.k8s.io/exec";

/// The first file that states a thing wins.
#[derive(Default)]
pub struct Merged {
    current_context: Option<String>,
    contexts: BTreeMap<String, Fields>,
    clusters: BTreeMap<String, Fields>,
    users: BTreeMap<String, Fields>,
}

pub struct Chosen {
    pub name: String,
    pub cluster: Fields,
    pub user: Fields,
    pub namespace: Option<String>,
}

impl Merged {
    pub fn is_empty(&self) -> bool {
        self.contexts.is_empty() && self.clusters.is_empty()
    }

    /// Relative paths in `text` start from `folder`.
    pub fn add(&mut self, text: &str, folder: &Path) -> Result<()> {
        // A snippet in an error could show a token.
        let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, with_snippet: false };
        for document in serde_saphyr::from_multiple_with_options::<Value>(text, options)? {
            ensure!(document.is_object() || document.is_null(), "it is not a YAML mapping");
            self.current_context = self.current_context.take().or(name(&document["current-context"]));
            for (kind, known) in
                [("context", &mut self.contexts), ("cluster", &mut self.clusters), ("user", &mut self.users)]
            {
                for entry in document[format!("{kind}s")].as_array().into_iter().flatten().rev() {
                    known.entry(name(&entry["name"]).unwrap_or_default()).or_insert(fields(&entry[kind], folder));
                }
            }
        }
        Ok(())
    }

    pub fn choose(mut self, context: Option<&str>) -> Result<Chosen, Problem> {
        let wanted = context.filter(|name| !name.is_empty()).or(self.current_context.as_deref()).unwrap_or_default();
        let Some(context) = self.contexts.get(wanted) else {
            let message = match wanted {
                "" => "the kubeconfig has no current context".into(),
                _ => format!("the kubeconfig has no context '{wanted}'"),
            };
            let others = self.contexts.keys().map(|name| format!("it has {name}"));
            return Err(Problem::new(message).details(others).hint("choose one with --context"));
        };
        let [cluster, user, namespace] = ["cluster", "user", "namespace"].map(|key| context.get(key).and_then(name));
        let cluster = cluster.unwrap_or_default();
        let missing =
            Problem::new(format!("the kubeconfig has no cluster '{cluster}', which the context '{wanted}' names"));
        Ok(Chosen {
            name: wanted.into(),
            cluster: self.clusters.remove(&cluster).ok_or(missing.hint("choose another context with --context"))?,
            user: self.users.remove(&user.unwrap_or_default()).unwrap_or_default(),
            namespace,
        })
    }
}

fn name(value: &Value) -> Option<String> {
    value.as_str().map(String::from).or(value.as_number().map(ToString::to_string)).filter(|name| !name.is_empty())
}

/// One cluster, user or context. To Go, a field that is empty is one that is absent.
fn fields(entry: &Value, folder: &Path) -> Fields {
    let resolved = |path: &str| Value::from(folder.join(path).to_string_lossy());
    let mut fields = without_empty(entry);
    for (key, value) in &mut fields {
        match (key.as_str(), &mut *value) {
            (key, Value::String(path)) if PATHS.contains(&key) => *value = resolved(path),
            (key, Value::String(data)) if key.ends_with("-data") => data.retain(|c| !c.is_ascii_whitespace()),
            (_, Value::Number(number)) => *value = number.to_string().into(),
            ("extensions", Value::Array(all)) => all.retain(|extension| extension["name"] == PLUGIN_EXTENSION),
            ("exec", plugin) => {
                let mut settings = without_empty(plugin);
                // A bare name is looked for on PATH.
                if let Some(path) = plugin["command"].as_str().filter(|command| command.contains('/')) {
                    settings.insert("command".into(), resolved(path));
                }
                *plugin = settings.into();
            }
            _ => {}
        }
    }
    fields
}

fn without_empty(object: &Value) -> Fields {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields.retain(|_, value| !value.is_null() && value != "");
    fields
}
