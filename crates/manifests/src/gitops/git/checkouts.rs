//! Finds the checkout, among those that the PATHs are in, that an object's repository is.

use super::history::{History, Resolved, Revision};
use super::tree::{Tree, has_wildcard};
use ociseed_images::remote::without_login;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// A repository as an object names it.
#[derive(Clone)]
pub struct GitSource {
    pub url: Option<String>,
    pub revision: Revision,
    /// Flux was installed from that repository, so it is the one that the object is in.
    pub is_bootstrap: bool,
}

/// One for each PATH.
pub struct Checkouts(Vec<Checkout>);

struct Checkout {
    /// The PATH, or the folder that it is in.
    folder: PathBuf,
    /// The folder that has `.git`.
    top: Option<PathBuf>,
    /// The last part of each of its remotes' URLs. A site's copy of a repository has another host, but seldom another name.
    names: Vec<String>,
    history: OnceLock<Result<History, String>>,
}

impl Checkouts {
    pub fn around(paths: &[PathBuf]) -> Self {
        Self(paths.iter().map(|path| Checkout::around(path)).collect())
    }

    pub fn has(&self, url: &str) -> bool {
        self.0.iter().any(|checkout| checkout.names.contains(&name_of(url)))
    }

    /// The files of `source`, for an object in the checkout `near` that wants `path` of them. If the revision is not here, those
    /// are the files that are checked out, and the second value says so.
    pub fn tree(&self, source: &GitSource, path: &str, near: usize) -> Result<(Tree, Option<String>), String> {
        let relative = path.trim_start_matches("./").trim_matches('/');
        let is_named =
            |number: &usize| source.url.as_ref().is_some_and(|url| self.0[*number].names.contains(&name_of(url)));
        let certain =
            if source.is_bootstrap { Some(near) } else { [near].into_iter().chain(0..self.0.len()).find(is_named) };
        let number = certain.unwrap_or(near);
        let (trees, doubt) = self.0[number].trees(number, &source.revision);

        // Where no remote tells, a path that exists does. But every repository has a top.
        let is_unknown = source.url.is_none() || self.0[number].names.is_empty();
        let first_part = relative.split('/').next().unwrap_or_default();
        let may_be_it = certain.is_some() || (is_unknown && !matches!(first_part, "" | "."));
        let with = |path: &str| trees.iter().find(|tree| tree.place(path).is_some());
        let fallback = if certain.is_some() || has_wildcard(first_part) { trees.first() } else { None };
        match with(relative).or(with(first_part)).or(fallback) {
            Some(tree) if may_be_it => Ok((tree.clone(), doubt)),
            _ => {
                let place = source.url.as_ref().map(|url| format!(" of {}", without_login(url))).unwrap_or_default();
                Err(format!("the path ./{relative}{place} is not in this repository"))
            }
        }
    }

    pub fn commit_of(&self, tree: &Tree) -> Option<String> {
        match &tree.revision {
            Some((_, commit)) => Some(commit.clone()),
            None => self.0[tree.checkout].history().ok()?.head().map(String::from),
        }
    }

    /// Whether `path` is only on this machine, although Git has the file `beside` it. A controller then does not see it.
    pub fn is_untracked(&self, tree: &Tree, path: &Path, beside: &Path) -> bool {
        let (Ok(path), Ok(beside)) = (path.canonicalize(), beside.canonicalize()) else { return false };
        let history = self.0[tree.checkout].history();
        tree.revision.is_none() && history.is_ok_and(|history| history.tracks(&beside) && !history.tracks(&path))
    }
}

impl Checkout {
    fn around(path: &Path) -> Self {
        let parent = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        let folder = if path.is_dir() { path } else { parent };
        let real = folder.canonicalize().unwrap_or_default();
        let top = real.ancestors().find(|above| above.join(".git").exists()).map(Path::to_owned);

        let config = top.as_deref().and_then(config_of).unwrap_or_default();
        let urls = config.lines().filter_map(|line| line.trim().strip_prefix("url")?.trim().strip_prefix('='));
        Self { folder: folder.into(), names: urls.map(name_of).collect(), top, history: OnceLock::new() }
    }

    fn history(&self) -> Result<&History, String> {
        let read = || History::of(self.top.as_ref().ok_or("this folder has no Git history")?);
        self.history.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    /// One for each place where its paths may begin: the top of the checkout, and the PATH.
    fn trees(&self, number: usize, revision: &Revision) -> (Vec<Tree>, Option<String>) {
        let real = self.folder.canonicalize().unwrap_or_default();
        let above = self.top.iter().filter(|top| **top != real);
        let checked_out =
            |root: &PathBuf| Tree { checkout: number, root: root.clone(), checked_out: root.clone(), revision: None };
        let mut trees: Vec<Tree> = above.chain([&self.folder]).map(checked_out).collect();

        let (files, commit) = match self.export(revision) {
            Ok(Some(exported)) => exported,
            Ok(None) => return (trees, None),
            Err(why) => return (trees, Some(format!("it takes the Git revision {revision}, and {why}"))),
        };
        for tree in &mut trees {
            let root = tree.root.canonicalize().unwrap_or_default();
            let below_the_top = self.top.as_ref().and_then(|top| root.strip_prefix(top).ok());
            tree.root = files.join(below_the_top.unwrap_or(Path::new("")));
            tree.revision = Some((revision.to_string(), commit.clone()));
        }
        (trees, None)
    }

    /// The folder with that revision's files, and its commit. `None` if it is what is checked out.
    fn export(&self, revision: &Revision) -> Result<Option<(PathBuf, String)>, String> {
        if *revision == Revision::CheckedOut {
            return Ok(None);
        }
        let history = match self.history() {
            Err(_) if revision.is_the_main_branch() => return Ok(None),
            outcome => outcome?,
        };
        match history.resolve(revision).ok_or("this checkout's history lacks that; `git fetch --tags` may bring it")? {
            Resolved::WorkingTree => Ok(None),
            Resolved::Commit(commit) => Ok(Some((history.export(&commit)?, commit))),
        }
    }
}

/// In a submodule or a second working tree, `.git` is a file that says where the real one is.
fn config_of(top: &Path) -> Option<String> {
    let mut folder = top.join(".git");
    if let Ok(pointer) = std::fs::read_to_string(&folder) {
        folder = top.join(pointer.trim().strip_prefix("gitdir: ")?);
    }
    let common = std::fs::read_to_string(folder.join("commondir")).unwrap_or_default();
    std::fs::read_to_string(folder.join(common.trim()).join("config")).ok()
}

fn name_of(url: &str) -> String {
    let bare = url.trim().trim_end_matches('/').trim_end_matches(".git");
    bare.rsplit(['/', ':']).next().unwrap_or_default().to_lowercase()
}
