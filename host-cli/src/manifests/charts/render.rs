//! Has helm render one chart with its own values.

use super::dependencies;
use super::fetch::Charts;
use super::remote::Remote;
use crate::events::Events;
use crate::manifests::{limits, programs};
use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

pub enum Chart {
    /// A folder or an archive.
    Local(PathBuf),
    Packed(Vec<u8>),
}

#[derive(Default)]
pub struct Release {
    pub name: Option<String>,
    /// The content of each file of values. A later one wins.
    pub values: Vec<Vec<u8>>,
    /// For helm, after those.
    pub arguments: Vec<OsString>,
}

impl Chart {
    pub fn fetched(remote: &Remote, charts: &Charts, arguments: &[OsString]) -> Result<Self> {
        charts.get(remote, arguments).map(Self::Packed)
    }

    /// A file that lies in the chart.
    pub fn file(&self, name: &str) -> Result<Vec<u8>> {
        let read = || -> Result<Vec<u8>> {
            let packed = match self {
                Self::Local(folder) => return Ok(std::fs::read(folder.join(name))?),
                Self::Packed(bytes) => bytes,
            };
            let (mut archive, mut content) =
                (tar::Archive::new(GzDecoder::new(&packed[..]).take(limits::BYTES)), Vec::new());
            let is_it = |path: &Path| path.iter().skip(1).eq(Path::new(name.trim_start_matches("./")));
            let mut entry = archive
                .entries()?
                .flatten()
                .find(|own| own.path().is_ok_and(|path| is_it(&path)))
                .context("the chart does not have it")?;
            entry.read_to_end(&mut content)?;
            Ok(content)
        };
        read().with_context(|| name.to_owned())
    }
}

pub fn render(chart: Chart, release: Release, charts: &Charts, events: &Events) -> Result<Vec<u8>> {
    // Values may come from a Secret.
    let folder = tempfile::Builder::new().permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700)).tempdir()?;
    let copy = folder.path().join("chart");
    let path = match chart {
        Chart::Local(path) if dependencies::complete(&path, &copy, charts, &release.arguments)? => copy,
        Chart::Local(path) => programs::as_argument(&path),
        Chart::Packed(bytes) => std::fs::write(&copy, bytes).map(|()| copy)?,
    };
    let mut arguments = vec!["template".into(), "--include-crds".into(), path.into()];
    arguments.extend(release.name.map(|name| format!("--name-template={name}").into()));
    for (number, values) in release.values.iter().enumerate() {
        let file = folder.path().join(format!("values-{number}.yaml"));
        std::fs::write(&file, values)?;
        arguments.extend(["--values".into(), file.into()]);
    }
    arguments.extend(release.arguments);
    programs::helm("render", arguments, events)
}
