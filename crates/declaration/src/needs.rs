//! What a declaration needs, for `images` and `--covers`. It downloads no image and no file, and writes no lock.

use super::model::{File, Origin};
use super::resolve::{Resolver, Run, Stored, in_full};
use anyhow::Result;
use ociseed_images::Images;
use ociseed_images::artifacts::file;
use ociseed_images::kind::TITLE;
use ociseed_images::sources::{Location, Source};
use ociseed_manifests::{Charts, List};
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Descriptor;
use ociseed_registry::name::ImageName;
use std::path::Path;

#[derive(Default)]
pub struct Needs {
    pub list: List,
    /// The charts and files that the sources lack, or have otherwise: each name, and the reason.
    pub missing: Vec<(String, String)>,
    /// With any, it is no mistake that it names no image.
    pub has_charts_or_files: bool,
}

/// Blocks. With `sources` it uses no network, and holds the charts and files against those.
pub fn needs(path: &Path, resolver: &Resolver, sources: Option<&Images>) -> Result<Needs> {
    let stored = Stored::at(path)?;
    let declaration = &stored.declaration;
    let mut run = Run::of(resolver, &stored);
    let charts = Charts::new(resolver.options.clone(), sources, resolver.events).keeping_to(run.old.charts.clone());
    run.add_images_and_charts(path, &charts)?;

    let has_charts_or_files =
        declaration.all_charts().next().is_some() || !declaration.files.is_empty() || !declaration.install.is_empty();
    let mut needs = Needs { has_charts_or_files, ..Needs::default() };
    for image in &declaration.images {
        let line = stored.text.lines().position(|line| line.contains(&image.reference)).unwrap_or_default() + 1;
        needs.list.absorb(List::of_declared(&image.reference, &path.to_string_lossy(), line));
    }
    for list in std::mem::take(&mut run.resolved.lists) {
        needs.list.absorb(list);
    }
    keep_what_is_carried(&mut needs.list, &run.resolved.sources, resolver);

    let Some(sources) = sources else {
        run.resolved.failures.refuse(false)?;
        return Ok(needs);
    };
    let (downloaded, local): (Vec<File>, Vec<File>) = declaration
        .files
        .iter()
        .cloned()
        .partition(|file| file.from.iter().any(|origin| matches!(origin, Origin::Url(_))));
    run.add_files(&local);
    let is_chosen = |name: &ImageName| resolver.choice.takes(name) && !run.is_excluded(name);

    for artifact in run.resolved.artifacts().filter(|artifact| is_chosen(&artifact.name)) {
        let is_same = |layers: &[Descriptor]| contents(layers) == contents(&artifact.layers);
        needs.missing.extend(lack(sources, &artifact.name, is_same));
    }
    for file in &downloaded {
        let name = file::name_for(&file.name)?;
        let locked = file.from.first().and_then(|origin| run.old.files.get(&origin.key()));
        let expected = file.sha256.as_ref().or(locked);
        let is_same =
            |layers: &[Descriptor]| layers.iter().all(|layer| expected.is_none_or(|digest| layer.digest == *digest));
        if is_chosen(&name) {
            needs.missing.extend(lack(sources, &name, is_same));
        }
    }
    for chart in charts
        .missing_from_the_sources()
        .iter()
        .filter(|chart| chart.carried_name().is_none_or(|name| is_chosen(&name)))
    {
        needs.missing.push((chart.to_string(), "no source has it".into()));
    }
    for (name, problem) in run.resolved.failures.0 {
        needs.missing.push((name, problem.in_one_line()));
    }
    Ok(needs)
}

/// Takes out what is excluded, and gives each other image its platforms and the digest that the lock has for it.
fn keep_what_is_carried(list: &mut List, carried: &[Source], resolver: &Resolver) {
    list.images.retain_mut(|image| {
        let location = Location::Registry(in_full(&image.name));
        let mut is_carried = false;
        for source in carried.iter().filter(|source| source.location == location) {
            image.platforms.extend(source.platforms.clone());
            image.locked = source.pin.as_ref().map(|pin| pin.digest.clone());
            is_carried = true;
        }
        is_carried && resolver.choice.takes(&image.parsed.in_payload())
    });
}

fn contents(layers: &[Descriptor]) -> Vec<(&Digest, Option<&str>)> {
    layers.iter().map(|layer| (&layer.digest, layer.annotation(TITLE))).collect()
}

fn lack(sources: &Images, name: &ImageName, is_same: impl Fn(&[Descriptor]) -> bool) -> Option<(String, String)> {
    let content = &sources.content;
    let found = sources.named.iter().find(|image| image.name == *name);
    let is_omitted = |layer: &Descriptor| content.blobs.get(&layer.digest).is_some_and(|blob| blob.is_omitted());
    let reason = match found.and_then(|image| content.manifests.get(&image.descriptor.digest)) {
        None => "no source has it",
        Some(manifest) if !is_same(manifest.layers()) => "the sources have other content under that name",
        Some(manifest) if manifest.layers().iter().any(is_omitted) => "a delta leaves it out; give its base too",
        Some(_) => return None,
    };
    Some((name.to_string(), reason.into()))
}
