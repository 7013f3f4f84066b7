//! The images that manifests need and the strings that may be images, each with where it was found.

use super::Searched;
use super::find::{Finding, Mention};
use super::name::Name;
use crate::problem::{Problem, count};
use ociseed_registry::name::{DOCKER_HUB, ImageName};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// Its JSON form is public.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Location {
    pub file: String,
    /// Of the rendered text, for a chart or a kustomization.
    pub line: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    pub object: Option<String>,
    pub reason: String,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.template {
            Some(template) => f.write_str(template)?,
            None => write!(f, "{}:{}", self.file, self.line)?,
        }
        self.object.iter().try_for_each(|object| write!(f, ", {object}"))
    }
}

#[derive(Serialize)]
pub struct Needed {
    #[serde(skip)]
    pub parsed: Name,
    pub name: String,
    pub found: Vec<Location>,
}

#[derive(Serialize)]
pub struct Doubtful {
    pub text: String,
    pub found: Vec<Location>,
}

/// A chart or a path that the manifests install, and whose images are not known. Its JSON form is public.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Unread {
    /// Such as `HelmRelease shop/web`, or a file.
    pub name: String,
    pub reason: String,
}

/// All are sorted. Its JSON form is public.
#[derive(Serialize)]
pub struct List {
    pub images: Vec<Needed>,
    pub doubtful: Vec<Doubtful>,
    pub unread: Vec<Unread>,
}

impl List {
    pub fn of(all: &[Searched], is_wanted: impl Fn(&ImageName) -> bool) -> Self {
        let mentions = || all.iter().flat_map(|searched| searched.mentions.iter().map(move |own| (searched, own)));
        let host_of = |mention: &Mention| match &mention.finding {
            Finding::Image(name, _) => name.repository.host().map(String::from),
            _ => None,
        };
        let hosts =
            BTreeSet::from_iter(mentions().filter_map(|(_, mention)| host_of(mention)).chain([DOCKER_HUB.into()]));
        let (mut images, mut doubtful) = (BTreeMap::new(), BTreeMap::new());
        for (searched, mention) in mentions() {
            let found: &mut Vec<Location> = match &mention.finding {
                Finding::Image(name, _) if !is_wanted(&name.in_payload()) => continue,
                Finding::Image(name, _) => &mut images.entry(name.to_string()).or_insert((name, Vec::new())).1,
                Finding::HostAndPath(name, _) if !hosts.contains(name.repository.host().unwrap_or_default()) => {
                    continue;
                }
                Finding::HostAndPath(_, text) | Finding::Doubt(text) => doubtful.entry(text.clone()).or_default(),
            };
            // The aliases of an anchor all lead to one line.
            let location = searched.locate(mention);
            found.extend((found.last() != Some(&location)).then_some(location));
        }
        Self {
            images: images
                .into_iter()
                .map(|(name, (parsed, found))| Needed { parsed: parsed.clone(), name, found })
                .collect(),
            doubtful: doubtful.into_iter().map(|(text, found)| Doubtful { text, found }).collect(),
            unread: Vec::new(),
        }
    }

    pub fn unread_problem(&self) -> Option<Problem> {
        let lines = self.unread.iter().map(|Unread { name, reason }| format!("{name}: {reason}"));
        let problem =
            Problem::new("the manifests install more than could be read, so images may be missing:").details(lines);
        (!self.unread.is_empty()).then_some(problem)
    }

    /// For standard error. `outcome` says what becomes of them.
    pub fn doubts(&self, outcome: &str) -> Option<Problem> {
        let lines = self.doubtful.iter().filter_map(|Doubtful { text, found }| {
            let (first, others) = found.split_first()?;
            let more = if others.is_empty() { String::new() } else { format!(", and {} more", others.len()) };
            Some(format!("{text:.200} ({first}{more}): {}", first.reason))
        });
        let heading = format!("{} that may name an image, and {outcome}:", count(self.doubtful.len(), "string"));
        (!self.doubtful.is_empty()).then(|| Problem::new(heading).details(lines))
    }
}
