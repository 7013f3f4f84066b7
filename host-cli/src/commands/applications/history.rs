//! `history`, and the applications as `status` shows them.

use crate::cli;
use crate::commands::Context;
use crate::commands::cluster::explain_failure;
use crate::commands::output::{Width, table};
use anyhow::{Result, bail};
use ociseed_base::Problem;
use ociseed_cluster::Command;
use ociseed_cluster::history::{History, Revision};
use ociseed_images::Summary;
use ociseed_images::receipt::Installed;
use serde_json::{Value, json};

pub async fn history(arguments: &cli::HistoryOf, context: &Context<'_>) -> Result<()> {
    let seed = arguments.existing.request(Command::Status).seed;
    let api = context.connect(&arguments.existing.access.login, &seed.namespace).await?;
    let history = context.history(&api, &seed).await?;
    if history.revisions.is_empty() {
        if ociseed_cluster::running_spec(&api, &seed).await.map_err(explain_failure(&seed))?.is_none() {
            bail!(
                Problem::new(format!("there is no seed {seed}")).hint("`ociseed status -A` lists the cluster's seeds")
            );
        }
        context.events.note("The seed gets its first revision when it is next changed");
    }
    let heading = ["REVISION", "TIME", "USER", "VERB", "APPLICATION", "STICK", "KEY", "CHANGES"];
    let text = table(heading, history.revisions.iter().map(row), Width::of_stdout());
    context.terminal.result(&json!({"revisions": history.revisions}), &text)
}

fn row(revision: &Revision) -> [String; 8] {
    let application = match (&revision.application, &revision.version, revision.state) {
        (Some(name), Some(version), Some(state)) => format!("{name} {version} {state}"),
        _ => String::new(),
    };
    let mut changes = Vec::new();
    for (number, word) in [
        (revision.added.len(), "added"),
        (revision.moved.len(), "moved"),
        (revision.removed.len(), "removed"),
        (revision.unlisted, "more"),
    ] {
        if number > 0 {
            changes.push(format!("{number} {word}"));
        }
    }
    changes.extend(revision.settings.clone());
    let cells = [
        revision.number.to_string(),
        revision.time.clone(),
        revision.user.clone().unwrap_or_default(),
        revision.verb.clone(),
        application,
        format!("{:.12}", revision.sha256.as_deref().unwrap_or_default()),
        revision.key.clone().unwrap_or_default(),
        changes.join(", "),
    ];
    cells.map(|cell| if cell.is_empty() { "-".into() } else { cell })
}

/// `images` are the seed's, or empty if it does not answer. `rm` or `up` may have taken an application out of those.
pub fn states(history: &History, images: &[Summary]) -> Vec<Installed> {
    let mut states = Vec::new();
    for (name, application) in &history.applications {
        let current = &application.current;
        let is_removed = !images.is_empty() && images.iter().all(|image| image.digest != current.artifact);
        let state = if is_removed { "removed".into() } else { application.state.to_string() };
        states.push(Installed { name: name.clone(), version: current.number.to_string(), state });
    }
    states
}

fn previous(name: &str, history: &History) -> Option<String> {
    Some(history.applications.get(name)?.previous()?.number.to_string())
}

pub fn states_json(states: &[Installed], history: &History) -> Value {
    let json = |Installed { name, version, state }: &Installed| json!({"name": name, "version": version, "previous": previous(name, history), "state": state});
    states.iter().map(json).collect()
}

pub fn states_table(states: &[Installed], history: &History) -> String {
    if states.is_empty() {
        return String::new();
    }
    let row = |Installed { name, version, state }: &Installed| {
        [name.clone(), version.clone(), previous(name, history).unwrap_or("-".into()), state.clone()]
    };
    format!("\n{}", table(["APPLICATION", "VERSION", "PREVIOUS", "STATE"], states.iter().map(row), Width::of_stdout()))
}
