//! `ociseed.lock`: what each name of a declaration has come to.

use anyhow::{Result, bail, ensure};
use glob::Pattern;
use ociseed_base::Problem;
use ociseed_images::sources::Pin;
use ociseed_manifests::ChartPin;
use ociseed_registry::digest::Digest;
use ociseed_registry::name::ImageName;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const FORMAT: u64 = 2;
/// The first format that has the modes of files.
const FORMAT_WITH_MODES: u64 = 2;
const HEADING: &str = "# Written by `ociseed pack`. Keep it beside its declaration. `--update` resolves afresh.\n";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Lock {
    pub ociseed_lock: u64,
    /// Those for which the images' attachments were looked for.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub platforms: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub charts: BTreeMap<String, ChartPin>,
    /// For a folder, the digest of the list of its files.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, Digest>,
    /// Those of the `files`, and of the files in those folders, that have the x bit where they lie.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub executables: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub images: BTreeMap<String, Pin>,
}

/// What one entry of a declaration's `files` adds to the lock.
pub struct LockedFiles {
    pub digest: Digest,
    pub executables: BTreeSet<String>,
}

/// How the user wants the lock to be used.
#[derive(Clone, Default)]
pub struct Locking {
    /// Nothing may be resolved that it lacks.
    pub is_strict: bool,
    /// What is to be resolved afresh.
    pub update: Vec<Pattern>,
}

/// A lock as it was, and as this run would have it.
pub struct Renewal {
    pub path: PathBuf,
    pub(super) old: Option<Lock>,
    pub(super) new: Lock,
}

impl Lock {
    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Versioned {
            ociseed_lock: u64,
        }
        let unreadable = |cause: serde_saphyr::Error| {
            Problem::new(format!(
                "it is not a lock of ociseed: {}",
                cause.to_string().lines().next().unwrap_or_default()
            ))
            .hint("fix it, or move it away to resolve all afresh")
        };
        let format = serde_saphyr::from_str::<Versioned>(text).map_err(unreadable)?.ociseed_lock;
        ensure!((1..=FORMAT).contains(&format), "it has the format {format}, which needs a newer ociseed");
        Ok(serde_saphyr::from_str(text).map_err(unreadable)?)
    }

    pub fn has_modes_of(&self, key: &str) -> bool {
        self.ociseed_lock >= FORMAT_WITH_MODES && self.files.contains_key(key)
    }

    fn keys(&self) -> impl Iterator<Item = &String> {
        self.charts.keys().chain(self.files.keys()).chain(self.images.keys())
    }

    /// Without the entries that any of `patterns` matches.
    pub fn without(mut self, patterns: &[Pattern]) -> Self {
        let stays = |key: &String| !patterns.iter().any(|pattern| matches(pattern, key));
        self.charts.retain(|key, _| stays(key));
        self.files.retain(|key, _| stays(key));
        self.images.retain(|key, _| stays(key));
        self
    }
}

/// A pattern is held against the whole key, against its first word, against that without a tag, and against the last part of that.
fn matches(pattern: &Pattern, key: &str) -> bool {
    let word = key.split(' ').next().unwrap_or(key);
    let name = word.trim_start_matches("oci://");
    let repository = ImageName::literal(name).map_or(name.into(), |own| own.repository.to_string());
    [key, word, &repository, repository.rsplit('/').next().unwrap_or_default()].iter().any(|own| pattern.matches(own))
}

impl Renewal {
    /// For a run that has not looked at everything.
    pub fn keep_the_rest(&mut self) {
        if let Some(mut old) = self.old.clone() {
            old.charts.append(&mut self.new.charts);
            let is_renewed = |path: &String| self.new.files.keys().any(|key| Path::new(path).starts_with(key));
            old.executables.retain(|path| !is_renewed(path));
            old.executables.append(&mut self.new.executables);
            // The modes of the files that this run has not looked at stay unknown.
            let knows_all_modes = old.files.keys().all(|key| old.has_modes_of(key) || self.new.files.contains_key(key));
            old.ociseed_lock = if knows_all_modes { FORMAT } else { old.ociseed_lock };
            old.files.append(&mut self.new.files);
            old.images.append(&mut self.new.images);
            self.new = Lock { platforms: std::mem::take(&mut self.new.platforms), ..old };
        }
    }

    /// For `--locked`.
    pub fn require_none(&self) -> Result<()> {
        fn changed<'a, T: PartialEq>(new: &'a BTreeMap<String, T>, old: &BTreeMap<String, T>) -> Vec<&'a String> {
            new.iter().filter(|(key, own)| old.get(*key) != Some(own)).map(|(key, _)| key).collect()
        }
        let (path, new, hint) =
            (self.path.display(), &self.new, "run `ociseed pack` without --locked, and keep the lock that it writes");
        let Some(old) = &self.old else { bail!(Problem::new(format!("--locked: there is no {path}")).hint(hint)) };
        let keys =
            [changed(&new.charts, &old.charts), changed(&new.files, &old.files), changed(&new.images, &old.images)];
        let platforms = (new.platforms != old.platforms).then(|| "these platforms".into());
        let problem = Problem::new(format!("--locked: {path} lacks these, or has them otherwise:"))
            .details(keys.concat().into_iter().cloned().chain(platforms));
        ensure!(problem.details.is_empty(), problem.hint(hint));
        Ok(())
    }

    /// Whether `pattern` is about any of its entries.
    pub fn has(&self, pattern: &Pattern) -> bool {
        self.new.keys().any(|key| matches(pattern, key))
    }

    /// The file's new content, unless it has that already.
    pub fn text(&self) -> Result<Option<String>> {
        // Only a lock that keeps entries of an earlier format has that format's number already.
        let format = if self.new.ociseed_lock == 0 { FORMAT } else { self.new.ociseed_lock };
        let new = Lock { ociseed_lock: format, ..self.new.clone() };
        if self.old.as_ref() == Some(&new) {
            return Ok(None);
        }
        Ok(Some(format!("{HEADING}{}", serde_saphyr::to_string(&new)?)))
    }
}
