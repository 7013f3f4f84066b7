//! Finds the images in a file, a folder or a stream, however they are wrapped.

use super::archive::{self, Opened};
use super::argument::STANDARD_INPUT;
use super::listing::Listing;
use super::parts::{self, Parts, Series};
use super::pieces::Piece;
use super::tree::{Child, Tree};
use super::{beside, formats, limits};
use crate::extent::Extent;
use crate::lfs;
use crate::spool::Spool;
use anyhow::{Context, Result, bail};
use ociseed_base::{Events, Problem};
use ociseed_registry::name::ImageName;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

const WHAT_IS_TAKEN: &str = "a source is an OCI layout, a `docker save` archive, a payload, or a folder of those";

#[derive(Default)]
pub struct Found {
    pub listings: Vec<Listing>,
    /// Parts of payloads, which other folders may complete.
    pub pieces: Vec<Piece>,
}

pub fn in_standard_input(spool: &Spool, events: &Events) -> Result<Found> {
    let input = std::io::stdin().lock();
    if input.is_terminal() {
        bail!(Problem::new("standard input is a terminal").hint("pipe an archive in: docker save IMAGE | ociseed … -"));
    }
    Search::new(spool).run(events, |search| search.stream(Path::new(STANDARD_INPUT), input))
}

/// `joined` are the split archives that have been read. A shell's `*` names all parts of one.
pub fn at_path(path: &Path, spool: &Spool, joined: &mut BTreeSet<PathBuf>, events: &Events) -> Result<Found> {
    let metadata = std::fs::metadata(path).map_err(|cause| unreadable(path, cause))?;
    let parts = if metadata.is_file() { parts_beside(path)? } else { None };
    if parts.as_ref().is_some_and(|parts| !joined.insert(parts.path.clone())) {
        return Ok(Found::default());
    }
    Search::new(spool).run(events, |search| match parts {
        Some(parts) => search.parts(&parts, Depth::default()),
        None if metadata.is_dir() => search.tree(&Tree::on_disk(path), path, Depth::default()),
        None if metadata.is_file() => search.file(path, &Extent::whole_file(path, metadata.len()), Depth::default()),
        None => search.stream(path, std::fs::File::open(path).map_err(|cause| unreadable(path, cause))?),
    })
}

fn unreadable(path: &Path, cause: std::io::Error) -> Problem {
    let (problem, text) = (Problem::new(format!("cannot read {}: {cause}", path.display())), path.to_string_lossy());
    let is_name = |text: &str| ImageName::full(text).is_ok() && !text.contains(".tar") && !text.ends_with(".tgz");
    match text.split_once(':') {
        _ if cause.kind() != std::io::ErrorKind::NotFound => problem,
        Some(("docker-daemon", name)) => problem.hint(format!("pipe it in: docker save {name} | ociseed … -")),
        Some(("containers-storage", name)) => problem.hint(format!("pipe it in: podman save {name} | ociseed … -")),
        Some(("http" | "https", _)) => {
            problem.hint("an image in a registry is docker://NAME; download an archive first")
        }
        _ if is_name(&text) => problem.hint(format!("for the image of that name in a registry, write docker://{text}")),
        _ => problem,
    }
}

fn parts_beside(path: &Path) -> Result<Option<Parts>> {
    let Some((series, _)) = path.file_name().and_then(|name| Series::of(name.to_str()?)) else { return Ok(None) };
    let folder = Tree::on_disk(path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")));
    parts::series_in(&folder).get(&series).map_or(Ok(None), |names| parts::join(&folder, &series, names))
}

#[derive(Clone, Copy, Default)]
struct Depth {
    archives: usize,
    folders: usize,
}

struct Search<'a> {
    spool: &'a Spool,
    listings: Vec<Listing>,
    pieces: Vec<Piece>,
    /// What holds no image, and why. The outermost comes last.
    passed_over: Vec<(PathBuf, Problem)>,
    /// Links may lead to one folder twice, or in a circle.
    visited: BTreeSet<PathBuf>,
}

impl<'a> Search<'a> {
    fn new(spool: &'a Spool) -> Self {
        Self { spool, listings: Vec::new(), pieces: Vec::new(), passed_over: Vec::new(), visited: BTreeSet::new() }
    }

    fn run(mut self, events: &Events, start: impl FnOnce(&mut Self) -> Result<()>) -> Result<Found> {
        start(&mut self)?;
        if let Some((path, why)) = self.passed_over.pop_if(|_| self.listings.is_empty() && self.pieces.is_empty()) {
            let problem = Problem { message: format!("{} is not an image: {}", path.display(), why.message), ..why };
            bail!(problem.hint("a chart travels with --chart PATH, and any other file with --file PATH"));
        }
        for (path, why) in self.passed_over {
            events.warning(format!("skipping {}: {}", path.display(), why.message));
        }
        Ok(Found { listings: self.listings, pieces: self.pieces })
    }

    fn stream(&mut self, path: &Path, stream: impl Read) -> Result<()> {
        let opened = archive::open_stream(stream, None, self.spool);
        self.opened(path, opened, Depth::default())
    }

