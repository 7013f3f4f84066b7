//! Asks the user's own git about a checkout's revisions. It changes nothing there, and fetches nothing.

use crate::charts::version::{self, Range};
use crate::memo::Memo;
use crate::programs;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};
use tempfile::TempDir;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Revision {
    /// Nothing says which it is, so it is what the user has checked out.
    CheckedOut,
    /// The remote's default branch.
    Head,
    Branch(String),
    Tag(String),
    /// The highest tag in a range.
    Range(String),
    /// A commit, or a full name such as `refs/pull/1/head`.
    Exact(String),
    /// Argo CD has one field for all of those.
    Any(String),
}

/// What a revision has come to.
#[derive(Clone)]
pub enum Resolved {
    /// The branch that is checked out, with the changes that are not committed yet.
    WorkingTree,
    Commit(String),
}

pub struct History {
    top: PathBuf,
    /// The commit of each branch and tag, by its full name.
    references: BTreeMap<String, String>,
    /// The short names of the branch that is checked out, and of the remote's default one.
    current_branch: Option<String>,
    default_branch: Option<String>,
    head: Option<String>,
    resolved: Memo<Revision, Option<Resolved>>,
    exports: Memo<String, Result<Arc<TempDir>, String>>,
    tracked: OnceLock<BTreeSet<PathBuf>>,
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CheckedOut | Self::Head => f.write_str("HEAD"),
            Self::Branch(name) | Self::Tag(name) | Self::Range(name) | Self::Exact(name) | Self::Any(name) => {
                f.write_str(name)
            }
        }
    }
}

impl Revision {
    /// A copy of a repository with no history is taken for its main branch.
    pub fn is_the_main_branch(&self) -> bool {
        match self {
            Self::CheckedOut | Self::Head => true,
            Self::Branch(name) | Self::Any(name) => name == "main" || name == "master",
            _ => false,
        }
    }
}

impl History {
    /// The error says why git cannot read it.
    pub fn of(top: &Path) -> Result<Self, String> {
        let listed =
            run(git(top).args(["for-each-ref", "--format=%(refname) %(objectname) %(*objectname) %(symref)"]))?;
        let mut references = BTreeMap::new();
        let mut default_branch = None;
        for line in listed.lines() {
            let [name, object, behind_the_tag, points_to] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
            references
                .insert(name.to_owned(), if behind_the_tag.is_empty() { object } else { behind_the_tag }.to_owned());
            if name == "refs/remotes/origin/HEAD" {
                default_branch = points_to.strip_prefix("refs/remotes/origin/").map(String::from);
            }
        }
        let current = run(git(top).args(["symbolic-ref", "--quiet", "HEAD"])).unwrap_or_default();
        Ok(Self {
            top: top.into(),
            references,
            current_branch: current.trim().strip_prefix("refs/heads/").map(String::from),
            default_branch,
            head: commit_of(top, "HEAD"),
            resolved: Memo::default(),
            exports: Memo::default(),
            tracked: OnceLock::new(),
        })
    }

    pub fn head(&self) -> Option<&str> {
        self.head.as_deref()
    }

    /// `None` if the history lacks it.
    pub fn resolve(&self, revision: &Revision) -> Option<Resolved> {
        self.resolved.get(revision.clone(), || match revision {
            Revision::CheckedOut => Some(Resolved::WorkingTree),
            Revision::Head => {
                self.default_branch.as_ref().map_or(Some(Resolved::WorkingTree), |name| self.branch(name))
            }
            Revision::Branch(name) => self.branch(name),
            Revision::Tag(name) => self.tag(name),
            Revision::Range(range) => self.highest_tag(range),
            Revision::Exact(name) => self.exact(name),
            Revision::Any(name) => {
                // Argo CD takes what looks like one version for the name of a tag.
                let in_range = || if version::parse(name).is_none() { self.highest_tag(name) } else { None };
                self.tag(name).or_else(|| self.branch(name)).or_else(|| self.exact(name)).or_else(in_range)
            }
        })
    }

