//! The seed's authority in CRI-O's `certs.d`, with which that verifies TLS on loopback. It reads these files for each pull.

use super::Mirror;
use super::file::{self, File};
use ociseed_registry::fatal::Fatal;
use std::path::{Path, PathBuf};

/// CRI-O loads every file with this ending. Our block's markers stand outside the PEM, where text is ignored.
const FILE: &str = "ociseed.crt";

/// `drop_ins` is `registries.conf.d`.
pub fn root_beside(drop_ins: &Path) -> PathBuf {
    drop_ins.with_file_name("certs.d")
}

/// Every file that may hold a block.
pub fn paths(root: &Path) -> Vec<PathBuf> {
    file::names(root).iter().map(|name| root.join(name).join(FILE)).collect()
}

pub fn files(root: &Path, mirror: &Mirror) -> Result<Vec<File>, Fatal> {
    let mut files = Vec::new();
    let Some(source) = &mirror.authority else { return Ok(files) };
    let pem = file::read_text(source)?.ok_or(format!("the seed's authority {} is missing", source.display()))?;
    for address in [Some(mirror.address), mirror.seed].into_iter().flatten() {
        let mut file = File::read(root, &root.join(address.to_string()).join(FILE))?;
        file.block = Some((file.text.len(), format!("{}\n", pem.trim_end())));
        files.push(file);
    }
    Ok(files)
}
