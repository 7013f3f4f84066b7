//! Makes sources of a declaration: it fetches charts and files, and finds the images that charts and manifests need.

use super::files::Fetcher;
use super::install::{self, Application};
use super::lock::{Lock, Locking, Renewal};
use super::model::{Chart, Declaration, File, Install, Installed, Origin};
use super::{fields, read};
use anyhow::{Context, Result, bail, ensure};
use ociseed_base::{Events, Failures, Problem};
use ociseed_images::artifacts::application::is_name;
use ociseed_images::artifacts::chart::{self, Packaged};
use ociseed_images::artifacts::install::{Entry, Input};
use ociseed_images::artifacts::{Artifact, LeftOut, file};
use ociseed_images::remote::{Options, without_login};
use ociseed_images::sources::{Choice, Location, Pin, Source};
use ociseed_manifests as manifests;
use ociseed_manifests::{ChartPin, Charts, Fetched, List, Remote, Search, Values, parallel};
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Platform;
use ociseed_registry::name::{ImageName, Written};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// All its methods block.
pub struct Resolver<'a> {
    pub options: &'a Options,
    pub locking: &'a Locking,
    /// Those of the command line, which win over a declaration's.
    pub platforms: &'a [Platform],
    pub choice: &'a Choice,
    pub helm_arguments: &'a [OsString],
    /// Such as the folder that the payload is written to.
    pub left_out: &'a LeftOut,
    /// Lists what some manifests need.
    pub search: &'a (dyn Fn(&Search) -> Result<List> + Sync),
    pub events: &'a Events,
}

#[derive(Default)]
pub struct Resolved {
    /// The declaration's path.
    pub label: String,
    pub sources: Vec<Source>,
    /// Names that are not chosen, and so were not fetched.
    pub passed_over: Vec<ImageName>,
    /// The charts and files that cannot be had.
    pub failures: Failures,
    /// What each chart and all the manifests need.
    pub lists: Vec<List>,
    pub has_charts: bool,
    /// Files of public keys, with the references that one of them must have signed.
    pub signed: BTreeMap<Vec<PathBuf>, BTreeSet<String>>,
    pub lock: Option<Renewal>,
    pub application: Option<Application>,
}

/// A declaration as it lies on the disk.
pub(super) struct Stored {
    pub text: String,
    pub declaration: Declaration,
    pub lock_path: PathBuf,
    pub lock: Option<Lock>,
}

impl Stored {
    pub fn at(path: &Path) -> Result<Self> {
        let label = || path.display().to_string();
        let text = read::text_of(path).with_context(label)?;
        let declaration = read::parse(&text, path.parent().unwrap_or(Path::new(""))).with_context(label)?;
        let lock_path = path.with_extension("lock");
        let mut lock = None;
        if lock_path.exists() {
            let parsed = read::text_of(&lock_path).and_then(|text| Lock::parse(&text));
            lock = Some(parsed.with_context(|| lock_path.display().to_string())?);
        }
        Ok(Self { text, declaration, lock_path, lock })
    }
}

impl Resolved {
    /// Enters in the lock what its references were `found` to be.
    pub fn enter(&mut self, found: &BTreeMap<String, Pin>) {
        let Some(Renewal { new, .. }) = &mut self.lock else { return };
        for source in &self.sources {
            if let Location::Registry(reference) = &source.location {
                new.images.extend(found.get(reference).map(|pin| (reference.clone(), pin.clone())));
            }
        }
    }

    /// The charts and files that have been made.
    pub fn artifacts(&self) -> impl Iterator<Item = &Artifact> {
        self.sources.iter().filter_map(|source| match &source.location {
            Location::Artifact(artifact) => Some(&**artifact),
            _ => None,
        })
    }
}

