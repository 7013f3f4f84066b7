//! Renders what a controller would install.

use super::repository::Repository;
use super::target::{Source, Target, Values};
use super::{flux, overrides};
use crate::events::Events;
use crate::manifests::charts::{self, Chart, Release};
use crate::manifests::input::{self, Input, Kind, Part};
use crate::manifests::reader::Reader;
use anyhow::{Result, anyhow, ensure};
use std::path::PathBuf;

pub struct Follower<'a> {
    pub reader: &'a Reader<'a>,
    pub repository: &'a Repository,
    pub events: &'a Events,
}

impl Follower<'_> {
    fn parts(&self, target: &Target) -> Result<Vec<Part>> {
        let Source::Folder(path, depth) = &target.source else { return Ok(Vec::new()) };
        let folder = self.repository.find(path).map_err(|why| anyhow!(why))?;
        let mut files = std::fs::read_dir(&folder).into_iter().flatten().flatten();
        ensure!(
            !files.any(|own| own.path().extension().is_some_and(|own| own == "jsonnet")),
            "it is written in Jsonnet"
        );
        input::parts_of(&folder, *depth, &Events::ignored())
    }

    /// The files and folders that it takes in, so that those need not be read alone.
    pub fn claims(&self, target: &Target) -> Vec<PathBuf> {
        let files = target.values.iter().filter_map(|own| match own {
            Values::InRepository(path, _) => self.repository.find(path).ok()?.canonicalize().ok(),
            _ => None,
        });
        self.parts(target).unwrap_or_default().iter().map(Part::identity).chain(files).collect()
    }

    /// `label` is that of its object, whose name is `name`.
    pub fn render(&self, target: &Target, label: &str, name: &str) -> Result<Vec<Input>> {
        let (parts, user_arguments) = (self.parts(target)?, self.reader.arguments_for(&[name.into()], false));
        let chart = match (&target.source, &parts[..]) {
            (Source::Remote(remote), _) => Some(Chart::fetched(remote, self.reader.charts, &user_arguments)?),
            (Source::Packed(bytes), _) => Some(Chart::Packed(bytes.clone())),
            (_, [Part { path, kind: Kind::Chart }]) => Some(Chart::Local(path.clone())),
            _ => None,
        };
        let mut inputs = match chart {
            Some(chart) => {
                self.events.step(format!("Rendering {label} with helm"));
                let arguments = target.arguments.iter().map(Into::into).chain(user_arguments).collect();
                let release = Release { name: target.release.clone(), values: self.values(target, &chart)?, arguments };
                vec![self.reader.counted(
                    label.into(),
                    true,
                    charts::render(chart, release, self.reader.charts, self.events)?,
                )?]
            }
            None => parts.iter().map(|part| self.reader.read(part, false)).collect::<Result<_>>()?,
        };
        if !target.overrides.is_empty() {
            let base = if let Source::Folder(path, _) = &target.source {
                self.repository.find(path).unwrap_or_default()
            } else {
                PathBuf::new()
            };
            let joined = Vec::from_iter(inputs.iter().map(|own| own.text.as_str())).join("\n---\n").into_bytes();
            let changed = target
                .overrides
                .iter()
                .try_fold(joined, |text, own| overrides::apply(text, own, &base, self.events))?;
            inputs = vec![Input::new(label.into(), true, changed)];
        }
        for (input, variables) in inputs.iter_mut().filter_map(|own| Some((own, target.variables.as_ref()?))) {
            *input =
                Input::new(input.label.clone(), input.is_rendered, flux::substitute(&input.text, variables).into());
        }
        Ok(inputs)
    }

    fn values(&self, target: &Target, chart: &Chart) -> Result<Vec<Vec<u8>>> {
        let read = |values: &Values| {
            let (content, is_optional) = match values {
                Values::Text(text) => (Ok(text.clone().into()), false),
                Values::InChart(name, is_optional) => (chart.file(name), *is_optional),
                Values::InRepository(path, is_optional) => (
                    self.repository.find(path).map_err(|why| anyhow!(why)).and_then(|own| Ok(std::fs::read(own)?)),
                    *is_optional,
                ),
            };
            (content.is_ok() || !is_optional).then_some(content)
        };
        target.values.iter().filter_map(read).collect()
    }
}
