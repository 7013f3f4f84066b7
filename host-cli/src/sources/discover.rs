//! Finds the images in a file, a folder or a stream, however they are wrapped.

use super::archive::{self, Opened};
use super::argument::STANDARD_INPUT;
use super::listing::Listing;
use super::tree::{Child, Tree};
use super::{formats, limits};
use crate::events::Events;
use crate::extent::Extent;
use crate::problem::Problem;
use crate::spool::Spool;
use anyhow::{Context, Result, bail};
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

const WHAT_IS_TAKEN: &str = "a source is an OCI layout, a `docker save` archive, a payload, or a folder of those";

pub fn in_standard_input(spool: &Spool, events: &Events) -> Result<Vec<Listing>> {
    let input = std::io::stdin().lock();
    if input.is_terminal() {
        bail!(Problem::new("standard input is a terminal").hint("pipe an archive in: docker save IMAGE | ociseed … -"));
    }
    Search::new(spool).run(events, |search| search.stream(Path::new(STANDARD_INPUT), input))
}

pub fn at_path(path: &Path, spool: &Spool, events: &Events) -> Result<Vec<Listing>> {
    let unreadable = || format!("cannot read {}", path.display());
    let metadata = std::fs::metadata(path).with_context(unreadable)?;
    Search::new(spool).run(events, |search| {
        if metadata.is_dir() {
            search.tree(&Tree::on_disk(path), path, 0)
        } else if metadata.is_file() {
            search.file(path, &Extent::whole_file(path, metadata.len()), 0)
        } else {
            search.stream(path, std::fs::File::open(path).with_context(unreadable)?)
        }
    })
}

struct Search<'a> {
    spool: &'a Spool,
    listings: Vec<Listing>,
    /// What holds no image, and why. The outermost comes last.
    passed_over: Vec<(PathBuf, Problem)>,
}

impl<'a> Search<'a> {
    fn new(spool: &'a Spool) -> Self {
        Self { spool, listings: Vec::new(), passed_over: Vec::new() }
    }

    fn run(mut self, events: &Events, start: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<Listing>> {
        start(&mut self)?;
        if let Some((path, why)) = self.passed_over.pop_if(|_| self.listings.is_empty()) {
            bail!(Problem { message: format!("{} is not an image: {}", path.display(), why.message), ..why });
        }
        for (path, why) in self.passed_over {
            events.warning(format!("skipping {}: {}", path.display(), why.message));
        }
        Ok(self.listings)
    }

    fn stream(&mut self, path: &Path, stream: impl Read) -> Result<()> {
        let opened = archive::open_stream(stream, None, self.spool);
        self.opened(path, opened, 0)
    }

    fn file(&mut self, path: &Path, file: &Extent, depth: usize) -> Result<()> {
        self.opened(path, archive::open_file(file, self.spool), depth)
    }

    fn opened(&mut self, path: &Path, opened: Result<Opened>, depth: usize) -> Result<()> {
        match opened.with_context(|| path.display().to_string())? {
            Opened::Archive(archive) => self.tree(&Tree::in_archive(path, archive), path, depth),
            Opened::Other(head) => {
                self.passed_over.push((path.into(), why_not_an_archive(&head)));
                Ok(())
            }
        }
    }

    /// `namesake` is what unnamed images in `tree` are called after.
    fn tree(&mut self, tree: &Tree, namesake: &Path, depth: usize) -> Result<()> {
        let (found_before, passed_before) = (self.listings.len(), self.passed_over.len());
        let located = || tree.path.display().to_string();
        let escape = tree.archive().and_then(|archive| archive.escape.as_ref());
        let is_unterminated = tree.archive().is_some_and(|archive| archive.is_unterminated);

        let why_not = match formats::read(tree, self.spool) {
            Ok(None) if is_root_filesystem(tree) => Problem::new("it is a root filesystem, as `docker export` writes")
                .hint("use `docker save IMAGE`, which keeps the image's config and layers"),
            _ if let Some(escape) = escape => bail!("{}: {escape} leaves the archive", located()),
            Ok(Some(listing)) => {
                self.listings.push(Listing { path: namesake.into(), ..listing });
                return Ok(());
            }
            Ok(None) | Err(_) if is_unterminated => bail!("{}: the archive is truncated; copy it again", located()),
            Err(cause) => return Err(cause.context(located())),
            Ok(None) if depth >= limits::NESTING => {
                bail!("{}: folders and archives are nested deeper than the limit of {}", located(), limits::NESTING)
            }
            Ok(None) => {
                self.children(tree, namesake, depth)?;
                Problem::new("it has no index.json, manifest.json or seed.json, and no archive of images")
                    .hint(WHAT_IS_TAKEN)
            }
        };
        if self.listings.len() == found_before {
            self.passed_over.truncate(passed_before);
            self.passed_over.push((tree.path.clone(), why_not));
        }
        Ok(())
    }

    fn children(&mut self, tree: &Tree, namesake: &Path, depth: usize) -> Result<()> {
        let mut names = tree.names().with_context(|| format!("cannot read {}", tree.path.display()))?;
        // What operating systems leave on a USB stick, and the rest of an early Zarf package.
        let is_litter =
            |name: &str| name.starts_with(['.', '$']) || ["lost+found", "System Volume Information"].contains(&name);
        let is_early_zarf = tree.has("zarf.yaml") && tree.has("images.tar");
        names.retain(|name| !is_litter(&name.to_string_lossy()) && (!is_early_zarf || name == "images.tar"));
        // An archive of one folder is that folder under the archive's name.
        let is_wrapper = tree.archive().is_some() && names.len() == 1;
        for name in &names {
            match tree.child(name)? {
                Some(Child::File(path, file)) => self.file(&path, &file, depth + 1)?,
                Some(Child::Folder(folder)) if is_wrapper => self.tree(&folder, namesake, depth + 1)?,
                Some(Child::Folder(folder)) => self.tree(&folder, &folder.path, depth + 1)?,
                None => {
                    self.passed_over.push((tree.path.join(name), Problem::new("it is neither a file nor a folder")))
                }
            }
        }
        Ok(())
    }
}

fn is_root_filesystem(tree: &Tree) -> bool {
    let names = tree.names().unwrap_or_default();
    let usual = [".dockerenv", "bin", "dev", "etc", "lib", "proc", "sbin", "usr", "var"];
    tree.has(".dockerenv") || usual.iter().filter(|name| names.contains(std::ffi::OsStr::new(name))).count() >= 2
}

fn why_not_an_archive(head: &[u8]) -> Problem {
    match head {
        [] => Problem::new("it is empty").hint("check the command that wrote it"),
        [b'P', b'K', 3, 4, ..] => Problem::new("it is a zip file").hint("unzip it, and name the folder"),
        [0xff, 0xfe, ..] => Problem::new("it is UTF-16 text, which is what PowerShell's > makes of an archive")
            .hint("use `docker save -o FILE`; for a list of images, use --images FILE"),
        _ => Problem::new("it is not a tar archive, plain or compressed").hint(WHAT_IS_TAKEN),
    }
}
