//! The receipt that `apply` leaves on the stick, and `sites`, which lists those.

use super::history::states;
use crate::cli;
use crate::commands::Context;
use crate::commands::output::{Width, table, write_file};
use anyhow::{Context as _, Result, bail};
use indicatif::HumanBytes;
use ociseed_base::{Problem, refuse_for};
use ociseed_cluster::history::History;
use ociseed_cluster::{SeedSpec, Session};
use ociseed_images::receipt::Receipt;
use ociseed_images::{Images, inventory, sources};
use serde_json::json;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const MISSING_SHOWN: usize = 3;
const LONGEST_WORD: usize = 100;

/// Most kubeconfigs give their context the same name, so the default comes from the seed's ID.
pub fn site_name(history: &History, spec: &SeedSpec) -> String {
    history.site.clone().unwrap_or(format!("site-{:.8}", spec.id))
}

/// Asks the seed how it is doing.
pub async fn of_the_site(
    session: &Session,
    spec: &SeedSpec,
    history: &History,
    context: &Context<'_>,
) -> Result<Receipt> {
    let Session { api, seed, .. } = session;
    let ask = async { Ok(tokio::join!(ociseed_cluster::inspect(api, seed), ociseed_cluster::free_disk(api, spec))) };
    let (status, free_disk) = context.interrupt.unless(Box::pin(ask)).await?;
    let mut receipt = Receipt {
        site: site_name(history, spec),
        seed: spec.id.clone(),
        date: humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string(),
        applications: states(history, &[]),
        health: "unknown".into(),
        free_disk,
        missing: Vec::new(),
    };
    let trouble = match status {
        Ok(status) => {
            receipt.applications = states(history, &status.images);
            receipt.health = if status.problems.is_empty() { "healthy" } else { "unhealthy" }.into();
            receipt.missing = status.missing.iter().map(|missing| missing.name.clone()).collect();
            status.trouble()
        }
        Err(failure) => Some(*failure.problem),
    };
    if let Some(trouble) = trouble {
        context.events.warning(trouble.to_string());
    }
    Ok(receipt)
}

/// Gives its path. A stick that cannot be written costs only a warning.
pub fn write(receipt: &Receipt, images: &Images, arguments: &cli::Apply, context: &Context<'_>) -> Option<String> {
    let write = || -> Result<String> {
        let path = free_path(&folder(arguments)?, receipt, context)?;
        let text = inventory::write_receipt(receipt, images);
        write_file(&path, text.as_bytes(), 0o644).with_context(|| path.display().to_string())?;
        Ok(path.display().to_string())
    };
    let warn = |cause: &anyhow::Error| {
        let warning = Problem::new(format!("the receipt was not written: {cause:#}"));
        context
            .events
            .warning(warning.hint("run the same command with --receipts DIR; it changes nothing else").to_string());
    };
    write().inspect_err(warn).ok()
}

fn folder(arguments: &cli::Apply) -> Result<PathBuf> {
    if let Some(folder) = &arguments.receipts {
        return Ok(folder.clone());
    }
    let stick = Path::new(arguments.stick.first().context("there is no stick")?).canonicalize()?;
    Ok(stick.parent().context("the stick has no folder above it")?.join("sites"))
}

/// It replaces nothing but this seed's own receipt.
fn free_path(folder: &Path, receipt: &Receipt, context: &Context<'_>) -> Result<PathBuf> {
    let is_free = |path: &Path| {
        let there = sources::read_inventory(path).ok().flatten().and_then(|inventory| inventory.receipt);
        path.symlink_metadata().is_err() || there.is_some_and(|there| there.seed == receipt.seed)
    };
    let usual = folder.join(format!("{}.txt", receipt.site));
    if is_free(&usual) {
        return Ok(usual);
    }
    let other = folder.join(format!("{}-{:.8}.txt", receipt.site, receipt.seed));
    if !is_free(&other) {
        bail!("{} and {} are not this site's", usual.display(), other.display());
    }
    let warning = Problem::new(format!("{} is not this seed's receipt, so it stays", usual.display()))
        .hint("give each site its own name with --site; if it is this site's from before a restore, delete it");
    context.events.warning(warning.to_string());
    Ok(other)
}

pub fn sites(arguments: &cli::Sites, context: &Context<'_>) -> Result<()> {
    let folder = &arguments.folder;
    std::fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut rows = Vec::new();
    let mut entries = Vec::new();
    let mut problems = Vec::new();
    for (path, inventory) in sources::read_inventories(folder, &context.events) {
        match inventory.map(|inventory| inventory.receipt) {
            Ok(Some(receipt)) => {
                rows.push(row(&receipt));
                let mut json = json!(receipt);
                json["path"] = json!(path.display().to_string());
                entries.push(json);
            }
            Ok(None) => {
                context.events.note(format!("{} is an inventory, which does not tell of its site", path.display()))
            }
            Err(cause) => problems.push(cause.into()),
        }
    }
    if rows.is_empty() && problems.is_empty() {
        let problem = Problem::new(format!("{} has no receipt", folder.display()));
        bail!(problem.hint("`apply` writes them into the folder `sites` beside the stick's own"));
    }
    let text = table(["SITE", "DATE", "APPLICATIONS", "HEALTH", "FREE", "MISSING"], rows, Width::of_stdout());
    context.terminal.result(&json!({"sites": entries}), &text)?;
    Ok(refuse_for(problems)?)
}

fn row(receipt: &Receipt) -> [String; 6] {
    let mut applications = Vec::new();
    for application in &receipt.applications {
        let state =
            if application.state == "installed" { String::new() } else { format!(" ({})", shown(&application.state)) };
        applications.push(format!("{} {}{state}", shown(&application.name), shown(&application.version)));
    }
    let mut missing: Vec<String> = receipt.missing.iter().take(MISSING_SHOWN).map(|name| shown(name)).collect();
    if receipt.missing.len() > MISSING_SHOWN {
        missing.push(format!("and {} more", receipt.missing.len() - MISSING_SHOWN));
    }
    let free = receipt.free_disk.map(|bytes| HumanBytes(bytes).to_string()).unwrap_or_default();
    let day = shown(receipt.date.split('T').next().unwrap_or_default());
    let cells = [shown(&receipt.site), day, applications.join(", "), shown(&receipt.health), free, missing.join(", ")];
    cells.map(|cell| if cell.is_empty() { "-".into() } else { cell })
}

/// A receipt comes from a site, and must not be able to steer the terminal or to fill it.
fn shown(text: &str) -> String {
    format!("{text:.LONGEST_WORD$}").escape_debug().to_string()
}
