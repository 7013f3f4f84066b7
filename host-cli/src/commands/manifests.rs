//! The commands that read Kubernetes manifests: `images`, `rewrite` and `inspect --covers`.

use super::output::image_table;
use super::{Context, open};
use crate::cli;
use crate::events::Events;
use crate::images::Images;
use crate::images::platform::PlatformFilter;
use crate::manifests::{self, Held, List, Plan};
use crate::problem::{Problem, count};
use anyhow::{Result, bail};
use serde_json::{Value, json};

pub async fn images(arguments: cli::ImagesOf, context: &Context<'_>) -> Result<()> {
    let (choice, values) = (arguments.patterns.choice(), arguments.chart.values());
    let list = context.blocking(move |events| open::image_list(&arguments.paths, &values, &choice, events)).await?;
    context.terminal.result(&json!(list), &String::from_iter(list.images.iter().map(|own| format!("{}\n", own.name))))
}

pub async fn rewrite(arguments: cli::Rewrite, context: &Context<'_>) -> Result<()> {
    let pinned = match arguments.pin.is_empty() {
        true => None,
        false => Some(open::unchanged(&arguments.pin, &arguments.access, &arguments.login, context).await?),
    };
    let (address, choice, values) = (arguments.registry.clone(), arguments.patterns.choice(), arguments.chart.values());
    let work = move |events: &Events| {
        let searched = manifests::search(&arguments.paths, &values, events)?;
        let plan =
            Plan { address: &address, pins: pinned.as_ref().map(Held::of), is_wanted: &|name| choice.takes(name) };
        Ok((manifests::rewrite(&searched, &plan, events)?, List::of(&searched, plan.is_wanted)))
    };
    let (rewritten, list) = context.blocking(work).await?;
    list.doubts("left unchanged").into_iter().for_each(|doubts| context.events.warning(doubts.to_string()));
    if !context.terminal.is_json() {
        return context.terminal.raw(&rewritten.bytes);
    }
    let images = Vec::from_iter(rewritten.names.iter().map(|(name, pull)| json!({"name": name, "pull": pull})));
    let (registry, text) = (arguments.registry.as_str(), encoding_rs::UTF_8.decode(&rewritten.bytes).0);
    let json = json!({"registry": registry, "manifests": text, "images": images, "doubtful": list.doubtful});
    context.terminal.result(&json, "")
}

/// Prints the result of `inspect --covers`. `json` is that of `inspect`.
pub fn coverage(
    list: &List,
    images: &Images,
    platforms: &PlatformFilter,
    mut json: Value,
    context: &Context<'_>,
) -> Result<()> {
    let (missing, needed) = (Held::of(images).missing(list, platforms), count(list.images.len(), "image"));
    json["covers"] = json!({"needed": list.images.len(), "missing": missing, "doubtful": list.doubtful});
    if missing.is_empty() {
        context.terminal.result(&json, &image_table(&images.summaries()))?;
        context.events.note(format!("The manifests need {needed}, and none is missing"));
        return Ok(());
    }
    context.terminal.result(&json, &String::from_iter(missing.iter().map(|image| format!("{}\n", image.name))))?;
    let lines =
        missing.iter().filter_map(|image| Some(format!("{} ({}): {}", image.name, image.found.first()?, image.reason)));
    let problem = Problem::new(format!("the sources lack {} of the {needed} that the manifests need:", missing.len()));
    bail!(
        problem
            .details(lines)
            .hint("standard output lists them, for `ociseed pack --images FILE` on the connected side")
    )
}
