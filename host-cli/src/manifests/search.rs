//! Searches the PATHs, and all that their GitOps objects install.

use super::charts::{Charts, Values};
use super::gitops::{self, Follower, Objects, Repository, Target, label_of};
use super::input::{self, Kind, Part};
use super::list::Unread;
use super::reader::{Reader, names_of};
use super::{Searched, kustomizations, yaml};
use crate::events::Events;
use crate::problem::{Problem, refuse_for};
use anyhow::Result;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Objects that install more than this are most likely making each other without end.
const MOST_FOLLOWED: usize = 5000;

pub struct Reading {
    pub searched: Vec<Searched>,
    pub unread: Vec<Unread>,
}

/// A part of a PATH, as it reads by itself.
struct Given<'a> {
    part: Part,
    repository: &'a Repository,
    outcome: Result<Searched, Problem>,
}

/// For `rewrite`. What its objects install is not in its text, and so is given as unread.
pub fn as_written(paths: &[PathBuf], values: &Values, charts: &Charts, events: &Events) -> Result<Reading> {
    let (reader, repositories) = (Reader::new(values, charts, events), repositories(paths));
    let given = read_given(paths, values, &reader, &repositories, events)?;
    reader.check_values()?;
    let mut unread = Vec::new();
    for Given { repository, outcome, .. } in &given {
        let installs = |object: &&Value| gitops::targets(object, &Objects::default(), repository).is_some();
        let objects = outcome.iter().flat_map(|own| &own.objects).filter(installs);
        unread.extend(objects.map(|own| Unread { name: label_of(own), reason: "a controller renders it".into() }));
    }
    Ok(Reading { searched: all_or_none(given)?, unread })
}

/// Blocks. It reports all files that cannot be read at once.
pub fn search(paths: &[PathBuf], values: &Values, charts: &Charts, events: &Events) -> Result<Reading> {
    let (reader, repositories) = (Reader::new(values, charts, events), repositories(paths));
    let given = read_given(paths, values, &reader, &repositories, events)?;
    let Some(claimed) = claims(&given, &reader, events) else {
        reader.check_values()?;
        return Ok(Reading { searched: all_or_none(given)?, unread: Vec::new() });
    };
    // A base is deployed only as its overlays change it, and a claimed part only as its controller does.
    let folders = given.iter().filter(|own| own.part.kind == Kind::Kustomization);
    let bases = BTreeSet::from_iter(folders.flat_map(|own| kustomizations::bases_of(&own.part.path)));
    let (mut later, first): (Vec<_>, Vec<_>) = given
        .into_iter()
        .filter(|own| !bases.contains(&own.part.identity()))
        .partition(|own| claimed.contains(&own.part.identity()));
    let mut walk = Walk { reader: &reader, events, texts: Vec::new(), state: State::default() };
    first.into_iter().for_each(|own| walk.take(own));
    walk.follow_all();
    // The object that claimed one of these may have been changed by another.
    later.retain(|own| !walk.state.taken_in.contains(&own.part.identity()));
    later.into_iter().for_each(|own| walk.take(own));
    walk.follow_all();
    reader.check_values()?;

    let State { followed, unread, .. } = walk.state;
    let mut searched = Vec::from_iter(walk.texts.into_iter().map(|(own, _)| own));
    // What was rendered from an object is the truth, and its values are only fragments of that.
    let is_settled = |label: &str| followed.contains(label) && unread.iter().all(|own| own.name != label);
    searched
        .iter_mut()
        .for_each(|own| own.mentions.retain(|mention| !mention.object.as_deref().is_some_and(is_settled)));
    Ok(Reading { searched, unread: unread.into_iter().collect() })
}

fn repositories(paths: &[PathBuf]) -> BTreeMap<&Path, Repository> {
    paths.iter().map(|path| (path.as_path(), Repository::around(path))).collect()
}

fn read_given<'a>(
    paths: &[PathBuf],
    values: &Values,
    reader: &Reader,
    repositories: &'a BTreeMap<&Path, Repository>,
    events: &Events,
) -> Result<Vec<Given<'a>>> {
    let parts = input::parts(paths, events)?;
    let charts = parts.iter().filter(|(part, _)| part.kind == Kind::Chart);
    values.check_unscoped(&Vec::from_iter(charts.map(|(part, _)| names_of(part)[0].clone())))?;
    let read = |(part, path): (Part, &Path)| {
        let outcome = reader.read(&part, true).map_err(Problem::from).and_then(Searched::of);
        Some(Given { repository: repositories.iter().find(|(own, _)| **own == path)?.1, part, outcome })
    };
    Ok(parts.into_iter().filter_map(read).collect())
}

fn all_or_none(given: Vec<Given>) -> Result<Vec<Searched>, Problem> {
    refuse_for(given.iter().filter_map(|own| own.outcome.as_ref().err().cloned()).collect())?;
    Ok(given.into_iter().flat_map(|own| own.outcome).collect())
}

