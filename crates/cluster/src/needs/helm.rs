//! Reads a release as Helm stores it: JSON, in gzip, in base64.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::GzDecoder;
use ociseed_images::artifacts::chart::Metadata;
use ociseed_manifests as manifests;
use ociseed_manifests::ChartUse;
use serde::Deserialize;
use std::collections::BTreeSet;
use std::io::{BufReader, Read};

const MAX_BYTES: u64 = 64 << 20;

#[derive(Deserialize)]
struct Release {
    #[serde(default)]
    manifest: String,
    hooks: Option<Vec<Release>>,
    chart: Option<Chart>,
}

#[derive(Deserialize)]
struct Chart {
    metadata: Option<Metadata>,
}

/// The images of its manifests and its hooks, and its chart. `None` if it cannot be read.
pub fn named_in(stored: &[u8]) -> Option<(BTreeSet<String>, Vec<ChartUse>)> {
    let packed = BASE64_STANDARD.decode(stored).ok()?;
    let release: Release = serde_json::from_reader(BufReader::new(GzDecoder::new(&packed[..]).take(MAX_BYTES))).ok()?;
    let mut images = manifests::possible_images(&release.manifest)?;
    for hook in release.hooks.iter().flatten() {
        images.extend(manifests::possible_images(&hook.manifest)?);
    }
    let mut charts = Vec::new();
    if let Some(metadata) = release.chart.and_then(|chart| chart.metadata) {
        charts.extend(ChartUse::new(&metadata.name, &metadata.version));
    }
    Some((images, charts))
}
