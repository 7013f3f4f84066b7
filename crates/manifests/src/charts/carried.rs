//! Finds a remote chart among the artifacts of a stick.

use super::remote::Remote;
use ociseed_images::artifacts::LOCAL_HOST;
use ociseed_images::artifacts::chart::repository_at;
use ociseed_images::kind::CHART_LAYER;
use ociseed_images::{Blob, Image, Images, Kind};
use ociseed_registry::name::{ImageName, Written};

/// A delta may have left it out.
pub fn archive<'a>(sources: &'a Images, chart: &Remote) -> Option<&'a Blob> {
    let manifest = sources.content.manifests.get(&find(sources, chart)?.descriptor.digest)?;
    let layer = manifest.layers().iter().find(|layer| layer.media_type == CHART_LAYER)?;
    sources.content.blobs.get(&layer.digest)
}

/// The one that the chart's asker would take.
fn find<'a>(sources: &'a Images, chart: &Remote) -> Option<&'a Image> {
    let candidates = of_its_repository(sources, chart);
    if let Some(written) = chart.url.strip_prefix("oci://").and_then(|reference| Written::parse(reference).ok()) {
        if let Some(digest) = written.digest {
            return candidates.into_iter().find(|image| image.descriptor.digest == digest);
        }
        if let Some(tag) = written.tag {
            return candidates.into_iter().find(|image| image.name.reference.as_str() == tag.as_str());
        }
    } else if chart.name.is_none() {
        return candidates.into_iter().next();
    }
    let tags: Vec<&str> = candidates.iter().map(|image| image.name.reference.as_str()).collect();
    let tag = chart.choose(&tags).ok()??;
    candidates.into_iter().find(|image| image.name.reference.as_str() == tag)
}

fn of_its_repository<'a>(sources: &'a Images, chart: &Remote) -> Vec<&'a Image> {
    let charts_that = |is_meant: &dyn Fn(&ImageName) -> bool| -> Vec<&Image> {
        sources.named.iter().filter(|image| image.kind == Some(Kind::Chart) && is_meant(&image.name)).collect()
    };
    let last_part = |name: &ImageName| name.repository.path().rsplit('/').next().unwrap_or_default().to_owned();

    if let Some(full) = chart.url.strip_prefix("oci://").and_then(|reference| ImageName::full(reference).ok()) {
        // After `rewrite`, the whole old name is the path below the new registry.
        return charts_that(&|name| {
            name.repository == full.repository || name.repository.served() == full.repository.path()
        });
    }
    let Some(chart_name) = &chart.name else {
        // Only its file's name tells which chart a URL is.
        let file_name = chart.url.split('?').next().and_then(|url| url.rsplit('/').next());
        return charts_that(&|name| {
            let saved_as = format!("{}-{}.tgz", last_part(name), name.reference.as_str());
            name.repository.host() == Some(LOCAL_HOST) && file_name == Some(&saved_as)
        });
    };
    let repository = repository_at(&chart.url, chart_name);
    let packed_from_there = charts_that(&|name| Some(&name.repository) == repository.as_ref());
    if !packed_from_there.is_empty() {
        return packed_from_there;
    }
    // Other tools keep a chart under its name alone.
    charts_that(&|name| last_part(name) == *chart_name)
}
