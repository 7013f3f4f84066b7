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
    let lines = Held::of(images).with_url_layers(list, platforms);
    (!lines.is_empty()).then(|| (Waiver::UrlLayers, url_problem(lines)))
}

/// For any images, whether or not manifests name them.
pub fn warn_of_url_layers(images: &Images, events: &Events) {
    let url =
        |image: &ociseed_images::Image| images.content.url_layer(&image.descriptor.digest, &PlatformFilter::default());
    let lines =
        Vec::from_iter(images.named.iter().filter_map(|image| Some(format!("{}: {}", image.name, url(image)?))));
    (!lines.is_empty()).then(|| events.warning(url_problem(lines).to_string()));
}

fn url_problem(lines: Vec<String>) -> Problem {
    Problem::new("a layer of these images is not carried, and a node would fetch it from its URL:").details(lines)
}

/// Those that are `waived` become warnings.
pub fn unwaived(gaps: impl IntoIterator<Item = Gap>, waived: &[Waiver], events: &Events) -> Vec<Problem> {
    let stays = |(waiver, problem): Gap| {
        if waived.contains(&waiver) {
            events.warning(problem.to_string());
            return None;
        }
        Some(problem.hint(format!("--waive {} goes on all the same", waiver.to_possible_value()?.get_name())))
    };
    gaps.into_iter().filter_map(stays).collect()
}
