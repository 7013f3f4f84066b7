//! Reads `ociseed.yaml`.

use super::fields::{Faults, Field, Fields};
use super::model::{Chart, Declaration, File, Image, Origin};
use super::{hauler, install};
use anyhow::{Result, ensure};
use glob::Pattern;
use ociseed_base::{Problem, count};
use ociseed_images::platform;
use ociseed_manifests::yaml::{self, Allowance, Error, Lines, Node, to_json};
use ociseed_registry::digest::Digest;
use serde_json::Value;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

const MOST_BYTES: u64 = 16 << 20;
const NAMES: [&str; 2] = ["ociseed.yaml", "ociseed.yml"];
const HAULER_GROUP: &str = "hauler.cattle.io";

/// Whether a SOURCE is one, and not an archive or a folder.
pub fn is_declaration(path: &Path) -> bool {
    path.extension().is_some_and(|own| ["yaml", "yml"].iter().any(|ending| own.eq_ignore_ascii_case(ending)))
        && path.is_file()
}

/// Parts the PATHs of `images` and `--covers` into declarations and the rest. A folder also stands for the `ociseed.yaml` in it.
pub fn among(paths: &[PathBuf]) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let mut declarations = Vec::new();
    let mut others = Vec::new();
    for path in paths {
        if is_no_manifest(path) || (is_declaration(path) && is_valid(path)) {
            declarations.push(path.clone());
            continue;
        }
        declarations.extend(NAMES.iter().map(|name| path.join(name)).filter(|inside| inside.is_file()));
        others.push(path.clone());
    }
    (declarations, others)
}

/// Whether it is a declaration, even one with a mistake in it, that a search for images would take only a part of.
pub fn is_no_manifest(path: &Path) -> bool {
    if !is_declaration(path) {
        return false;
    }
    let first = yaml::file(path).unwrap_or_default();
    if let Some(version) = first["apiVersion"].as_str() {
        return version.contains(HAULER_GROUP);
    }
    let has_entries = |key: &str| yaml::items(&first[key]).iter().any(|entry| entry["from"] != Value::Null);
    let has_manifests = first["manifests"].is_array() && is_valid(path);
    NAMES.iter().any(|name| path.ends_with(name))
        || has_entries("charts")
        || has_entries("files")
        || has_entries("install")
        || has_manifests
}

fn is_valid(path: &Path) -> bool {
    text_of(path).is_ok_and(|text| parse(&text, path.parent().unwrap_or(path)).is_ok())
}

pub fn text_of(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MOST_BYTES, "it is over the limit of {} MiB", MOST_BYTES >> 20);
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Several documents add up. `folder` is where its paths start.
pub fn parse(text: &str, folder: &Path) -> Result<Declaration, Problem> {
    let (mut declaration, faults, mut is_foreign) = (Declaration::default(), Faults::default(), false);
    let outcome = yaml::documents(text, 0, &mut Allowance::default(), &mut |document, _| {
        let field = Field::document(&document, &faults);
        match document.value_of("apiVersion") {
            Some(version) if version.contains(HAULER_GROUP) => {
                hauler::read(field, folder, &mut declaration).unwrap_or_default()
            }
            Some(_) => is_foreign = true,
            None if to_json(&document).is_null() => {}
            None => read(field, folder, &mut declaration).unwrap_or_default(),
        }
        Ok(())
    });
    let (mut faults, lines) = (faults.0.into_inner(), Lines::of(text));
    if let Err(Error::Syntax { offset, message } | Error::Limit { offset, message }) = outcome {
        faults.push((offset, message));
    }
    faults.sort();
    // Two applications can then each have a file of one name.
    if let Some(application) = &declaration.name {
        for file in &mut declaration.files {
            file.name = format!("{application}/{}", file.name);
        }
    }
    let Declaration { images, charts, manifests, files, install, .. } = &declaration;
    let is_empty = [images.len(), charts.len(), manifests.len(), files.len(), install.len()] == [0; 5];
    let problem = match faults.len() {
        _ if text.contains('\0') => return Err(Problem::new("it is not text; UTF-16 needs its byte-order mark")),
        _ if is_foreign => Problem::new("it has an apiVersion that is not Hauler's, so it declares nothing to carry"),
        0 if is_empty => Problem::new("it names no image, chart, manifest or file"),
        0 => return Ok(declaration),
        number => Problem::new(format!("it has {}:", count(number, "mistake")))
            .details(faults.iter().map(|(offset, message)| format!("line {}: {message}", lines.number(*offset)))),
    };
    Err(match is_empty {
        true => problem.hint("the images of manifests come with --manifests PATH, a chart with --chart PATH, and any file with --file PATH"),
        false => problem,
    })
}

