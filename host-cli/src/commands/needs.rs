//! What manifests need, for `images`, `--manifests` and `--covers`, and what keeps that from being certain.

use crate::cli::Waiver;
use anyhow::Result;
use clap::ValueEnum;
use ociseed_base::{Events, Problem};
use ociseed_images::Images;
use ociseed_images::platform::PlatformFilter;
use ociseed_images::sources::Choice;
use ociseed_manifests as manifests;
use ociseed_manifests::{Held, List, Search, operators};

/// A reason not to report success, with the flag's value that waives it.
pub type Gap = (Waiver, Problem);

/// Blocks, and the doubts go to standard error.
pub fn list(search: &Search, choice: &Choice) -> Result<List> {
    let reading = search.follow_everything()?;
    manifests::require_objects(&reading.searched)?;
    let list = List::of(&reading, |name| choice.takes(name));
    if let Some(doubts) = list.doubts("left out") {
        search
            .events
            .warning(doubts.hint("`pack` takes an image of these as docker://NAME, beside --manifests").to_string());
    }
    if let Some(note) = operators::note(&reading.searched) {
        search.events.note(note);
    }
    Ok(list)
}

pub fn gaps(list: &List) -> Vec<Gap> {
    let mut gaps = Vec::new();
    gaps.extend(list.gaps.unread_problem().map(|problem| (Waiver::Unread, problem)));
    gaps.extend(list.gaps.network_problem().map(|problem| (Waiver::Network, problem)));
    if list.images.is_empty() {
        gaps.push((Waiver::NoImages, Problem::new("the manifests name no image")));
    }
    gaps
}

pub fn url_layers(list: &List, images: &Images, platforms: &PlatformFilter) -> Option<Gap> {
    let problem = url_problem(Held::of(images).with_url_layers(list, platforms))?;
    Some((Waiver::UrlLayers, problem))
}

/// For any images, whether or not manifests name them.
pub fn warn_of_url_layers(images: &Images, events: &Events) {
    let mut lines = Vec::new();
    for image in &images.named {
        if let Some(url) = images.content.url_layer(&image.descriptor.digest, &PlatformFilter::default()) {
            lines.push(format!("{}: {url}", image.name));
        }
    }
    if let Some(problem) = url_problem(lines) {
        events.warning(problem.to_string());
    }
}

fn url_problem(lines: Vec<String>) -> Option<Problem> {
    let message = "a layer of these images is not carried, and a node would fetch it from its URL:";
    Problem::new(message).details(lines).if_it_has_details()
}

/// The gaps that are `waived` become warnings.
pub fn unwaived(gaps: impl IntoIterator<Item = Gap>, waived: &[Waiver], events: &Events) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (waiver, problem) in gaps {
        if waived.contains(&waiver) {
            events.warning(problem.to_string());
        } else {
            let value = waiver.to_possible_value().unwrap_or_default();
            problems.push(problem.hint(format!("--waive {} goes on all the same", value.get_name())));
        }
    }
    problems
}