    fn parts(&mut self, parts: &Parts, depth: Depth) -> Result<()> {
        parts.check().and_then(|()| self.file(&parts.path, &parts.whole(), depth)).map_err(|cause| parts.blame(cause))
    }

    fn file(&mut self, path: &Path, file: &Extent, depth: Depth) -> Result<()> {
        self.opened(path, archive::open_file(file, self.spool), depth)
    }

    fn opened(&mut self, path: &Path, opened: Result<Opened>, depth: Depth) -> Result<()> {
        match opened.with_context(|| path.display().to_string())? {
            Opened::Archive(archive) => {
                self.tree(&Tree::in_archive(path, archive), path, Depth { archives: depth.archives + 1, ..depth })
            }
            Opened::Other(head) => {
                lfs::refuse_pointer(&head).with_context(|| path.display().to_string())?;
                self.passed_over.push((path.into(), why_not_an_archive(&head)));
                Ok(())
            }
        }
    }

    /// `namesake` is what unnamed images in `tree` are called after.
    fn tree(&mut self, tree: &Tree, namesake: &Path, depth: Depth) -> Result<()> {
        if tree.archive().is_none() && tree.path.canonicalize().is_ok_and(|real| !self.visited.insert(real)) {
            return Ok(());
        }
        let (found_before, passed_before) = (self.listings.len(), self.passed_over.len());
        let located = || tree.path.display().to_string();
        let escape = tree.archive().and_then(|archive| archive.escape.as_ref());
        let is_unterminated = tree.archive().is_some_and(|archive| archive.is_unterminated);

        let pieces_before = self.pieces.len();
        let listing = match Piece::in_folder(tree).with_context(located)? {
            Some(piece) if piece.is_incomplete() && escape.is_none() && !is_unterminated => {
                self.pieces.push(piece);
                return Ok(());
            }
            Some(piece) => formats::packed::read(&piece, self.spool).map(Some),
            None => formats::read(tree, self.spool),
        };
        let why_not = match listing {
            Ok(None) if is_root_filesystem(tree) => Problem::new("it is a root filesystem, as `docker export` writes")
                .hint("use `docker save IMAGE`, which keeps the image's config and layers"),
            _ if let Some(escape) = escape => bail!("{}: {escape} leaves the archive", located()),
            Ok(Some(listing)) => {
                let named_by_path = beside::name_in_path(&tree.path);
                self.listings.push(Listing { path: namesake.into(), named_by_path, ..listing });
                return Ok(());
            }
            Ok(None) | Err(_) if is_unterminated => bail!("{}: the archive is truncated; copy it again", located()),
            Err(cause) => return Err(cause.context(located())),
            Ok(None) if depth.archives > limits::NESTING => {
                bail!("{}: archives are nested deeper than the limit of {}", located(), limits::NESTING)
            }
            Ok(None) if depth.folders >= limits::FOLDER_DEPTH => {
                bail!("{}: folders are nested deeper than the limit of {}", located(), limits::FOLDER_DEPTH)
            }
            Ok(None) => {
                self.children(tree, namesake, depth)?;
                beside::name_by_lock(tree, &mut self.listings, found_before)?;
                Problem::new("it has no index.json, manifest.json or seed.json, and no archive of images")
                    .hint(WHAT_IS_TAKEN)
            }
        };
        if self.listings.len() == found_before && self.pieces.len() == pieces_before {
            self.passed_over.truncate(passed_before);
            self.passed_over.push((tree.path.clone(), why_not));
        }
        Ok(())
    }

    fn children(&mut self, tree: &Tree, namesake: &Path, depth: Depth) -> Result<()> {
        let mut names = tree.names().with_context(|| format!("cannot read {}", tree.path.display()))?;
        // What operating systems leave on a USB stick, and the rest of an early Zarf package.
        let is_litter =
            |name: &str| name.starts_with(['.', '$']) || ["lost+found", "System Volume Information"].contains(&name);
        let is_early_zarf = tree.has("zarf.yaml") && tree.has("images.tar");
        names.retain(|name| !is_litter(&name.to_string_lossy()) && (!is_early_zarf || name == "images.tar"));
        // An archive of one folder is that folder under the archive's name.
        let is_wrapper = tree.archive().is_some() && names.len() == 1;
        for (series, numbered) in
            parts::series_in(tree).iter().filter(|(_, own)| own.values().all(|name| !is_litter(name)))
        {
            if let Some(parts) = parts::join(tree, series, numbered)? {
                self.parts(&parts, depth)?;
                for name in numbered.values() {
                    names.remove(OsStr::new(name));
                }
            }
        }
        let below = Depth { folders: depth.folders + 1, ..depth };
        for name in &names {
            match tree.child(name)? {
                Some(Child::File(path, file)) => self.file(&path, &file, depth)?,
                Some(Child::Folder(folder)) if is_wrapper => self.tree(&folder, namesake, below)?,
                Some(Child::Folder(folder)) => self.tree(&folder, &folder.path, below)?,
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
    tree.has(".dockerenv") || usual.iter().filter(|name| names.contains(OsStr::new(name))).count() >= 2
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
