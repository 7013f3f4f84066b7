//! Has helm render one chart with its values.

use super::dependencies::{self, Builder};
use super::fetch::Charts;
use super::files::ChartFiles;
use super::{flags, listed, schema, upgrade};
use crate::input::read_within;
use crate::list::Gap;
use crate::{limits, programs};
use anyhow::{Result, anyhow};
use ociseed_base::Problem;
use ociseed_images::artifacts::LeftOut;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// A chart with all its dependencies.
pub struct Chart {
    pub files: ChartFiles,
    origin: Origin,
    pub warnings: Vec<Problem>,
}

/// Where helm can load it from as it is.
enum Origin {
    Path(PathBuf),
    Archive(Vec<u8>),
    /// It has been changed since it was read.
    Nowhere,
}

pub struct Release {
    pub name: Option<String>,
    /// The content of each file of values. A later one wins.
    pub values: Vec<Vec<u8>>,
    /// For helm, after those.
    pub arguments: Vec<OsString>,
    pub life: Life,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    /// Argo CD and `rewrite` only ever run `helm template`.
    TemplateOnly,
    InstalledAndUpgraded,
}

pub struct Rendered {
    pub install: String,
    /// Only if it may differ.
    pub upgrade: Option<String>,
    /// Documents that name what its `Chart.yaml` lists.
    pub listed: String,
    pub gaps: Vec<Gap>,
    /// What helm has said beside its output.
    pub notes: Vec<String>,
}

impl Chart {
    pub fn of_archive(archive: Vec<u8>) -> Result<Self> {
        let files = ChartFiles::of_archive(&archive)?;
        Ok(Self { files, origin: Origin::Archive(archive), warnings: Vec::new() })
    }

    /// `path` is a folder or an archive. `arguments` are the user's for helm.
    pub fn at(
        path: &Path,
        builder: Builder,
        left_out: &LeftOut,
        charts: &Charts,
        arguments: &[OsString],
    ) -> Result<Self> {
        let as_it_is = Origin::Path(programs::as_argument(path));
        if !path.is_dir() {
            let archive = read_within(std::fs::File::open(path)?, limits::BYTES)?;
            return Ok(Self { origin: as_it_is, ..Self::of_archive(archive)? });
        }
        let complete = dependencies::complete(path, builder, left_out, charts, arguments)?;
        Ok(Self {
            files: complete.chart,
            origin: if complete.is_changed { Origin::Nowhere } else { as_it_is },
            warnings: complete.warnings,
        })
    }

    pub fn replace_default_values(&mut self, values: Vec<u8>) {
        self.files.files.insert("values.yaml".into(), values);
        self.origin = Origin::Nowhere;
    }
}

pub fn render(chart: &Chart, release: &Release) -> Result<Rendered> {
    // Values may come from a Secret.
    let scratch = programs::private_folder()?;
    let mut arguments: Vec<OsString> = vec!["template".into()];
    arguments.extend(release.name.iter().map(|name| format!("--name-template={name}").into()));
    for (number, values) in release.values.iter().enumerate() {
        let file = scratch.path().join(format!("values-{number}.yaml"));
        std::fs::write(&file, values)?;
        arguments.extend(["--values".into(), file.into()]);
    }
    let for_the_template = flags::without_download_flags(&release.arguments);

    let mut gaps = Vec::new();
    let schema_downloads = schema::downloads(&chart.files);
    if !schema_downloads.is_empty() && !release.arguments.contains(&schema::SKIP_FLAG.into()) {
        gaps.extend(schema_downloads.into_iter().map(Gap::Network));
        arguments.push(schema::SKIP_FLAG.into());
    }

    let copy = scratch.path().join("chart");
    // With `--verify`, helm looks for the provenance file beside an archive on this machine.
    let (path, given) = match &chart.origin {
        Origin::Path(path) => (path, &release.arguments),
        Origin::Archive(archive) => {
            std::fs::write(&copy, archive)?;
            (&copy, &for_the_template)
        }
        Origin::Nowhere => {
            chart.files.write_to(&copy)?;
            (&copy, &for_the_template)
        }
    };
    let for_installing = [&arguments[..], &["--include-crds".into(), path.into()], given].concat();

    let may_differ =
        release.life == Life::InstalledAndUpgraded && (upgrade::may_differ(&chart.files) || values_ask(release));
    let (install, upgraded) = if may_differ {
        let for_upgrading = [arguments, for_the_template].concat();
        let folder = scratch.path().join("upgrade");
        std::thread::scope(|scope| {
            let upgrading = std::thread::Builder::new()
                .spawn_scoped(scope, || render_upgrade(&chart.files, for_upgrading, &folder))?;
            let install = programs::helm("render", for_installing);
            anyhow::Ok((install?, Some(upgrading.join().map_err(|_| anyhow!("its upgrade was not rendered"))?)))
        })?
    } else {
        (programs::helm("render", for_installing)?, None)
    };

    let mut upgrade = None;
    match upgraded {
        Some(Ok(text)) => upgrade = Some(text),
        Some(Err(cause)) => gaps.push(Gap::unread(&Problem::from(cause.context("as an upgrade")))),
        None => {}
    }
    let notes = install.notes();
    let install = install.text();
    let listed = listed::as_documents(&chart.files, &[&install, upgrade.as_deref().unwrap_or_default()].concat());
    Ok(Rendered { install, upgrade, listed, gaps, notes })
}

/// A chart may run its values as templates.
fn values_ask(release: &Release) -> bool {
    let mut texts = release.values.clone();
    texts.extend(release.arguments.iter().map(|argument| argument.as_encoded_bytes().into()));
    for pair in release.arguments.windows(2).filter(|pair| pair[0] == "--values") {
        texts.extend(std::fs::read(&pair[1]));
    }
    texts.iter().any(|text| upgrade::is_asked_about(text))
}

fn render_upgrade(chart: &ChartFiles, mut arguments: Vec<OsString>, folder: &Path) -> Result<String> {
    let mut chart = chart.clone();
    upgrade::prepare(&mut chart);
    chart.write_to(folder)?;
    arguments.extend(["--is-upgrade".into(), folder.into()]);
    Ok(programs::helm("render", arguments)?.text())
}
