//! This program as helm's post-renderer.

use anyhow::{Context, Result};
use ociseed_base::Events;
use ociseed_manifests::Pinning;
use serde::{Deserialize, Serialize};
use std::io::Read;
use std::path::{Path, PathBuf};

/// The hidden command that takes the path of a `Job`.
pub const COMMAND: &str = "post-render";

#[derive(Deserialize, Serialize)]
pub(crate) enum Job {
    /// Point a chart's manifests at the seed.
    Pin { label: String, pinning: Pinning },
    /// Give these in place of an empty chart's. Plain manifests thus never pass through Helm's templates.
    Emit(String),
}

/// Gives what is to go to standard output.
pub fn post_render(job: &Path) -> Result<Vec<u8>> {
    let outcome = run(job);
    if let Err(cause) = &outcome {
        // Helm 4 throws a post-renderer's standard error away.
        let _ = std::fs::write(error_file(job), format!("{cause:#}"));
    }
    outcome
}

pub(crate) fn error_file(job: &Path) -> PathBuf {
    job.with_extension("error")
}

fn run(job: &Path) -> Result<Vec<u8>> {
    let mut rendered = Vec::new();
    std::io::stdin().read_to_end(&mut rendered)?;
    let bytes = std::fs::read(job).with_context(|| job.display().to_string())?;
    match serde_json::from_slice(&bytes)? {
        Job::Pin { label, pinning } => {
            let mut pinned = pinning.rewrite(&label, rendered, &Events::ignored())?.bytes;
            // Helm refuses an empty answer, and a chart may have nothing but hooks.
            pinned.extend(b"\n# Pinned by ociseed\n");
            Ok(pinned)
        }
        Job::Emit(text) => Ok(text.into()),
    }
}