impl Resolver<'_> {
    pub fn declaration(&self, path: &Path) -> Result<Resolved> {
        let stored = Stored::at(path)?;
        if self.locking.is_strict && stored.lock.is_none() {
            Renewal { path: stored.lock_path.clone(), old: None, new: Lock::default() }.require_none()?;
        }
        let mut run = Run::of(self, &stored);
        let charts = Charts::new(self.options.clone(), None, self.events).keeping_to(run.old.charts.clone());
        run.add_images_and_charts(path, &charts)?;
        run.add_fetched(&charts, |_| true)?;
        run.add_files(&stored.declaration.files);
        Ok(Resolved {
            label: path.display().to_string(),
            has_charts: !run.new.charts.is_empty() || !stored.declaration.install.is_empty(),
            lock: Some(Renewal { path: stored.lock_path.clone(), old: stored.lock.clone(), new: run.new }),
            ..run.resolved
        })
    }

    /// For `--manifests`, `--chart` and `--file`, which have no lock.
    pub fn flags(
        &self,
        manifests: &[PathBuf],
        charts: &[PathBuf],
        values: &Values,
        files: &[String],
    ) -> Result<Resolved> {
        let nothing = Declaration::default();
        let mut run = Run::new(self, &nothing, Lock::default(), self.left_out.clone());
        let fetcher = Charts::new(self.options.clone(), None, self.events);
        let files = files.iter().map(|written| file_of_flag(written).context("--file")).collect::<Result<Vec<_>>>()?;
        for path in charts.iter().filter(|path| !manifests::is_url(path)) {
            let packaged = run.package(path, &fetcher);
            let outcome = packaged.and_then(|packaged| run.add_local_chart(&path.to_string_lossy(), path, packaged));
            outcome.with_context(|| format!("--chart {}", path.display()))?;
        }
        if !manifests.is_empty() || !charts.is_empty() {
            run.add_list(run.search(&[manifests, charts].concat(), values, &fetcher, self.left_out)?, &[]);
        }
        // Of a chart that --manifests names itself, only the images are meant.
        run.add_fetched(&fetcher, |chart| !manifests.iter().any(|path| chart.is_at(&path.to_string_lossy())))?;
        run.add_files(&files);
        Ok(Resolved { has_charts: !charts.is_empty(), ..run.resolved })
    }
}

fn file_of_flag(written: &str) -> Result<File> {
    let from = fields::origin(written, Path::new(""), &["https", "http"])?;
    let name = from.last_part().and_then(|name| file::usable_path(&name));
    let name = name.context(
        "its address gives it no name that a file can have; declare it in ociseed.yaml, with the key `name`",
    )?;
    Ok(File { from: vec![from], name, sha256: None, executable: None })
}

pub(super) struct Run<'a> {
    resolver: &'a Resolver<'a>,
    declaration: &'a Declaration,
    left_out: LeftOut,
    pub old: Lock,
    new: Lock,
    pub resolved: Resolved,
}

impl<'a> Run<'a> {
    pub fn of(resolver: &'a Resolver, stored: &'a Stored) -> Self {
        let old = stored.lock.clone().unwrap_or_default().without(&resolver.locking.update);
        // A folder that held the lock would differ from it on each run.
        Self::new(resolver, &stored.declaration, old, resolver.left_out.and(&stored.lock_path))
    }

    fn new(resolver: &'a Resolver, declaration: &'a Declaration, mut old: Lock, left_out: LeftOut) -> Self {
        let mut platforms: Vec<&Platform> = resolver.platforms.iter().collect();
        if platforms.is_empty() {
            platforms.extend(&declaration.platforms);
            platforms.extend(declaration.images.iter().flat_map(|image| &image.platforms));
            platforms.extend(declaration.charts.iter().flat_map(|chart| &chart.platforms));
        }
        let new = Lock { platforms: platforms.iter().map(ToString::to_string).collect(), ..Lock::default() };
        // Another platform's manifest may have signatures of its own.
        if new.platforms != old.platforms {
            for pin in old.images.values_mut() {
                pin.attached = None;
            }
        }
        Self { resolver, declaration, left_out, old, new, resolved: Resolved::default() }
    }

    /// All but its files. `path` is the declaration's.
    pub fn add_images_and_charts(&mut self, path: &Path, charts: &Charts) -> Result<()> {
        let declaration = self.declaration;
        for image in &declaration.images {
            self.add_image(&image.reference, &image.platforms, image.key.as_ref());
        }
        let remote: Vec<Remote> = declaration.all_charts().filter_map(remote_of).collect();
        charts.direct_the_password(&remote, self.resolver.helm_arguments)?;
        let prepared = parallel::map(&declaration.charts, |chart| self.prepare_chart(chart, None, charts));
        for (chart, prepared) in declaration.charts.iter().zip(prepared) {
            let key = chart.from.key();
            let outcome = prepared.and_then(|(packaged, list)| self.add_chart(chart, packaged, list));
            self.resolved.failures.note(&key, outcome.with_context(|| format!("{}: the chart {key}", path.display())));
        }
        if !declaration.manifests.is_empty() {
            let list = self.search(&declaration.manifests, &Values::default(), charts, &self.left_out.and(path));
            self.add_list(list.with_context(|| path.display().to_string())?, &[]);
        }
        self.add_application(path, charts).with_context(|| path.display().to_string())
    }

