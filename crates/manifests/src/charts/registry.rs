//! Gets a chart from a registry with our own client. That spares a run of helm, uses the cache, and matches a range as the chart's
//! asker will: helm passes over tags that Flux and Argo CD take for versions.

use super::pull::Fetched;
use super::remote::{Asker, ChartPin, Remote};
use super::version;
use anyhow::{Context, Result, ensure};
use ociseed_images::artifacts::chart::{Packaged, UNPACKED_BYTES};
use ociseed_images::kind::CHART_LAYER;
use ociseed_images::remote::Registries;
use ociseed_images::spool::Spool;
use ociseed_images::{Blob, Checker, Presence, Supplier};
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Manifest;
use ociseed_registry::name::{Reference, Repository, Written};
use std::sync::Arc;

/// What Helm 3 called a chart's archive before 3.7.
const EARLY_CHART_LAYER: &str = "application/tar+gzip";

/// The same chart, with a tag or a digest in the place of its range.
pub async fn with_its_tag(chart: &Remote, registries: &Registries) -> Result<Remote> {
    let name = chart.url.trim_start_matches("oci://").replace('+', "_");
    let written = Written::parse(&name)?;
    let as_tag = chart.version.replace('+', "_");
    if let Some(tag) = &written.tag {
        ensure!(as_tag.is_empty() || as_tag == tag.as_str(), "its address has another version");
    }
    if written.tag.is_some() || written.digest.is_some() {
        return Ok(Remote::at(&format!("oci://{name}"), ""));
    }
    if version::parse(&chart.version).is_some() && !matches!(chart.asker, Asker::Flux { .. }) {
        return Ok(Remote::at(&format!("oci://{name}:{as_tag}"), ""));
    }
    let tags = registries.source(&Repository::full(&name)?)?.tags().await?;
    let tags: Vec<&str> = tags.iter().map(String::as_str).collect();
    let tag = chart.choose(&tags)?.context("none of its tags is in that range")?;
    Ok(Remote::at(&format!("oci://{name}:{tag}"), ""))
}

pub async fn pull(chart: &Remote, registries: &Registries) -> Result<Fetched> {
    let exact = with_its_tag(chart, registries).await?;
    let Written { repository, tag, digest } = Written::parse(exact.url.trim_start_matches("oci://"))?;
    let reference = digest.map(Reference::Digest).or(tag.clone().map(Reference::Tag)).context("it has no version")?;
    let source = Arc::new(registries.source(&Repository::full(repository)?)?);

    let fetched = source.manifest(&reference).await?;
    let manifest = Manifest::parse(&fetched.descriptor, &fetched.bytes)?;
    let layer =
        manifest.layers().iter().find(|layer| [CHART_LAYER, EARLY_CHART_LAYER].contains(&layer.media_type.as_str()));
    let layer = layer.context("it is not a chart")?;
    ensure!(layer.size <= UNPACKED_BYTES, "it is over the limit of {} MiB", UNPACKED_BYTES >> 20);
    let blob = Blob::elsewhere(layer.digest.clone(), layer.size, chart.to_string(), Presence::Remote(source.clone()));
    let content =
        source.supply(&blob, &Spool::default(), Checker::Supplier).await?.context("the registry lacks its archive")?;

    let archive = content.to_vec()?;
    let pin = ChartPin {
        version: tag.map(|tag| tag.as_str().into()).unwrap_or_default(),
        archive: Digest::of(&archive),
        manifest: Some(fetched.descriptor.digest),
        provenance: None,
    };
    // Its provenance file is another layer, and travels with the whole artifact.
    Ok(Fetched { chart: Packaged { archive, provenance: None }, pin })
}
