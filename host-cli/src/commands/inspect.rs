//! `inspect`: verifies sources, and lists all that they hold.

use super::open::{self, Listed};
use super::output::{contents_table, omissions, with_omissions, write_file};
use super::trust::Trust;
use super::{Context, manifests};
use crate::cli;
use anyhow::{Context as _, Result, ensure};
use indicatif::HumanBytes;
use ociseed_base::WrongCall;
use ociseed_images::signatures::{Carrier, contents};
use ociseed_images::{inventory, omitted};
use serde_json::{Value, json};
use std::path::Path;

pub async fn inspect(arguments: cli::Inspect, context: &Context<'_>) -> Result<()> {
    let (mut sources, covers) = (arguments.sources.clone(), !arguments.covers.is_empty());
    if covers {
        // The platforms are then what to look for. As a filter, they would refuse a source before the list is made.
        sources.platform.clear();
        sources.chart = if sources.has_charts_or_manifests() { sources.chart } else { Default::default() };
    }
    let trust = Trust::of(&sources)?;
    let Listed { mut images, origins, .. } = open::checked(&sources, &trust, &arguments.login, context).await?;
    if arguments.inventory.is_none() && !covers {
        open::download(&mut images, &arguments.sources, context).await?;
    }
    let images = context.blocking(move |events| images.verify(events).map(|()| images)).await?;
    context.terminal.finish();
    if let Some(lack) = omitted::lack(&images, |_| true) {
        context
            .events
            .warning(lack.hint("`add`, `up` and `push` take them from where the base already is").to_string());
    }
    if let Some(path) = &arguments.inventory {
        let text = inventory::write(&images);
        if path == Path::new("-") {
            ensure!(!covers, WrongCall("--covers needs standard output; give --inventory a file".into()));
            return context.terminal.raw(text.as_bytes());
        }
        write_file(path, text.as_bytes(), 0o644).with_context(|| format!("cannot write {}", path.display()))?;
        context.events.note(format!("Wrote the inventory to {} ({})", path.display(), HumanBytes(text.len() as u64)));
    }
    let items =
        context.interrupt.unless(contents::list(&images, &trust.image_keys()?, trust.checks_payloads())).await?;
    let payloads = Vec::from_iter(origins.carriers.iter().filter_map(|own| describe_payload(own, &trust, context)));
    let json = json!({"size": images.size(), "images": images.summaries(), "contents": items, "payloads": payloads});
    let (json, table) = (with_omissions(json, omissions(&images)), contents_table(&items));
    match covers {
        true => manifests::coverage(&arguments, images, json, &table, context).await,
        false => context.terminal.result(&json, &table),
    }
}

/// If it is a payload, its part of the JSON.
fn describe_payload(carrier: &Carrier, trust: &Trust, context: &Context<'_>) -> Option<Value> {
    let (payload, path) = (carrier.payload.as_ref()?, carrier.path.display().to_string());
    let signature = match payload.signature {
        None => "none",
        Some(_) if trust.checks_payloads() => "valid",
        Some(_) => {
            context.events.note(format!("{path} has a signature, which --signed-by FILE checks"));
            "unchecked"
        }
    };
    Some(json!({"path": path, "sha256": payload.sha256.hex(), "signature": signature}))
}
