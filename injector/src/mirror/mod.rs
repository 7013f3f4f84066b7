//! Makes a runtime's registry files name the seed as a mirror, or no longer. This is the only code that edits a node.
//!
//! A run states what should be so, and can be repeated. All that is needed to undo it is in the files themselves.

mod block;
mod containerd;
mod crio;
mod file;
mod toml;

use file::File;
use ociseed_registry::fatal::Fatal;
use std::net::SocketAddr;
use std::path::PathBuf;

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
}

pub fn run(request: &Request) -> Result<(), Fatal> {
    let Request { runtime, folder, owner, mirror } = request;
    let paths = if *runtime == Runtime::Crio { vec![crio::path(folder)] } else { containerd::paths(folder) };
    file::remove_leftovers(folder, &paths);

    // Everything is read and judged before anything is written.
    let mut files: Vec<File> = Vec::new();
    for path in paths.iter().filter(|path| file::has_block(path)) {
        let file = File::read(folder, path)?;
        match file.owner.as_deref() {
            Some(other) if other != owner && mirror.is_some() => {
                return Err(format!(
                    "{} already mirrors the seed {other}, and one seed mirrors at a time",
                    path.display()
                )
                .into());
            }
            Some(other) if other != owner => {}
            _ => add(&mut files, file),
        }
    }
    let made_root = !folder.exists() || files.iter().any(|file| file.made.root);
    if let Some(mirror) = mirror {
        let wanted =
            if *runtime == Runtime::Crio { crio::files(folder, mirror) } else { containerd::files(folder, mirror) };
        for mut file in wanted? {
            file.made.root = made_root;
            add(&mut files, file);
        }
        file::make_root(folder)?;
    }
    files.iter().try_for_each(|file| file.write(folder, owner))?;
    if made_root && mirror.is_none() {
        // It stays if somebody has put something into it.
        let _ = std::fs::remove_dir(folder);
    }
    Ok(())
}

/// Links can lead several hosts to one file.
fn add(files: &mut Vec<File>, file: File) {
    files.retain(|other| other.path != file.path);
    files.push(file);
}

#[cfg(test)]
mod tests;