    fn add_application(&mut self, path: &Path, charts: &Charts) -> Result<()> {
        let declaration = self.declaration;
        let (Some(name), Some(version)) = (&declaration.name, &declaration.version) else { return Ok(()) };
        let prepared = parallel::map(&declaration.install, |entry| self.prepare_entry(entry, path, charts));
        let mut entries = Vec::new();
        for (declared, prepared) in declaration.install.iter().zip(prepared) {
            let (entry, packaged, list) = prepared?;
            match (&declared.what, packaged) {
                (Installed::Chart(chart), Some(packaged)) => self.add_chart(chart, packaged, list)?,
                _ => self.add_list(list, &[]),
            }
            entries.push(entry);
        }
        install::refuse_namesakes(&entries)?;
        self.resolved.application = Some(Application { name: name.clone(), version: version.clone(), entries });
        Ok(())
    }

    /// Also gives its chart, if it has one, and what it needs. `path` is the declaration's.
    fn prepare_entry(&self, entry: &Install, path: &Path, charts: &Charts) -> Result<(Entry, Option<Packaged>, List)> {
        let namespace = entry.namespace.clone();
        match &entry.what {
            Installed::Chart(chart) => {
                let prepared = self.prepare_chart(chart, Some(entry), charts);
                let (packaged, list) = prepared.with_context(|| format!("the chart {}", chart.from.key()))?;
                let release = release_name(entry, &packaged)?;
                let from = install::input_of(chart, &packaged.archive)?;
                Ok((Entry { release, namespace, from }, Some(packaged), list))
            }
            Installed::Manifests(manifests) => {
                let paths = std::slice::from_ref(manifests);
                let values = &Values::default();
                let left_out = &self.left_out.and(path);
                let list = self.search(paths, values, charts, left_out)?;
                let reading = Search { paths, values, charts, left_out, events: self.resolver.events }.as_written()?;
                let from = Input::Manifests(manifests::as_one_text(&reading.searched));
                Ok((Entry { release: entry.release.clone().unwrap_or_default(), namespace, from }, None, list))
            }
        }
    }

    fn search(&self, paths: &[PathBuf], values: &Values, charts: &Charts, left_out: &LeftOut) -> Result<List> {
        if let Some(path) = paths.iter().find(|path| read::is_no_manifest(path)) {
            let problem = Problem::new(format!("{} is a declaration, and not a manifest", path.display()));
            bail!(problem.hint("give it as a SOURCE"));
        }
        (self.resolver.search)(&Search { paths, values, charts, left_out, events: self.resolver.events })
    }

    pub fn is_excluded(&self, name: &ImageName) -> bool {
        !Choice { only: Vec::new(), exclude: self.declaration.exclude.clone() }.takes(name)
    }

    fn add_image(&mut self, reference: &str, platforms: &[Platform], key: Option<&PathBuf>) {
        let reference = in_full(reference);
        if ImageName::full(&reference).is_ok_and(|name| self.is_excluded(&name)) {
            return;
        }
        let keys = key.map_or(self.declaration.verify_keys.clone(), |key| vec![key.clone()]);
        if !keys.is_empty() {
            self.resolved.signed.entry(keys).or_default().insert(reference.clone());
        }
        self.resolved.sources.push(Source {
            platforms: if platforms.is_empty() { &self.declaration.platforms } else { platforms }.into(),
            pin: self.old.images.get(&reference).cloned(),
            ..Source::at(Location::Registry(reference))
        });
    }

    fn add_list(&mut self, list: List, platforms: &[Platform]) {
        for image in &list.images {
            self.add_image(&image.name, platforms, None);
        }
        self.resolved.lists.push(list);
    }

    fn add_artifact(&mut self, artifact: Artifact) {
        if !self.is_excluded(&artifact.name) {
            self.resolved.sources.push(Source::at(Location::Artifact(artifact.into())));
        }
    }

    /// Gives the chart's archive, and what that needs. `entry` is the one of `install` that it is from, if any.
    fn prepare_chart(&self, chart: &Chart, entry: Option<&Install>, charts: &Charts) -> Result<(Packaged, List)> {
        let arguments = self.resolver.helm_arguments;
        let packaged = match &chart.from {
            Origin::Path(_, path) => self.package(path, charts)?,
            Origin::Url(_) => {
                let archive = charts.get(&remote_of(chart).context("it has no address")?, arguments)?;
                Packaged { archive, provenance: None }
            }
        };
        let label = remote_of(chart).map_or(chart.from.key(), |remote| remote.to_string());
        if !chart.images {
            let list = manifests::without_images(&label, &packaged.archive, arguments)?;
            return Ok((packaged, list));
        }
        // What is rendered is what is carried.
        let scratch = tempfile::tempdir()?;
        let path = scratch.path().join(chart::Metadata::of(&packaged.archive)?.file_name());
        std::fs::write(&path, &packaged.archive)?;
        let files = chart.values.iter().map(|file| ("--values", file.into()));
        let mut settings: Vec<(&str, OsString)> = files.chain(chart.set.clone()).collect();
        if let Some(entry) = entry {
            settings.push(("--namespace", entry.namespace.clone().into()));
            settings.push(("--name-template", release_name(entry, &packaged)?.into()));
        }
        let values = Values::for_one(settings, arguments);
        let mut list = self.search(std::slice::from_ref(&path), &values, charts, &self.left_out)?;
        list.rename_file(&path.to_string_lossy(), &label);
        Ok((packaged, list))
    }

