//! The Git repository that a PATH is in.

use super::target::GitPath;
use glob::{MatchOptions, Pattern};
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

pub struct Repository {
    /// Where its paths may begin: at the PATH, or at the top of its checkout.
    roots: Vec<PathBuf>,
    /// The last part of each of its remotes' URLs.
    names: Vec<String>,
}

impl Repository {
    pub fn around(path: &Path) -> Self {
        let folder = if path.is_dir() {
            path
        } else {
            path.parent().filter(|own| *own != Path::new("")).unwrap_or(Path::new("."))
        };
        let top = folder
            .canonicalize()
            .ok()
            .and_then(|own| own.ancestors().find(|above| above.join(".git").exists()).map(Path::to_owned));
        let config =
            top.as_ref().and_then(|own| std::fs::read_to_string(own.join(".git/config")).ok()).unwrap_or_default();
        let names = config
            .lines()
            .filter_map(|line| line.trim().strip_prefix("url")?.trim().strip_prefix('='))
            .map(name_of)
            .collect();
        Self { roots: [folder.to_owned()].into_iter().chain(top).collect(), names }
    }

    /// The error says why it is not here.
    pub fn find(&self, GitPath { path, url, is_bootstrap }: &GitPath) -> Result<PathBuf, String> {
        let relative = path.trim_start_matches("./").trim_matches('/');
        // `None` where nothing tells. A path that exists then does, unless it is the top, which every repository has.
        let is_own = is_bootstrap
            .then_some(true)
            .or(url.as_ref().filter(|_| !self.names.is_empty()).map(|own| self.names.contains(&name_of(own))));
        let is_inside = |root: &&PathBuf| {
            root.join(relative)
                .canonicalize()
                .and_then(|own| Ok(own.starts_with(root.canonicalize()?)))
                .unwrap_or(false)
        };
        let root = self.roots.iter().find(is_inside).filter(|_| is_own.unwrap_or(!matches!(relative, "" | ".")));
        root.map(|own| own.join(relative)).ok_or_else(|| {
            let place = url.as_ref().map(|own| format!(" of {}", without_password(own))).unwrap_or_default();
            format!("the path ./{relative}{place} is not in this repository")
        })
    }

    /// Relative to its top, and sorted.
    pub fn folders(&self, pattern: &Pattern) -> Vec<String> {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let below = |root: &PathBuf| {
            let walk = WalkDir::new(root)
                .min_depth(1)
                .max_depth(pattern.as_str().split('/').count())
                .sort_by_file_name()
                .into_iter();
            let folders = walk
                .filter_entry(|own| own.file_type().is_dir() && !own.file_name().as_encoded_bytes().starts_with(b"."));
            let paths =
                folders.flatten().filter_map(|own| Some(own.path().strip_prefix(root).ok()?.to_str()?.to_owned()));
            Vec::from_iter(paths.filter(|own| pattern.matches_with(own, options)))
        };
        self.roots.iter().map(below).find(|own| !own.is_empty()).unwrap_or_default()
    }
}

fn name_of(url: &str) -> String {
    url.trim()
        .trim_end_matches('/')
        .trim_end_matches(".git")
        .rsplit(['/', ':'])
        .next()
        .unwrap_or_default()
        .to_lowercase()
}

fn without_password(url: &str) -> &str {
    url.rsplit('@').next().unwrap_or(url)
}
