//! Which images a name means, and which ones nothing needs.

use super::Needs;
use super::spelling::below_the_seed;
use crate::model::{Result, SeedSpec};
use glob::Pattern;
use ociseed_base::Problem;
use ociseed_images::{Image, Images, Kind, edit};
use ociseed_registry::name::{Reference, Repository, Written};
use std::collections::{BTreeMap, BTreeSet};

const NAMES_SHOWN: usize = 20;

/// `names` are as a pod would write them, with or without the seed's address. One with no tag means all of its tags.
pub fn without(images: &Images, names: &[String], port: u16) -> Result<Images, Problem> {
    // An alias and an image may have the same name.
    let identity = |image: &Image| (image.name.clone(), image.alias_of.is_some());
    let mut to_remove = BTreeSet::new();
    for name in names {
        let meant = if name.contains(['*', '?']) { by_glob(images, name)? } else { by_name(images, name, port)? };
        to_remove.extend(meant.into_iter().map(identity));
    }
    Ok(edit::keep(images.clone(), |_| true, |image| to_remove.contains(&identity(image))))
}

fn by_glob<'a>(images: &'a Images, glob: &str) -> Result<Vec<&'a Image>, Problem> {
    let pattern = Pattern::new(glob).map_err(|cause| Problem::new(format!("{glob} is not a glob: {cause}")))?;
    let found: Vec<&Image> = images.named.iter().filter(|image| pattern.matches(&image.name.to_string())).collect();
    if found.is_empty() {
        let problem = Problem::new(format!("the seed has no image whose full name matches {glob}"));
        return Err(problem.details(some_names(&images.named)));
    }
    Ok(found)
}

fn by_name<'a>(images: &'a Images, name: &str, port: u16) -> Result<Vec<&'a Image>, Problem> {
    let without_the_seed = below_the_seed(name, port).unwrap_or(name);
    let written = Written::parse(without_the_seed).map_err(|cause| Problem::new(cause.to_string()))?;
    let missing = Problem::new(format!("the seed has no image {name}"));
    let candidates = in_repository(images, written.repository);
    let Some(first) = candidates.first() else { return Err(missing.details(some_names(&images.named))) };
    if candidates.iter().any(|image| image.name.repository != first.name.repository) {
        let problem = Problem::new(format!("{name} is ambiguous")).details(some_names(candidates));
        return Err(problem.hint("write the name in full"));
    }
    let is_meant = |image: &&Image| {
        written.tag.as_ref().is_none_or(|tag| image.name.reference == Reference::Tag(tag.clone()))
            && written.digest.as_ref().is_none_or(|digest| image.descriptor.digest == *digest)
    };
    let found: Vec<&Image> = candidates.iter().copied().filter(is_meant).collect();
    if found.is_empty() {
        return Err(missing.details(some_names(candidates)));
    }
    Ok(found)
}

/// An exact name counts first, then one with Docker Hub's defaults, and then the end of a name.
fn in_repository<'a>(images: &'a Images, written: &str) -> Vec<&'a Image> {
    let those = |test: &dyn Fn(&Repository) -> bool| -> Vec<&Image> {
        images.named.iter().filter(|image| test(&image.name.repository)).collect()
    };
    let mut found = those(&|repository| repository.served() == written || repository.to_string() == written);
    if found.is_empty()
        && let Ok(full) = Repository::full(written)
    {
        found = those(&|repository| *repository == full);
    }
    if found.is_empty() {
        found = those(&|repository| repository.short_names().any(|short| short == written));
    }
    found
}

fn some_names<'a>(images: impl IntoIterator<Item = &'a Image>) -> Vec<String> {
    images.into_iter().take(NAMES_SHOWN).map(|image| format!("it has {}", image.name)).collect()
}

/// Without the images that nothing `needs` and that `is_spared` does not take. What is kept keeps its aliases and signatures.
pub fn without_the_unneeded(images: &Images, needs: &Needs, port: u16, is_spared: impl Fn(&Image) -> bool) -> Images {
    let pullers = needs.pullers(port);
    let mut kept = BTreeSet::new();
    for (image, summary) in images.named.iter().zip(images.summaries()) {
        if is_spared(image) || !pullers.users_of(&summary).is_empty() {
            kept.insert(&image.name);
            kept.extend(&image.alias_of);
        }
    }
    edit::keep(images.clone(), |image| kept.contains(&image.name), |_| false)
}

/// What `prune` leaves: the images that are needed, those that were `just_added`, and the `keep` last added of each
/// repository. Those that came in one run are equally recent, so they stay or go together.
pub fn pruned(images: &Images, needs: &Needs, spec: &SeedSpec, just_added: &BTreeSet<String>, keep: usize) -> Images {
    let added = spec.catalog.generations();
    let generation = |image: &Image| added.get(image.name.to_string().as_str()).copied().unwrap_or(0);
    let is_original = |image: &Image| image.alias_of.is_none() && edit::signed_digest(image).is_none();
    let mut by_repository = BTreeMap::<_, Vec<u64>>::new();
    for image in images.named.iter().filter(|image| is_original(image)) {
        by_repository.entry(&image.name.repository).or_default().push(generation(image));
    }
    for generations in by_repository.values_mut() {
        generations.sort_unstable();
    }
    let is_recent = |image: &Image| {
        let Some(all) = by_repository.get(&image.name.repository) else { return false };
        let newer = all.len() - all.partition_point(|other| *other <= generation(image));
        is_original(image) && newer < keep
    };
    without_the_unneeded(images, needs, spec.port, |image| {
        // No cluster can tell whether somebody still wants a file, unless another has taken its name.
        let is_current_file = image.kind == Some(Kind::File) && image.superseded_tag.is_none();
        is_current_file || just_added.contains(&image.name.to_string()) || is_recent(image)
    })
}
