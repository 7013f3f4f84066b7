//! The images that manifests need and the strings that may be images, each with where it was found.

use super::find::{Finding, Mention};
use super::name::Name;
use super::search::Reading;
use ociseed_base::{Problem, count};
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Platform;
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
    /// Those for which a declaration wants it.
    #[serde(skip)]
    pub platforms: Vec<Platform>,
    /// What a declaration's lock has for it.
    #[serde(skip)]
    pub locked: Option<Digest>,
}

impl Needed {
    fn new(parsed: Name, found: Vec<Location>) -> Self {
        Self { name: parsed.to_string(), parsed, found, platforms: Vec::new(), locked: None }
    }
}

#[derive(Serialize)]
pub struct Doubtful {
    pub text: String,
    pub found: Vec<Location>,
}

/// Why a stick that has all the listed images may still fail at the site.
#[derive(Clone)]
pub enum Gap {
    /// More images may be needed.
    Unread(String),
    /// Something there would reach for the network.
    Network(String),
}

impl Gap {
    pub fn unread(problem: &Problem) -> Self {
        Self::Unread(problem.in_one_line())
    }
}

/// Its JSON form is public.
#[derive(Clone, Default, Serialize)]
pub struct Gaps {
    pub unread: BTreeSet<Cause>,
    pub network: BTreeSet<Cause>,
}

impl Gaps {
    /// `name` is that of the object or the file which has them.
    pub fn extend(&mut self, name: &str, gaps: impl IntoIterator<Item = Gap>) {
        for gap in gaps {
            let (causes, reason) = match gap {
                Gap::Unread(reason) => (&mut self.unread, reason),
                Gap::Network(reason) => (&mut self.network, reason),
            };
            let reason = reason.strip_prefix(&format!("{name}: ")).unwrap_or(&reason).into();
            causes.insert(Cause { name: name.into(), reason });
        }
    }

    pub fn unread_problem(&self) -> Option<Problem> {
        problem_of("the manifests install more than could be read, so images may be missing:", &self.unread)
    }

    pub fn network_problem(&self) -> Option<Problem> {
        problem_of("at the site, these would reach for the network:", &self.network)
    }
}

fn problem_of(heading: &str, causes: &BTreeSet<Cause>) -> Option<Problem> {
    let lines = causes.iter().map(|Cause { name, reason }| format!("{name}: {reason}"));
    if causes.is_empty() { None } else { Some(Problem::new(heading).details(lines)) }
}

/// Its JSON form is public.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Cause {
    /// Such as `HelmRelease shop/web`, or a file.
    pub name: String,
    pub reason: String,
}

/// All are sorted. Its JSON form is public.
#[derive(Default, Serialize)]
pub struct List {
    pub images: Vec<Needed>,
    pub doubtful: Vec<Doubtful>,
    #[serde(flatten)]
    pub gaps: Gaps,
}

impl List {
    pub fn of(reading: &Reading, is_wanted: impl Fn(&ImageName) -> bool) -> Self {
        let counts =
            |mention: &&Mention| mention.object.as_deref().is_none_or(|object| !reading.settled.contains(object));
        let mentions = || {
            reading
                .searched
                .iter()
                .flat_map(|searched| searched.mentions.iter().filter(counts).map(move |mention| (searched, mention)))
        };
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
            images: images.into_values().map(|(parsed, found)| Needed::new(parsed.clone(), found)).collect(),
            doubtful: doubtful.into_iter().map(|(text, found)| Doubtful { text, found }).collect(),
            gaps: reading.gaps.clone(),
        }
    }

    /// Of one entry of a declaration's `images`.
    pub fn of_declared(reference: &str, file: &str, line: usize) -> Self {
        let reason = "the declaration names it".into();
        let found = vec![Location { file: file.into(), line, template: None, object: None, reason }];
        Self {
            images: Name::parse(reference).map(|name| Needed::new(name, found)).into_iter().collect(),
            ..Self::default()
        }
    }

    /// For a file that was only a scratch copy of something.
    pub fn rename_file(&mut self, old: &str, new: &str) {
        let of_images = self.images.iter_mut().flat_map(|image| &mut image.found);
        for location in of_images.chain(self.doubtful.iter_mut().flat_map(|doubt| &mut doubt.found)) {
            location.file = location.file.replace(old, new);
        }
        for causes in [&mut self.gaps.unread, &mut self.gaps.network] {
            let renamed = causes.iter().map(|cause| Cause { name: cause.name.replace(old, new), ..cause.clone() });
            *causes = renamed.collect();
        }
    }

    /// Takes in all that `other` has.
    pub fn absorb(&mut self, other: Self) {
        for image in other.images {
            match self.images.binary_search_by(|known| known.name.cmp(&image.name)) {
                Ok(position) => {
                    let known = &mut self.images[position];
                    known.found.extend(image.found);
                    known.platforms.extend(image.platforms);
                    known.locked = known.locked.take().or(image.locked);
                }
                Err(position) => self.images.insert(position, image),
            }
        }
        for doubt in other.doubtful {
            match self.doubtful.binary_search_by(|known| known.text.cmp(&doubt.text)) {
                Ok(position) => self.doubtful[position].found.extend(doubt.found),
                Err(position) => self.doubtful.insert(position, doubt),
            }
        }
        self.gaps.unread.extend(other.gaps.unread);
        self.gaps.network.extend(other.gaps.network);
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
