//! Searches the PATHs, and all that their GitOps objects install.

use super::charts::{Charts, Life, Remote, Values};
use super::gitops::{self, Checkouts, Context, GoTemplates, Installer, Lineage, Objects, label_of};
use super::input::{self, Kind, Part};
use super::kustomize::Kustomizations;
use super::list::{Gap, Gaps};
use super::reader::{Read, Reader, names_of};
use super::walk::Walk;
use super::{Searched, parallel};
use anyhow::Result;
use ociseed_base::{Events, Problem, refuse_for};
use ociseed_images::artifacts::LeftOut;
use ociseed_images::remote::without_login;
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

/// What is to be searched, and with what.
pub struct Search<'a> {
    pub paths: &'a [PathBuf],
    pub values: &'a Values,
    pub charts: &'a Charts<'a>,
    pub left_out: &'a LeftOut,
    pub events: &'a Events,
}

#[derive(Default)]
pub struct Reading {
    pub searched: Vec<Arc<Searched>>,
    pub gaps: Gaps,
    /// The labels of the objects that have been rendered in full. What their own text mentions does not count.
    pub settled: BTreeSet<String>,
}

/// A part of a PATH, and how it reads by itself once that is needed.
struct Given {
    part: Part,
    identity: PathBuf,
    lineage: Lineage,
    outcome: OnceLock<Result<TextAndGaps, Problem>>,
}

type TextAndGaps = (Arc<Searched>, Vec<Gap>);

impl Search<'_> {
    /// Blocks. It reports all files that cannot be read at once.
    pub fn follow_everything(&self) -> Result<Reading> {
        let reader = Reader::new(self.values, self.charts, Life::InstalledAndUpgraded, self.left_out, self.events);
        let given = self.given()?;
        let reading = follow_everything(&given, &reader, &Checkouts::around(self.paths))?;
        reader.check_values()?;
        Ok(reading)
    }

    /// For `rewrite`. What its objects install is not in its text, and so is given as unread.
    pub fn as_written(&self) -> Result<Reading> {
        let reader = Reader::new(self.values, self.charts, Life::TemplateOnly, self.left_out, self.events);
        let given = self.given()?;
        let checkouts = Checkouts::around(self.paths);
        read_all(&given.iter().collect::<Vec<_>>(), &reader);
        let gaps = left_to_controllers(&given, &checkouts);
        let searched = all_or_none(&given)?.searched;
        reader.check_values()?;
        Ok(Reading { searched, gaps, settled: BTreeSet::new() })
    }

    fn given(&self) -> Result<Vec<Given>> {
        let mut given = Vec::new();
        for (checkout, part) in input::parts(self.paths, self.left_out, self.events)? {
            let identity = part.identity();
            given.push(Given {
                lineage: Lineage::of_path(checkout, &identity),
                identity,
                part,
                outcome: OnceLock::new(),
            });
        }
        let charts: Vec<&Part> =
            given.iter().map(|given| &given.part).filter(|part| part.kind == Kind::Chart).collect();
        let names: Vec<String> = charts.iter().map(|part| names_of(part)[0].clone()).collect();
        self.values.check_unscoped(&names)?;
        let urls = charts.iter().filter(|part| input::is_url(&part.path));
        let remote: Vec<Remote> = urls.map(|part| Remote::at(&part.label(), "")).collect();
        self.charts.direct_the_password(&remote, &self.values.arguments)?;
        Ok(given)
    }
}

fn follow_everything(given: &[Given], reader: &Reader, checkouts: &Checkouts) -> Result<Reading> {
    // A base is deployed only as its overlays change it, and a chart that an object takes in only with that object's values.
    let kustomizations = given.iter().filter(|given| given.part.kind == Kind::Kustomization);
    let bases: BTreeSet<PathBuf> =
        kustomizations.flat_map(|given| Kustomizations::in_folder(&given.part.path).bases()).collect();
    let candidates = given.iter().filter(|given| !bases.contains(&given.identity));
    let (charts, others): (Vec<&Given>, Vec<&Given>) = candidates.partition(|given| given.part.kind == Kind::Chart);

    let templates = GoTemplates::default();
    let mut walk = Walk::new(reader, checkouts, &templates);
    let mut claimed = BTreeSet::new();
    let mut postponed = Vec::new();
    for mut stage in [others, charts] {
        let is_taken = |given: &mut &Given| claimed.contains(&given.identity) || walk.has_taken_in(&given.identity);
        postponed.extend(stage.extract_if(.., is_taken));
        read_all(&stage, reader);
        claimed.extend(claims(given, &stage, checkouts, &templates));
        for given in stage {
            let is_claimed = claimed.contains(&given.identity);
            if !is_claimed && given.installers().next().is_some() {
                given.enter(&mut walk);
                continue;
            }
            if !is_claimed {
                walk.learn_of(&given.lineage, given.objects());
            }
            postponed.push(given);
        }
        walk.follow_what_is_ready();
    }
    if given.iter().all(|given| given.installers().next().is_none()) {
        read_all(&given.iter().collect::<Vec<_>>(), reader);
        return Ok(all_or_none(given)?);
    }

    // An object may need a ConfigMap or a source that lies in the very folder which it installs.
    for given in postponed.iter().filter(|given| claimed.contains(&given.identity)) {
        if !walk.has_taken_in(&given.identity) {
            walk.learn_of(&given.lineage, given.objects());
        }
    }
    walk.follow_all();

    // What is left belongs to no object, or to one that another has changed since it made its claim.
    postponed.retain(|given| !walk.has_taken_in(&given.identity));
    read_all(&postponed, reader);
    for given in postponed {
        given.enter(&mut walk);
    }
    walk.follow_all();
    Ok(walk.finish())
}

