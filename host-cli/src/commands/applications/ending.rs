//! How `apply` ends: with a receipt, and a few lines that somebody can read out on the telephone.

use super::receipts;
use crate::cli;
use crate::commands::Context;
use anyhow::Result;
use indicatif::HumanBytes;
use ociseed_base::{Problem, count};
use ociseed_cluster::history::{History, Version};
use ociseed_cluster::{Outcome, Session};
use ociseed_images::Images;
use ociseed_install::Plan;
use serde_json::{Value, json};

pub struct Ended {
    pub name: String,
    /// The stick's, and the one that the site had.
    version: String,
    version_before: Option<String>,
    releases: Value,
    release_lines: Vec<String>,
    pub outcome: Outcome,
    /// What the seed has now.
    pub images: Images,
    pub history: History,
    /// Why the stick's version is not installed.
    pub failure: Option<Problem>,
}

impl Ended {
    pub fn new(
        name: &str,
        version: &Version,
        plan: &Plan,
        outcome: Outcome,
        images: Images,
        history: &History,
    ) -> Self {
        Self {
            name: name.into(),
            version: version.number.to_string(),
            version_before: history.applications.get(name).map(|known| known.current.number.to_string()),
            releases: releases_json(plan),
            release_lines: plan.summary().iter().map(|(release, action)| format!("{release}: {action}")).collect(),
            outcome,
            images,
            history: history.clone(),
            failure: None,
        }
    }

    fn in_words(&self) -> String {
        let Self { name, version, .. } = self;
        let Some(known) = self.history.applications.get(name) else { return format!("{name} {version}") };
        if self.failure.is_some() && known.state.is_good() {
            return format!("{name} {version} FAILED, and the site is back at {}", known.current.number);
        }
        if self.failure.is_some() {
            return format!("{name} {version} FAILED");
        }
        match known.previous() {
            Some(previous) => format!("{name} {version} is installed; the way back is to {}", previous.number),
            None => format!("{name} {version} is installed"),
        }
    }
}

pub fn releases_json(plan: &Plan) -> Value {
    let summary = plan.summary().into_iter();
    summary
        .map(|(release, action)| json!({"name": release.name, "namespace": release.namespace, "action": action}))
        .collect()
}

pub async fn tell(ended: Ended, arguments: &cli::Apply, session: &Session, context: &Context<'_>) -> Result<()> {
    let Ended { name, version, outcome, history, .. } = &ended;
    let site = receipts::site_name(history, &outcome.spec);
    let mut json = json!({
        "site": site,
        "application": name,
        "version": version,
        "before": ended.version_before,
        "releases": ended.releases,
        "changes": outcome.changes,
        "dryRun": session.request.dry_run,
    });
    let mut lines = Vec::new();
    if session.request.dry_run {
        let before = ended.version_before.as_deref().unwrap_or("none");
        lines.push(("Application:", format!("{name} {version} would be installed; the site has {before}")));
        lines.extend(ended.release_lines.iter().map(|line| ("Release:", line.clone())));
        let names = count(outcome.changes.added.len() + outcome.changes.moved.len(), "name");
        lines.push(("To send:", format!("{}, for {names}", HumanBytes(outcome.bytes))));
        json["changes"]["bytes"] = json!(outcome.bytes);
    } else {
        let receipt = receipts::of_the_site(session, &outcome.spec, history, context).await?;
        let path = receipts::write(&receipt, &ended.images, arguments, context);
        let revision = history.revisions.last().map_or(0, |last| last.number);
        lines.push(("Site:", site));
        lines.push(("Application:", ended.in_words()));
        lines.push(("Seed:", format!("{}, at revision {revision}", receipt.health)));
        lines.push(("Receipt:", path.clone().unwrap_or("not written".into())));
        json["state"] = json!(if ended.failure.is_some() { "failed" } else { "installed" });
        json["health"] = json!(receipt.health);
        json["revision"] = json!(revision);
        json["receipt"] = json!(path);
    }
    let text: String = lines.iter().map(|(label, value)| format!("{label:13}{value}\n")).collect();
    context.terminal.result(&json, &text)?;
    match ended.failure {
        Some(failure) => Err(failure.into()),
        None => Ok(()),
    }
}
