//! Makes one archive of a chart on this machine, with all its dependencies in it, and checks that against the folder.

use super::Charts;
use super::dependencies::{self, Builder, Complete};
use super::files::ChartFiles;
use crate::input::read_within;
use crate::{limits, programs};
use anyhow::{Context, Result, ensure};
use ociseed_base::{Events, Problem};
use ociseed_images::artifacts::LeftOut;
use ociseed_images::artifacts::chart::{self, Packaged};
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;

/// An archive stays as it is. `arguments` are the user's for helm.
pub fn package(
    path: &Path,
    left_out: &LeftOut,
    charts: &Charts,
    arguments: &[OsString],
    events: &Events,
) -> Result<Packaged> {
    let path = if path.ends_with("Chart.yaml") { path.with_file_name(".") } else { path.into() };
    if !path.metadata()?.is_dir() {
        return read_archive(&path);
    }
    let complete = dependencies::complete(&path, Builder::Author, left_out, charts, arguments)?;
    for warning in &complete.warnings {
        events.warning(warning.to_string());
    }
    // `helm package` would write two subcharts of one name to the same paths.
    let archive =
        if complete.chart.has_namesakes() { complete.chart.to_archive()? } else { by_helm(&path, &complete)? };

    let differences = complete.chart.differences(&ChartFiles::of_archive(&archive)?);
    let problem = Problem::new("helm would load these files otherwise from its archive than from its folder:");
    let problem =
        problem.details(differences).hint("make the archive yourself, check it, and name that in place of the folder");
    ensure!(problem.details.is_empty(), problem);
    Ok(Packaged { archive, provenance: None })
}

fn read_archive(path: &Path) -> Result<Packaged> {
    let read = |path: &Path| read_within(File::open(path)?, limits::BYTES);
    let beside = path.with_added_extension("prov");
    let provenance =
        if beside.exists() { Some(read(&beside).with_context(|| beside.display().to_string())?) } else { None };
    Ok(Packaged { archive: read(path)?, provenance })
}

fn by_helm(folder: &Path, complete: &Complete) -> Result<Vec<u8>> {
    let copy = programs::private_folder()?;
    let output = programs::private_folder()?;
    let mut source = programs::as_argument(folder);
    if complete.is_changed {
        complete.chart.write_to(copy.path())?;
        source = copy.path().into();
    }
    programs::helm("package", vec!["package".into(), source.into(), "--destination".into(), output.path().into()])?;
    let saved = std::fs::read_dir(output.path())?.next().context("helm has saved nothing")??;

    let mut files = chart::files_in(&std::fs::read(saved.path())?)?;
    if let Some(rules) = complete.chart.files.get(".helmignore") {
        files.entry(Path::new(&complete.chart.name()).join(".helmignore")).or_insert(rules.clone());
    }
    chart::archive_of(&files)
}
