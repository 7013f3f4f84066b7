//! Reads the files that Helm would load from a chart's folder.

use super::files::ChartFiles;
use anyhow::{Context, Result, ensure};
use glob::{MatchOptions, Pattern};
use ociseed_images::artifacts::LeftOut;
use ociseed_images::artifacts::chart::UNPACKED_BYTES;
use std::collections::BTreeMap;
use std::path::Path;
use walkdir::WalkDir;

pub struct Read {
    pub chart: ChartFiles,
    /// Whether helm would load more from the folder than this has.
    pub has_left_something_out: bool,
}

pub fn read(folder: &Path, left_out: &LeftOut) -> Result<Read> {
    let rules = Rules::parse(&std::fs::read(folder.join(".helmignore")).unwrap_or_default())?;
    let mut files = BTreeMap::new();
    let mut has_left_something_out = false;
    let mut total_bytes = 0;
    let mut walk = WalkDir::new(folder).min_depth(1).follow_links(true).into_iter();
    while let Some(entry) = walk.next() {
        let entry = entry?;
        let path = entry.path().strip_prefix(folder)?.to_string_lossy().into_owned();
        let is_folder = entry.file_type().is_dir();
        let is_ignored = rules.ignore(&path, is_folder);
        if is_ignored || left_out.has(entry.path()) {
            has_left_something_out |= !is_ignored;
            if is_folder {
                walk.skip_current_dir();
            }
        } else if !is_folder {
            ensure!(entry.file_type().is_file(), "{path} is neither a file nor a folder");
            total_bytes += entry.metadata()?.len();
            ensure!(total_bytes <= UNPACKED_BYTES, "it has more than the {} MiB that helm loads", UNPACKED_BYTES >> 20);
            let content = std::fs::read(entry.path()).with_context(|| format!("cannot read {path}"))?;
            files.insert(path, content);
        }
    }
    Ok(Read { chart: ChartFiles::of_files(files)?, has_left_something_out })
}

/// Those of a `.helmignore`. They look like Git's, but a later one never takes back an earlier one.
struct Rules(Vec<Rule>);

struct Rule {
    pattern: Pattern,
    /// Otherwise it is held against the last part of a path.
    is_for_whole_paths: bool,
    is_for_folders: bool,
    /// Helm then ignores everything that does not match.
    is_negated: bool,
}

impl Rules {
    fn parse(file: &[u8]) -> Result<Self> {
        let text = encoding_rs::UTF_8.decode(file).0;
        let mut rules = Vec::new();
        for line in text.lines().map(str::trim).chain(["templates/.?*"]) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            ensure!(!line.contains("**"), ".helmignore has {line}, and helm takes no **");
            let written = line.strip_prefix('!').unwrap_or(line);
            let glob = written.strip_suffix('/').unwrap_or(written);
            let pattern = Pattern::new(&glob.strip_prefix('/').unwrap_or(glob).replace("[^", "[!"));
            rules.push(Rule {
                pattern: pattern.with_context(|| format!(".helmignore has {line}"))?,
                is_for_whole_paths: glob.contains('/'),
                is_for_folders: written.ends_with('/'),
                is_negated: line.starts_with('!'),
            });
        }
        Ok(Self(rules))
    }

    fn ignore(&self, path: &str, is_folder: bool) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let last_part = path.rsplit('/').next().unwrap_or(path);
        self.0.iter().any(|rule| {
            let subject = if rule.is_for_whole_paths { path } else { last_part };
            let matches = (is_folder || !rule.is_for_folders) && rule.pattern.matches_with(subject, options);
            matches != rule.is_negated
        })
    }
}
