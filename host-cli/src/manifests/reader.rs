//! Reads or renders one part of a PATH.

use super::charts::{self, Chart, Charts, Release, Remote, Values};
use super::input::{Input, Kind, Part, is_url, read_within};
use super::{kustomizations, limits, programs};
use crate::events::Events;
use anyhow::{Context, Result, bail};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;

pub struct Reader<'a> {
    pub charts: &'a Charts<'a>,
    values: &'a Values,
    events: &'a Events,
    /// What is left of the limit for all manifests together.
    room: Cell<u64>,
    /// The names by which values may be given to the charts and releases that have been met.
    names: RefCell<BTreeSet<String>>,
}

impl<'a> Reader<'a> {
    pub fn new(values: &'a Values, charts: &'a Charts<'a>, events: &'a Events) -> Self {
        Self { charts, values, events, room: Cell::new(limits::BYTES), names: RefCell::default() }
    }

    /// It `is_given` by the user, and otherwise by a controller's object.
    pub fn read(&self, part: &Part, is_given: bool) -> Result<Input> {
        let (label, path) = (part.label(), &part.path);
        let bytes = || match part.kind {
            Kind::StandardInput => read_within(std::io::stdin(), self.room.get()),
            Kind::File => read_within(File::open(path)?, self.room.get()),
            Kind::Kustomization => {
                if let Some(chart) = self.charts.is_offline().then(|| kustomizations::unvendored_chart(path)).flatten()
                {
                    bail!("kustomize would have to download the chart {chart}; `ociseed images` has it do that");
                }
                self.events.step(format!("Rendering {label} with kustomize"));
                programs::kustomize(path, !is_given, self.events)
            }
            Kind::Chart => {
                let arguments = self.arguments_for(&names_of(part), is_given);
                let chart = match is_url(path) {
                    true => Chart::fetched(&Remote::at(&label, ""), self.charts, &arguments)?,
                    false => Chart::Local(path.clone()),
                };
                self.events.step(format!("Rendering {label} with helm"));
                charts::render(chart, Release { arguments, ..Release::default() }, self.charts, self.events)
            }
        };
        let is_rendered = matches!(part.kind, Kind::Chart | Kind::Kustomization);
        bytes().and_then(|bytes| self.counted(label.clone(), is_rendered, bytes)).context(label)
    }

    /// Holds `bytes` against the limit.
    pub fn counted(&self, label: String, is_rendered: bool, bytes: Vec<u8>) -> Result<Input> {
        let bytes = read_within(&bytes[..], self.room.get())?;
        self.room.update(|room| room - bytes.len() as u64);
        Ok(Input::new(label, is_rendered, bytes))
    }

    /// The user's arguments for helm, for the chart or release that has these names.
    pub fn arguments_for(&self, names: &[String], is_given: bool) -> Vec<OsString> {
        self.names.borrow_mut().extend(names.iter().cloned());
        self.values.for_chart(names, is_given)
    }

    /// Fails if a value is for no chart that has been met.
    pub fn check_values(&self) -> Result<()> {
        Ok(self.values.check_scoped(&self.names.borrow())?)
    }
}

/// The last part of a chart's path, without a tag, and the path as it was given.
pub fn names_of(part: &Part) -> [String; 2] {
    let last = part
        .identity()
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .split([':', '@'])
        .next()
        .unwrap_or_default()
        .into();
    [last, part.label().trim_start_matches("./").trim_end_matches('/').into()]
}