    fn branch(&self, name: &str) -> Option<Resolved> {
        if self.current_branch.as_deref() == Some(name) {
            return Some(Resolved::WorkingTree);
        }
        let local = self.references.get(&format!("refs/heads/{name}"));
        let of_any_remote = self.references.iter().find_map(|(full, commit)| {
            let (_, branch) = full.strip_prefix("refs/remotes/")?.split_once('/')?;
            if branch == name { Some(commit) } else { None }
        });
        let remote = self.references.get(&format!("refs/remotes/origin/{name}")).or(of_any_remote);
        let commit = match (local, remote) {
            // The controller sees the remote, to which a local branch that is ahead can be pushed.
            (Some(local), Some(remote)) => {
                let is_ahead = run(git(&self.top).args(["merge-base", "--is-ancestor", remote, local])).is_ok();
                if is_ahead { local } else { remote }
            }
            _ => local.or(remote)?,
        };
        if self.head.as_ref() == Some(commit) {
            return Some(Resolved::WorkingTree);
        }
        Some(Resolved::Commit(commit.clone()))
    }

    fn tag(&self, name: &str) -> Option<Resolved> {
        self.references.get(&format!("refs/tags/{name}")).cloned().map(Resolved::Commit)
    }

    fn highest_tag(&self, range: &str) -> Option<Resolved> {
        let range = Range::parse(range)?;
        let tags = self.references.iter().filter_map(|(name, commit)| {
            let version = version::parse(name.strip_prefix("refs/tags/")?)?;
            Some((version, commit))
        });
        let (_, commit) = tags.filter(|(version, _)| range.contains(version)).max()?;
        Some(Resolved::Commit(commit.clone()))
    }

    fn exact(&self, name: &str) -> Option<Resolved> {
        if let Some(branch) = name.strip_prefix("refs/heads/") {
            return self.branch(branch);
        }
        let is_commit = name.len() >= 7 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let commit = if is_commit { commit_of(&self.top, name) } else { self.references.get(name).cloned() };
        commit.map(Resolved::Commit)
    }

    /// A folder with the files of `commit`. `git archive` would leave out some of them.
    pub fn export(&self, commit: &str) -> Result<PathBuf, String> {
        let scratch = self.exports.get(commit.into(), || {
            let scratch = programs::private_folder().map_err(|cause| cause.to_string())?;
            let with_own_index = || {
                let mut command = git(&self.top);
                command.env("GIT_INDEX_FILE", scratch.path().join("index"));
                command.args(["-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false"]);
                command
            };
            run(with_own_index().args(["read-tree", commit]))?;
            run(with_own_index().args(["checkout-index", "--all", "--prefix"]).arg(scratch.path().join("files/")))?;
            Ok(Arc::new(scratch))
        })?;
        Ok(scratch.path().join("files"))
    }

    /// Whether Git has the file at `path`, or a file in that folder.
    pub fn tracks(&self, path: &Path) -> bool {
        let tracked = self.tracked.get_or_init(|| {
            let listed = run(git(&self.top).args(["ls-files", "-z", "--recurse-submodules"])).unwrap_or_default();
            listed.split_terminator('\0').map(|file| self.top.join(file)).collect()
        });
        tracked.range(path.to_owned()..).next().is_some_and(|file| file.starts_with(path))
    }
}

fn commit_of(top: &Path, name: &str) -> Option<String> {
    let printed = run(git(top).args(["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")])).ok()?;
    Some(printed.trim().into())
}

fn git(top: &Path) -> Command {
    let mut command = Command::new("git");
    command.arg("-C").arg(top);
    // A partial clone and Git LFS would otherwise download what they lack.
    command.envs([("GIT_ALLOW_PROTOCOL", "none"), ("GIT_NO_LAZY_FETCH", "1"), ("GIT_LFS_SKIP_SMUDGE", "1")]);
    // Within a hook, these name another repository.
    for variable in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        command.env_remove(variable);
    }
    command
}

fn run(command: &mut Command) -> Result<String, String> {
    let ended = command.stdin(Stdio::null()).output().map_err(|cause| format!("cannot run git: {cause}"))?;
    if !ended.status.success() {
        return Err(format!("git says {}", String::from_utf8_lossy(&ended.stderr).lines().next().unwrap_or("no")));
    }
    Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
}
