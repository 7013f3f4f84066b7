//! Makes sources of a declaration: it fetches charts and files, and finds the images that charts and manifests need.

use super::fields;
use super::lock::{Lock, Locking, Renewal};
use super::model::{Chart, Declaration, File, Origin};
use super::read;
use crate::artifacts::{Artifact, LeftOut, chart, file};
use crate::events::Events;
use crate::manifests::{self, ChartPin, Charts, Fetched, List, Remote, Search, Values};
use crate::problem::{Failures, Problem};
use crate::remote::{self, Options};
use crate::sources::{Choice, Location, Pin, Source};
use anyhow::{Context, Result, bail, ensure};
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Platform;
use ociseed_registry::name::{ImageName, Written};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const TAKE_IT: &str = "if it is meant to have changed, --update takes the new one";

/// All its methods block.
pub struct Resolver<'a> {
    pub options: &'a Options,
    pub locking: &'a Locking,
    /// Those of the command line, which win over a declaration's.
    pub platforms: &'a [Platform],
    pub choice: &'a Choice,
    pub helm_arguments: &'a [OsString],
    /// Lists what some manifests need.
    pub search: &'a dyn Fn(&Search) -> Result<List>,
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
}

impl Resolver<'_> {
    pub fn declaration(&self, path: &Path) -> Result<Resolved> {
        let (label, lock_path) = (path.display().to_string(), path.with_extension("lock"));
        let parse = || anyhow::Ok(read::parse(&read::text_of(path)?, path.parent().unwrap_or(Path::new("")))?);
        let declaration = parse().context(label.clone())?;
        let old = lock_path.exists().then(|| Lock::parse(&read::text_of(&lock_path)?)).transpose();
        let old = old.with_context(|| lock_path.display().to_string())?;
        if self.locking.is_strict && old.is_none() {
            Renewal { path: lock_path.clone(), old: None, new: Lock::default() }.require_none()?;
        }

        let mut run = Run::new(self, &declaration, old.clone().unwrap_or_default().without(&self.locking.update));
        let charts = Charts::new(self.options.clone(), None, self.events).keeping_to(run.old.charts.clone());
        declaration.images.iter().for_each(|own| run.add_image(&own.reference, &own.platforms, own.key.as_ref()));
        for chart in &declaration.charts {
            let outcome =
                run.add_chart(chart, &charts).with_context(|| format!("{label}: the chart {}", chart.from.key()));
            run.resolved.failures.note(&chart.from.key(), outcome);
        }
        if !declaration.manifests.is_empty() {
            let list = run.search(&declaration.manifests, &Values::default(), &charts).context(label.clone())?;
            run.add_list(list, &[]);
        }
        run.add_fetched(charts, |_| true)?;
        run.add_files(&declaration.files);
        Ok(Resolved {
            label,
            has_charts: !run.new.charts.is_empty(),
            lock: Some(Renewal { path: lock_path, old, new: run.new }),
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
        let (mut run, fetcher) =
            (Run::new(self, &nothing, Lock::default()), Charts::new(self.options.clone(), None, self.events));
        let file = |written: &String| {
            let from = fields::origin(written, Path::new(""), &["https", "http"])?;
            let name = from.last_part().context("its address gives it no name; declare it in ociseed.yaml")?;
            anyhow::Ok(File { from: vec![from], name, sha256: None, executable: None })
        };
        let files = files.iter().map(|own| file(own).context("--file")).collect::<Result<Vec<_>>>()?;
        for path in charts.iter().filter(|own| !manifests::is_url(own)) {
            let outcome = run.add_local_chart(&path.display().to_string(), path, &fetcher);
            outcome.with_context(|| format!("--chart {}", path.display()))?;
        }
        if !manifests.is_empty() || !charts.is_empty() {
            run.add_list(run.search(&[manifests, charts].concat(), values, &fetcher)?, &[]);
        }
        // Of a chart that --manifests names itself, only the images are meant.
        run.add_fetched(fetcher, |chart| !manifests.iter().any(|own| chart.is_at(&own.to_string_lossy())))?;
        run.add_files(&files);
        Ok(Resolved { has_charts: !charts.is_empty(), ..run.resolved })
    }
}

struct Run<'a> {
    resolver: &'a Resolver<'a>,
    declaration: &'a Declaration,
    old: Lock,
    new: Lock,
    resolved: Resolved,
}

