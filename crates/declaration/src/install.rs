//! The keys that make a declaration an application: `name`, `version` and `install`.

use super::fields::{Field, Fields};
use super::model::{Chart, Declaration, Install, Installed, Origin};
use super::read;
use anyhow::{Context, Result, bail};
use ociseed_base::Problem;
use ociseed_images::artifacts::application::{NAME_RULE, is_name};
use ociseed_images::artifacts::install::{Entry, Input, Setting};
use ociseed_images::legal;
use ociseed_manifests as manifests;
use ociseed_registry::digest::Digest;
use semver::Version;
use std::collections::BTreeSet;
use std::path::Path;

/// An application whose charts and manifests have been read.
#[derive(Clone)]
pub struct Application {
    pub name: String,
    pub version: Version,
    pub entries: Vec<Entry>,
}

/// Reads those keys of one document.
pub fn read(fields: &Fields, folder: &Path, declaration: &mut Declaration) {
    let name = fields.get("name");
    let version = fields.get("version");
    let install = fields.get("install");
    if name.is_some() || version.is_some() || (install.is_some() && declaration.name.is_none()) {
        if declaration.name.is_some() {
            fields.own.fault::<()>("an earlier document has named the application already");
        }
        if name.is_none() || version.is_none() {
            fields.own.fault::<()>("an application needs both `name` and `version`");
        }
        declaration.name = name.and_then(legal_name);
        declaration.version = version.and_then(|version| version.parsed(parse_version));
    }
    if let Some(install) = install {
        declaration.install.extend(install.list(|entry| read_entry(entry, folder)));
    }
}

fn legal_name(field: Field) -> Option<String> {
    field.parsed(|text| if is_name(text) { Ok(text.to_owned()) } else { Err(NAME_RULE) })
}

/// It may be written as a Git tag is, with a `v`.
fn parse_version(text: &str) -> Result<Version, &'static str> {
    Version::parse(text.strip_prefix('v').unwrap_or(text))
        .map_err(|_| "expected three numbers, as in 1.4.0 or 1.4.0-rc.1")
}

fn read_entry(entry: Field, folder: &Path) -> Option<Install> {
    let fields = entry.fields("{from: ./chart, namespace: shop}")?;
    let given_release = fields.get("as");
    let release = given_release.and_then(legal_name);
    let namespace = fields.get("namespace").and_then(legal_name).unwrap_or("default".into());
    let chart = read::chart_in(&fields, folder)?;
    let path = match &chart.from {
        Origin::Path(_, path) if !manifests::is_chart(path) => path.clone(),
        _ => return Some(Install { what: Installed::Chart(chart), release, namespace }),
    };

    if !chart.values.is_empty() || !chart.set.is_empty() || !chart.images {
        return entry.fault("`values`, `set` and `images` are for a chart, and these are plain manifests");
    }
    let release = match given_release {
        Some(_) => release?,
        None => name_of_the_file(&chart.from).or_else(|| entry.fault("`as` is missing, and its path gives no name"))?,
    };
    Some(Install { what: Installed::Manifests(path), release: Some(release), namespace })
}

fn name_of_the_file(origin: &Origin) -> Option<String> {
    let file = origin.last_part()?;
    let stem = Path::new(&file).file_stem()?.to_str()?;
    let name = legal::component(stem).replace(['.', '_'], "-");
    if is_name(&name) { Some(name) } else { None }
}

/// All that `apply` needs to install `chart`, whose archive this is.
pub fn input_of(chart: &Chart, archive: &[u8]) -> Result<Input> {
    let mut values = Vec::new();
    for path in &chart.values {
        values.push(read::text_of(path).with_context(|| path.display().to_string())?);
    }
    let mut set = Vec::new();
    for (flag, setting) in &chart.set {
        let setting = setting.to_string_lossy().into_owned();
        set.push(if *flag == "--set" { Setting::Set(setting) } else { Setting::SetJson(setting) });
    }
    Ok(Input::Chart { archive: Digest::of(archive), values, set })
}

/// `--site-values` tells the entries apart by their names alone.
pub fn refuse_namesakes(entries: &[Entry]) -> Result<()> {
    let mut names = BTreeSet::new();
    for Entry { release, .. } in entries {
        if !names.insert(release) {
            let problem = Problem::new(format!("two entries of `install` would be the Helm release {release}"));
            bail!(problem.hint("give one of them another name with the key `as`"));
        }
    }
    Ok(())
}