    /// A remote chart itself is added later, with all others that have been fetched.
    fn add_chart(&mut self, chart: &Chart, packaged: Packaged, list: List) -> Result<()> {
        if let Origin::Path(written, path) = &chart.from {
            self.add_local_chart(written, path, packaged)?;
        }
        self.add_list(list, &chart.platforms);
        Ok(())
    }

    fn package(&self, path: &Path, charts: &Charts) -> Result<Packaged> {
        let Resolver { helm_arguments, events, .. } = self.resolver;
        events.step(format!("Packaging {}", path.display()));
        manifests::package(path, &self.left_out, charts, helm_arguments, events)
    }

    /// It is edited beside its declaration, so the lock follows it.
    fn add_local_chart(&mut self, written: &str, path: &Path, packaged: Packaged) -> Result<()> {
        let pin = ChartPin {
            version: chart::Metadata::of(&packaged.archive)?.version,
            archive: Digest::of(&packaged.archive),
            manifest: None,
            provenance: packaged.provenance.as_deref().map(Digest::of),
        };
        self.new.charts.insert(written.into(), pin);
        self.add_artifact(chart::artifact(packaged, None, path.display().to_string())?);
        Ok(())
    }

    /// One from a registry is taken from there again, so that it keeps its digest and its signatures.
    fn add_fetched(&mut self, charts: &Charts, is_carried: impl Fn(&Remote) -> bool) -> Result<()> {
        for (remote, Fetched { chart, pin }) in charts.fetched().into_iter().filter(|(remote, _)| is_carried(remote)) {
            if let Some(reference) = remote.reference(&pin) {
                self.add_image(&reference, &[], None);
            } else {
                let artifact = chart::artifact(chart, remote.helm_repository(), remote.to_string());
                let artifact = artifact.with_context(|| remote.to_string())?;
                for tag in remote.tags_in_a_registry(&pin.version) {
                    self.add_artifact(artifact.tagged(&tag));
                }
            }
            let other = self.new.charts.insert(remote.to_string(), pin.clone());
            ensure!(
                other.is_none_or(|other| other == pin),
                "{remote} is one version to helm, and another to Flux or Argo CD; ask for an exact version in one of those places"
            );
        }
        Ok(())
    }

    pub fn add_files(&mut self, files: &[File]) {
        for file in files {
            let outcome = self.add_file(file).with_context(|| format!("the file {}", file.name));
            self.resolved.failures.note(&file.name, outcome);
        }
    }

    fn add_file(&mut self, declared: &File) -> Result<()> {
        let name = file::name_for(&declared.name)?;
        if self.is_excluded(&name) || !self.resolver.choice.takes(&name) {
            self.resolved.passed_over.push(name);
            return Ok(());
        }
        let key = declared.from.first().context("it has no origin")?.key();
        let Resolver { options, events, .. } = self.resolver;
        let is_strict = self.resolver.locking.is_strict;
        let fetcher = Fetcher { options, left_out: &self.left_out, lock: &self.old, is_strict, events };
        let (files, locked) = fetcher.fetch(declared, &key)?;
        self.new.files.insert(key.clone(), locked.digest);
        self.new.executables.extend(locked.executables);
        self.add_artifact(file::artifact(name, files, without_login(&key))?);
        Ok(())
    }
}

fn release_name(entry: &Install, packaged: &Packaged) -> Result<String> {
    if let Some(release) = &entry.release {
        return Ok(release.clone());
    }
    let name = chart::Metadata::of(&packaged.archive)?.name;
    ensure!(is_name(&name), "{name} cannot be the name of a Helm release; give it one with the key `as`");
    Ok(name)
}

fn remote_of(chart: &Chart) -> Option<Remote> {
    let Origin::Url(url) = &chart.from else { return None };
    let version = chart.version.as_deref().unwrap_or_default();
    Some(chart.name.as_ref().map_or(Remote::at(url, version), |name| Remote::in_repository(url, name, version)))
}

/// So that two spellings of one image have one entry in the lock.
pub(super) fn in_full(reference: &str) -> String {
    match (ImageName::full(reference), Written::parse(reference)) {
        (Ok(name), Ok(Written { tag: Some(_), digest: Some(digest), .. })) => format!("{name}@{digest}"),
        (Ok(name), _) => name.to_string(),
        _ => reference.into(),
    }
}