impl<'a> Run<'a> {
    fn new(resolver: &'a Resolver, declaration: &'a Declaration, mut old: Lock) -> Self {
        let of_images = declaration.images.iter().flat_map(|own| &own.platforms);
        let declared = declaration
            .platforms
            .iter()
            .chain(of_images)
            .chain(declaration.charts.iter().flat_map(|own| &own.platforms));
        let platforms = resolver.platforms.iter().chain(declared.filter(|_| resolver.platforms.is_empty()));
        let new = Lock { platforms: platforms.map(ToString::to_string).collect(), ..Lock::default() };
        // Another platform's manifest may have signatures of its own.
        if new.platforms != old.platforms {
            old.images.values_mut().for_each(|pin| pin.attached = None);
        }
        Self { resolver, declaration, old, new, resolved: Resolved::default() }
    }

    fn search(&self, paths: &[PathBuf], values: &Values, charts: &Charts) -> Result<List> {
        (self.resolver.search)(&Search {
            paths,
            values,
            charts,
            left_out: &LeftOut::default(),
            events: self.resolver.events,
        })
    }

    fn is_excluded(&self, name: &ImageName) -> bool {
        !Choice { only: Vec::new(), exclude: self.declaration.exclude.clone() }.takes(name)
    }

    fn add_image(&mut self, reference: &str, platforms: &[Platform], key: Option<&PathBuf>) {
        let reference = in_full(reference);
        if ImageName::full(&reference).is_ok_and(|name| self.is_excluded(&name)) {
            return;
        }
        let keys = key.map_or(self.declaration.verify_keys.clone(), |own| vec![own.clone()]);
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
        list.images.iter().for_each(|image| self.add_image(&image.name, platforms, None));
        self.resolved.lists.push(list);
    }

    fn add_artifact(&mut self, artifact: Artifact) {
        if !self.is_excluded(&artifact.name) {
            self.resolved.sources.push(Source::at(Location::Artifact(artifact.into())));
        }
    }

    fn add_chart(&mut self, chart: &Chart, charts: &Charts) -> Result<()> {
        let (arguments, scratch) = (self.resolver.helm_arguments, tempfile::tempdir()?);
        let version = chart.version.as_deref().unwrap_or_default();
        let archive = match (&chart.from, &chart.name) {
            (Origin::Path(written, path), _) => self.add_local_chart(written, path, charts)?,
            (Origin::Url(url), Some(name)) => charts.get(&Remote::in_repository(url, name, version), arguments)?,
            (Origin::Url(url), None) => charts.get(&Remote::at(url, version), arguments)?,
        };
        if chart.images {
            // What is rendered is what is carried.
            let path = scratch.path().join(chart::Metadata::of(&archive)?.file_name());
            std::fs::write(&path, archive)?;
            let files = chart.values.iter().map(|own| ("--values", own.into()));
            let values = Values::for_one(files.chain(chart.set.clone()).collect(), arguments.into());
            self.add_list(self.search(&[path], &values, charts)?, &chart.platforms);
        }
        Ok(())
    }

    /// It is edited beside its declaration, so the lock follows it. Gives its archive.
    fn add_local_chart(&mut self, written: &str, path: &Path, charts: &Charts) -> Result<Vec<u8>> {
        self.resolver.events.step(format!("Packaging {}", path.display()));
        let Resolver { helm_arguments, events, .. } = self.resolver;
        let packaged = manifests::package(path, &LeftOut::default(), charts, helm_arguments, events)?;
        let pin = ChartPin {
            version: chart::Metadata::of(&packaged.archive)?.version,
            archive: Digest::of(&packaged.archive),
            manifest: None,
            provenance: packaged.provenance.as_deref().map(Digest::of),
        };
        self.new.charts.insert(written.into(), pin);
        self.add_artifact(chart::artifact(packaged.clone(), None, path.display().to_string())?);
        Ok(packaged.archive)
    }

