//! Reads or renders one part of a PATH. Several threads may use it at once.

use super::charts::{self, Builder, Chart, Charts, Life, Release, Remote, Rendered, Values};
use super::input::{Input, Kind, Part, is_url, read_within};
use super::kustomize::{self, Built, Edits};
use super::limits;
use super::list::Gap;
use super::memo::Memo;
use super::programs::Reach;
use anyhow::{Context, Result, bail};
use ociseed_base::{Events, Problem};
use ociseed_images::artifacts::LeftOut;
use ociseed_images::lfs;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use tempfile::NamedTempFile;

pub struct Reader<'a> {
    pub charts: &'a Charts<'a>,
    pub left_out: &'a LeftOut,
    pub events: Events,
    values: &'a Values,
    /// That of the charts which the user gives as a PATH.
    life: Life,
    /// All manifests together, against the limit.
    bytes_read: AtomicU64,
    /// The names by which values may be given to the charts and releases that have been met.
    names: Mutex<BTreeSet<String>>,
    /// Copies of the files of values that are pipes, and so can be read only once.
    piped_values: Memo<OsString, Result<Arc<NamedTempFile>, Problem>>,
    /// The kustomizations that have been built as they are.
    built: Memo<PathBuf, Result<Built, Problem>>,
    noted: Memo<String, ()>,
}

/// A text, and what keeps it from being all that is needed.
pub struct Read {
    pub input: Input,
    pub gaps: Vec<Gap>,
}

impl<'a> Reader<'a> {
    pub fn new(values: &'a Values, charts: &'a Charts<'a>, life: Life, left_out: &'a LeftOut, events: &Events) -> Self {
        Self {
            charts,
            left_out,
            events: events.with_each_warning_once(),
            values,
            life,
            bytes_read: AtomicU64::new(0),
            names: Mutex::default(),
            piped_values: Memo::default(),
            built: Memo::default(),
            noted: Memo::default(),
        }
    }

    /// A part that the user has given.
    pub fn read(&self, part: &Part) -> Result<Read> {
        let label = part.label();
        let read = match part.kind {
            Kind::StandardInput => self.plain(label.clone(), std::io::stdin()),
            Kind::File => self.file(label.clone(), &part.path),
            Kind::Kustomization => self.given_kustomization(part),
            Kind::Chart => self.given_chart(part),
        };
        read.context(label)
    }

    pub fn file(&self, label: String, path: &Path) -> Result<Read> {
        self.plain(label, File::open(path)?)
    }

    fn plain(&self, label: String, content: impl std::io::Read) -> Result<Read> {
        let bytes = read_within(content, limits::BYTES.saturating_sub(self.bytes_read.load(Relaxed)))?;
        lfs::refuse_pointer(&bytes)?;
        self.count(bytes.len())?;
        Ok(Read { input: Input::new(label, false, bytes), gaps: Vec::new() })
    }

    fn given_kustomization(&self, part: &Part) -> Result<Read> {
        let built = self.kustomize(&part.label(), &part.path, &Edits::default(), Reach::ItsFolder)?;
        let text = if self.life == Life::TemplateOnly { built.text } else { built.text + &built.listed };
        Ok(Read { input: self.rendered(part.label(), text)?, gaps: Vec::new() })
    }

    pub fn kustomize(&self, label: &str, folder: &Path, edits: &Edits, reach: Reach) -> Result<Built> {
        let build = || {
            self.events.step(format!("Rendering {label} with kustomize"));
            let built = kustomize::build(folder, edits, reach, self.charts, &self.values.arguments)?;
            self.pass_on(&built.notes);
            Ok(built)
        };
        if !edits.is_empty() {
            return Ok(build()?);
        }
        match self.built.get(folder.canonicalize()?, build) {
            // It may have been tried within its own folder only.
            Err(problem) if reach == Reach::Anywhere && problem.to_string().contains("is not in or below") => {
                Ok(build()?)
            }
            outcome => Ok(outcome?),
        }
    }

    fn given_chart(&self, part: &Part) -> Result<Read> {
        let label = part.label();
        let arguments = self.arguments_for(&names_of(part), true)?;
        let chart = if is_url(&part.path) {
            Chart::of_archive(self.charts.get(&Remote::at(&label, ""), &arguments)?)?
        } else {
            Chart::at(&part.path, Builder::Author, self.left_out, self.charts, &arguments)?
        };
        let rendered =
            self.helm(&label, &chart, &Release { name: None, values: Vec::new(), arguments, life: self.life })?;
        let mut text = rendered.install;
        if self.life == Life::InstalledAndUpgraded {
            text = charts::united(&text, &rendered.upgrade.unwrap_or_default()) + &rendered.listed;
        }
        Ok(Read { input: self.rendered(label, text)?, gaps: rendered.gaps })
    }

    pub fn helm(&self, label: &str, chart: &Chart, release: &Release) -> Result<Rendered> {
        for warning in &chart.warnings {
            self.events.warning(warning.to_string());
        }
        self.events.step(format!("Rendering {label} with helm"));
        let rendered = charts::render(chart, release)?;
        self.pass_on(&rendered.notes);
        Ok(rendered)
    }

    fn pass_on(&self, notes: &[String]) {
        for note in notes {
            self.note_once(note.clone());
        }
    }

    pub fn note_once(&self, note: String) {
        self.noted.get(note.clone(), || self.events.note(note));
    }

    /// Holds `text` against the limit.
    pub fn rendered(&self, label: String, text: String) -> Result<Input> {
        self.count(text.len())?;
        Ok(Input::new(label, true, text.into_bytes()))
    }

    fn count(&self, bytes: usize) -> Result<()> {
        if self.bytes_read.fetch_add(bytes as u64, Relaxed) + bytes as u64 > limits::BYTES {
            bail!(limits::too_many_bytes());
        }
        Ok(())
    }

    /// The user's arguments for helm, for the chart or release that has these names.
    pub fn arguments_for(&self, names: &[String], is_given: bool) -> Result<Vec<OsString>> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner).extend(names.iter().cloned());
        let mut arguments = self.values.for_chart(names, is_given);
        for position in 1..arguments.len() {
            let file = &arguments[position];
            let is_pipe = || file == "-" || std::fs::metadata(file).is_ok_and(|metadata| !metadata.is_file());
            if arguments[position - 1] == "--values" && is_pipe() {
                let copy = self.piped_values.get(file.clone(), || Ok(copy_of_pipe(file.as_ref())?.into()))?;
                arguments[position] = copy.path().into();
            }
        }
        Ok(arguments)
    }

    /// Fails if a value is for no chart that has been met.
    pub fn check_values(&self) -> Result<()> {
        Ok(self.values.check_scoped(&self.names.lock().unwrap_or_else(PoisonError::into_inner))?)
    }
}

fn copy_of_pipe(path: &Path) -> Result<NamedTempFile> {
    let content = if path == Path::new("-") {
        read_within(std::io::stdin(), limits::BYTES)
    } else {
        read_within(File::open(path)?, limits::BYTES)
    };
    let copy = NamedTempFile::new()?;
    std::fs::write(&copy, content.with_context(|| path.display().to_string())?)?;
    Ok(copy)
}

/// The last part of a chart's path, without a tag, and the path as it was given.
pub fn names_of(part: &Part) -> [String; 2] {
    let identity = part.identity();
    let file_name = identity.file_name().unwrap_or_default().to_string_lossy();
    let last_part = file_name.split([':', '@']).next().unwrap_or_default();
    [last_part.into(), part.label().trim_start_matches("./").trim_end_matches('/').into()]
}
