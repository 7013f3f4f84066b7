//! `status`: how a seed is doing.

use super::Context;
use super::applications;
use super::cluster::explain_failure;
use super::output::{Width, table};
use super::status_output::{self, problem_json};
use crate::cli;
use anyhow::{Context as _, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::{StreamExt, stream};
use ociseed_base::{Problem, count};
use ociseed_cluster::Pulls;
use ociseed_cluster::{Command, Remedy, Seed, Status, Trouble};
use ociseed_kube::Api;
use serde_json::{Value, json};
use std::path::Path;
use std::time::UNIX_EPOCH;

const SEEDS_AT_ONCE: usize = 8;

pub async fn status(arguments: cli::Status, context: &Context<'_>) -> Result<()> {
    let request = arguments.existing.request(Command::Status);
    let seed = request.seed.clone();
    let api = context.connect(&arguments.existing.access.login, &seed.namespace).await?;
    if arguments.all_namespaces {
        return context.interrupt.unless(list(&api, &seed, context)).await;
    }
    let pulls = if arguments.nodes { Pulls::OnEveryNode } else { Pulls::WhereUnproved };
    let status = ociseed_cluster::status(&context.session(&api, request), pulls).await;
    if let Some(path) = &arguments.report {
        let json = match &status {
            Ok(status) => status_output::json(status),
            Err(failure) => json!({"error": failure.problem.to_string()}),
        };
        context.interrupt.unless(write_report(path, &api, &seed, json, context)).await?;
    }
    let status = status.map_err(explain_failure(&seed))?;

    let needs = context.interrupt.unless(async { Ok(ociseed_cluster::search_needs(&api, &seed).await) }).await?;
    let (mut json, mut text) = status_output::with_users(&status, &needs);
    match context.history(&api, &seed).await {
        Ok(history) => {
            let applications = applications::states(&history, &status.images);
            json["applications"] = applications::states_json(&applications, &history);
            text += &applications::states_table(&applications, &history);
        }
        Err(cause) => {
            context.interrupt.check()?;
            context.events.warning(format!("its applications are not known: {cause:#}"));
        }
    }
    context.terminal.result(&json, &text)?;
    ensure_healthy(&status)
}

pub fn ensure_healthy(status: &Status) -> Result<()> {
    match status.trouble() {
        Some(problem) => Err(problem.into()),
        None => Ok(()),
    }
}

async fn write_report(path: &Path, api: &Api, seed: &Seed, status: Value, context: &Context<'_>) -> Result<()> {
    context.events.step("Collecting the report");
    let mut files = vec![
        ("ociseed.txt".into(), cli::about::long_version().into()),
        ("status.json".into(), format!("{status:#}\n").into()),
    ];
    files.extend(ociseed_cluster::report_files(api, seed).await);
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        archive.append_data(&mut header, format!("ociseed-report/{name}"), &content[..])?;
    }
    std::fs::write(path, archive.into_inner()?.finish()?)
        .with_context(|| format!("cannot write {}", path.display()))?;
    context
        .events
        .note(format!("Wrote {}. It names the seed's images and the nodes, and has no password.", path.display()));
    Ok(())
}

/// Every seed of the cluster. `like` lends them its login.
async fn list(api: &Api, like: &Seed, context: &Context<'_>) -> Result<()> {
    let seeds = ociseed_cluster::all_seeds(api, like).await.map_err(explain_failure(like))?;
    let inspections =
        seeds.iter().map(async |seed| ociseed_cluster::inspect(&api.in_namespace(&seed.namespace), seed).await);
    let statuses: Vec<_> = stream::iter(inspections).buffered(SEEDS_AT_ONCE).collect().await;

    let mut entries = Vec::new();
    let mut rows = Vec::new();
    let mut troubles = Vec::new();
    for (seed, status) in seeds.iter().zip(statuses) {
        match status {
            Ok(status) => {
                rows.push(status_output::row(&status));
                entries.push(status_output::json(&status));
                troubles.extend(status.trouble());
            }
            Err(failure) => {
                let trouble =
                    Trouble { problem: *failure.problem, command: seed.command_line("status"), remedy: Remedy::Person };
                rows.push([&seed.namespace, &seed.name, "unknown", "-", "-", "-"].map(String::from));
                let problems = [problem_json(&trouble)];
                entries.push(
                    json!({"namespace": seed.namespace, "name": seed.name, "healthy": false, "problems": problems}),
                );
                troubles.push(trouble.problem);
            }
        }
    }
    if seeds.is_empty() {
        context.events.note("There is no seed in this cluster");
    }
    let text = table(["NAMESPACE", "NAME", "HEALTH", "FULL", "REGISTRY", "IMAGES"], rows, Width::of_stdout());
    context.terminal.result(&json!({"healthy": troubles.is_empty(), "seeds": entries}), &text)?;
    let heading = Problem::new(format!("{} of {} not seen healthy", troubles.len(), count(seeds.len(), "seed")));
    Ok(troubles.into_iter().fold(heading, Problem::including).fail_if_it_has_details()?)
}
