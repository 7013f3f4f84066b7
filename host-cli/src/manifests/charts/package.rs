//! Has helm make one archive of a chart on this machine, with all its dependencies in it.

use super::{Charts, dependencies};
use crate::artifacts::chart::reproducible;
use crate::events::Events;
use crate::manifests::input::read_within;
use crate::manifests::{limits, programs};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::path::Path;

/// An archive stays as it is. `arguments` are the user's for helm.
pub fn package(path: &Path, charts: &Charts, arguments: &[OsString]) -> Result<Vec<u8>> {
    let path = if path.ends_with("Chart.yaml") { path.with_file_name(".") } else { path.into() };
    if !path.metadata()?.is_dir() {
        return read_within(std::fs::File::open(path)?, limits::BYTES);
    }
    let (scratch, output) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let copy = scratch.path().join("chart");
    let whole =
        if dependencies::complete(&path, &copy, charts, arguments)? { copy } else { programs::as_argument(&path) };
    let arguments = vec!["package".into(), whole.into(), "--destination".into(), output.path().into()];
    programs::helm("package", arguments, &Events::ignored())?;
    let archive = std::fs::read_dir(output.path())?.next().context("helm has saved nothing")??;
    reproducible(&std::fs::read(archive.path())?)
}
