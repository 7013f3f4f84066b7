//! Kubernetes manifests: which images they need, and the same manifests for another registry.
//!
//! `search` has `reader` read or render the PATHs, and `walk` follows their `gitops` objects. `find` searches each text's `yaml`. From
//! that, `list` makes the list of images, `cover` holds the list against sources, and `rewrite` changes the names.
//! Start with [`Search`].

mod chart_sources;
mod charts;
mod cover;
mod find;
mod gitops;
mod input;
mod kustomize;
mod limits;
mod list;
mod memo;
mod name;
pub mod operators;
pub mod parallel;
mod pinning;
mod programs;
mod reader;
mod rewrite;
mod search;
mod searched;
#[cfg(test)]
mod tests;
mod walk;
pub mod yaml;

pub use chart_sources::{ChartRegistry, what_to_add};
pub use charts::{ChartPin, Charts, Fetched, Remote, Values, package};
pub use cover::{Held, Missing};
pub use gitops::ChartUse;
pub use input::{is_chart, is_url};
pub use list::List;
pub use pinning::{Pinning, list_in};
pub use programs::private_folder;
pub use rewrite::{Address, Plan, as_one_text, rewrite};
pub use search::Search;
pub use searched::Searched;

use find::{Finding, Mention};
use ociseed_base::Problem;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::sync::Arc;

/// All in `text` that is or may be the name of an image. `None` if it is not YAML.
pub fn possible_images(text: &str) -> Option<BTreeSet<String>> {
    let name = |mention: Mention| match mention.finding {
        Finding::Image(name, _) | Finding::HostAndPath(name, _) => name.to_string(),
        Finding::Doubt(text) => text,
    };
    Some(find::search(text, |_| false).ok()?.mentions.into_iter().map(name).collect())
}

/// For a chart that is carried without its images: what else it would need at the site. `arguments` are the user's for helm.
pub fn without_images(label: &str, archive: &[u8], arguments: &[OsString]) -> anyhow::Result<List> {
    let mut list = List::default();
    let chart = charts::ChartFiles::of_archive(archive)?;
    if let Some(dependency) = charts::to_download(&chart).first() {
        anyhow::bail!("its archive lacks the dependency {}, so helm would refuse it", dependency.name);
    }
    let downloads = charts::schema::downloads(&chart);
    if !arguments.contains(&charts::schema::SKIP_FLAG.into()) {
        list.gaps.extend(label, downloads.into_iter().map(list::Gap::Network));
    }
    Ok(list)
}

/// An empty pipe, or a list of names, must not pass for manifests that need nothing.
pub fn require_objects(all: &[Arc<Searched>]) -> Result<(), Problem> {
    let Some(first) = all.first().filter(|_| !all.iter().any(|searched| searched.has_objects)) else { return Ok(()) };
    let problem = Problem::new(format!("{}: it holds no Kubernetes object", first.input.label));
    Err(if first.input.text.trim().is_empty() {
        problem
    } else {
        problem.hint("a list of names goes to --images FILE")
    })
}
