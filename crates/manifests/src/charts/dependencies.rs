//! Gives a chart the dependencies that its `Chart.yaml` asks for. The chart's folder stays as it is.

use super::fetch::Charts;
use super::files::{ChartFiles, Dependency, MOST_DEPTH, Subchart};
use super::folder;
use super::remote::Remote;
use anyhow::{Context, Result, bail, ensure};
use ociseed_base::Problem;
use ociseed_images::artifacts::LeftOut;
use std::ffi::OsString;
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum Builder {
    /// Wants what `helm dependency update` would give at every depth, within a lock that is up to date.
    Author,
    /// Flux and Argo CD take what `charts/` has, whatever its version, and download what it lacks.
    Controller,
}

pub struct Complete {
    pub chart: ChartFiles,
    /// Whether it differs from what helm would load from the folder.
    pub is_changed: bool,
    /// What is out of date in the folder.
    pub warnings: Vec<Problem>,
}

/// `arguments` are the user's for helm.
pub fn complete(
    folder: &Path,
    builder: Builder,
    left_out: &LeftOut,
    charts: &Charts,
    arguments: &[OsString],
) -> Result<Complete> {
    let folder::Read { mut chart, has_left_something_out } = folder::read(folder, left_out)?;
    let mut build =
        Build { builder, left_out, charts, arguments, is_changed: has_left_something_out, warnings: Vec::new() };
    build.complete(&mut chart, folder, 0)?;
    Ok(Complete { chart, is_changed: build.is_changed, warnings: build.warnings })
}

/// The dependencies that a controller would have to download for this chart.
pub fn to_download(chart: &ChartFiles) -> Vec<Dependency> {
    let mut dependencies = chart.dependencies();
    dependencies.retain(|dependency| is_remote(dependency) && namesakes(chart, dependency).is_empty());
    dependencies
}

struct Build<'a> {
    builder: Builder,
    left_out: &'a LeftOut,
    charts: &'a Charts<'a>,
    arguments: &'a [OsString],
    is_changed: bool,
    warnings: Vec<Problem>,
}

