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
    let mut doomed = BTreeSet::new();
    for name in names {
        doomed.extend(meant(images, name, port)?.into_iter().map(|image| (&image.name, image.alias_of.is_some())));
    }
    Ok(edit::keep(images.clone(), |_| true, |image| doomed.contains(&(&image.name, image.alias_of.is_some()))))
}

fn meant<'a>(images: &'a Images, name: &str, port: u16) -> Result<Vec<&'a Image>, Problem> {
    if name.contains(['*', '?']) {
        let pattern = Pattern::new(name).map_err(|cause| Problem::new(format!("{name} is not a glob: {cause}")))?;
        let found = Vec::from_iter(images.named.iter().filter(|image| pattern.matches(&image.name.to_string())));
        let none = Problem::new(format!("the seed has no image whose full name matches {name}"))
            .details(images.named.iter().take(NAMES_SHOWN).map(|image| format!("it has {}", image.name)));
        return if found.is_empty() { Err(none) } else { Ok(found) };
    }
    let written =
        Written::parse(below_the_seed(name, port).unwrap_or(name)).map_err(|cause| Problem::new(cause.to_string()))?;
    let full = Repository::full(written.repository).ok();
    let is_exact = |own: &Repository| own.served() == written.repository || own.to_string() == written.repository;
    let tests: [&dyn Fn(&Repository) -> bool; 3] = [&is_exact, &|own| Some(own) == full.as_ref(), &|own| {
        own.short_names().any(|short| short == written.repository)
    }];
    let in_repository = |test: &dyn Fn(&Repository) -> bool| {
        Vec::from_iter(images.named.iter().filter(|image| test(&image.name.repository)))
    };
    let mut found = tests.into_iter().map(in_repository).find(|found| !found.is_empty()).unwrap_or_default();
    let listed = |images: &[&Image]| {
        Vec::from_iter(images.iter().take(NAMES_SHOWN).map(|image| format!("it has {}", image.name)))
    };
    if found.windows(2).any(|pair| pair[0].name.repository != pair[1].name.repository) {
        return Err(Problem::new(format!("{name} is ambiguous"))
            .details(listed(&found))
            .hint("write the name in full"));
    }
    let alike = listed(&if found.is_empty() { Vec::from_iter(&images.named) } else { found.clone() });
    found.retain(|image| {
        written.tag.as_ref().is_none_or(|tag| image.name.reference == Reference::Tag(tag.clone()))
            && written.digest.as_ref().is_none_or(|digest| image.descriptor.digest == *digest)
    });
    if found.is_empty() { Err(Problem::new(format!("the seed has no image {name}")).details(alike)) } else { Ok(found) }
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
