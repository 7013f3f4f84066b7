//! `rm`: which images a name means, and which pulls would fail without them.

use crate::cluster::model::Result;
use crate::images::{Image, Images, edit};
use crate::problem::Problem;
use ociseed_registry::name::{Reference, Repository, Tag, Written};
use std::collections::BTreeSet;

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

fn below_the_seed(image: &str, port: u16) -> Option<&str> {
    let (host, rest) = image.split_once('/')?;
    ["127.0.0.1", "localhost"].iter().any(|own| host == format!("{own}:{port}")).then_some(rest)
}

/// Tells whether a pod's `image` names something that is in `before` and not in `after`.
pub fn breaks(before: &Images, after: &Images, port: u16) -> impl Fn(&str) -> bool + use<> {
    let lost = &spellings(before) - &spellings(after);
    move |image| {
        let below = below_the_seed(image, port);
        let Ok(written) = Written::parse(below.unwrap_or(image)) else { return false };
        let original = || Repository::full(written.repository).map(|own| own.to_string()).unwrap_or_default();
        let repository = if below.is_some() { written.repository.into() } else { original() };
        // With both a tag and a digest, a runtime pulls by the digest.
        let tag = Reference::Tag(written.tag.clone().unwrap_or(Tag::latest()));
        lost.contains(&(below.is_some(), repository, written.digest.clone().map_or(tag, Reference::Digest)))
    }
}

/// Every way to pull one of `images`: whether from the seed's address, the repository, and the tag or digest.
fn spellings(images: &Images) -> BTreeSet<(bool, String, Reference)> {
    let mut all = BTreeSet::new();
    for Image { name, descriptor, alias_of, .. } in &images.named {
        let reached = images.content.reach(&descriptor.digest).into_iter();
        let manifests = reached.filter(|digest| images.content.manifests.contains_key(digest));
        let short = name.repository.short_names().filter(|_| alias_of.is_none());
        let at_the_seed = short.chain([name.repository.served()]).map(|path| (true, path.to_owned()));
        let places = Vec::from_iter(at_the_seed.chain([(false, name.repository.to_string())]));
        for reference in manifests.map(Reference::Digest).chain([name.reference.clone()]) {
            all.extend(places.iter().cloned().map(|(is_seeds, repository)| (is_seeds, repository, reference.clone())));
        }
    }
    all
}
