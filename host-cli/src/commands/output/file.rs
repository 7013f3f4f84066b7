//! A small file that a command writes.

use anyhow::{Context, Result};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Through a rename, so that a copy that is running is not disturbed and a full disk leaves no stump.
pub fn write_file(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Ok(std::fs::write(path, content)?);
    }
    let path = std::path::absolute(path)?;
    let folder = path.parent().context("it has no parent folder")?;
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(mode)).tempfile_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(ociseed_images::staging::flush_folder(folder)?)
}
