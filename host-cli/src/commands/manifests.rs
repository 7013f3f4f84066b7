//! The commands that list what Kubernetes manifests need: `images` and `inspect --covers`.

use super::{Context, needs};
use crate::cli::{self, Waiver};
use anyhow::{Result, ensure};
use ociseed_base::{Events, Problem, WrongCall, count, refuse_for};
use ociseed_declaration as declaration;
use ociseed_declaration::{Locking, Needs, Resolver};
use ociseed_images::Images;
use ociseed_images::artifacts::LeftOut;
use ociseed_images::platform::PlatformFilter;
use ociseed_images::remote::Options;
use ociseed_images::sources::Choice;
use ociseed_manifests::{Charts, Held, Missing, Search, Values};
use serde_json::{Value, json};
use std::path::PathBuf;

/// What both commands are given.
struct Request {
    paths: Vec<PathBuf>,
    values: Values,
    options: Options,
    choice: Choice,
}

impl Request {
    /// Blocks. With `sources`, it uses no network.
    fn needs(&self, sources: Option<&Images>, events: &Events) -> Result<Needs> {
        let Self { values, options, choice, .. } = self;
        let (declarations, paths) = declaration::among(&self.paths);
        let mut all = Needs::default();
        let left_out = &LeftOut::default();
        if paths.is_empty() {
            ensure!(
                !values.has_settings(),
                WrongCall("the values for a declaration's charts are written in it".into())
            );
        } else {
            let charts = &Charts::new(options.clone(), sources, events);
            all.list = needs::list(&Search { paths: &paths, values, charts, left_out, events }, choice)?;
            for chart in charts.missing_from_the_sources() {
                events.warning(format!("the sources lack the chart {chart}, so the site must get it by another way"));
            }
        }

        let resolver = Resolver {
            options,
            locking: &Locking::default(),
            platforms: &[],
            choice,
            helm_arguments: &values.arguments,
            left_out,
            search: &|search| needs::list(search, choice),
            events,
        };
        for path in declarations {
            let declared = declaration::needs(&path, &resolver, sources)?;
            all.list.absorb(declared.list);
            all.missing.extend(declared.missing);
            all.has_charts_or_files |= declared.has_charts_or_files;
        }
        Ok(all)
    }
}

fn gaps_of(needs: &Needs) -> Vec<needs::Gap> {
    let mut gaps = needs::gaps(&needs.list);
    gaps.retain(|(waiver, _)| *waiver != Waiver::NoImages || !needs.has_charts_or_files);
    gaps
}

pub async fn images(arguments: cli::ImagesOf, context: &Context<'_>) -> Result<()> {
    let request = Request {
        values: arguments.chart.values(),
        options: arguments.access.options(),
        choice: arguments.patterns.choice(),
        paths: arguments.paths,
    };
    let needs = context.blocking(move |events| request.needs(None, events)).await?;
    for (_, problem) in gaps_of(&needs) {
        context.events.warning(problem.to_string());
    }
    let names: String = needs.list.images.iter().map(|image| format!("{}\n", image.name)).collect();
    context.terminal.result(&json!(needs.list), &names)
}

/// Does the rest of `inspect --covers`. `json` and `table` are those of `inspect`.
pub async fn coverage(
    arguments: &cli::Inspect,
    images: Images,
    mut json: Value,
    table: &str,
    context: &Context<'_>,
) -> Result<()> {
    let flags = &arguments.sources;
    let request = Request {
        paths: arguments.covers.clone(),
        values: flags.chart.values(),
        options: flags.access.options(),
        choice: flags.patterns.choice(),
    };
    let (needs, images) = context.blocking(move |events| Ok((request.needs(Some(&images), events)?, images))).await?;
    context.terminal.finish();

    let list = &needs.list;
    let platforms = PlatformFilter(flags.platform.clone());
    let missing_images = Held::of(&images).missing(list, &platforms);
    let missing_others: Vec<Missing> =
        needs.missing.iter().map(|(name, reason)| Missing { name, reason: reason.clone(), found: &[] }).collect();
    json["covers"] = json!({
        "needed": list.images.len(),
        "missing": missing_images.iter().chain(&missing_others).collect::<Vec<_>>(),
        "doubtful": list.doubtful,
        "unread": list.gaps.unread,
        "network": list.gaps.network,
    });

    let needed = count(list.images.len(), "image");
    let gaps = gaps_of(&needs).into_iter().chain(needs::url_layers(list, &images, &platforms));
    let mut problems = needs::unwaived(gaps, &flags.waive, &context.events);
    if !missing_others.is_empty() {
        let problem = Problem::new("the sources lack these charts and files of the declaration:");
        problems
            .push(problem.details(missing_others.iter().map(Missing::to_string)).hint("pack the declaration again"));
    }
    if !missing_images.is_empty() {
        problems.push(
            Problem::new(format!("the sources lack {} of the {needed} that the manifests need:", missing_images.len()))
                .details(missing_images.iter().map(Missing::to_string))
                .hint("standard output lists them, for `ociseed pack --images FILE` on the connected side"),
        );
    }
    if problems.is_empty() {
        context.terminal.result(&json, table)?;
        context.events.note(format!("The manifests need {needed}, and none is missing"));
        return Ok(());
    }
    let names: String = missing_images.iter().map(|image| format!("{}\n", image.name)).collect();
    context.terminal.result(&json, &names)?;
    Ok(refuse_for(problems)?)
}