fn read(document: Field, folder: &Path, all: &mut Declaration) -> Option<()> {
    let fields = document.fields("images: [nginx:1.27]")?;
    let image = |own: Field| Some(Image { reference: own.reference()?, platforms: Vec::new(), key: None });
    all.platforms.extend(fields.list("platforms", |own| own.parsed(platform::parse)));
    all.images.extend(fields.list("images", image));
    all.charts.extend(fields.list("charts", |own| chart(own, folder)));
    all.manifests.extend(fields.list("manifests", |own| own.path(folder)));
    all.files.extend(fields.list("files", |own| file(own, folder)));
    all.exclude.extend(fields.list("exclude", |own| own.parsed(Pattern::new)));
    all.verify_keys.extend(fields.list("verifyKeys", |own| own.path(folder)));
    install::read(&fields, folder, all);
    Some(())
}

fn chart(entry: Field, folder: &Path) -> Option<Chart> {
    chart_in(&entry.fields("{from: ./chart}")?, folder)
}

/// Reads the keys that an entry of `charts` and one of `install` share.
pub fn chart_in(fields: &Fields, folder: &Path) -> Option<Chart> {
    let entry = fields.own;
    let from = fields.required("from").and_then(|own| own.origin(folder, &["oci", "https", "http"]));
    let (name, version) = (fields.get("name"), fields.get("version"));
    match &from {
        Some(Origin::Path(..)) => {
            name.iter().chain(&version).for_each(|own| own.fault("a chart at a path has its own").unwrap_or_default())
        }
        Some(Origin::Url(url)) if name.is_none() && !ociseed_manifests::is_url(url.as_ref()) => {
            entry.fault::<()>("`name` is missing, which says what to take from that Helm repository");
        }
        _ => {}
    }
    let (values, mut set) = (fields.list("values", |own| own.path(folder)), Vec::new());
    match fields.get("set") {
        Some(Field { node: Node::Map(entries), .. }) => {
            entries.iter().rev().for_each(|(key, value)| settings(key.value().into(), value, &mut set))
        }
        other => drop(other.map(|own| own.fields("{image.tag: '2'}"))),
    }
    let images = fields.get("images").and_then(Field::boolean).unwrap_or(true);
    let (name, version) = (name.and_then(Field::text), version.and_then(Field::text));
    Some(Chart { from: from?, name, version, values, set, images, platforms: Vec::new() })
}

/// helm's flags that give `key` this value. A mapping sets each of its keys, and so leaves the others alone.
fn settings(key: String, value: &Node, all: &mut Vec<(&'static str, OsString)>) {
    let escaped = |text: &str, special: &[char]| {
        String::from_iter(text.chars().flat_map(|c| special.contains(&c).then_some('\\').into_iter().chain([c])))
    };
    match (value, to_json(value)) {
        (Node::Map(entries), _) if !entries.is_empty() => {
            for (own, value) in entries.iter().rev() {
                settings(format!("{key}.{}", escaped(own.value(), &['\\', '.', ',', '=', '['])), value, all);
            }
        }
        // As a number, the tag 1.10 would become 1.1.
        (Node::Text(text), Value::Number(_)) => all.push(("--set", format!("{key}={}", text.value()).into())),
        (_, value) => all.push(("--set-json", format!("{key}={value}").into())),
    }
}

fn file(entry: Field, folder: &Path) -> Option<File> {
    let fields = entry.fields("{from: ./tool}")?;
    let origin = |own: Field| own.origin(folder, &["https", "http"]);
    let from = fields.required("from").map(|own| match own.node {
        Node::List(items) if items.is_empty() => own.fault("it is empty").unwrap_or_default(),
        Node::List(_) => own.list(origin),
        _ => Vec::from_iter(origin(own)),
    });
    let name = entry.file_name(fields.get("name"), from.iter().flatten().next());
    let sha256 = fields.get("sha256").and_then(|own| own.parsed(Digest::from_checksum));
    let executable = fields.get("executable").and_then(Field::boolean);
    Some(File { from: from.filter(|own| !own.is_empty())?, name: name?, sha256, executable })
}
