//! `inspect`: verifies sources, and lists all that they hold.

use super::open::{self, Listed};
use super::output::{Omissions, contents_table, write_file};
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
    let mut sources = arguments.sources.clone();
    let covers = !arguments.covers.is_empty();
    if covers {
        // The platforms are then what to look for. As a filter, they would refuse a source before the list is made.
        sources.platform.clear();
        if !sources.has_charts_or_manifests() {
            // The values are then for the charts of --covers alone.
            sources.chart = Default::default();
        }
    }
    let trust = Trust::of(&sources)?;
    let Listed { mut images, origins, .. } = open::checked(&sources, &trust, &arguments.login, context).await?;
    if arguments.inventory.is_none() && !covers {
        open::download(&mut images, &arguments.sources, context).await?;
    }
    let images = context.blocking(move |events| images.verify(events).map(|()| images)).await?;
    context.terminal.finish();
    if let Some(missing_blobs) = omitted::lack(&images, |_| true) {
        let warning = missing_blobs.hint("`add`, `up` and `push` take them from where the base already is");
        context.events.warning(warning.to_string());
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
    let mut payloads = Vec::new();
    for carrier in &origins.carriers {
        payloads.extend(describe_payload(carrier, &trust, context));
    }
    let mut json =
        json!({"size": images.size(), "images": images.summaries(), "contents": items, "payloads": payloads});
    Omissions::of(&images).add_to(&mut json);
    let table = contents_table(&items);
    if covers {
        return manifests::coverage(&arguments, images, json, &table, context).await;
    }
    context.terminal.result(&json, &table)
}

/// If it is a payload, its part of the JSON.
fn describe_payload(carrier: &Carrier, trust: &Trust, context: &Context<'_>) -> Option<Value> {
    let payload = carrier.payload.as_ref()?;
    let path = carrier.path.display().to_string();
    let signature = match payload.signature {
        None => "none",
        Some(_) if trust.checks_payloads() => "valid",
        Some(_) => {
            context.events.note(format!("{path} has a signature, which --signed-by FILE checks"));
            "unchecked"
        }
    };
    let mut json = json!({"path": path, "sha256": payload.sha256.hex(), "signature": signature});
    let beside = payload.beside.names();
    if !beside.is_empty() {
        context.events.note(format!("{path} also has these files, which its checksum covers: {}", beside.join(", ")));
        json["beside"] = json!(beside);
    }
    Some(json)
}