fn read_all(given: &[&Given], reader: &Reader) {
    let read = |given: &Given| {
        let Read { input, gaps } = reader.read(&given.part)?;
        Ok((Searched::of(input)?.into(), gaps))
    };
    parallel::map(given, |given| {
        given.outcome.get_or_init(|| read(given));
    });
}

impl Given {
    /// Empty until it has been read.
    fn objects(&self) -> &[Value] {
        match self.outcome.get() {
            Some(Ok((searched, _))) => &searched.objects,
            _ => &[],
        }
    }

    fn installers(&self) -> impl Iterator<Item = (Installer, &Value)> {
        self.objects().iter().filter_map(|object| Some((Installer::of(object)?, object)))
    }

    fn enter(&self, walk: &mut Walk) {
        let label = self.part.label();
        match self.outcome.get() {
            Some(Ok((searched, gaps))) => {
                walk.gaps.extend(&label, gaps.clone());
                // A repository also has settings for other tools.
                if !searched.objects.is_empty() || self.part.kind == Kind::Chart {
                    walk.add(searched.clone(), self.lineage.clone());
                }
            }
            Some(Err(problem)) => walk.gaps.extend(&label, [Gap::unread(problem)]),
            None => {}
        }
    }
}

fn all_or_none(given: &[Given]) -> Result<Reading, Problem> {
    let mut reading = Reading::default();
    let mut problems = Vec::new();
    for given in given {
        match given.outcome.get() {
            Some(Ok((searched, gaps))) => {
                reading.searched.push(searched.clone());
                reading.gaps.extend(&given.part.label(), gaps.clone());
            }
            Some(Err(problem)) => problems.push(problem.clone()),
            None => {}
        }
    }
    refuse_for(problems)?;
    Ok(reading)
}

fn objects_in(given: &[Given]) -> Objects {
    let mut objects = Objects::default();
    for given in given {
        for object in given.objects() {
            objects.add(&given.lineage, object);
        }
    }
    objects
}

/// The parts that the objects of this `stage` take in, but for the one that each is in itself.
fn claims(all: &[Given], stage: &[&Given], checkouts: &Checkouts, templates: &GoTemplates) -> BTreeSet<PathBuf> {
    let objects = objects_in(all);
    let installers: Vec<_> =
        stage.iter().flat_map(|given| given.installers().map(move |found| (given, found))).collect();
    let claims_of = |(given, (installer, object)): &(&&Given, (Installer, &Value))| {
        let context = Context { objects: &objects, lineage: &given.lineage, checkouts, templates };
        let mut paths: Vec<PathBuf> =
            installer.read(object, &context).targets.iter().flat_map(gitops::claims).collect();
        paths.retain(|path| *path != given.identity);
        paths
    };
    parallel::map(&installers, claims_of).into_iter().flatten().collect()
}

/// Each object that a controller renders, and what it would download beside its chart.
fn left_to_controllers(given: &[Given], checkouts: &Checkouts) -> Gaps {
    let objects = objects_in(given);
    let templates = GoTemplates::default();
    let installers: Vec<_> =
        given.iter().flat_map(|given| given.installers().map(move |found| (given, found))).collect();
    let gaps_of = |(given, (installer, object)): &(&Given, (Installer, &Value))| {
        let context = Context { objects: &objects, lineage: &given.lineage, checkouts, templates: &templates };
        let installation = installer.read(object, &context);
        let mut gaps = vec![Gap::Unread("a controller renders it".into())];
        gaps.extend(installation.downloads.into_iter().map(Gap::Network));
        for target in &installation.targets {
            gaps.extend(gitops::downloads_of(target, checkouts).into_iter().map(Gap::Network));
        }
        (label_of(object), gaps)
    };

    let mut all = Gaps::default();
    for (label, gaps) in parallel::map(&installers, gaps_of) {
        all.extend(&label, gaps);
    }
    for source in given.iter().flat_map(Given::objects) {
        if let Some(address) = gitops::foreign_address(source, checkouts) {
            all.extend(&label_of(source), [Gap::Network(without_login(address))]);
        }
    }
    all
}
