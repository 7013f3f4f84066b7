//! What manifests need, for `images`, `--manifests` and `--covers`, and what keeps that from being certain.

use crate::cli::Waiver;
use crate::events::Events;
use crate::images::Images;
use crate::images::platform::PlatformFilter;
use crate::manifests::{self, Charts, Held, List, Reading, Values, operators};
use crate::problem::Problem;
use crate::sources::Choice;
use anyhow::Result;
use clap::ValueEnum;
use std::path::PathBuf;

/// A reason not to report success, with the flag's value that waives it.
pub type Gap = (Waiver, Problem);

/// Blocks, and the doubts go to standard error.
pub fn list(paths: &[PathBuf], values: &Values, charts: &Charts, choice: &Choice, events: &Events) -> Result<List> {
    let Reading { searched, unread } = manifests::search(paths, values, charts, events)?;
    manifests::require_objects(&searched)?;
    let list = List { unread, ..List::of(&searched, |name| choice.takes(name)) };
    if let Some(doubts) = list.doubts("left out") {
        events.warning(doubts.hint("`pack` takes an image of these as docker://NAME, beside --manifests").to_string());
    }
    operators::note(&searched).into_iter().for_each(|note| events.note(note));
    Ok(list)
}

pub fn gaps(list: &List) -> Vec<Gap> {
    let empty = list.images.is_empty().then(|| (Waiver::NoImages, Problem::new("the manifests name no image")));
    list.unread_problem().map(|own| (Waiver::Unread, own)).into_iter().chain(empty).collect()
}

pub fn url_layers(list: &List, images: &Images, platforms: &PlatformFilter) -> Option<Gap> {
    let lines = Held::of(images).with_url_layers(list, platforms);
    (!lines.is_empty()).then(|| (Waiver::UrlLayers, url_problem(lines)))
}

/// For any images, whether or not manifests name them.
pub fn warn_of_url_layers(images: &Images, events: &Events) {
    let url =
        |image: &crate::images::Image| images.content.url_layer(&image.descriptor.digest, &PlatformFilter::default());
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