/// The parts that some object takes in, but for the one that it is in itself. `None` if no object installs anything.
fn claims(given: &[Given], reader: &Reader, events: &Events) -> Option<BTreeSet<PathBuf>> {
    let (mut objects, mut claimed) = (Objects::default(), None);
    let all = || {
        given.iter().enumerate().flat_map(|(number, own)| {
            own.outcome.iter().flat_map(|text| &text.objects).map(move |object| (number, own, object))
        })
    };
    all().for_each(|(number, _, object)| objects.add(number, object));
    for (number, Given { part, repository, .. }, object) in all() {
        objects.near = number;
        let Some(targets) = gitops::targets(object, &objects, repository) else { continue };
        let (follower, own) = (Follower { reader, repository, events }, part.identity());
        let paths = targets.iter().flatten().flat_map(|target| follower.claims(target));
        claimed.get_or_insert_with(BTreeSet::new).extend(paths.filter(|path| *path != own));
    }
    claimed
}

struct Walk<'a> {
    reader: &'a Reader<'a>,
    events: &'a Events,
    texts: Vec<(Searched, &'a Repository)>,
    state: State,
}

#[derive(Default)]
struct State {
    objects: Objects,
    /// The objects that have not been looked at yet, each with the number of its text.
    waiting: Vec<(usize, Value)>,
    /// Each object and each text is taken once.
    seen: BTreeSet<String>,
    taken_in: BTreeSet<PathBuf>,
    /// The objects that have been rendered, and those that their values are from.
    followed: BTreeSet<String>,
    unread: BTreeSet<Unread>,
}

impl<'a> Walk<'a> {
    fn take(&mut self, Given { part, repository, outcome }: Given<'a>) {
        match outcome {
            // A repository also has settings for other tools.
            Ok(searched) if searched.objects.is_empty() => {}
            Ok(searched) => self.add(searched, repository),
            Err(problem) => drop(self.state.unread.insert(Unread { name: part.label(), reason: one_line(&problem) })),
        }
    }

    fn add(&mut self, searched: Searched, repository: &'a Repository) {
        if self.state.seen.insert(ociseed_registry::digest::Digest::of(&searched.input.bytes).to_string()) {
            for object in searched.objects.iter().filter(|own| own["kind"].as_str().is_some_and(gitops::is_of_interest))
            {
                self.state.objects.add(self.texts.len(), object);
                self.state.waiting.extend((!object["spec"].is_null()).then(|| (self.texts.len(), object.clone())));
            }
            self.texts.push((searched, repository));
        }
    }

    /// Releases come last, since their repositories and values may be in any folder.
    fn follow_all(&mut self) {
        let is_release = |object: &Value| object["kind"] == "HelmRelease" || object["kind"] == "HelmChart";
        while !self.state.waiting.is_empty() {
            let next = self.state.waiting.iter().position(|(_, object)| !is_release(object)).unwrap_or(0);
            let (number, object) = self.state.waiting.remove(next);
            let (label, repository) = (label_of(&object), self.texts[number].1);
            self.state.objects.near = number;
            let Some(targets) = gitops::targets(&object, &self.state.objects, repository) else { continue };
            // Two clusters may give one release other values by a ConfigMap of the same name.
            let identity =
                if object["spec"]["valuesFrom"].is_null() { object.to_string() } else { format!("{number} {object}") };
            if !self.state.seen.insert(identity) {
                continue;
            }
            let targets = targets.and_then(|all| match self.state.seen.len() < MOST_FOLLOWED {
                true => Ok(all),
                false => Err(format!("it is past the limit of {MOST_FOLLOWED} texts and objects")),
            });
            let name = yaml::text(&object["metadata"]["name"]);
            let follow =
                |target: &Target| self.follow(target, &label, &name, repository).err().map(|own| one_line(&own));
            let reasons = targets.map_or_else(|why| vec![why], |all| all.iter().filter_map(follow).collect());
            self.state.unread.extend(reasons.into_iter().map(|reason| Unread { name: label.clone(), reason }));
            self.state.followed.insert(label);
        }
    }

    fn follow(&mut self, target: &Target, label: &str, name: &str, repository: &'a Repository) -> Result<(), Problem> {
        let follower = Follower { reader: self.reader, repository, events: self.events };
        self.state.taken_in.extend(follower.claims(target));
        for input in follower.render(target, label, name)? {
            self.add(Searched::of(input)?, repository);
        }
        target
            .caveats
            .iter()
            .for_each(|own| self.events.warning(format!("{label}: {own}, so it is rendered without them")));
        self.state.followed.extend(target.inputs.iter().cloned());
        Ok(())
    }
}

/// Its message, and the error of the program that has failed.
fn one_line(problem: &Problem) -> String {
    let error = problem.details.iter().find(|line| line.starts_with("Error")).or(problem.details.first());
    [&problem.message].into_iter().chain(error).map(String::as_str).collect::<Vec<_>>().join(": ")
}
