//! Makes a runtime's registry files name the seed as a mirror, or no longer. This is the only code that edits a node.
//!
//! A run states what should be so, and can be repeated. All that is needed to undo it is in the files themselves.

mod authority;
mod block;
mod containerd;
mod crio;
mod file;

use file::File;
use ociseed_registry::fatal::Fatal;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Containerd,
    Crio,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Request {
    pub runtime: Runtime,
    /// containerd's `certs.d`, or CRI-O's `registries.conf.d`.
    pub folder: PathBuf,
    /// The seed whose blocks these are. One word.
    pub owner: String,
    /// `None` takes the owner's blocks out.
    pub mirror: Option<Mirror>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Mirror {
    pub address: SocketAddr,
    /// Each is a valid host of an image name, and so a single component of a path.
    pub hosts: Vec<String>,
    /// The short names of Docker Hub's repositories, such as `nginx`. Only CRI-O needs them.
    pub short_names: Vec<String>,
    /// The seed's own address, which gets an entry where the runtime would not reach it without.
    pub seed: Option<SocketAddr>,
    /// A file that k3s or RKE2 writes anew at each start is an error.
    pub refuses_generated: bool,
    /// The file with the seed's authority, for CRI-O. Without one, that is told to speak plain HTTP.
    pub authority: Option<PathBuf>,
}

pub fn run(request: &Request) -> Result<(), Fatal> {
    let Request { runtime, folder, mirror, .. } = request;
    // Everything is read and judged before anything is written.
    let mut edits = Vec::new();
    if *runtime == Runtime::Containerd {
        edits.push(Edit::plan(request, folder, containerd::paths(folder), |mirror| containerd::files(folder, mirror))?);
    } else {
        edits.push(Edit::plan(request, folder, vec![crio::path(folder)], |mirror| crio::files(folder, mirror))?);
        let certs = authority::root_beside(folder);
        edits.push(Edit::plan(request, &certs, authority::paths(&certs), |mirror| authority::files(&certs, mirror))?);
    }
    // CRI-O must have the authority for as long as it is sent to the mirror.
    if mirror.is_some() {
        edits.reverse();
    }
    edits.iter().try_for_each(|edit| edit.write(&request.owner))
}

/// What is to become of the files in one folder.
struct Edit {
    root: PathBuf,
    files: Vec<File>,
    /// The folder was not there before our blocks.
    made_root: bool,
    wants_blocks: bool,
}

impl Edit {
    /// `paths` are all the files that may hold a block now.
    fn plan(
        request: &Request,
        root: &Path,
        paths: Vec<PathBuf>,
        wanted_files: impl Fn(&Mirror) -> Result<Vec<File>, Fatal>,
    ) -> Result<Self, Fatal> {
        file::remove_leftovers(root, &paths);
        let mut edit = Self { root: root.into(), files: Vec::new(), made_root: false, wants_blocks: false };
        for path in paths.iter().filter(|path| file::has_block(path)) {
            let file = File::read(root, path)?;
            match file.owner.as_deref() {
                Some(other) if other != request.owner && request.mirror.is_some() => {
                    let path = path.display();
                    return Err(
                        format!("{path} already mirrors the seed {other}, and one seed mirrors at a time").into()
                    );
                }
                Some(other) if other != request.owner => {}
                _ => edit.add(file),
            }
        }
        edit.made_root = !root.exists() || edit.files.iter().any(|file| file.made.root);
        if let Some(mirror) = &request.mirror {
            for mut file in wanted_files(mirror)? {
                file.made.root = edit.made_root;
                edit.wants_blocks = true;
                edit.add(file);
            }
        }
        Ok(edit)
    }

    /// Links can lead several hosts to one file.
    fn add(&mut self, file: File) {
        self.files.retain(|other| other.path != file.path);
        self.files.push(file);
    }

    fn write(&self, owner: &str) -> Result<(), Fatal> {
        if self.wants_blocks {
            file::make_root(&self.root)?;
        }
        for file in &self.files {
            file.write(&self.root, owner)?;
        }
        if self.made_root && !self.wants_blocks {
            // It stays if somebody has put something into it.
            let _ = std::fs::remove_dir(&self.root);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
