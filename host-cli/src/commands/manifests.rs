//! The commands that read Kubernetes manifests: `images`, `rewrite` and `inspect --covers`.

use super::{Context, needs, open};
use crate::artifacts::LeftOut;
use crate::cli;
use crate::cluster::model::{DEFAULT_PORT, registry_address};
use crate::events::Events;
use crate::images::Images;
use crate::images::platform::PlatformFilter;
use crate::manifests::{self, ChartRegistry, Charts, Held, List, Plan, Search};
use crate::problem::{Problem, count, refuse_for};
use crate::remote::push::Naming;
use crate::sources::Choice;
use anyhow::Result;
use serde_json::{Value, json};

pub async fn images(arguments: cli::ImagesOf, context: &Context<'_>) -> Result<()> {
    let (choice, values) = (arguments.patterns.choice(), arguments.chart.values());
    let search = move |events: &Events| {
        let charts = &Charts::new(arguments.access.options(), None, events);
        needs::list(
            &Search { paths: &arguments.paths, values: &values, charts, left_out: &LeftOut::default(), events },
            &choice,
        )
    };
    let list = context.blocking(search).await?;
    needs::gaps(&list).iter().for_each(|(_, problem)| context.events.warning(problem.to_string()));
    context.terminal.result(&json!(list), &String::from_iter(list.images.iter().map(|own| format!("{}\n", own.name))))
}

pub async fn rewrite(arguments: cli::Rewrite, context: &Context<'_>) -> Result<()> {
    let pinned = match arguments.pin.is_empty() {
        true => None,
        false => Some(open::unchanged(&arguments.pin, &arguments.access, &arguments.login, context).await?),
    };
    let (address, choice, values) = (arguments.registry.clone(), arguments.patterns.choice(), arguments.chart.values());
    let (chart_registry, registry_of_charts) = (arguments.chart_registry(), arguments.chart_registry());
    let work = move |events: &Events| {
        let charts = Charts::new(arguments.access.options(), None, events);
        let search =
            Search { paths: &arguments.paths, values: &values, charts: &charts, left_out: &LeftOut::default(), events };
        let reading = search.as_written()?;
        let pinned_ones = Choice { only: Vec::new(), exclude: arguments.no_pin };
        let plan = Plan {
            address: &address,
            charts: &chart_registry,
            naming: Naming::of(arguments.strip_host, arguments.flatten),
            pins: pinned.as_ref().map(Held::of),
            is_pinned: &|name| pinned_ones.takes(name),
            is_for_a_seed: address.as_str() == registry_address(DEFAULT_PORT),
            is_wanted: &|name| choice.takes(name),
        };
        Ok((manifests::rewrite(&reading.searched, &plan, events)?, List::of(&reading, plan.is_wanted)))
    };
    let (rewritten, list) = context.blocking(work).await?;
    list.doubts("left unchanged").into_iter().for_each(|doubts| context.events.warning(doubts.to_string()));
    if !list.gaps.unread.is_empty() {
        let problem = Problem::new("a controller renders these, so their other images keep their original names:");
        let problem = problem
            .details(list.gaps.unread.iter().map(|own| own.name.clone()))
            .hint("`up --mirror` makes those names work");
        context.events.warning(problem.to_string());
    }
    if !rewritten.chart_sources.is_empty() {
        let ChartRegistry { address, pull_secret } = registry_of_charts;
        let note = Problem::new(format!("These now fetch their charts from {address}:"))
            .details(rewritten.chart_sources.clone());
        let hint = pull_secret
            .map(|own| format!("Flux needs a copy of the Secret {own} in their namespace, and Argo CD its password"));
        context.events.note(hint.into_iter().fold(note, Problem::hint).to_string());
    }
    if !context.terminal.is_json() {
        return context.terminal.raw(&rewritten.bytes);
    }
    let images = Vec::from_iter(rewritten.names.iter().map(|(name, pull)| json!({"name": name, "pull": pull})));
    let (registry, text) = (arguments.registry.as_str(), encoding_rs::UTF_8.decode(&rewritten.bytes).0);
    let json = json!({"registry": registry, "manifests": text, "images": images, "doubtful": list.doubtful});
    context.terminal.result(&json, "")
}

/// Does the rest of `inspect --covers`. `json` and `table` are those of `inspect`.
pub async fn coverage(
    arguments: &cli::Inspect,
    images: Images,
    mut json: Value,
    table: &str,
    context: &Context<'_>,
) -> Result<()> {
    let (paths, sources) = (arguments.covers.clone(), arguments.sources.clone());
    let search = move |events: &Events| {
        let charts = Charts::new(sources.access.options(), Some(&images), events);
        let search = Search {
            paths: &paths,
            values: &sources.chart.values(),
            charts: &charts,
            left_out: &LeftOut::default(),
            events,
        };
        let list = needs::list(&search, &sources.patterns.choice())?;
        Ok((list, images))
    };
    let ((list, images), platforms) =
        (context.blocking(search).await?, PlatformFilter(arguments.sources.platform.clone()));
    context.terminal.finish();
    let (missing, needed) = (Held::of(&images).missing(&list, &platforms), count(list.images.len(), "image"));
    json["covers"] = json!({"needed": list.images.len(), "missing": missing, "doubtful": list.doubtful, "unread": list.gaps.unread, "network": list.gaps.network});
    let gaps = needs::gaps(&list).into_iter().chain(needs::url_layers(&list, &images, &platforms));
    let mut problems = needs::unwaived(gaps, &arguments.sources.waive, &context.events);
    if missing.is_empty() && problems.is_empty() {
        context.terminal.result(&json, table)?;
        context.events.note(format!("The manifests need {needed}, and none is missing"));
        return Ok(());
    }
    context.terminal.result(&json, &String::from_iter(missing.iter().map(|image| format!("{}\n", image.name))))?;
    let lines =
        missing.iter().filter_map(|image| Some(format!("{} ({}): {}", image.name, image.found.first()?, image.reason)));
    let lack = Problem::new(format!("the sources lack {} of the {needed} that the manifests need:", missing.len()))
        .details(lines)
        .hint("standard output lists them, for `ociseed pack --images FILE` on the connected side");
    problems.extend((!missing.is_empty()).then_some(lack));
    Ok(refuse_for(problems)?)
}
