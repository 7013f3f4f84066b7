//! What a PATH stands for: files, charts, kustomizations or standard input.

use super::kustomize::FILE_NAMES as KUSTOMIZATIONS;
use super::limits;
use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use ociseed_base::{Events, WrongCall};
use ociseed_images::artifacts::LeftOut;
use std::io::Read;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub struct Input {
    /// The file, or the chart or kustomization that it was rendered from.
    pub label: String,
    pub is_rendered: bool,
    pub bytes: Vec<u8>,
    pub text: String,
    pub encoding: &'static Encoding,
}

impl Input {
    /// As kubectl does, it goes by a byte-order mark, and lets bytes pass that are not text.
    pub fn new(label: String, is_rendered: bool, bytes: Vec<u8>) -> Self {
        let (text, encoding, _) = UTF_8.decode(&bytes);
        Self { label, is_rendered, text: text.into_owned(), encoding, bytes }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    StandardInput,
    File,
    Chart,
    Kustomization,
}

/// What is read or rendered as one.
#[derive(Clone)]
pub struct Part {
    pub path: PathBuf,
    pub kind: Kind,
}

impl Part {
    pub fn label(&self) -> String {
        if self.kind == Kind::StandardInput { "standard input".into() } else { self.path.display().to_string() }
    }

    /// The same however the path was written.
    pub fn identity(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or(self.path.clone())
    }
}

/// Each with the number of the one of `paths` that it is in.
pub fn parts(paths: &[PathBuf], left_out: &LeftOut, events: &Events) -> Result<Vec<(usize, Part)>> {
    let mut parts = Vec::new();
    for (number, path) in paths.iter().enumerate() {
        for part in parts_of(path, left_out, events).with_context(|| path.display().to_string())? {
            parts.push((number, part));
        }
    }
    let pipes = parts.iter().filter(|(_, part)| part.kind == Kind::StandardInput).count();
    ensure!(pipes <= 1, WrongCall("standard input can be read only once".into()));
    Ok(parts)
}

pub fn read_within(from: impl Read, room: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    from.take(room + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > room {
        bail!(limits::too_many_bytes());
    }
    Ok(bytes)
}

/// Of a chart in a registry, or of a chart's archive.
pub fn is_url(path: &Path) -> bool {
    let text = path.to_string_lossy();
    text.starts_with("oci://")
        || (["https://", "http://"].iter().any(|own| text.starts_with(own)) && is_packed_chart(path))
}

/// Whether a path on this machine is one chart, and not manifests.
pub fn is_chart(path: &Path) -> bool {
    is_packed_chart(path) || rendered_kind(path) == Some(Kind::Chart)
}

fn is_packed_chart(path: &Path) -> bool {
    [".tgz", ".tar.gz"].iter().any(|ending| path.to_string_lossy().ends_with(ending))
}

/// What a folder is as a whole, if it must be rendered.
fn rendered_kind(folder: &Path) -> Option<Kind> {
    if KUSTOMIZATIONS.iter().any(|name| folder.join(name).is_file()) {
        return Some(Kind::Kustomization);
    }
    folder.join("Chart.yaml").is_file().then_some(Kind::Chart)
}

pub fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

fn parts_of(path: &Path, left_out: &LeftOut, events: &Events) -> Result<Vec<Part>> {
    let folder = || path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")).to_owned();
    let (path, kind) = match path.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
        _ if path == Path::new("-") => (path.into(), Kind::StandardInput),
        _ if is_url(path) => (path.into(), Kind::Chart),
        _ if path.metadata()?.is_dir() => {
            let parts = in_folder(path, left_out, events)?;
            ensure!(!parts.is_empty(), "it holds no chart, no kustomization, and no .yaml, .yml or .json file");
            return Ok(parts);
        }
        "Chart.yaml" => (folder(), Kind::Chart),
        name if KUSTOMIZATIONS.contains(&name) => (folder(), Kind::Kustomization),
        _ => (path.into(), if is_packed_chart(path) { Kind::Chart } else { Kind::File }),
    };
    Ok(vec![Part { path, kind }])
}

/// For a folder that a controller installs.
pub fn below(folder: &Path) -> Result<Vec<Part>> {
    in_folder(folder, &LeftOut::default(), &Events::ignored())
}

fn in_folder(folder: &Path, left_out: &LeftOut, events: &Events) -> Result<Vec<Part>> {
    let is_visible = |entry: &DirEntry| {
        entry.depth() == 0 || !(entry.file_name().as_encoded_bytes().starts_with(b".") || left_out.has(entry.path()))
    };
    let mut entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible);
    let mut parts = Vec::new();
    while let Some(entry) = entries.next() {
        let entry = match entry {
            // What a link to a folder above leads to is being read already.
            Err(error) if error.loop_ancestor().is_some() => continue,
            entry => entry?,
        };
        let path = entry.path();
        if entry.file_type().is_dir() {
            if let Some(kind) = rendered_kind(path) {
                parts.push(Part { path: path.into(), kind });
                entries.skip_current_dir();
            }
        } else if entry.file_type().is_file() && is_manifest(path) {
            parts.push(Part { path: path.into(), kind: Kind::File });
        } else if is_packed_chart(path) {
            events.warning(format!("skipping {}; if it is a chart, give it as a PATH of its own", path.display()));
        }
    }
    Ok(parts)
}
