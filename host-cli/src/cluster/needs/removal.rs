//! Which images a name means, which ones nothing needs, and which pulls would fail without them.

use super::Needs;
use crate::cluster::model::Result;
use crate::cluster::model::SeedSpec;
use crate::images::Summary;
use crate::images::{Image, Images, Kind, edit};
use crate::problem::Problem;
use glob::Pattern;
use ociseed_registry::digest::Digest;
use ociseed_registry::name::ImageName;
use ociseed_registry::name::{Reference, Repository, Tag, Written};
use std::collections::BTreeMap;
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

fn below_the_seed(image: &str, port: u16) -> Option<&str> {
    let (host, rest) = image.split_once('/')?;
    ["127.0.0.1", "localhost"].iter().any(|own| host == format!("{own}:{port}")).then_some(rest)
}

/// A way to pull an image: whether from the seed's address, the repository, and the tag or digest.
type Spelling = (bool, String, Reference);

/// What a pod's `image` asks for.
fn spelling(image: &str, port: u16) -> Option<Spelling> {
    let below = below_the_seed(image, port);
    let written = Written::parse(below.unwrap_or(image)).ok()?;
    let repository = if below.is_some() {
        written.repository.into()
    } else {
        Repository::full(written.repository).ok()?.to_string()
    };
    // With both a tag and a digest, a runtime pulls by the digest.
    Some((
        below.is_some(),
        repository,
        written.digest.map_or(Reference::Tag(written.tag.unwrap_or(Tag::latest())), Reference::Digest),
    ))
}

/// Every way to pull the image `name`, which reaches these `manifests`.
fn spellings(name: &ImageName, is_alias: bool, manifests: impl IntoIterator<Item = Digest>) -> Vec<Spelling> {
    let at_the_seed = name
        .repository
        .short_names()
        .filter(|_| !is_alias)
        .chain([name.repository.served()])
        .map(|path| (true, path.to_owned()));
    let places = Vec::from_iter(at_the_seed.chain([(false, name.repository.to_string())]));
    let references = manifests.into_iter().map(Reference::Digest).chain([name.reference.clone()]);
    references
        .flat_map(|reference| places.iter().cloned().map(move |(is_seeds, path)| (is_seeds, path, reference.clone())))
        .collect()
}

fn spellings_in(images: &Images, image: &Image) -> Vec<Spelling> {
    let reached = images.content.reach(&image.descriptor.digest).into_iter();
    spellings(
        &image.name,
        image.alias_of.is_some(),
        reached.filter(|digest| images.content.manifests.contains_key(digest)),
    )
}

/// Tells whether a pod's `image` names something that is in `before` and not in `after`.
pub fn breaks(before: &Images, after: &Images, port: u16) -> impl Fn(&str) -> bool + use<> {
    let all = |images: &Images| BTreeSet::from_iter(images.named.iter().flat_map(|image| spellings_in(images, image)));
    let lost = &all(before) - &all(after);
    move |image| spelling(image, port).is_some_and(|own| lost.contains(&own))
}

/// Who names an image or a chart that is in `before` and not in `after`.
pub fn left_without(needs: &Needs, before: &Images, after: &Images, port: u16) -> Vec<String> {
    let kept = BTreeSet::from_iter(after.named.iter().map(|image| &image.name));
    let gone = Vec::from_iter(before.named.iter().filter(|image| !kept.contains(&image.name)).map(Summary::of));
    needs.users(breaks(before, after, port), &gone)
}

/// For each of `images`, who names it.
pub fn users_of(images: &[Summary], needs: &Needs, port: u16) -> Vec<BTreeSet<String>> {
    let mut users = BTreeMap::<_, Vec<&String>>::new();
    needs
        .images()
        .filter_map(|(image, own)| Some((spelling(image, port)?, own)))
        .for_each(|(key, own)| users.entry(key).or_default().extend(own));
    let of_one = |image: &Summary| {
        let ways = ImageName::literal(&image.name)
            .map(|name| spellings(&name, image.alias_of.is_some(), [image.digest.clone()]))
            .unwrap_or_default();
        let pullers = ways.iter().filter_map(|way| users.get(way)).flatten().copied();
        pullers.chain(needs.users_of_chart(image)).cloned().collect()
    };
    images.iter().map(of_one).collect()
}

/// Without the images that nothing `needs`, but for the `keep` last added of each repository. Those that came in one run are
/// equally recent, so they stay or go together.
pub fn pruned(images: &Images, needs: &Needs, spec: &SeedSpec, keep: usize) -> Images {
    let (needed, added) =
        (BTreeSet::from_iter(needs.images().filter_map(|(image, _)| spelling(image, spec.port))), spec.generations());
    let generation = |image: &Image| added.get(image.name.to_string().as_str()).copied().unwrap_or(0);
    let originals =
        images.named.iter().filter(|image| image.alias_of.is_none() && edit::signed_digest(image).is_none());
    let mut by_repository = BTreeMap::<_, Vec<u64>>::new();
    originals
        .clone()
        .for_each(|image| by_repository.entry(&image.name.repository).or_default().push(generation(image)));
    by_repository.values_mut().for_each(|all| all.sort_unstable());
    let is_recent = |image: &&Image| {
        let all = &by_repository[&image.name.repository];
        all.len() - all.partition_point(|other| *other <= generation(image)) < keep
    };
    let in_use = images.named.iter().filter(|image| {
        // No cluster can tell whether somebody still wants a file.
        image.kind == Some(Kind::File)
            || spellings_in(images, image).iter().any(|way| needed.contains(way))
            || needs.users_of_chart(&Summary::of(image)).next().is_some()
    });
    let kept = BTreeSet::from_iter(
        in_use
            .chain(originals.filter(is_recent))
            .flat_map(|image| [Some(&image.name), image.alias_of.as_ref()])
            .flatten(),
    );
    edit::keep(images.clone(), |image| kept.contains(&image.name), |_| false)
}
