//! `rewrite`: points manifests at a seed or a registry, and says what is still to do.

use super::{Context, open};
use crate::cli;
use anyhow::Result;
use ociseed_base::{Events, Problem};
use ociseed_cluster::{DEFAULT_PORT, registry_address};
use ociseed_images::artifacts::LeftOut;
use ociseed_images::remote::push::Naming;
use ociseed_images::sources::Choice;
use ociseed_manifests as manifests;
use ociseed_manifests::{Charts, Held, List, Plan, Search};
use serde_json::json;

pub async fn rewrite(arguments: cli::Rewrite, context: &Context<'_>) -> Result<()> {
    let mut pinned = None;
    if !arguments.pin.is_empty() {
        pinned = Some(open::unchanged(&arguments.pin, &arguments.access, &arguments.login, context).await?);
    }
    let registry = arguments.registry.clone();
    let chart_registry = arguments.chart_registry();
    let work = move |events: &Events| {
        let charts = &Charts::new(arguments.access.options(), None, events);
        let values = &arguments.chart.values();
        let reading =
            Search { paths: &arguments.paths, values, charts, left_out: &LeftOut::default(), events }.as_written()?;
        let choice = arguments.patterns.choice();
        let gets_a_digest = Choice { only: Vec::new(), exclude: arguments.no_pin.clone() };
        let plan = Plan {
            address: &arguments.registry,
            charts: &arguments.chart_registry(),
            naming: Naming::of(arguments.strip_host, arguments.flatten),
            pins: pinned.as_ref().map(Held::of),
            is_pinned: &|name| gets_a_digest.takes(name),
            is_for_a_seed: arguments.registry.as_str() == registry_address(DEFAULT_PORT),
            is_wanted: &|name| choice.takes(name),
        };
        Ok((manifests::rewrite(&reading.searched, &plan, events)?, List::of(&reading, plan.is_wanted)))
    };
    let (rewritten, mut list) = context.blocking(work).await?;

    let events = &context.events;
    if let Some(doubts) = list.doubts("left unchanged") {
        events.warning(doubts.to_string());
    }
    if !list.gaps.unread.is_empty() {
        let problem = Problem::new("a controller renders these, so their other images keep their original names:");
        let problem = problem.details(list.gaps.unread.iter().map(|cause| cause.name.clone()));
        events.warning(problem.hint("`up --mirror` makes those names work").to_string());
    }
    let unchanged = &rewritten.chart_sources.outside;
    let outside = Problem::new("these still fetch from outside the seed:")
        .details(unchanged.iter().map(|cause| format!("{} stays as it is, at {}", cause.name, cause.reason)))
        .details(list.gaps.network.iter().map(|cause| format!("{}: {}", cause.name, cause.reason)));
    if !outside.details.is_empty() {
        events.warning(outside.to_string());
    }
    list.gaps.network.extend(unchanged.clone());
    if let Some(note) = manifests::what_to_add(&rewritten.chart_sources, &chart_registry) {
        events.note(note.to_string());
    }

    if !context.terminal.is_json() {
        return context.terminal.raw(&rewritten.bytes);
    }
    let images: Vec<_> = rewritten.names.iter().map(|(name, pull)| json!({"name": name, "pull": pull})).collect();
    let json = json!({
        "registry": registry.as_str(),
        "manifests": encoding_rs::UTF_8.decode(&rewritten.bytes).0,
        "images": images,
        "doubtful": list.doubtful,
        "network": list.gaps.network,
    });
    context.terminal.result(&json, "")
}
