//! `cache`: shows and prunes the download cache.

use super::Context;
use crate::cli;
use anyhow::Result;
use indicatif::HumanBytes;
use ociseed_base::count;
use ociseed_images::cache::{self, Usage};
use serde_json::json;

pub fn cache(arguments: &cli::Cache, context: &Context<'_>) -> Result<()> {
    let folder = cache::folder()?;
    let mut removed = Usage::default();
    if arguments.prune {
        removed = cache::prune(&folder, arguments.older_than.unwrap_or_default())?;
        context.events.note(format!("Removed {}", describe(&removed)));
    }
    let usage = cache::usage(&folder)?;
    let path = folder.display().to_string();
    let json = json!({"path": path, "blobs": usage.blobs, "size": usage.size, "removed": removed});
    context.terminal.result(&json, &format!("{path} holds {}\n", describe(&usage)))
}

fn describe(usage: &Usage) -> String {
    format!("{} ({})", count(usage.blobs, "blob"), HumanBytes(usage.size))
}