impl Build<'_> {
    fn complete(&mut self, chart: &mut ChartFiles, folder: &Path, depth: usize) -> Result<()> {
        ensure!(depth <= MOST_DEPTH, "its dependencies are nested deeper than the limit of {MOST_DEPTH}");
        let wanted = self.wanted(chart, folder)?;
        if self.builder == Builder::Author {
            for Subchart { entry, chart } in chart.subcharts.iter_mut().filter(|subchart| !subchart.is_archive()) {
                let outcome = self.complete(chart, &folder.join("charts").join(&entry), depth + 1);
                outcome.with_context(|| format!("charts/{entry}"))?;
            }
            self.remove_outdated(chart, &wanted, folder)?;
        }
        for dependency in &wanted {
            let outcome = self.provide(chart, dependency, folder, depth);
            outcome.with_context(|| format!("its dependency {}", describe(dependency)))?;
        }
        Ok(())
    }

    /// Its dependencies, with the URL of each repository, and with the lock's versions where those are up to date.
    fn wanted(&mut self, chart: &ChartFiles, folder: &Path) -> Result<Vec<Dependency>> {
        let mut wanted = chart.dependencies();
        let Some((lock_file, mut locked)) = chart.lock() else { return Ok(wanted) };
        for dependency in &mut wanted {
            let is_for_it = |entry: &Dependency| {
                // The lock has the URL of a repository that `Chart.yaml` calls by its name.
                let is_same_repository = repository_name(dependency).is_some()
                    || entry.repository.trim_end_matches('/') == dependency.repository.trim_end_matches('/');
                let is_in_range = entry.version == dependency.version || dependency.takes_version(&entry.version);
                entry.name == dependency.name && is_same_repository && is_in_range
            };
            match locked.iter().position(is_for_it) {
                Some(position) => {
                    let entry = locked.remove(position);
                    dependency.version = entry.version;
                    dependency.repository = entry.repository;
                }
                None => {
                    let lock = folder.join(lock_file);
                    let message =
                        format!("{} is out of date, and is not followed for {}", lock.display(), describe(dependency));
                    self.warnings.push(Problem::new(message).hint(update_hint(folder)));
                }
            }
        }
        Ok(wanted)
    }

    /// Helm would install an old archive beside the new one, or in its place.
    fn remove_outdated(&mut self, chart: &mut ChartFiles, wanted: &[Dependency], folder: &Path) -> Result<()> {
        for subchart in std::mem::take(&mut chart.subcharts) {
            let path = folder.join("charts").join(&subchart.entry);
            let namesake = wanted.iter().find(|dependency| dependency.name == subchart.chart.name());
            let is_wanted = wanted.iter().any(|dependency| dependency.is_met_by(&subchart.chart));
            match namesake {
                Some(dependency) if !is_wanted => {
                    let mismatch = mismatch(&path, &subchart.chart, dependency);
                    // Nothing could take the place of a folder, which its author may have edited.
                    if !subchart.is_archive() || dependency.repository.is_empty() {
                        bail!(
                            Problem::new(mismatch).hint("correct the version in Chart.yaml, or remove that subchart")
                        );
                    }
                    self.warnings
                        .push(Problem::new(format!("{mismatch}, so it is left out")).hint(update_hint(folder)));
                    self.is_changed = true;
                    continue;
                }
                None if subchart.is_archive() && !wanted.is_empty() => {
                    let message = format!("{} is not in Chart.yaml, but helm installs it all the same", path.display());
                    self.warnings.push(Problem::new(message).hint("remove it if it is left over"));
                }
                _ => {}
            }
            chart.subcharts.push(subchart);
        }
        Ok(())
    }

    fn provide(&mut self, chart: &mut ChartFiles, dependency: &Dependency, folder: &Path, depth: usize) -> Result<()> {
        let present = chart.subcharts.iter().position(|subchart| dependency.is_met_by(&subchart.chart));
        if self.builder == Builder::Controller
            && let Some(subchart) = namesakes(chart, dependency).first()
        {
            if present.is_none() {
                let mismatch = mismatch(&folder.join("charts").join(&subchart.entry), &subchart.chart, dependency);
                let message = format!("{mismatch}; the controller installs it all the same");
                self.warnings.push(Problem::new(message).hint(update_hint(folder)));
            }
            return Ok(());
        }

        let source = dependency.repository.strip_prefix("file://").map(|path| folder.join(path));
        let new = match (present, source) {
            // An archive of a folder on this machine may be older than that folder, under the same version.
            (Some(position), Some(source)) if chart.subcharts[position].is_archive() && source.is_dir() => {
                let current = self.read_source(&source, dependency, depth)?;
                let differences = current.differences(&chart.subcharts[position].chart);
                if differences.is_empty() {
                    return Ok(());
                }
                let path = folder.join("charts").join(chart.subcharts.remove(position).entry);
                let message =
                    format!("{} differs from {}, which is taken in its place:", path.display(), source.display());
                self.warnings.push(Problem::new(message).details(differences).hint(update_hint(folder)));
                current
            }
            (Some(_), _) => return Ok(()),
            (None, Some(source)) => self.read_source(&source, dependency, depth)?,
            (None, None) => self.download(dependency)?,
        };
        chart.subcharts.push(Subchart { entry: format!("{}-{}.tgz", new.name(), new.version()), chart: new });
        self.is_changed = true;
        Ok(())
    }

    fn read_source(&mut self, source: &Path, dependency: &Dependency, depth: usize) -> Result<ChartFiles> {
        let mut chart = folder::read(source, self.left_out).with_context(|| source.display().to_string())?.chart;
        ensure!(dependency.is_met_by(&chart), mismatch(source, &chart, dependency));
        if self.builder == Builder::Author {
            self.complete(&mut chart, source, depth + 1)?;
        }
        Ok(chart)
    }

    fn download(&self, dependency: &Dependency) -> Result<ChartFiles> {
        ensure!(!dependency.repository.is_empty(), "charts/ lacks it, and it names no repository");
        let url = match repository_name(dependency) {
            Some(name) => self.charts.url_of_repository(name, self.arguments)?,
            None => dependency.repository.clone(),
        };
        let remote = Remote::in_repository(&url, &dependency.name, &dependency.version);
        ChartFiles::of_archive(&self.charts.get(&remote, self.arguments)?)
    }
}

fn namesakes<'a>(chart: &'a ChartFiles, dependency: &Dependency) -> Vec<&'a Subchart> {
    chart.subcharts.iter().filter(|subchart| subchart.chart.name() == dependency.name).collect()
}

fn is_remote(dependency: &Dependency) -> bool {
    !dependency.repository.is_empty() && !dependency.repository.starts_with("file://")
}

/// `@NAME` and `alias:NAME` stand for a repository of `helm repo add`.
fn repository_name(dependency: &Dependency) -> Option<&str> {
    dependency.repository.strip_prefix('@').or(dependency.repository.strip_prefix("alias:"))
}

fn describe(dependency: &Dependency) -> String {
    format!("{} {}", dependency.name, dependency.version).trim_end().into()
}

fn mismatch(path: &Path, found: &ChartFiles, wanted: &Dependency) -> String {
    format!("{} has {} {}, but the chart asks for {}", path.display(), found.name(), found.version(), describe(wanted))
}

fn update_hint(folder: &Path) -> String {
    let path = folder.to_string_lossy();
    format!("`helm dependency update {}` brings the folder up to date", shlex::try_quote(&path).unwrap_or_default())
}