    /// One from a registry is taken from there again, so that it keeps its digest and its signatures.
    fn add_fetched(&mut self, charts: Charts, is_carried: impl Fn(&Remote) -> bool) -> Result<()> {
        for (remote, Fetched { chart, pin }) in charts.fetched().into_iter().filter(|(remote, _)| is_carried(remote)) {
            match remote.reference(&pin) {
                Some(reference) => self.add_image(&reference, &[], None),
                None => {
                    let artifact = chart::artifact(chart, remote.helm_repository(), remote.to_string());
                    self.add_artifact(artifact.with_context(|| remote.to_string())?)
                }
            }
            self.new.charts.insert(remote.to_string(), pin);
        }
        Ok(())
    }

    fn add_files(&mut self, files: &[File]) {
        for file in files {
            let outcome = self.add_file(file).with_context(|| format!("the file {}", file.name));
            self.resolved.failures.note(&file.name, outcome);
        }
    }

    fn add_file(&mut self, declared: &File) -> Result<()> {
        let (name, key) = (file::name_for(&declared.name)?, declared.from.first().context("it has no origin")?.key());
        if self.is_excluded(&name) || !self.resolver.choice.takes(&name) {
            self.resolved.passed_over.push(name);
            return Ok(());
        }
        let (expected, mut failures) = (declared.sha256.as_ref().or(self.old.files.get(&key)), Vec::new());
        let try_one = |origin: &Origin| {
            let shown =
                if let Origin::Url(url) = origin { remote::file::shown(&url.parse().ok()?) } else { origin.key() };
            self.files_at(origin, &declared.name, expected)
                .map_err(|cause| failures.push((shown, Problem::from(cause))))
                .ok()
        };
        let Some((digest, mut files)) = declared.from.iter().find_map(try_one) else {
            let is_by_lock =
                declared.sha256.is_none() && failures.iter().any(|(_, own)| own.message.starts_with("its sha256"));
            let problem = Problem::new("it cannot be had:").including_each(failures);
            bail!(if is_by_lock { problem.hint(format!("that checksum is the lock's; {TAKE_IT}")) } else { problem });
        };
        files.iter_mut().for_each(|own| own.is_executable = declared.executable.unwrap_or(own.is_executable));
        self.new.files.insert(key.clone(), digest);
        self.add_artifact(file::artifact(name, files, key)?);
        Ok(())
    }

    /// Also gives their digest for the lock.
    fn files_at(&self, origin: &Origin, name: &str, expected: Option<&Digest>) -> Result<(Digest, Vec<file::File>)> {
        let Resolver { options, events, .. } = self.resolver;
        let files = match origin {
            Origin::Path(_, path) => {
                events.step(format!("Reading {}", path.display()));
                file::read(path, name)?
            }
            Origin::Url(url) => {
                let url = url.parse()?;
                let blob = tokio::runtime::Handle::try_current()?
                    .block_on(remote::file::fetch(&url, expected, options, events))?;
                vec![file::File { path: name.into(), blob, is_executable: false }]
            }
        };
        let digest = match &files[..] {
            [only] if only.path == name => only.blob.digest.clone(),
            all => {
                let line = |own: &file::File| format!("{}  {}\n", own.blob.digest.hex(), &own.path[name.len() + 1..]);
                Digest::of(String::from_iter(all.iter().map(line)).as_bytes())
            }
        };
        if let Some(expected) = expected {
            ensure!(digest == *expected, "its sha256 is {}, and not {}", digest.hex(), expected.hex());
        }
        Ok((digest, files))
    }
}

/// So that two spellings of one image have one entry in the lock.
fn in_full(reference: &str) -> String {
    match (ImageName::full(reference), Written::parse(reference)) {
        (Ok(name), Ok(Written { tag: Some(_), digest: Some(digest), .. })) => format!("{name}@{digest}"),
        (Ok(name), _) => name.to_string(),
        _ => reference.into(),
    }
}
