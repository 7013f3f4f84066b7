//! The files of one revision of a repository.

use crate::yaml::{items, text};
use globset::{GlobBuilder, GlobMatcher};
use ociseed_registry::tar_guard::contained_path;
use serde_json::Value;
use std::path::{Component, Path, PathBuf};
use walkdir::WalkDir;

#[derive(Clone, Debug)]
pub struct Tree {
    /// The number of the PATH that it belongs to.
    pub checkout: usize,
    /// Where its files are: in the checkout, or in a scratch folder for another revision.
    pub root: PathBuf,
    /// The same folder in the checkout.
    pub checked_out: PathBuf,
    /// That other revision, as the object calls it, and its commit.
    pub revision: Option<(String, String)>,
}

/// A file or folder that exists, and is inside its tree.
#[derive(Clone, Debug)]
pub struct Place {
    pub tree: Tree,
    pub relative: String,
}

impl Tree {
    pub fn place(&self, path: &str) -> Option<Place> {
        let relative = normalized(path)?;
        let real = self.root.join(&relative).canonicalize().ok()?;
        if !real.starts_with(self.root.canonicalize().ok()?) {
            return None;
        }
        Some(Place { tree: self.clone(), relative })
    }

    pub fn require(&self, path: &str) -> Result<Place, String> {
        self.place(path).ok_or_else(|| {
            let revision = self.revision.as_ref().map(|(name, _)| format!(" at {name}")).unwrap_or_default();
            format!(
                "the path ./{} is not in this repository{revision}",
                path.trim_start_matches("./").trim_start_matches('/')
            )
        })
    }

    /// The files and folders whose paths match, in order. With `crosses_folders`, a `*` also matches a `/`.
    pub fn matching(&self, pattern: &str, crosses_folders: bool) -> Result<Vec<Place>, String> {
        let pattern = normalized(pattern).ok_or(format!("the path {pattern} leaves the repository"))?;
        let matcher = glob(&pattern, crosses_folders)?;
        let parts: Vec<&str> = pattern.split('/').collect();
        let fixed: Vec<&str> = parts.iter().copied().take_while(|part| !has_wildcard(part)).collect();
        let depth = if crosses_folders || pattern.contains("**") { usize::MAX } else { parts.len() - fixed.len() };

        let walk = WalkDir::new(self.root.join(fixed.join("/"))).max_depth(depth).sort_by_file_name().into_iter();
        let mut places = Vec::new();
        for entry in walk.filter_entry(|entry| entry.file_name() != ".git").flatten() {
            let relative = entry.path().strip_prefix(&self.root).ok().and_then(Path::to_str).unwrap_or_default();
            if !relative.is_empty() && matcher.is_match(relative) {
                places.extend(self.place(relative));
            }
        }
        Ok(places)
    }

    /// For messages.
    pub fn label(&self, path: &Path) -> String {
        match (&self.revision, path.strip_prefix(&self.root)) {
            (Some((name, _)), Ok(relative)) => format!("{name}:{}", relative.display()),
            _ => path.display().to_string(),
        }
    }
}

impl Place {
    pub fn path(&self) -> PathBuf {
        self.tree.root.join(&self.relative)
    }

    pub fn in_the_checkout(&self) -> PathBuf {
        self.tree.checked_out.join(&self.relative)
    }

    /// Those of a list of `paths` that exist from here.
    pub fn those_that_exist(&self, paths: &Value) -> Value {
        items(paths).iter().filter(|path| self.tree.place(&self.join(&text(path))).is_some()).cloned().collect()
    }

    /// The path in the tree that `path` means from here. One that begins with `/` starts at the tree's top.
    pub fn join(&self, path: &str) -> String {
        if path.starts_with('/') { path.into() } else { format!("{}/{path}", self.relative) }
    }
}

pub fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}

pub fn glob(pattern: &str, crosses_folders: bool) -> Result<GlobMatcher, String> {
    let glob = GlobBuilder::new(pattern).literal_separator(!crosses_folders).build();
    Ok(glob.map_err(|cause| cause.to_string())?.compile_matcher())
}

/// With no `.`, `..` or leading `/`. `None` if it leads out of the tree.
fn normalized(path: &str) -> Option<String> {
    let mut kept = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) => kept.push(name),
            Component::ParentDir if !kept.pop() => return None,
            _ => {}
        }
    }
    contained_path(kept.to_str()?)
}
