//! One registry file: as it would be without our block, and the atomic write of what it should be.

use super::block::{self, Made};
use ociseed_registry::fatal::Fatal;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use toml_edit::Document;

/// No runtime reads a file or folder of this name.
const PARTIAL: &str = ".ociseed-partial";

pub struct File {
    /// With links resolved, so that a link stays a link.
    pub path: PathBuf,
    current: Option<String>,
    /// Of the block that it has now.
    pub owner: Option<String>,
    /// What surrounds the block.
    pub text: String,
    pub made: Made,
    /// The block that it should have, and where in `text`.
    pub block: Option<(usize, String)>,
    /// The file whose mode and owner it takes.
    pub model: PathBuf,
}

impl File {
    pub fn read(root: &Path, path: &Path) -> Result<Self, Fatal> {
        let failed = |cause: &dyn std::fmt::Display| format!("cannot edit {}: {cause}", path.display());
        let path =
            resolve(root, path).ok_or_else(|| failed(&format_args!("a link leads out of {}", root.display())))?;
        let current = read_text(&path)?;
        let taken = block::take(current.as_deref().unwrap_or_default()).map_err(|cause| failed(&cause))?;
        let (owner, text, made) = match taken {
            Some(taken) => (Some(taken.owner), taken.rest, taken.made),
            None => {
                let lacks_folder = path.parent().is_some_and(|folder| folder != root && !folder.exists());
                (
                    None,
                    current.clone().unwrap_or_default(),
                    Made { file: current.is_none(), folder: lacks_folder, root: false },
                )
            }
        };
        Ok(Self { model: path.clone(), path, current, owner, text, made, block: None })
    }

    pub fn write(&self, root: &Path, owner: &str) -> Result<(), Fatal> {
        let wanted = match &self.block {
            Some((position, body)) => Some(block::insert(&self.text, *position, owner, self.made, body)),
            None => (!self.made.file).then(|| self.text.clone()),
        };
        if wanted == self.current {
            return Ok(());
        }
        let folder = self.path.parent().unwrap_or(root);
        // A host's folder hides `_default` even when it is empty, so it comes and goes together with its file.
        let aside = root.join(PARTIAL);
        let outcome = match wanted {
            Some(text) if folder.exists() => {
                self.create(&folder.join(PARTIAL), &text).and_then(|()| fs::rename(folder.join(PARTIAL), &self.path))
            }
            Some(text) => fs::create_dir(&aside)
                .and_then(|()| self.create(&aside.join(self.path.file_name().unwrap_or_default()), &text))
                .and_then(|()| fs::rename(&aside, folder)),
            None if self.made.folder && names(folder).len() == 1 => fs::rename(folder, &aside),
            None => fs::remove_file(&self.path),
        };
        remove_leftovers(root, std::slice::from_ref(&self.path));
        outcome.map_err(|cause| Fatal::of_io(&format!("cannot edit {}", self.path.display()), &cause))
    }

    /// Private until it has its model's owner and mode, since such a file may hold a token.
    fn create(&self, path: &Path, text: &str) -> io::Result<()> {
        let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(path)?;
        file.write_all(text.as_bytes())?;
        let model = fs::metadata(&self.model).ok();
        file.set_permissions(PermissionsExt::from_mode(model.as_ref().map_or(0o644, MetadataExt::mode)))?;
        model.map_or(Ok(()), |model| fchown(&file, Some(model.uid()), Some(model.gid())))?;
        file.sync_all()
    }
}

/// `None` if a link dangles or leaves `root`, which is all that a pod sees of the node.
fn resolve(root: &Path, path: &Path) -> Option<PathBuf> {
    match path.symlink_metadata() {
        _ if path == root => Some(root.into()),
        Ok(_) => Some(root.join(path.canonicalize().ok()?.strip_prefix(root.canonicalize().ok()?).ok()?)),
        Err(_) => Some(resolve(root, path.parent()?)?.join(path.file_name()?)),
    }
}

pub fn read_text(path: &Path) -> Result<Option<String>, Fatal> {
    match fs::read_to_string(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|cause| Fatal::of_io(&format!("cannot read {}", path.display()), &cause)),
    }
}

/// `text` is that of the file at `path`.
pub fn parse<'a>(path: &Path, text: &'a str) -> Result<Document<&'a str>, Fatal> {
    Document::parse(text).map_err(|cause| {
        let before = cause.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        format!("{} is not valid TOML, so correct it first: line {line}: {}", path.display(), cause.message()).into()
    })
}

pub fn has_block(path: &Path) -> bool {
    path.is_file() && fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(block::BEGIN))
}

/// Sorted.
pub fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        names.push(entry.file_name().to_string_lossy().into_owned());
    }
    names.sort();
    names
}

pub fn make_root(root: &Path) -> Result<(), Fatal> {
    if root.is_dir() {
        Ok(())
    } else {
        fs::create_dir(root).map_err(|cause| Fatal::of_io(&format!("cannot create {}", root.display()), &cause))
    }
}

/// Of a write that failed or was killed: beside each of `paths`, and in `root`.
pub fn remove_leftovers(root: &Path, paths: &[PathBuf]) {
    let aside = root.join(PARTIAL);
    let inside = names(&aside).into_iter().map(|name| aside.join(name));
    for path in inside.chain(paths.iter().map(|path| path.with_file_name(PARTIAL))) {
        let _ = fs::remove_file(path);
    }
    let _ = fs::remove_dir(aside);
}
