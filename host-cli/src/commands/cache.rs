//! `cache`: shows and prunes the download cache.

use super::Context;
use crate::cli;
use anyhow::Result;
use indicatif::HumanBytes;
use ociseed_base::count;
use ociseed_images::cache::{self, Usage};
use serde_json::json;

pub fn cache(arguments: &cli::Cache, context: &Context<'_>) -> Result<()> {
    let (folder, told) =
        (cache::folder()?, |usage: &Usage| format!("{} ({})", count(usage.blobs, "blob"), HumanBytes(usage.size)));
    let removed =
        arguments.prune.then(|| cache::prune(&folder, arguments.older_than.unwrap_or_default())).transpose()?;
    removed.iter().for_each(|removed| context.events.note(format!("Removed {}", told(removed))));
    let (usage, path) = (cache::usage(&folder)?, folder.display().to_string());
    let json = json!({"path": path, "blobs": usage.blobs, "size": usage.size, "removed": removed.unwrap_or_default()});
    context.terminal.result(&json, &format!("{path} holds {}\n", told(&usage)))
}
